//! Recognises a query that only computes from and filters one table's rows, each by itself. Such a change
//! leaves the rows where they are, and can follow the table's writers.

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, LogicalPlan};
use terrane_store::TableId;

use crate::table::Scanned;

/// In terms of the table's columns, which have no qualifier.
pub(crate) struct RowWise {
    pub columns: Vec<Expr>,
    /// Each is tested only on the rows that pass those before.
    pub conditions: Vec<Expr>,
}

impl RowWise {
    /// The plan is analyzed, and not optimized.
    pub fn of(plan: &LogicalPlan, table: TableId) -> Option<Self> {
        match plan {
            LogicalPlan::TableScan(scan) => {
                Scanned::of(scan)
                    .filter(|scanned| scanned.table == table && scanned.window.is_none())?;
                let columns = scan
                    .projected_schema
                    .fields()
                    .iter()
                    .map(|field| Expr::Column(Column::new_unqualified(field.name())));
                Some(Self {
                    columns: columns.collect(),
                    conditions: Vec::new(),
                })
            }
            LogicalPlan::SubqueryAlias(alias) => Self::of(&alias.input, table),
            LogicalPlan::Filter(filter) => {
                let mut input = Self::of(&filter.input, table)?;
                input
                    .conditions
                    .push(input.substitute(&filter.predicate, filter.input.schema())?);
                Some(input)
            }
            LogicalPlan::Projection(projection) => {
                let input = Self::of(&projection.input, table)?;
                let columns = projection
                    .expr
                    .iter()
                    .map(|expression| input.substitute(expression, projection.input.schema()));
                Some(Self {
                    columns: columns.collect::<Option<_>>()?,
                    conditions: input.conditions,
                })
            }
            _ => None,
        }
    }

    /// `None` for a subquery, or for a random value that would be drawn again at each use.
    fn substitute(&self, expression: &Expr, schema: &DFSchema) -> Option<Expr> {
        let mut is_row_wise = true;
        let substituted = expression.clone().unalias().transform_up(|part| {
            is_row_wise &= !matches!(
                part,
                Expr::ScalarSubquery(_)
                    | Expr::InSubquery(_)
                    | Expr::Exists(_)
                    | Expr::SetComparison(_)
            );
            let Expr::Column(column) = &part else {
                return Ok(Transformed::no(part));
            };
            let value = self.columns[schema.index_of_column(column)?].clone();
            is_row_wise &= !value.is_volatile();
            Ok(Transformed::yes(value))
        });
        Some(substituted.ok().filter(|_| is_row_wise)?.data)
    }
}
