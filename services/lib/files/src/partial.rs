//! What has arrived of an unfinished upload, kept as immutable pieces so that any replica can resume it.

use bytes::Bytes;
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload, path::Path};

use crate::{Files, Incoming, Result};

/// The most that a crash of the receiver makes a client send again.
const PIECE_BYTES: u64 = 4 << 20;

pub struct Partial {
    files: Files,
    folder: Path,
    /// Start, end and key, by start. Pieces from attempts that ran side by side may overlap.
    pieces: Vec<(u64, u64, Path)>,
    /// Follows the stored pieces.
    pending: Vec<Bytes>,
    pending_bytes: u64,
}

impl Partial {
    pub async fn open(files: &Files, name: &str) -> Result<Self> {
        let folder = Path::from_iter(["partial", name]);
        let stored: Vec<_> = files.store.list(Some(&folder)).try_collect().await?;
        let mut pieces: Vec<(u64, u64, Path)> = stored
            .into_iter()
            .filter_map(|piece| {
                let start = piece.location.filename()?.parse().ok()?;
                Some((start, start + piece.size, piece.location))
            })
            .collect();
        pieces.sort();
        Ok(Self { files: files.clone(), folder, pieces, pending: Vec::new(), pending_bytes: 0 })
    }

    /// How many bytes are stored, from the start and without a gap.
    pub fn held(&self) -> u64 {
        self.pieces.iter().fold(0, |reach, &(start, end, _)| if start <= reach { reach.max(end) } else { reach })
    }

    /// Feeds the first `length` bytes, which must be held, to a new `incoming`.
    pub async fn replay(&self, length: u64, incoming: &mut Incoming) -> Result<()> {
        for (start, end, key) in &self.pieces {
            let (from, to) = (incoming.size(), length.min(*end));
            if (*start..to).contains(&from) {
                let mut data = self.files.read_path(key, from - start..to - start).await?;
                while let Some(data) = data.try_next().await? {
                    incoming.write(data).await?;
                }
            }
        }
        Ok(())
    }

    /// Takes note of `data`, which lies at `offset`, apart from what is held already.
    pub async fn append(&mut self, offset: u64, data: Bytes) -> Result<()> {
        let known = (self.held() + self.pending_bytes).saturating_sub(offset).min(data.len() as u64);
        self.pending_bytes += data.len() as u64 - known;
        self.pending.push(data.slice(known as usize..));
        if self.pending_bytes >= PIECE_BYTES || self.pending_bytes == 0 { self.save().await } else { Ok(()) }
    }

    pub async fn save(&mut self) -> Result<()> {
        let (start, length) = (self.held(), std::mem::take(&mut self.pending_bytes));
        let payload = PutPayload::from_iter(self.pending.drain(..));
        if length > 0 {
            let key = self.folder.clone().join(start.to_string());
            self.files.store.put(&key, payload).await?;
            self.pieces.push((start, start + length, key));
        }
        Ok(())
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
        let content = Bytes::from_iter((0..9000_u32).map(|n| (n % 251) as u8));
        for (from, to) in [(0, 3000), (1000, 2000), (2500, 9000)] {
            let mut partial = Partial::open(&files, "out").await.unwrap();
            partial.append(from as u64, content.slice(from..to)).await.unwrap();
            partial.save().await.unwrap();
        }

        let partial = Partial::open(&files, "out").await.unwrap();
        assert_eq!(partial.held(), 9000);
        let mut incoming = files.receive("whole");
        partial.replay(8000, &mut incoming).await.unwrap();
        assert_eq!(incoming.finish(|_| true).await.unwrap(), Some((Digest::of(&content[..8000]), None)));
        assert_eq!(files.size("whole").await.unwrap(), 8000);

        partial.discard().await;
        assert_eq!(Partial::open(&files, "out").await.unwrap().held(), 0);
    }
}
