//! The api: all that submitters and operators touch, and the accounts and small files that the gateway asks for.

mod access;
mod apps;
mod auth;
mod batches;
mod conventions;
mod credentials;
mod declared;
mod diagnosis;
mod differences;
mod explanations;
mod files;
mod fleet;
mod gauges;
mod hooks;
mod imports;
mod jobs;
mod loader;
mod mail;
mod outputs;
mod passwords;
mod policy;
mod portal;
mod preferences;
mod profiles;
mod project;
mod queues;
mod remote;
mod sessions;
mod settings;
mod shapes;
mod site;
mod standing;
mod submission;
mod targets;
mod versions;

use std::sync::Arc;

pub use declared::declare;
pub use hooks::check_validation;
pub use mail::Mailer;
use muster_files::Files;
use muster_proto::{
    RefillRequest, access_service_server::AccessServiceServer, app_service_server::AppServiceServer,
    batch_service_server::BatchServiceServer, feeder_service_client::FeederServiceClient,
    file_service_server::FileServiceServer, fleet_service_server::FleetServiceServer,
    import_service_server::ImportServiceServer, job_service_server::JobServiceServer,
    policy_service_server::PolicyServiceServer, portal_service_server::PortalServiceServer,
    project_service_server::ProjectServiceServer, queue_service_server::QueueServiceServer,
    site_service_server::SiteServiceServer, stub,
};
use muster_runtime::{Peer, Secret, call, server::Services};
use muster_store::{Store, catalogue::Snapshot, facts::RecentFacts};
pub use sessions::console_link;
pub use settings::check_app;

pub struct Settings {
    pub store: Store,
    pub files: Files,
    pub feeder: Peer,
    pub operator_token: Secret,
    /// Whether anything will read the metrics.
    pub is_watched: bool,
    pub mailer: Option<Mailer>,
}

#[derive(Clone)]
pub struct Api {
    store: Store,
    files: Files,
    feeder: Peer,
    operator_token: Secret,
    catalogue: Arc<Snapshot>,
    facts: Arc<RecentFacts>,
}

/// Gives the public services with the console, and adds those for the gateway to `internal`.
pub fn start(
    Settings { store, files, feeder, operator_token, is_watched, mailer }: Settings,
    internal: &mut Services,
    tokens: &[Secret],
) -> Services {
    let api = Api { store, files, feeder, operator_token, catalogue: Arc::default(), facts: Arc::default() };
    if is_watched {
        gauges::keep_up(api.clone());
    }
    let mut public = Services::default();
    public.add_public(AccessServiceServer::new(api.clone()));
    public.add_public(stub!(AppServiceServer, api.clone()));
    public.add_public(stub!(BatchServiceServer, api.clone()));
    public.add_public(stub!(FileServiceServer, api.clone()));
    public.add_public(FleetServiceServer::new(api.clone()));
    public.add_public(stub!(ImportServiceServer, api.clone()));
    public.add_public(JobServiceServer::new(api.clone()));
    public.add_public(PolicyServiceServer::new(api.clone()));
    public.add_public(ProjectServiceServer::new(api.clone()));
    public.add_public(QueueServiceServer::new(api.clone()));
    public.add_pages(muster_console::router(public.routes()));
    internal.add_internal_pages(remote::router(api.clone()), tokens);
    let portal = Arc::new(portal::Portal::new(api, mailer));
    internal.add_internal(PortalServiceServer::from_arc(portal.clone()), tokens);
    internal.add_internal(SiteServiceServer::from_arc(portal), tokens);
    public
}

impl Api {
    /// Has the cache take up a change to a batch at once. If the call is lost, the feeder catches up within seconds.
    async fn refill(&self, batch: muster_model::BatchId) {
        if let Ok(lanes) = self.store.lanes_of(batch).await
            && !lanes.is_empty()
        {
            self.feed(lanes.into_iter().map(|(lane, _)| lane.0).collect()).await;
        }
    }

    /// With no lanes, has the feeder let in whatever may start.
    async fn feed(&self, lane_ids: Vec<i64>) {
        let _ = call!(self.feeder, FeederServiceClient::refill, RefillRequest { lane_ids }).await;
    }
}
