//! The scheduler: identifies a host, takes its reports, and chooses and sends its work.
//!
//! `rules` and `muster_dispatch` decide; the other modules read and write. A contact normally costs one read and one commit in Postgres
//! and one script in Redis, and concurrent contacts share the first two.

mod contact;
mod dispatch;
mod identity;
mod outputs;
mod plan;
mod reconcile;
mod reply;
mod rounds;
mod rules;
mod standing;
mod sticky;
mod work;

use std::{sync::Arc, time::Duration};

use muster_cache::Cache;
use muster_proto::{
    AdvanceRequest, CheckOutputRequest, CheckOutputResponse, ContactRequest, ContactResponse, FreezeOutputsRequest,
    FreezeOutputsResponse, PulseRequest, PulseResponse,
    scheduler_service_server::{SchedulerService, SchedulerServiceServer},
    stub,
    transitioner_service_client::TransitionerServiceClient,
};
use muster_runtime::{Grouper, Outbox, Peer, call};
use muster_store::{
    Store,
    catalogue::Snapshot,
    contacts::Won,
    facts::RecentFacts,
    hosts::{Caller, Claim},
};
use tonic::{Request, Response, Status};

const MAX_CONTACTS_PER_GROUP: usize = 64;

pub struct Settings {
    pub store: Store,
    pub cache: Cache,
    pub feeder: Peer,
    pub transitioner: Peer,
    /// How soon a host that got no work is asked to call again.
    pub idle_poll: Duration,
}

pub struct Scheduler {
    store: Store,
    catalogue: Snapshot,
    facts: RecentFacts,
    identify: Grouper<Claim, Option<Caller>>,
    commit: Grouper<standing::Write, Won>,
    lanes: dispatch::Lanes,
    due: Outbox,
    idle_poll: Duration,
}

pub fn start(
    Settings { store, cache, feeder, transitioner, idle_poll }: Settings,
) -> SchedulerServiceServer<Scheduler> {
    let (reader, writer) = (store.clone(), store.clone());
    let scheduler = Scheduler {
        catalogue: Snapshot::default(),
        facts: RecentFacts::default(),
        identify: Grouper::new(MAX_CONTACTS_PER_GROUP, move |claims: Arc<[Claim]>| {
            let store = reader.clone();
            async move { Ok(store.identify(&claims).await?) }
        }),
        commit: Grouper::new(MAX_CONTACTS_PER_GROUP, move |writes| standing::commit(writer.clone(), writes)),
        lanes: dispatch::Lanes::new(store.clone(), cache, feeder),
        store,
        due: Outbox::new("transitioner", transitioner, |peer, workunit_ids| async move {
            call!(peer, TransitionerServiceClient::advance, AdvanceRequest { workunit_ids }).await
        }),
        idle_poll,
    };
    stub!(SchedulerServiceServer, scheduler)
}

#[tonic::async_trait]
impl SchedulerService for Scheduler {
    async fn contact(&self, request: Request<ContactRequest>) -> Result<Response<ContactResponse>, Status> {
        self.handle_contact(request.into_inner()).await.map(Response::new)
    }

    async fn check_output(
        &self,
        request: Request<CheckOutputRequest>,
    ) -> Result<Response<CheckOutputResponse>, Status> {
        outputs::check(&self.store, &request.get_ref().name).await.map(Response::new)
    }

    async fn freeze_outputs(
        &self,
        request: Request<FreezeOutputsRequest>,
    ) -> Result<Response<FreezeOutputsResponse>, Status> {
        let outcomes = outputs::freeze(&self.store, request.into_inner().outputs).await?;
        Ok(Response::new(FreezeOutputsResponse { outcomes: outcomes.into_iter().map(i32::from).collect() }))
    }

    async fn pulse(&self, _: Request<PulseRequest>) -> Result<Response<PulseResponse>, Status> {
        self.store.pulse().await?;
        Ok(Response::new(PulseResponse {}))
    }
}
