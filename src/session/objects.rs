//! Finding tables by name, views, DROP and TRUNCATE.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use itertools::Itertools;
use sqlparser::ast::{CreateTableOptions, CreateView, ObjectName, ObjectType, Truncate};
use terrane_store::{ColumnId, Snapshot, Table, TableId, View};

use super::Rows;
use super::dispatch::Execution;
use crate::error::refuse;
use crate::files::unique_names;
use crate::plan::plain_name;
use crate::table::{find_table, find_view, stored_name};
use crate::{Error, Result};

/// What a name can stand for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Table,
    View,
    Continuous,
}

impl Kind {
    pub fn of(snapshot: &Snapshot, name: &str) -> Self {
        match find_view(snapshot, name) {
            Some(view) if view.continuous.is_some() => Self::Continuous,
            Some(_) => Self::View,
            None => Self::Table,
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(["table", "view", "continuous query"][*self as usize])
    }
}

impl Execution<'_> {
    pub(super) fn table(&self, name: &ObjectName) -> Result<Arc<Table>> {
        self.table_called(&self.request.spellings.of(plain_name(name)?))
    }

    pub(super) fn table_called(&self, name: &str) -> Result<Arc<Table>> {
        let snapshot = self.transaction.snapshot();
        if find_view(snapshot, name).is_some() {
            refuse!(
                Invalid,
                "\"{name}\" is a {}, not a table",
                Kind::of(snapshot, name)
            );
        }
        find_table(snapshot, name)
            .cloned()
            .ok_or_else(|| Error::no_table(name))
    }

    pub(super) async fn create_view(&mut self, create: &CreateView) -> Result<Rows> {
        if create.materialized || create.temporary || create.options != CreateTableOptions::None {
            refuse!(
                Unsupported,
                "a view cannot be materialized or temporary, and takes no options"
            );
        } else if !self.request.parameters.is_empty() {
            refuse!(Invalid, "a view cannot have parameters");
        }
        let (spellings, snapshot) = (self.request.spellings, self.transaction.snapshot().clone());
        let name = spellings.of(plain_name(&create.name)?);
        let existing = stored_name(&snapshot, &name);
        if existing.is_some() && create.if_not_exists {
            return Ok(Rows::none());
        } else if existing.is_some() && !create.or_replace {
            refuse!(AlreadyExists, "\"{name}\" already exists");
        }

        let (fields, depends_on) = self.planner().columns_of(*create.query.clone()).await?;
        let given: Vec<_> = create
            .columns
            .iter()
            .map(|c| spellings.of(&c.name))
            .collect();
        if given.len() > fields.len() {
            refuse!(
                Invalid,
                "the view names {} columns, and its query gives {}",
                given.len(),
                fields.len()
            );
        }
        let own = fields.iter().skip(given.len()).map(Field::name);
        let names = unique_names(given.iter().chain(own).map(String::as_str));
        let fields = fields
            .into_iter()
            .zip(names)
            .map(|(field, name)| field.with_name(name));
        let view = View {
            sql: terrane_sql::to_sql(&*create.query),
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            next_columns: next_columns(&snapshot, &depends_on),
            depends_on,
            continuous: None,
        };
        if let Some(existing) = existing {
            let mut above = dependents(&snapshot, existing)
                .into_iter()
                .chain([existing]);
            if above.any(|name| view.depends_on.iter().any(|used| used == name)) {
                refuse!(Invalid, "view \"{name}\" would be defined by itself");
            }
            self.replace(Kind::View, existing)?;
        }
        self.transaction.set_view(&name, Some(view))?;
        Ok(Rows::none())
    }

    pub(super) fn drop_objects(
        &mut self,
        kind: ObjectType,
        names: &[ObjectName],
        if_exists: bool,
        cascade: bool,
    ) -> Result<Rows> {
        match kind {
            ObjectType::Table => self.drop_relations(Kind::Table, names, if_exists, cascade),
            ObjectType::View => self.drop_relations(Kind::View, names, if_exists, cascade),
            _ => refuse!(Unsupported, "DROP {kind} is not supported"),
        }
    }

