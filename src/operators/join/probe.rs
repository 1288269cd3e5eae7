//! Matches one batch of a join's second side.

use std::sync::atomic::Ordering::Relaxed;

use arrow::array::AsArray;
use arrow::buffer::BooleanBuffer;
use datafusion::common::JoinType::*;
use datafusion::error::Result;
use datafusion::logical_expr::Operator::IsNotDistinctFrom;
use datafusion::physical_expr_common::datum::apply_cmp;

use super::table::{JoinTable, with_marks};
use super::{JoinRules, NullKeys};
use crate::lazy::{BATCH_ROWS, LazyBatch, Picks};
use crate::operators::keys::MISSING;

/// Rows of the table, and those of the batch that they go with, unless that is each in turn.
struct Pairs(Picks, Option<Picks>);

impl Pairs {
    fn picked(self, picks: &Picks) -> Self {
        let of = |rows: Picks| picks.iter().map(|&pair| rows[pair as usize]).collect();
        Self(of(self.0), Some(self.1.map_or(picks.clone(), of)))
    }

    fn second_of(&self, batch: &LazyBatch) -> LazyBatch {
        self.1
            .as_ref()
            .map_or_else(|| batch.clone(), |rows| batch.picked(rows))
    }
}

pub(super) struct Probe<'a> {
    rules: &'a JoinRules,
    table: &'a JoinTable,
    batch: LazyBatch,
    hashed: LazyBatch,
    /// Of each row's key.
    numbers: Vec<u32>,
    /// The next row to pair, and how many of its matches are done.
    next: (usize, usize),
    /// Empty unless the result depends on which of the batch's rows have matched.
    matched: Vec<bool>,
    /// Whether no other table is still to be tried for these rows.
    is_last: bool,
}

impl JoinRules {
    pub(super) fn shown(&self, joined: LazyBatch) -> LazyBatch {
        match &self.output {
            Some(places) => joined.projected(places),
            None => joined,
        }
    }
}

impl<'a> Probe<'a> {
    pub fn new(rules: &'a JoinRules, table: &'a JoinTable, mut batch: LazyBatch) -> Result<Self> {
        let mut keys = rules.keys_of(1, &mut batch)?;
        let mut numbers = table.keys.find(&mut keys.integers, batch.rows);
        let nulls = keys.nulls().filter(|_| rules.null_keys != NullKeys::Null);
        if let Some(nulls) = &nulls {
            (!nulls.inner())
                .set_indices()
                .for_each(|row| numbers[row] = MISSING);
        }
        if rules.null_keys == NullKeys::Unknown {
            table.has_met_row.store(true, Relaxed);
            table.has_met_null.fetch_or(nulls.is_some(), Relaxed);
        }
        let tracked = if matches!(rules.kind, Right | Full | RightSemi | RightAnti | RightMark) {
            batch.rows
        } else {
            0
        };
        let mut probe = Self {
            rules,
            table,
            batch,
            hashed: keys.hashed,
            numbers,
            next: (0, 0),
            matched: vec![false; tracked],
            is_last: true,
        };
        if !probe.gives_pairs() && probe.hashed.columns.is_empty() && rules.condition.0.is_empty() {
            probe.mark_by_keys();
        }
        Ok(probe)
    }

    /// Goes on from the tables that were tried before, which matched these rows.
    pub fn resume(&mut self, earlier: Vec<bool>, is_last: bool) {
        let rows = self.matched.iter_mut().zip(earlier);
        rows.for_each(|(matched, earlier)| *matched |= earlier);
        self.is_last = is_last;
    }

    pub fn into_matched(self) -> Vec<bool> {
        self.matched
    }

    fn gives_pairs(&self) -> bool {
        matches!(self.rules.kind, Inner | Left | Right | Full)
    }

    /// Where equal numbers are a match, and only whether there is one counts, no pairs are needed.
    fn mark_by_keys(&mut self) {
        self.matched
            .iter_mut()
            .zip(&self.numbers)
            .for_each(|(matched, &number)| *matched = number != MISSING);
        let found = self.numbers.iter().filter(|&&number| number != MISSING);
        match &self.table.lists {
            _ if self.table.matched.is_empty() => {}
            None => found.for_each(|&row| self.table.mark(row)),
            Some((starts, rows)) => {
                for &number in found {
                    let rows = &rows
                        [starts[number as usize] as usize..starts[number as usize + 1] as usize];
                    if !self.table.matched[rows[0] as usize].load(Relaxed) {
                        rows.iter().for_each(|&row| self.table.mark(row));
                    }
                }
            }
        }
        self.next.0 = self.batch.rows;
    }

