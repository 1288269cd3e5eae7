//! Worker processes on loopback, and the storage that they share with a test.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;
use terrane::cluster::Cluster;
use terrane::{DatabaseBuilder, Session};

use crate::fixture::run;

pub const PASSWORD: &str = "a secret";
/// Has the tests keep their databases under this `s3://` prefix.
pub const BUCKET: &str = "TERRANE_TEST_BUCKET";

pub struct Process {
    child: Child,
    pub address: String,
}

impl Process {
    pub fn start(address: &str, options: &[&str]) -> Self {
        let mut child = Command::new(env!("CARGO_BIN_EXE_terrane"))
            .args(["worker", "--threads=2", "--listen", address])
            .args(options)
            .env("TERRANE_PASSWORD", PASSWORD)
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap())
            .read_line(&mut line)
            .unwrap();
        let address = line.trim().strip_prefix("listening: ").unwrap().to_owned();
        Self { child, address }
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }

    /// It keeps its connections, and says nothing on them.
    pub fn freeze(&self) {
        let signal = format!("kill -STOP {}", self.child.id());
        assert!(
            Command::new("sh")
                .args(["-c", &signal])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn start_again(&mut self) {
        self.kill();
        *self = Self::start(&self.address, &[]);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Where a test's database is, and the workers that it has, if any.
pub struct Site {
    pub workers: Vec<Process>,
    pub folder: TempDir,
    local_rows: usize,
}

impl Site {
    pub fn alone() -> Self {
        Self {
            workers: Vec::new(),
            folder: tempfile::tempdir().unwrap(),
            local_rows: 0,
        }
    }

    /// Three workers, which get every scan of more than so many rows.
    pub fn with_workers(local_rows: usize) -> Self {
        Self {
            workers: (0..3).map(|_| Process::start("0", &[])).collect(),
            local_rows,
            ..Self::alone()
        }
    }

    pub fn home(&self) -> String {
        match std::env::var(BUCKET) {
            Ok(bucket) => format!(
                "{bucket}/{}",
                self.folder.path().file_name().unwrap().display()
            ),
            Err(_) => self.folder.path().display().to_string(),
        }
    }

    pub fn builder(&self, builder: DatabaseBuilder) -> DatabaseBuilder {
        let addresses = self.workers.iter().map(|worker| &worker.address);
        match self.workers.is_empty() {
            true => builder,
            false => builder.workers(Cluster::new(addresses, PASSWORD).local_rows(self.local_rows)),
        }
    }

    pub async fn open(&self, builder: DatabaseBuilder) -> terrane::Database {
        self.builder(builder).open(self.home()).await.unwrap()
    }

    /// Each worker must have some of this figure of `system.workers`.
    pub async fn assert_shared(&self, session: &mut Session, figure: &str) {
        let sql = format!("SELECT count(*) FROM system.workers WHERE {figure} > 0");
        assert_eq!(
            run(session, &sql).await,
            self.workers.len().to_string(),
            "{figure}"
        );
    }
}
