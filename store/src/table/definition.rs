//! What a table is, apart from its rows.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::Origin;

/// Names a table for as long as it exists, whatever it is called.
pub type TableId = u64;

/// Names a column in files, statistics and caches. A table never uses an id twice.
pub type ColumnId = u32;

/// A table's name, columns and rules.
///
/// The store enforces the key and the event time. Defaults, lengths and checks are SQL, which it
/// only keeps: its caller applies them before rows arrive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    /// The table's name.
    pub name: String,
    /// The columns, in the order of `SELECT *`.
    pub columns: Vec<Column>,
    /// The primary key; empty if there is none.
    pub key: Vec<ColumnId>,
    /// Conditions that no row may make false.
    pub checks: Vec<Check>,
    /// When rows were measured, and how long they stay true.
    pub event_time: Option<EventTime>,
    /// How many recent statements decide the layout, if the user has said.
    pub layout_window: Option<usize>,
    /// The tiles that its rows are stored in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tiling: Option<Tiling>,
    /// The order in which its rows are stored, within a tile.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sort_by: Vec<SortKey>,
    /// Above the ids of the columns that were dropped.
    #[serde(default)]
    next_column: ColumnId,
    #[serde(skip)]
    schema: OnceLock<SchemaRef>,
}

/// A column of a table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// Its id in this table.
    pub id: ColumnId,
    /// Its name, as the user spelled it.
    pub name: String,
    /// Its type, which passes [`crate::is_storable`].
    pub data_type: DataType,
    /// Whether it takes NULL.
    pub nullable: bool,
    /// The SQL expression that fills it when a write leaves it out.
    pub default: Option<String>,
    /// The `n` of `VARCHAR(n)`.
    pub max_length: Option<u32>,
    /// Its Arrow field's metadata, such as the tag of a geometry.
    #[serde(default, skip_serializing_if = "HashMap::is_empty")]
    pub metadata: HashMap<String, String>,
    /// `None` if the table was created with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// A division of space, which the [`Locator`](crate::Locator) understands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tiling {
    /// The column whose places decide.
    pub column: ColumnId,
    /// The box that a curve fills.
    pub extent: [u64; 4],
    /// Where along the curve each tile but the first starts.
    pub cuts: Vec<u32>,
}

/// A column of a table's stored order.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they are the parts of ORDER BY")]
pub struct SortKey {
    pub column: ColumnId,
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

/// A CHECK constraint.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    /// Its name in messages.
    pub name: String,
    /// Its condition, as SQL.
    pub condition: String,
}

/// A table's validity model. A row exists while `clock < event time + valid_for`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct EventTime {
    /// A timestamp column in microseconds, which takes no NULL.
    pub column: ColumnId,
    /// In microseconds. Without it rows never expire.
    pub valid_for: Option<i64>,
    /// What moves the table's clock.
    pub clock: ClockKind,
}

/// What moves a table's clock. Neither kind goes back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClockKind {
    /// Real time.
    Wall,
    /// The greatest event time that the table has seen.
    Event,
}

impl EventTime {
    /// The latest event time that has expired at `clock`.
    pub(crate) fn horizon(&self, clock: i64) -> Option<i64> {
        clock.checked_sub(self.valid_for?)
    }
}

/// Which columns share a file, and in what order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    /// Every column of the table, once.
    pub groups: Vec<Vec<ColumnId>>,
    /// Whether the user chose it. Otherwise it follows the workload.
    pub fixed: bool,
}

