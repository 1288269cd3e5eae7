//! `frequent_itemsets` and `association_rules` over baskets that come and go.

use parking_lot::Mutex;
use terrane_mining::Window;

use super::{Node, Operator};
use crate::Result;
use crate::continuous::delta::{Delta, unread_column};

pub(in crate::continuous) struct SlidingMiner {
    pub input: Node,
    /// Locked only to be `Sync`.
    pub window: Mutex<Window>,
    /// The window gives the columns that are read.
    pub is_read: Vec<bool>,
}

impl Operator for SlidingMiner {
    fn step(&mut self, tables: &mut [Delta]) -> Result<Delta> {
        let input = self.input.step(tables)?;
        if input.is_empty() {
            return Ok(input);
        }
        let changes = self
            .window
            .get_mut()
            .slide(&input.columns, &input.weights)?;
        let parts = changes.into_iter().zip([-1, 1]).map(|(rows, weight)| {
            let mut given = rows.columns.into_iter();
            let columns = self.is_read.iter().map(|is_read| {
                is_read
                    .then(|| given.next())
                    .flatten()
                    .unwrap_or_else(|| unread_column(rows.len))
            });
            Delta {
                columns: columns.collect(),
                weights: vec![weight; rows.len],
            }
        });
        Delta::concat(parts.collect())
    }
}
