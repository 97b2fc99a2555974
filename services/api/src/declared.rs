//! Applies the queues and policy that a deployment declares, as the operator would, but with no server running.

use muster_proto::{
    ApplyPolicyRequest, ApplyQueuesRequest, policy_service_server::PolicyService, queue_service_server::QueueService,
    with_token,
};
use muster_runtime::{Credentials, Peer, Secret};
use muster_store::Store;
use tonic::Status;

use crate::Api;

/// Never shown outside this process.
const TOKEN: &str = "declared";

/// Gives the changes.
pub async fn declare(store: Store, queues: Option<String>, policy: Option<String>) -> Result<Vec<String>, Status> {
    let token = Secret::from(TOKEN.to_owned());
    // The feeder finds changes by itself within seconds.
    let feeder = Peer::new(&[], Credentials { token: token.clone(), tls: None })
        .map_err(|error| Status::internal(error.to_string()))?;
    let api = Api {
        store,
        files: muster_files::Files::in_memory(),
        feeder,
        operator_token: token,
        catalogue: Default::default(),
        facts: Default::default(),
    };
    // Both are tried first, so that a refusal of one leaves the other as it was.
    apply(&api, &queues, &policy, true).await?;
    apply(&api, &queues, &policy, false).await
}

async fn apply(
    api: &Api,
    queues: &Option<String>,
    policy: &Option<String>,
    validate_only: bool,
) -> Result<Vec<String>, Status> {
    let mut changes = Vec::new();
    if let Some(file) = queues.clone() {
        let answer =
            api.apply_queues(with_token(TOKEN, ApplyQueuesRequest { file, validate_only })).await?.into_inner();
        if !answer.stray_queues.is_empty() {
            return Err(Status::invalid_argument(format!(
                "no parent lists the queues {}",
                answer.stray_queues.join(", ")
            )));
        }
        changes = answer.changes;
    }
    if let Some(file) = policy.clone() {
        changes.extend(
            api.apply_policy(with_token(TOKEN, ApplyPolicyRequest { file, validate_only })).await?.into_inner().changes,
        );
    }
    Ok(changes)
}
