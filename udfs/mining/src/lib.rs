//! Frequent itemsets and association rules as table functions, for any DataFusion session.
//!
//! ```
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion::prelude::SessionContext;
//!
//! # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
//! let state = terrane_mining::extend(SessionStateBuilder::new_with_default_features()).build();
//! let query = "SELECT items, count FROM frequent_itemsets(
//!     (VALUES (['bread', 'jam']), (['bread', 'jam', 'tea']), (['tea'])), min_count => 2, kind => 'closed')";
//! // [bread, jam] and [tea]
//! assert_eq!(SessionContext::from(state).sql(query).await?.count().await?, 2);
//! # Ok(()) }
//! ```

mod counted;
mod dictionary;
mod error;
mod input;
mod output;
mod plan;
#[cfg(test)]
mod properties;
mod question;
mod search;
mod sets;
mod window;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;

pub use self::error::Error;
pub use self::plan::{Mining, MiningFunctions};
pub use self::window::{Rows, Window};

/// Adds `frequent_itemsets` and `association_rules`. Call it after any call that sets the builder's
/// planners, whose own it keeps.
pub fn extend(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    builder
        .relation_planners()
        .get_or_insert_default()
        .push(Arc::new(MiningFunctions));
    let stock = || SessionStateBuilder::new().build().query_planner().clone();
    let planner = plan::MiningPlanner(builder.query_planner().take().unwrap_or_else(stock));
    builder.with_query_planner(Arc::new(planner))
}
