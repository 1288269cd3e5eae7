//! Adds up a batch in 64 bits, where its groups are few and its values small.

use arrow::array::{Array, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Int32Type, Int64Type};

/// Neighbouring rows add to different copies of a subtotal, so that none waits for the one before.
const COPIES: usize = 4;
/// With fewer rows than this for each group, making and merging the copies is most of the work.
const LEAST_ROWS: usize = 4 * COPIES;
/// Rows that do not count are added and then taken back, which pays while they are no more than one in so many.
const RARE_NULLS: usize = 4;

/// Each group's sum and count of the `counted` rows. `None` if the plain way is quicker, or a sum might not fit.
pub(super) fn subtotals(
    values: &dyn Array,
    counted: Option<&NullBuffer>,
    groups: &[usize],
    group_count: usize,
) -> Option<Vec<[i64; 2]>> {
    let uncounted = counted.map_or(0, NullBuffer::null_count);
    match values.data_type() {
        _ if values.len() < (group_count * LEAST_ROWS).max(uncounted * RARE_NULLS) => None,
        DataType::Int32 => {
            let values = values.as_primitive::<Int32Type>().values();
            add_up(values, counted, groups, group_count)
        }
        DataType::Int64 => {
            let values = values.as_primitive::<Int64Type>().values();
            add_up(values, counted, groups, group_count)
        }
        _ => None,
    }
}

fn add_up<T: Copy + Into<i64>>(
    values: &[T],
    counted: Option<&NullBuffer>,
    groups: &[usize],
    group_count: usize,
) -> Option<Vec<[i64; 2]>> {
    let magnitudes = values.iter().map(|&value| value.into().unsigned_abs());
    let bound = magnitudes.fold(0, |all, one| all | one);
    i64::try_from(bound.checked_mul(values.len() as u64)?).ok()?;

    let add = |[sum, count]: [i64; 2], [more, rows]: [i64; 2]| [sum + more, count + rows];
    let mut copies = vec![[[0; 2]; COPIES]; group_count];
    let (blocks, _) = values.as_chunks::<COPIES>();
    for (values, groups) in blocks.iter().zip(groups.as_chunks::<COPIES>().0) {
        for copy in 0..COPIES {
            let subtotal = &mut copies[groups[copy]][copy];
            *subtotal = add(*subtotal, [values[copy].into(), 1]);
        }
    }
    let merged = copies
        .into_iter()
        .map(|all| all.into_iter().fold([0; 2], add));
    let mut subtotals: Vec<_> = merged.collect();
    let mut change = |row: usize, sign: i64| {
        let subtotal = &mut subtotals[groups[row]];
        *subtotal = add(*subtotal, [sign * values[row].into(), sign]);
    };
    (blocks.len() * COPIES..values.len()).for_each(|row| change(row, 1));
    if let Some(counted) = counted {
        (!counted.inner())
            .set_indices()
            .for_each(|row| change(row, -1));
    }
    Some(subtotals)
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use itertools::Itertools;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn subtotals_are_exact_or_withheld() {
        let (mut chance, mut given) = (StdRng::seed_from_u64(1), 0);
        for _ in 0..500 {
            let (rows, count) = (chance.random_range(0..200), chance.random_range(1..5));
            let most = i64::MAX >> chance.random_range(0..20);
            let values = (0..rows).map(|_| chance.random_range(!most..=most));
            let values = Int64Array::from_iter_values(values);
            let counted: NullBuffer = (0..rows).map(|_| chance.random_bool(0.9)).collect();
            let groups = (0..rows)
                .map(|_| chance.random_range(0..count))
                .collect_vec();
            let mut expected = vec![[0_i128; 2]; count];
            for row in counted.valid_indices() {
                expected[groups[row]][0] += i128::from(values.value(row));
                expected[groups[row]][1] += 1;
            }
            if let Some(found) = subtotals(&values, Some(&counted), &groups, count) {
                let found = found.iter().map(|pair| pair.map(i128::from));
                assert_eq!(found.collect_vec(), expected);
                given += 1;
            }
        }
        assert!((100..400).contains(&given), "{given}");
    }
}
