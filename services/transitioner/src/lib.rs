//! The transitioner: moves workunits on when their results end.
//!
//! It reads a workunit, asks the validator if there is something to judge, and writes the outcome back unless the
//! workunit has changed meanwhile. No lock is held in between, so any number of replicas can work side by side.

mod judging;
mod machine;

use std::{collections::HashSet, sync::Arc, time::Duration};

use machine::{Copy, Ruling, Workunit};
use muster_model::{AppSettings, BatchId, Verdict, WorkunitId};
use muster_proto::{
    AdvanceRequest, AdvanceResponse, GrantRequest, RefillRequest,
    credit_service_client::CreditServiceClient,
    feeder_service_client::FeederServiceClient,
    transitioner_service_server::{TransitionerService, TransitionerServiceServer},
};
use muster_runtime::{Outbox, Pass, Peer, call, sweep};
use muster_store::{Store, transitions::DueWorkunit};
use tonic::{Code, Request, Response, Status};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_LIMIT: usize = 1000;
/// A workunit that keeps changing under a transition is left to the sweep.
const MAX_ATTEMPTS: usize = 3;
const CACHED_BATCHES: usize = 10_000;

pub struct Settings {
    pub store: Store,
    pub validator: Peer,
    pub credit: Peer,
    pub feeder: Peer,
}

pub struct Transitioner {
    store: Store,
    validator: Peer,
    /// A batch's outputs and replication rules never change.
    batches: quick_cache::sync::Cache<BatchId, Arc<AppSettings>>,
    grants: Outbox,
    refills: Outbox,
}

pub fn start(Settings { store, validator, credit, feeder }: Settings) -> TransitionerServiceServer<Transitioner> {
    let transitioner = Arc::new(Transitioner {
        store,
        validator,
        batches: quick_cache::sync::Cache::new(CACHED_BATCHES),
        grants: Outbox::new("credit service", move |result_ids| {
            let peer = credit.clone();
            async move { call!(peer, CreditServiceClient::grant, GrantRequest { result_ids }).await.map(drop) }
        }),
        refills: Outbox::new("feeder", move |lane_ids| {
            let peer = feeder.clone();
            async move { call!(peer, FeederServiceClient::refill, RefillRequest { lane_ids }).await.map(drop) }
        }),
    });
    let sweeper = transitioner.clone();
    sweep("advance overdue workunits", SWEEP_INTERVAL, move || {
        let transitioner = sweeper.clone();
        async move { transitioner.sweep().await }
    });
    TransitionerServiceServer::from_arc(transitioner)
}

#[tonic::async_trait]
impl TransitionerService for Transitioner {
    async fn advance(&self, request: Request<AdvanceRequest>) -> Result<Response<AdvanceResponse>, Status> {
        self.advance_all(request.into_inner().workunit_ids.into_iter().map(WorkunitId).collect()).await?;
        Ok(Response::new(AdvanceResponse {}))
    }
}

impl Transitioner {
    async fn sweep(&self) -> Result<Pass, Status> {
        let mut ids = self.store.time_out(SWEEP_LIMIT).await?;
        ids.extend(self.store.lease_overdue(SWEEP_LIMIT).await?);
        match self.advance_all(ids.clone()).await {
            Ok(()) => {}
            Err(status) if status.code() == Code::Unavailable => {
                self.store.note_transition_error(&ids, status.message()).await?;
                return Err(status);
            }
            // One workunit that cannot be advanced must not hold back those leased with it.
            Err(_) => {
                for &id in &ids {
                    if let Err(status) = self.advance_all(vec![id]).await {
                        self.store.note_transition_error(&[id], status.message()).await?;
                    }
                }
            }
        }
        Ok(Pass::after(ids.len(), SWEEP_LIMIT))
    }

    async fn advance_all(&self, mut ids: Vec<WorkunitId>) -> Result<(), Status> {
        for _ in 0..MAX_ATTEMPTS {
            if !ids.is_empty() {
                ids = self.attempt(&self.store.read_due(&ids).await?).await?;
            }
        }
        Ok(())
    }

    /// Gives the workunits that changed between the read and the write.
    async fn attempt(&self, due: &[DueWorkunit]) -> Result<Vec<WorkunitId>, Status> {
        let (mut changes, mut in_court, mut cases) = (Vec::new(), Vec::new(), Vec::new());
        for read in due {
            let settings = self.settings(read.batch_id).await?;
            let copies = read.results().map(|(id, state, verdict)| Copy { id, state, verdict }).collect();
            let workunit = Workunit {
                rules: settings.replication,
                state: read.state,
                canonical: read.canonical_result_id,
                copies,
            };
            match judging::case(read, &workunit, settings.outputs.len()) {
                Some(case) => {
                    cases.push(case);
                    in_court.push((read, workunit));
                }
                None => changes.push((read, workunit.advance(&Ruling::default()))),
            }
        }
        // Workunits that need no validator go ahead even while it is down.
        let judged = judging::judge(&self.validator, cases).await.map(|rulings| {
            changes.extend(
                in_court.iter().zip(&rulings).map(|((read, workunit), ruling)| (*read, workunit.advance(ruling))),
            );
        });
        if changes.is_empty() {
            return judged.map(|()| Vec::new());
        }

        let written = HashSet::<_>::from_iter(self.store.write_transitions(&changes).await?);
        let (done, stale): (Vec<_>, Vec<_>) = changes.iter().partition(|(read, _)| written.contains(&read.id));
        let verdicts = done.iter().flat_map(|(_, next)| &next.verdicts);
        self.grants.post(verdicts.filter(|(_, verdict)| *verdict == Verdict::Valid).map(|(result, _)| result.0));
        self.refills.post(done.iter().filter(|(read, next)| next.wanted > read.wanted).map(|(read, _)| read.lane_id.0));
        judged.map(|()| stale.iter().map(|(read, _)| read.id).collect())
    }

    async fn settings(&self, batch: BatchId) -> Result<Arc<AppSettings>, Status> {
        let load = async {
            let found =
                self.store.batch(batch).await?.ok_or_else(|| Status::internal(format!("batch {batch} is missing")))?;
            Ok(Arc::new(found.settings))
        };
        self.batches.get_or_insert_async(&batch, load).await
    }
}
