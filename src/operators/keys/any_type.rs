//! Numbers the distinct rows of columns of any type, by turning them into integers.
//!
//! Columns that a join fetched from one table count as one: their values are hashed once for each row of that
//! table, and after that its position gives their number.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;
use datafusion::logical_expr::EmitTo;
use datafusion::physical_plan::aggregates::group_values::{GroupValues, new_group_values};
use datafusion::physical_plan::aggregates::order::GroupOrdering;
use itertools::Itertools;

use super::IntegerKeys;
use super::examples::Examples;
use super::short_texts::ShortTexts;
use crate::lazy::{Integers, LazyBatch, LazyColumn, Picks, is_integral};

/// The tables whose rows are remembered. A union may bring several in turn.
const MOST_MEMOS: usize = 8;

/// Numbers the distinct values of some columns together.
struct Tuples {
    places: Vec<usize>,
    values: Distinct,
    short_texts: Option<ShortTexts>,
    /// For a table, one more than the number of each row that has been met.
    memos: Vec<(Vec<ArrayRef>, Vec<u32>)>,
}

fn interned(values: &mut dyn GroupValues, batch: &LazyBatch) -> Result<Vec<usize>> {
    let (arrays, mut numbers): (Vec<_>, _) = (
        batch
            .columns
            .iter()
            .map(LazyColumn::gathered)
            .try_collect()?,
        Vec::new(),
    );
    values.intern(&arrays, &mut numbers)?;
    Ok(numbers)
}

/// The distinct values, which are copied only once examples no longer do.
struct Distinct {
    examples: Option<Examples>,
    values: Box<dyn GroupValues>,
    /// DataFusion numbers a batch's new values in any order. This turns its numbers for the examples into theirs.
    earlier: Vec<usize>,
}

impl Distinct {
    fn number(&mut self, batch: &LazyBatch) -> Result<Vec<usize>> {
        if let Some(numbers) = self
            .examples
            .as_mut()
            .map(|examples| examples.number(batch))
            .transpose()?
            .flatten()
        {
            return Ok(numbers);
        }
        if let Some(examples) = self.examples.take() {
            let given: Vec<_> = examples
                .into_batch()
                .slices()
                .map(|rows| interned(&mut *self.values, &rows))
                .flatten_ok()
                .try_collect()?;
            self.earlier = inverse(&given);
        }
        Ok(interned(&mut *self.values, batch)?
            .into_iter()
            .map(|number| *self.earlier.get(number).unwrap_or(&number))
            .collect())
    }

    fn bytes(&self) -> usize {
        self.values.size()
            + 8 * self.earlier.len()
            + self.examples.as_ref().map_or(0, Examples::bytes)
    }

    /// The values that have these numbers.
    fn into_batch(mut self, numbers: &[i64]) -> Result<LazyBatch> {
        let places = inverse(&self.earlier);
        let picks = numbers
            .iter()
            .map(|&number| *places.get(number as usize).unwrap_or(&(number as usize)) as u32)
            .collect();
        let all = match self.examples {
            Some(examples) => examples.into_batch(),
            None => LazyBatch::of(self.values.len(), self.values.emit(EmitTo::All)?).into_lasting(),
        };
        Ok(all.picked(&picks))
    }
}

fn inverse(permutation: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; permutation.len()];
    permutation
        .iter()
        .enumerate()
        .for_each(|(from, &to)| inverse[to] = from);
    inverse
}

impl Tuples {
    fn new(places: Vec<usize>, types: &[DataType], example: &LazyBatch) -> Result<Self> {
        let fields = places
            .iter()
            .map(|&place| Field::new("", types[place].clone(), true));
        let values = new_group_values(
            Arc::new(Schema::new(fields.collect_vec())),
            &GroupOrdering::None,
        )?;
        Ok(Self {
            values: Distinct {
                examples: Examples::new(&example.projected(&places)),
                values,
                earlier: Vec::new(),
            },
            short_texts: places
                .iter()
                .exactly_one()
                .ok()
                .and_then(|&place| ShortTexts::new(&example.columns[place])),
            places,
            memos: Vec::new(),
        })
    }

