//! A remote submitter's inputs, which they know by name. Each submitter has their own names.

use std::io::SeekFrom;

use axum::extract::Multipart;
use bytes::Bytes;
use futures::{Stream, TryStreamExt, stream};
use muster_boinc::remote::{Input, reply};
use muster_model::{Digest, Hasher, MAX_FILE_BYTES, Sha256};
use muster_proto::Job;
use muster_store::files::NewFile;
use tokio::io::{AsyncSeekExt, AsyncWriteExt};
use tokio_util::io::ReaderStream;
use tonic::Status;

use super::Remote;
use crate::conventions::{check_text, invalid, not_found};

const BUFFER_BYTES: usize = 256 << 10;

impl Remote {
    /// Also keeps those that are there from being deleted for a while.
    async fn look_up(&self, names: &[&str]) -> Result<Vec<Option<Sha256>>, Status> {
        names.iter().try_for_each(|name| check_text("file name", name, 255))?;
        let (store, owner) = (&self.api.store, self.caller.principal.submitter);
        let found = store.named_files(owner, names).await?;
        store.hold_files(owner, &Vec::from_iter(found.iter().flatten().copied()), false).await?;
        Ok(found)
    }

    pub(super) async fn absent_files(&self, names: &[String]) -> Result<String, Status> {
        let found = self.look_up(&Vec::from_iter(names.iter().map(String::as_str))).await?;
        Ok(reply::absent_files((0..found.len()).filter(|&position| found[position].is_none())))
    }

    /// The file, ready for its row.
    async fn keep(&self, digest: Digest, data: impl Stream<Item = std::io::Result<Bytes>>) -> Result<NewFile, Status> {
        if !digest.is_small() {
            self.api.store.hold_files(self.caller.principal.submitter, &[digest.sha256], true).await?;
        }
        let mut incoming = self.api.files.receive(&muster_files::input_key(&digest.sha256));
        let mut data = std::pin::pin!(data);
        while let Some(piece) = data.try_next().await? {
            incoming.write(piece).await?;
        }
        let (digest, content) = incoming
            .finish(|stored| *stored == digest)
            .await?
            .ok_or_else(|| Status::internal("a file changed while it was stored"))?;
        Ok(NewFile { digest, content })
    }

    pub(super) async fn take_files(&self, names: &[String], mut form: Option<Multipart>) -> Result<(), Status> {
        let owner = self.caller.principal.submitter;
        let cut_short = || invalid("files", "the request has fewer whole files than names");
        for name in names {
            check_text("file name", name, 255)?;
            let mut part =
                form.as_mut().ok_or_else(cut_short)?.next_field().await.ok().flatten().ok_or_else(cut_short)?;
            // A file is stored under its digest, which is known only at its end.
            let (mut spool, mut hasher) = (tokio::fs::File::from_std(tempfile::tempfile()?), Hasher::default());
            while let Some(piece) = part.chunk().await.map_err(|_| cut_short())? {
                hasher.update(&piece);
                if hasher.size() > MAX_FILE_BYTES {
                    return Err(invalid("files", "a file must be under 2 GiB"));
                }
                spool.write_all(&piece).await?;
            }
            spool.flush().await?;
            spool.seek(SeekFrom::Start(0)).await?;
            let digest = hasher.finish();
            self.api
                .store
                .add_files(owner, &[self.keep(digest, ReaderStream::with_capacity(spool, BUFFER_BYTES)).await?])
                .await?;
            if !self.api.store.name_file(owner, name, &digest.sha256).await? {
                return Err(Status::already_exists(format!("the file {name:?} has other content already")));
            }
        }
        Ok(())
    }

    pub(super) async fn with_inputs(&self, jobs: Vec<(Job, Vec<Input>)>) -> Result<Vec<Job>, Status> {
        let names = Vec::from_iter(jobs.iter().flat_map(|(_, inputs)| inputs).filter_map(|input| match input {
            Input::Named(name) => Some(&**name),
            Input::Inline(_) => None,
        }));
        let mut found = self.look_up(&names).await?.into_iter();
        let mut inline = Vec::new();
        let mut whole = Vec::new();
        for (mut job, inputs) in jobs {
            for input in inputs {
                let sha256 = match input {
                    Input::Named(name) => found.next().flatten().ok_or_else(|| not_found("uploaded file", name))?,
                    Input::Inline(text) => {
                        let file = self.keep(Digest::of(text.as_bytes()), stream::iter([Ok(text.into())])).await?;
                        inline.push_mut(file).digest.sha256
                    }
                };
                job.inputs.push(Bytes::copy_from_slice(&sha256));
            }
            whole.push(job);
        }
        for files in inline.chunks(5000) {
            self.api.store.add_files(self.caller.principal.submitter, files).await?;
        }
        Ok(whole)
    }
}
