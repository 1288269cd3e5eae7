//! The TPC-DS tables as Arrow batches, and the 99 queries. Nothing here knows an engine.
//!
//! TPC-DS is a trademark of the Transaction Processing Performance Council. Figures measured with this
//! crate are not audited, and cannot be compared with published TPC results.

use std::path::{Path, PathBuf};

use arrow::array::RecordBatchReader;
use tpcdsgen::config::{Session, SessionBuilder};
use tpcdsgen_arrow::*;

/// Queries are numbered from 1 to this.
pub const QUERY_COUNT: usize = 99;

static QUERIES: [&str; QUERY_COUNT] = include!(concat!(env!("OUT_DIR"), "/queries.rs"));

/// Why data or a query cannot be had.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message is its variant's documentation")]
pub enum Error {
    #[error("cannot generate scale {scale}: {cause}")]
    Scale { scale: f64, cause: String },
    #[error("there is no query {0}; they are numbered from 1 to {QUERY_COUNT}")]
    NoSuchQuery(usize),
    #[error("cannot read {}: {cause}", file.display())]
    QueryFile {
        file: PathBuf,
        cause: std::io::Error,
    },
}

/// A table's rows, generated as they are read.
pub type Rows = Box<dyn RecordBatchReader + Send>;

/// One of the 24 tables.
#[derive(Clone, Copy, Debug)]
pub struct Table {
    /// Its name in the queries.
    pub name: &'static str,
    generator: fn(Session) -> Rows,
}

macro_rules! tables {
    ($($name:ident: $generator:ident),*) => {
        [$(Table {
            name: stringify!($name),
            generator: |session| Box::new($generator::new(session).with_batch_size(8192)),
        }),*]
    };
}

/// The tables, the largest first.
pub const TABLES: [Table; 24] = tables![
    store_sales: StoreSalesArrow, catalog_sales: CatalogSalesArrow, web_sales: WebSalesArrow,
    inventory: InventoryArrow, store_returns: StoreReturnsArrow,
    catalog_returns: CatalogReturnsArrow, web_returns: WebReturnsArrow,
    customer_demographics: CustomerDemographicsArrow, customer: CustomerArrow,
    customer_address: CustomerAddressArrow, date_dim: DateDimArrow, time_dim: TimeDimArrow,
    item: ItemArrow, catalog_page: CatalogPageArrow,
    household_demographics: HouseholdDemographicsArrow, promotion: PromotionArrow,
    web_page: WebPageArrow, store: StoreArrow, reason: ReasonArrow, web_site: WebSiteArrow,
    call_center: CallCenterArrow, income_band: IncomeBandArrow, ship_mode: ShipModeArrow,
    warehouse: WarehouseArrow
];

impl Table {
    /// Its rows at a scale factor, where 1 is about a gigabyte as text.
    pub fn generate(&self, scale: f64) -> Result<Rows, Error> {
        let refused = |cause: String| Error::Scale { scale, cause };
        if scale.is_nan() || scale <= 0.0 {
            return Err(refused("it must be above 0".to_owned()));
        }
        let session = SessionBuilder::new().with_scale_factor(scale).build();
        Ok((self.generator)(
            session.map_err(|e| refused(e.to_string()))?,
        ))
    }
}

/// The text of a query: the built-in one, or `q<number>.sql` in `folder`.
pub fn query(number: usize, folder: Option<&Path>) -> Result<String, Error> {
    let built_in = number.checked_sub(1).and_then(|index| QUERIES.get(index));
    let built_in = built_in.ok_or(Error::NoSuchQuery(number))?;
    match folder.map(|folder| folder.join(format!("q{number}.sql"))) {
        None => Ok((*built_in).to_owned()),
        Some(file) => {
            std::fs::read_to_string(&file).map_err(|cause| Error::QueryFile { file, cause })
        }
    }
}
