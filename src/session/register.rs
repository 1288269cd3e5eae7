//! A database's tables inside an application's own DataFusion context.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::{SchemaProvider, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::SessionContext;
use terrane_sql::Spellings;
use terrane_store::Transaction;

use super::Database;
use crate::Error;
use crate::error::refuse;
use crate::history::Trace;
use crate::plan::{Planner, renamed};
use crate::table::changes::Log;
use crate::table::{StoredTable, called, find_table, find_view, stored_name};

impl Database {
    /// Makes the tables and views, present and future, readable in `context`'s default schema, and adds
    /// `recent()`, `changes()`, mining, and the spatial types, functions and joins. The context's own tables
    /// stay, and win if a name is in both.
    ///
    /// Each mention of a table reads the newest commit, and counts toward the table's layout. Queries
    /// follow that context's rules, for names and for arithmetic. The context keeps the database open.
    pub fn register(&self, context: &SessionContext) -> crate::Result<()> {
        let names = context.copied_config().options().catalog.clone();
        let Some(catalog) = context.catalog(&names.default_catalog) else {
            refuse!(
                Invalid,
                "the context has no catalog \"{}\"",
                names.default_catalog
            );
        };
        let Some(own) = catalog.schema(&names.default_schema) else {
            refuse!(
                Invalid,
                "the context has no schema \"{}\"",
                names.default_schema
            );
        };
        let tables = Arc::new(Registered {
            database: self.clone(),
            own,
        });
        catalog.register_schema(&names.default_schema, tables.clone())?;
        context.register_udtf("recent", tables);
        context.register_udtf("changes", Arc::new(Changes(self.clone())));
        let mut state = context.state();
        crate::optimizer::turn_off_unsound_rules(state.config_mut().options_mut());
        let builder =
            SessionStateBuilder::new_from_existing(state).with_session_id(context.session_id());
        *context.state_ref().write() =
            terrane_mining::extend(terrane_spatial::extend(builder)).build();
        Ok(())
    }
}

#[derive(Debug)]
struct Registered {
    database: Database,
    /// The schema that the context had before.
    own: Arc<dyn SchemaProvider>,
}

impl Registered {
    fn begin(&self) -> (Transaction, Arc<Trace>) {
        let engine = &self.database.0;
        (engine.store.begin(), Trace::new(engine.history.clone()))
    }

    fn stored(&self, name: &str) -> Option<StoredTable> {
        let (transaction, trace) = self.begin();
        let table = find_table(transaction.snapshot(), name)?;
        let schema = table.definition().schema().clone();
        Some(StoredTable::new(
            transaction.reader(table.id()),
            schema,
            trace,
        ))
    }

    async fn view(&self, name: &str) -> crate::Result<Option<Arc<dyn TableProvider>>> {
        let (transaction, trace) = self.begin();
        let Some(view) = find_view(transaction.snapshot(), name) else {
            return Ok(None);
        };
        let planner = Planner {
            state: &self.database.0.state,
            transaction: &transaction,
            trace: &trace,
            spellings: &Spellings::default(),
            parameters: &[],
            stack_bytes: 0,
            is_standing: false,
        };
        // Analyzed here, so that the view keeps terrane's types and arithmetic.
        let (state, plan) = (planner.state, planner.rows_of_view(view, 0).await?.plan);
        let plan = (state.analyzer()).execute_and_check(plan, state.config_options(), |_, _| {})?;
        renamed(plan, &view.schema).map(Some)
    }

    fn is_ours(&self, name: &str) -> bool {
        !self.own.table_exist(name)
            && stored_name(&self.database.0.store.snapshot(), name).is_some()
    }
}

#[async_trait]
impl SchemaProvider for Registered {
    fn table_names(&self) -> Vec<String> {
        let mut names = self.own.table_names();
        let snapshot = self.database.0.store.snapshot();
        names.extend((snapshot.names().filter(|name| self.is_ours(name))).map(str::to_owned));
        names
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if !self.is_ours(name) {
            return self.own.table(name).await;
        }
        match self.stored(name) {
            Some(table) => Ok(Some(Arc::new(table))),
            None => Ok(self.view(name).await?),
        }
    }

    fn table_exist(&self, name: &str) -> bool {
        self.own.table_exist(name) || self.is_ours(name)
    }

    fn register_table(
        &self,
        name: String,
        table: Arc<dyn TableProvider>,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        self.own.register_table(name, table)
    }

    fn deregister_table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        if self.is_ours(name) {
            refuse!(
                ReadOnly,
                "\"{name}\" is read-only here; drop it in a terrane session"
            );
        }
        self.own.deregister_table(name)
    }
}

impl TableFunctionImpl for Registered {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let open = |name: &str| self.stored(name).ok_or_else(|| Error::no_table(name));
        called(
            "recent",
            call.exprs(),
            Arc::new(StoredTable::recent(call.exprs(), open)?),
        )
    }
}

#[derive(Debug)]
struct Changes(Database);

impl TableFunctionImpl for Changes {
    fn call_with_args(&self, call: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let (log, since) = Log::called_with(&self.0.0.store.begin(), call.exprs())?;
        called("changes", call.exprs(), log.since(since)?)
    }
}
