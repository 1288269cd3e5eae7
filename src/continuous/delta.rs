//! Changes to a relation, as rows with weights. After Budiu et al., "DBSP: Automatic Incremental View
//! Maintenance for Rich Query Languages".

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, NullArray, RecordBatch, new_empty_array,
};
use arrow::compute::{cast, concat, filter, take};
use arrow::datatypes::DataType;
use arrow::row::{RowConverter, Rows, SortField};
use datafusion::common::utils::normalize_float_zero;
use datafusion::physical_expr::PhysicalExpr;
use itertools::Itertools;

use crate::Result;
use crate::table::rows_of;

pub(super) type Expression = Arc<dyn PhysicalExpr>;

/// A weight says how many copies of a row came, or if it is negative, went. A column that nothing reads
/// may have the type `Null`.
#[derive(Clone, Debug, Default)]
pub(super) struct Delta {
    pub columns: Vec<ArrayRef>,
    pub weights: Vec<i64>,
}

pub(super) fn unread_column(rows: usize) -> ArrayRef {
    Arc::new(NullArray::new(rows))
}

impl Delta {
    pub fn len(&self) -> usize {
        self.weights.len()
    }

    /// An empty one may have no columns.
    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    pub fn concat(mut parts: Vec<Self>) -> Result<Self> {
        parts.retain(|part| !part.is_empty());
        if parts.len() < 2 {
            return Ok(parts.pop().unwrap_or_default());
        }
        let column = |place: usize| {
            concat(
                &parts
                    .iter()
                    .map(|part| part.columns[place].as_ref())
                    .collect_vec(),
            )
        };
        Ok(Self {
            columns: (0..parts[0].columns.len()).map(column).try_collect()?,
            weights: parts
                .iter()
                .flat_map(|part| &part.weights)
                .copied()
                .collect(),
        })
    }

    pub fn batch(&self) -> Result<RecordBatch> {
        rows_of(self.columns.clone(), self.len())
    }

    pub fn evaluate(&self, expressions: &[Expression]) -> Result<Vec<ArrayRef>> {
        let batch = self.batch()?;
        expressions
            .iter()
            .map(|expression| Ok(expression.evaluate(&batch)?.into_array(self.len())?))
            .collect()
    }

    /// For values that SQL compares, to which -0.0 is 0.0.
    pub fn evaluate_keys(&self, expressions: &[Expression]) -> Result<Vec<ArrayRef>> {
        Ok(self
            .evaluate(expressions)?
            .iter()
            .map(normalize_float_zero)
            .collect())
    }

    /// Where the condition is true, with no NULL.
    pub fn test(&self, condition: &Expression) -> Result<BooleanArray> {
        let passes = cast(
            &self.evaluate(std::slice::from_ref(condition))?[0],
            &DataType::Boolean,
        )?;
        Ok(passes
            .as_boolean()
            .iter()
            .map(|passes| passes == Some(true))
            .collect_vec()
            .into())
    }

    pub fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        Ok(Self {
            columns: self
                .columns
                .iter()
                .map(|column| filter(column, keep))
                .try_collect()?,
            weights: keep
                .values()
                .set_indices()
                .map(|row| self.weights[row])
                .collect(),
        })
    }

    /// Adds up equal rows, and drops those that cancel.
    pub fn consolidated(self) -> Result<Self> {
        if self
            .weights
            .iter()
            .map(|weight| weight.signum())
            .all_equal()
        {
            return Ok(self);
        }
        let rows = Codec::new(self.columns.iter().map(|column| column.data_type().clone()))?
            .encode(&self.columns)?;
        let (places, weights): (Vec<u32>, _) =
            net((0..self.len()).map(|row| rows.get(row)), &self.weights)
                .into_iter()
                .unzip();
        let places = arrow::array::UInt32Array::from(places);
        Ok(Self {
            columns: self
                .columns
                .iter()
                .map(|column| take(column, &places, None))
                .try_collect()?,
            weights,
        })
    }
}

/// The first place of each distinct row whose weights do not cancel, with their sum, in order.
pub(super) fn net<'a>(rows: impl Iterator<Item = &'a [u8]>, weights: &[i64]) -> Vec<(u32, i64)> {
    let (mut firsts, mut sums) = (
        hashbrown::HashMap::with_capacity(weights.len()),
        vec![0; weights.len()],
    );
    for (place, (row, weight)) in rows.zip(weights).enumerate() {
        sums[*firsts.entry(row).or_insert(place)] += weight;
    }
    (0..).zip(sums).filter(|&(_, sum)| sum != 0).collect()
}

/// Turns rows into bytes that are equal if the rows are, NULLs included, and back.
pub(super) struct Codec {
    converter: RowConverter,
    types: Vec<DataType>,
}

/// `None` for rows that have no columns.
pub(super) struct Encoded(Option<Rows>);

impl Encoded {
    #[inline]
    pub fn get(&self, row: usize) -> &[u8] {
        self.0.as_ref().map_or(&[], |rows| rows.row(row).data())
    }
}

impl Codec {
    pub fn new(types: impl IntoIterator<Item = DataType>) -> Result<Self> {
        Self::sorted(
            types
                .into_iter()
                .map(|data_type| (data_type, Default::default())),
        )
    }

    /// Its bytes are in the order of the rows.
    pub fn sorted(
        fields: impl IntoIterator<Item = (DataType, arrow::compute::SortOptions)>,
    ) -> Result<Self> {
        let (types, fields) = fields
            .into_iter()
            .map(|(data_type, order)| {
                (
                    data_type.clone(),
                    SortField::new_with_options(data_type, order),
                )
            })
            .unzip();
        Ok(Self {
            converter: RowConverter::new(fields)?,
            types,
        })
    }

    /// Expressions may give another of Arrow's types for the one that the plan has.
    fn conformed(&self, columns: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        Ok(columns
            .iter()
            .zip(&self.types)
            .map(|(column, to)| cast(column, to))
            .try_collect()?)
    }

    pub fn encode(&self, columns: &[ArrayRef]) -> Result<Encoded> {
        let columns = self.conformed(columns)?;
        Ok(Encoded(
            (!columns.is_empty())
                .then(|| self.converter.convert_columns(&columns))
                .transpose()?,
        ))
    }

    pub fn decode<'a>(&self, rows: impl Iterator<Item = &'a [u8]>) -> Result<Vec<ArrayRef>> {
        let parser = self.converter.parser();
        let rows = rows.map(|row| parser.parse(row)).collect_vec();
        match rows.is_empty() || self.types.is_empty() {
            true => Ok(self.types.iter().map(new_empty_array).collect()),
            false => self.conformed(&self.converter.convert_rows(rows)?),
        }
    }
}
