//! Plans the joins of a query on stored tables, from samples of them: their order, the side that each keeps in
//! memory, and the keys that each passes to scans. Any other query is left to DataFusion.

mod early_groups;
mod estimate;
mod key_filters;
mod order;
mod sides;

use std::collections::HashMap;

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Join, LogicalPlan};
use terrane_store::Snapshot;

pub(super) use self::estimate::Estimator;
pub(super) use self::key_filters::KeyFilters;
pub(super) use self::sides::ChosenSides;
use crate::Result;
use crate::table::{Samples, Scanned};

impl<'a> Estimator<'a> {
    /// `None` if the plan has no join, or has something of which nothing is known.
    pub async fn of(
        plan: &LogicalPlan,
        state: &'a SessionState,
        samples: &Samples,
        snapshot: &Snapshot,
    ) -> Result<Option<Self>> {
        let (mut scans, mut has_join) = (Vec::new(), false);
        let search = plan.apply_with_subqueries(|node| {
            let is_known = match node {
                LogicalPlan::TableScan(scan) => Scanned::with_reader(scan)
                    .map(|scanned| scans.push(scanned))
                    .is_some(),
                LogicalPlan::Join(join) => {
                    has_join = true;
                    // A spatial join chooses its sides by what can be indexed.
                    !join.on.is_empty() || !compares_bytes(join)
                }
                LogicalPlan::Extension(_) | LogicalPlan::RecursiveQuery(_) => false,
                _ => true,
            };
            Ok(if is_known {
                TreeNodeRecursion::Continue
            } else {
                TreeNodeRecursion::Stop
            })
        });
        if search? == TreeNodeRecursion::Stop || !has_join {
            return Ok(None);
        }
        let mut tables = HashMap::new();
        for (scanned, reader) in &scans {
            let mentions = scans
                .iter()
                .filter(|(other, _)| other.table == scanned.table);
            let mut columns: Vec<_> = mentions
                .flat_map(|(other, _)| other.columns.iter().copied())
                .collect();
            columns.sort_unstable();
            columns.dedup();
            tables.insert(scanned.table, samples.of(reader, &columns, snapshot).await?);
        }
        Ok(Some(Self::new(state, tables)))
    }
}

fn compares_bytes(join: &Join) -> bool {
    let read = join.filter.iter().flat_map(|filter| filter.column_refs());
    let sides = [join.left.schema(), join.right.schema()];
    let mut fields = read.flat_map(|column| {
        sides
            .iter()
            .filter_map(|side| Some(side.field(side.maybe_index_of_column(column)?)))
    });
    fields.any(|field| field.data_type().is_binary())
}
