//! A statement's time in an application that embeds terrane.

use std::path::Path;
use std::time::Instant;

use terrane::{Database, Result};

/// Prints the seconds that each of three runs takes to give its Arrow batches.
pub async fn time(database: &Path, sql: &str) -> Result<()> {
    let database = Database::open(database).await?;
    let mut session = database.session();
    for _ in 0..3 {
        let started = Instant::now();
        let _batches = session.sql(sql).await?.collect().await?;
        println!("{}", started.elapsed().as_secs_f64());
    }
    database.close().await
}
