//! Sends local files to the server, but only those that it lacks.

use std::{
    collections::HashSet,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use bytes::Bytes;
use muster_model::{Digest, Hasher, MAX_FILE_BYTES};
use muster_proto::{FilePiece, FindMissingFilesRequest, UploadFilesRequest};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::Api;

const MESSAGE_BYTES: usize = 1 << 20;
const FILES_PER_QUERY: usize = 5000;

#[derive(Clone)]
pub struct LocalFile {
    pub path: PathBuf,
    pub digest: Digest,
}

/// Gives each piece of a file to `visit`, with whether it is the last.
pub(super) fn read_pieces(
    path: &Path,
    mut visit: impl FnMut(Vec<u8>, bool) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let mut read = || {
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        ensure!(size <= MAX_FILE_BYTES, "a file must be under 2 GiB");
        loop {
            let mut piece = Vec::with_capacity(MESSAGE_BYTES.min(size as usize));
            let last = (&file).take(MESSAGE_BYTES as u64).read_to_end(&mut piece)? < MESSAGE_BYTES;
            visit(piece, last)?;
            if last {
                return Ok(());
            }
        }
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

impl LocalFile {
    pub fn measure(path: PathBuf) -> anyhow::Result<Self> {
        let mut hasher = Hasher::default();
        read_pieces(&path, |piece, _| {
            hasher.update(&piece);
            Ok(())
        })?;
        Ok(Self { path, digest: hasher.finish() })
    }

    pub fn sha256(&self) -> Bytes {
        Bytes::copy_from_slice(&self.digest.sha256)
    }
}

pub async fn upload_missing(api: &Api, files: &[LocalFile]) -> anyhow::Result<()> {
    for files in files.chunks(FILES_PER_QUERY) {
        let sha256s = files.iter().map(LocalFile::sha256).collect();
        let missing = api.files().find_missing_files(FindMissingFilesRequest { sha256s }).await?.into_inner().sha256s;
        let mut missing = HashSet::<_>::from_iter(missing);
        let files: Vec<LocalFile> =
            files.iter().filter(|file| missing.remove(&file.digest.sha256[..])).cloned().collect();
        if !files.is_empty() {
            let (sender, messages) = mpsc::channel(2);
            let reading = tokio::task::spawn_blocking(move || send(&files, &sender));
            let uploaded = api.files().upload_files(ReceiverStream::new(messages)).await;
            reading.await??;
            uploaded?;
        }
    }
    Ok(())
}

fn send(files: &[LocalFile], sender: &mpsc::Sender<UploadFilesRequest>) -> anyhow::Result<()> {
    let (mut pieces, mut bytes) = (Vec::new(), 0);
    // A send fails only once the call has, and the call's own error says why.
    for file in files.iter().take_while(|_| !sender.is_closed()) {
        read_pieces(&file.path, |data, last| {
            bytes += data.len();
            pieces.push(FilePiece { sha256: file.sha256(), data: data.into(), last });
            if bytes >= MESSAGE_BYTES {
                let _ = sender.blocking_send(UploadFilesRequest { pieces: std::mem::take(&mut pieces) });
                bytes = 0;
            }
            Ok(())
        })?;
    }
    let _ = sender.blocking_send(UploadFilesRequest { pieces });
    Ok(())
}
