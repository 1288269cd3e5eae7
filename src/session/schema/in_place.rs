//! A change that leaves the rows where they are, and writes only its new columns.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use arrow::array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::{DFSchema, TableReference};
use datafusion::execution::TaskContext;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::utils::reassign_expr_columns;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use futures::TryStreamExt;
use itertools::Itertools;
use parking_lot::Mutex;
use terrane_spatial::SpatialType;
use terrane_store::{ColumnId, Conversion, Definition, Outwork, TableId, TableReader};

use super::Method;
use super::errands::{Converted, Orders, Work, unpacked};
use super::spread::Spread;
use crate::error::refuse;
use crate::history::Migrating;
use crate::migrate::{Merge, Plan, SegmentRows, converter};
use crate::plan::Planner;
use crate::session::dispatch::Execution;
use crate::session::write::{Adoptions, Target, columns_in};
use crate::table::{ADDRESS_COLUMN, folded, rows_of};
use crate::workers::Job;
use crate::{Result, types};

/// Its expressions are on the old columns, named in lower case.
pub(super) struct InPlace {
    pub table: TableId,
    pub before: Arc<Definition>,
    pub after: Definition,
    /// New columns, and how they are computed.
    pub values: Vec<(ColumnId, Expr)>,
    /// Rows that do not pass are deleted.
    pub conditions: Vec<Expr>,
    /// Each with its merged input.
    pub merges: Vec<(Merge, Plan)>,
    /// Old columns whose values must be shown to fit their new rules.
    pub verified: Vec<ColumnId>,
    pub verifies_checks: bool,
}

/// An [`InPlace`], planned.
pub(super) struct Converting {
    table: TableId,
    pub after: Definition,
    pub method: Method,
    /// `None` if only the catalog changes.
    work: Option<(Plan, Fit)>,
    /// For workers: the same work, its expressions, and its merges.
    orders: (Work, Vec<Expr>),
    merges: Vec<(Arc<Merge>, Plan)>,
}

/// Fits what the plan gives to the new columns' rules.
struct Fit {
    target: Target,
    inputs: Vec<ColumnId>,
    outputs: Vec<ColumnId>,
    verifies_checks: bool,
    /// The SRIDs that the values have, for columns that were declared with none.
    srids: Mutex<BTreeMap<usize, i32>>,
    /// Whether the columns have taken those, so that later rows can bring no more.
    is_settled: AtomicBool,
}

impl InPlace {
    pub fn new(table: TableId, before: Arc<Definition>) -> Self {
        Self {
            table,
            after: before.edited(),
            before,
            values: Vec::new(),
            conditions: Vec::new(),
            merges: Vec::new(),
            verified: Vec::new(),
            verifies_checks: false,
        }
    }

    /// The columns that its expressions can name.
    pub fn schema_of(before: &Definition) -> Result<DFSchema> {
        let name = TableReference::bare(before.name.to_lowercase());
        Ok(DFSchema::try_from_qualified_schema(
            name,
            &folded(before.schema()),
        )?)
    }

