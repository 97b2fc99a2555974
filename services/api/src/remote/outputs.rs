//! get_output.php.

use axum::{
    body::Body,
    extract::{Query, State},
    http::header::{CONTENT_LENGTH, CONTENT_TYPE},
    response::{IntoResponse, Response},
};
use muster_boinc::remote::{BatchRef, reply::Stage};
use muster_model::{BatchId, ResultId, WorkunitId, md5_hex};
use muster_proto::WantedOutput;
use subtle::ConstantTimeEq;
use tonic::Status;

use super::{Remote, seal};
use crate::{
    Api,
    conventions::{invalid, not_found},
};

#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Wanted {
    cmd: String,
    auth_str: String,
    result_name: String,
    wu_name: String,
    file_num: i16,
    batch_id: i64,
    wu_id: i64,
}

/// An error is not a 200, as BOINC's is, because callers would save it as the file.
pub async fn get(State(api): State<Api>, Query(wanted): Query<Wanted>) -> Response {
    answer(&api, wanted).await.unwrap_or_else(|status| {
        (muster_web::http_code(&status), format!("ERROR: {}", status.message())).into_response()
    })
}

/// The owner of `batch`, if `proof` is the hash of one of their tokens and `subject`.
async fn prover(api: &Api, batch: Option<BatchId>, subject: &str, proof: &str) -> Result<Remote, Status> {
    let sealed = api.store.sealed_tokens(batch.unwrap_or_default()).await?;
    let token = sealed
        .iter()
        .filter_map(|sealed| seal::open(&api.operator_token, sealed))
        .find(|token| md5_hex(&[token, subject]).as_bytes().ct_eq(proof.as_bytes()).into());
    Remote::of(
        api,
        token
            .ok_or_else(|| Status::permission_denied("there is no such output, or the auth_str is not its owner's"))?,
    )
    .await
}

async fn answer(api: &Api, wanted: Wanted) -> Result<Response, Status> {
    match &*wanted.cmd {
        "result_file" => {
            let result = ResultId(wanted.result_name.parse().unwrap_or(0));
            let batch = api.store.job_of(result.workunit()).await?.map(|(batch, _)| batch);
            prover(api, batch, &wanted.result_name, &wanted.auth_str).await?.file(result, wanted.file_num).await
        }
        "workunit_file" => {
            let remote = Remote::of(api, wanted.auth_str).await?;
            let (batch, number) = remote.job(&wanted.wu_name).await?;
            let job = remote.line_of(&batch, number).await?;
            let answer = job
                .ending
                .filter(|_| job.stage == Stage::Done)
                .ok_or_else(|| not_found("answer for the job", &wanted.wu_name))?;
            remote.file(ResultId(answer.result), wanted.file_num).await
        }
        "batch_files" => {
            prover(api, Some(BatchId(wanted.batch_id)), &wanted.batch_id.to_string(), &wanted.auth_str)
                .await?
                .archive(wanted.batch_id, None)
                .await
        }
        "workunit_files" => {
            let (batch, number) = api.store.job_of(WorkunitId(wanted.wu_id)).await?.unzip();
            prover(api, batch, &wanted.wu_id.to_string(), &wanted.auth_str)
                .await?
                .archive(batch.unwrap_or_default().0, number)
                .await
        }
        _ => Err(invalid("cmd", "there is no such command")),
    }
}

impl Remote {
    async fn file(&self, result: ResultId, position: i16) -> Result<Response, Status> {
        let found = self.api.store.outputs_of(result).await?.into_iter().find(|(own, _)| *own == position);
        let (_, output) = found.ok_or_else(|| not_found("output", position))?;
        let body = match (output.content, output.object) {
            (Some(content), _) => Body::from(content),
            (None, Some(key)) => Body::from_stream(self.api.files.read(&key, 0..output.digest.size).await?),
            (None, None) => return Err(Status::not_found("the output has been deleted")),
        };
        Ok((
            [(CONTENT_TYPE, "application/octet-stream".into()), (CONTENT_LENGTH, output.digest.size.to_string())],
            body,
        )
            .into_response())
    }

    /// Of a batch's answers, or of one job's.
    async fn archive(&self, id: i64, job: Option<i64>) -> Result<Response, Status> {
        let batch = self.batch(BatchRef::Id(id)).await?;
        let of_job = |number: i64| {
            batch.settings.outputs.iter().map(move |output| WantedOutput {
                job_number: number as u64,
                name: output.name.clone(),
                offset: 0,
            })
        };
        let wanted = job.into_iter().flat_map(of_job).collect();
        let outputs = self.api.stream_outputs(batch, wanted)?.into_inner();
        Ok(muster_web::zip::download(id, outputs, |piece| format!("{}_{}", piece.job, piece.output.replace('/', "_"))))
    }
}
