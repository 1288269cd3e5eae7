//! `pg_catalog`, for psql and drivers. A query that reads nothing else is answered here, by stock DataFusion, from
//! PostgreSQL's own tables with ours described in them.

mod functions;
mod objects;
mod rewrite;
mod tables;

use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{DataType, Field, Fields, Schema};
use datafusion::catalog::{
    CatalogProvider, CatalogProviderList, MemoryCatalogProvider, MemoryCatalogProviderList,
};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{
    FunctionRegistry, SendableRecordBatchStream, SessionState, SessionStateBuilder,
};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion::sql::parser;
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_pg_catalog::pg_catalog::{PgCatalogStaticTables, setup_pg_catalog};
use futures::StreamExt;
use itertools::Itertools;
use sqlparser::ast::{self, Expr, ObjectName, Query, Visit, Visitor};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;
use terrane_store::Snapshot;

use self::objects::Objects;
use self::tables::{Stock, Tables};
use super::settings::Settings;
use crate::system::{CATALOG, SCHEMA};
use crate::{Result, ScalarValue, Session, stack};

const SCHEMA_NAME: &str = "pg_catalog";
/// Longer statements are not searched for its names.
const MOST_QUERY_BYTES: usize = 1 << 16;
/// Any query of it has one of these.
const SIGNS: [&str; 10] = [
    "pg_",
    "spatial_ref_sys",
    "y_columns",
    "version",
    "current_s",
    "current_database",
    "current_catalog",
    "_user",
    "to_reg",
    "::reg",
];

pub(super) struct CatalogQuery {
    pub sql: String,
    statement: Option<ast::Statement>,
    pub stack_bytes: usize,
    pub parameter_count: usize,
}

/// Breaks at a table that is not the catalog's.
struct Search<'a> {
    snapshot: &'a Snapshot,
    named_queries: Vec<String>,
    uses_catalog: bool,
}

/// The schema, if there is one, and the name.
fn parts_of(name: &ObjectName) -> (Option<String>, String) {
    let mut parts = name.0.iter().rev().map(|part| {
        part.as_ident()
            .map_or(String::new(), |part| part.value.to_lowercase())
    });
    let name = parts.next().unwrap_or_default();
    (parts.next(), name)
}

