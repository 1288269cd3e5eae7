//! The whole database at one commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use serde::{Deserialize, Serialize};

use crate::{Table, TableId};

/// A view. The store keeps it for its caller, and only ensures that its name is no table's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    /// The query.
    pub sql: String,
    /// Its columns.
    pub schema: SchemaRef,
    /// The tables and views that it names.
    pub depends_on: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Relation {
    Table(TableId),
    View(Arc<View>),
}

/// An immutable state of the database. Holding one keeps its files from being deleted.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub(crate) commit: u64,
    /// Apart from `tables`, so that a commit of rows does not copy names.
    pub(crate) names: Arc<BTreeMap<String, Relation>>,
    pub(crate) tables: BTreeMap<TableId, Arc<Table>>,
    pub(crate) next_table: TableId,
}

impl Snapshot {
    /// The number of the last commit in it.
    pub fn commit(&self) -> u64 {
        self.commit
    }

    /// The table of that exact name.
    pub fn table(&self, name: &str) -> Option<&Arc<Table>> {
        match self.names.get(name)? {
            Relation::Table(id) => self.tables.get(id),
            Relation::View(_) => None,
        }
    }

    /// The view of that exact name.
    pub fn view(&self, name: &str) -> Option<&Arc<View>> {
        match self.names.get(name)? {
            Relation::View(view) => Some(view),
            Relation::Table(_) => None,
        }
    }

    /// The names of all tables and views, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.keys().map(String::as_str)
    }

    /// The tables, in order of name.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.names().filter_map(|name| self.table(name))
    }

    /// The views, in order of name.
    pub fn views(&self) -> impl Iterator<Item = (&str, &Arc<View>)> {
        (self.names()).filter_map(|name| Some((name, self.view(name)?)))
    }
}
