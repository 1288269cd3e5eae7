//! The files that a session's statements may reach.

use std::path::{Path, PathBuf};

use datafusion::execution::SessionState;
use object_store::path::Path as Key;
use url::Url;

use crate::error::refuse;
use crate::{Error, Result};

/// A folder with no link in its path, or a prefix in a bucket.
#[derive(Clone, Debug)]
enum Area {
    Folder(PathBuf),
    Bucket(String, Key),
}

impl Area {
    fn named(name: &str) -> Result<Self> {
        if !name.contains("://") {
            let folder =
                std::fs::canonicalize(name).map_err(|cause| Error::from(cause).within(name))?;
            return Ok(Self::Folder(folder));
        }
        let url = super::parse_url(name)?;
        if url.scheme() != "s3" {
            refuse!(BadOption, "{name} is neither a folder nor an s3:// URL");
        }
        Ok(Self::of(
            &url,
            &Key::from_url_path(url.path()).map_err(object_store::Error::from)?,
        ))
    }

    /// Where an object really is. A file need not exist.
    fn of(store: &Url, key: &Key) -> Self {
        if store.scheme() != "file" {
            return Self::Bucket(
                format!("{}://{}", store.scheme(), store.authority()),
                key.clone(),
            );
        }
        let path = Path::new("/").join(key.as_ref());
        let real = path.ancestors().find_map(|start| {
            Some(
                std::fs::canonicalize(start)
                    .ok()?
                    .join(path.strip_prefix(start).ok()?),
            )
        });
        Self::Folder(real.unwrap_or(path))
    }

    fn holds(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Folder(folder), Self::Folder(path)) => path.starts_with(folder),
            (Self::Bucket(a, prefix), Self::Bucket(b, key)) => a == b && key.prefix_matches(prefix),
            _ => false,
        }
    }
}

/// A session that has none reaches every file.
#[derive(Clone, Debug)]
pub(crate) struct FileAccess {
    allowed: Vec<Area>,
    /// The database's own files are never among them.
    database: Option<Area>,
}

impl FileAccess {
    pub fn new(allowed: &[String], database: Option<&str>) -> Result<Self> {
        Ok(Self {
            allowed: allowed
                .iter()
                .map(|name| Area::named(name))
                .collect::<Result<_>>()?,
            database: database.map(Area::named).transpose()?,
        })
    }

    /// The folder that relative paths start from, if that is not the process's own.
    pub(super) fn base(state: &SessionState) -> Option<PathBuf> {
        state
            .config()
            .get_extension::<Self>()?
            .allowed
            .iter()
            .find_map(|area| match area {
                Area::Folder(folder) => Some(folder.clone()),
                Area::Bucket(..) => None,
            })
    }

    /// `written` is the path as the statement has it, which is all that an error gives away.
    pub(super) fn check(state: &SessionState, store: &Url, key: &Key, written: &str) -> Result<()> {
        let Some(access) = state.config().get_extension::<Self>() else {
            return Ok(());
        };
        let wanted = Area::of(store, key);
        if access.database.iter().any(|own| own.holds(&wanted)) {
            refuse!(Forbidden, "'{written}' reaches the database's own files");
        } else if !access.allowed.iter().any(|area| area.holds(&wanted)) {
            refuse!(
                Forbidden,
                "'{written}' reaches outside what the server's --allow-files names; to use a file of your own, COPY it FROM STDIN or TO STDOUT, as psql's \\copy does"
            );
        }
        Ok(())
    }
}
