//! Sends each kind of statement to the code that runs it, within one transaction.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::execution::{SendableRecordBatchStream, SessionState};
use parking_lot::Mutex;
use sqlparser::ast::{self, DescribeAlias, Query, SetExpr, With};
use terrane_sql::{Continuous, CopyDirection, Statement};
use terrane_store::{OnConflict, Staged, Transaction};

use super::database::Engine;
use super::write::Adoptions;
use super::{Request, Rows};
use crate::Result;
use crate::error::refuse;
use crate::history::{Migrating, Trace};
use crate::plan::Planner;
use crate::schedule::Class;

#[derive(Clone, Copy)]
pub(super) enum Work<'a> {
    Statement(&'a Statement),
    Upsert(&'a str, &'a RecordBatch),
    Append(&'a str, &'a [RecordBatch]),
    /// The rows can be read only once.
    Load(&'a str, &'a Mutex<Option<SendableRecordBatchStream>>),
    ParametersOf(&'a Statement),
    ColumnsOf(&'a Statement),
}

impl Work<'_> {
    /// Whether it may change the database.
    pub fn writes(self) -> bool {
        use ast::Statement::*;
        match self {
            Self::Statement(Statement::Standard(statement)) => !matches!(
                without_with(statement).0,
                Query(_)
                    | Explain { .. }
                    | ExplainTable { .. }
                    | ShowTables { .. }
                    | ShowViews { .. }
                    | ShowColumns { .. }
                    | ShowCreate { .. }
                    | ShowFunctions { .. }
                    | ShowVariable { .. }
            ),
            Self::Statement(Statement::Copy(copy)) => {
                matches!(copy.direction, CopyDirection::From(..))
            }
            Self::Statement(Statement::Continuous(statement)) => {
                matches!(statement, Continuous::Create(_) | Continuous::Drop { .. })
            }
            Self::Statement(Statement::Optimize { explain, .. }) => !explain,
            Self::Statement(Statement::Alter(alter)) => !alter.explain,
            Self::Statement(Statement::Migrate(migrate)) => !migrate.explain,
            Self::Statement(Statement::Backup(_) | Statement::Check)
            | Self::ParametersOf(_)
            | Self::ColumnsOf(_) => false,
            _ => true,
        }
    }

    /// How it ranks if it has no deadline.
    pub fn class(self) -> Class {
        match self {
            Self::Statement(
                Statement::Optimize { .. } | Statement::Alter(_) | Statement::Migrate(_),
            ) => Class::Optional,
            _ => Class::Ordinary,
        }
    }
}

/// Parts `WITH … INSERT`, `UPDATE` or `DELETE`, which parse as a query, into the write and its WITH.
pub(super) fn without_with(statement: &ast::Statement) -> (&ast::Statement, Option<&With>) {
    if let ast::Statement::Query(query) = statement
        && let SetExpr::Insert(write) | SetExpr::Update(write) | SetExpr::Delete(write) =
            &*query.body
    {
        return (write, query.with.as_ref());
    }
    (statement, None)
}

/// One run of one statement.
pub(super) struct Execution<'a> {
    pub engine: &'a Engine,
    pub state: &'a SessionState,
    pub transaction: Transaction,
    /// Whether the statement is the whole of its transaction.
    pub alone: bool,
    pub request: Request<'a>,
    pub trace: &'a Arc<Trace>,
    /// Rows that a lone statement leaves for the commit to insert, so that it cannot conflict.
    pub deferred: Option<(Staged, OnConflict)>,
    pub adoptions: Arc<Adoptions>,
    /// Lists a schema change as running while it is held.
    pub migrating: Option<Arc<Migrating>>,
}

impl<'a> Execution<'a> {
    pub fn new(
        engine: &'a Engine,
        state: &'a SessionState,
        mut transaction: Transaction,
        alone: bool,
        request: Request<'a>,
        trace: &'a Arc<Trace>,
    ) -> Self {
        transaction.count_io_in(trace.io.clone());
        transaction.set_urgency(trace.urgency.clone());
        Self {
            engine,
            state,
            transaction,
            alone,
            request,
            trace,
            deferred: None,
            adoptions: Arc::default(),
            migrating: None,
        }
    }

