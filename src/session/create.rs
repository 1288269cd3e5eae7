//! CREATE TABLE.

use arrow::datatypes::Field;
use itertools::Itertools;
use sqlparser::ast::helpers::stmt_create_table::CreateTableBuilder;
use sqlparser::ast::{
    CheckConstraint, ColumnDef, ColumnOption, CreateTable, Expr, Ident, TableConstraint,
};
use terrane_sql::to_sql;
use terrane_store::{Check, Column, Definition, OnConflict, is_storable};

use super::dispatch::Execution;
use super::objects::Kind;
use super::{Rows, options};
use crate::error::refuse;
use crate::files::unique_names;
use crate::plan::plain_name;
use crate::table::{ADDRESS_COLUMN, find_column, stored_name};
use crate::{Result, types};

/// The most columns in a table.
const MOST_COLUMNS: usize = 10_000;

impl Execution<'_> {
    pub(super) async fn create_table(&mut self, create: &CreateTable) -> Result<Rows> {
        refuse_unknown_clauses(create)?;
        let name = self.request.spellings.of(plain_name(&create.name)?);
        let exists = stored_name(self.transaction.snapshot(), &name).is_some();
        if exists && create.if_not_exists {
            return Ok(Rows::none());
        } else if exists && !create.or_replace {
            refuse!(AlreadyExists, "\"{name}\" already exists");
        }

        // Started before the old table goes, so that a table can be replaced by a query on itself.
        let source = match &create.query {
            Some(query) => {
                let planned = self.planner().query(*query.clone()).await?;
                Some(self.planner().execute(planned).await?)
            }
            None => None,
        };
        let mut definition = Definition::new(name, Vec::new());
        if let Some(source) = source.as_ref().filter(|_| create.columns.is_empty()) {
            let schema = source.schema();
            let names = unique_names(schema.fields().iter().map(|field| field.name().as_str()));
            for (name, field) in names.into_iter().zip(schema.fields()) {
                add_column(&mut definition, name, field)?;
            }
        }
        self.declare(&mut definition, create)?;
        let settings = options::settings_of(&create.table_options)?;
        options::define(&mut definition, &settings)?;

        if exists {
            self.replace(Kind::Table, &definition.name)?;
        }
        let id = self.transaction.create_table(definition)?;
        self.apply_layout_option(id, &settings)?;
        let target = self.target(id)?;
        target.check_defaults(self.planner())?;
        match source {
            Some(source) => {
                let feed = target.feed(self.planner(), target.all_columns())?;
                let staged = feed.stage(source, true).await?;
                self.store_rows(staged, OnConflict::Fail).await
            }
            None => Ok(Rows::none()),
        }
    }

    /// Adds the declared columns and constraints.
    fn declare(&self, definition: &mut Definition, create: &CreateTable) -> Result<()> {
        for column in &create.columns {
            self.declare_column(definition, column)?;
        }
        if definition.columns.is_empty() {
            refuse!(Invalid, "a table needs at least one column");
        }
        create
            .constraints
            .iter()
            .try_for_each(|constraint| add_constraint(definition, constraint))
    }

    pub(super) fn declare_column(
        &self,
        definition: &mut Definition,
        declared: &ColumnDef,
    ) -> Result<()> {
        let (name, place) = (
            self.request.spellings.of(&declared.name),
            definition.columns.len(),
        );
        add_column(
            definition,
            name.clone(),
            &self.planner().field(&declared.data_type)?,
        )?;
        let length = types::max_length(&declared.data_type);
        definition.columns[place].max_length = length.and_then(|length| length.try_into().ok());
        for option in &declared.options {
            match &option.option {
                ColumnOption::Null | ColumnOption::Comment(_) => {}
                ColumnOption::NotNull => definition.columns[place].nullable = false,
                ColumnOption::Default(value) => {
                    definition.columns[place].default = Some(to_sql(value))
                }
                ColumnOption::PrimaryKey(_) => set_key(definition, &[place])?,
                ColumnOption::Check(check) => {
                    add_check(definition, check, option.name.as_ref(), Some(&name))
                }
                other => refuse!(
                    Unsupported,
                    "{other} is not supported; a column can have NOT NULL, DEFAULT, PRIMARY KEY and CHECK"
                ),
            }
        }
        Ok(())
    }
}