    pub(super) fn drop_relations(
        &mut self,
        kind: Kind,
        names: &[ObjectName],
        if_exists: bool,
        cascade: bool,
    ) -> Result<Rows> {
        let before = self.transaction.snapshot().clone();
        let mut dropped = Vec::new();
        for name in names {
            let name = self.request.spellings.of(plain_name(name)?);
            match stored_name(&before, &name) {
                Some(name) if dropped.contains(&name) => continue,
                Some(name) => dropped.push(name),
                None if if_exists => continue,
                None if kind == Kind::Continuous => return Err(Error::no_continuous_query(&name)),
                None => return Err(Error::no_table(name)),
            }
            self.remove(kind, &name)?;
        }
        for name in dropped {
            // Continuous queries first, since they are the ones to name.
            for view in dependents(&before, name)
                .into_iter()
                .sorted_by_key(|view| Kind::of(&before, view) != Kind::Continuous)
            {
                match self.transaction.snapshot().view(view) {
                    Some(_) if cascade => self.remove(Kind::of(&before, view), view)?,
                    Some(_) => refuse!(
                        HasDependents,
                        "{} \"{view}\" depends on \"{name}\"; drop it first, or add CASCADE",
                        Kind::of(&before, view)
                    ),
                    None => {}
                }
            }
        }
        Ok(Rows::none())
    }

    /// Removes what OR REPLACE names, unless a continuous query needs it.
    pub(super) fn replace(&mut self, kind: Kind, name: &str) -> Result<()> {
        let snapshot = self.transaction.snapshot();
        if let Some(query) = dependents(snapshot, name)
            .into_iter()
            .find(|view| Kind::of(snapshot, view) == Kind::Continuous)
        {
            refuse!(
                HasDependents,
                "continuous query \"{query}\" depends on \"{name}\"; drop it first"
            );
        }
        self.remove(kind, name)
    }

    /// Removes a view, if it is still there, and all that is built on it.
    pub(super) fn remove_with_dependents(&mut self, name: &str) -> Result<()> {
        let before = self.transaction.snapshot().clone();
        let views = dependents(&before, name)
            .into_iter()
            .chain([name])
            .filter(|view| before.view(view).is_some());
        views
            .into_iter()
            .try_for_each(|view| self.remove(Kind::of(&before, view), view))
    }

    /// Removes something that exists, whatever depends on it.
    fn remove(&mut self, kind: Kind, name: &str) -> Result<()> {
        let snapshot = self.transaction.snapshot().clone();
        let (name, found) = (
            stored_name(&snapshot, name).unwrap_or(name),
            Kind::of(&snapshot, name),
        );
        if found != kind {
            refuse!(Invalid, "\"{name}\" is a {found}, not a {kind}");
        }
        let Some(view) = snapshot.view(name) else {
            return Ok(self.transaction.drop_table(self.table_called(name)?.id())?);
        };
        for table in view
            .continuous
            .iter()
            .flat_map(|tables| [tables.answer, tables.changes])
        {
            self.transaction.drop_table(table)?;
        }
        Ok(self.transaction.set_view(name, None)?)
    }

    pub(super) fn truncate(&mut self, truncate: &Truncate) -> Result<Rows> {
        if truncate.partitions.is_some() {
            refuse!(
                Unsupported,
                "TRUNCATE takes whole tables; use DELETE for some rows"
            );
        }
        for target in &truncate.table_names {
            match self.table(&target.name) {
                Err(error)
                    if truncate.if_exists && error.kind() == crate::ErrorKind::UndefinedTable => {}
                table => self.transaction.truncate(table?.id())?,
            }
        }
        Ok(Rows::none())
    }
}

/// How far the columns of these tables go now, for a view on them.
pub(super) fn next_columns(snapshot: &Snapshot, names: &[String]) -> BTreeMap<TableId, ColumnId> {
    let tables = names.iter().filter_map(|name| find_table(snapshot, name));
    tables
        .map(|table| (table.id(), table.definition().next_column()))
        .collect()
}

/// The views built on `name`, directly or through other views.
fn dependents<'a>(snapshot: &'a Snapshot, name: &'a str) -> Vec<&'a str> {
    let mut found = vec![name];
    let mut next = 0;
    while let Some(base) = found.get(next).copied() {
        for (name, view) in snapshot.views() {
            if view.names(base) && !found.contains(&name) {
                found.push(name);
            }
        }
        next += 1;
    }
    found.split_off(1)
}
