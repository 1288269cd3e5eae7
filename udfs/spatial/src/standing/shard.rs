//! One worker's share of a standing join's subscriptions, and the letters through which it is kept and asked.
//!
//! A letter has changes to the subscriptions, and then objects to match. Letters are numbered, so a shard that
//! has missed one, or is new, says so and never answers from the wrong subscriptions.

use itertools::Itertools;

use super::{MatchRule, Matcher, Side};

/// In place of the length of a subscription's key.
const REMOVAL: u32 = u32::MAX;

fn put(bytes: &mut Vec<u8>, number: u32) {
    bytes.extend_from_slice(&number.to_le_bytes());
}

fn put_bytes(bytes: &mut Vec<u8>, part: &[u8]) {
    put(bytes, part.len() as u32);
    bytes.extend_from_slice(part);
}

fn take(bytes: &mut &[u8]) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.split_off(..4)?.first_chunk()?))
}

fn take_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take(bytes)?;
    bytes.split_off(..length as usize)
}

/// The writer of one shard's letters.
#[derive(Debug, Default)]
pub struct Outbox {
    /// How often the shard has been begun again, and the letters since.
    number: [u32; 2],
    changes: Vec<u8>,
    objects: Vec<u8>,
}

impl Outbox {
    /// Gives the shard a subscription, in a slot that it has none in.
    pub fn add(&mut self, slot: u32, key: &[u8]) {
        put(&mut self.changes, slot);
        put_bytes(&mut self.changes, key);
    }

    /// Takes back one that was added.
    pub fn remove(&mut self, slot: u32) {
        put(&mut self.changes, slot);
        put(&mut self.changes, REMOVAL);
    }

    /// Asks which subscriptions an object matches, once all the changes are made.
    pub fn ask(&mut self, key: &[u8]) {
        put_bytes(&mut self.objects, key);
    }

    /// The bytes that wait.
    pub fn waiting(&self) -> usize {
        self.changes.len() + self.objects.len()
    }

    /// Forgets all that the shard was told. The next letter replaces it with an empty one.
    pub fn begin_again(&mut self) {
        *self = Self {
            number: [self.number[0] + 1, 0],
            ..Self::default()
        };
    }

    /// The next letter.
    pub fn seal(&mut self, rule: MatchRule) -> Vec<u8> {
        let mut letter = Vec::with_capacity(self.waiting() + 128);
        self.number.iter().for_each(|&part| put(&mut letter, part));
        let rule =
            (self.number[1] == 0).then(|| serde_json::to_vec(&rule).expect("it is plain data"));
        put_bytes(&mut letter, &rule.unwrap_or_default());
        put_bytes(&mut letter, &std::mem::take(&mut self.changes));
        letter.append(&mut self.objects);
        self.number[1] = self.number[1].checked_add(1).unwrap_or(1);
        letter
    }
}

/// A shard's answer for one object.
#[derive(Debug)]
pub struct Reply<'a> {
    /// The subscriptions whose boxes hold it under one of its keywords, all of which were looked at.
    pub examined: u32,
    matches: &'a [u8],
}

impl<'a> Reply<'a> {
    /// Those of an answer, in the order asked.
    pub fn all_of(mut answer: &'a [u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            Some(Self {
                examined: take(&mut answer)?,
                matches: take_bytes(&mut answer)?,
            })
        })
    }

    /// The slots of the subscriptions that it matches.
    pub fn matches(&self) -> impl Iterator<Item = u32> + use<'a> {
        self.matches
            .as_chunks()
            .0
            .iter()
            .map(|slot| u32::from_le_bytes(*slot))
    }
}

/// The subscriptions that one worker holds.
pub struct Shard {
    cores: usize,
    /// The next letter's number, and the index, once a first letter has come.
    begun: Option<([u32; 2], Matcher)>,
    /// The sender's slots are among all workers' subscriptions, so the shard has dense ones of its own.
    own_slots: hashbrown::HashMap<u32, u32>,
    held: Vec<(u32, Box<[u8]>)>,
    vacant: Vec<u32>,
    objects: u64,
    examined: u64,
}

