//! Runs a correlated subquery once, for all the distinct values that the outer rows give it.

use std::hash::BuildHasher;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::datatypes::UInt32Type;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{TaskContext, async_try_stream};
use futures::{StreamExt, stream};
use hashbrown::{DefaultHashBuilder, HashTable};
use itertools::Itertools;

use super::{NO_ROW, columns_at, converter, gather, paired, right_rows};
use crate::error::refuse;
use crate::lazy::{BATCH_ROWS, LazyBatch, LazyStream};
use crate::operators::exec::{Operator, Run};

/// Those values, each row with a number before it. The right input finds them in its context.
struct Domain(RecordBatch);

pub(crate) struct Apply {
    /// The left columns that the subquery reads.
    pub arguments: Vec<usize>,
    /// The right column that has the number of the values that a row is for.
    pub number: usize,
    pub keeps_unmatched: bool,
    pub is_scalar: bool,
}

impl Apply {
    /// Also gives each left row's number in it.
    fn domain(&self, run: &Run, left: &[RecordBatch]) -> Result<(Domain, Vec<Vec<u32>>)> {
        let converter = converter(&run.inputs[0].schema(), &self.arguments)?;
        let (mut known, mut distinct) = (HashTable::<u32>::new(), converter.empty_rows(0, 0));
        let hasher = DefaultHashBuilder::default();
        let mut numbers = Vec::new();
        for batch in left {
            let rows = converter.convert_columns(&columns_at(batch, &self.arguments))?;
            let of_batch = rows.iter().map(|row| {
                let of = |number: &u32| distinct.row(*number as usize);
                let (is_same, hash_of) = (|n: &u32| of(n) == row, |n: &u32| hasher.hash_one(of(n)));
                let entry = known.entry(hasher.hash_one(row), is_same, hash_of);
                let number = entry.or_insert_with(|| {
                    distinct.push(row);
                    distinct.num_rows() as u32 - 1
                });
                *number.get()
            });
            numbers.push(of_batch.collect());
        }
        let counted: ArrayRef =
            Arc::new(UInt32Array::from_iter_values(0..distinct.num_rows() as u32));
        let columns = std::iter::once(counted).chain(converter.convert_rows(&distinct)?);
        let domain =
            RecordBatch::try_from_iter_with_nullable(columns.map(|column| ("", column, true)))?;
        Ok((Domain(domain), numbers))
    }
}

impl Operator for Apply {
    fn name(&self) -> &'static str {
        "ApplyExec"
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        vec![("arguments", self.arguments.iter().join(", "))]
    }

    fn start(self: Arc<Self>, mut run: Run) -> Result<LazyStream> {
        let memory = Arc::new(MemoryConsumer::new(self.name()).register(run.context.memory_pool()));
        let batches = async_try_stream(|mut output| async move {
            let left = gather(&run, 0, &memory).await?;
            if left.is_empty() {
                return Ok(());
            }
            let (domain, numbers) = run.timed(|| self.domain(&run, &left))?;
            let mut partners = vec![smallvec::SmallVec::<u32, 2>::new(); domain.0.num_rows()];
            let config = run
                .context
                .session_config()
                .clone()
                .with_extension(Arc::new(domain));
            let context = TaskContext::default().with_runtime(run.context.runtime_env());
            run.context = Arc::new(context.with_session_config(config));
            let right = right_rows(&run, &memory).await?;
            for (row, &number) in right
                .column(self.number)
                .as_primitive::<UInt32Type>()
                .values()
                .iter()
                .enumerate()
            {
                partners[number as usize].push(row as u32);
            }
            if self.is_scalar && partners.iter().any(|rows| rows.len() > 1) {
                refuse!(
                    Cardinality,
                    "a subquery that is used as a value gives more than one row"
                );
            }
            for rows in partners
                .iter_mut()
                .filter(|rows| rows.is_empty() && self.keeps_unmatched)
            {
                rows.push(NO_ROW);
            }
            for (batch, numbers) in left.iter().zip(numbers) {
                let mut pairs = Vec::new();
                for (row, number) in numbers.into_iter().enumerate() {
                    pairs.extend(
                        partners[number as usize]
                            .iter()
                            .map(|&partner| (row as u32, partner)),
                    );
                    if pairs.len() >= BATCH_ROWS || row + 1 == batch.num_rows() {
                        for part in std::mem::take(&mut pairs).chunks(BATCH_ROWS) {
                            output.emit(paired(batch, &right, part)?).await;
                        }
                    }
                }
            }
            Ok(())
        });
        Ok(batches.boxed())
    }
}

/// Gives these columns of the domain of the [`Apply`] that it is under.
pub(crate) struct DomainRows(pub Vec<usize>);

impl Operator for DomainRows {
    fn name(&self) -> &'static str {
        "DomainExec"
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        vec![("columns", self.0.iter().join(", "))]
    }

    fn start(self: Arc<Self>, run: Run) -> Result<LazyStream> {
        let domain = run.context.session_config().get_extension::<Domain>();
        let domain = domain
            .ok_or_else(|| internal_datafusion_err!("a subquery ran without its outer rows"))?;
        let rows = LazyBatch::from(domain.0.project(&self.0)?);
        Ok(stream::iter(rows.slices().collect_vec()).map(Ok).boxed())
    }
}
