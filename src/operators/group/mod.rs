//! GROUP BY. With ROLLUP, CUBE or GROUPING SETS it groups the rows once by all the keys, and makes each coarser
//! level from the states of a finer one.

mod groups;
mod table;

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt64Array, new_null_array};
use arrow::compute::cast;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::execution::async_try_stream;
use datafusion::physical_plan::ExecutionPlanProperties;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;

use self::groups::{Groups, Share};
pub(crate) use self::table::Call;
use self::table::{Content, Shape};
use super::Formula;
use super::exec::{Awaited, Operator, Run, coalesced};
use crate::lazy::{LazyBatch, LazyColumn, LazyStream, PerRun};

/// The groups of some of the keys.
struct Level {
    keys: Vec<usize>,
    shape: Arc<Shape>,
    /// The earlier level that it is made from.
    parent: Option<usize>,
    /// A grouping id for each time that the query asks for it.
    ids: Vec<u64>,
}

pub(crate) struct Group {
    /// The keys, and then what the calls read.
    formulas: Vec<Formula>,
    levels: Vec<Level>,
    has_sets: bool,
    schema: SchemaRef,
    filled: PerRun<Awaited<Filled>>,
}

/// The levels, once the first has all the rows. Threads take its shares, and then those of each further level.
struct Filled {
    levels: Vec<Groups>,
    is_empty: bool,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    next_level: usize,
    waiting: Vec<Share>,
    taken: usize,
}

impl Filled {
    /// A share and its level. `None` if what remains must wait for another thread, which will then see to it.
    fn take(&self) -> Result<Option<(Share, usize)>> {
        let mut progress = self.progress.lock();
        while progress.waiting.is_empty()
            && progress.taken == 0
            && progress.next_level < self.levels.len()
        {
            progress.waiting = self.levels[progress.next_level].finish()?;
            progress.next_level += 1;
        }
        let share = progress.waiting.pop();
        progress.taken += usize::from(share.is_some());
        Ok(share.map(|share| (share, progress.next_level - 1)))
    }
}

impl Group {
    /// `sets` has the places of each grouping set's keys, in order. `schema` is that of the result.
    pub fn new(
        keys: usize,
        formulas: Vec<Formula>,
        calls: Vec<Call>,
        sets: Option<Vec<Vec<usize>>>,
        schema: SchemaRef,
    ) -> Result<Self> {
        let states: Vec<_> = calls
            .iter()
            .map(|call| call.function.state_fields())
            .try_collect()?;
        let level = |keys: Vec<usize>, parent| {
            let fields = keys
                .iter()
                .map(|&key| &schema.fields()[key])
                .chain(states.iter().flatten());
            let fields = fields
                .map(|field| field.as_ref().clone().with_nullable(true))
                .collect_vec();
            let shape = Shape {
                keys: keys.len(),
                calls: calls.clone(),
                state_widths: states.iter().map(Vec::len).collect(),
                schema: Arc::new(Schema::new(fields)),
            };
            Level {
                keys,
                shape: Arc::new(shape),
                parent,
                ids: Vec::new(),
            }
        };
        let mut levels = vec![level((0..keys).collect(), None)];
        for set in sets.iter().flatten().sorted_by_key(|set| keys - set.len()) {
            let finer = levels
                .iter()
                .rposition(|level| set.iter().all(|key| level.keys.contains(key)))
                .unwrap_or(0);
            let place = if levels[finer].keys == *set {
                finer
            } else {
                levels.len()
            };
            if place == levels.len() {
                levels.push(level(set.clone(), Some(finer)));
            }
            // DataFusion's id has a bit for each key that is left out, and above those the number of the repeat.
            let repeat = levels[place].ids.len() as u64;
            levels[place]
                .ids
                .push((0..keys).fold(repeat, |id, key| id << 1 | u64::from(!set.contains(&key))));
        }
        Ok(Self {
            formulas,
            levels,
            has_sets: sets.is_some(),
            schema,
            filled: PerRun::default(),
        })
    }

    async fn fill(self: Arc<Self>, run: Run) -> Result<Filled> {
        let threads = run.inputs[0]
            .output_partitioning()
            .partition_count()
            .min(run.partitions);
        let mut levels = self
            .levels
            .iter()
            .map(|level| Groups::new(level.shape.clone(), &run, threads, 0));
        let first = Arc::new(levels.next().expect("one has all the keys"));
        let add = |batches| {
            let (group, groups, run) = (self.clone(), first.clone(), run.clone());
            async move {
                let (mut batches, mut writer) = (coalesced(batches), groups.writer());
                while let Some(mut batch) = batches.try_next().await? {
                    run.timed(|| {
                        writer.add(
                            &Formula::evaluate_all(&group.formulas, &mut batch)?,
                            Content::Arguments,
                        )
                    })?;
                }
                run.timed(|| writer.finish())
            }
        };
        run.for_each_partition(0, add).await?;
        let first = Arc::into_inner(first).expect("the writers have ended");
        Ok(Filled {
            is_empty: first.is_empty(),
            levels: [first].into_iter().chain(levels).collect(),
            progress: Mutex::default(),
        })
    }

