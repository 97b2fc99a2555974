//! A submitter who keeps both queues supplied, repeats each call until it is answered, and keeps their own record.

use std::{cell::RefCell, collections::BTreeMap, time::Duration};

use muster::cli::Api;
use muster_model::Digest;
use muster_proto::*;
use muster_tests::{eventually, until};
use tonic::{Code, Status};

use crate::hosts::Hosts;

const JOBS_PER_CALL: usize = 100;
/// Jobs beyond those that the hosts have had.
const BACKLOG: usize = 1000;

pub struct Submitter {
    api: Api,
    /// The jobs that each batch has acknowledged.
    pub record: RefCell<BTreeMap<i64, usize>>,
}

async fn insist<T>(what: &str, mut call: impl AsyncFnMut() -> Result<tonic::Response<T>, Status>) -> T {
    let is_passing = |status: &Status| {
        std::error::Error::source(status).is_some()
            || matches!(status.code(), Code::Unavailable | Code::Cancelled | Code::Unknown)
    };
    eventually(what, async || call().await.inspect_err(|status| assert!(is_passing(status), "{what}: {status}")).ok())
        .await
        .into_inner()
}

impl Submitter {
    pub fn new(api: Api) -> Self {
        Self { api, record: RefCell::default() }
    }

    /// Until the faults are over, and there have been `at_least` jobs.
    pub async fn feed(&self, hosts: &Hosts, is_calm: impl Fn() -> bool, at_least: usize) {
        let submitted = || self.record.borrow().values().sum::<usize>();
        while !is_calm() || submitted() < at_least {
            if submitted() < hosts.record.borrow().tasks.len() / 2 + BACKLOG {
                let number = self.record.borrow().len();
                let id = self.submit(number).await;
                assert!(
                    self.record.borrow_mut().insert(id, 2 * JOBS_PER_CALL).is_none(),
                    "two batches are number {id}"
                );
            } else {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        }
    }

    /// Uploads an input, submits some jobs, appends as many and closes the batch.
    async fn submit(&self, number: usize) -> i64 {
        let (queue, data) = (
            if number % 5 == 4 { "capped" } else { "default" },
            format!("{number:8}").repeat(if number.is_multiple_of(3) { 1000 } else { 10 }),
        );
        let sha256 = bytes::Bytes::copy_from_slice(&Digest::of(data.as_bytes()).sha256);
        let upload =
            UploadFilesRequest { pieces: vec![FilePiece { sha256: sha256.clone(), data: data.into(), last: true }] };
        insist("an input is uploaded", async || {
            self.api.files().upload_files(tokio_stream::iter([upload.clone()])).await
        })
        .await;

        let jobs = vec![Job { args: vec![queue.into()], inputs: vec![sha256], ..Job::default() }; JOBS_PER_CALL];
        let header = BatchHeader {
            app: "app".into(),
            queue: queue.into(),
            idempotency_key: number.to_string(),
            open: true,
            ..BatchHeader::default()
        };
        let first = SubmitBatchRequest { header: Some(header), jobs: jobs.clone(), last: true };
        let submit = || {
            insist("a batch is submitted", async || {
                self.api.batches().submit_batch(tokio_stream::iter([first.clone()])).await
            })
        };
        let (id, twin) = futures::join!(submit(), submit());
        let [id, twin] = [id, twin].map(|answer: SubmitBatchResponse| answer.batch.unwrap().id);
        assert_eq!(id, twin, "a repeated submission made another batch");

        let more = AppendJobsRequest { batch_id: id, jobs, request_id: "more".into() };
        let append = || insist("jobs are appended", async || self.api.batches().append_jobs(more.clone()).await);
        futures::join!(append(), append());
        let close = UpdateBatchRequest {
            batch: Some(Batch { id, ..Batch::default() }),
            update_mask: Some(prost_types::FieldMask { paths: vec!["open".into()] }),
        };
        insist("a batch is closed", async || self.api.batches().update_batch(close.clone()).await).await;
        id
    }

    pub async fn wait(&self) {
        let ids = Vec::from_iter(self.record.borrow().keys().copied());
        for id in ids {
            let get = async || {
                self.api.batches().get_batch(GetBatchRequest { id, read_mask: Some(Default::default()) }).await
            };
            until(&format!("batch {id} ends"), async || {
                insist("a batch is shown", get).await.batch.unwrap().state() == BatchState::Finished
            })
            .await;
        }
    }
}
