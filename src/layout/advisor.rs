//! Decides when a table takes a new layout. The store then moves it, a segment at a time.

use std::sync::Arc;

use terrane_store::{Layout, Store, Table};

use super::{Groups, Workload, choose, setting};
use crate::Result;
use crate::history::{Access, History, Window, window_length};

/// Unasked, a layout changes only for one that is at least this much cheaper.
const WORTH_MOVING: f64 = 0.10;

/// The layout that suits a table's window, beside the one that it has.
pub(crate) struct Advice {
    table: Arc<Table>,
    window: Window,
    pub workload: Workload,
    pub current: Groups,
    pub chosen: Groups,
}

impl Advice {
    pub fn new(table: &Arc<Table>, history: &History) -> Self {
        let window = history.read().windows.get(&table.id()).cloned();
        let window = window.unwrap_or_default();
        let workload = Workload::of(table, latest(&window, window_length(table) as u64));
        let current = setting::places(table);
        // With no statements to go by, the only cost is that of having files, which says nothing.
        let chosen = match table.layout().fixed || workload.patterns.is_empty() {
            true => current.clone(),
            false => choose(&workload, &current),
        };
        Self {
            table: table.clone(),
            window,
            workload,
            current,
            chosen,
        }
    }

    fn layout(&self) -> Layout {
        let columns = &self.table.definition().columns;
        let ids = |group: &Vec<usize>| group.iter().map(|&place| columns[place].id).collect();
        Layout {
            groups: self.chosen.iter().map(ids).collect(),
            fixed: false,
        }
    }

    /// What the chosen layout would have saved the latest `count` statements.
    fn saving(&self, count: u64) -> f64 {
        let count = count.min(window_length(&self.table) as u64);
        let workload = Workload::of(&self.table, latest(&self.window, count));
        workload.cost(&self.current) - workload.cost(&self.chosen)
    }

    /// Makes the chosen layout the table's, if it differs.
    pub async fn adopt(&self, store: &Store, history: &History) -> Result<()> {
        let mut transaction = store.begin();
        let now = transaction.snapshot().table(&self.table.definition().name);
        let unchanged = now
            .is_some_and(|now| now.id() == self.table.id() && now.layout() == self.table.layout());
        if self.chosen != self.current && unchanged {
            transaction.set_layout(self.table.id(), self.layout())?;
            match transaction.commit().await {
                // Someone else has just set it, and their choice stands.
                Err(terrane_store::Error::Conflict { .. }) => return Ok(()),
                committed => committed?,
            }
            if let Some(window) = history.edit().windows.get_mut(&self.table.id()) {
                (window.rearranged_at, window.waste) = (window.total, 0.0);
            }
        }
        Ok(())
    }

    /// The rent-or-buy rule: move once staying has wasted what moving costs. No more is then spent on
    /// moves than was lost without them, so a workload that flips back and forth cannot cause thrashing.
    fn pays(&self, history: &History) -> bool {
        let window = &self.window;
        let (before, after) = (
            self.workload.cost(&self.current),
            self.workload.cost(&self.chosen),
        );
        let much_cheaper = after <= before * (1.0 - WORTH_MOVING) && self.chosen != self.current;

        let (length, since) = (
            window.statements.len() as u64,
            window.total - window.rearranged_at,
        );
        let forgotten = since
            .saturating_sub(length)
            .min(window.total - window.examined_at);
        let waste = match much_cheaper {
            true => window.waste + (before - after) / length as f64 * forgotten as f64,
            false => 0.0,
        };
        if let Some(kept) = history.edit().windows.get_mut(&self.table.id()) {
            (kept.examined_at, kept.waste) = (window.total, waste);
        }
        let files = self.table.files_to_write(&self.layout());
        let moving = self
            .workload
            .rewrite_cost(files.len() as f64, files.iter().sum::<u64>() as f64);
        much_cheaper && waste + self.saving(since) >= moving
    }
}

fn latest(window: &Window, count: u64) -> impl Iterator<Item = &Arc<[Access]>> {
    window.statements.iter().rev().take(count as usize)
}

/// Looks at each table that has had a tenth of a window of statements since the last look, or with
/// `eager`, any at all. Changes the layouts for which that pays.
pub(crate) async fn review(store: &Store, history: &History, eager: bool) -> Result<()> {
    let snapshot = store.snapshot();
    for table in snapshot.tables().filter(|table| !table.layout().fixed) {
        let enough = if eager {
            1
        } else {
            window_length(table).div_ceil(10) as u64
        };
        let due = (history.read().windows.get(&table.id()))
            .is_some_and(|window| window.total - window.examined_at >= enough);
        if due && store.is_writer() {
            let advice = Advice::new(table, history);
            if advice.pays(history) {
                advice.adopt(store, history).await?;
            }
        }
    }
    Ok(())
}
