//! VALUES that are all literals become a batch without being planned. Planning would be most of the
//! time of a small INSERT.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewBuilder};
use arrow::datatypes::DataType;
use datafusion::scalar::ScalarValue;
use sqlparser::ast::{self, Expr, TimezoneInfo, UnaryOperator, Value, Values};

use crate::plan::Planner;
use crate::table::rows_of;
use crate::types;

/// The rows, with columns of these types. `None` for anything out of the ordinary, an error included:
/// the planner then gives the answer or the message.
pub(super) fn batch(
    planner: Planner<'_>,
    values: &Values,
    types: &[&DataType],
) -> Option<RecordBatch> {
    if values
        .rows
        .iter()
        .any(|row| row.content.len() != types.len())
    {
        return None;
    }
    let columns = types.iter().enumerate().map(|(place, data_type)| {
        let cells = values.rows.iter().map(|row| &row.content[place]);
        from_text(cells.clone(), data_type).or_else(|| from_parameters(planner, cells))
    });
    rows_of(columns.collect::<Option<_>>()?, values.rows.len()).ok()
}

/// Parses each literal's text straight into the column's type.
fn from_text<'a>(
    cells: impl ExactSizeIterator<Item = &'a Expr>,
    to: &DataType,
) -> Option<ArrayRef> {
    let mut texts = StringViewBuilder::with_capacity(cells.len());
    for cell in cells {
        let (sign, literal) = match cell {
            Expr::Value(literal) => ("", &literal.value),
            Expr::UnaryOp {
                op: UnaryOperator::Minus,
                expr,
            } => match &**expr {
                Expr::Value(literal) if matches!(literal.value, Value::Number(..)) => {
                    ("-", &literal.value)
                }
                _ => return None,
            },
            Expr::TypedString(typed) if is_exactly(&typed.data_type, to) => {
                ("", &typed.value.value)
            }
            _ => return None,
        };
        match literal {
            Value::Null => texts.append_null(),
            Value::SingleQuotedString(text) => texts.append_value(text),
            Value::Boolean(value) if *to == DataType::Boolean => {
                texts.append_value(value.to_string())
            }
            Value::Number(digits, _) if to.is_numeric() && sign.is_empty() => {
                texts.append_value(digits)
            }
            Value::Number(digits, _) if to.is_numeric() => {
                texts.append_value([sign, digits].concat())
            }
            _ => return None,
        }
    }
    types::cast(&(Arc::new(texts.finish()) as ArrayRef), to, false).ok()
}

fn is_exactly(written: &ast::DataType, stored: &DataType) -> bool {
    match written {
        ast::DataType::Timestamp(None, TimezoneInfo::None) => *stored == types::TIMESTAMP,
        ast::DataType::Date => *stored == DataType::Date32,
        _ => false,
    }
}

fn from_parameters<'a>(
    planner: Planner<'_>,
    cells: impl Iterator<Item = &'a Expr>,
) -> Option<ArrayRef> {
    let parameter = |cell: &Expr| match cell {
        Expr::Value(ast::ValueWithSpan {
            value: Value::Placeholder(name),
            ..
        }) => planner.parameter(name).ok().cloned(),
        _ => None,
    };
    let values: Vec<_> = cells.map(parameter).collect::<Option<_>>()?;
    let alike = values
        .iter()
        .all(|value| value.data_type() == values[0].data_type());
    alike.then(|| ScalarValue::iter_to_array(values).ok())?
}
