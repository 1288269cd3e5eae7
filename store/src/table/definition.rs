//! What a table is, apart from its rows.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

/// Names a table for as long as it exists, whatever it is called.
pub type TableId = u64;

/// Names a column in files, statistics and caches. A table never uses an id twice.
pub type ColumnId = u32;

/// A table's name, columns and rules.
///
/// The store enforces the key and the event time. Defaults, lengths and checks are SQL, which it
/// only keeps: its caller applies them before rows arrive.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
        Self {
            schema: OnceLock::new(),
            ..self
        }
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