    pub fn plan(self, planner: Planner<'_>, adoptions: &Arc<Adoptions>) -> Result<Converting> {
        let Self {
            table,
            before,
            after,
            values,
            conditions,
            merges,
            verified,
            verifies_checks,
        } = self;
        let preview = planner.transaction.preview(table, after.clone())?;
        let target = Target::new(preview.reader(table), planner, adoptions)?;
        target.check_defaults(planner)?;
        let work = Work::Convert {
            after: Box::new(after.clone()),
            computed: values.iter().map(|(id, _)| *id).collect(),
            verified: verified.clone(),
            verifies_checks,
        };
        let orders = (
            work,
            values
                .iter()
                .map(|(_, value)| value)
                .chain(&conditions)
                .cloned()
                .collect(),
        );
        let merges = merges
            .into_iter()
            .map(|(merge, input)| (Arc::new(merge), input))
            .collect_vec();
        let schema = Self::schema_of(&before)?;
        let physical = |expression| planner.state.create_physical_expr(expression, &schema);
        let values: Vec<_> = values
            .into_iter()
            .map(|(id, value)| physical(value).map(|value| (id, value)))
            .try_collect()?;
        let conditions: Vec<_> = conditions.into_iter().map(physical).try_collect()?;

        let merged = merges
            .iter()
            .flat_map(|(merge, _)| merge.added())
            .map(|column| column.id)
            .collect_vec();
        let outputs = values
            .iter()
            .map(|(id, _)| *id)
            .chain(merged.iter().copied())
            .collect_vec();
        // A row that has expired must not come back when rows stay longer, or have another clock.
        let drops_expired = before.event_time != after.event_time
            && before
                .event_time
                .is_some_and(|time| time.valid_for.is_some());
        if outputs.is_empty()
            && verified.is_empty()
            && conditions.is_empty()
            && merges.is_empty()
            && !verifies_checks
            && !drops_expired
        {
            return Ok(Converting {
                table,
                after,
                method: Method::Catalog,
                work: None,
                orders,
                merges,
            });
        }

        // The plan gives the new columns, and the old ones that the merges and the rules look at.
        let checked = if verifies_checks {
            target
                .checked_columns(&target.all_columns())
                .unwrap_or_default()
        } else {
            Vec::new()
        };
        let (old, mut projected) = (folded(before.schema()), Vec::new());
        for (place, column) in after
            .columns
            .iter()
            .enumerate()
            .filter(|(_, column)| !merged.contains(&column.id))
        {
            let name = column.name.to_lowercase();
            let is_matched = merges
                .iter()
                .any(|(merge, _)| merge.matched().contains(&&*name));
            if let Some((_, value)) = values.iter().find(|(id, _)| *id == column.id) {
                projected.push((value.clone(), name));
            } else if is_matched || verified.contains(&column.id) || checked.contains(&place) {
                projected.push((
                    col(old.field(before.position(column.id)).name(), &old)?,
                    name,
                ));
            }
        }
        let read = columns_in(
            &projected
                .iter()
                .map(|(value, _)| value)
                .chain(&conditions)
                .cloned()
                .collect_vec(),
        );
        let fields = read
            .iter()
            .map(|&place| old.field(place).clone())
            .chain([Field::new(ADDRESS_COLUMN, DataType::UInt64, false)]);
        let schema = Arc::new(Schema::new(fields.collect_vec()));
        let mut plan = SegmentRows::plan(&before.name, schema.clone());
        for condition in conditions {
            plan = Arc::new(FilterExec::try_new(
                reassign_expr_columns(condition, &schema)?,
                plan,
            )?);
        }
        let mut projected: Vec<_> = projected
            .into_iter()
            .map(|(value, name)| Ok((reassign_expr_columns(value, &schema)?, name)))
            .collect::<Result<_>>()?;
        projected.push((col(ADDRESS_COLUMN, &schema)?, ADDRESS_COLUMN.to_owned()));
        plan = Arc::new(ProjectionExec::try_new(projected, plan)?);
        for (merge, input) in &merges {
            plan = merge.clone().plan(input.clone(), plan);
        }

        let method = if outputs.is_empty() {
            Method::Check
        } else {
            Method::Columns
        };
        let inputs = read.iter().map(|&place| before.columns[place].id).collect();
        let fit = Fit {
            target,
            inputs,
            outputs,
            verifies_checks,
            srids: Mutex::default(),
            is_settled: false.into(),
        };
        Ok(Converting {
            table,
            after,
            method,
            work: Some((plan, fit)),
            orders,
            merges,
        })
    }
}

impl Fit {
    fn conversion(
        self: &Arc<Self>,
        plan: Plan,
        context: Arc<TaskContext>,
        stack_bytes: usize,
        progress: Arc<AtomicU64>,
    ) -> Conversion {
        let fit = self.clone();
        Conversion {
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            threads: context.session_config().target_partitions(),
            convert: converter(plan, context, stack_bytes, move |batch| fit.fit(batch)),
            progress,
        }
    }

