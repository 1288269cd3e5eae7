//! MERGE: gives each row the columns of the one row of another input that has its key.
//!
//! Unlike a join it keeps the order of the rows, so that the new columns can be stored by position beside
//! the old, and it finds a repeated key whether or not any row matches it.

use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, RecordBatch};
use arrow::buffer::NullBuffer;
use arrow::compute::kernels::zip::zip;
use arrow::compute::{concat_batches, filter_record_batch, take_arrays};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::DFSchema;
use datafusion::common::utils::normalize_float_zero;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::type_coercion::binary::comparison_coercion;
use datafusion::physical_expr::expressions::Column as ColumnExpr;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::execute_stream;
use datafusion::physical_plan::sorts::sort::SortExec;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use terrane_store::{Column, batch_bytes};
use tokio::sync::OnceCell;

use super::blocks::Blocks;
use super::lookup::Lookup;
use super::operator::{Batches, Operator, plan_of};
use super::{Expression, Plan};
use crate::error::refuse;
use crate::lazy::portions;
use crate::plan::Planner;
use crate::{Error, ErrorKind, Result, types};

/// What a lookup takes for each row, besides the row.
const LOOKUP_BYTES_PER_ROW: usize = 40;

/// A column that a merge adds.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Added {
    /// Its place in the merged input.
    pub place: usize,
    /// Its default is for the rows with no match.
    pub column: Column,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct MergeRules {
    table: String,
    /// The names of the columns to match among the rows, with their places in the merged input and the types
    /// in which they are compared.
    keys: Vec<(String, usize, DataType)>,
    added: Vec<Added>,
    is_inner: bool,
    /// The most memory for the merged input, and for rows that wait to be matched with one on disk.
    most_bytes: usize,
}

pub(crate) struct Merge {
    rules: MergeRules,
    /// One for each added column.
    defaults: Vec<Option<Expression>>,
    /// It stays as it was at the snapshot, for all the rows that are ever converted.
    merged: OnceCell<Result<Merged>>,
}

enum Merged {
    Memory {
        lookup: Lookup,
        /// The keys, and then the values.
        rows: RecordBatch,
        _memory: MemoryReservation,
    },
    Disk(Blocks),
}

/// The type in which two columns are matched.
fn common_type(own: &Field, other: &Field) -> Result<DataType> {
    let (a, b) = (own.data_type(), other.data_type());
    let is_alike = a.is_string() == b.is_string() && a.is_numeric() == b.is_numeric()
        || a.is_null()
        || b.is_null();
    match comparison_coercion(a, b).filter(|_| is_alike) {
        Some(_) if a.is_floating() || b.is_floating() => Ok(DataType::Float64),
        Some(common) if common.is_integer() && common != DataType::UInt64 => Ok(DataType::Int64),
        Some(common) => Ok(types::stored_field(&Field::new("", common, true))
            .data_type()
            .clone()),
        None => refuse!(
            Invalid,
            "MATCH cannot compare \"{}\", which is {}, with \"{}\", which is {}; cast one in the merged query",
            own.name(),
            types::column_type_name(own),
            other.name(),
            types::column_type_name(other)
        ),
    }
}

impl MergeRules {
    /// `matches` are columns of the rows so far, with the places of their partners in `input`.
    pub fn new(
        table: &str,
        input: &Plan,
        matches: &[(Field, usize)],
        added: Vec<Added>,
        is_inner: bool,
        most_bytes: usize,
    ) -> Result<Self> {
        let key = |(own, place): &(Field, usize)| {
            Ok((
                own.name().to_lowercase(),
                *place,
                common_type(own, input.schema().field(*place))?,
            ))
        };
        Ok(Self {
            table: table.to_owned(),
            keys: matches.iter().map(key).collect::<Result<_>>()?,
            added,
            is_inner,
            most_bytes,
        })
    }
}

impl Merge {
    pub fn new(rules: MergeRules, planner: Planner<'_>) -> Result<Self> {
        let planned =
            |sql: &str| planner.expression(terrane_sql::parse_expression(sql)?, &DFSchema::empty());
        let defaults = rules
            .added
            .iter()
            .map(|added| added.column.default.as_deref().map(planned).transpose());
        Ok(Self {
            defaults: defaults.try_collect()?,
            rules,
            merged: OnceCell::new(),
        })
    }

    /// Reads the merged input, if it has not yet, and gives what a worker needs. `None` if it is too large for memory.
    pub async fn for_workers(
        self: &Arc<Self>,
        input: Plan,
        context: Arc<TaskContext>,
    ) -> Result<Option<(MergeRules, RecordBatch)>> {
        let merged = self
            .merged
            .get_or_init(|| self.clone().gather(input, context))
            .await;
        Ok(match merged.as_ref().map_err(Error::clone)? {
            Merged::Memory { rows, .. } => Some((self.rules.clone(), rows.clone())),
            Merged::Disk(_) => None,
        })
    }

