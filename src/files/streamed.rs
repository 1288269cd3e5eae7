//! A table whose rows are decoded from text files at each scan.

use std::fmt::Debug;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::project_schema;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

use crate::Result;

pub(super) trait Decode: Debug + Send + Sync + 'static {
    /// Each chunk's rows, in the files' order, with only the columns at `places`, which `schema` describes.
    fn rows(
        self: Arc<Self>,
        places: Arc<[usize]>,
        schema: SchemaRef,
    ) -> BoxStream<'static, Result<Vec<RecordBatch>>>;
}

#[derive(Clone, Debug)]
pub(super) struct Streamed {
    files: Arc<dyn Decode>,
    places: Arc<[usize]>,
    schema: SchemaRef,
}

impl Streamed {
    pub fn table(files: impl Decode, schema: SchemaRef) -> Arc<dyn TableProvider> {
        Arc::new(Self {
            files: Arc::new(files),
            places: (0..schema.fields().len()).collect(),
            schema,
        })
    }
}

#[async_trait]
impl TableProvider for Streamed {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::error::Result<Arc<dyn ExecutionPlan>> {
        let schema = project_schema(&self.schema, projection)?;
        let wanted = Arc::new(Self {
            files: self.files.clone(),
            places: projection.map_or(self.places.clone(), |places| places[..].into()),
            schema: schema.clone(),
        });
        let scan = StreamingTableExec::try_new(schema, vec![wanted], None, [], false, limit);
        Ok(Arc::new(scan?))
    }
}

impl PartitionStream for Streamed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let chunks = (self.files.clone()).rows(self.places.clone(), self.schema.clone());
        let rows = chunks.map_ok(|batches| stream::iter(batches).map(Result::<_>::Ok));
        Box::pin(RecordBatchStreamAdapter::new(
            self.schema.clone(),
            rows.try_flatten().err_into(),
        ))
    }
}
