//! An expression over the columns of a lazy batch.

use std::fmt;
use std::sync::{Arc, Weak};

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, SchemaRef};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use itertools::Itertools;
use parking_lot::Mutex;

use super::Arithmetic;
use crate::lazy::{BATCH_ROWS, LazyBatch, LazyColumn};

/// The longest table whose values are remembered, outside the memory limit.
const MOST_REMEMBERED_ROWS: usize = 1 << 17;

#[derive(Clone, Debug)]
pub(crate) enum Formula {
    Column {
        place: usize,
        name: String,
    },
    Computed(Arc<Computed>),
    /// The general formula serves the batches whose numbers are too large.
    Narrow {
        arithmetic: Arc<Arithmetic>,
        data_type: DataType,
        general: Box<Formula>,
    },
    /// For a reader that takes a decimal's digits as integers too, as `sum` does.
    Digits(Box<Formula>),
}

/// One of DataFusion's expressions. It sees only its inputs, as `schema`, so no other column is gathered.
#[derive(Debug)]
pub(crate) struct Computed {
    inputs: Vec<Formula>,
    schema: SchemaRef,
    expression: Arc<dyn PhysicalExpr>,
    most_remembered_rows: usize,
    memo: Mutex<Memo>,
}

/// The values for a join's whole table, worked out once as many of its rows have come by.
#[derive(Debug, Default)]
struct Memo {
    table: Vec<Weak<dyn Array>>,
    rows_met: usize,
    /// `Some(None)` if it fails for some row, which the join may never give.
    values: Option<Option<ArrayRef>>,
}

impl Computed {
    pub fn formula(
        inputs: Vec<Formula>,
        schema: SchemaRef,
        expression: Arc<dyn PhysicalExpr>,
    ) -> Formula {
        let most_remembered_rows = match expression.data_type(&schema) {
            _ if is_volatile(&expression) => 0,
            Ok(fixed) if fixed.is_primitive() || fixed == DataType::Boolean => MOST_REMEMBERED_ROWS,
            // Values that may be of any size take no more than a batch of them would.
            _ => BATCH_ROWS,
        };
        Formula::Computed(Arc::new(Self {
            inputs,
            schema,
            expression,
            most_remembered_rows,
            memo: Mutex::default(),
        }))
    }

    fn of(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
        let options = RecordBatchOptions::new()
            .with_row_count(Some(rows))
            .with_match_field_names(false);
        self.expression
            .evaluate(&RecordBatch::try_new_with_options(
                self.schema.clone(),
                columns,
                &options,
            )?)?
            .into_array(rows)
    }

    fn remembered(&self, inputs: &LazyBatch) -> Option<LazyColumn> {
        let (table, picks) = inputs.common_source()?;
        let rows = Some(table[0].len()).filter(|&rows| {
            rows <= self.most_remembered_rows && table.iter().all(|column| column.len() == rows)
        })?;
        let mut memo = self.memo.lock();
        if memo.table.is_empty()
            || !memo
                .table
                .iter()
                .zip(&table)
                .all(|(known, column)| std::ptr::addr_eq(known.as_ptr(), Arc::as_ptr(column)))
        {
            *memo = Memo {
                table: table.iter().map(|&column| Arc::downgrade(column)).collect(),
                ..Memo::default()
            };
        }
        memo.rows_met += inputs.rows;
        if memo.values.is_none() && memo.rows_met >= rows {
            memo.values = Some(self.of(table.into_iter().cloned().collect(), rows).ok());
        }
        Some(LazyColumn::lasting(memo.values.clone()??, picks.clone()))
    }

    fn evaluate(&self, batch: &mut LazyBatch) -> Result<LazyColumn> {
        let inputs = Formula::evaluate_all(&self.inputs, batch)?;
        if let Some(column) = self.remembered(&inputs) {
            return Ok(column);
        }
        let gathered = |(input, column): (&Formula, &LazyColumn)| match input {
            Formula::Column { place, .. } => batch.array(*place),
            _ => column.gathered(),
        };
        Ok(self
            .of(
                self.inputs
                    .iter()
                    .zip(&inputs.columns)
                    .map(gathered)
                    .try_collect()?,
                inputs.rows,
            )?
            .into())
    }
}

impl Formula {
    pub fn evaluate(&self, batch: &mut LazyBatch) -> Result<LazyColumn> {
        match self {
            Self::Column { place, .. } => Ok(batch.columns[*place].clone()),
            Self::Computed(computed) => computed.evaluate(batch),
            Self::Narrow {
                arithmetic,
                data_type,
                general,
            } => match arithmetic.evaluate(batch) {
                Some((integers, _)) => integers.into_column(data_type),
                None => general.evaluate(batch),
            },
            Self::Digits(formula) => Ok(formula.evaluate(batch)?.into_digits()),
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
            Self::Computed(computed) => computed.expression.fmt_sql(f),
            Self::Narrow { general, .. } => write!(f, "narrow({general})"),
            Self::Digits(formula) => fmt::Display::fmt(formula, f),
        }
    }
}
