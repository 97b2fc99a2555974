//! Programs and inputs, stored by their SHA-256.

use bytes::Bytes;
use muster_model::{Digest, MAX_FILE_BYTES, SMALL_FILE_BYTES, Scope, Sha256};
use muster_proto::{
    FindMissingFilesRequest, FindMissingFilesResponse, UploadFilesRequest, UploadFilesResponse,
    file_service_server::FileService,
};
use muster_store::files::NewFile;
use tonic::{Code, Request, Response, Status, Streaming};

use crate::{
    Api,
    auth::Caller,
    conventions::{Answer, invalid, refusal},
};

const MAX_FILES_PER_QUERY: usize = 10_000;

pub fn sha256s<'a>(given: impl IntoIterator<Item = &'a Bytes>) -> Result<Vec<Sha256>, Status> {
    given
        .into_iter()
        .map(|bytes| bytes[..].try_into().map_err(|_| invalid("sha256", "a SHA-256 has 32 bytes")))
        .collect()
}

impl Api {
    /// The whole digests of files that must have been uploaded.
    pub(crate) async fn digests<'a>(
        &self,
        caller: &Caller,
        named: impl IntoIterator<Item = &'a Bytes>,
    ) -> Result<Vec<Digest>, Status> {
        let named = sha256s(named)?;
        if named.is_empty() {
            return Ok(Vec::new());
        }
        let missing = |sha256| {
            refusal(
                Code::FailedPrecondition,
                "FILE_MISSING",
                format!("the file {} has not been uploaded, or has since been deleted as unused", hex::encode(sha256)),
            )
        };
        self.store
            .find_files(caller.principal.submitter, &named)
            .await?
            .into_iter()
            .zip(&named)
            .map(|(found, sha256)| found.ok_or_else(|| missing(sha256)))
            .collect()
    }
}

#[tonic::async_trait]
impl FileService for Api {
    async fn find_missing_files(&self, request: Request<FindMissingFilesRequest>) -> Answer<FindMissingFilesResponse> {
        let (caller, FindMissingFilesRequest { sha256s: asked }) =
            self.authorize(request, &[Scope::Submit, Scope::Apps]).await?;
        if asked.len() > MAX_FILES_PER_QUERY {
            return Err(invalid("sha256s", format!("ask about at most {MAX_FILES_PER_QUERY} files at a time")));
        }
        let (owner, files) = (caller.principal.submitter, sha256s(&asked)?);
        self.store.hold_files(owner, &files, false).await?;
        let found = self.store.find_files(owner, &files).await?;
        let sha256s =
            asked.into_iter().zip(found).filter_map(|(sha256, found)| found.is_none().then_some(sha256)).collect();
        Ok(Response::new(FindMissingFilesResponse { sha256s }))
    }

    async fn upload_files(&self, request: Request<Streaming<UploadFilesRequest>>) -> Answer<UploadFilesResponse> {
        let (caller, mut messages) = self.authorize(request, &[Scope::Submit, Scope::Apps]).await?;
        let (mut file_count, mut arriving) = (0, None);
        while let Some(message) = messages.message().await? {
            let mut whole = Vec::new();
            for piece in message.pieces {
                let (sha256, mut incoming) = match arriving.take() {
                    Some(begun) => begun,
                    None => sha256s([&piece.sha256])
                        .map(|named| (named[0], self.files.receive(&muster_files::input_key(&named[0]))))?,
                };
                incoming.write(piece.data).await?;
                if incoming.size() > MAX_FILE_BYTES {
                    incoming.finish(|_| false).await?;
                    return Err(invalid("data", "a file must be under 2 GiB"));
                }
                if !piece.last {
                    arriving = Some((sha256, incoming));
                    continue;
                }
                if incoming.size() > SMALL_FILE_BYTES {
                    self.store.hold_files(caller.principal.submitter, &[sha256], true).await?;
                }
                let wrong =
                    || invalid("sha256", format!("a file does not have its stated SHA-256, {}", hex::encode(sha256)));
                let (digest, content) = incoming.finish(|digest| digest.sha256 == sha256).await?.ok_or_else(wrong)?;
                whole.push(NewFile { digest, content });
            }
            if !whole.is_empty() {
                self.store.add_files(caller.principal.submitter, &whole).await?;
                file_count += whole.len() as u64;
            }
        }
        match arriving {
            Some(_) => Err(invalid("last", "the stream ended inside a file")),
            None => Ok(Response::new(UploadFilesResponse { file_count })),
        }
    }
}
