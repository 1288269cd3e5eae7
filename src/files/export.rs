//! COPY TO. The file appears only when it is whole, so a failure leaves an existing one as it was.

use datafusion::execution::{SendableRecordBatchStream, SessionState};
use futures::{StreamExt, TryStreamExt};
use object_store::{ObjectStoreExt, WriteMultipart};
use terrane_store::Urgency;
use tokio::runtime::Handle;

use super::{FileAccess, FileOptions, encoded, locate};
use crate::{Error, Result};

const CONCURRENT_UPLOADS: usize = 4;
/// S3 takes 10,000 parts, which at this size make 156 GiB. A local file has no such limit.
const REMOTE_PART_BYTES: usize = 16 << 20;
const LOCAL_PART_BYTES: usize = 4 << 20;

/// An upload that is called off unless it is taken out. S3 would otherwise keep its parts, and charge for them.
struct Unfinished(Option<WriteMultipart>);

impl Drop for Unfinished {
    fn drop(&mut self) {
        if let (Some(upload), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn(upload.abort());
        }
    }
}

/// Writes the rows to `path`.
pub(crate) async fn export(
    state: &SessionState,
    path: &str,
    options: FileOptions,
    rows: SendableRecordBatchStream,
    urgency: &Urgency,
) -> Result<()> {
    let failed = |error: object_store::Error| {
        Error::from(error).within(format_args!("cannot write '{path}'"))
    };
    let (schema, threads) = (rows.schema(), state.config().target_partitions());
    let parts = encoded(rows.err_into().boxed(), schema, &options, threads)?;
    let mut parts = (options.compression).convert_to_compress_stream(parts.err_into().boxed())?;

    let (location, store) = locate(state, path, false)?;
    // The file is made beside its final name, and then takes the place of whatever has that.
    let folder = location.prefix().parent().unwrap_or_default();
    FileAccess::check(state, location.get_url(), &folder, path)?;
    let part_bytes = match location.scheme() {
        "file" => LOCAL_PART_BYTES,
        _ => REMOTE_PART_BYTES,
    };
    let upload = (store.put_multipart(location.prefix()).await).map_err(failed)?;
    let mut unfinished = Unfinished(None);
    let upload = (unfinished.0).insert(WriteMultipart::new_with_chunk_size(upload, part_bytes));
    let written = async {
        while let Some(part) = parts.try_next().await? {
            (upload.wait_for_capacity(CONCURRENT_UPLOADS).await).map_err(failed)?;
            upload.put(part);
        }
        upload.wait_for_capacity(0).await.map_err(failed)?;
        Ok(urgency.start_committing()?)
    };
    let (written, upload) = (written.await, unfinished.0.take().expect("it was put in"));
    match written {
        Ok(()) => upload.finish().await.map(drop).map_err(failed),
        Err(error) => {
            // The error that matters is the first.
            let _ = upload.abort().await;
            Err(error)
        }
    }
}