/// The parser takes dozens of other engines' clauses, none of which may be silently dropped.
fn refuse_unknown_clauses(create: &CreateTable) -> Result<()> {
    let understood = CreateTableBuilder::new(create.name.clone())
        .or_replace(create.or_replace)
        .if_not_exists(create.if_not_exists)
        .columns(create.columns.clone())
        .constraints(create.constraints.clone())
        .table_options(create.table_options.clone())
        .query(create.query.clone());
    if create.temporary {
        refuse!(Unsupported, "temporary tables are not supported");
    } else if understood.build().to_string() != create.to_string() {
        refuse!(
            Unsupported,
            "CREATE TABLE takes columns, constraints, WITH (options) and AS, and no other clause"
        );
    }
    Ok(())
}

pub(super) fn add_constraint(
    definition: &mut Definition,
    constraint: &TableConstraint,
) -> Result<()> {
    match constraint {
        TableConstraint::PrimaryKey(key) => {
            let place = |column: &Expr| match column {
                Expr::Identifier(name) => find_column(definition, &name.value),
                other => refuse!(Invalid, "a primary key is made of columns, not {other}"),
            };
            let places = key.columns.iter().map(|part| place(&part.column.expr));
            let places: Vec<_> = places.try_collect()?;
            set_key(definition, &places)?;
        }
        TableConstraint::Check(check) => add_check(definition, check, None, None),
        other => refuse!(
            Unsupported,
            "{other} is not supported; there are PRIMARY KEY and CHECK"
        ),
    }
    Ok(())
}

/// The field in which a column keeps such values.
pub(super) fn storable(name: &str, field: &Field) -> Result<Field> {
    let field = types::stored_field(field);
    if !is_storable(field.data_type()) {
        refuse!(
            Unsupported,
            "column \"{name}\" has type {}, which cannot be stored",
            types::type_name(field.data_type())
        );
    }
    Ok(field)
}

pub(super) fn check_new_name(definition: &Definition, name: &str) -> Result<()> {
    if name.is_empty() {
        refuse!(Invalid, "a column's name cannot be empty");
    } else if find_column(definition, name).is_ok() || name == ADDRESS_COLUMN {
        refuse!(
            Invalid,
            "there is already a column \"{name}\"; names ignore letter case"
        );
    }
    Ok(())
}

pub(super) fn add_column<'a>(
    definition: &'a mut Definition,
    name: String,
    field: &Field,
) -> Result<&'a mut Column> {
    let field = storable(&name, field)?;
    check_new_name(definition, &name)?;
    if definition.columns.len() == MOST_COLUMNS {
        refuse!(TooComplex, "a table has at most {MOST_COLUMNS} columns");
    }
    let column = Column {
        metadata: field.metadata().clone(),
        ..Column::new(definition.new_column_id(), name, field.data_type().clone())
    };
    definition.columns.push(column);
    Ok(definition.columns.last_mut().expect("it was just added"))
}

fn set_key(definition: &mut Definition, places: &[usize]) -> Result<()> {
    if !definition.key.is_empty() {
        refuse!(
            Invalid,
            "a table has one primary key; for several columns write PRIMARY KEY (a, b)"
        );
    }
    for &place in places {
        let column = &mut definition.columns[place];
        if column.data_type.is_nested() || definition.key.contains(&column.id) {
            refuse!(
                Invalid,
                "\"{}\" cannot be in the primary key: it is a list or struct, or repeats",
                column.name
            );
        }
        column.nullable = false;
        definition.key.push(column.id);
    }
    Ok(())
}

/// An unnamed check is named as in PostgreSQL.
fn add_check(
    definition: &mut Definition,
    check: &CheckConstraint,
    name: Option<&Ident>,
    column: Option<&str>,
) {
    let name = match name.or(check.name.as_ref()) {
        Some(name) => name.value.clone(),
        None => [Some(&*definition.name), column, Some("check")]
            .iter()
            .flatten()
            .join("_"),
    };
    let is_free = |name: &String| definition.checks.iter().all(|other| other.name != *name);
    let name = std::iter::once(name.clone())
        .chain((1..).map(|number| format!("{name}{number}")))
        .find(is_free)
        .expect("they never end");
    definition.checks.push(Check {
        name,
        condition: to_sql(&*check.expr),
    });
}
