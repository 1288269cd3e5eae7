//! A database in an object store: puts that fail, and two processes that write.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use terrane_store::{Error, Location, Store};

use crate::fixture::{self, Rows, rows};

#[derive(Clone, Copy, Debug)]
enum Put {
    FailsBeforeLanding,
    FailsAfterLanding,
}

#[derive(Debug, Default)]
struct Unreliable {
    objects: InMemory,
    /// What becomes of the next puts.
    script: Mutex<VecDeque<Put>>,
}

impl std::fmt::Display for Unreliable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("unreliable")
    }
}

#[async_trait]
impl ObjectStore for Unreliable {
    async fn put_opts(&self, path: &Path, bytes: PutPayload, how: PutOptions) -> Result<PutResult> {
        let fate = self.script.lock().pop_front();
        let failure = || object_store::Error::Generic {
            store: "unreliable",
            source: "timed out".into(),
        };
        match fate {
            None => self.objects.put_opts(path, bytes, how).await,
            Some(Put::FailsBeforeLanding) => Err(failure()),
            Some(Put::FailsAfterLanding) => self
                .objects
                .put_opts(path, bytes, how)
                .await
                .and(Err(failure())),
        }
    }

    async fn put_multipart_opts(
        &self,
        path: &Path,
        how: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.objects.put_multipart_opts(path, how).await
    }

    async fn get_opts(&self, path: &Path, how: GetOptions) -> Result<GetResult> {
        self.objects.get_opts(path, how).await
    }

    fn delete_stream(
        &self,
        paths: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.objects.delete_stream(paths)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.objects.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, how: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, how).await
    }
}

async fn open(objects: &Arc<Unreliable>) -> Store {
    let location = Location::Objects {
        objects: objects.clone(),
        url: "test://".to_owned(),
    };
    Store::open(location, fixture::options()).await.unwrap()
}

async fn contents(store: &Store) -> Rows {
    fixture::everything(store)
        .await
        .unwrap()
        .remove("t")
        .unwrap()
}

#[tokio::test]
async fn the_answer_to_a_failed_put_is_what_a_later_opening_finds() {
    use Put::*;
    // One row goes in the log's put. Twenty go in a data file's first.
    for (count, script, commits) in [
        (1, vec![FailsBeforeLanding], false),
        (1, vec![FailsAfterLanding], true),
        (1, vec![FailsBeforeLanding, FailsAfterLanding], false),
        (20, vec![FailsBeforeLanding], false),
        (20, vec![FailsAfterLanding], false),
    ] {
        let objects = Arc::<Unreliable>::default();
        let store = open(&objects).await;
        let mut expected = rows(0..3, 1);
        let table = fixture::with_table(&store, &expected).await.unwrap();
        *objects.script.lock() = script.clone().into();
        match fixture::upsert_alone(&store, table, &rows(0..count, 2)).await {
            Ok(()) if commits => expected.extend(rows(0..count, 2)),
            Err(Error::Io { .. }) if !commits => {}
            outcome => panic!("{script:?}: {outcome:?}"),
        }
        assert_eq!(contents(&store).await, expected);
        fixture::upsert_alone(&store, table, &rows(0..1, 3))
            .await
            .unwrap();
        expected.insert(0, 3);
        assert_eq!(contents(&open(&objects).await).await, expected);
    }
}

#[tokio::test]
async fn a_put_that_cannot_be_settled_stops_all_writing() {
    let objects = Arc::<Unreliable>::default();
    let store = open(&objects).await;
    let table = fixture::with_table(&store, &rows(0..3, 1)).await.unwrap();
    *objects.script.lock() = [Put::FailsBeforeLanding; 2].into();
    let write = async || fixture::upsert_alone(&store, table, &rows(0..1, 2)).await;
    assert!(matches!(write().await, Err(Error::OutcomeUnknown { .. })));
    assert!(matches!(write().await, Err(Error::ReadOnly { .. })));
    assert_eq!(contents(&store).await, rows(0..3, 1));
}

#[tokio::test]
async fn reading_disturbs_no_writer_and_of_two_writers_one_stops() {
    let objects = Arc::<Unreliable>::default();
    let first = open(&objects).await;
    let table = fixture::with_table(&first, &rows(0..20, 1)).await.unwrap();
    fixture::upsert_alone(&first, table, &rows(0..15, 1))
        .await
        .unwrap();

    // A compaction is due, and a process that has only read must not commit one.
    let second = open(&objects).await;
    second.maintain().await.unwrap();
    second.tidy().await.unwrap();
    fixture::upsert_alone(&first, table, &rows(0..1, 1))
        .await
        .unwrap();
    first.maintain().await.unwrap();
    assert_eq!(contents(&second).await, rows(0..20, 1));

    // Even the very same commit is not taken for its own.
    let late = fixture::upsert_alone(&second, table, &rows(0..1, 1)).await;
    assert!(matches!(late, Err(Error::Superseded { .. })), "{late:?}");
    assert_eq!(contents(&open(&objects).await).await, rows(0..20, 1));
}
