//! What the names in FROM stand for: tables, views, files and system tables.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::TableReference;
use datafusion::datasource::{MemTable, ViewTable, provider_as_source};
use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder};
use futures::FutureExt;
use futures::future::BoxFuture;
use sqlparser::ast::{
    self, FunctionArg, FunctionArgExpr, Ident, ObjectName, TableAlias, TableFactor,
};
use terrane_sql::{Setting, Spellings};
use terrane_store::View;

use super::context::Context;
use super::{Planned, Planner, Supplied};
use crate::error::refuse;
use crate::files::{FileOptions, Format, Input, unique_names};
use crate::table::changes::{Log, is_behind};
use crate::table::{StoredTable, find_table, find_view, folded, stored_name};
use crate::{Error, Result, stack, system};

/// The deepest that views can be built on views.
const MOST_NESTED_VIEWS: usize = 32;
/// Schemas that no user can make, under which a write names what it gives to its own queries.
const ADDRESSED: &str = "with addresses";
const SUPPLIED: &str = "supplied";

fn quoted(name: &str) -> Ident {
    Ident::with_quote('"', name)
}

/// Names a table with one more column: each row's address.
pub(crate) fn addressed(table: &str) -> ObjectName {
    vec![quoted(ADDRESSED), quoted(table)].into()
}

/// Names [`Supplied::table`].
pub(crate) fn supplied_table() -> ObjectName {
    vec![quoted(SUPPLIED), quoted("rows")].into()
}

/// The last part of `table`, `public.table` or `terrane.public.table`.
pub(crate) fn plain_name(name: &ObjectName) -> Result<&Ident> {
    let parts: Vec<_> = name.0.iter().filter_map(|part| part.as_ident()).collect();
    let is = |part: &Ident, expected| part.value.eq_ignore_ascii_case(expected);
    match parts[..] {
        [.., table] if table.value.starts_with(terrane_store::HIDDEN) => {
            refuse!(Invalid, "a name cannot start with a NUL character")
        }
        [table] => Ok(table),
        [schema, table] if is(schema, system::SCHEMA) => Ok(table),
        [catalog, schema, table] if is(catalog, system::CATALOG) && is(schema, system::SCHEMA) => {
            Ok(table)
        }
        _ => refuse!(
            Invalid,
            "{name} is not in the schema public, which has all the tables and views"
        ),
    }
}

/// A relation that may take I/O to open, which DataFusion's planner cannot wait for.
pub(super) enum Relation {
    /// It may be a view.
    Named(String),
    /// Of another schema than `public`. It may show something that is measured first.
    System(String),
    File {
        /// What it is called in the query, once normalized.
        name: String,
        path: String,
        settings: Vec<Setting>,
    },
}

impl Relation {
    /// Recognises `'path'` and `read_csv('path', …)`, and leaves a plain name in their place.
    pub fn of(table: &mut TableFactor, spellings: &Spellings) -> Result<Option<Self>> {
        let TableFactor::Table {
            name, alias, args, ..
        } = table
        else {
            return Ok(None);
        };
        let Ok(ident) = plain_name(name) else {
            let last = name.0.last().and_then(|part| part.as_ident());
            return Ok(last.map(|last| Self::System(last.value.to_lowercase())));
        };
        let written = spellings.of(ident);
        let format = written
            .strip_prefix("read_")
            .map(|f| f.trim_end_matches("_auto"));
        let (path, settings) = match (&args, format.filter(|f| Format::named(f).is_some())) {
            (Some(call), Some(format)) => file_arguments(&written, format, &call.args)?,
            (Some(_), None) if written == "changes" => {
                // DataFusion takes a table function's arguments only by position.
                for argument in args.iter_mut().flat_map(|call| &mut call.args).skip(1) {
                    if let FunctionArg::Named { name, arg, .. } = argument
                        && name.value.eq_ignore_ascii_case("since")
                    {
                        *argument = FunctionArg::Unnamed(arg.clone());
                    }
                }
                return Ok(None);
            }
            (Some(_), None) => return Ok(None),
            (None, _) if ident.quote_style == Some('\'') => (written, Vec::new()),
            (None, _) => return Ok(Some(Self::Named(written))),
        };
        // As in DuckDB, `FROM 'data/ships.csv'` can be called `ships`.
        let file_name = path.rsplit('/').next().unwrap_or_default();
        let stem = file_name.split('.').next().unwrap_or_default();
        alias.get_or_insert_with(|| TableAlias {
            explicit: true,
            name: quoted(&stem.to_lowercase()),
            columns: Vec::new(),
            at: None,
        });
        let options = settings
            .iter()
            .map(|(name, value)| format!(" {name}={value}"));
        let label = format!("'{path}'{}", options.collect::<String>());
        (*name, *args) = (vec![quoted(&label)].into(), None);
        Ok(Some(Self::File {
            name: label,
            path,
            settings,
        }))
    }
}

