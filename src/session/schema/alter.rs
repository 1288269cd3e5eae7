//! ALTER TABLE.

use std::sync::Arc;

use arrow::array::Array;
use arrow::datatypes::Schema;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{ident, lit};
use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use sqlparser::ast::{ColumnDef, DataType, Expr, Ident};
use terrane_spatial::SpatialType;
use terrane_sql::{Alter, Alteration, Setting};
use terrane_store::{Column, Constant, Origin, TableId};

use super::columns::{cannot_fail, checked_names, release, rename_in_checks, succeed};
use super::in_place::InPlace;
use super::spread::Spread;
use super::{Method, explanation};
use crate::error::refuse;
use crate::plan::plain_name;
use crate::session::create::{add_constraint, check_new_name, storable};
use crate::session::dispatch::Execution;
use crate::session::write::evaluate;
use crate::session::{Rows, options};
use crate::table::{find_column, rows_of, stored_name};
use crate::{ErrorKind, Result, types};

impl Execution<'_> {
    /// The alterations are made one after another, and all take effect together.
    pub(in crate::session) async fn alter(&mut self, alter: &Alter) -> Result<Rows> {
        let table = match self.table(&alter.table) {
            Err(error) if alter.if_exists && error.kind() == ErrorKind::UndefinedTable => {
                return Ok(Rows::none());
            }
            table => table?,
        };
        let (id, name) = (table.id(), table.definition().name.clone());
        drop(table);
        if alter.explain {
            return self.explain_alter(alter, id).await;
        }
        let (migrating, mut method, mut is_prepared) =
            (self.start_migrating(&name), Method::Catalog, false);
        for alteration in &alter.alterations {
            if let Alteration::DropColumn { cascade: true, .. } = alteration {
                for (view, _) in self
                    .broken_by(id, &self.alteration(id, alteration)?.after)
                    .await?
                {
                    self.remove_with_dependents(&view)?;
                }
            }
            let mut converting = self
                .alteration(id, alteration)?
                .plan(self.planner(), &self.adoptions)?;
            if converting.method > Method::Catalog
                && self.prepare_once(id, false, &mut is_prepared).await?
            {
                converting = self
                    .alteration(self.still_there(id, &name)?, alteration)?
                    .plan(self.planner(), &self.adoptions)?;
            }
            self.check_dependents(id, &converting.after).await?;
            method = method.max(converting.method);
            // A new definition would fail the transactions that are writing to the table.
            if converting.method > Method::Catalog
                || !converting
                    .after
                    .is_same_as(self.transaction.reader(id).table().definition())
            {
                let spread = Spread::of(self, None)?;
                converting.run(self, spread.as_ref(), &migrating).await?;
            }
            if let Some(settings) = settings_of(alteration) {
                self.apply_layout_option(id, &settings)?;
            }
        }
        self.record_migration(&migrating, method)
    }

    fn still_there(&self, id: TableId, name: &str) -> Result<TableId> {
        match self.transaction.snapshot().table_by_id(id) {
            Some(_) => Ok(id),
            None => refuse!(
                Conflict,
                "table \"{name}\" was dropped while it was being changed"
            ),
        }
    }

    async fn explain_alter(&self, alter: &Alter, id: TableId) -> Result<Rows> {
        let (mut steps, mut after) = (
            Vec::new(),
            self.transaction.reader(id).table().definition().edited(),
        );
        for alteration in &alter.alterations {
            let preview = Execution::new(
                self.engine,
                self.state,
                self.transaction.preview(id, after)?,
                false,
                self.request,
                self.trace,
            );
            let converting = preview
                .alteration(id, alteration)?
                .plan(preview.planner(), &self.adoptions)?;
            if !matches!(alteration, Alteration::DropColumn { cascade: true, .. }) {
                preview.check_dependents(id, &converting.after).await?;
            }
            steps.push(converting.explain());
            after = converting.after;
        }
        Ok(explanation(&steps))
    }

    fn alteration(&self, table: TableId, alteration: &Alteration) -> Result<InPlace> {
        let mut change = InPlace::new(
            table,
            self.transaction.reader(table).table().definition().clone(),
        );
        let (before, after) = (change.before.clone(), &mut change.after);
        let written = |name: &Ident| self.request.spellings.of(name);
        let place_of = |column: &Ident| find_column(&before, &written(column));
        match alteration {
            Alteration::AddColumn {
                if_not_exists: true,
                column,
            } if place_of(&column.name).is_ok() => {}
            Alteration::AddColumn { column, .. } => self.add_column(&mut change, column)?,
            Alteration::DropColumn {
                if_exists: true,
                column,
                ..
            } if place_of(column).is_err() => {}
            Alteration::DropColumn { column, .. } => {
                let dropped = after.columns.remove(place_of(column)?);
                release(after, &dropped)?;
                if after.columns.is_empty() {
                    refuse!(Invalid, "a table needs at least one column");
                }
            }
            Alteration::RenameColumn { column, to } => {
                let (place, to) = (place_of(column)?, written(to));
                let from = std::mem::take(&mut after.columns[place].name);
                check_new_name(after, &to)?;
                rename_in_checks(after, &[(&from, &to)])?;
                after.columns[place].name = to;
            }
            Alteration::SetType {
                column,
                data_type,
                using,
            } => self.set_type(&mut change, place_of(column)?, data_type, using.as_ref())?,
            Alteration::SetDefault { column, default } => {
                after.columns[place_of(column)?].default = default.as_ref().map(terrane_sql::to_sql)
            }
            Alteration::SetNotNull {
                column,
                is_required,
            } => {
                let column = &mut after.columns[place_of(column)?];
                if !is_required
                    && (before.key.contains(&column.id)
                        || before
                            .event_time
                            .is_some_and(|time| time.column == column.id))
                {
                    refuse!(
                        HasDependents,
                        "column \"{}\" is the event_time or in the primary key, which takes no NULL",
                        column.name
                    );
                }
                column.nullable = !is_required;
            }
            Alteration::AddConstraint(constraint) => add_constraint(after, constraint)?,
            Alteration::DropConstraint { if_exists, name } => {
                let is_named = |other: &str| other.to_lowercase() == name.value.to_lowercase();
                after.checks.retain(|check| !is_named(&check.name));
                after
                    .key
                    .retain(|_| !is_named(&format!("{}_pkey", before.name)));
                if !if_exists && after.is_same_as(&before) {
                    refuse!(
                        Invalid,
                        "table \"{0}\" has no constraint \"{1}\"; SHOW CREATE TABLE lists its checks, and its key is \"{0}_pkey\"",
                        before.name,
                        name.value
                    );
                }
            }
            Alteration::RenameTable(name) => {
                let name = written(plain_name(name)?);
                if stored_name(self.transaction.snapshot(), &name)
                    .is_some_and(|taken| taken != before.name)
                {
                    refuse!(AlreadyExists, "\"{name}\" already exists");
                }
                rename_in_checks(after, &[])?;
                after.name = name;
            }
            Alteration::SetOptions(settings) => options::define(after, settings)?,
            Alteration::ResetOptions(names) => names
                .iter()
                .try_for_each(|name| options::reset(after, &name.value))?,
        }

        let after = &change.after;
        for (old, new) in before
            .columns
            .iter()
            .filter(|old| after.has_column(old.id))
            .map(|old| (old, after.column(old.id)))
        {
            if old.data_type != new.data_type {
                refuse!(
                    BadOption,
                    "the event_time \"{}\" must be in microseconds; change its type to TIMESTAMP first",
                    old.name
                );
            }
            let is_shorter =
                new.max_length.unwrap_or(u32::MAX) < old.max_length.unwrap_or(u32::MAX);
            if old.nullable && !new.nullable
                || is_shorter
                || after.key.contains(&new.id) && before.key.is_empty()
            {
                change.verified.push(new.id);
            }
        }
        change.verifies_checks |= after.checks.len() > before.checks.len();
        Ok(change)
    }

    fn add_column(&self, change: &mut InPlace, declared: &ColumnDef) -> Result<()> {
        let InPlace { before, after, .. } = change;
        self.declare_column(after, declared)?;
        let has_constraint = after.checks.len() > before.checks.len() || after.key != before.key;
        let column = after.columns.last_mut().expect("it was added");
        let default = match &column.default {
            Some(default) => self
                .planner()
                .logical_expression(terrane_sql::parse_expression(default)?, &DFSchema::empty())?,
            None => lit(ScalarValue::Null),
        };
        column.origin = Some(Origin::Null);
        // What is left of a default once constants are folded is different in each row.
        match default.as_literal().map(ScalarValue::is_null) {
            Some(true) if column.nullable && !has_constraint => {}
            Some(false) if !has_constraint => {
                let default = self
                    .state
                    .create_physical_expr(default, &DFSchema::empty())?;
                let (value, from) = (
                    evaluate(&default, &rows_of(Vec::new(), 1)?)?,
                    default.return_field(&Schema::empty())?,
                );
                let (value, srid) =
                    types::assign(&value, &from, (column, &column.field()), &before.name)?;
                if let Some(declared) =
                    SpatialType::of(&column.field()).filter(|_| srid != 0 && value.is_valid(0))
                {
                    column.metadata = SpatialType { srid, ..declared }.metadata();
                }
                column.origin = Some(Origin::Constant(Constant::new(&value)?));
            }
            _ => change.values.push((column.id, default)),
        }
        Ok(())
    }

    fn set_type(
        &self,
        change: &mut InPlace,
        place: usize,
        data_type: &DataType,
        using: Option<&Expr>,
    ) -> Result<()> {
        let InPlace { before, after, .. } = change;
        let old = &before.columns[place];
        let field = storable(&old.name, &self.planner().field(data_type)?)?;
        let max_length = types::max_length(data_type).and_then(|length| length.try_into().ok());
        let mut new = Column {
            data_type: field.data_type().clone(),
            metadata: field.metadata().clone(),
            max_length,
            ..old.clone()
        };
        if using.is_none() && (&new.data_type, &new.metadata) == (&old.data_type, &old.metadata) {
            after.columns[place] = new;
            return Ok(());
        }

        // A new id, so that no file or statistic of the old type is ever taken for the new.
        new.id = after.new_column_id();
        succeed(after, old.id, &new)?;
        let checked: Vec<_> = before
            .checks
            .iter()
            .map(|check| checked_names(check, before))
            .try_collect()?;
        change.verifies_checks = checked
            .iter()
            .any(|names| names.contains(&old.name.to_lowercase()));
        if using.is_none() && !change.verifies_checks && cannot_fail(old, &new) {
            new.origin = Some(Origin::Cast(Arc::new(old.clone())));
        } else {
            let schema = InPlace::schema_of(before)?;
            let value = match using {
                Some(using) => self.planner().logical_expression(using.clone(), &schema)?,
                None => ident(schema.field(place).name()),
            };
            // Types that do not go together are refused even if the table is empty.
            let from = self
                .state
                .create_physical_expr(value.clone(), &schema)?
                .return_field(schema.as_arrow())?;
            let assigned = types::assign(
                &arrow::array::new_empty_array(from.data_type()),
                &from,
                (&new, &new.field()),
                &before.name,
            );
            assigned.map_err(|error| {
                error
                    .kind()
                    .because(format!("{error}; say how to convert it with USING"))
            })?;
            new.origin = Some(Origin::Null);
            change.values.push((new.id, value));
        }
        after.columns[place] = new;
        Ok(())
    }
}

/// What an alteration says of the layout, which is no part of the definition.
fn settings_of(alteration: &Alteration) -> Option<Vec<Setting>> {
    match alteration {
        Alteration::SetOptions(settings) => Some(settings.clone()),
        Alteration::ResetOptions(names) => Some(
            names
                .iter()
                .map(|name| (name.value.to_lowercase(), "auto".to_owned()))
                .collect(),
        ),
        _ => None,
    }
}
