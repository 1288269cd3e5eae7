//! The choices made when a database is opened.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;

use datafusion::execution::cache::cache_manager::CacheManagerConfig;
use datafusion::execution::memory_pool::{
    FairSpillPool, MemoryConsumer, MemoryPool, TrackConsumersPool,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use futures::future::BoxFuture;
use object_store::ObjectStore;
use object_store::prefix::PrefixStore;
use terrane_store::{Loan, LocalDisk, Location, Options, Sizes, Store};

use super::Database;
use super::database::Engine;
use super::memory::{Lender, Reserved, machine_memory};
use crate::error::refuse;
use crate::history::History;
use crate::schedule::{Housekeeping, Scheduler, Scheduling};
use crate::workers::{Connect, Hook};
use crate::{Clock, Result, SystemClock, files, optimizer};

/// What to allow for each spilled run that is being merged: a few batches of wide rows.
const SPILLED_RUN_BYTES: usize = 16 << 20;
/// With a default limit of this or more, the cache borrows from queries.
const ROOMY_BYTES: u64 = 8_000_000_000;

/// Opens a [`Database`] with other than the default settings. None of them is saved.
#[derive(Clone, Debug)]
pub struct DatabaseBuilder {
    threads: Option<NonZeroUsize>,
    memory_limit: Option<u64>,
    cache_size: Option<u64>,
    clock: Arc<dyn Clock>,
    objects: Option<Arc<dyn ObjectStore>>,
    sizes: Sizes,
    background: bool,
    scheduling: Scheduling,
    workers: Option<Arc<dyn Connect>>,
}

/// What a process has to work with.
pub(crate) struct Resources {
    pub state: SessionState,
    pub options: Options,
    /// How much of its input a write holds in memory at once.
    pub chunk_bytes: usize,
}

impl Default for DatabaseBuilder {
    fn default() -> Self {
        Self {
            threads: None,
            memory_limit: None,
            cache_size: None,
            clock: Arc::new(SystemClock),
            objects: None,
            sizes: Sizes::default(),
            background: true,
            scheduling: Scheduling::default(),
            workers: None,
        }
    }
}

impl DatabaseBuilder {
    /// How many parts a query is divided into, to run at once on the application's tokio runtime.
    /// The default is the number of cores.
    pub fn threads(mut self, threads: NonZeroUsize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// The bytes for queries and the cache together. The default is four fifths of the memory.
    pub fn memory_limit(mut self, bytes: u64) -> Self {
        self.memory_limit = Some(bytes);
        self
    }

    /// The bytes of decoded columns to keep. The default is a quarter of the memory limit. With 10 GB of memory
    /// and no limit given, it has as much again, less what queries are using.
    pub fn cache_size(mut self, bytes: u64) -> Self {
        self.cache_size = Some(bytes);
        self
    }

    /// The time for `now()` and for tables on the wall clock.
    pub fn clock(mut self, clock: Arc<dyn Clock>) -> Self {
        self.clock = clock;
        self
    }

    /// Keeps the database in `objects`, under the prefix given to [`Self::open`]. The object store
    /// must support create-only puts, and a put that has returned must be durable.
    pub fn object_store(mut self, objects: Arc<dyn ObjectStore>) -> Self {
        self.objects = Some(objects);
        self
    }

    /// Where rows are cut into row groups and segments. Small sizes let a test reach compaction.
    pub fn sizes(mut self, sizes: Sizes) -> Self {
        self.sizes = sizes;
        self
    }

    /// Whether threads compact and rearrange tables unasked, which is the default. Without them that
    /// happens only on `OPTIMIZE` and [`Database::maintain`].
    pub fn background(mut self, background: bool) -> Self {
        self.background = background;
        self
    }

    /// How statements with deadlines share the cores. The others are there to compare the default with.
    pub fn scheduling(mut self, scheduling: Scheduling) -> Self {
        self.scheduling = scheduling;
        self
    }

    pub(crate) fn connecting(mut self, workers: Arc<dyn Connect>) -> Self {
        self.workers = Some(workers);
        self
    }

    pub(crate) fn resources(&self) -> Result<Resources> {
        if self.sizes.row_group_rows == 0 || self.sizes.segment_rows < self.sizes.row_group_rows {
            refuse!(
                BadOption,
                "a row group needs a row, and a segment a row group"
            );
        }
        let memory = self
            .memory_limit
            .unwrap_or_else(|| machine_memory() / 5 * 4);
        let cache_bytes = self.cache_size.unwrap_or(memory / 4);
        if cache_bytes >= memory {
            refuse!(BadOption, "the memory limit must be larger than the cache");
        }
        // The allocator keeps for a while what the cache gives back, which could pass a limit that is chosen or small.
        let has_slack = self.memory_limit.or(self.cache_size).is_none() && memory >= ROOMY_BYTES;
        let most_lent = if has_slack { cache_bytes } else { 0 };
        let loan = Arc::<Loan>::default();
        let query_bytes = (memory - cache_bytes) as usize;
        let pool = TrackConsumersPool::new(FairSpillPool::new(query_bytes), NonZeroUsize::MIN);
        let pool = Arc::new(Lender::new(pool, loan.clone(), most_lent));
        let state = self.session_state(pool, query_bytes)?;
        let indexes = MemoryConsumer::new("key indexes").register(&state.runtime_env().memory_pool);
        Ok(Resources {
            state,
            options: Options {
                clock: self.clock.clone(),
                cache_bytes,
                cache_loan: Some(loan),
                index_bytes: (memory - cache_bytes) / 3,
                index_meter: Some(Arc::new(Reserved(indexes))),
                background: self.background,
                sizes: self.sizes,
                locator: Some(Arc::new(crate::table::SpatialLocator)),
                deriver: None,
                pacer: None,
            },
            chunk_bytes: (memory / 16).min(512 << 20) as usize,
        })
    }

    /// Opens a folder, which is made on first use, `s3://bucket/prefix`, or `:memory:`.
    pub async fn open(self, location: impl AsRef<Path>) -> Result<Database> {
        self.boxed_open(location.as_ref()).await
    }

    fn boxed_open(self, path: &Path) -> BoxFuture<'_, Result<Database>> {
        Box::pin(self.open_path(path))
    }

    async fn open_path(self, path: &Path) -> Result<Database> {
        let Resources {
            mut state,
            mut options,
            chunk_bytes,
        } = self.resources()?;
        let location = self.locate(path)?;
        let home = match &location {
            Location::Folder(_) => Some(std::path::absolute(path)?.to_string_lossy().into_owned()),
            Location::Objects { url, .. } if self.objects.is_none() => Some(url.clone()),
            _ => None,
        };
        if let Some(workers) = &self.workers {
            let workers = workers.connect(home.as_deref(), &mut state).await?;
            state.config_mut().set_extension(Arc::new(Hook(workers)));
        }
        let scheduler = Scheduler::new(
            self.scheduling,
            state.config().target_partitions(),
            &*self.clock,
        );
        state.config_mut().set_extension(scheduler.clone());
        let state = Arc::new(state);
        let keeper = Arc::new(crate::continuous::Keeper::new(state.clone()));
        options.deriver = Some(keeper.clone());
        options.pacer = Some(Arc::new(Housekeeping(scheduler.clone())));
        let store = Store::open(location, options).await?;
        let engine = Engine {
            threads: Vec::new(),
            history: Arc::new(History::load(&store).await),
            keeper,
            store,
            state,
            scheduler,
            clock: self.clock,
            home,
            chunk_bytes,
        };
        Database::start(engine, self.background)
    }

    pub(crate) fn locate(&self, path: &Path) -> Result<Location> {
        let text = path.to_string_lossy();
        let under = |objects, prefix: &str| Location::Objects {
            objects: Arc::new(PrefixStore::new(objects, prefix)),
            url: text.to_string(),
        };
        Ok(match &self.objects {
            Some(objects) => under(objects.clone(), &text),
            None if text == ":memory:" => Location::Memory,
            None if text.contains("://") => {
                let url = files::parse_url(&text)?;
                under(files::bucket(&url)?, url.path())
            }
            None if text.is_empty() => refuse!(BadOption, "the database's name is empty"),
            None if path.is_file() => refuse!(
                BadOption,
                "{text} is a file, and a database is a folder; to query the file, run SELECT * FROM '{text}'"
            ),
            None => Location::Folder(Arc::new(LocalDisk::new(path))),
        })
    }

    fn session_state(&self, pool: Arc<dyn MemoryPool>, query_bytes: usize) -> Result<SessionState> {
        let mut config = SessionConfig::new();
        let options = config.options_mut();
        options.sql_parser.parse_float_as_decimal = true;
        options.explain.physical_plan_only = true;
        // Gives `now()` its zone.
        options.execution.time_zone = Some("+00:00".to_owned());
        if let Some(threads) = self.threads {
            options.execution.target_partitions = threads.get();
        }
        // A sort sets this much aside for each thread, which would be all of a small limit.
        let reserve = &mut options.execution.sort_spill_reservation_bytes;
        *reserve = (*reserve).min(query_bytes / 16 / options.execution.target_partitions);

        // Unchecked, one thread's merge of its spilled runs takes the whole pool, and the others fail.
        let fan_in = query_bytes / options.execution.target_partitions / SPILLED_RUN_BYTES;
        // A sort that fills the whole pool has no room left to merge in, so an idle consumer keeps a share free.
        config.set_extension(Arc::new(
            MemoryConsumer::new("spare")
                .with_can_spill(true)
                .register(&pool),
        ));
        // A remembered listing would hide the files that were added to a folder since.
        let caches = CacheManagerConfig::default()
            .with_list_files_cache_limit(0)
            .with_file_statistics_cache_limit(0);
        let runtime = RuntimeEnvBuilder::new()
            .with_memory_pool(pool)
            .with_max_spill_merge_fan_in(fan_in.max(2))
            .with_cache_manager(caches);
        let builder = SessionStateBuilder::new().with_config(config);
        Ok(optimizer::build_state(
            builder.with_runtime_env(runtime.build_arc()?),
        )?)
    }
}
