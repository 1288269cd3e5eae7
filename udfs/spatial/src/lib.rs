//! PostGIS's types and functions, and indexed spatial joins, for any DataFusion session.
//!
//! ```
//! use datafusion::execution::SessionStateBuilder;
//! use datafusion::prelude::SessionContext;
//!
//! # #[tokio::main] async fn main() -> datafusion::error::Result<()> {
//! let state = terrane_spatial::extend(SessionStateBuilder::new_with_default_features()).build();
//! let query = "SELECT ST_Distance(ST_Point(0, 0), 'LINESTRING(3 4, 9 9)') = 5";
//! let batches = SessionContext::from(state).sql(query).await?.collect().await?;
//! assert_eq!(arrow::array::as_boolean_array(batches[0].column(0)).true_count(), 1);
//! # Ok(()) }
//! ```

mod column;
pub mod crs;
mod crs_wkt;
mod encoding;
mod error;
mod functions;
mod geometry;
mod index;
mod join;
mod places;
mod plan;
mod planar;
#[cfg(test)]
mod properties;
mod prune;
mod relation;
mod sphere;
pub mod standing;
mod types;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_optimizer::PhysicalOptimizerRule;

pub use self::column::{as_ewkb, as_geojson, as_text};
pub use self::encoding::shp::shapes_of_shp;
pub use self::error::{Error, Result};
pub use self::functions::{PortableFunction, reference, refuses_some_values};
pub use self::geometry::{Dims, Kind};
pub use self::index::Bounds;
pub use self::join::SpatialJoinExec;
pub use self::places::{Tiles, order_by_place};
pub use self::plan::{
    SpatialAnalyzer, SpatialTypes, analyze_expression, nearest_join, normalize_expression,
    normalize_values, probes_are_left,
};
pub use self::prune::BoxFilter;
pub use self::types::{SpatialType, holds_spatial};

/// Adds the types, functions, operators and joins. Call it after any call that sets the builder's
/// functions, rules or planners, whose own it keeps.
pub fn extend(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    let analyzers = &mut builder.analyzer().get_or_insert_default().rules;
    if analyzers
        .iter()
        .any(|rule| rule.name() == SpatialAnalyzer.name())
    {
        return builder;
    }
    analyzers.insert(0, Arc::new(SpatialAnalyzer));
    let rules = &mut builder.physical_optimizers().get_or_insert_default().rules;
    let place = rules
        .iter()
        .position(|rule| rule.name() == "join_selection")
        .map_or(0, |before| before + 1);
    rules.insert(
        place,
        Arc::new(join::IndexedJoins) as Arc<dyn PhysicalOptimizerRule + Send + Sync>,
    );

    builder
        .scalar_functions()
        .get_or_insert_default()
        .extend(functions::scalars());
    builder
        .aggregate_functions()
        .get_or_insert_default()
        .extend(functions::aggregates());
    builder
        .window_functions()
        .get_or_insert_default()
        .push(Arc::new(functions::ClusterDbscan.into()));
    builder
        .expr_planners()
        .get_or_insert_default()
        .insert(0, Arc::new(plan::Operators));
    let types = SpatialTypes(builder.type_planner().take());
    let stock = || SessionStateBuilder::new().build().query_planner().clone();
    let planner = plan::NearestPlanner(builder.query_planner().take().unwrap_or_else(stock));
    builder
        .with_type_planner(Arc::new(types))
        .with_query_planner(Arc::new(planner))
}
