//! OPTIMIZE and EXPLAIN OPTIMIZE.

use std::sync::Arc;

use sqlparser::ast::ObjectName;
use terrane_store::Table;

use super::Rows;
use super::dispatch::Execution;
use crate::Result;
use crate::error::refuse;
use crate::layout::advisor::Advice;
use crate::layout::setting::describe;
use crate::system::Listing;

impl Execution<'_> {
    fn named_or_all(&self, name: Option<&ObjectName>) -> Result<Vec<Arc<Table>>> {
        match name {
            Some(name) => Ok(vec![self.table(name)?]),
            None => Ok(self.transaction.snapshot().tables().cloned().collect()),
        }
    }

    pub(super) async fn optimize(&mut self, name: Option<&ObjectName>) -> Result<Rows> {
        if !self.alone {
            refuse!(InTransaction, "OPTIMIZE cannot run inside a transaction");
        }
        let (store, history) = (&self.engine.store, &self.engine.history);
        for table in self.named_or_all(name)? {
            Advice::new(&table, history).adopt(store, history).await?;
            store.optimize(table.id(), &self.trace.io).await?;
            // Flushing and compacting change the sizes that the choice was made by.
            let now = store.snapshot().table(&table.definition().name).cloned();
            if let Some(now) = now.filter(|now| now.id() == table.id()) {
                Advice::new(&now, history).adopt(store, history).await?;
                store.optimize(table.id(), &self.trace.io).await?;
            }
        }
        // The old snapshot is all that keeps the replaced files.
        self.transaction = store.begin();
        Ok(Rows::none())
    }

    pub(super) fn explain_optimize(&self, name: Option<&ObjectName>) -> Result<Rows> {
        let mut rows = Vec::new();
        for table in self.named_or_all(name)? {
            let advice = Advice::new(&table, &self.engine.history);
            for (stage, groups) in [("before", &advice.current), ("after", &advice.chosen)] {
                let cost = advice.workload.cost(groups) / f64::from(1 << 20);
                let layout = describe(groups, table.definition());
                rows.push((table.definition().name.clone(), stage, cost, layout));
            }
        }
        let listing = Listing::of(&rows)
            .text("table_name", |row| &row.0)
            .text("stage", |row| row.1)
            .float("cost_mib", |row| (row.2 * 100.0).round() / 100.0)
            .text("layout", |row| &row.3);
        Ok(listing.finish().into())
    }
}