    /// A worker's copy, from what [`Self::for_workers`] gave, and a plan that stands for its merged input.
    pub fn gathered(
        rules: MergeRules,
        rows: RecordBatch,
        planner: Planner<'_>,
        context: &TaskContext,
    ) -> Result<(Self, Plan)> {
        let (mut merge, input) = (
            Self::new(rules, planner)?,
            Arc::new(EmptyExec::new(rows.schema())),
        );
        let memory = MemoryConsumer::new("MergeExec").register(context.memory_pool());
        memory.try_resize(batch_bytes(&rows) + LOOKUP_BYTES_PER_ROW * rows.num_rows())?;
        merge.merged = OnceCell::from(merge.in_memory(rows, memory));
        Ok((merge, input))
    }

    /// The names of the columns that it matches on, in lower case.
    pub fn matched(&self) -> impl Iterator<Item = &str> {
        self.rules.keys.iter().map(|(name, ..)| name.as_str())
    }

    pub fn added(&self) -> impl Iterator<Item = &Column> {
        self.rules.added.iter().map(|added| &added.column)
    }

    /// The rows' columns, named in lower case, and then the added ones.
    pub fn plan(self: Arc<Self>, input: Plan, rows: Plan) -> Plan {
        let added = self
            .added()
            .map(|column| Arc::new(column.field().with_name(column.name.to_lowercase())));
        let schema = Schema::new(
            rows.schema()
                .fields()
                .iter()
                .cloned()
                .chain(added)
                .collect_vec(),
        );
        plan_of(self, vec![input, rows], Arc::new(schema))
    }

    fn fitted(&self, added: &Added, values: &ArrayRef, from: &Field) -> Result<ArrayRef> {
        Ok(types::assign(
            values,
            from,
            (&added.column, &added.column.field()),
            &self.rules.table,
        )?
        .0)
    }

    fn keys_of(
        &self,
        batch: &RecordBatch,
        place: impl Fn(&(String, usize, DataType)) -> Result<usize>,
    ) -> Result<Vec<ArrayRef>> {
        self.rules
            .keys
            .iter()
            .map(|key| {
                Ok(normalize_float_zero(&types::cast(
                    batch.column(place(key)?),
                    &key.2,
                    false,
                )?))
            })
            .collect()
    }

    /// The keys and then the values of the merged rows that can match.
    fn prepared(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = self.keys_of(batch, |key| Ok(key.1))?;
        let nulls = columns.iter().fold(None, |nulls, key| {
            NullBuffer::union(nulls.as_ref(), key.nulls())
        });
        for added in &self.rules.added {
            columns.push(self.fitted(
                added,
                batch.column(added.place),
                batch.schema_ref().field(added.place),
            )?);
        }
        let batch = crate::table::rows_of(columns, batch.num_rows())?;
        Ok(nulls.map_or(Ok(batch.clone()), |nulls| {
            filter_record_batch(&batch, &nulls.into_inner().into())
        })?)
    }

    fn repeat(&self, keys: &[ArrayRef], row: usize) -> Error {
        let value = |key: &ArrayRef| {
            types::formatter(key)
                .map_or_else(|_| String::new(), |values| values.value(row).to_string())
        };
        let (names, values) = (self.matched().join(", "), keys.iter().map(value).join(", "));
        ErrorKind::Cardinality.because(format!("the merged input has the key ({names}) = ({values}) more than once; group it by the columns that MATCH names"))
    }

    async fn gather(self: Arc<Self>, input: Plan, context: Arc<TaskContext>) -> Result<Merged> {
        let (schema, merge) = (
            self.prepared(&RecordBatch::new_empty(input.schema()))?
                .schema(),
            self.clone(),
        );
        let mut rest =
            execute_stream(input, context.clone())?.map(move |batch| merge.prepared(&batch?));
        let (mut batches, mut bytes, memory) = (
            Vec::new(),
            0,
            MemoryConsumer::new("MergeExec").register(context.memory_pool()),
        );
        while let Some(batch) = rest.try_next().await? {
            bytes += batch_bytes(&batch) + LOOKUP_BYTES_PER_ROW * batch.num_rows();
            batches.push(batch);
            if bytes > self.rules.most_bytes || memory.try_resize(bytes).is_err() {
                drop(memory);
                let all = Arc::new(Prepared(
                    Some(stream::iter(batches).map(Ok).chain(rest).boxed()).into(),
                ));
                let by_key = (0..self.rules.keys.len()).map(|place| {
                    PhysicalSortExpr::new_default(Arc::new(ColumnExpr::new("", place)))
                });
                let sort = SortExec::new(
                    LexOrdering::new(by_key).expect("there is a key"),
                    plan_of(all, Vec::new(), schema),
                );
                let sorted = execute_stream(Arc::new(sort), context.clone())?;
                return Ok(Merged::Disk(
                    Blocks::write(sorted, self.rules.keys.len(), &context, |keys, row| {
                        self.repeat(keys, row)
                    })
                    .await?,
                ));
            }
        }
        self.in_memory(concat_batches(&schema, &batches)?, memory)
    }

