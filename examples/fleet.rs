//! Embeds terrane: `cargo run --example fleet`.

use std::sync::Arc;

use futures::TryStreamExt;
use terrane::Database;
use terrane::arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use terrane::arrow::util::pretty::print_batches;
use terrane::datafusion::prelude::SessionContext;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A folder's name would keep the database on disk.
    let db = Database::open(":memory:").await?;
    let mut session = db.session();
    let create = "CREATE TABLE vehicles (id BIGINT PRIMARY KEY, speed DOUBLE, seen_at TIMESTAMP DEFAULT now())
                  WITH (event_time = 'seen_at', valid_for = '30 seconds')";
    session.sql(create).await?;

    // Arrow in, with no SQL text. The last row for vehicle 1 wins.
    let ids: ArrayRef = Arc::new(Int64Array::from(vec![1, 2, 3, 1]));
    let speeds: ArrayRef = Arc::new(Float64Array::from(vec![10.0, 52.5, 0.0, 31.0]));
    let positions = RecordBatch::try_from_iter([("id", ids), ("speed", speeds)])?;
    session.upsert("vehicles", positions).await?;

    // A query with a parameter, read as a stream.
    let moving = "SELECT id, speed FROM vehicles WHERE speed > $1 ORDER BY id";
    let mut rows = session.sql_with(moving, [5.0.into()]).await?;
    while let Some(batch) = rows.try_next().await? {
        print_batches(&[batch])?;
    }

    // The same tables in a DataFusion context of your own.
    let context = SessionContext::new();
    db.register(&context)?;
    context
        .sql("SELECT avg(speed) FROM vehicles")
        .await?
        .show()
        .await?;

    Ok(db.close().await?)
}
