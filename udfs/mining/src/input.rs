//! The two shapes of input, and reading them into baskets of numbered items.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::error::Result;

use crate::dictionary::Dictionary;
use crate::error::refuse;
use crate::sets::{Sets, bytes_of};

/// The most baskets and items in them, together. Counts and places are 32 bits.
pub(crate) const MOST_VALUES: usize = 4_000_000_000;
/// Stands for a NULL item.
pub(crate) const NO_ITEM: u32 = u32::MAX;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(crate) struct Shape {
    /// The type of the column that names a row's basket. `None` if each row is a basket, as a list.
    pub key: Option<DataType>,
    pub item: DataType,
}

fn plain(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => plain(values),
        DataType::Null => DataType::Int64,
        other => other.clone(),
    }
}

impl Shape {
    pub fn of(function: &str, columns: &Fields) -> Result<Self> {
        use DataType::*;
        let types: Vec<_> = columns.iter().map(|column| column.data_type()).collect();
        let (key, item) = match types[..] {
            [
                List(item)
                | LargeList(item)
                | FixedSizeList(item, _)
                | ListView(item)
                | LargeListView(item),
            ] => (None, item.data_type()),
            [key, item] if !item.is_nested() => (Some(plain(key)), item),
            _ => refuse!(
                BadCall,
                "{function} takes a query with one list column, as in (SELECT items FROM baskets), or with a basket and one item a row, as in (SELECT basket_id, item FROM sales); this one gives ({})",
                itertools::join(&types, ", ")
            ),
        };
        let item = plain(item);
        if !item.is_integer() && !matches!(item, Utf8 | LargeUtf8 | Utf8View) {
            refuse!(
                BadCall,
                "{function} takes items that are integers or text, not {item}; cast them to one of those"
            );
        }
        Ok(Self { key, item })
    }
}

/// Turns batches of the input into numbers.
pub(crate) struct Reader {
    pub items: Dictionary,
    pub keys: Option<Dictionary>,
    list: DataType,
}

impl Reader {
    pub fn new(shape: &Shape) -> Result<Self> {
        Ok(Self {
            items: Dictionary::new(&shape.item)?,
            keys: shape.key.as_ref().map(Dictionary::new).transpose()?,
            list: DataType::LargeList(Arc::new(Field::new_list_field(shape.item.clone(), true))),
        })
    }

    fn number_items(&mut self, items: &ArrayRef) -> Result<Vec<u32>> {
        let mut numbers: Vec<_> = self
            .items
            .number(items)?
            .into_iter()
            .map(|number| number as u32)
            .collect();
        if let Some(nulls) = items.logical_nulls() {
            (!nulls.inner())
                .set_indices()
                .for_each(|null| numbers[null] = NO_ITEM);
        }
        Ok(numbers)
    }

    /// Calls `visit` with the row and the items of each list that is not NULL, and the count of known items.
    pub fn lists(
        &mut self,
        column: &ArrayRef,
        mut visit: impl FnMut(usize, &[u32], usize),
    ) -> Result<()> {
        let lists = cast(column, &self.list)?;
        let lists = lists.as_list::<i64>();
        let offsets = lists.value_offsets();
        let place = |row: usize| (offsets[row] - offsets[0]) as usize;
        let items = self.number_items(
            &lists
                .values()
                .slice(offsets[0] as usize, place(lists.len())),
        )?;
        for row in (0..lists.len()).filter(|&row| lists.is_valid(row)) {
            visit(row, &items[place(row)..place(row + 1)], self.items.len());
        }
        Ok(())
    }

    /// Calls `visit` with the row, the basket and the item of each row whose basket is not NULL.
    pub fn pairs(
        &mut self,
        columns: &[ArrayRef],
        mut visit: impl FnMut(usize, u32, u32),
    ) -> Result<()> {
        let items = self.number_items(&columns[1])?;
        let keys = self
            .keys
            .as_mut()
            .expect("the input is pairs")
            .number(&columns[0])?;
        let nulls = columns[0].logical_nulls();
        for row in
            (0..keys.len()).filter(|&row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)))
        {
            visit(row, keys[row] as u32, items[row]);
        }
        Ok(())
    }

    pub fn bytes(&self) -> usize {
        self.items.bytes() + self.keys.as_ref().map_or(0, Dictionary::bytes)
    }
}

/// Baskets in which no item is repeated or NULL.
#[derive(Default)]
pub(crate) struct Baskets {
    pub sets: Sets,
    /// How many have each item.
    pub counts: Vec<u32>,
    /// For each item, one more than the last basket that had it.
    last_seen: Vec<u32>,
}

impl Baskets {
    fn push(&mut self, items: &[u32], known_items: usize) {
        self.counts.resize(known_items, 0);
        self.last_seen.resize(known_items, 0);
        let basket = self.sets.len() as u32 + 1;
        self.sets.push(items.iter().copied().filter(|&item| {
            let is_new = item != NO_ITEM
                && std::mem::replace(&mut self.last_seen[item as usize], basket) != basket;
            if is_new {
                self.counts[item as usize] += 1;
            }
            is_new
        }));
    }
}

/// Gathers a whole input.
pub(crate) struct Gatherer {
    reader: Reader,
    baskets: Baskets,
    pairs: Vec<(u32, u32)>,
}

impl Gatherer {
    pub fn new(shape: &Shape) -> Result<Self> {
        Ok(Self {
            reader: Reader::new(shape)?,
            baskets: Baskets::default(),
            pairs: Vec::new(),
        })
    }

    pub fn add(&mut self, columns: &[ArrayRef]) -> Result<()> {
        match columns {
            [lists] => self
                .reader
                .lists(lists, |_, items, known| self.baskets.push(items, known))?,
            _ => self
                .reader
                .pairs(columns, |_, basket, item| self.pairs.push((basket, item)))?,
        }
        let Baskets { sets, .. } = &self.baskets;
        if sets.len() + sets.items.len() + 2 * self.pairs.len() > MOST_VALUES {
            refuse!(
                TooLarge,
                "at most {MOST_VALUES} baskets and items together can be mined; mine a sample"
            );
        }
        Ok(())
    }

    pub fn finish(mut self) -> (Baskets, Dictionary) {
        if let Some(keys) = self.reader.keys {
            let (mut sizes, mut grouped) = (vec![0; keys.len()], Sets::default());
            self.pairs
                .iter()
                .for_each(|&(basket, _)| sizes[basket as usize] += 1);
            grouped.scatter(sizes, self.pairs.into_iter());
            // Only the NULL basket has no row.
            for basket in grouped.iter().filter(|basket| !basket.is_empty()) {
                self.baskets.push(basket, self.reader.items.len());
            }
        }
        (self.baskets, self.reader.items)
    }

    /// With room for the copy that the search makes.
    pub fn bytes(&self) -> usize {
        self.reader.bytes() + 4 * self.baskets.sets.bytes() + 3 * bytes_of(&self.pairs)
    }
}
