//! Streams validated outputs.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::TryStreamExt;

use muster_proto::{FetchOutputsResponse, OutputPiece, WantedOutput};
use muster_store::batches::Batch;
use tonic::{Code, Status};

use crate::{
    Api,
    conventions::{Answer, Outflow, Outlet, invalid, not_found, refusal, stream},
};

/// With outputs of up to 4 KiB, this keeps a message under the 4 MiB that gRPC clients accept by default.
const OUTPUTS_PER_MESSAGE: usize = 512;
const MESSAGE_BYTES: usize = 1 << 20;
const MAX_WANTED: usize = 10_000;

/// Where to start in each output, by job number and position. Empty means every output, whole.
type Offsets = BTreeMap<(i64, i16), u64>;

fn retired() -> Status {
    refusal(Code::FailedPrecondition, "BATCH_RETIRED", "the batch is retired, and its outputs have been deleted")
}

impl Api {
    pub(crate) fn stream_outputs(
        &self,
        batch: Batch,
        wanted: Vec<WantedOutput>,
    ) -> Answer<Outflow<FetchOutputsResponse>> {
        if batch.is_retired() {
            return Err(retired());
        }
        if wanted.len() > MAX_WANTED {
            return Err(invalid("outputs", format!("ask for at most {MAX_WANTED} outputs at a time")));
        }
        let mut offsets = Offsets::new();
        for WantedOutput { job_number, name, offset } in wanted {
            let position = batch.settings.outputs.iter().position(|output| output.name == name);
            offsets.insert((job_number as i64, position.ok_or_else(|| not_found("output", &name))? as i16), offset);
        }
        let api = self.clone();
        stream(move |outlet| async move {
            let mut named: Vec<i64> = offsets.keys().map(|(number, _)| *number).collect();
            named.dedup();
            let mut numbers = named.into_iter().chain(0..if offsets.is_empty() { batch.progress.total } else { 0 });
            loop {
                let page: Vec<i64> =
                    numbers.by_ref().take(OUTPUTS_PER_MESSAGE / batch.settings.outputs.len().max(1)).collect();
                if page.is_empty() {
                    return Ok(());
                }
                api.send_outputs(&batch, &page, &offsets, &outlet).await?;
            }
        })
    }

    async fn send_outputs(
        &self,
        batch: &Batch,
        numbers: &[i64],
        offsets: &Offsets,
        outlet: &Outlet<FetchOutputsResponse>,
    ) -> Result<(), Status> {
        let (mut pieces, mut large_bytes) = (Vec::new(), 0);
        for answer in self.store.answers(batch.id, numbers).await? {
            let offset = offsets.get(&(answer.number, answer.position)).copied().or(offsets.is_empty().then_some(0));
            let (Some(offset), Some(spec)) = (offset, batch.settings.outputs.get(answer.position as usize)) else {
                continue;
            };
            let (size, piece) = (answer.output.digest.size, |data, last| OutputPiece {
                job: answer.job.clone(),
                output: spec.name.clone(),
                data,
                last,
            });
            let small = match (answer.output.content, &answer.output.object) {
                _ if offset >= size => Bytes::new(),
                (Some(content), _) => Bytes::from(content).slice(offset as usize..),
                (None, Some(key)) => {
                    let mut content = self.files.read(key, offset..size).await?;
                    while let Some(data) = content.try_next().await? {
                        large_bytes += data.len();
                        pieces.push(piece(data, false));
                        if large_bytes >= MESSAGE_BYTES {
                            outlet.send(FetchOutputsResponse { pieces: std::mem::take(&mut pieces) }).await?;
                            large_bytes = 0;
                        }
                    }
                    Bytes::new()
                }
                (None, None) => {
                    let why = format!(
                        "the outputs of job {} have been deleted, since its assimilator took them or the batch was retired",
                        answer.job
                    );
                    return Err(refusal(Code::FailedPrecondition, "OUTPUT_GONE", why));
                }
            };
            pieces.push(piece(small, true));
        }
        if pieces.is_empty() { Ok(()) } else { outlet.send(FetchOutputsResponse { pieces }).await }
    }
}
