//! Itemsets and rules as Arrow columns.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array, Int32Array, Int64Array, ListArray, UInt32Array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{sort_to_indices, take};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;

use crate::counted::Rules;
use crate::error::{FEWER_ITEMSETS, refuse};
use crate::question::share;
use crate::sets::{Itemsets, Sets};

pub(crate) fn schema(is_rules: bool, item: &DataType) -> Schema {
    use DataType::{Float64, Int32, Int64};
    let list = || DataType::new_list(item.clone(), true);
    let columns = match is_rules {
        true => vec![
            ("antecedent", list()),
            ("consequent", list()),
            ("count", Int64),
            ("support", Float64),
            ("confidence", Float64),
            ("lift", Float64),
        ],
        false => vec![
            ("items", list()),
            ("size", Int32),
            ("count", Int64),
            ("support", Float64),
        ],
    };
    Schema::new(
        columns
            .into_iter()
            .map(|(name, data_type)| Field::new(name, data_type, false))
            .collect::<Vec<_>>(),
    )
}

/// What the numbers in itemsets stand for.
pub(crate) struct Legend {
    /// The frequent items, in order.
    values: ArrayRef,
    /// For each number of a frequent item, its place in `values`.
    places: Vec<u32>,
    /// The count of each of `values`.
    counts: Vec<u32>,
    pub baskets: u32,
}

impl Legend {
    /// `numbers` and `counts` go with `values`.
    pub fn new(values: &ArrayRef, numbers: &[u32], counts: &[u32], baskets: u32) -> Result<Self> {
        let order = sort_to_indices(values, None, None)?;
        let mut places = vec![0; numbers.iter().max().map_or(0, |&last| last as usize + 1)];
        order
            .values()
            .iter()
            .zip(0..)
            .for_each(|(&value, place)| places[numbers[value as usize] as usize] = place);
        let counts = order
            .values()
            .iter()
            .map(|&value| counts[value as usize])
            .collect();
        Ok(Self {
            values: take(values, &order, None)?,
            places,
            counts,
            baskets,
        })
    }

    fn lists(&self, mut sets: Sets) -> Result<ArrayRef> {
        if i32::try_from(sets.items.len()).is_err() {
            refuse!(
                TooLarge,
                "the itemsets are too many and too long for one batch; {FEWER_ITEMSETS}"
            );
        }
        sets.items
            .iter_mut()
            .for_each(|item| *item = self.places[*item as usize]);
        sets.sort_each();
        let offsets = OffsetBuffer::from_lengths(sets.iter().map(<[u32]>::len));
        let values = take(&self.values, &UInt32Array::from(sets.items), None)?;
        let field = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        Ok(Arc::new(ListArray::try_new(field, offsets, values, None)?))
    }

    fn count_or_support(&self, counts: &[u32], is_support: bool) -> ArrayRef {
        match is_support {
            true => floats(counts.iter().map(|&count| share(count, self.baskets))),
            false => Arc::new(Int64Array::from_iter_values(
                counts.iter().map(|&count| count.into()),
            )),
        }
    }

    /// The columns at these places of the schema, none of them twice.
    pub fn itemsets(&self, mut itemsets: Itemsets, columns: &[usize]) -> Result<Vec<ArrayRef>> {
        let column = |&place: &usize| match place {
            0 => self.lists(std::mem::take(&mut itemsets.sets)),
            1 => Ok(Arc::new(Int32Array::from(std::mem::take(&mut itemsets.sizes))) as _),
            _ => Ok(self.count_or_support(&itemsets.counts, place == 3)),
        };
        columns.iter().map(column).collect()
    }

    pub fn rules(&self, mut rules: Rules, columns: &[usize]) -> Result<Vec<ArrayRef>> {
        let counts = &rules.antecedents.counts;
        let confidences = || {
            counts
                .iter()
                .zip(&rules.antecedent_counts)
                .map(|(&both, &antecedent)| share(both, antecedent))
        };
        let support = |item: u32| {
            share(
                self.counts[self.places[item as usize] as usize],
                self.baskets,
            )
        };
        let column = |&place: &usize| match place {
            0 => self.lists(std::mem::take(&mut rules.antecedents.sets)),
            1 => {
                let mut sets = Sets::default();
                rules.consequents.iter().for_each(|&item| sets.push([item]));
                self.lists(sets)
            }
            2 | 3 => Ok(self.count_or_support(counts, place == 3)),
            4 => Ok(floats(confidences())),
            _ => Ok(floats(
                confidences()
                    .zip(&rules.consequents)
                    .map(|(confidence, &item)| confidence / support(item)),
            )),
        };
        columns.iter().map(column).collect()
    }
}

fn floats(values: impl Iterator<Item = f64>) -> ArrayRef {
    Arc::new(Float64Array::from_iter_values(values))
}