    /// The outputs and the addresses.
    fn fit(&self, batch: RecordBatch) -> Result<Vec<ArrayRef>> {
        let definition = self.target.definition();
        let mut columns =
            vec![new_null_array(&DataType::Null, batch.num_rows()); definition.columns.len()];
        for (field, values) in batch
            .schema_ref()
            .fields()
            .iter()
            .zip(batch.columns())
            .filter(|(field, _)| field.name() != ADDRESS_COLUMN)
        {
            let place = crate::table::find_column(definition, field.name())?;
            let (column, to) = (&definition.columns[place], definition.schema().field(place));
            let (values, srid) = types::assign(values, field, (column, to), &definition.name)?;
            if srid != 0
                && values.null_count() < values.len()
                && SpatialType::of(to).is_some_and(|to| to.srid == 0)
            {
                let first = *self.srids.lock().entry(place).or_insert(
                    if self.is_settled.load(Ordering::Relaxed) {
                        0
                    } else {
                        srid
                    },
                );
                if first != srid {
                    return Err(terrane_spatial::Error::MixedSrids(first, srid).into());
                }
            }
            columns[place] = values;
        }
        if self.verifies_checks {
            self.target
                .check(&rows_of(columns.clone(), batch.num_rows())?)?;
        }
        let addresses = batch
            .column_by_name(ADDRESS_COLUMN)
            .expect("the plan keeps them");
        Ok(self
            .outputs
            .iter()
            .map(|&id| &columns[definition.position(id)])
            .chain([addresses])
            .cloned()
            .collect())
    }
}

impl Converting {
    pub fn explain(&self) -> String {
        let written = self
            .work
            .iter()
            .flat_map(|(_, fit)| &fit.outputs)
            .map(|&id| &self.after.column(id).name)
            .join(", ");
        let detail = if written.is_empty() {
            written
        } else {
            format!(", writes=[{written}]")
        };
        self.method.explain(
            &self.after.name,
            &detail,
            self.work.as_ref().map(|(plan, _)| plan),
        )
    }

    /// A worker's part.
    pub async fn run_on_excerpt(
        self,
        table: &TableReader,
        context: Arc<TaskContext>,
    ) -> Result<Converted> {
        let Some((plan, fit)) = self.work else {
            refuse!(Internal, "a worker was asked to change a catalog");
        };
        let fit = Arc::new(fit);
        let segments = table
            .convert(self.after, fit.conversion(plan, context, 0, Arc::default()))
            .await?;
        let srids = fit.srids.lock().clone();
        Ok(Converted { segments, srids })
    }

    pub async fn run(
        self,
        execution: &mut Execution<'_>,
        spread: Option<&Spread>,
        migrating: &Migrating,
    ) -> Result<()> {
        let Some((plan, fit)) = self.work else {
            return Ok(execution
                .transaction
                .migrate(self.table, self.after, None)
                .await?);
        };
        // With no rows first, which reads the merged inputs even if the table is empty.
        let (context, reader) = (
            execution.task_context(),
            execution.transaction.reader(self.table),
        );
        plan.execute(0, context.clone())?.try_next().await?;
        migrating
            .total_rows
            .fetch_add(reader.table().undeleted_rows() as u64, Ordering::Relaxed);

        let (mut by_workers, mut outwork) = (Vec::new(), None);
        if let Some(spread) = spread
            && let Some((merges, batches)) = spread.merged_inputs(&self.merges).await?
        {
            outwork = Some(reader.begin_outwork());
            let orders = Orders {
                merges,
                names: Vec::new(),
                work: self.orders.0,
            };
            let errand = orders.errand(&reader, &execution.transaction, self.orders.1, batches);
            for report in spread
                .run(Job::OnSegments(errand, fit.inputs.clone()))
                .await?
                .unwrap_or_default()
            {
                let Converted { segments, srids } = unpacked(report.first())?;
                execution
                    .adoptions
                    .note_all(self.table, fit.target.definition(), &srids)?;
                fit.srids.lock().extend(srids);
                by_workers.push(segments);
            }
        }
        let fit = Arc::new(fit);
        let conversion = fit.conversion(
            plan,
            context,
            execution.request.stack_bytes,
            migrating.rows.clone(),
        );
        execution
            .transaction
            .migrate(self.table, self.after, Some((conversion, by_workers)))
            .await?;
        outwork.into_iter().for_each(Outwork::finish);

        fit.is_settled.store(true, Ordering::Relaxed);
        execution
            .adoptions
            .note_all(self.table, fit.target.definition(), &fit.srids.lock())?;
        execution.adoptions.apply(&mut execution.transaction)
    }
}
