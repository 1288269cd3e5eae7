//! How a join finds a row's partners on the other side.

use arrow::array::{Array, ArrayRef, AsArray, BinaryArray, ListArray};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Field};
use hashbrown::HashMap;
use smallvec::SmallVec;
use terrane_spatial::standing::{self, Dispatcher, Side};

use super::row_set::RowSet;
use crate::Result;
use crate::continuous::delta::{Codec, Delta, Expression};

/// What one side's key is made of. The expressions see both sides' columns.
#[derive(Default)]
pub(in crate::continuous) struct KeyColumns {
    pub geometry: Option<Expression>,
    pub distance: Option<Expression>,
    pub keywords: Option<Expression>,
    /// Values that must be equal. Beside a geometry, they are one keyword.
    pub equal: Option<(Vec<Expression>, Codec)>,
    pub null_equals_null: bool,
}

impl KeyColumns {
    /// NULL for a row that matches nothing.
    pub(super) fn keys(&self, rows: &Delta) -> Result<BinaryArray> {
        let evaluate =
            |expression: &Option<Expression>, to: &DataType| -> Result<Option<ArrayRef>> {
                Ok(rows
                    .evaluate(expression.as_slice())?
                    .pop()
                    .map(|values| cast(&values, to))
                    .transpose()?)
            };
        let equal = self.equal.as_ref().map(|(expressions, codec)| {
            let columns = rows.evaluate_keys(expressions)?;
            let nulls = columns
                .iter()
                .filter(|_| !self.null_equals_null)
                .fold(None, |all, column| {
                    NullBuffer::union(all.as_ref(), column.logical_nulls().as_ref())
                });
            let encoded = codec.encode(&columns)?;
            let key = |row| {
                nulls
                    .as_ref()
                    .is_none_or(|nulls| nulls.is_valid(row))
                    .then(|| encoded.get(row))
            };
            Result::<BinaryArray>::Ok((0..rows.len()).map(key).collect())
        });
        let Some(geometries) = evaluate(&self.geometry, &DataType::Binary)? else {
            return equal.expect("a key has values or a geometry");
        };
        let keywords = match (
            equal.transpose()?,
            evaluate(&self.keywords, &DataType::new_list(DataType::Utf8, true))?,
        ) {
            (Some(equal), _) => {
                let (item, nulls) = (
                    Field::new_list_field(DataType::Binary, true),
                    equal.nulls().cloned(),
                );
                Some(ListArray::new(
                    item.into(),
                    OffsetBuffer::from_repeated_length(1, equal.len()),
                    std::sync::Arc::new(equal),
                    nulls,
                ))
            }
            (None, words) => words
                .map(|words| cast(&words, &DataType::new_list(DataType::Binary, true)))
                .transpose()?
                .map(|words| words.as_list().clone()),
        };
        let distances = evaluate(&self.distance, &DataType::Float64)?;
        Ok(standing::keys(
            geometries.as_binary(),
            distances.as_ref().map(|all| all.as_primitive()),
            keywords.as_ref(),
        )?)
    }
}

/// The slots that have each key, and each slot's place among them.
#[derive(Default)]
pub(in crate::continuous) struct ByKey {
    slots: HashMap<Vec<u8>, SmallVec<u32, 2>>,
    places: Vec<u32>,
}

/// The most subscriptions that are remembered for one object.
const FEW_MATCHES: usize = 16;

/// For an object's slot, the slots of the subscriptions that it matches, if they are known. An object that
/// moves then needs no search at its old place.
pub(in crate::continuous) type Matches = Vec<Option<SmallVec<u32, 4>>>;

/// Sides are 0 for the left and 1 for the right.
pub(in crate::continuous) enum Index {
    Equality([ByKey; 2]),
    /// With the side of the subscriptions.
    Spatial(Box<Dispatcher>, usize, Matches),
}

fn role(side: usize, subscriptions: usize) -> Side {
    if side == subscriptions {
        Side::Subscriptions
    } else {
        Side::Objects
    }
}