    /// The next rows with equal numbers.
    fn pairs(&mut self) -> Pairs {
        let Some((starts, rows)) = &self.table.lists else {
            let mut firsts = std::mem::take(&mut self.numbers);
            self.next.0 = self.batch.rows;
            if !firsts.contains(&MISSING) {
                return Pairs(firsts.into(), None);
            }
            let (mut seconds, mut kept) = (vec![0; firsts.len()], 0);
            for row in 0..firsts.len() {
                // Reading it back from its new place would make each step wait for the last one's store.
                let first = firsts[row];
                (firsts[kept], seconds[kept]) = (first, row as u32);
                kept += usize::from(first != MISSING);
            }
            firsts.truncate(kept);
            seconds.truncate(kept);
            return Pairs(firsts.into(), Some(seconds.into()));
        };
        let (mut firsts, mut seconds) = (
            Vec::with_capacity(BATCH_ROWS),
            Vec::with_capacity(BATCH_ROWS),
        );
        let (mut row, mut done) = self.next;
        let needs_one = matches!(self.rules.kind, RightSemi | RightAnti | RightMark);
        while row < self.batch.rows && firsts.len() < BATCH_ROWS {
            let number = self.numbers[row];
            if number != MISSING && !(needs_one && self.matched[row]) {
                let left = &rows
                    [starts[number as usize] as usize + done..starts[number as usize + 1] as usize];
                let taken = left.len().min(BATCH_ROWS - firsts.len());
                for &first in &left[..taken] {
                    firsts.push(first);
                    seconds.push(row as u32);
                }
                if taken < left.len() {
                    done += taken;
                    break;
                }
            }
            (row, done) = (row + 1, 0);
        }
        self.next = (row, done);
        Pairs(firsts.into(), Some(seconds.into()))
    }

    /// Without the pairs whose hashes are equal by chance.
    fn verified(&self, pairs: Pairs) -> Result<Pairs> {
        if self.hashed.columns.is_empty() {
            return Ok(pairs);
        }
        let (first, second) = (
            self.table.hashed.picked(&pairs.0),
            pairs.second_of(&self.hashed),
        );
        let mut equal = BooleanBuffer::new_set(first.rows);
        for (a, b) in first.columns.iter().zip(&second.columns) {
            let same = apply_cmp(
                IsNotDistinctFrom,
                &a.gathered()?.into(),
                &b.gathered()?.into(),
            )?;
            equal = &equal & same.into_array(first.rows)?.as_boolean().values();
        }
        Ok(match equal.count_set_bits() == first.rows {
            true => pairs,
            false => pairs.picked(&equal.set_indices_u32().collect()),
        })
    }

    fn joined(&self, pairs: &Pairs) -> LazyBatch {
        let mut joined = self.table.rows.picked(&pairs.0);
        joined.columns.extend(pairs.second_of(&self.batch).columns);
        joined
    }

    /// Some of the result, which may be no rows.
    pub fn next(&mut self) -> Result<Option<LazyBatch>> {
        if self.next.0 == self.batch.rows {
            let rest = self.is_last.then(|| self.rest()).flatten();
            return Ok(rest.map(|rest| self.rules.shown(rest)));
        }
        let pairs = self.pairs();
        let mut pairs = self.verified(pairs)?;
        let (joined, passing) = self.rules.condition.apply(self.joined(&pairs))?;
        if self.rules.kind != Inner {
            pairs = passing
                .into_iter()
                .fold(pairs, |pairs, passing| pairs.picked(&passing));
            if !self.table.matched.is_empty() {
                pairs.0.iter().for_each(|&row| self.table.mark(row));
            }
            match &pairs.1 {
                Some(rows) if !self.matched.is_empty() => rows
                    .iter()
                    .for_each(|&row| self.matched[row as usize] = true),
                _ => self.matched.fill(true),
            }
        }
        Ok(Some(if self.gives_pairs() {
            self.rules.shown(joined)
        } else {
            LazyBatch::default()
        }))
    }

    /// What the batch adds to the result once all its pairs have been tried.
    fn rest(&mut self) -> Option<LazyBatch> {
        let matched =
            Some(std::mem::take(&mut self.matched)).filter(|matched| !matched.is_empty())?;
        let wanted = matches!(self.rules.kind, RightSemi | RightMark);
        let rows = BooleanBuffer::collect_bool(matched.len(), |row| matched[row] == wanted);
        let batch = std::mem::take(&mut self.batch);
        self.next.0 = 0;
        if self.rules.kind == RightMark {
            return Some(with_marks(batch, rows));
        }
        let rest = batch.keeping(rows.set_indices_u32().collect());
        if !self.gives_pairs() {
            return Some(rest);
        }
        let mut padded = self
            .table
            .rows
            .picked(&vec![self.table.len as u32; rest.rows].into());
        padded.columns.extend(rest.columns);
        Some(padded)
    }
}
