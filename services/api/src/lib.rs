//! The api: all that submitters and operators touch, and the accounts and small files that the gateway asks for.

mod apps;
mod auth;
mod batches;
mod files;
mod portal;
mod project;
mod settings;
mod shapes;
mod submission;

use std::sync::Arc;

use muster_files::Files;
use muster_proto::{
    app_service_server::AppServiceServer, batch_service_server::BatchServiceServer,
    file_service_server::FileServiceServer, portal_service_server::PortalServiceServer,
    project_service_server::ProjectServiceServer, stub,
};
use muster_runtime::{Peer, Secret, server::Services};
use muster_store::{Store, catalogue::Snapshot};

pub struct Settings {
    pub store: Store,
    pub files: Files,
    pub feeder: Peer,
    pub operator_token: Secret,
}

#[derive(Clone)]
pub struct Api {
    store: Store,
    files: Files,
    feeder: Peer,
    operator_token: Secret,
    catalogue: Arc<Snapshot>,
}

/// Gives the public services, and the one for the gateway.
pub fn start(
    Settings { store, files, feeder, operator_token }: Settings,
) -> (Services, PortalServiceServer<portal::Portal>) {
    let api = Api { store, files, feeder, operator_token, catalogue: Arc::default() };
    let mut public = Services::default();
    public.add_public(stub!(AppServiceServer, api.clone()));
    public.add_public(stub!(BatchServiceServer, api.clone()));
    public.add_public(stub!(FileServiceServer, api.clone()));
    public.add_public(stub!(ProjectServiceServer, api.clone()));
    (public, PortalServiceServer::new(portal::Portal::new(api)))
}

type Answer<T> = Result<tonic::Response<T>, tonic::Status>;

fn invalid(why: impl ToString) -> tonic::Status {
    tonic::Status::invalid_argument(why.to_string())
}

/// Checks free text that is to be stored or looked up.
fn check_text(what: &str, text: &str, max_bytes: usize) -> Result<(), tonic::Status> {
    if text.len() > max_bytes || text.contains(char::is_control) {
        return Err(invalid(format!("{what} may have at most {max_bytes} bytes, and no control characters")));
    }
    Ok(())
}
