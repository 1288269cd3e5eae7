//! What DataFusion's SQL planner asks of its host: tables, from one snapshot, and functions.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::catalog::{TableFunctionArgs, TableProvider};
use datafusion::common::{DFSchema, TableReference};
use datafusion::config::ConfigOptions;
use datafusion::datasource::provider_as_source;
use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    ContextProvider, ExprPlanner, RelationPlanner, TypePlanner,
};
use datafusion::logical_expr::{
    AggregateUDF, Expr, HigherOrderUDF, ScalarUDF, TableSource, WindowUDF,
};
use itertools::Itertools;
use parking_lot::Mutex;
use terrane_spatial::SpatialTypes;
use terrane_store::View;

use super::Planner;
use super::mentions::Mentions;
use super::names::Names;
use crate::error::refuse;
use crate::table::{StoredTable, called};
use crate::types::PostgresTypes;

pub(super) struct Context<'a> {
    pub planner: Planner<'a>,
    /// The query's views and files.
    pub opened: HashMap<String, Arc<dyn TableProvider>>,
    pub supplied: Option<Arc<dyn TableProvider>>,
    /// The view whose query is being planned.
    pub view: Option<&'a View>,
    /// If set, tables have only these columns, and their keys.
    pub mentions: Option<Mentions>,
    pub relation_planners: Vec<Arc<dyn RelationPlanner>>,
    pub names: Mutex<Names>,
    pub depends_on: Mutex<BTreeSet<String>>,
    pub outside: Mutex<Option<String>>,
}

impl ContextProvider for Context<'_> {
    fn get_table_source(&self, name: TableReference) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(self.relation(&name)?))
    }

    fn get_table_function_source(
        &self,
        name: &str,
        arguments: Vec<Expr>,
    ) -> Result<Arc<dyn TableSource>> {
        let constant = |argument| self.planner.simplify(argument, &DFSchema::empty());
        let arguments: Vec<_> = arguments.into_iter().map(constant).try_collect()?;
        let (state, name) = (self.planner.state, name.to_lowercase());
        let table = match state.table_functions().get(&name) {
            Some(function) => {
                function.create_table_provider_with_args(TableFunctionArgs::new(&arguments, state))
            }
            None if name == "recent" => {
                let recent = StoredTable::recent(&arguments, |table| self.stored(table))?;
                Ok(Arc::new(self.as_seen(recent)) as _)
            }
            None if name == "changes" => Ok(self.changes(&arguments)?),
            None => refuse!(Invalid, "there is no table function {name}"),
        };
        Ok(provider_as_source(called(&name, &arguments, table?)?))
    }

    fn create_cte_work_table(&self, name: &str, schema: SchemaRef) -> Result<Arc<dyn TableSource>> {
        Ok(provider_as_source(Arc::new(CteWorkTable::new(
            name, schema,
        ))))
    }

    fn get_expr_planners(&self) -> &[Arc<dyn ExprPlanner>] {
        self.planner.state.expr_planners()
    }

    fn get_relation_planners(&self) -> &[Arc<dyn RelationPlanner>] {
        &self.relation_planners
    }

    fn get_type_planner(&self) -> Option<Arc<dyn TypePlanner>> {
        Some(Arc::new(SpatialTypes(Some(Arc::new(PostgresTypes)))))
    }

    fn get_function_meta(&self, name: &str) -> Option<Arc<ScalarUDF>> {
        self.planner.state.scalar_functions().get(name).cloned()
    }

    fn get_higher_order_meta(&self, name: &str) -> Option<Arc<HigherOrderUDF>> {
        self.planner
            .state
            .higher_order_functions()
            .get(name)
            .cloned()
    }

    fn get_aggregate_meta(&self, name: &str) -> Option<Arc<AggregateUDF>> {
        self.planner.state.aggregate_functions().get(name).cloned()
    }

    fn get_window_meta(&self, name: &str) -> Option<Arc<WindowUDF>> {
        self.planner.state.window_functions().get(name).cloned()
    }

    fn get_variable_type(&self, _: &[String]) -> Option<DataType> {
        None
    }

    fn options(&self) -> &ConfigOptions {
        self.planner.state.config_options()
    }

    fn udf_names(&self) -> Vec<String> {
        self.planner
            .state
            .scalar_functions()
            .keys()
            .cloned()
            .collect()
    }

    fn higher_order_function_names(&self) -> Vec<String> {
        self.planner
            .state
            .higher_order_functions()
            .keys()
            .cloned()
            .collect()
    }

    fn udaf_names(&self) -> Vec<String> {
        self.planner
            .state
            .aggregate_functions()
            .keys()
            .cloned()
            .collect()
    }

    fn udwf_names(&self) -> Vec<String> {
        self.planner
            .state
            .window_functions()
            .keys()
            .cloned()
            .collect()
    }
}
