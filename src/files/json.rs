//! JSON files as a table: objects one after another, or in one array.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::{Schema, SchemaRef};
use arrow::error::ArrowError;
use arrow::json::ReaderBuilder;
use arrow::json::reader::infer_json_schema_from_iterator;
use datafusion::catalog::TableProvider;
use datafusion_datasource_json::utils::JsonArrayToNdjsonReader;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Deserializer, Value};

use super::source::{Source, blocking, one_by_one};
use super::streamed::{Decode, Streamed};
use crate::Result;
use crate::error::refuse;

const BUFFER_BYTES: usize = 1 << 16;
const BATCH_ROWS: usize = 8192;

#[derive(Debug)]
struct Files(Vec<Source>);

/// Reads every object to settle the types.
pub(super) async fn table(sources: Vec<Source>) -> Result<Arc<dyn TableProvider>> {
    let mut schemas = Vec::new();
    for source in &sources {
        let objects = Deserializer::from_reader(objects(source).await?).into_iter::<Value>();
        let objects = objects.map(|object| {
            object
                .map(with_long_integers_as_text)
                .map_err(|cause| ArrowError::JsonError(cause.to_string()))
        });
        schemas.push(blocking(|| Ok(infer_json_schema_from_iterator(objects)?)).await?);
    }
    let schema = Schema::try_merge(schemas)?;
    if schema.fields().is_empty() {
        refuse!(BadFile, "it has no columns");
    }
    Ok(Streamed::table(Files(sources), Arc::new(schema)))
}

/// A double would round them.
fn with_long_integers_as_text(mut object: Value) -> Value {
    fn mend(value: &mut Value) {
        match value {
            Value::Number(number) if number.is_u64() && !number.is_i64() => {
                *value = Value::String(String::new())
            }
            Value::Array(items) => items.iter_mut().for_each(mend),
            Value::Object(members) => members.values_mut().for_each(mend),
            _ => {}
        }
    }
    mend(&mut object);
    object
}

/// The file without the array around its objects, if it has one.
async fn objects(source: &Source) -> Result<Box<dyn BufRead + Send>> {
    let mut text = BufReader::with_capacity(BUFFER_BYTES, source.text().await?);
    blocking(move || -> Result<Box<dyn BufRead + Send>> {
        Ok(match text.fill_buf()?.trim_ascii_start() {
            [b'[', ..] => Box::new(BufReader::new(Array(JsonArrayToNdjsonReader::new(text)))),
            _ => Box::new(text),
        })
    })
    .await
}

/// Fails at its end if the array is cut short or has something after it.
struct Array<R: Read>(JsonArrayToNdjsonReader<R>);

impl<R: Read> Read for Array<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 => self.0.validate_complete().map(|()| 0),
            count => Ok(count),
        }
    }
}

impl Decode for Files {
    fn rows(
        self: Arc<Self>,
        _: Arc<[usize]>,
        schema: SchemaRef,
    ) -> BoxStream<'static, Result<RecordBatch>> {
        let rows_of = move |source| {
            let reader = ReaderBuilder::new(schema.clone())
                .with_batch_size(BATCH_ROWS)
                // A column with both numbers and strings is text.
                .with_coerce_primitive(true);
            async move {
                let batches = reader.build(objects(&source).await?)?;
                Result::<_>::Ok(one_by_one(batches.map(|batch| Ok(batch?))))
            }
        };
        let files = stream::iter(self.0.clone()).then(rows_of);
        files.try_flatten().boxed()
    }
}
