//! Refuses a schema change that would break a view or a continuous query.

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

/// The stored columns that a view reads, with their names, and the types that it gives. Their order counts,
/// since `*` goes by it.
type Meaning = (Vec<(TableId, ColumnId, String)>, Vec<DataType>);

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
            let (plan, mut columns) = (
                crate::optimizer::optimize_plainly(&planned.plan, self.state)?,
                Vec::new(),
            );
            plan.apply_with_subqueries(|node| {
                if let LogicalPlan::TableScan(scan) = node
                    && let Some(scanned) = Scanned::of(scan)
                {
                    let named = scanned.columns.iter().zip(scan.projected_schema.fields());
                    columns.extend(
                        named.map(|(&id, field)| (scanned.table, id, field.name().clone())),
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

    /// The views that would no longer mean what they do if the table had this definition, each with the first
    /// column that it would miss.
    pub(super) async fn broken_by(
        &self,
        table: TableId,
        after: &Definition,
    ) -> Result<Vec<(String, Option<String>)>> {
        let (snapshot, preview) = (
            self.transaction.snapshot(),
            self.transaction.preview(table, after.clone())?,
        );
        let before = self.transaction.reader(table).table().definition().clone();
        // Otherwise the plan may differ only as NOT NULL lets the optimizer leave a column unread.
        let kept = after
            .columns
            .iter()
            .filter(|column| before.has_column(column.id));
        let moves_names = !kept.map(|column| (column.id, &column.name)).eq(before
            .columns
            .iter()
            .map(|column| (column.id, &column.name)));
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
                let is_kept = |id, name: &str| {
                    after.has_column(id) && after.column(id).name.to_lowercase() == name
                };
                let missed = old
                    .0
                    .into_iter()
                    .find(|(of, id, name)| *of == table && !is_kept(*id, name));
                broken.push((name.to_owned(), missed.map(|(.., name)| name)));
            }
        }
        Ok(broken)
    }

    pub(super) async fn check_dependents(&self, table: TableId, after: &Definition) -> Result<()> {
        match self.broken_by(table, after).await?.first() {
            Some((view, column)) => refuse!(
                HasDependents,
                "the change would break {} \"{view}\", which needs {}table \"{}\" as it is; drop that first",
                Kind::of(self.transaction.snapshot(), view),
                column
                    .as_ref()
                    .map(|column| format!("column \"{column}\" of "))
                    .unwrap_or_default(),
                self.transaction.reader(table).table().definition().name
            ),
            None => Ok(()),
        }
    }
}
