//! `ST_ClusterDBSCAN`.

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, Int32Array};
use arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Int64Type};
use datafusion::error::Result;
use datafusion::logical_expr::function::{PartitionEvaluatorArgs, WindowUDFFieldArgs};
use datafusion::logical_expr::{Documentation, PartitionEvaluator, Signature, WindowUDFImpl};

use super::scalar::ANY_ARGUMENTS;
use super::{Definition, Parameter, function};
use crate::error::refuse;
use crate::join::{Distances, Index, Pairs, Search};
use crate::relation::{Metric, Relation};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct ClusterDbscan;

pub(super) fn definition() -> Definition {
    function("ST_ClusterDBSCAN", "A window function: the number of each row's cluster, from 0, or NULL for noise. A geometry with `minpoints` within `eps` of it, itself included, is in one cluster with those.")
        .unlike_postgis("Clusters may be numbered in another order, and a geometry on the border of two may join the other.")
        .described_as("(geometry, eps double, minpoints integer) → integer")
}

impl WindowUDFImpl for ClusterDbscan {
    fn name(&self) -> &str {
        "st_clusterdbscan"
    }

    fn signature(&self) -> &Signature {
        &ANY_ARGUMENTS
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let wanted = types
            .first()
            .cloned()
            .into_iter()
            .chain([DataType::Float64, DataType::Int64]);
        Ok(if types.len() == 3 {
            wanted.collect()
        } else {
            types.to_vec()
        })
    }

    fn field(&self, call: WindowUDFFieldArgs) -> Result<FieldRef> {
        if !matches!(call.input_fields(), [first, _, _] if Parameter::Geometry.takes(first)) {
            refuse!(
                BadCall,
                "ST_ClusterDBSCAN takes a geometry, a distance and a number of neighbours"
            );
        }
        Ok(Arc::new(Field::new(call.name(), DataType::Int32, true)))
    }

    fn partition_evaluator(
        &self,
        _: PartitionEvaluatorArgs,
    ) -> Result<Box<dyn PartitionEvaluator>> {
        Ok(Box::new(Self))
    }

    fn documentation(&self) -> Option<&Documentation> {
        static DOCUMENTATION: LazyLock<Documentation> =
            LazyLock::new(|| definition().documentation());
        Some(&DOCUMENTATION)
    }
}

impl PartitionEvaluator for ClusterDbscan {
    fn evaluate_all(&mut self, values: &[ArrayRef], rows: usize) -> Result<ArrayRef> {
        let eps = values[1]
            .as_primitive::<Float64Type>()
            .iter()
            .next()
            .unwrap_or(Some(0.0));
        let fewest = values[2]
            .as_primitive::<Int64Type>()
            .iter()
            .next()
            .unwrap_or(Some(0));
        let (Some(eps @ 0.0..), Some(fewest @ 0..)) = (eps, fewest) else {
            refuse!(
                BadValue,
                "ST_ClusterDBSCAN: eps and minpoints cannot be negative or NULL"
            );
        };
        let geometries = values[0].as_binary::<i32>();
        let search = Search::Related(Relation::Near {
            metric: Metric::Plane,
            strict: false,
        });
        let index = Index::new(geometries.clone(), search, Distances::Constant(eps))?;

        let (mut clusters, mut is_visited) = (vec![None; rows], vec![false; rows]);
        let (mut pending, mut neighbours, mut count) = (Vec::new(), Pairs::default(), 0);
        for seed in (0..rows).filter(|&row| geometries.is_valid(row)) {
            pending.push(seed);
            let mut is_cluster = false;
            while let Some(row) = pending.pop() {
                if std::mem::replace(&mut is_visited[row], true) {
                    continue;
                }
                neighbours.clear();
                index.probe(geometries, None, &mut (row..row + 1), &mut neighbours)?;
                if neighbours.indexed.len() as i64 >= fewest.max(1) {
                    is_cluster = true;
                    for neighbour in neighbours
                        .indexed
                        .iter()
                        .map(|&neighbour| neighbour as usize)
                    {
                        if clusters[neighbour].is_none() {
                            clusters[neighbour] = Some(count);
                            pending.push(neighbour);
                        }
                    }
                }
            }
            count += i32::from(is_cluster);
        }
        Ok(Arc::new(Int32Array::from(clusters)))
    }
}
