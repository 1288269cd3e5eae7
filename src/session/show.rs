//! SHOW, DESCRIBE and EXPLAIN.

use arrow::datatypes::Field;
use datafusion::common::utils::quote_identifier;
use datafusion::logical_expr::{ExplainOption, LogicalPlanBuilder};
use itertools::Itertools;
use sqlparser::ast::{self, AnalyzeFormatKind, ObjectName, ShowStatementOptions};
use terrane_store::{ClockKind, Column, Table};

use super::Rows;
use super::dispatch::{Execution, without_with};
use super::write::select;
use crate::error::refuse;
use crate::plan::{Planned, plain_name};
use crate::system::Listing;
use crate::table::find_view;
use crate::types::column_type_name;
use crate::{Result, layout};

impl Execution<'_> {
    pub(super) async fn explain(&self, explain: &ast::Statement) -> Result<Rows> {
        let ast::Statement::Explain {
            analyze,
            verbose,
            statement,
            format,
            options,
            ..
        } = explain
        else {
            unreachable!("only EXPLAIN is sent here");
        };
        let mut how = ExplainOption::default()
            .with_analyze(*analyze)
            .with_verbose(*verbose);
        if let Some(AnalyzeFormatKind::Keyword(format) | AnalyzeFormatKind::Assignment(format)) =
            format
        {
            how = how.with_format(format.to_string().parse()?);
        }
        for option in options.iter().flatten() {
            match (option.name.value.to_lowercase().as_str(), &option.arg) {
                ("analyze", None) => how = how.with_analyze(true),
                ("verbose", None) => how = how.with_verbose(true),
                ("format", Some(format)) => how = how.with_format(format.to_string().parse()?),
                _ => refuse!(
                    BadOption,
                    "EXPLAIN takes ANALYZE, VERBOSE and FORMAT, not {option}"
                ),
            }
        }
        let planned = match without_with(statement) {
            (ast::Statement::Query(query), _) => self.planner().query(*query.clone()).await?,
            _ if how.analyze => refuse!(
                Unsupported,
                "EXPLAIN ANALYZE runs queries only; system.queries has the figures of a write"
            ),
            (write, with) => self.planner().query(self.source_of(write, with)?).await?,
        };
        let plan = LogicalPlanBuilder::from(planned.plan)
            .explain_option_format(how)?
            .build()?;
        let explained = Planned {
            stack_bytes: planned.stack_bytes,
            ..plan.into()
        };
        Ok(Rows::streaming(self.planner().execute(explained).await?))
    }

    pub(super) async fn describe(&self, name: &ObjectName) -> Result<Rows> {
        let Ok(table) = self.table(name) else {
            return self
                .describe_result(select::everything_from(name.clone()))
                .await;
        };
        let definition = table.definition();
        let described = |column: &'_ Column| Described {
            field: column.field(),
            data_type: declared_type(column),
            in_key: definition.key.contains(&column.id),
            default: column.default.clone(),
        };
        Ok(description(
            &definition.columns.iter().map(described).collect_vec(),
        ))
    }

    pub(super) async fn describe_query(&self, statement: &ast::Statement) -> Result<Rows> {
        match statement {
            ast::Statement::Query(query) => self.describe_result(*query.clone()).await,
            _ => refuse!(
                Unsupported,
                "DESCRIBE takes a table, a view, a file or a query"
            ),
        }
    }

    async fn describe_result(&self, query: ast::Query) -> Result<Rows> {
        let (fields, _) = self.planner().columns_of(query).await?;
        let described = |field: Field| Described {
            data_type: column_type_name(&field),
            field,
            in_key: false,
            default: None,
        };
        Ok(description(
            &fields.into_iter().map(described).collect_vec(),
        ))
    }

    pub(super) async fn show_columns(&self, options: &ShowStatementOptions) -> Result<Rows> {
        match options
            .show_in
            .as_ref()
            .and_then(|within| within.parent_name.as_ref())
        {
            Some(table) if options.filter_position.is_none() => self.describe(table).await,
            _ => refuse!(
                Unsupported,
                "write SHOW COLUMNS FROM table, or query information_schema.columns"
            ),
        }
    }

    pub(super) fn show_tables(
        &self,
        options: &ShowStatementOptions,
        only_views: bool,
    ) -> Result<Rows> {
        if !options.to_string().is_empty() {
            refuse!(
                Unsupported,
                "SHOW takes no filter; query information_schema.tables"
            );
        }
        let snapshot = self.transaction.snapshot();
        let names = snapshot
            .names()
            .filter(|name| !only_views || snapshot.view(name).is_some());
        Ok(Listing::of(&names.collect_vec())
            .text("name", |name| name)
            .finish()
            .into())
    }

    pub(super) fn show_create(&self, name: &ObjectName) -> Result<Rows> {
        let written = self.request.spellings.of(plain_name(name)?);
        let sql = match find_view(self.transaction.snapshot(), &written) {
            Some(view) if view.continuous.is_some() => {
                let retain = view.continuous.and_then(|tables| {
                    super::continuous::retain_of(self.transaction.snapshot(), tables)
                });
                format!(
                    "CREATE CONTINUOUS QUERY {} WITH (retain = '{}') AS {}",
                    quote_identifier(&written),
                    retain.unwrap_or_default(),
                    view.sql
                )
            }
            Some(view) => {
                let mut columns = view
                    .schema
                    .fields()
                    .iter()
                    .map(|f| quote_identifier(f.name()));
                let name = quote_identifier(&written);
                format!(
                    "CREATE VIEW {name} ({}) AS {}",
                    columns.join(", "),
                    view.sql
                )
            }
            None => create_statement(&*self.table(name)?),
        };
        Ok(Listing::of(&[sql])
            .text("definition", |sql| sql)
            .finish()
            .into())
    }

    pub(super) fn show_functions(&self) -> Rows {
        Listing::of(&Vec::from_iter(super::vocabulary::functions(self.state)))
            .text("name", |(name, _)| name)
            .text("kind", |(_, function)| function.kind)
            .optional_text("syntax", |(_, function)| Some(function.about?[0]))
            .optional_text("description", |(_, function)| Some(function.about?[1]))
            .finish()
            .into()
    }
}

