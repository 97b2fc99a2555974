//! The assimilator: hands each job that has ended to its app's own script or server, at least once.
//!
//! Each app has its own few workers, so one that is slow or down holds up no other.

mod handover;

use std::{sync::Arc, time::Duration};

use muster_files::Files;
use muster_hooks::{Scripts, Servers, Setback, time_limit};
use muster_model::AppId;
use muster_proto::{
    DeliverRequest, DeliverResponse,
    assimilator_service_server::{AssimilatorService, AssimilatorServiceServer},
};
use muster_runtime::{Crews, Pass, sweep};
use muster_store::{Store, batches::KnownBatches, catalogue::Snapshot};
use tonic::{Request, Response, Status};

const SWEEP_INTERVAL: Duration = Duration::from_secs(2);
const WORKERS_PER_APP: usize = 4;
/// A lease outlasts the hook's own time by this, for the files to be read.
const LEASE_MARGIN: Duration = Duration::from_secs(30);

struct Courier {
    store: Store,
    files: Files,
    scripts: Scripts,
    servers: Servers,
    catalogue: Snapshot,
    batches: KnownBatches,
    crews: Crews<AppId>,
}

pub struct Assimilator(Arc<Courier>);

pub fn start(store: Store, files: Files, scripts: Scripts) -> AssimilatorServiceServer<Assimilator> {
    let (servers, catalogue, batches) = Default::default();
    let courier =
        Arc::new(Courier { store, files, scripts, servers, catalogue, batches, crews: Crews::new(WORKERS_PER_APP) });
    sweep("deliver finished jobs", SWEEP_INTERVAL, courier.clone(), Courier::start_workers);
    AssimilatorServiceServer::new(Assimilator(courier))
}

#[tonic::async_trait]
impl AssimilatorService for Assimilator {
    async fn deliver(&self, request: Request<DeliverRequest>) -> Result<Response<DeliverResponse>, Status> {
        request.into_inner().app_ids.into_iter().for_each(|app| self.0.clone().add_worker(AppId(app)));
        Ok(Response::new(DeliverResponse {}))
    }
}

impl Courier {
    async fn start_workers(self: Arc<Self>) -> muster_store::Result<Pass> {
        self.store.apps_with_deliveries().await?.into_iter().for_each(|app| self.clone().add_worker(app));
        Ok(Pass::Finished)
    }

    fn add_worker(self: Arc<Self>, app: AppId) {
        let Some(place) = self.crews.join(app) else { return };
        tokio::spawn(async move {
            // After a failure of the database, the sweep starts the app again.
            while let Ok(true) = self.deliver_one(app).await {}
            drop(place);
        });
    }

    /// Says whether one was due.
    async fn deliver_one(self: &Arc<Self>, id: AppId) -> Result<bool, Status> {
        let view = self.catalogue.current(&self.store).await?;
        let app = view.app(id).ok_or_else(|| Status::not_found("no such app"))?;
        let lease = time_limit(app.settings.assimilation.timeout_seconds) + LEASE_MARGIN;
        let Some(delivery) = self.store.lease_delivery(id, lease.as_secs_f64()).await? else { return Ok(false) };
        self.clone().add_worker(id);
        let (workunit, is_wanted) = (delivery.workunit_id, app.settings.has_assimilator());
        let outcome = if is_wanted { self.hand_over(app, &delivery).await? } else { Ok(()) };
        match outcome {
            Ok(()) => self.store.end_delivery(workunit, is_wanted).await?,
            Err(setback) => {
                tracing::debug!("workunit {workunit} was not delivered: {setback}");
                self.store
                    .put_off_delivery(workunit, &setback.to_string(), matches!(setback, Setback::Fault(_)))
                    .await?;
            }
        }
        Ok(true)
    }
}
