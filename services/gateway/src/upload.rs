//! Takes outputs. An upload is acknowledged only once its content is durable and frozen.

use std::sync::Arc;

use axum::{
    body::{Body, BodyDataStream},
    extract::{RawQuery, State},
    http::StatusCode,
    response::Response,
};
use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use muster_boinc::upload::{self, Reply, Request, Transfer};
use muster_files::Partial;
use muster_model::{Digest, SMALL_FILE_BYTES};
use muster_proto::{
    CheckOutputRequest, CheckOutputResponse, FreezeOutcome, FreezeOutputsRequest, ReceivedOutput,
    received_output::Place, scheduler_service_client::SchedulerServiceClient,
};
use muster_runtime::{Grouper, Holding, Memory, Peer, call};
use tokio::sync::Semaphore;
use tonic::Status;

use crate::{Gateway, drain, xml};

const MAX_OUTPUTS_PER_CALL: usize = 256;
/// The stock client asks how much is held, and resumes, only for files of this size or more.
const RESUMABLE_BYTES: u64 = 8192;
/// The most that a crash of the gateway makes a client send again.
const PIECE_BYTES: usize = 4 << 20;
/// Past this, uploads are stored in smaller pieces.
const PENDING_BYTES: usize = 64 << 20;
/// Each takes about 20 MiB.
const ASSEMBLIES_AT_ONCE: usize = 4;

const NOT_EXPECTED: &str = "no task is waiting for this file";
const ALREADY_DIFFERENT: &str = "this file has already been uploaded with other content";

pub struct Uploads {
    freezer: Grouper<ReceivedOutput, FreezeOutcome>,
    memory: Memory,
    assemblies: Semaphore,
}

impl Uploads {
    pub fn new(scheduler: Peer) -> Self {
        let freezer = Grouper::new(MAX_OUTPUTS_PER_CALL, move |outputs: Arc<[ReceivedOutput]>| {
            let (scheduler, request) = (scheduler.clone(), FreezeOutputsRequest { outputs: outputs.to_vec() });
            async move { Ok(call!(scheduler, SchedulerServiceClient::freeze_outputs, request).await?.outcomes().collect()) }
        });
        Self { freezer, memory: Memory::new(PENDING_BYTES), assemblies: Semaphore::new(ASSEMBLIES_AT_ONCE) }
    }
}

