//! Finds the part of a table that a filter could match: some keys, or some row groups.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, UInt64Array};
use arrow::datatypes::SchemaRef;
use datafusion::common::Column;
use datafusion::common::pruning::PruningStatistics;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::{Guarantee, LiteralGuarantee};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use terrane_spatial::{Bounds, BoxFilter, SpatialType};
use terrane_store::{Bound, ChunkStatistics, ColumnId, RowGroup, Table, bounds_to_array};

/// Past this many keys, a scan is no slower than lookups.
const MOST_KEYS: usize = 10_000;

/// The columns of every key that `predicate` could match, if it names them.
pub(super) fn wanted_keys(
    table: &Table,
    (schema, columns): (&SchemaRef, &[ColumnId]),
    predicate: &Arc<dyn PhysicalExpr>,
) -> Option<Vec<ArrayRef>> {
    let definition = table.definition();
    definition.key.first()?;
    let guarantees = LiteralGuarantee::analyze(predicate);
    let mut choices = Vec::new();
    for &id in &definition.key {
        let field = schema.field(columns.iter().position(|&column| column == id)?);
        let guarantee = guarantees.iter().find(|guarantee| {
            guarantee.guarantee == Guarantee::In && guarantee.column.name() == field.name()
        });
        let values = guarantee?.literals.iter().filter(|value| !value.is_null());
        let values = values.map(|v| (v.data_type() == *field.data_type()).then_some(v));
        choices.push(values.collect::<Option<Vec<_>>>()?);
    }
    let count = (choices.iter()).try_fold(1usize, |count, values| count.checked_mul(values.len()));
    count.filter(|count| (1..=MOST_KEYS).contains(count))?;
    let keys = choices.into_iter().multi_cartesian_product().collect_vec();
    (0..definition.key.len())
        .map(|part| ScalarValue::iter_to_array(keys.iter().map(|key| key[part].clone())).ok())
        .collect()
}

/// Those of `row_groups` whose statistics do not rule `predicate` out. `columns` are the first
/// fields of `schema`.
pub(super) fn row_groups(
    table: &Table,
    (schema, columns): (&SchemaRef, &[ColumnId]),
    predicate: Arc<dyn PhysicalExpr>,
    row_groups: Vec<RowGroup>,
) -> Vec<RowGroup> {
    if !row_groups
        .iter()
        .any(|group| table.segments()[group.segment].is_stored())
    {
        return row_groups;
    }
    let row_groups = match BoxFilter::new(&predicate) {
        Some(filter) => within_boxes(
            &filter,
            Statistics {
                table,
                schema,
                columns,
                row_groups: &row_groups,
            },
        ),
        None => row_groups,
    };
    let builder = PruningPredicateBuilder::new().with_file_schema(schema.clone());
    let statistics = Statistics {
        table,
        schema,
        columns,
        row_groups: &row_groups,
    };
    // If the bounds make the predicate fail, say by overflow, that tells nothing of the rows.
    match builder
        .try_build(predicate)
        .and_then(|p| p.prune(&statistics))
    {
        Ok(keep) => (row_groups.into_iter().zip(keep))
            .filter_map(|(row_group, keep)| keep.then_some(row_group))
            .collect(),
        Err(_) => row_groups,
    }
}

fn within_boxes(filter: &BoxFilter, statistics: Statistics) -> Vec<RowGroup> {
    let types = statistics
        .schema
        .fields()
        .iter()
        .map(|field| SpatialType::of(field))
        .collect_vec();
    let may_match = |group: &RowGroup| {
        filter.may_match(&|column, of_geography| {
            let place = statistics.schema.index_of(column.name()).ok()?;
            types[place].filter(|found| found.is_geography == of_geography)?;
            let chunk = statistics
                .table
                .statistics(group, *statistics.columns.get(place)?);
            chunk?.extent.map(Bounds::from_bits)
        })
    };
    statistics
        .row_groups
        .iter()
        .copied()
        .filter(may_match)
        .collect()
}

/// As many row groups as are sure to hold `limit` rows.
pub(super) fn first_rows(mut row_groups: Vec<RowGroup>, limit: Option<usize>) -> Vec<RowGroup> {
    let mut missing = limit.unwrap_or(usize::MAX);
    row_groups.retain(|row_group| {
        let needed = missing > 0;
        if !row_group.may_have_expired {
            missing = missing.saturating_sub(row_group.undeleted_rows);
        }
        needed
    });
    row_groups
}

struct Statistics<'a> {
    table: &'a Table,
    schema: &'a SchemaRef,
    columns: &'a [ColumnId],
    row_groups: &'a [RowGroup],
}

impl Statistics<'_> {
    fn column(&self, name: &Column) -> Option<&terrane_store::Column> {
        let place = self.schema.index_of(name.name()).ok()?;
        Some(self.table.definition().column(*self.columns.get(place)?))
    }

    fn chunks(&self, name: &Column) -> Option<impl Iterator<Item = Option<&ChunkStatistics>>> {
        let id = self.column(name)?.id;

        Some((self.row_groups.iter()).map(move |g| self.table.statistics(g, id)))
    }

    fn bounds(
        &self,
        name: &Column,
        end: impl Fn(&ChunkStatistics) -> &Option<Bound>,
    ) -> Option<ArrayRef> {
        let bounds = self.chunks(name)?.map(|chunk| end(chunk?).as_ref());
        Some(bounds_to_array(
            &bounds.collect_vec(),
            &self.column(name)?.data_type,
        ))
    }
}

impl PruningStatistics for Statistics<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, |chunk| &chunk.min)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.bounds(column, |chunk| &chunk.max)
    }

    fn num_containers(&self) -> usize {
        self.row_groups.len()
    }

    fn null_counts(&self, column: &Column) -> Option<ArrayRef> {
        let counts = self.chunks(column)?.map(|chunk| Some(chunk?.nulls));
        Some(Arc::new(counts.collect::<UInt64Array>()))
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        let counts = self.row_groups.iter().map(|group| group.rows as u64);
        Some(Arc::new(UInt64Array::from_iter_values(counts)))
    }

    fn contained(&self, _: &Column, _: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        None
    }
}