    pub fn planner(&self) -> Planner<'_> {
        Planner {
            state: self.state,
            transaction: &self.transaction,
            trace: self.trace,
            spellings: self.request.spellings,
            parameters: self.request.parameters,
            stack_bytes: self.request.stack_bytes,
            is_standing: false,
        }
    }

    pub async fn run_and_commit(mut self) -> Result<Rows> {
        let rows = self.run().await?;
        match self.deferred {
            Some((staged, on_conflict)) => {
                let stored = self.transaction.insert_and_commit(staged, on_conflict);
                Ok(rows.affecting(stored.await?))
            }
            None => {
                self.transaction.commit().await?;
                Ok(rows)
            }
        }
    }

    pub async fn run(&mut self) -> Result<Rows> {
        let rows = self.run_work().await?;
        self.adoptions.apply(&mut self.transaction)?;
        Ok(rows)
    }

    async fn run_work(&mut self) -> Result<Rows> {
        match self.request.work {
            Work::Upsert(table, batch) => {
                self.write_batches(table, std::slice::from_ref(batch), OnConflict::Replace)
                    .await
            }
            Work::Append(table, batches) => {
                self.write_batches(table, batches, OnConflict::Fail).await
            }
            Work::Load(table, rows) => {
                let Some(rows) = rows.lock().take() else {
                    refuse!(
                        Conflict,
                        "table \"{table}\" was changed while its rows were read; send them again"
                    );
                };
                self.write_stream(table, rows, OnConflict::Fail).await
            }
            Work::ParametersOf(statement) => self.parameters_of(statement).await,
            Work::ColumnsOf(statement) => self.columns_given_by(statement).await,
            Work::Statement(statement) => self.run_statement(statement).await,
        }
    }

    pub async fn run_statement(&mut self, statement: &Statement) -> Result<Rows> {
        match statement {
            Statement::Standard(statement) => self.run_standard(statement).await,
            Statement::Copy(copy) => self.copy(copy).await,
            Statement::Alter(alter) => self.alter(alter).await,
            Statement::Migrate(migrate) => self.migrate(migrate).await,
            Statement::Optimize {
                table,
                explain: true,
            } => self.explain_optimize(table.as_ref()),
            Statement::Optimize { table, .. } => self.optimize(table.as_ref()).await,
            Statement::Continuous(statement) => self.continuous(statement).await,
            Statement::Backup(to) => self.back_up(to).await,
            Statement::Check => self.check_database().await,
            Statement::Empty => Ok(Rows::none()),
        }
    }

    async fn run_standard(&mut self, statement: &ast::Statement) -> Result<Rows> {
        use ast::Statement::*;
        let (statement, with) = without_with(statement);
        match statement {
            Query(query) => self.query(query).await,
            Insert(insert) => self.insert(insert, with).await,
            Update(update) => self.update(update, with).await,
            Delete(delete) => self.delete(delete, with).await,
            Truncate(truncate) => self.truncate(truncate),
            CreateTable(create) => self.create_table(create).await,
            CreateView(create) => self.create_view(create).await,
            Drop {
                object_type,
                if_exists,
                names,
                cascade,
                ..
            } => self.drop_objects(*object_type, names, *if_exists, *cascade),
            Explain {
                describe_alias: DescribeAlias::Explain,
                ..
            } => self.explain(statement).await,
            Explain { statement, .. } => self.describe_query(statement).await,
            ExplainTable { table_name, .. } => self.describe(table_name).await,
            ShowColumns { show_options, .. } => self.show_columns(show_options).await,
            ShowTables { show_options, .. } => self.show_tables(show_options, false),
            ShowViews { show_options, .. } => self.show_tables(show_options, true),
            ShowCreate { obj_name, .. } => self.show_create(obj_name),
            ShowFunctions { filter: None } => Ok(self.show_functions()),
            ShowVariable { variable } => super::settings::show(self.state, variable),
            other => {
                let text = other.to_string();
                let opening = &text[..text.floor_char_boundary(60)];
                refuse!(Unsupported, "this statement is not supported: {opening}")
            }
        }
    }

    pub async fn query(&self, query: &Query) -> Result<Rows> {
        if let Some(rows) = self.look_up(query).await? {
            return Ok(rows);
        }
        let planned = self.planner().query(query.clone()).await?;
        Ok(Rows::streaming(self.planner().execute(planned).await?))
    }
}