    fn number(&mut self, batch: &LazyBatch) -> Result<Vec<i64>> {
        let batch = batch.projected(&self.places);
        let Some((arrays, picks)) = batch.common_source() else {
            if let Some(texts) = &mut self.short_texts {
                return texts.number(&batch.columns[0], |rows| {
                    self.values.number(&batch.picked(rows))
                });
            }
            return Ok(self
                .values
                .number(&batch)?
                .into_iter()
                .map(|number| number as i64)
                .collect());
        };
        let known = self
            .memos
            .iter()
            .position(|(known, _)| known.iter().zip(&arrays).all(|(a, b)| Arc::ptr_eq(a, b)));
        let place = known.unwrap_or_else(|| {
            self.memos.truncate(MOST_MEMOS - 1);
            let rows = arrays.iter().map(|array| array.len()).min().unwrap_or(0);
            self.memos
                .insert(0, (arrays.into_iter().cloned().collect(), vec![0; rows]));
            0
        });
        let (memo, mut new) = (&mut self.memos[place].1[..], Vec::new());
        for (position, &row) in (0..).zip(picks) {
            if memo[row as usize] == 0 {
                memo[row as usize] = u32::MAX;
                new.push(position);
            }
        }
        if !new.is_empty() {
            let new = Picks::from(new);
            for (&position, number) in new.iter().zip(self.values.number(&batch.picked(&new))?) {
                memo[picks[position as usize] as usize] = number as u32 + 1;
            }
        }
        Ok(picks
            .iter()
            .map(|&row| i64::from(memo[row as usize]) - 1)
            .collect())
    }
}

enum Part {
    Integer(usize),
    Tuples(Box<Tuples>),
}

pub(in crate::operators) struct Keys {
    types: Vec<DataType>,
    parts: Vec<Part>,
    table: IntegerKeys,
}

impl Keys {
    /// `example` tells which columns come together. Any other batch with their types is right too.
    pub fn new(example: &LazyBatch) -> Result<Self> {
        let types = example
            .columns
            .iter()
            .map(|column| column.data_type().clone())
            .collect_vec();
        let (mut fetched, mut loose) = (Vec::<(&Picks, Vec<usize>)>::new(), Vec::new());
        for (place, column) in example.columns.iter().enumerate() {
            match column.source() {
                None => loose.push(place),
                Some((_, picks)) => match fetched.iter_mut().find(|(known, _)| known.ptr_eq(picks))
                {
                    Some((_, places)) => places.push(place),
                    None => fetched.push((picks, vec![place])),
                },
            }
        }
        let (integers, others): (Vec<_>, Vec<_>) = loose
            .into_iter()
            .partition(|&place| is_integral(&types[place]));
        let mut parts = integers.into_iter().map(Part::Integer).collect_vec();
        let (short, others): (Vec<_>, Vec<_>) = others
            .into_iter()
            .partition(|&place| ShortTexts::new(&example.columns[place]).is_some());
        for places in fetched
            .into_iter()
            .map(|(_, places)| places)
            .chain(short.into_iter().map(|place| vec![place]))
            .chain([others])
        {
            match places[..] {
                [] => {}
                [place] if is_integral(&types[place]) => parts.push(Part::Integer(place)),
                _ => parts.push(Part::Tuples(Tuples::new(places, &types, example)?.into())),
            }
        }
        Ok(Self {
            table: IntegerKeys::new(parts.len()),
            types,
            parts,
        })
    }

    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn bytes(&self) -> usize {
        let own = |part: &Part| match part {
            Part::Integer(_) => 0,
            Part::Tuples(tuples) => {
                tuples.values.bytes()
                    + tuples
                        .memos
                        .iter()
                        .map(|(_, memo)| 4 * memo.len())
                        .sum::<usize>()
            }
        };
        self.table.bytes() + self.parts.iter().map(own).sum::<usize>()
    }

    /// The number of each row's key, which is added if it is new.
    pub fn number(&mut self, batch: &LazyBatch) -> Result<Vec<u32>> {
        let columns = self.parts.iter_mut().map(|part| match part {
            Part::Integer(place) => Ok(batch.columns[*place].integers()),
            Part::Tuples(tuples) => Ok(Integers {
                values: tuples.number(batch)?,
                nulls: None,
            }),
        });
        self.table
            .number(&mut columns.collect::<Result<Vec<_>>>()?, batch.rows)
    }

    /// All the keys, in order of number.
    pub fn into_batch(self) -> Result<LazyBatch> {
        let mut columns = vec![None; self.types.len()];
        for (lane, part) in self.parts.into_iter().enumerate() {
            let integers = self.table.column(lane);
            match part {
                Part::Integer(place) => {
                    columns[place] = Some(integers.into_array(&self.types[place])?.into())
                }
                Part::Tuples(tuples) => {
                    for (place, column) in tuples
                        .places
                        .into_iter()
                        .zip(tuples.values.into_batch(&integers.values)?.columns)
                    {
                        columns[place] = Some(column);
                    }
                }
            }
        }
        Ok(LazyBatch {
            rows: self.table.len(),
            columns: columns.into_iter().flatten().collect(),
        })
    }
}
