//! The plan node of a lookup, and its operator.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchemaRef, JoinType, internal_datafusion_err, project_schema};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, Operator, TableScan, TableType, UserDefinedLogicalNode,
    UserDefinedLogicalNodeCore, build_join_schema,
};
use datafusion::physical_planner::{DefaultPhysicalPlanner, ExtensionPlanner, PhysicalPlanner};
use itertools::Itertools;

use crate::operators::{Apply, AsOf, DomainRows, OperatorExec, Plan};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(super) enum Method {
    /// The right side is a subquery on the [`Domain`] of the left keys, and its one key is the domain's number.
    Apply { is_scalar: bool },
    /// The last keys are the times.
    AsOf(Operator),
}

/// A join that gives the left columns and then the right.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Lookup {
    pub sides: [LogicalPlan; 2],
    /// Columns of each side. Until the query around it is rewritten, a left key may be one of that query's.
    pub keys: [Vec<Expr>; 2],
    pub method: Method,
    pub keeps_unmatched: bool,
    schema: DFSchemaRef,
}

impl Lookup {
    pub fn new(
        sides: [LogicalPlan; 2],
        keys: [Vec<Expr>; 2],
        method: Method,
        keeps_unmatched: bool,
    ) -> Result<Self> {
        Ok(Self {
            schema: build_join_schema(sides[0].schema(), sides[1].schema(), &JoinType::Left)?
                .into(),
            sides,
            keys,
            method,
            keeps_unmatched,
        })
    }

    pub fn of(plan: &LogicalPlan) -> Option<&Self> {
        match plan {
            LogicalPlan::Extension(extension) => extension.node.as_any().downcast_ref(),
            _ => None,
        }
    }

    pub fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension {
            node: Arc::new(self),
        })
    }

    pub fn with_left(&self, left: LogicalPlan) -> Result<LogicalPlan> {
        let sides = [left, self.sides[1].clone()];
        Ok(Self::new(sides, self.keys.clone(), self.method, self.keeps_unmatched)?.into_plan())
    }
}

pub(crate) fn is_lookup(plan: &LogicalPlan) -> bool {
    Lookup::of(plan).is_some()
}

impl PartialOrd for Lookup {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let order = |node: &Self| (node.method, node.keeps_unmatched);
        (&self.sides, &self.keys, order(self)).partial_cmp(&(
            &other.sides,
            &other.keys,
            order(other),
        ))
    }
}

impl UserDefinedLogicalNodeCore for Lookup {
    fn name(&self) -> &str {
        match self.method {
            Method::Apply { .. } => "Apply",
            Method::AsOf(_) => "AsOfJoin",
        }
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        self.sides.iter().collect()
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.keys.concat()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{}: {}",
            UserDefinedLogicalNodeCore::name(self),
            self.keys.iter().flatten().join(", ")
        )
    }

    fn with_exprs_and_inputs(&self, mut keys: Vec<Expr>, inputs: Vec<LogicalPlan>) -> Result<Self> {
        let sides = inputs
            .try_into()
            .map_err(|_| internal_datafusion_err!("a lookup has two inputs"))?;
        let right_keys = keys.split_off(self.keys[0].len());
        Self::new(sides, [keys, right_keys], self.method, self.keeps_unmatched)
    }

    fn necessary_children_exprs(&self, wanted: &[usize]) -> Option<Vec<Vec<usize>>> {
        let width = self.sides[0].schema().fields().len();
        let (left, right) = wanted
            .iter()
            .partition_map(|&place| match place.checked_sub(width) {
                None => itertools::Either::Left(place),
                Some(place) => itertools::Either::Right(place),
            });
        Some(vec![left, right])
    }
}

/// The distinct values that the outer rows give a subquery, each with a number before it.
#[derive(Debug)]
pub(super) struct Domain(pub SchemaRef);

pub(crate) fn is_domain(scan: &TableScan) -> bool {
    source_as_provider(&scan.source).is_ok_and(|table| table.downcast_ref::<Domain>().is_some())
}

#[async_trait]
impl TableProvider for Domain {
    fn schema(&self) -> SchemaRef {
        self.0.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Plan> {
        let places = projection
            .cloned()
            .unwrap_or_else(|| (0..self.0.fields().len()).collect());
        Ok(OperatorExec::plan(
            DomainRows(places),
            Vec::new(),
            project_schema(&self.0, projection)?,
            1,
        ))
    }
}

/// DataFusion's planner, with lookups.
#[derive(Debug)]
pub(crate) struct LookupPlanner;

#[async_trait]
impl QueryPlanner for LookupPlanner {
    async fn create_physical_plan(
        &self,
        plan: &LogicalPlan,
        session: &dyn Session,
    ) -> Result<Plan> {
        let planner = DefaultPhysicalPlanner::with_extension_planners(vec![Arc::new(Self)]);
        planner.create_physical_plan(plan, session).await
    }
}

#[async_trait]
impl ExtensionPlanner for LookupPlanner {
    async fn plan_extension(
        &self,
        _: &dyn PhysicalPlanner,
        node: &dyn UserDefinedLogicalNode,
        _: &[&LogicalPlan],
        inputs: &[Plan],
        _: &dyn Session,
        _: &PhysicalPlanningContext,
    ) -> Result<Option<Plan>> {
        let Some(lookup) = node.as_any().downcast_ref::<Lookup>() else {
            return Ok(None);
        };
        let places = |side: usize| -> Result<Vec<_>> {
            let place = |key: &Expr| match key.clone().unalias() {
                Expr::Column(column) => lookup.sides[side].schema().index_of_column(&column),
                _ => Err(super::unsupported()),
            };
            lookup.keys[side].iter().map(place).collect()
        };
        let (left, right) = (places(0)?, places(1)?);
        let (schema, keeps_unmatched) = (lookup.schema.inner().clone(), lookup.keeps_unmatched);
        Ok(Some(match lookup.method {
            Method::Apply { is_scalar } => {
                let apply = Apply {
                    arguments: left,
                    number: right[0],
                    keeps_unmatched,
                    is_scalar,
                };
                OperatorExec::plan(apply, inputs.to_vec(), schema, 1)
            }
            Method::AsOf(comparison) => {
                let join = AsOf::new([left, right], comparison, keeps_unmatched);
                OperatorExec::following_first_input(join, inputs.to_vec(), schema)
            }
        }))
    }
}