fn file_arguments(
    function: &str,
    format: &str,
    arguments: &[FunctionArg],
) -> Result<(String, Vec<Setting>)> {
    let text = |expression: &ast::Expr| match expression {
        ast::Expr::Value(v) => Some(v.clone().into_string().unwrap_or_else(|| v.to_string())),
        _ => None,
    };
    let setting = |argument: &FunctionArg| match argument {
        FunctionArg::Named {
            name,
            arg: FunctionArgExpr::Expr(value),
            ..
        } => Some((name.value.to_lowercase(), text(value)?)),
        FunctionArg::Unnamed(FunctionArgExpr::Expr(ast::Expr::BinaryOp {
            left,
            op: ast::BinaryOperator::Eq,
            right,
        })) => Some((left.to_string().to_lowercase(), text(right)?)),
        _ => None,
    };
    if let [
        FunctionArg::Unnamed(FunctionArgExpr::Expr(path)),
        options @ ..,
    ] = arguments
        && let Some(path) = text(path)
        && let Some(mut settings) = options.iter().map(setting).collect::<Option<Vec<_>>>()
    {
        settings.push(("format".to_owned(), format.to_owned()));
        return Ok((path, settings));
    }
    refuse!(
        Invalid,
        "{function} takes a path in quotes, then options such as header => true"
    );
}

impl Context<'_> {
    /// Opens the files and plans the views. Returns the stack that those views may take.
    pub async fn open(&mut self, relations: Vec<Relation>, depth: usize) -> Result<usize> {
        let (snapshot, mut stack_bytes) = (self.planner.transaction.snapshot(), 0);
        for relation in relations {
            let (name, provider, schema) = match relation {
                Relation::Named(name) | Relation::File { name, .. }
                    if self.opened.contains_key(&name) =>
                {
                    continue;
                }
                Relation::System(name) => {
                    system::measure(&name, self.planner.transaction, self.planner.state).await?;
                    continue;
                }
                Relation::Named(name) => {
                    let Some(view) = find_view(snapshot, &name) else {
                        continue;
                    };
                    let planned = self.planner.rows_of_view(view, depth).await;
                    let planned = planned.map_err(|e| e.within(format_args!("view \"{name}\"")))?;
                    stack_bytes = stack_bytes.max(planned.stack_bytes);
                    *self.outside.get_mut() = self.outside.get_mut().take().or(planned.outside);
                    (
                        name.to_lowercase(),
                        renamed(planned.plan, &folded(&view.schema))?,
                        view.schema.clone(),
                    )
                }
                Relation::File {
                    name,
                    path,
                    settings,
                } => {
                    *self.outside.get_mut() = Some(format!("the file '{path}'"));
                    let options = FileOptions::new(&path, &settings)?;
                    let file = Input::find(self.planner.state, &path, options).await?;
                    let (provider, schema) = with_folded_names(&name, file.table().await?)?;
                    (name, provider, schema)
                }
            };
            self.names.lock().note_columns(&schema);
            self.opened.insert(name, provider);
        }
        Ok(stack_bytes)
    }

    pub fn relation(&self, reference: &TableReference) -> Result<Arc<dyn TableProvider>> {
        let (snapshot, name) = (self.planner.transaction.snapshot(), reference.table());
        let missing = || Error::no_table(reference);
        match reference.schema() {
            _ if reference.catalog().is_some_and(|c| c != system::CATALOG) => Err(missing()),
            Some(SUPPLIED) => self.supplied.clone().ok_or_else(missing),
            Some(ADDRESSED) => Ok(Arc::new(self.stored(name)?.with_addresses())),
            None | Some(system::SCHEMA) => match self.opened.get(name) {
                Some(opened) => {
                    self.depends_on
                        .lock()
                        .extend(stored_name(snapshot, name).map(str::to_owned));
                    Ok(opened.clone())
                }
                None => Ok(Arc::new(
                    self.as_mentioned(name, self.as_seen(self.stored(name)?)),
                )),
            },
            Some(schema) => {
                let rows = system::table(
                    schema,
                    name,
                    snapshot,
                    &self.planner.trace.history,
                    self.planner.state,
                );
                let rows = rows.ok_or_else(missing)?;
                *self.outside.lock() = Some(reference.to_string());
                Ok(Arc::new(MemTable::try_new(
                    rows.schema(),
                    vec![vec![rows]],
                )?))
            }
        }
    }

    /// `changes('name', since)`.
    pub fn changes(&self, arguments: &[Expr]) -> Result<Arc<dyn TableProvider>> {
        let (log, since) = Log::called_with(self.planner.transaction, arguments)?;
        self.names.lock().note_columns(&log.schema);
        self.depends_on.lock().insert(log.name.clone());
        *self.outside.lock() = Some("changes()".to_owned());
        log.since(since)
    }

    /// The table without the columns that were added after the view, which would change what `*` and its
    /// names mean.
    pub fn as_seen(&self, stored: StoredTable) -> StoredTable {
        let Some(view) = self.view else {
            return stored;
        };
        let table = stored.table().clone();
        let next = view.next_columns.get(&table.id()).copied().unwrap_or(0);
        stored.keeping(|id, _| id < next || table.definition().column(id).origin.is_none())
    }

    /// It keeps its key, which lets a query group by that alone, and some column in any case.
    fn as_mentioned(&self, name: &str, stored: StoredTable) -> StoredTable {
        let Some(mentions) = &self.mentions else {
            return stored;
        };
        let (table, schema) = (stored.table().clone(), stored.schema());
        let is_mentioned = |column: &str| mentions.has(name, column);
        let mut needs_one = !schema
            .fields()
            .iter()
            .any(|field| is_mentioned(field.name()));
        stored.keeping(|id, column| {
            std::mem::take(&mut needs_one)
                || is_mentioned(column)
                || table.definition().key.contains(&id)
        })
    }

    pub fn stored(&self, name: &str) -> Result<StoredTable> {
        let transaction = self.planner.transaction;
        let table =
            find_table(transaction.snapshot(), name).ok_or_else(|| Error::no_table(name))?;
        let definition = table.definition();
        self.depends_on.lock().insert(definition.name.clone());
        self.names.lock().note_columns(definition.schema());
        let (reader, trace) = (transaction.reader(table.id()), self.planner.trace.clone());
        Ok(StoredTable::new(reader, folded(definition.schema()), trace))
    }
}

