//! Orders the joins of a query on stored tables, and chooses the side that each keeps in memory, from samples of
//! the tables.

mod early_groups;
mod estimate;
mod order;
mod outer;
mod semi;

use std::collections::HashMap;

use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlan;
use itertools::Itertools;
use terrane_store::{Snapshot, TableReader};

pub(crate) use self::estimate::{Estimate, Estimator};

use super::survey::Survey;
use crate::Result;
use crate::table::{Samples, Scanned};

impl<'a> Estimator<'a> {
    pub async fn of(
        scans: &[(Scanned, TableReader)],
        state: &'a SessionState,
        snapshot: &Snapshot,
    ) -> Result<Self> {
        let samples = state
            .config()
            .get_extension::<Samples>()
            .unwrap_or_default();
        let mut tables = HashMap::new();
        for (table, mentions) in scans.iter().into_group_map_by(|(scanned, _)| scanned.table) {
            let columns = mentions
                .iter()
                .flat_map(|(scanned, _)| &scanned.columns)
                .copied()
                .sorted()
                .dedup()
                .collect_vec();
            tables.insert(table, samples.of(&mentions[0].1, &columns, snapshot).await?);
        }
        Ok(Self::new(state, tables))
    }

    pub(super) fn rearrange_joins(
        &self,
        mut plan: LogicalPlan,
        survey: &Survey,
    ) -> Result<LogicalPlan> {
        if survey.has_outer_join {
            plan = outer::narrow_outer_joins(plan)?;
        }
        if survey.has_semi_join {
            plan = self.lower_semi_joins(plan)?;
        }
        Ok(self.order_joins(plan)?)
    }
}