struct Described {
    field: Field,
    data_type: String,
    in_key: bool,
    default: Option<String>,
}

fn description(columns: &[Described]) -> Rows {
    Listing::of(columns)
        .text("column_name", |column| column.field.name())
        .text("data_type", |column| &column.data_type)
        .text("is_nullable", |column| {
            if column.field.is_nullable() {
                "YES"
            } else {
                "NO"
            }
        })
        .optional_text("key", |column| column.in_key.then_some("PRI"))
        .optional_text("default", |column| column.default.as_ref())
        .finish()
        .into()
}

fn declared_type(column: &Column) -> String {
    match column.max_length {
        Some(length) => format!("varchar({length})"),
        None => column_type_name(&column.field()),
    }
}

/// The statement that makes an empty table like this one.
fn create_statement(table: &Table) -> String {
    let definition = table.definition();
    let name_of = |&id: &u32| quote_identifier(&definition.column(id).name);
    let mut parts = Vec::new();
    for column in &definition.columns {
        let required = if column.nullable { "" } else { " NOT NULL" };
        let default = column
            .default
            .as_ref()
            .map(|value| format!(" DEFAULT {value}"));
        let (name, default) = (name_of(&column.id), default.unwrap_or_default());
        parts.push(format!(
            "{name} {}{required}{default}",
            declared_type(column)
        ));
    }
    if !definition.key.is_empty() {
        parts.push(format!(
            "PRIMARY KEY ({})",
            definition.key.iter().map(name_of).join(", ")
        ));
    }
    for check in &definition.checks {
        parts.push(format!(
            "CONSTRAINT {} CHECK ({})",
            quote_identifier(&check.name),
            check.condition
        ));
    }

    let mut options = Vec::new();
    if let Some(time) = definition.event_time {
        options.push(("event_time", definition.column(time.column).name.clone()));
        let seconds = time.valid_for.map(|micros| micros as f64 / 1e6);
        options.extend(seconds.map(|seconds| ("valid_for", format!("{seconds} seconds"))));
        options.extend((time.clock == ClockKind::Event).then(|| ("clock", "event".to_owned())));
    }
    if table.layout().fixed {
        options.push((
            "layout",
            layout::setting::describe(&layout::setting::places(table), definition),
        ));
    }
    options.extend(
        definition
            .layout_window
            .map(|length| ("layout_window", length.to_string())),
    );
    let mut sql = format!(
        "CREATE TABLE {} ({})",
        quote_identifier(&definition.name),
        parts.join(", ")
    );
    if !options.is_empty() {
        let option =
            |(name, value): &(_, String)| format!("{name} = '{}'", value.replace('\'', "''"));
        sql += &format!(" WITH ({})", options.iter().map(option).join(", "));
    }
    sql
}
