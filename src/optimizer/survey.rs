//! Tells whether our rules and operators apply to a plan. DataFusion's serve files, spatial joins, mining,
//! recursion, and plans that only filter and sort.

use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::logical_expr::{Join, JoinType, LogicalPlan};
use terrane_store::TableReader;

use super::lookups;
use crate::table::Scanned;

#[derive(Default)]
pub(super) struct Survey {
    pub scans: Vec<(Scanned, TableReader)>,
    pub has_join: bool,
    pub has_outer_join: bool,
    pub has_semi_join: bool,
}

impl Survey {
    /// `None` if they do not.
    pub fn of(plan: &LogicalPlan) -> Result<Option<Self>> {
        let (mut survey, mut summarizes, mut takes_some_groups) = (Self::default(), false, false);
        let search = plan.apply_with_subqueries(|node| {
            let is_known = match node {
                LogicalPlan::TableScan(scan) => Scanned::with_reader(scan).map(|scanned| survey.scans.push(scanned)).is_some() || lookups::is_domain(scan),
                LogicalPlan::Join(join) => {
                    survey.has_join = true;
                    survey.has_outer_join |= join.join_type.is_outer();
                    survey.has_semi_join |= join.join_type == JoinType::LeftSemi;
                    // A spatial join chooses its sides by what can be indexed.
                    !join.on.is_empty() || !compares_bytes(join)
                }
                LogicalPlan::Explain(explain) => explain.logical_optimization_succeeded,
                LogicalPlan::Extension(_) => lookups::is_lookup(node),
                LogicalPlan::RecursiveQuery(_) => false,
                _ => true,
            };
            summarizes |= matches!(node, LogicalPlan::Aggregate(_) | LogicalPlan::Window(_));
            // DataFusion's DISTINCT stops once it has enough rows.
            takes_some_groups |= matches!(node, LogicalPlan::Limit(limit) if matches!(&*limit.input, LogicalPlan::Aggregate(groups) if groups.aggr_expr.is_empty()));
            Ok(if is_known { TreeNodeRecursion::Continue } else { TreeNodeRecursion::Stop })
        })?;
        Ok((search != TreeNodeRecursion::Stop
            && (survey.has_join || summarizes && !takes_some_groups))
            .then_some(survey))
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
