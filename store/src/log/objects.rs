//! The log as numbered objects, one for each group of commits.
//!
//! Each is put with "create only", so of two processes that write, one loses and stops.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, PutMode};
use uuid::Uuid;

use super::Logged;
use crate::format::frame::{self, Frame};
use crate::storage::{GRACE_PERIOD, LOG, Storage, numbered};
use crate::{Error, Result, manifest};

const CONCURRENT_READS: usize = 16;

pub(crate) struct ObjectLog {
    storage: Storage,
    objects: Arc<dyn ObjectStore>,
    next: u64,
    /// Follows the frame in each object, so that two processes' equal commits can be told apart.
    writer: Uuid,
    /// When this process last knew that it had the end of the log.
    confirmed: SystemTime,
}

impl ObjectLog {
    pub async fn recover(
        storage: &Storage,
        objects: &Arc<dyn ObjectStore>,
        numbers: Range<u64>,
    ) -> Result<(Self, Vec<Logged>)> {
        let log = Self {
            storage: storage.clone(),
            objects: objects.clone(),
            next: numbers.end,
            writer: Uuid::new_v4(),
            confirmed: SystemTime::now(),
        };
        let reads = stream::iter(numbers).map(|number| async move {
            let path = numbered(LOG, number);
            let name = storage.describe(&path);
            let payload = frame::read_file(&name, &storage.get(&path, None).await?)?;
            Ok::<_, Error>((name, payload))
        });
        Ok((log, reads.buffered(CONCURRENT_READS).try_collect().await?))
    }

    pub fn next_number(&self) -> u64 {
        self.next
    }

    pub async fn append(&mut self, frame: Frame) -> Result<()> {
        self.confirm().await?;
        let object = self.object(frame);
        let path = numbered(LOG, self.next);
        let unknown = |error: Error| Error::OutcomeUnknown {
            cause: error.to_string(),
        };
        if let Err(failure) = self.create(&path, object.clone()).await {
            // The put may have landed, or may yet. Settle it by trying to take the number with an
            // empty frame, and then seeing what is there.
            let empty = self.object(Frame::new());
            let failure = self.storage.object_error("write", &path, failure);
            let found = match self.create(&path, empty.clone()).await {
                Ok(()) => empty.clone(),
                Err(_) => {
                    (self.storage.get(&path, None).await).map_err(|_| unknown(failure.clone()))?
                }
            };
            if found == empty {
                self.next += 1;
                return Err(failure);
            } else if found != object {
                return Err(self.superseded());
            }
        }
        // Once more, in case the process was paused since the last look.
        self.confirm().await.map_err(unknown)?;
        self.next += 1;
        self.confirmed = SystemTime::now();
        Ok(())
    }

    fn object(&self, frame: Frame) -> Bytes {
        [&frame.into_file()[..], self.writer.as_bytes()]
            .concat()
            .into()
    }

    async fn create(&self, path: &str, object: Bytes) -> object_store::Result<()> {
        let key = Path::from(path);
        let put = (self.objects).put_opts(&key, object.into(), PutMode::Create.into());
        put.await.map(drop)
    }

    /// After a long silence, another process may have used our next number and deleted it again.
    /// It can only have done that after a checkpoint, so look for one.
    async fn confirm(&mut self) -> Result<()> {
        if (self.confirmed.elapsed()).is_ok_and(|silence| silence < GRACE_PERIOD / 2) {
            return Ok(());
        }
        let now = SystemTime::now();
        if manifest::newest(&self.storage).await? > Some(self.next) {
            return Err(self.superseded());
        }
        self.confirmed = now;
        Ok(())
    }

    fn superseded(&self) -> Error {
        Error::Superseded {
            location: self.storage.describe(""),
        }
    }
}