impl Shard {
    /// With no subscriptions.
    pub fn new(cores: usize) -> Self {
        Self {
            cores,
            begun: None,
            own_slots: Default::default(),
            held: Vec::new(),
            vacant: Vec::new(),
            objects: 0,
            examined: 0,
        }
    }

    /// How many subscriptions it holds.
    pub fn subscriptions(&self) -> usize {
        self.own_slots.len()
    }

    /// The objects that it has been asked about since this was last called, and the subscriptions examined for them.
    pub fn take_work(&mut self) -> [u64; 2] {
        [&mut self.objects, &mut self.examined].map(std::mem::take)
    }

    /// `None` if the letter is not the next, or not whole.
    pub fn answer(&mut self, mut letter: &[u8]) -> Option<Vec<u8>> {
        let (number, rule) = (
            [take(&mut letter)?, take(&mut letter)?],
            take_bytes(&mut letter)?,
        );
        if number[1] == 0 {
            let matcher = Matcher::new(serde_json::from_slice(rule).ok()?, self.cores);
            *self = Self {
                begun: Some((number, matcher)),
                ..Self::new(self.cores)
            };
        }
        // It is put back only if all goes well.
        let (_, mut matcher) = self.begun.take().filter(|(next, _)| *next == number)?;
        self.change(&mut matcher, take_bytes(&mut letter)?)?;
        let objects = std::iter::from_fn(|| take_bytes(&mut letter)).collect_vec();
        let (pairs, examined) =
            matcher.search(Side::Objects, &objects, &|slot| &self.held[slot as usize].1);
        let (mut answer, mut rest) = (
            Vec::with_capacity(8 * objects.len() + 4 * pairs.len()),
            &pairs[..],
        );
        for (place, &examined) in (0..).zip(&examined) {
            let own = rest.split_off(..rest.iter().take_while(|pair| pair.0 == place).count())?;
            put(&mut answer, examined);
            put(&mut answer, 4 * own.len() as u32);
            own.iter()
                .for_each(|&(_, slot)| put(&mut answer, self.held[slot as usize].0));
            self.examined += u64::from(examined);
        }
        self.objects += objects.len() as u64;
        self.begun = Some(([number[0], number[1].checked_add(1).unwrap_or(1)], matcher));
        Some(answer)
    }

    /// A run of additions or of removals goes to the index at once.
    fn change(&mut self, matcher: &mut Matcher, mut changes: &[u8]) -> Option<()> {
        let is_removal = |changes: &[u8]| {
            changes
                .get(4..8)
                .map(|length| length == REMOVAL.to_le_bytes())
        };
        while let Some(removes) = is_removal(changes) {
            let mut slots = Vec::new();
            while is_removal(changes) == Some(removes) {
                let known_as = take(&mut changes)?;
                slots.push(match removes {
                    true => take(&mut changes).and_then(|_| self.own_slots.remove(&known_as))?,
                    false => self.hold(known_as, take_bytes(&mut changes)?),
                });
            }
            let key_of = |slot: u32| &*self.held[slot as usize].1;
            if removes {
                matcher.remove(Side::Subscriptions, &slots, &key_of);
                slots
                    .iter()
                    .for_each(|&slot| self.held[slot as usize].1 = Box::default());
                self.vacant.extend(slots);
            } else {
                matcher.insert(Side::Subscriptions, &slots, &key_of);
            }
        }
        Some(())
    }

    fn hold(&mut self, known_as: u32, key: &[u8]) -> u32 {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.held.push(Default::default());
            self.held.len() as u32 - 1
        });
        self.held[slot as usize] = (known_as, key.into());
        self.own_slots.insert(known_as, slot);
        slot
    }
}
