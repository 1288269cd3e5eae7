//! An embeddable SQL engine for live spatial data, built on Apache DataFusion. Its tables rearrange their
//! columns to fit the queries that they are asked.
//!
//! Open a [`Database`], take a [`Session`], and run statements:
//!
//! ```
//! # #[tokio::main] async fn main() -> terrane::Result<()> {
//! let db = terrane::Database::open(":memory:").await?;
//! let mut session = db.session();
//! session.sql("CREATE TABLE vehicles (id BIGINT PRIMARY KEY, speed DOUBLE)").await?;
//! session.sql_with("INSERT INTO vehicles VALUES ($1, $2)", [7.into(), 12.5.into()]).await?;
//! let batches = session.sql("SELECT max(speed) FROM vehicles").await?.collect().await?;
//! assert_eq!(batches[0].num_rows(), 1);
//! # Ok(()) }
//! ```

// What only a worker calls is still compiled without them.
#![cfg_attr(not(feature = "cluster"), allow(dead_code, unused_imports))]

mod clock;
#[cfg(feature = "cluster")]
pub mod cluster;
mod continuous;
mod error;
mod files;
mod history;
pub mod layout;
mod lazy;
mod migrate;
mod operators;
mod optimizer;
mod plan;
mod schedule;
#[cfg(feature = "server")]
pub mod server;
mod session;
mod stack;
mod system;
mod table;
mod types;
mod workers;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

pub use arrow;
pub use clock::{Clock, ManualClock, SystemClock};
pub use datafusion;
pub use datafusion::scalar::ScalarValue;
pub use error::{Error, ErrorKind, Result};
pub use files::{CsvWriter, GeoJsonWriter, is_data_file, write_json};
pub use history::Progress;
pub use object_store;
pub use schedule::{Canceller, Scheduling};
pub use session::{Database, DatabaseBuilder, Prepared, Rows, Session, Vocabulary};
pub use terrane_spatial as spatial;
pub use terrane_sql::Script;
pub use terrane_store::Sizes;
pub use types::{Cells, column_type_name, formatter, type_name, with_geometries_as_text};
