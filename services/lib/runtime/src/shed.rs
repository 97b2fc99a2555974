//! Turns requests away at once when too many are under way, rather than letting all of them wait.

use axum::{BoxError, Router, error_handling::HandleErrorLayer, response::Response};
use tower::{ServiceBuilder, limit::GlobalConcurrencyLimitLayer};

use crate::metrics::SHED;

/// Lets the routes of `router` have `limit` requests between them. `kind` names them in the metrics.
pub fn shed<S>(router: Router<S>, kind: &'static str, limit: usize, refusal: fn() -> Response) -> Router<S>
where
    S: Clone + Send + Sync + 'static,
{
    let count = SHED.with_label_values(&[kind]);
    let refuse = HandleErrorLayer::new(move |_: BoxError| {
        count.inc();
        std::future::ready(refusal())
    });
    router.layer(ServiceBuilder::new().layer(refuse).load_shed().layer(GlobalConcurrencyLimitLayer::new(limit)))
}
