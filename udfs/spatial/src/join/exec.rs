//! The join as DataFusion plans and runs it.

use std::fmt;
use std::sync::{Arc, OnceLock};

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::common::{JoinType, Statistics, project_schema};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::{DynamicFilterPhysicalExpr, lit};
use datafusion::physical_expr::{EquivalenceProperties, PhysicalExpr};
use datafusion::physical_plan::coop::make_cooperative;
use datafusion::physical_plan::execution_plan::{EmissionType, SchedulingType};
use datafusion::physical_plan::filter_pushdown::{
    ChildFilterDescription, ChildPushdownResult, FilterDescription, FilterPushdownPhase,
    FilterPushdownPropagation,
};
use datafusion::physical_plan::joins::utils::{ColumnIndex, build_join_schema};
use datafusion::physical_plan::metrics::{
    BaselineMetrics, ExecutionPlanMetricsSet, MetricBuilder, MetricsSet,
};
use datafusion::physical_plan::projection::{
    EmbeddedProjection, ProjectionExec, try_embed_projection,
};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    ChildStats, DisplayAs, DisplayFormatType, Distribution, ExecutionPlan, ExecutionPlanProperties,
    InputDistributionRequirements, Partitioning, PlanProperties, StatisticsArgs,
    apply_expression_roots,
};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

use super::Search;
use super::condition::Condition;
use super::stream::{Indexed, Join};

type Building =
    Shared<BoxFuture<'static, Result<Arc<Indexed>, Arc<datafusion::error::DataFusionError>>>>;

/// Joins on a spatial predicate, a distance or nearest neighbours. It indexes its left input once, for
/// all the partitions of its right.
pub struct SpatialJoinExec {
    inputs: [Arc<dyn ExecutionPlan>; 2],
    join: Arc<Join>,
    projection: Option<Vec<usize>>,
    /// Tells a scan of the right input where the left one's geometries lie.
    hint: Option<Arc<DynamicFilterPhysicalExpr>>,
    building: OnceLock<Building>,
    properties: Arc<PlanProperties>,
    metrics: ExecutionPlanMetricsSet,
}

impl SpatialJoinExec {
    pub(super) fn try_new(
        inputs: [Arc<dyn ExecutionPlan>; 2],
        condition: Condition,
        join_type: JoinType,
        projection: Option<Vec<usize>>,
    ) -> Result<Self> {
        let (schema, columns) =
            build_join_schema(&inputs[0].schema(), &inputs[1].schema(), &join_type);
        let schema = project_schema(&Arc::new(schema), projection.as_ref())?;
        let columns: Vec<ColumnIndex> = match &projection {
            Some(places) => places.iter().map(|&place| columns[place].clone()).collect(),
            None => columns,
        };
        let join = Join {
            condition,
            join_type,
            schema: schema.clone(),
            columns,
        };
        let properties = PlanProperties::new(
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(inputs[1].output_partitioning().partition_count()),
            if join.ends_with_indexed_rows() {
                EmissionType::Both
            } else {
                inputs[1].pipeline_behavior()
            },
            inputs[1].boundedness(),
        );
        Ok(Self {
            inputs,
            join: Arc::new(join),
            projection,
            hint: None,
            building: OnceLock::new(),
            properties: Arc::new(properties.with_scheduling_type(SchedulingType::Cooperative)),
            metrics: ExecutionPlanMetricsSet::new(),
        })
    }

    fn rebuilt(
        &self,
        inputs: [Arc<dyn ExecutionPlan>; 2],
        projection: Option<Vec<usize>>,
    ) -> Result<Self> {
        let rebuilt = Self::try_new(
            inputs,
            self.join.condition.clone(),
            self.join.join_type,
            projection,
        )?;
        Ok(Self {
            hint: self.hint.clone(),
            ..rebuilt
        })
    }
}

impl EmbeddedProjection for SpatialJoinExec {
    fn with_projection(&self, projection: Option<Vec<usize>>) -> Result<Self> {
        let combined = match (projection, &self.projection) {
            (Some(outer), Some(inner)) => Some(outer.iter().map(|&place| inner[place]).collect()),
            (outer, inner) => outer.or_else(|| inner.clone()),
        };
        self.rebuilt(self.inputs.clone(), combined)
    }
}

impl fmt::Debug for SpatialJoinExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DisplayAs for SpatialJoinExec {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let (start, separator) = if format == DisplayFormatType::TreeRender {
            ("", "\n")
        } else {
            ("SpatialJoinExec: ", ", ")
        };
        let Condition { written, rest, .. } = &self.join.condition;
        write!(
            f,
            "{start}join_type={}{separator}on={written}",
            self.join.join_type
        )?;
        rest.iter()
            .try_for_each(|rest| write!(f, "{separator}filter={}", rest.expression()))
    }
}

impl ExecutionPlan for SpatialJoinExec {
    fn name(&self) -> &str {
        Self::static_name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        self.inputs.iter().collect()
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }

    fn input_distribution_requirements(&self) -> InputDistributionRequirements {
        InputDistributionRequirements::new(vec![
            Distribution::SinglePartition,
            Distribution::UnspecifiedDistribution,
        ])
    }

    fn apply_expressions(
        &self,
        visit: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        let Condition { written, rest, .. } = &self.join.condition;
        let hint = self.hint.clone().map(|hint| hint as Arc<dyn PhysicalExpr>);
        apply_expression_roots(
            [written]
                .into_iter()
                .chain(rest.iter().map(|rest| rest.expression()))
                .chain(&hint),
            visit,
        )
    }

    fn with_new_children(
        self: Arc<Self>,
        inputs: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(self.rebuilt(
            [inputs[0].clone(), inputs[1].clone()],
            self.projection.clone(),
        )?))
    }

    /// A recursive query runs a plan again, and the hint from the last run would be wrong.
    fn reset_state(self: Arc<Self>) -> Result<Arc<dyn ExecutionPlan>> {
        self.hint
            .iter()
            .try_for_each(|hint| hint.update(lit(true)))?;
        Ok(Arc::new(
            self.rebuilt(self.inputs.clone(), self.projection.clone())?,
        ))
    }

    fn try_swapping_with_projection(
        &self,
        projection: &ProjectionExec,
    ) -> Result<Option<Arc<dyn ExecutionPlan>>> {
        match self.projection {
            Some(_) => Ok(None),
            None => try_embed_projection(projection, self),
        }
    }

    fn gather_filters_for_pushdown(
        &self,
        phase: FilterPushdownPhase,
        offered: Vec<Arc<dyn PhysicalExpr>>,
        options: &ConfigOptions,
    ) -> Result<FilterDescription> {
        let [left, mut right] = [(); 2].map(|()| ChildFilterDescription::all_unsupported(&offered));
        let may_skip_rows = !self.join.keeps_unmatched_probes()
            && options.optimizer.enable_join_dynamic_filter_pushdown;
        if phase == FilterPushdownPhase::Post && may_skip_rows && self.hint.is_none() {
            let key = self.join.condition.keys[1].clone();
            right = right.with_self_filter(Arc::new(DynamicFilterPhysicalExpr::new(
                vec![key],
                lit(true),
            )));
        }
        Ok(FilterDescription::new().with_child(left).with_child(right))
    }

    fn handle_child_pushdown_result(
        &self,
        _: FilterPushdownPhase,
        result: ChildPushdownResult,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn ExecutionPlan>>> {
        let own = result.self_filters[1]
            .first()
            .and_then(|own| Arc::downcast(own.predicate.clone()).ok());
        let answer = FilterPushdownPropagation::all_unsupported(result);
        Ok(match own {
            Some(hint) => answer.with_updated_node(Arc::new(Self {
                hint: Some(hint),
                ..self.rebuilt(self.inputs.clone(), self.projection.clone())?
            }) as _),
            None => answer,
        })
    }

    fn child_stats_requests(&self, partition: Option<usize>) -> Vec<ChildStats> {
        vec![ChildStats::At(None), ChildStats::At(partition)]
    }

    /// Most spatial joins find about one match for each row of their larger input.
    fn statistics_from_inputs(
        &self,
        inputs: &[Arc<Statistics>],
        _: &StatisticsArgs,
    ) -> Result<Arc<Statistics>> {
        let (left, right) = (inputs[0].num_rows, inputs[1].num_rows);
        let rows = match (self.join.join_type, self.join.condition.search) {
            (JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark, _) => left,
            (JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark, _) => right,
            (_, Search::Nearest { k, .. }) => right.multiply(&Precision::Exact(k)),
            _ => left.max(&right),
        };
        Ok(Arc::new(
            Statistics::new_unknown(&self.schema()).with_num_rows(rows.to_inexact()),
        ))
    }

    fn execute(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let building = self.building.get_or_init(|| {
            let (join, hint, left) = (
                self.join.clone(),
                self.hint.clone(),
                self.inputs[0].execute(0, context.clone()),
            );
            let memory = MemoryConsumer::new(self.name()).register(context.memory_pool());
            let time = MetricBuilder::new(&self.metrics).subset_time("build_time", partition);
            let partitions = self.properties.partitioning.partition_count();
            let build = async move {
                let indexed = Indexed::gather(&join, left?, partitions, memory, time).await?;
                hint.iter().try_for_each(|hint| indexed.tell(&join, hint))?;
                Ok(Arc::new(indexed))
            };
            build
                .map(|built: Result<_>| built.map_err(Arc::new))
                .boxed()
                .shared()
        });
        let building = building
            .clone()
            .map(|built| built.map_err(datafusion::error::DataFusionError::Shared));
        let (batch_rows, right) = (
            context.session_config().batch_size(),
            self.inputs[1].execute(partition, context)?,
        );
        let batches = self.join.clone().run(
            building,
            right,
            batch_rows,
            BaselineMetrics::new(&self.metrics, partition),
        );
        Ok(make_cooperative(Box::pin(RecordBatchStreamAdapter::new(
            self.schema(),
            batches,
        ))))
    }
}
