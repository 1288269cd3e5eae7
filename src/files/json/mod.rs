//! JSON files as a table: objects one after another, or in one array. One pass over them settles the types, and each
//! scan makes another. Both read chunks side by side.

mod objects;
mod shape;

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::json::ReaderBuilder;
use datafusion::catalog::TableProvider;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use itertools::Itertools;

use self::objects::Objects;
use self::shape::Shape;
use super::chunks::{Chunk, Chunks};
use super::source::Source;
use super::streamed::{Decode, Streamed};
use super::threads::{one_by_one, side_by_side};
use crate::error::refuse;
use crate::lazy::BATCH_ROWS;
use crate::{Error, Result};

/// Arrow's decoder sets memory aside for every value of a batch.
const VALUES_AT_ONCE: usize = 1 << 17;

#[derive(Debug)]
struct Files {
    sources: Vec<Source>,
    threads: usize,
}

pub(super) async fn table(sources: Vec<Source>, threads: usize) -> Result<Arc<dyn TableProvider>> {
    let mut all = Shape::default();
    for source in &sources {
        let shapes = side_by_side(chunks(source).await?, threads, Chunk::size, |_, chunk| {
            Shape::of(&chunk)
        });
        let mut shapes = std::pin::pin!(shapes);
        while let Some(shape) = shapes.try_next().await? {
            all.merge(shape)?;
        }
    }
    let schema = Schema::new(all.fields());
    if schema.fields().is_empty() {
        refuse!(BadFile, "it has no columns");
    }
    Ok(Streamed::table(
        Files { sources, threads },
        Arc::new(schema),
    ))
}

async fn chunks(source: &Source) -> Result<impl Stream<Item = Result<Chunk>> + Send + use<>> {
    Ok(one_by_one(Chunks {
        text: source.text().await?,
        cutter: Objects::default(),
        rest: Chunk {
            bytes: Vec::new(),
            first_line: 1,
        },
    }))
}

fn batches(chunk: &Chunk, schema: &SchemaRef) -> Result<Vec<RecordBatch>> {
    let rows = VALUES_AT_ONCE / schema.flattened_fields().len().max(1);
    let reader = ReaderBuilder::new(schema.clone())
        .with_batch_size(rows.clamp(1, BATCH_ROWS))
        // A column with both numbers and strings is text.
        .with_coerce_primitive(true)
        .build(&chunk.bytes[..])?;
    reader.try_collect().map_err(|cause| {
        let last = chunk.line_at(chunk.bytes.len());
        Error::from(cause).within(format_args!("lines {} to {last}", chunk.first_line))
    })
}

impl Decode for Files {
    fn rows(
        self: Arc<Self>,
        _: Arc<[usize]>,
        schema: SchemaRef,
    ) -> BoxStream<'static, Result<Vec<RecordBatch>>> {
        let chunks = stream::iter(self.sources.clone())
            .then(|source| async move { chunks(&source).await })
            .try_flatten();
        side_by_side(chunks, self.threads, Chunk::size, move |_, chunk| {
            batches(&chunk, &schema)
        })
        .boxed()
    }
}
