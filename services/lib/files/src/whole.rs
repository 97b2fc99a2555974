//! Whole files as streams, for copying from one store to another.

use bytes::Bytes;
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use muster_model::{Hasher, Sha256};
use object_store::{ObjectStore, ObjectStoreExt};

use crate::{Error, Files, Result};

impl Files {
    /// Every key in a folder, or with "" in the store.
    pub fn keys(&self, folder: &str) -> BoxStream<'static, Result<String>> {
        self.store.list(Some(&folder.into())).map_ok(|found| found.location.into()).err_into().boxed()
    }

    /// Ends with an error if the file does not have the `expected` digest.
    pub async fn read_whole(&self, key: &str, expected: Option<Sha256>) -> Result<BoxStream<'static, Result<Bytes>>> {
        let data = self.store.get(&key.into()).await?.into_stream();
        let checked = stream::try_unfold((data, Hasher::default()), move |(mut data, mut hasher)| async move {
            match data.try_next().await? {
                Some(piece) => {
                    hasher.update(&piece);
                    Ok(Some((piece, (data, hasher))))
                }
                None if expected.is_some_and(|expected| expected != hasher.finish().sha256) => Err(Error::Damaged),
                None => Ok(None),
            }
        });
        Ok(checked.boxed())
    }

    pub async fn read_text(&self, key: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.store.get(&key.into()).await?.bytes().await?).into())
    }

    /// Stores nothing if `data` ends with an error.
    pub async fn write_whole(&self, key: &str, data: impl Stream<Item = Result<Bytes>>) -> Result<Sha256> {
        let (mut incoming, mut data) = (self.receive(key), std::pin::pin!(data));
        while let Some(piece) = data.next().await {
            match piece {
                Ok(piece) => incoming.write(piece).await?,
                Err(error) => return incoming.finish(|_| false).await.and(Err(error)),
            }
        }
        let (digest, small) = incoming.finish(|_| true).await?.expect("it was accepted");
        if let Some(content) = small {
            self.put(key, content).await?;
        }
        Ok(digest.sha256)
    }
}
