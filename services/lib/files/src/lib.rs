//! Object storage, for files too large to keep in Postgres. A write is durable when it returns.
//!
//! | Key | Holds |
//! |---|---|
//! | `inputs/XX/SHA256` | a program or an input |
//! | `outputs/XX/NAME.RANDOM` | an output. Each upload has its own key, so none can change what another wrote |
//! | `partial/NAME/START-END` | a piece of an unfinished upload. It may be deleted at any time |
//! | `archive/BATCH/JOB.jsonl.gz` | the history of a stretch of a purged batch, from that job on |
//! | `archive/BATCH/retried-WORKUNIT.jsonl.gz` | the same for attempts that a retry replaced |
//! | `stats/TIME/NAME`, `stats/latest` | an export for statistics sites, and the time of the latest that is whole |

mod partial;
mod s3;
mod whole;

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use muster_model::{Digest, Hasher, OutputName, SMALL_FILE_BYTES, Sha256};
use object_store::{
    GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, buffered::BufWriter, local::LocalFileSystem, path::Path,
};
pub use partial::Partial;
pub use s3::Presigner;
use tokio::io::AsyncWriteExt;

/// The smallest part that S3 takes. Its 10,000 parts then allow a file of 48 GiB.
const PART_BYTES: usize = 5 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no such file is stored")]
    NotFound,
    #[error("a stored file does not have its checksum")]
    Damaged,
    #[error("file storage failed")]
    Storage(#[source] std::io::Error),
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        match error {
            object_store::Error::NotFound { .. } => Self::NotFound,
            other => Self::Storage(other.into()),
        }
    }
}

impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        match &error {
            Error::NotFound | Error::Damaged => Self::data_loss(error.to_string()),
            Error::Storage(cause) => {
                tracing::error!("{error}: {cause}");
                Self::unavailable(error.to_string())
            }
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

pub fn input_key(sha256: &Sha256) -> String {
    let name = hex::encode(sha256);
    format!("inputs/{}/{name}", &name[..2])
}

/// The key of a large file: an output's own, or else that of an input with this digest.
pub fn key_of(digest: &Digest, output: Option<String>) -> String {
    output.unwrap_or_else(|| input_key(&digest.sha256))
}

/// A key that no other upload of the output `name` has.
pub fn new_output_key(name: &str) -> String {
    format!("outputs/{:02x}/{name}.{:016x}", rand::random::<u8>(), rand::random::<u64>())
}

pub fn archive_key(batch: muster_model::BatchId, stretch: &str) -> String {
    format!("archive/{batch}/{stretch}.jsonl.gz")
}

pub const LATEST_EXPORT: &str = "stats/latest";

pub fn export_key(time: &str, name: &str) -> String {
    format!("stats/{time}/{name}")
}

/// What an object holds, by its key.
#[derive(Debug)]
pub enum Holding {
    Input(Sha256),
    Output(OutputName),
    Piece,
}

impl Holding {
    fn of(key: &Path) -> Option<Self> {
        let name = key.filename()?;
        match key.as_ref().split('/').next()? {
            "inputs" => hex::FromHex::from_hex(name).ok().map(Self::Input),
            "outputs" => name.split_once('.')?.0.parse().ok().map(Self::Output),
            "partial" => Some(Self::Piece),
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Files {
    store: Arc<dyn ObjectStore>,
}

impl Files {
    /// `place` is a folder, or `s3://BUCKET/PREFIX`.
    pub fn open(place: &str) -> Result<Self> {
        match Self::folder(place) {
            Some(folder) => Self::in_directory(folder),
            None => Ok(Self { store: s3::open(place)? }),
        }
    }

    /// `place`, unless it is a URL.
    pub fn folder(place: &str) -> Option<&std::path::Path> {
        (!place.contains("://")).then(|| place.as_ref())
    }

    pub fn in_memory() -> Self {
        Self { store: Arc::new(object_store::memory::InMemory::new()) }
    }

    pub fn in_directory(directory: &std::path::Path) -> Result<Self> {
        std::fs::create_dir_all(directory).map_err(Error::Storage)?;
        Ok(Self {
            store: Arc::new(LocalFileSystem::new_with_prefix(directory)?.with_fsync(true).with_automatic_cleanup(true)),
        })
    }

    pub async fn size(&self, key: &str) -> Result<u64> {
        Ok(self.store.head(&key.into()).await?.size)
    }

    /// `range` must be inside the file, and not empty.
    pub async fn read(&self, key: &str, range: Range<u64>) -> Result<BoxStream<'static, Result<Bytes>>> {
        self.read_path(&key.into(), range).await
    }

    async fn read_path(&self, path: &Path, range: Range<u64>) -> Result<BoxStream<'static, Result<Bytes>>> {
        let found = self.store.get_opts(path, GetOptions::new().with_range(Some(range))).await?;
        Ok(found.into_stream().err_into().boxed())
    }

    /// A file that is already gone is no failure.
    pub async fn delete(&self, key: &str) -> Result<()> {
        match self.store.delete(&key.into()).await.map_err(Error::from) {
            Err(Error::NotFound) => Ok(()),
            other => other,
        }
    }

    /// Deletes a file unless it was written after this Unix time.
    pub async fn delete_older(&self, key: &str, written_before: f64) -> Result<()> {
        match self.store.head(&key.into()).await.map_err(Error::from) {
            Ok(found) if is_older(&found, written_before) => self.delete(key).await,
            Ok(_) | Err(Error::NotFound) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The inputs, outputs and pieces that were written before this Unix time, each with its key. Other objects are left alone.
    pub fn older_than(&self, time: f64) -> BoxStream<'static, Result<(Holding, String)>> {
        let store = self.store.clone();
        let listed = futures::stream::iter(["inputs", "outputs", "partial"])
            .flat_map(move |folder| store.list(Some(&folder.into())));
        let old = move |found: ObjectMeta| {
            Holding::of(&found.location)
                .filter(|_| is_older(&found, time))
                .map(|holding| (holding, found.location.to_string()))
        };
        listed.err_into().try_filter_map(move |found| std::future::ready(Ok(old(found)))).boxed()
    }

    pub async fn put(&self, key: &str, content: Vec<u8>) -> Result<()> {
        Ok(self.store.put(&key.into(), content.into()).await.map(drop)?)
    }

    /// Begins a file that goes to `key` if it turns out to be large.
    pub fn receive(&self, key: &str) -> Incoming {
        let writer = BufWriter::with_capacity(self.store.clone(), key.into(), PART_BYTES).with_max_concurrency(2);
        Incoming { hasher: Hasher::default(), small: Vec::new(), writer }
    }
}

fn is_older(object: &ObjectMeta, time: f64) -> bool {
    (object.last_modified.timestamp_millis() as f64) < time * 1e3
}

/// A file that is arriving. Nothing is stored unless it is finished and kept.
pub struct Incoming {
    hasher: Hasher,
    /// All of the file, for as long as it is small.
    small: Vec<u8>,
    writer: BufWriter,
}

impl Incoming {
    pub fn size(&self) -> u64 {
        self.hasher.size()
    }

    pub async fn write(&mut self, data: Bytes) -> Result<()> {
        self.hasher.update(&data);
        if self.size() <= SMALL_FILE_BYTES {
            self.small.extend_from_slice(&data);
            return Ok(());
        }
        if !self.small.is_empty() {
            self.writer.put(std::mem::take(&mut self.small).into()).await?;
        }
        Ok(self.writer.put(data).await?)
    }

    /// Keeps the file if `accept` agrees with its digest. Gives the digest and, for a small file, the content, which
    /// is the caller's to store.
    pub async fn finish(mut self, accept: impl FnOnce(&Digest) -> bool) -> Result<Option<(Digest, Option<Vec<u8>>)>> {
        let digest = self.hasher.finish();
        if !accept(&digest) {
            self.writer.abort().await?;
            Ok(None)
        } else if digest.is_small() {
            Ok(Some((digest, Some(self.small))))
        } else {
            self.writer.shutdown().await.map_err(Error::Storage)?;
            Ok(Some((digest, None)))
        }
    }
}