impl Visitor for Search<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        self.named_queries.extend(
            query
                .with
                .iter()
                .flat_map(|with| &with.cte_tables)
                .map(|named| named.alias.name.value.to_lowercase()),
        );
        ControlFlow::Continue(())
    }

    fn pre_visit_relation(&mut self, relation: &ObjectName) -> ControlFlow<()> {
        let (schema, name) = parts_of(relation);
        let is_stored = self.snapshot.table(&name).is_some() || self.snapshot.view(&name).is_some();
        match schema.as_deref() {
            Some(SCHEMA_NAME) => self.uses_catalog = true,
            Some("information_schema") => {}
            None if self.named_queries.contains(&name)
                || ["unnest", "generate_series"].contains(&name.as_str()) => {}
            None | Some(SCHEMA) if !is_stored && tables::is_listed(&name) => {
                self.uses_catalog = true
            }
            _ => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<()> {
        self.uses_catalog |= match expression {
            Expr::Function(call) => functions::is_listed(&parts_of(&call.name).1),
            Expr::Identifier(name) => name.value.eq_ignore_ascii_case("current_schema"),
            Expr::Cast { data_type, .. } => rewrite::type_named(data_type).starts_with("reg"),
            _ => false,
        };
        ControlFlow::Continue(())
    }
}

impl CatalogQuery {
    pub fn of(sql: &str, session: &Session) -> Result<Option<Self>> {
        if sql.len() > MOST_QUERY_BYTES {
            return Ok(None);
        }
        let folded = sql.to_ascii_lowercase();
        if !SIGNS.iter().any(|sign| folded.contains(sign)) {
            return Ok(None);
        }
        let (stack_bytes, parameter_count) = terrane_sql::measure(sql)?;
        let parse = || {
            let statement = Parser::parse_sql(&PostgreSqlDialect {}, sql)
                .ok()?
                .into_iter()
                .exactly_one()
                .ok()?;
            let mut search = Search {
                snapshot: &session.snapshot(),
                named_queries: Vec::new(),
                uses_catalog: false,
            };
            (matches!(statement, ast::Statement::Query(_))
                && statement.visit(&mut search).is_continue()
                && search.uses_catalog)
                .then(|| rewrite::for_datafusion(statement))
        };
        Ok(stack::guarded(stack_bytes, parse)?.map(|statement| Self {
            sql: sql.to_owned(),
            statement: Some(statement),
            stack_bytes,
            parameter_count,
        }))
    }
}

impl Drop for CatalogQuery {
    fn drop(&mut self) {
        let tree = self.statement.take();
        let _ = stack::guarded(self.stack_bytes, || drop(tree));
    }
}

pub(super) struct Catalog {
    state: SessionState,
    stock: Arc<Stock>,
}

impl Catalog {
    pub async fn new(runtime: Arc<RuntimeEnv>) -> Result<Self> {
        let config = SessionConfig::new()
            .with_default_catalog_and_schema(CATALOG, SCHEMA)
            .with_target_partitions(1)
            .set_bool("datafusion.sql_parser.map_string_types_to_utf8view", false);
        let context = SessionContext::new_with_config_rt(config, runtime);
        setup_pg_catalog(&context, CATALOG, EmptyContextProvider).map_err(|error| *error)?;
        let state = context.state();
        let stock = Stock::new(
            state.schema_for_ref(datafusion::common::TableReference::partial(SCHEMA_NAME, ""))?,
            &PgCatalogStaticTables::try_new()?,
        )?;
        Ok(Self {
            state,
            stock: Arc::new(stock),
        })
    }

    async fn plan(
        &self,
        query: &CatalogQuery,
        snapshot: Arc<Snapshot>,
        settings: Settings,
    ) -> Result<(LogicalPlan, SessionState)> {
        let objects = Arc::new(Objects::new(snapshot, self.stock.clone(), settings));
        let (catalog, catalogs) = (
            MemoryCatalogProvider::new(),
            MemoryCatalogProviderList::new(),
        );
        for schema in [SCHEMA, SCHEMA_NAME, "information_schema"] {
            catalog.register_schema(
                schema,
                Arc::new(Tables {
                    schema,
                    objects: objects.clone(),
                }),
            )?;
        }
        catalogs.register_catalog(CATALOG.to_owned(), Arc::new(catalog));
        let mut state = SessionStateBuilder::new_from_existing(self.state.clone())
            .with_catalog_list(Arc::new(catalogs))
            .build();
        for function in functions::all(&objects) {
            state.register_udf(Arc::new(function))?;
        }
        let statement = query.statement.clone().expect("it is kept until the end");
        let plan = state
            .statement_to_plan(parser::Statement::Statement(Box::new(statement)))
            .await?;
        datafusion::execution::context::SQLOptions::new()
            .with_allow_ddl(false)
            .with_allow_dml(false)
            .with_allow_statements(false)
            .verify_plan(&plan)?;
        Ok((plan, state))
    }

    pub async fn parameters_of(
        &self,
        query: &CatalogQuery,
        snapshot: Arc<Snapshot>,
    ) -> Result<Fields> {
        let planned = async {
            let mut found = self
                .plan(query, snapshot, Settings::default())
                .await?
                .0
                .get_parameter_fields()?;
            let field = |number| {
                found
                    .remove(&format!("${number}"))
                    .flatten()
                    .unwrap_or_else(|| Field::new("", DataType::Utf8, true).into())
            };
            Ok((1..=query.parameter_count).map(field).collect())
        };
        stack::guarded_future(query.stack_bytes, Box::pin(planned)).await
    }

    pub async fn run(
        &self,
        query: &CatalogQuery,
        snapshot: Arc<Snapshot>,
        settings: Settings,
        parameters: &[ScalarValue],
    ) -> Result<SendableRecordBatchStream> {
        let (plan, state) = self.plan(query, snapshot, settings).await?;
        let plan = state
            .create_physical_plan(&plan.with_param_values(parameters.to_vec())?)
            .await?;
        let named = |field: &Arc<Field>| {
            Field::clone(field)
                .with_name(rewrite::shown_name(field.name()))
                .with_nullable(true)
        };
        let schema = Arc::new(Schema::new(
            plan.schema().fields().iter().map(named).collect_vec(),
        ));
        let (batches, shown) = (execute_stream(plan, state.task_ctx())?, schema.clone());
        let batches = batches.map(move |batch| {
            Ok(RecordBatch::try_new(
                shown.clone(),
                batch?.columns().to_vec(),
            )?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }
}
