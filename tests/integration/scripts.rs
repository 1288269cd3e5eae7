//! Runs every script in `tests/sql` four ways, which must give the same answers.
//!
//! An error is matched as its SQLSTATE, a space, and its message.

use std::fs;

use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};
use tempfile::TempDir;
use terrane::{Database, Session};

use crate::fixture::{self, copy_folder};
use crate::workers::Site;

#[derive(Clone, Copy)]
enum Way<'a> {
    AsWritten,
    /// With tiny segments and no cache, and OPTIMIZE after every statement.
    Optimized,
    /// With the files copied from under the open database after every statement, as a kill would leave them.
    Killed,
    /// With every scan of a row or more on workers.
    Divided(&'a Site),
}

struct Connection<'a> {
    way: Way<'a>,
    session: Session,
    folder: TempDir,
}

impl<'a> Connection<'a> {
    async fn open(way: Way<'a>, folder: TempDir) -> Self {
        let builder = match way {
            Way::AsWritten => Database::builder(),
            Way::Optimized => fixture::small().cache_size(0),
            Way::Killed => Database::builder().background(false),
            Way::Divided(site) => site.builder(fixture::small()),
        };
        let session = builder.open(folder.path()).await.unwrap().session();
        Self {
            way,
            session,
            folder,
        }
    }

    async fn statement(&mut self, sql: &str) -> terrane::Result<DBOutput<DefaultColumnType>> {
        let rows = self.session.sql(sql).await?;
        if !rows.is_query() {
            return Ok(DBOutput::StatementComplete(
                rows.rows_affected().unwrap_or(0),
            ));
        }
        Ok(DBOutput::Rows {
            types: vec![DefaultColumnType::Any; rows.schema().fields().len()],
            rows: fixture::cells(&rows.collect().await?),
        })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{} {}", .0.sqlstate(), .0)]
struct Failure(terrane::Error);

#[async_trait::async_trait]
impl AsyncDB for Connection<'_> {
    type Error = Failure;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Failure> {
        let output = self.statement(sql).await.map_err(Failure);
        match self.way {
            _ if self.session.in_transaction() => {}
            Way::AsWritten | Way::Divided(_) => {}
            Way::Optimized => drop(fixture::run(&mut self.session, "OPTIMIZE").await),
            Way::Killed => {
                let copy = tempfile::tempdir().unwrap();
                copy_folder(self.folder.path(), copy.path());
                *self = Self::open(self.way, copy).await;
            }
        }
        output
    }

    async fn shutdown(&mut self) {}
}

async fn run_scripts(way: Way<'_>) {
    let (mut failures, mut records) = (Vec::new(), 0);
    for script in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/sql")).unwrap() {
        let connect = || async { Ok(Connection::open(way, tempfile::tempdir().unwrap()).await) };
        let mut runner = Runner::new(connect);
        for record in sqllogictest::parse_file(script.unwrap().path()).unwrap() {
            failures.extend(runner.run_async(record).await.err().map(|e| e.to_string()));
            records += 1;
        }
    }
    assert!(
        records > 0 && failures.is_empty(),
        "{}",
        failures.join("\n")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn as_written() {
    run_scripts(Way::AsWritten).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn optimized_after_every_statement() {
    run_scripts(Way::Optimized).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn killed_after_every_statement() {
    run_scripts(Way::Killed).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn divided_among_workers() {
    run_scripts(Way::Divided(&Site::with_workers(0))).await;
}
