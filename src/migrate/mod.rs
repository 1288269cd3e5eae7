//! The operators of schema changes. The store converts and switches; these compute the rows.

mod blocks;
mod lookup;
mod merge;
mod operator;
mod row_wise;
mod segments;
mod tiles;

pub(crate) use self::merge::{Added, Merge, MergeRules};
pub(crate) use self::row_wise::RowWise;
pub(crate) use self::segments::{SegmentRows, converter};
pub(crate) use self::tiles::Divide;

pub(crate) type Plan = std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>;
pub(crate) type Expression = std::sync::Arc<dyn datafusion::physical_expr::PhysicalExpr>;
