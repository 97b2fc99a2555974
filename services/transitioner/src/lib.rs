//! The transitioner: moves workunits on when their results end.
//!
//! It reads a workunit, asks the validator if there is something to judge, and writes the outcome back unless the
//! workunit has changed meanwhile. No lock is held in between, so any number of replicas can work side by side.

mod attempt;
mod docket;
mod judging;
pub mod machine;

use std::{sync::Arc, time::Duration};

use attempt::Pace;
use muster_model::{AppId, WorkunitId};
use muster_proto::{
    AdvanceRequest, AdvanceResponse, DeliverRequest, GrantRequest, RefillRequest, Validation, Validator,
    assimilator_service_client::AssimilatorServiceClient,
    credit_service_client::CreditServiceClient,
    feeder_service_client::FeederServiceClient,
    transitioner_service_server::{TransitionerService, TransitionerServiceServer},
};
use muster_runtime::{Crews, Outbox, Pass, Peer, call, sweep};
use muster_store::{Store, batches::KnownBatches, catalogue::Snapshot};
use tonic::{Code, Request, Response, Status};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP_LIMIT: usize = 1000;
/// A workunit that keeps changing under a transition is left to the sweep.
const MAX_ATTEMPTS: usize = 3;
const JUDGES_PER_APP: usize = 8;
/// For built-in validators. An app's own gets one at a time, since any one of them may hang it.
const CASES_PER_CALL: usize = 16;

pub struct Settings {
    pub store: Store,
    pub validator: Peer,
    pub credit: Peer,
    pub assimilator: Peer,
    pub feeder: Peer,
}

struct Engine {
    store: Store,
    validator: Peer,
    catalogue: Snapshot,
    batches: KnownBatches,
    docket: docket::Docket,
    judges: Crews<AppId>,
    grants: Outbox,
    deliveries: Outbox,
    refills: Outbox,
}

pub struct Transitioner(Arc<Engine>);

pub fn start(
    Settings { store, validator, credit, assimilator, feeder }: Settings,
) -> TransitionerServiceServer<Transitioner> {
    let (catalogue, batches, docket) = Default::default();
    let engine = Arc::new(Engine {
        store,
        validator,
        catalogue,
        batches,
        docket,
        judges: Crews::new(JUDGES_PER_APP),
        grants: Outbox::new("credit service", credit, |peer, _| async move {
            call!(peer, CreditServiceClient::grant, GrantRequest {}).await
        }),
        deliveries: Outbox::new("assimilator", assimilator, |peer, app_ids| async move {
            call!(peer, AssimilatorServiceClient::deliver, DeliverRequest { app_ids }).await
        }),
        refills: Outbox::new("feeder", feeder, |peer, lane_ids| async move {
            call!(peer, FeederServiceClient::refill, RefillRequest { lane_ids }).await
        }),
    });
    sweep("advance overdue workunits", SWEEP_INTERVAL, engine.clone(), Engine::sweep);
    TransitionerServiceServer::new(Transitioner(engine))
}

#[tonic::async_trait]
impl TransitionerService for Transitioner {
    async fn advance(&self, request: Request<AdvanceRequest>) -> Result<Response<AdvanceResponse>, Status> {
        self.0.advance(request.into_inner().workunit_ids.into_iter().map(WorkunitId).collect(), Pace::Quick).await?;
        Ok(Response::new(AdvanceResponse {}))
    }
}

impl Engine {
    async fn sweep(self: Arc<Self>) -> Result<Pass, Status> {
        let excusing = self.store.excuse_outage(SWEEP_LIMIT).await?;
        let mut ids = self.store.time_out(SWEEP_LIMIT).await?;
        ids.extend(self.store.lease_overdue(SWEEP_LIMIT).await?);
        self.advance_or_put_off(&ids, Pace::Quick)
            .await
            .map(|()| if excusing { Pass::More } else { Pass::after(ids.len(), SWEEP_LIMIT) })
    }

    async fn advance_or_put_off(self: &Arc<Self>, ids: &[WorkunitId], pace: Pace) -> Result<(), Status> {
        match self.advance(ids.to_vec(), pace).await {
            Ok(()) => Ok(()),
            Err(status) if status.code() == Code::Unavailable => {
                self.store.put_off(ids, Some(status.message()), false).await?;
                Err(status)
            }
            // One workunit that cannot be advanced must not hold back those leased with it.
            Err(_) => {
                for &id in ids {
                    if let Err(status) = self.advance(vec![id], pace).await {
                        self.store.put_off(&[id], Some(status.message()), status.code() != Code::Unavailable).await?;
                    }
                }
                Ok(())
            }
        }
    }

    async fn advance(self: &Arc<Self>, mut ids: Vec<WorkunitId>, pace: Pace) -> Result<(), Status> {
        for _ in 0..MAX_ATTEMPTS {
            if !ids.is_empty() {
                ids = self.attempt(&self.store.read_due(&ids).await?, pace).await?;
            }
        }
        Ok(())
    }

    /// Leaves a workunit to its app's own workers.
    fn refer(self: &Arc<Self>, app: AppId, id: WorkunitId, validation: &Validation) {
        self.docket.add(app, id);
        let Some(place) = self.judges.join(app) else { return };
        let at_once =
            if matches!(validation.validator(), Validator::Script | Validator::Server) { 1 } else { CASES_PER_CALL };
        let (engine, lease) = (self.clone(), 2 * muster_hooks::time_limit(validation.timeout_seconds));
        tokio::spawn(async move {
            while let ids @ [_, ..] = &engine.docket.take(app, at_once)[..] {
                // Whatever fails here is still due, and the sweep reports it.
                if engine.store.hold_due(ids, lease.as_secs_f64()).await.is_ok() {
                    let _ = engine.advance_or_put_off(ids, Pace::Slow).await;
                }
                engine.docket.close(app, ids);
            }
            drop(place);
        });
    }
}
