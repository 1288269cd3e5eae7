//! Columns that were added to a table, and their values in the segments that were written before.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use serde::{Deserialize, Serialize};

use crate::{Column, Error, Result};

/// What a column holds in a segment that does not have it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// NULL. A column whose values were written to every segment has this too.
    Null,
    /// One value in every row.
    Constant(Constant),
    /// The column that it replaced, cast as Arrow does. The cast must never fail.
    Cast(Arc<Column>),
}

/// A value of any type, as an Arrow IPC stream of one row.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Constant(Arc<[u8]>);

impl Constant {
    /// The first value of an array.
    pub fn new(values: &ArrayRef) -> Result<Self> {
        let row = super::tail::compacted(&RecordBatch::try_from_iter([("", values.slice(0, 1))])?)?;
        let mut writer = StreamWriter::try_new(Vec::new(), row.schema_ref())?;
        writer.write(&row)?;
        Ok(Self(writer.into_inner()?.into()))
    }

    fn repeated(&self, rows: usize) -> Result<ArrayRef> {
        let row = StreamReader::try_new(&*self.0, None)?.next();
        let row =
            row.ok_or_else(|| Error::Encoding("a column's constant has no value".to_owned()))??;
        Ok(take(
            row.column(0),
            &UInt32Array::from_value(0, rows),
            None,
        )?)
    }
}

impl Column {
    /// The column that this one is a cast of.
    pub(crate) fn replaced(&self) -> Option<&Self> {
        match &self.origin {
            Some(Origin::Cast(replaced)) => Some(replaced),
            _ => None,
        }
    }

    /// This column, and then those that it is a cast of, from the latest.
    pub(crate) fn ancestry(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |column| column.replaced())
    }

    /// Its values where there is neither it nor a column to cast.
    pub(crate) fn filler(&self, rows: usize) -> Result<ArrayRef> {
        match &self.origin {
            Some(Origin::Constant(constant)) => constant.repeated(rows),
            _ => Ok(new_null_array(&self.data_type, rows)),
        }
    }

    /// Its values, given those of the column that it replaced.
    pub(crate) fn cast(&self, values: &ArrayRef) -> Result<ArrayRef> {
        Ok(cast_with_options(
            values,
            &self.data_type,
            &CastOptions {
                safe: false,
                ..Default::default()
            },
        )?)
    }
}