impl Layout {
    /// The layout for a table's new columns. Each gets a group of its own, since no file has it yet, unless the
    /// user chose one group for all, or chose a group for the column of that name.
    pub(crate) fn redefined(&self, before: &Definition, after: &Definition) -> Self {
        let mut groups = self.groups.clone();
        let mut added = Vec::new();
        for column in after
            .columns
            .iter()
            .filter(|column| !before.has_column(column.id))
        {
            let replaced = before.columns.iter().find(|old| old.name == column.name);
            let chosen = |group: &&mut Vec<ColumnId>| {
                self.groups.len() == 1 || replaced.is_some_and(|old| group.contains(&old.id))
            };
            match groups.iter_mut().find(chosen).filter(|_| self.fixed) {
                Some(group) => group.push(column.id),
                None => added.push(column.id),
            }
        }
        groups.push(added);
        groups
            .iter_mut()
            .for_each(|group| group.retain(|&id| after.has_column(id)));
        groups.retain(|group| !group.is_empty());
        Self {
            groups,
            fixed: self.fixed,
        }
    }
}

impl Column {
    /// A nullable column with no default.
    pub fn new(id: ColumnId, name: impl Into<String>, data_type: DataType) -> Self {
        Self {
            id,
            name: name.into(),
            data_type,
            nullable: true,
            default: None,
            max_length: None,
            metadata: HashMap::new(),
            origin: None,
        }
    }

    /// The column as an Arrow field.
    pub fn field(&self) -> Field {
        Field::new(&self.name, self.data_type.clone(), self.nullable)
            .with_metadata(self.metadata.clone())
    }
}

impl Definition {
    /// A table with no key or rules.
    pub fn new(name: impl Into<String>, columns: Vec<Column>) -> Self {
        Self {
            name: name.into(),
            columns,
            ..Self::default()
        }
    }

    /// The columns as Arrow fields. It is worked out once, so finish the columns first.
    pub fn schema(&self) -> &SchemaRef {
        self.schema.get_or_init(|| {
            let fields = self.columns.iter().map(Column::field);
            Arc::new(Schema::new(fields.collect::<Vec<_>>()))
        })
    }

    /// The same table, with other metadata on the column at `place`.
    pub fn with_metadata(mut self, place: usize, metadata: HashMap<String, String>) -> Self {
        self.columns[place].metadata = metadata;
        self.edited()
    }

    /// A copy whose columns may be changed.
    pub fn edited(&self) -> Self {
        Self {
            schema: OnceLock::new(),
            next_column: self.next_column(),
            ..self.clone()
        }
    }

    /// Whether it says the same as another.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.edited() == other.edited()
    }

    pub(crate) fn finished(self) -> Arc<Self> {
        Arc::new(self.edited())
    }

    /// Above the id of every column that the table has had.
    pub fn next_column(&self) -> ColumnId {
        self.columns
            .iter()
            .map(|column| column.id + 1)
            .fold(self.next_column, ColumnId::max)
    }

    /// An id for a new column.
    pub fn new_column_id(&mut self) -> ColumnId {
        self.next_column = self.next_column() + 1;
        self.next_column - 1
    }

    /// Whether a column with that id is among the columns.
    pub fn has_column(&self, id: ColumnId) -> bool {
        self.columns.iter().any(|column| column.id == id)
    }

    /// Whether rows have the same keys and times under both, so that one index serves both.
    pub(crate) fn has_keys_of(&self, other: &Self) -> bool {
        let time = |definition: &Self| definition.event_time.map(|time| (time.column, time.clock));
        self.key == other.key && time(self) == time(other)
    }

    /// Whether the table asks for an order of its rows.
    pub(crate) fn is_arranged(&self) -> bool {
        self.tiling.is_some() || !self.sort_by.is_empty()
    }

    /// The ids of the columns, in order.
    pub fn column_ids(&self) -> Vec<ColumnId> {
        self.columns.iter().map(|column| column.id).collect()
    }

    /// Where the column `id`, which must be the table's, stands among the columns.
    pub fn position(&self, id: ColumnId) -> usize {
        let position = self.columns.iter().position(|column| column.id == id);
        position.expect("the column id is one of this table's")
    }

    /// The column `id`, which must be the table's.
    pub fn column(&self, id: ColumnId) -> &Column {
        &self.columns[self.position(id)]
    }
}
