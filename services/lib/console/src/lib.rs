//! The console. It is a client of the public gRPC API with the visitor's own session, so it can show and do exactly
//! what their token can.

mod apps;
mod batches;
mod hosts;
mod jobs;
mod login;
mod overview;
mod queues;
mod visitor;

use axum::{
    Router,
    response::Redirect,
    routing::{get, post},
};
use tonic::service::Routes;

/// `api` has the public services.
pub fn router(api: Routes) -> Router {
    let pages = Router::new()
        .route("/", get(overview::show))
        .route("/login", get(login::arrive).post(login::submit))
        .route("/logout", post(login::leave))
        .route("/queues", get(queues::show).post(queues::change))
        .route("/batches", get(batches::list))
        .route("/batch", get(batches::show).post(batches::change))
        .route("/outputs", get(batches::download))
        .route("/job", get(jobs::show))
        .route("/hosts", get(hosts::list))
        .route("/host", get(hosts::show).post(hosts::change))
        .route("/apps", get(apps::list))
        .route("/app", get(apps::show).post(apps::change))
        .route("/{other}", get(async || visitor::Failure::from(tonic::Status::not_found("there is no such page"))));
    let enter = || get(async || Redirect::to("/console/"));
    Router::new()
        .route("/", enter())
        .route("/console", enter())
        .nest("/console/", muster_web::guarded(pages).with_state(api))
}