impl Index {
    /// The side to add first. Subscriptions are indexed by keyword too, so they are the quicker to search.
    pub(super) fn first_side(&self) -> usize {
        if let Self::Spatial(_, subscriptions, _) = self {
            *subscriptions
        } else {
            0
        }
    }

    pub(super) fn insert(&mut self, side: usize, slots: &[u32], rows: &RowSet) {
        let own = match self {
            Self::Spatial(matcher, subscriptions, _) => {
                return matcher.insert(role(side, *subscriptions), slots, &|slot| rows.key(slot));
            }
            Self::Equality(sides) => &mut sides[side],
        };
        for &slot in slots {
            let fellows = own.slots.entry_ref(rows.key(slot)).or_default();
            own.places
                .resize(own.places.len().max(slot as usize + 1), 0);
            own.places[slot as usize] = fellows.len() as u32;
            fellows.push(slot);
        }
    }

    pub(super) fn remove(&mut self, side: usize, slots: &[u32], rows: &RowSet) {
        let own = match self {
            Self::Spatial(matcher, subscriptions, _) => {
                return matcher.remove(role(side, *subscriptions), slots, &|slot| rows.key(slot));
            }
            Self::Equality(sides) => &mut sides[side],
        };
        for &slot in slots {
            let (fellows, place) = (
                own.slots.get_mut(rows.key(slot)).expect("it was added"),
                own.places[slot as usize],
            );
            fellows.swap_remove(place as usize);
            match fellows.get(place as usize) {
                Some(&shifted) => own.places[shifted as usize] = place,
                None if fellows.is_empty() => drop(own.slots.remove(rows.key(slot))),
                None => {}
            }
        }
    }

    /// Learns from the pairs that a probe found, given the slots that its rows now have.
    pub(super) fn remember(&mut self, side: usize, slots: &[Option<u32>], pairs: &[(u32, u32)]) {
        let Self::Spatial(_, subscriptions, matches) = self else {
            return;
        };
        if side == *subscriptions {
            return pairs
                .iter()
                .for_each(|&(_, object)| matches[object as usize] = None);
        }
        for &slot in slots.iter().flatten() {
            matches.resize(matches.len().max(slot as usize + 1), None);
            matches[slot as usize] = Some(SmallVec::new());
        }
        for run in pairs.chunk_by(|a, b| a.0 == b.0) {
            if let Some(slot) = slots[run[0].0 as usize] {
                matches[slot as usize] =
                    (run.len() <= FEW_MATCHES).then(|| run.iter().map(|pair| pair.1).collect());
            }
        }
    }

    /// Places among `keys`, each with a slot of the other side. One place's pairs are together. `slots` has
    /// those of the rows that are already there.
    pub(super) fn probe(
        &mut self,
        side: usize,
        keys: &[&[u8]],
        slots: &[Option<u32>],
        other: &RowSet,
    ) -> Vec<(u32, u32)> {
        match self {
            Self::Spatial(matcher, subscriptions, matches) => {
                let (mut pairs, mut places, mut unknown) = (Vec::new(), Vec::new(), Vec::new());
                for (place, (&key, slot)) in (0..).zip(keys.iter().zip(slots)) {
                    match slot
                        .filter(|_| side != *subscriptions)
                        .and_then(|slot| matches[slot as usize].as_ref())
                    {
                        Some(known) => pairs.extend(known.iter().map(|&slot| (place, slot))),
                        None => {
                            places.push(place);
                            unknown.push(key);
                        }
                    }
                }
                let found = matcher.probe(role(side, *subscriptions), &unknown, &|slot| {
                    other.key(slot)
                });
                pairs.extend(
                    found
                        .into_iter()
                        .map(|(among, slot)| (places[among as usize], slot)),
                );
                pairs
            }
            Self::Equality(sides) => {
                let partners = |(place, key): (u32, &&[u8])| {
                    sides[1 - side]
                        .slots
                        .get(*key)
                        .into_iter()
                        .flatten()
                        .map(move |&slot| (place, slot))
                };
                (0..).zip(keys).flat_map(partners).collect()
            }
        }
    }
}
