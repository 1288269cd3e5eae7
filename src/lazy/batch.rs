//! Lazy columns of the same rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::stream::BoxStream;
use itertools::Itertools;
use smallvec::SmallVec;

use super::{LazyColumn, Picks};

/// The most rows that an operator gives at once.
pub(crate) const BATCH_ROWS: usize = 8192;

pub(crate) type LazyStream = BoxStream<'static, Result<LazyBatch>>;

#[derive(Clone, Debug, Default)]
pub(crate) struct LazyBatch {
    pub rows: usize,
    pub columns: Vec<LazyColumn>,
}

impl From<RecordBatch> for LazyBatch {
    fn from(batch: RecordBatch) -> Self {
        let (_, columns, rows) = batch.into_parts();
        Self::of(rows, columns)
    }
}

/// Works out new picks once for all the columns that had the same.
#[derive(Default)]
struct Repicked<'a>(SmallVec<(&'a Picks, Picks), 4>);

impl<'a> Repicked<'a> {
    fn of(&mut self, old: &'a Picks, make: impl FnOnce() -> Picks) -> Picks {
        if let Some((_, new)) = self.0.iter().find(|(known, _)| known.ptr_eq(old)) {
            return new.clone();
        }
        let new = make();
        self.0.push((old, new.clone()));
        new
    }
}

impl LazyBatch {
    pub fn of(rows: usize, columns: impl IntoIterator<Item = ArrayRef>) -> Self {
        Self {
            rows,
            columns: columns.into_iter().map(LazyColumn::from).collect(),
        }
    }

    /// Gathers a column, and keeps the result unless it says less than the picks did.
    pub fn array(&mut self, place: usize) -> Result<ArrayRef> {
        let column = &mut self.columns[place];
        let array = column.gathered()?;
        if !column.is_lasting {
            *column = array.clone().into();
        }
        Ok(array)
    }

    /// As [`Self::array`], but a decimal may come as its digits.
    pub fn digits(&mut self, place: usize) -> Result<ArrayRef> {
        let column = &mut self.columns[place];
        let array = column.clone().into_digits().gathered()?;
        if !column.is_lasting {
            (column.values, column.picks) = (array.clone(), None);
        }
        Ok(array)
    }

    pub fn gathered(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let options = RecordBatchOptions::new()
            .with_row_count(Some(self.rows))
            .with_match_field_names(false);
        let columns = self
            .columns
            .iter()
            .map(LazyColumn::gathered)
            .try_collect()?;
        Ok(RecordBatch::try_new_with_options(
            schema.clone(),
            columns,
            &options,
        )?)
    }

    /// The lasting arrays that the columns pick from, if they all pick the same rows.
    pub fn common_source(&self) -> Option<(Vec<&ArrayRef>, &Picks)> {
        let (_, picks) = self.columns.first()?.source()?;
        let arrays = self
            .columns
            .iter()
            .map(|column| Some(column.source().filter(|(_, own)| own.ptr_eq(picks))?.0));
        Some((arrays.collect::<Option<_>>()?, picks))
    }

    pub fn projected(&self, places: &[usize]) -> Self {
        Self {
            rows: self.rows,
            columns: places
                .iter()
                .map(|&place| self.columns[place].clone())
                .collect(),
        }
    }

    /// These of its rows.
    pub fn picked(&self, picks: &Picks) -> Self {
        let mut repicked = Repicked::default();
        let columns = self.columns.iter().map(|column| LazyColumn {
            values: column.values.clone(),
            is_lasting: column.is_lasting,
            decimal: column.decimal.clone(),
            picks: Some(match &column.picks {
                Some(old) => {
                    repicked.of(old, || picks.iter().map(|&row| old[row as usize]).collect())
                }
                None => picks.clone(),
            }),
        });
        Self {
            rows: picks.len(),
            columns: columns.collect(),
        }
    }

    /// As [`Self::picked`], for rows in ascending order.
    pub fn keeping(self, rows: Vec<u32>) -> Self {
        match rows.len() == self.rows {
            true => self,
            false => self.picked(&rows.into()),
        }
    }

    /// Says that many batches will pick from this one.
    pub fn into_lasting(mut self) -> Self {
        self.columns
            .iter_mut()
            .for_each(|column| column.is_lasting = column.decimal.is_none());
        self
    }

    pub fn slice(&self, start: usize, rows: usize) -> Self {
        let columns = self.columns.iter().map(|column| match &column.picks {
            Some(picks) => LazyColumn {
                picks: Some(picks.slice(start, rows)),
                ..column.clone()
            },
            None => LazyColumn::typed(column.values.slice(start, rows), column.data_type()),
        });
        Self {
            rows,
            columns: columns.collect(),
        }
    }

    /// The rows, [`BATCH_ROWS`] at a time.
    pub fn slices(self) -> impl Iterator<Item = Self> {
        (0..self.rows)
            .step_by(BATCH_ROWS)
            .map(move |start| self.slice(start, BATCH_ROWS.min(self.rows - start)))
    }

    /// One batch of several, of which there must be one. A column stays lazy if all pick from one lasting array.
    pub fn concatenated(mut batches: Vec<Self>) -> Result<Self> {
        if batches.len() == 1 {
            return Ok(batches.swap_remove(0));
        }
        let mut known = Vec::<(Vec<&Picks>, Picks)>::new();
        let columns = (0..batches[0].columns.len()).map(|place| {
            let parts = batches
                .iter()
                .map(|batch| &batch.columns[place])
                .collect_vec();
            let values = &parts[0].values;
            let picks = parts
                .iter()
                .map(|part| Some(part.source().filter(|(own, _)| Arc::ptr_eq(own, values))?.1));
            let Some(picks) = picks.collect::<Option<Vec<_>>>() else {
                return Ok(LazyColumn::concatenated(&parts)?.into());
            };
            let same = known
                .iter()
                .find(|(old, _)| old.iter().zip(&picks).all(|(a, b)| a.ptr_eq(b)));
            let joined = match same {
                Some((_, joined)) => joined.clone(),
                None => {
                    let joined =
                        Picks::from(picks.iter().map(|picks| &picks[..]).collect_vec().concat());
                    known.push((picks, joined.clone()));
                    joined
                }
            };
            Ok(LazyColumn::lasting(values.clone(), joined))
        });
        Ok(Self {
            columns: columns.collect::<Result<_>>()?,
            rows: batches.iter().map(|batch| batch.rows).sum(),
        })
    }
}
