//! Notes the keys of a join's first side as they pass, for the scans on its second.

use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, ExecutionPlanProperties, PlanProperties,
};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::table::{KeySet, PromisedKeys};

#[derive(Debug)]
pub(crate) struct CollectKeysExec {
    input: Arc<dyn ExecutionPlan>,
    collection: Arc<Collection>,
}

#[derive(Debug)]
struct Collection {
    key: Arc<dyn PhysicalExpr>,
    sender: watch::Sender<Option<Option<Arc<KeySet>>>>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// `None` once they do not fit in memory.
    keys: Option<Vec<ArrayRef>>,
    unfinished: usize,
    memory: Option<MemoryReservation>,
}

impl CollectKeysExec {
    pub fn new(input: Arc<dyn ExecutionPlan>, key: Arc<dyn PhysicalExpr>) -> (Self, PromisedKeys) {
        let (sender, receiver) = watch::channel(None);
        let state = State {
            keys: Some(Vec::new()),
            unfinished: input.output_partitioning().partition_count(),
            memory: None,
        };
        (
            Self {
                input,
                collection: Arc::new(Collection {
                    key,
                    sender,
                    state: state.into(),
                }),
            },
            receiver,
        )
    }
}

impl Collection {
    fn add(&self, keys: ArrayRef) {
        let mut state = self.state.lock();
        // Twice, for the set that is made of them.
        if state
            .memory
            .as_ref()
            .is_some_and(|memory| memory.try_grow(2 * 8 * keys.len()).is_err())
        {
            (state.keys, state.memory) = (None, None);
        }
        state.keys.iter_mut().for_each(|all| all.push(keys.clone()));
    }

    fn finish_partition(&self) {
        let mut state = self.state.lock();
        state.unfinished = state.unfinished.saturating_sub(1);
        if state.unfinished == 0 {
            let keys = state.keys.take().map(|keys| Arc::new(KeySet::new(&keys)));
            let fits = |keys: &Arc<KeySet>| {
                state
                    .memory
                    .as_ref()
                    .is_some_and(|memory| memory.try_resize(keys.bytes()).is_ok())
            };
            self.sender.send_replace(Some(keys.filter(fits)));
        }
    }
}

impl DisplayAs for CollectKeysExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let start = if format == DisplayFormatType::TreeRender {
            ""
        } else {
            "CollectKeysExec: "
        };
        write!(f, "{start}key={}", self.collection.key)
    }
}

impl ExecutionPlan for CollectKeysExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        vec![&self.input]
    }

    fn maintains_input_order(&self) -> Vec<bool> {
        vec![true]
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        visit(&self.collection.key)
    }

    fn with_new_children(
        self: Arc<Self>,
        mut inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(Self {
            input: inputs.swap_remove(0),
            collection: self.collection.clone(),
        }))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let register = || MemoryConsumer::new(self.name()).register(context.memory_pool());
        self.collection
            .state
            .lock()
            .memory
            .get_or_insert_with(register);
        let (collection, finished) = (self.collection.clone(), self.collection.clone());
        let batches = self.input.execute(partition, context)?.map(move |batch| {
            let batch = batch?;
            collection.add(cast(
                &collection
                    .key
                    .evaluate(&batch)?
                    .into_array(batch.num_rows())?,
                &DataType::Int64,
            )?);
            Ok(batch)
        });
        let end =
            stream::once(async move { finished.finish_partition() }).flat_map(|()| stream::empty());
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches.chain(end),
        )))
    }
}
