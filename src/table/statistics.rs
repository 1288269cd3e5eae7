//! What a scan tells the optimizer. DataFusion answers `count`, `min` and `max` from exact figures
//! without reading anything, so a figure is exact only if no deleted or expired row could be in it.

use arrow::datatypes::{DataType, Schema};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Statistics};
use datafusion::scalar::ScalarValue;
use terrane_store::{Bound, ColumnId, RowGroup, Table, bounds_to_array};

/// The width that joins should reckon with for text and other values of no fixed size.
const VARIABLE_WIDTH: usize = 24;

/// A row count, and nothing about the columns.
pub(super) fn of_rows(schema: &Schema, rows: Precision<usize>) -> Statistics {
    let widths = schema
        .fields()
        .iter()
        .map(|f| f.data_type().primitive_width());
    let width: usize = widths.map(|width| width.unwrap_or(VARIABLE_WIDTH)).sum();
    let mut statistics = Statistics::new_unknown(schema);
    statistics.total_byte_size = rows.map(|rows| rows * width).to_inexact();
    statistics.num_rows = rows;
    statistics
}

/// `columns` are the first fields of `schema`.
pub(super) fn of_row_groups(
    table: &Table,
    schema: &Schema,
    columns: &[ColumnId],
    row_groups: &[RowGroup],
) -> Statistics {
    let rows = Precision::Exact(row_groups.iter().map(|g| g.undeleted_rows).sum());
    let may_have_expired = row_groups.iter().any(|group| group.may_have_expired);
    let whole = !may_have_expired && row_groups.iter().all(|g| g.undeleted_rows == g.rows);

    let mut statistics = of_rows(
        schema,
        if may_have_expired {
            rows.to_inexact()
        } else {
            rows
        },
    );
    let targets = statistics.column_statistics.iter_mut().zip(schema.fields());
    for (&id, (target, field)) in columns.iter().zip(targets) {
        if let Some(found) = of_column(table, id, field.data_type(), row_groups) {
            *target = if whole { found } else { found.to_inexact() };
        }
    }
    statistics
}

/// Of those row groups that have statistics.
pub(super) fn integer_range(
    table: &Table,
    id: ColumnId,
    row_groups: &[RowGroup],
) -> Option<(i128, i128)> {
    let ranges = row_groups
        .iter()
        .filter_map(|group| table.statistics(group, id)?.integer_range());
    ranges.reduce(|(low, high), (min, max)| (low.min(min), high.max(max)))
}

fn of_column(
    table: &Table,
    id: ColumnId,
    data_type: &DataType,
    row_groups: &[RowGroup],
) -> Option<ColumnStatistics> {
    let nulls = row_groups
        .iter()
        .map(|group| Some(table.statistics(group, id)?.nulls as usize))
        .sum::<Option<_>>()?;
    let mut statistics = ColumnStatistics::new_unknown().with_null_count(Precision::Exact(nulls));
    if let Some((min, max)) = integer_range(table, id, row_groups) {
        let ends = [Bound::Integer(min), Bound::Integer(max)];
        let ends = bounds_to_array(&ends.each_ref().map(Some), data_type);
        statistics.min_value = Precision::Exact(ScalarValue::try_from_array(&ends, 0).ok()?);
        statistics.max_value = Precision::Exact(ScalarValue::try_from_array(&ends, 1).ok()?);
    }
    Some(statistics)
}
