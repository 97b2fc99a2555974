//! What has arrived of an upload, kept as immutable pieces so that any replica can resume it.

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt, path::Path};

use crate::{Error, Files, Incoming, Result};

pub struct Partial {
    files: Files,
    folder: Path,
    /// Start, end and key. Pieces from attempts that ran side by side may overlap.
    pieces: Vec<(u64, u64, Path)>,
    held: u64,
    /// Follows the bytes that are held.
    pending: Vec<u8>,
}

impl Partial {
    /// For a file that is never resumed.
    pub fn new(files: &Files, name: &str) -> Self {
        Self {
            files: files.clone(),
            folder: Path::from_iter(["partial", name]),
            pieces: Vec::new(),
            held: 0,
            pending: Vec::new(),
        }
    }

    pub async fn open(files: &Files, name: &str) -> Result<Self> {
        let mut partial = Self::new(files, name);
        let stored: Vec<_> = files.store.list(Some(&partial.folder)).try_collect().await?;
        partial.pieces.extend(stored.into_iter().filter_map(|piece| {
            let start = piece.location.filename()?.split_once('-')?.0.parse().ok()?;
            Some((start, start + piece.size, piece.location))
        }));
        partial.pieces.sort();
        partial.held = partial
            .pieces
            .iter()
            .fold(0, |reach, &(start, end, _)| if start <= reach { reach.max(end) } else { reach });
        Ok(partial)
    }

    /// How many bytes are stored, from the start and without a gap.
    pub fn held(&self) -> u64 {
        self.held
    }

    /// How many more are only in memory.
    pub fn pending(&self) -> usize {
        self.pending.len()
    }

    /// Takes note of `data`, which lies at `offset`, apart from what is known already.
    pub fn append(&mut self, offset: u64, data: &[u8]) {
        let known = (self.held + self.pending.len() as u64).saturating_sub(offset).min(data.len() as u64);
        self.pending.extend_from_slice(&data[known as usize..]);
    }

    pub async fn save(&mut self) -> Result<()> {
        let (start, end) = (self.held, self.held + self.pending.len() as u64);
        if end > start {
            let key = self.folder.clone().join(format!("{start}-{end}"));
            self.files.store.put(&key, std::mem::take(&mut self.pending).into()).await?;
            self.pieces.insert(self.pieces.partition_point(|piece| piece.0 <= start), (start, end, key));
            self.held = end;
        }
        Ok(())
    }

    /// Feeds all that has arrived to a new `incoming`.
    pub async fn replay(&mut self, incoming: &mut Incoming) -> Result<()> {
        for (start, end, key) in &self.pieces {
            let (from, to) = (incoming.size(), self.held.min(*end));
            if (*start..to).contains(&from) {
                let mut data = self.files.read_path(key, from - start..to - start).await?;
                while let Some(data) = data.try_next().await? {
                    incoming.write(data).await?;
                }
            }
        }
        if incoming.size() != self.held {
            return Err(Error::Damaged);
        }
        incoming.write(Bytes::from(std::mem::take(&mut self.pending))).await
    }

    /// Another attempt may be doing the same, so a piece that is already gone is no failure.
    pub async fn discard(self) {
        for (.., key) in &self.pieces {
            let _ = self.files.store.delete(key).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use muster_model::Digest;

    use super::*;

    #[tokio::test]
    async fn attempts_that_overlap_replay_as_one_file() {
        let directory = tempfile::tempdir().unwrap();
        let files = Files::in_directory(directory.path()).unwrap();
        let content = Vec::from_iter((0..9000_u32).map(|n| (n % 251) as u8));
        let mut slow = Partial::open(&files, "out").await.unwrap();
        for (from, to) in [(0, 3000), (1000, 2000), (2500, 8000)] {
            let mut partial = Partial::open(&files, "out").await.unwrap();
            partial.append(from as u64, &content[from..to]);
            partial.save().await.unwrap();
        }
        slow.append(0, &content[..500]);
        slow.save().await.unwrap();

        let (mut partial, mut incoming) = (Partial::open(&files, "out").await.unwrap(), files.receive("whole"));
        assert_eq!(partial.held(), 8000);
        partial.append(7000, &content[7000..]);
        partial.replay(&mut incoming).await.unwrap();
        assert_eq!(incoming.finish(|_| true).await.unwrap(), Some((Digest::of(&content), None)));
        assert_eq!(files.size("whole").await.unwrap(), 9000);
        partial.discard().await;
        assert_eq!(Partial::open(&files, "out").await.unwrap().held(), 0);
    }
}