    /// The result's rows for some groups of a level, once for each time that it is asked for.
    fn rows_of_sets(
        &self,
        level: &Level,
        groups: &LazyBatch,
        results: Vec<ArrayRef>,
    ) -> Result<Vec<LazyBatch>> {
        let (keys, same) = (self.levels[0].keys.len(), vec![0; groups.rows].into());
        let constant = |value| LazyColumn::lasting(value, Clone::clone(&same));
        let key = |key| match level.keys.binary_search(&key) {
            Ok(place) => groups.columns[place].clone(),
            Err(_) => constant(new_null_array(self.schema.field(key).data_type(), 1)),
        };
        let rows = level.ids.iter().map(|&id| {
            // DataFusion leaves no room for the repeats that only ROLLUP or another order of keys makes.
            let id_type = self.schema.field(keys).data_type();
            let id = id & u64::MAX >> (64 - 8 * id_type.primitive_width().unwrap_or(8));
            let id = cast(&UInt64Array::from(vec![id]), id_type)?;
            let columns = (0..keys)
                .map(key)
                .chain([constant(id)])
                .chain(results.iter().cloned().map(LazyColumn::from));
            Ok(LazyBatch {
                rows: groups.rows,
                columns: columns.collect(),
            })
        });
        rows.collect()
    }

    /// The grand totals of no rows.
    fn totals_of_nothing(&self) -> Result<Vec<LazyBatch>> {
        let Some(level) = self.levels.iter().find(|level| level.keys.is_empty()) else {
            return Ok(Vec::new());
        };
        let results = level
            .shape
            .calls
            .iter()
            .map(|call| call.function.create_accumulator()?.evaluate()?.to_array());
        self.rows_of_sets(level, &LazyBatch::of(1, []), results.try_collect()?)
    }

    /// Adds the states of a level's groups to the levels that are made from it.
    fn pass_down(&self, filled: &Filled, parent: usize, states: &LazyBatch) -> Result<()> {
        let parent_keys = &self.levels[parent].keys;
        for (level, groups) in self
            .levels
            .iter()
            .zip(&filled.levels)
            .filter(|(level, _)| level.parent == Some(parent))
        {
            let keys = parent_keys.iter().positions(|key| level.keys.contains(key));
            let (places, mut writer) = (
                keys.chain(parent_keys.len()..states.columns.len())
                    .collect_vec(),
                groups.writer(),
            );
            states
                .projected(&places)
                .slices()
                .try_for_each(|batch| writer.add(&batch, Content::States))?;
            writer.finish()?;
        }
        Ok(())
    }
}

impl Operator for Group {
    fn name(&self) -> &'static str {
        "GroupExec"
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        let Shape { keys, calls, .. } = &*self.levels[0].shape;
        let levels = if self.has_sets {
            self.levels.iter().map(|level| level.keys.len()).join(", ")
        } else {
            String::new()
        };
        let calls = calls.iter().map(|call| call.function.name()).join(", ");
        vec![
            ("keys", self.formulas[..*keys].iter().join(", ")),
            ("levels", levels),
            ("aggregates", calls),
        ]
    }

    fn start(self: Arc<Self>, run: Run) -> Result<LazyStream> {
        let filled = self.filled.get(run.partitions, || {
            Awaited::new(self.clone().fill(run.clone()))
        });
        let batches = async_try_stream(|mut output| async move {
            let filled = filled.get().await?;
            if run.partition == 0 && filled.is_empty {
                for totals in self.totals_of_nothing()? {
                    output.emit(totals).await;
                }
            }
            while let Some((share, place)) = run.timed(|| filled.take())? {
                let level = &self.levels[place];
                match share {
                    Share::Spilled(mut states, divisions) => {
                        let groups = Groups::new(level.shape.clone(), &run, 1, divisions);
                        let mut writer = groups.writer();
                        while let Some(batch) = states.try_next().await? {
                            run.timed(|| writer.add(&batch.into(), Content::States))?;
                        }
                        writer.finish()?;
                        let shares = groups.finish()?;
                        filled.progress.lock().waiting.extend(shares);
                    }
                    Share::Table(mut held) if !self.has_sets => {
                        for batch in run.timed(|| held.take(Content::Results))?.slices() {
                            output.emit(batch).await;
                        }
                    }
                    Share::Table(mut held) => {
                        let states = run.timed(|| held.take(Content::States))?;
                        run.timed(|| self.pass_down(&filled, place, &states))?;
                        for groups in states.slices().filter(|_| !level.ids.is_empty()) {
                            for batch in run.timed(|| {
                                self.rows_of_sets(level, &groups, level.shape.results(&groups)?)
                            })? {
                                output.emit(batch).await;
                            }
                        }
                    }
                }
                filled.progress.lock().taken -= 1;
            }
            Ok(())
        });
        Ok(batches.boxed())
    }
}
