//! What the tests share.

use std::path::Path;
use std::process::{Command, Stdio};

use terrane::arrow::array::RecordBatch;
use terrane::{Database, DatabaseBuilder, Error, Session, Sizes, formatter};

/// Segments so small that a few hundred rows reach pruning, flushes and compaction.
pub fn small() -> DatabaseBuilder {
    Database::builder().sizes(Sizes {
        row_group_rows: 64,
        segment_rows: 256,
        log_bytes: 64 << 10,
    })
}

pub fn cells(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for batch in batches {
        let batch = terrane::with_geometries_as_text(batch).unwrap();
        let columns: Vec<_> = batch
            .columns()
            .iter()
            .map(|c| formatter(c).unwrap())
            .collect();
        let row = |row| columns.iter().map(|c| c.value(row).to_string()).collect();
        rows.extend((0..batch.num_rows()).map(row));
    }
    rows
}

pub async fn try_run(session: &mut Session, sql: &str) -> Result<String, Error> {
    let rows = cells(&session.sql(sql).await?.collect().await?);
    Ok(rows
        .iter()
        .map(|row| row.join(" "))
        .collect::<Vec<_>>()
        .join("\n"))
}

/// A statement's rows, one a line with spaces between the values.
pub async fn run(session: &mut Session, sql: &str) -> String {
    try_run(session, sql)
        .await
        .unwrap_or_else(|error| panic!("{sql}: {error}"))
}

pub async fn refusal(session: &mut Session, sql: &str) -> Error {
    try_run(session, sql).await.expect_err(sql)
}

/// A column of `system.queries`, for the latest statement.
pub async fn last(session: &mut Session, figure: &str) -> u64 {
    let all = run(session, &format!("SELECT {figure} FROM system.queries")).await;
    all.lines().last().unwrap().parse().unwrap()
}

/// The real binary, with all three of its streams piped.
pub fn terrane(database: impl AsRef<Path>) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_terrane"));
    command.arg(database.as_ref());
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// The exit status, standard output and standard error.
pub fn outcome(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code().unwrap(),
        text(output.stdout),
        text(output.stderr),
    )
}

/// What a script that must succeed prints, as CSV with no header.
pub fn printed(command: &mut Command, sql: &str) -> String {
    let (status, out, errors) = outcome(command.args(["--format=csv", "--no-header", "-c", sql]));
    assert_eq!((status, &*errors), (0, ""), "{sql}");
    out
}

/// A folder of files, with a database in memory to read them.
pub struct Folder(pub tempfile::TempDir);

impl Folder {
    pub async fn new() -> (Self, Session) {
        let session = Database::open(":memory:").await.unwrap().session();
        (Self(tempfile::tempdir().unwrap()), session)
    }

    /// The file's name as SQL.
    pub fn name(&self, name: &str) -> String {
        format!("'{}'", self.0.path().join(name).display())
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        std::fs::write(self.0.path().join(name), contents).unwrap();
        self.name(name)
    }
}

pub fn copy_folder(from: &Path, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    for entry in std::fs::read_dir(from).unwrap() {
        let path = entry.unwrap().path();
        let target = to.join(path.file_name().unwrap());
        match path.is_dir() {
            true => copy_folder(&path, &target),
            false => drop(std::fs::copy(path, target).unwrap()),
        }
    }
}
