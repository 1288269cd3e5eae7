//! Refuses a schema change that would break a view or a continuous query.

use std::collections::BTreeSet;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::logical_expr::LogicalPlan;
use terrane_store::{ColumnId, Definition, TableId, Transaction, View};

use crate::error::refuse;
use crate::plan::Planner;
use crate::session::dispatch::Execution;
use crate::session::objects::Kind;
use crate::table::Scanned;
use crate::{Result, stack};

/// The stored columns that a view reads, and the types that it gives.
type Meaning = (BTreeSet<(TableId, ColumnId)>, Vec<DataType>);

impl Execution<'_> {
    async fn meaning(&self, view: &View, transaction: &Transaction) -> Result<Meaning> {
        let planned = Planner {
            transaction,
            is_standing: true,
            ..self.planner()
        }
        .view(view, 0)
        .await?;
        stack::guarded(planned.stack_bytes, || {
            let (plan, mut columns) = (self.state.optimize(&planned.plan)?, BTreeSet::new());
            plan.apply_with_subqueries(|node| {
                if let LogicalPlan::TableScan(scan) = node
                    && let Some(scanned) = Scanned::of(scan)
                {
                    columns.extend(
                        scanned
                            .columns
                            .iter()
                            .map(|&column| (scanned.table, column)),
                    );
                }
                Ok(TreeNodeRecursion::Continue)
            })?;
            Ok((
                columns,
                plan.schema()
                    .fields()
                    .iter()
                    .map(|field| field.data_type().clone())
                    .collect(),
            ))
        })?
    }

    /// The views that would no longer mean what they do, if the table had this definition.
    pub(super) async fn broken_by(
        &self,
        table: TableId,
        after: &Definition,
    ) -> Result<Vec<String>> {
        let (snapshot, preview) = (
            self.transaction.snapshot(),
            self.transaction.preview(table, after.clone())?,
        );
        let before = self.transaction.reader(table).table().definition().clone();
        // Otherwise the plan may differ only as NOT NULL lets the optimizer leave a column unread.
        let moves_names = before.columns.iter().any(|old| {
            !after
                .columns
                .iter()
                .any(|new| (new.id, &new.name) == (old.id, &old.name))
        });
        let mut broken = Vec::new();
        for (name, view) in snapshot
            .views()
            .filter(|(_, view)| view.names(&before.name))
        {
            // One that is broken already, as by a file that is gone, stands in nothing's way.
            let Ok(old) = self.meaning(view, &self.transaction).await else {
                continue;
            };
            if !self
                .meaning(view, &preview)
                .await
                .is_ok_and(|new| new == old || !moves_names)
            {
                broken.push(name.to_owned());
            }
        }
        Ok(broken)
    }

    pub(super) async fn check_dependents(&self, table: TableId, after: &Definition) -> Result<()> {
        match self.broken_by(table, after).await?.first() {
            Some(view) => refuse!(
                HasDependents,
                "the change would break {} \"{view}\", which depends on table \"{}\"; drop that first",
                Kind::of(self.transaction.snapshot(), view),
                self.transaction.reader(table).table().definition().name
            ),
            None => Ok(()),
        }
    }
}
