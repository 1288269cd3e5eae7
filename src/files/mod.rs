//! Parquet, CSV, JSON and spatial files, in and out. A path is local or `s3://`, and for reading may be a glob.

mod access;
mod chunks;
mod csv;
mod encode;
mod export;
mod float_bounds;
mod input;
mod json;
mod options;
mod source;
mod spatial;
mod streamed;
mod text;
mod threads;

use std::sync::Arc;

use datafusion::datasource::listing::ListingTableUrl;
use datafusion::execution::SessionState;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::{ClientConfigKey, ObjectStore};
use url::Url;

pub(crate) use self::access::FileAccess;
pub(crate) use self::encode::{Batches, Parts, encoded, lines};
pub(crate) use self::export::export;
pub(crate) use self::input::{Input, unique_names};
pub(crate) use self::options::{FileOptions, Format};
pub use self::spatial::geojson::GeoJsonWriter;
pub use self::text::{CsvWriter, write_json};
use crate::error::refuse;
use crate::{ErrorKind, Result};

/// A data file goes in one request, for which the client's own 30 seconds are too few on a slow line.
const REQUEST_TIME: &str = "5 minutes";

/// Whether the name ends as those of the files that SQL can read do, such as `.csv` or `.json.gz`.
pub fn is_data_file(path: &std::path::Path) -> bool {
    FileOptions::new(&path.to_string_lossy(), &[]).is_ok()
}

/// The bucket of an `s3://` URL. Its keys, region and endpoint come from the `AWS_…` variables.
pub(crate) fn bucket(url: &Url) -> Result<Arc<dyn ObjectStore>> {
    if url.scheme() != "s3" {
        refuse!(
            Unsupported,
            "{url} is neither a local path nor an s3:// URL"
        );
    }
    let (builder, timeout) = (
        AmazonS3Builder::from_env().with_url(url.as_str()),
        AmazonS3ConfigKey::Client(ClientConfigKey::Timeout),
    );
    Ok(Arc::new(match std::env::var_os("AWS_TIMEOUT") {
        Some(_) => builder.build()?,
        None => builder.with_config(timeout, REQUEST_TIME).build()?,
    }))
}

pub(crate) fn parse_url(text: &str) -> Result<Url> {
    // The rest would be dropped, and so name another object.
    if text.contains(['#', '?']) {
        refuse!(
            BadOption,
            "in a URL such as {text}, write # as %23 and ? as %3F"
        );
    }
    Url::parse(text).map_err(|cause| ErrorKind::BadOption.because(format!("{text}: {cause}")))
}

/// The folder or prefix that a statement means by `path`, if its session may write there.
pub(crate) fn reachable_folder(state: &SessionState, path: &str) -> Result<String> {
    locate(state, path, false)?;
    Ok(match path.contains("://") {
        true => path.to_owned(),
        false => FileAccess::base(state)
            .unwrap_or_default()
            .join(path)
            .to_string_lossy()
            .into_owned(),
    })
}

/// Where `path` is, and the object store that reaches it.
fn locate(
    state: &SessionState,
    path: &str,
    may_be_glob: bool,
) -> Result<(ListingTableUrl, Arc<dyn ObjectStore>)> {
    let (local, runtime) = (
        FileAccess::base(state).unwrap_or_default().join(path),
        state.runtime_env(),
    );
    let location = if path.contains("://") {
        // A URL cannot hold a glob, so the part from the first wildcard's folder on is given apart.
        let wildcard = path.find(['*', '?', '[']).filter(|_| may_be_glob);
        match wildcard.and_then(|at| path[..at].rfind('/')) {
            Some(slash) => ListingTableUrl::try_new(parse_url(&path[..=slash])?, None)?
                .with_glob(&path[slash + 1..])?,
            None => ListingTableUrl::try_new(parse_url(path)?, None)?,
        }
    } else if may_be_glob && !local.is_file() {
        ListingTableUrl::parse(local.to_string_lossy())?
    } else {
        // Not through `parse`, which would take the brackets in `data [old].csv` for a glob.
        let url = Url::from_file_path(std::path::absolute(local)?);
        ListingTableUrl::parse(url.expect("the path is absolute"))?
    };
    FileAccess::check(state, location.get_url(), location.prefix(), path)?;
    if runtime.object_store(&location).is_err() {
        runtime.register_object_store(location.get_url(), bucket(location.get_url())?);
    }
    let store = runtime.object_store(&location)?;
    Ok((location, store))
}
