//! What planning needs to know of spatial types: their names and operators in SQL, and their way
//! through every kind of expression and plan.

mod analyzer;
mod expressions;
mod nearest;
mod sql;
mod syntax;

pub use self::analyzer::SpatialAnalyzer;
pub use self::expressions::analyze_expression;
pub(crate) use self::nearest::NearestPlanner;
pub use self::nearest::{nearest_join, probes_are_left};
pub(crate) use self::sql::Operators;
pub use self::sql::SpatialTypes;
pub use self::syntax::{normalize_expression, normalize_values};
