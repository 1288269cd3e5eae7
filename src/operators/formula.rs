//! An expression over the columns of a lazy batch.

use std::fmt;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use itertools::Itertools;

use crate::lazy::{LazyBatch, LazyColumn};

#[derive(Clone, Debug)]
pub(crate) enum Formula {
    Column {
        place: usize,
        name: String,
    },
    /// The expression sees only the columns at `places`, as `schema`, so no others are gathered.
    Computed {
        places: Vec<usize>,
        schema: SchemaRef,
        expression: Arc<dyn PhysicalExpr>,
    },
}

impl Formula {
    pub fn evaluate(&self, batch: &mut LazyBatch) -> Result<LazyColumn> {
        match self {
            Self::Column { place, .. } => Ok(batch.columns[*place].clone()),
            Self::Computed {
                places,
                schema,
                expression,
            } => {
                let columns = places
                    .iter()
                    .map(|&place| batch.array(place))
                    .try_collect()?;
                let options = RecordBatchOptions::new()
                    .with_row_count(Some(batch.rows))
                    .with_match_field_names(false);
                let read = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
                Ok(expression.evaluate(&read)?.into_array(batch.rows)?.into())
            }
        }
    }

    pub fn evaluate_all(formulas: &[Self], batch: &mut LazyBatch) -> Result<LazyBatch> {
        let columns = formulas
            .iter()
            .map(|formula| formula.evaluate(batch))
            .try_collect()?;
        Ok(LazyBatch {
            rows: batch.rows,
            columns,
        })
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Column { name, .. } => f.write_str(name),
            Self::Computed { expression, .. } => expression.fmt_sql(f),
        }
    }
}