    fn in_memory(&self, rows: RecordBatch, memory: MemoryReservation) -> Result<Merged> {
        let keys = &rows.columns()[..self.rules.keys.len()];
        Ok(Merged::Memory {
            lookup: Lookup::new(keys)?.map_err(|row| self.repeat(keys, row))?,
            rows,
            _memory: memory,
        })
    }

    fn merge(
        &self,
        merged: &Merged,
        rows: &RecordBatch,
        schema: &SchemaRef,
    ) -> Result<RecordBatch> {
        let keys = self.keys_of(rows, |key| Ok(rows.schema_ref().index_of(&key.0)?))?;
        let (is_matched, mut values) = match merged {
            Merged::Memory { lookup, rows, .. } => {
                let found = lookup.find(&keys)?;
                (
                    arrow::compute::is_not_null(&found)?,
                    take_arrays(&rows.columns()[keys.len()..], &found, None)?,
                )
            }
            Merged::Disk(blocks) => blocks
                .find(&keys)
                .map(|(is_matched, values)| (BooleanArray::from(is_matched), values))?,
        };
        for ((values, added), default) in values
            .iter_mut()
            .zip(&self.rules.added)
            .zip(&self.defaults)
            .filter(|_| is_matched.false_count() > 0)
        {
            if let Some(default) = default {
                let defaults = default.evaluate(rows)?.into_array(rows.num_rows())?;
                *values = zip(
                    &is_matched,
                    values,
                    &self.fitted(added, &defaults, &*default.return_field(rows.schema_ref())?)?,
                )?;
            }
        }
        let rows = RecordBatch::try_new(schema.clone(), [rows.columns(), &values].concat())?;
        Ok(if self.rules.is_inner {
            filter_record_batch(&rows, &is_matched)?
        } else {
            rows
        })
    }
}

impl fmt::Display for Merge {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let unmatched = if self.rules.is_inner {
            "dropped"
        } else {
            "kept"
        };
        write!(
            f,
            "MergeExec: match=[{}], adds=[{}], unmatched={unmatched}",
            self.matched().format(", "),
            self.added().map(|column| &column.name).format(", ")
        )
    }
}

impl Operator for Merge {
    fn run(
        self: Arc<Self>,
        inputs: &[Plan],
        schema: SchemaRef,
        context: Arc<TaskContext>,
    ) -> datafusion::error::Result<Batches> {
        let (input, rows) = (inputs[0].clone(), inputs[1].clone());
        let start = async move {
            let merged = self
                .merged
                .get_or_init(|| self.clone().gather(input, context.clone()))
                .await;
            // Matching with blocks on disk may read them all, so it is done for many rows at once.
            let most_bytes = if matches!(merged.as_ref().map_err(Error::clone)?, Merged::Disk(_)) {
                self.rules.most_bytes / 4
            } else {
                0
            };
            let batch_rows = context.session_config().batch_size();
            let runs = portions(execute_stream(rows, context)?, move |rows, bytes| {
                bytes + rows * LOOKUP_BYTES_PER_ROW >= most_bytes
            });
            let merged = runs.map(move |run| {
                let (run, merged) = (
                    run?,
                    self.merged
                        .get()
                        .and_then(|merged| merged.as_ref().ok())
                        .expect("it was gathered"),
                );
                let rows = if let [only] = &run[..] {
                    only.clone()
                } else {
                    concat_batches(run[0].schema_ref(), &run)?
                };
                let rows = self.merge(merged, &rows, &schema)?;
                let starts = (0..rows.num_rows()).step_by(batch_rows);
                Result::<_>::Ok(stream::iter(starts.map(move |start| {
                    Ok(rows.slice(start, batch_rows.min(rows.num_rows() - start)))
                })))
            });
            Result::<_>::Ok(merged.try_flatten())
        };
        Ok(start.try_flatten_stream().boxed())
    }
}

/// The merged input on its way to be sorted.
struct Prepared(Mutex<Option<Batches>>);

impl fmt::Display for Prepared {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the merged input")
    }
}

impl Operator for Prepared {
    fn run(
        self: Arc<Self>,
        _: &[Plan],
        _: SchemaRef,
        _: Arc<TaskContext>,
    ) -> datafusion::error::Result<Batches> {
        Ok(stream::iter(self.0.lock().take()).flatten().boxed())
    }
}
