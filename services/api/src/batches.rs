//! Batches: their status and their outputs.

use bytes::Bytes;
use futures::TryStreamExt;
use muster_model::BatchId;
use muster_proto::{
    self as proto, BatchState, FetchOutputsRequest, FetchOutputsResponse, GetBatchRequest, GetBatchResponse,
    OutputPiece, SubmitBatchRequest, SubmitBatchResponse, batch_service_server::BatchService,
};
use muster_store::batches::{Batch, Progress};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use crate::{Answer, Api};

/// With outputs of up to 4 KiB, this keeps a message under the 4 MiB that gRPC clients accept by default.
const OUTPUTS_PER_MESSAGE: usize = 512;

type Outlet = mpsc::Sender<Result<FetchOutputsResponse, Status>>;

#[tonic::async_trait]
impl BatchService for Api {
    async fn submit_batch(&self, request: Request<Streaming<SubmitBatchRequest>>) -> Answer<SubmitBatchResponse> {
        let (api, messages) = (self.clone(), self.authorize(request)?);
        // A task of its own, so that a caller who goes away does not stop it from clearing up.
        let submitted = tokio::spawn(async move { api.submit(messages).await }).await;
        let (id, repeated) = submitted.map_err(|_| Status::internal("the submission failed"))??;
        Ok(Response::new(SubmitBatchResponse { batch: Some(to_proto(self.batch(id).await?)), repeated }))
    }

    async fn get_batch(&self, request: Request<GetBatchRequest>) -> Answer<GetBatchResponse> {
        let id = BatchId(self.authorize(request)?.id);
        Ok(Response::new(GetBatchResponse { batch: Some(to_proto(self.batch(id).await?)) }))
    }

    type FetchOutputsStream = ReceiverStream<Result<FetchOutputsResponse, Status>>;

    async fn fetch_outputs(&self, request: Request<FetchOutputsRequest>) -> Answer<Self::FetchOutputsStream> {
        let batch = self.batch(BatchId(self.authorize(request)?.batch_id)).await?;
        let (api, (outlet, stream)) = (self.clone(), mpsc::channel(2));
        tokio::spawn(async move {
            if let Err(status) = api.send_outputs(&batch, &outlet).await {
                let _ = outlet.send(Err(status)).await;
            }
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}

impl Api {
    async fn batch(&self, id: BatchId) -> Result<Batch, Status> {
        self.store.batch(id).await?.ok_or_else(|| Status::not_found(format!("there is no batch {id}")))
    }

    async fn send_outputs(&self, batch: &Batch, outlet: &Outlet) -> Result<(), Status> {
        let send = async |pieces: Vec<OutputPiece>| {
            outlet.send(Ok(FetchOutputsResponse { pieces })).await.map_err(|_| Status::cancelled("the caller has gone"))
        };
        let jobs_per_page = OUTPUTS_PER_MESSAGE / batch.settings.outputs.len();
        for first in (0..batch.progress.total).step_by(jobs_per_page) {
            let mut pieces = Vec::new();
            for answer in self.store.answers(batch.id, first..first + jobs_per_page as i64).await? {
                let Some(spec) = batch.settings.outputs.get(answer.position as usize) else { continue };
                let piece =
                    |data: Bytes, last| OutputPiece { job: answer.job.clone(), output: spec.name.clone(), data, last };
                if let Some(key) = &answer.output.object {
                    let mut content = self.files.read(key, 0..answer.output.digest.size).await?;
                    while let Some(data) = content.try_next().await? {
                        pieces.push(piece(data, false));
                        send(std::mem::take(&mut pieces)).await?;
                    }
                }
                pieces.push(piece(answer.output.content.unwrap_or_default().into(), true));
            }
            if !pieces.is_empty() {
                send(pieces).await?;
            }
        }
        Ok(())
    }
}

pub fn progress_to_proto(progress: &Progress) -> proto::Progress {
    proto::Progress {
        total: progress.total as u64,
        done: progress.done as u64,
        failed: progress.failed as u64,
        running_copies: progress.running as u64,
        credit: progress.credit.credits(),
    }
}

fn to_proto(batch: Batch) -> proto::Batch {
    let finished = batch.progress.done + batch.progress.failed == batch.progress.total;
    proto::Batch {
        id: batch.id.0,
        name: batch.name,
        app: batch.app,
        queue: batch.queue,
        state: if finished { BatchState::Finished } else { BatchState::Running }.into(),
        progress: Some(progress_to_proto(&batch.progress)),
        create_time: Some(prost_types::Timestamp { seconds: batch.created_at, nanos: 0 }),
    }
}