pub async fn upload(
    State(gateway): State<Arc<Gateway>>,
    RawQuery(permit): RawQuery,
    body: Body,
) -> Result<Response, StatusCode> {
    let mut body = body.into_data_stream();
    let mut unread = 0;
    let reply = match read_head(&mut body).await {
        // The client deletes a file that is refused, so one that may only have been garbled is not.
        Err(why) => Ok(Reply::Retry(format!("the request cannot be read: {why}"))),
        Ok((mut request, start)) => {
            let query = permit.unwrap_or_default();
            let permit = query.split_once(upload::ALIAS).map_or(&*query, |(permit, name)| {
                request.rename(name);
                permit
            });
            let now = muster_runtime::unix_time() as i64;
            let allowance = gateway.upload_keys.allowance(permit, request.name(), now);
            unread += allowance.unwrap_or(0);
            match (allowance, request) {
                (None, _) => Ok(Reply::Refused("the upload URL is not valid for this file, or has expired".into())),
                (Some(_), Request::Size { name }) => gateway.held(&name).await,
                (Some(max), Request::Transfer(file)) if file.size > max => {
                    Ok(Reply::Refused(format!("the file has {} bytes, and its limit is {max}", file.size)))
                }
                (Some(_), Request::Transfer(file)) => {
                    gateway.transfer(&file, stream::iter([Ok(start)]).chain(&mut body)).await
                }
            }
        }
    };
    drain(body, unread).await;
    reply.map(|reply| xml(reply.render())).map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

/// The request, and the bytes that were read past its head.
async fn read_head(body: &mut BodyDataStream) -> Result<(Request, Bytes), String> {
    let mut start = Bytes::new();
    while let Some(Ok(data)) = body.next().await {
        start = if start.is_empty() { data } else { [start, data].concat().into() };
        if let Some((request, length)) = upload::parse(&start).map_err(|why| why.to_string())? {
            return Ok((request, start.slice(length..)));
        }
    }
    Err("it ends before its data".into())
}

impl Gateway {
    async fn check(&self, name: &str) -> Result<CheckOutputResponse, Status> {
        call!(self.scheduler, SchedulerServiceClient::check_output, CheckOutputRequest { name: name.to_owned() }).await
    }

    async fn held(&self, name: &str) -> Result<Reply, Status> {
        Ok(match self.check(name).await? {
            CheckOutputResponse { frozen: Some(digest), .. } => Reply::Held(digest.size),
            CheckOutputResponse { expected: false, .. } => Reply::Refused(NOT_EXPECTED.into()),
            _ => Reply::Held(Partial::open(&self.files, name).await?.held()),
        })
    }

    async fn transfer(&self, file: &Transfer, data: impl Data) -> Result<Reply, Status> {
        // A small file is checked as it is frozen. A large one is checked first too, so that none is stored in vain.
        if file.size > SMALL_FILE_BYTES {
            match self.check(&file.name).await? {
                CheckOutputResponse { frozen: Some(digest), .. }
                    if digest.size == file.size && digest.md5 == file.md5[..] =>
                {
                    return Ok(Reply::Stored);
                }
                CheckOutputResponse { frozen: Some(_), .. } => return Ok(Reply::Refused(ALREADY_DIFFERENT.into())),
                CheckOutputResponse { expected: false, .. } => return Ok(Reply::Refused(NOT_EXPECTED.into())),
                _ => {}
            }
        }
        let mut partial = match file.size {
            RESUMABLE_BYTES.. => Partial::open(&self.files, &file.name).await?,
            _ => Partial::new(&self.files, &file.name),
        };
        let held_before = partial.held();
        if file.offset > held_before.min(file.size) {
            return Ok(Reply::Retry("the offset is past what the server holds".into()));
        }
        let mut holding = self.uploads.memory.holding();
        let reply = match self.receive(file, data, &mut partial, &mut holding).await? {
            Arrival::CutShort => return Ok(Reply::Retry("the file was cut short".into())),
            Arrival::TooLong => Reply::Refused("there is more data than the stated size".into()),
            Arrival::Whole => {
                let key = muster_files::new_output_key(&file.name);
                match self.assemble(file, &mut partial, &key).await? {
                    Some((digest, content)) => self.freeze(&file.name, digest, content, key).await?,
                    // The fault may lie in the part that was held, so the client gets to send all of it.
                    None if held_before > 0 => Reply::Retry("the resumed file does not have the stated MD5".into()),
                    None => Reply::Refused("the file does not have the stated MD5".into()),
                }
            }
        };
        partial.discard().await;
        Ok(reply)
    }

    async fn receive<'a>(
        &'a self,
        file: &Transfer,
        mut data: impl Data,
        partial: &mut Partial,
        holding: &mut Holding<'a>,
    ) -> muster_files::Result<Arrival> {
        let mut end = file.offset;
        while let Some(Ok(data)) = data.next().await {
            if end + data.len() as u64 > file.size {
                return Ok(Arrival::TooLong);
            }
            partial.append(end, &data);
            end += data.len() as u64;
            // The end of the file is never kept as a piece: told that all is held, a client stops uploading.
            if end < file.size && (partial.pending() >= PIECE_BYTES || !holding.grow_to(partial.pending())) {
                partial.save().await?;
                *holding = self.uploads.memory.holding();
            }
        }
        if end == file.size {
            return Ok(Arrival::Whole);
        }
        if file.size >= RESUMABLE_BYTES {
            partial.save().await?;
        }
        Ok(Arrival::CutShort)
    }

    /// Only now is the file's object begun, so a slow client ties up no large buffer and no multipart upload.
    async fn assemble(
        &self,
        file: &Transfer,
        partial: &mut Partial,
        key: &str,
    ) -> muster_files::Result<Option<(Digest, Option<Vec<u8>>)>> {
        let _turn = if partial.held() > 0 { self.uploads.assemblies.acquire().await.ok() } else { None };
        let mut incoming = self.files.receive(key);
        let replayed = partial.replay(&mut incoming).await;
        let kept =
            incoming.finish(|digest| replayed.is_ok() && (digest.size, digest.md5) == (file.size, file.md5)).await;
        replayed.and(kept)
    }

    async fn freeze(&self, name: &str, digest: Digest, content: Option<Vec<u8>>, key: String) -> Result<Reply, Status> {
        let place = content.map_or_else(|| Place::Object(key.clone()), |content| Place::Content(content.into()));
        let output = ReceivedOutput { name: name.to_owned(), digest: Some(digest.into()), place: Some(place) };
        let outcome = self.uploads.freezer.submit(output).await?;
        // Only when another upload has won is it certain that no row will ever name this object.
        if !digest.is_small() && matches!(outcome, FreezeOutcome::Duplicate | FreezeOutcome::Different) {
            let _ = self.files.delete(&key).await;
        }
        Ok(match outcome {
            FreezeOutcome::Frozen | FreezeOutcome::Duplicate => Reply::Stored,
            FreezeOutcome::Different => Reply::Refused(ALREADY_DIFFERENT.into()),
            FreezeOutcome::Unexpected => Reply::Refused(NOT_EXPECTED.into()),
            FreezeOutcome::Unspecified => return Err(Status::internal("no outcome")),
        })
    }
}

trait Data: Stream<Item = Result<Bytes, axum::Error>> + Unpin {}
impl<S: Stream<Item = Result<Bytes, axum::Error>> + Unpin> Data for S {}

enum Arrival {
    Whole,
    CutShort,
    TooLong,
}
