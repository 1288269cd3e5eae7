//! Expressions as bytes: DataFusion's own form, with our functions and with what that form leaves out.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::common::metadata::FieldMetadata;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{TableReference, not_impl_err};
use datafusion::error::Result;
use datafusion::execution::{FunctionRegistry, SessionState, TaskContext};
use datafusion::logical_expr::expr::Placeholder;
use datafusion::logical_expr::{AggregateUDF, Expr, Extension, LogicalPlan, ScalarUDF, Subquery};
use datafusion_proto::logical_plan::LogicalExtensionCodec;
use datafusion_proto::logical_plan::from_proto::parse_expr;
use datafusion_proto::logical_plan::to_proto::serialize_expr;
use datafusion_proto::protobuf::LogicalExprNode;
use prost::Message;
use serde::{Deserialize, Serialize};

use super::errors::garbled;
use crate::cluster::plan::phases::Phased;
use crate::optimizer::portable::{PortableScalar, is_own_extreme, own_extreme};

/// Starts the alias that carries a constant's tags, which no name of a user's does.
const TAGS: char = '\0';

#[derive(Debug)]
pub(in crate::cluster) struct Expressions {
    functions: Arc<TaskContext>,
}

#[derive(Serialize, Deserialize)]
enum PortableAggregate {
    OwnExtreme,
    Phased(bool, Vec<u8>, SchemaRef),
}

impl Expressions {
    pub fn new(state: &SessionState) -> Self {
        Self {
            functions: state.task_ctx(),
        }
    }

    /// Whether a worker would get the very same. One that it would not is left to the coordinator.
    pub fn can_carry(&self, expression: &Expr) -> bool {
        if matches!(expression, Expr::Column(_)) {
            return true;
        }
        let mut subqueries = Vec::new();
        let bytes = self.encode(expression, &mut |plan| {
            subqueries.push(plan.clone());
            Ok(subqueries.len() - 1)
        });
        let carried = bytes.and_then(|bytes| self.decode(&bytes, &subqueries));
        carried
            .inspect_err(|cause| {
                tracing::debug!("{expression} stays with the coordinator: {cause}")
            })
            .is_ok_and(|carried| carried == *expression)
    }

    /// `number` gives each scalar subquery's plan the number by which it is found again.
    pub fn encode(
        &self,
        expression: &Expr,
        number: &mut dyn FnMut(&Arc<LogicalPlan>) -> Result<usize>,
    ) -> Result<Vec<u8>> {
        let plain = expression.clone().transform_up(|part| {
            Ok(match part {
                Expr::ScalarSubquery(subquery) => Transformed::yes(Expr::Placeholder(
                    Placeholder::new_with_field(number(&subquery.subquery)?.to_string(), None),
                )),
                Expr::Literal(value, Some(tags)) => {
                    let tags = serde_json::to_string(tags.inner()).map_err(garbled)?;
                    Transformed::yes(Expr::Literal(value, None).alias(format!("{TAGS}{tags}")))
                }
                other => Transformed::no(other),
            })
        })?;
        Ok(serialize_expr(&plain.data, self)?.encode_to_vec())
    }

    pub fn decode(&self, bytes: &[u8], plans: &[Arc<LogicalPlan>]) -> Result<Expr> {
        let plain = parse_expr(
            &LogicalExprNode::decode(bytes).map_err(garbled)?,
            &self.functions,
            self,
        )?;
        let restored = plain.transform_up(|part| {
            Ok(match &part {
                Expr::Placeholder(placeholder) => {
                    let plan = placeholder
                        .id
                        .parse()
                        .ok()
                        .and_then(|number: usize| plans.get(number));
                    Transformed::yes(Expr::ScalarSubquery(Subquery {
                        subquery: plan
                            .ok_or_else(|| garbled("a subquery is missing"))?
                            .clone(),
                        outer_ref_columns: Vec::new(),
                        spans: Default::default(),
                    }))
                }
                Expr::Alias(alias)
                    if let (Some(tags), Some(value)) =
                        (alias.name.strip_prefix(TAGS), alias.expr.as_literal()) =>
                {
                    let tags: BTreeMap<String, String> =
                        serde_json::from_str(tags).map_err(garbled)?;
                    Transformed::yes(Expr::Literal(value.clone(), Some(FieldMetadata::new(tags))))
                }
                _ => Transformed::no(part),
            })
        })?;
        Ok(restored.data)
    }
}

impl LogicalExtensionCodec for Expressions {
    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        Ok(PortableScalar::of(function)
            .map_or(Ok(()), |portable| serde_json::to_writer(bytes, &portable))
            .map_err(garbled)?)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        let portable: PortableScalar = serde_json::from_slice(bytes).map_err(garbled)?;
        Ok(portable
            .into_function(name, &*self.functions)
            .ok_or_else(|| garbled(format_args!("there is no function {name}")))?)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, bytes: &mut Vec<u8>) -> Result<()> {
        let portable = match function.inner().downcast_ref::<Phased>() {
            Some(phased) => PortableAggregate::Phased(
                phased.is_final,
                self.encode(&phased.call, &mut |_| Ok(0))?,
                phased.arguments.clone(),
            ),
            None if is_own_extreme(function) => PortableAggregate::OwnExtreme,
            None => return Ok(()),
        };
        Ok(serde_json::to_writer(bytes, &portable).map_err(garbled)?)
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        Ok(match serde_json::from_slice(bytes).map_err(garbled)? {
            PortableAggregate::OwnExtreme => own_extreme(self.functions.udaf(name)?),
            PortableAggregate::Phased(is_final, call, arguments) => {
                Arc::new(Phased::new(is_final, self.decode(&call, &[])?, arguments)?.into())
            }
        })
    }

    // Plans have a form of their own, since DataFusion's builds each again and may name its columns otherwise.

    fn try_decode(&self, _: &[u8], _: &[LogicalPlan], _: &TaskContext) -> Result<Extension> {
        not_impl_err!("a plan in an expression")
    }

    fn try_encode(&self, _: &Extension, _: &mut Vec<u8>) -> Result<()> {
        not_impl_err!("a plan in an expression")
    }

    fn try_decode_table_provider(
        &self,
        _: &[u8],
        _: &TableReference,
        _: SchemaRef,
        _: &TaskContext,
    ) -> Result<Arc<dyn TableProvider>> {
        not_impl_err!("a table in an expression")
    }

    fn try_encode_table_provider(
        &self,
        _: &TableReference,
        _: Arc<dyn TableProvider>,
        _: &mut Vec<u8>,
    ) -> Result<()> {
        not_impl_err!("a table in an expression")
    }
}