impl<'a> Planner<'a> {
    /// A view's query, or a continuous query's stored answer. That does not yet have a transaction's own
    /// changes, so after any the query is run. So is one that has failed.
    pub(crate) async fn rows_of_view(self, view: &'a View, depth: usize) -> Result<Planned> {
        let Some(tables) = view.continuous.filter(|_| {
            self.is_standing
                || !(self.transaction.has_changes() || is_behind(self.transaction.snapshot(), view))
        }) else {
            return self.view(view, depth).await;
        };
        let reader = self.transaction.reader(tables.answer);
        let schema = folded(reader.table().definition().schema());
        let answer = provider_as_source(Arc::new(StoredTable::new(
            reader,
            schema,
            self.trace.clone(),
        )));
        let scan = LogicalPlanBuilder::scan("answer", answer, None)?;
        Ok(scan.select(0..view.schema.fields().len())?.build()?.into())
    }

    /// Plans a view's query. Boxed, because that may meet more views.
    pub(crate) fn view(self, view: &'a View, depth: usize) -> BoxFuture<'a, Result<Planned>> {
        let planning = async move {
            if depth >= MOST_NESTED_VIEWS {
                refuse!(
                    TooComplex,
                    "views are nested more than {MOST_NESTED_VIEWS} deep"
                );
            }
            let (query, stack_bytes) = terrane_sql::parse_query(&view.sql)?;
            let planning = self.nested_query(*query, Supplied::default(), Some(view), depth + 1);
            let mut planned = stack::guarded_future(stack_bytes, planning).await?;
            if planned.names.len() != view.schema.fields().len() {
                refuse!(
                    Invalid,
                    "its query no longer gives the same columns; create it again"
                );
            }
            planned.stack_bytes += stack_bytes;
            Ok(planned)
        };
        planning.boxed()
    }
}

/// A plan as a table whose columns are named, by position, as in `schema`.
pub(crate) fn renamed(plan: LogicalPlan, schema: &SchemaRef) -> Result<Arc<dyn TableProvider>> {
    let columns = plan.schema().columns().into_iter().zip(schema.fields());
    let columns = columns.map(|(column, field)| Expr::Column(column).alias(field.name()));
    let plan = LogicalPlanBuilder::from(plan).project(columns)?.build()?;
    Ok(Arc::new(ViewTable::new(plan, None)))
}

/// A file's table with its names in lower case, and a schema that has their spellings.
fn with_folded_names(
    name: &str,
    file: Arc<dyn TableProvider>,
) -> Result<(Arc<dyn TableProvider>, SchemaRef)> {
    let original = file.schema();
    let names = unique_names(original.fields().iter().map(|field| field.name().as_str()));
    let fields = original.fields().iter().zip(names);
    let fields: Vec<_> = fields
        .map(|(field, name)| field.as_ref().clone().with_name(name))
        .collect();
    let spelled = Arc::new(arrow::datatypes::Schema::new(fields));
    let wanted = folded(&spelled);
    if wanted.fields() == original.fields() {
        return Ok((file, spelled));
    }
    let scan = LogicalPlanBuilder::scan(TableReference::bare(name), provider_as_source(file), None);
    Ok((renamed(scan?.build()?, &wanted)?, spelled))
}
