//! The whole database at one commit.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use rpds::RedBlackTreeMapSync;
use serde::{Deserialize, Serialize};

use crate::{ColumnId, Migration, Table, TableId};

/// A view. The store keeps it for its caller, and only ensures that its name is no table's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    /// The query.
    pub sql: String,
    /// Its columns.
    pub schema: SchemaRef,
    /// The tables and views that it names.
    pub depends_on: Vec<String>,
    /// For each of those tables, the id from which columns were added after the view, which does not see them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub next_columns: BTreeMap<TableId, ColumnId>,
    /// Where its rows are kept, if it is a continuous query.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub continuous: Option<Continuous>,
}

impl View {
    /// Whether it names a table or a view, in any letter case.
    pub fn names(&self, name: &str) -> bool {
        self.depends_on
            .iter()
            .any(|used| used.to_lowercase() == name.to_lowercase())
    }
}

/// The hidden tables of a continuous query.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Continuous {
    /// Its current rows.
    pub answer: TableId,
    /// The rows that have entered and left.
    pub changes: TableId,
}

/// A table whose name starts with this is in no listing.
pub const HIDDEN: char = '\0';

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Relation {
    Table(TableId),
    View(Arc<View>),
}

/// An immutable state of the database. Holding one keeps its files from being deleted.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub(crate) commit: u64,
    /// The same `Arc` until something is created, dropped or redefined. Both maps share what a commit leaves alone.
    pub(crate) names: Arc<RedBlackTreeMapSync<Arc<str>, Relation>>,
    pub(crate) tables: RedBlackTreeMapSync<TableId, Arc<Table>>,
    pub(crate) next_table: TableId,
    pub(crate) migrations: Arc<Vec<Arc<Migration>>>,
}

impl Snapshot {
    /// The number of the last commit in it.
    pub fn commit(&self) -> u64 {
        self.commit
    }

    /// The latest schema changes, from the oldest.
    pub fn migrations(&self) -> &[Arc<Migration>] {
        &self.migrations
    }

    /// The table of that exact name.
    pub fn table(&self, name: &str) -> Option<&Arc<Table>> {
        match self.names.get(name)? {
            Relation::Table(id) => self.tables.get(id),
            Relation::View(_) => None,
        }
    }

    /// The table with that id, hidden or not.
    pub fn table_by_id(&self, id: TableId) -> Option<&Arc<Table>> {
        self.tables.get(&id)
    }

    /// Whether nothing was created, dropped or redefined between the two.
    pub fn has_catalog_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.names, &other.names)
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
        self.names
            .keys()
            .map(|name| &**name)
            .filter(|name| !name.starts_with(HIDDEN))
    }

    /// The tables, in order of name.
    pub fn tables(&self) -> impl Iterator<Item = &Arc<Table>> {
        self.names().filter_map(|name| self.table(name))
    }

    /// The views, in order of name.
    pub fn views(&self) -> impl Iterator<Item = (&str, &Arc<View>)> {
        self.names
            .iter()
            .filter_map(|(name, relation)| match relation {
                Relation::View(view) if !name.starts_with(HIDDEN) => Some((&**name, view)),
                _ => None,
            })
    }
}
