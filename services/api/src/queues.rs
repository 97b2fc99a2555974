//! The queue tree: applied, stopped and started.

use std::collections::BTreeMap;

use muster_model::Scope;
use muster_proto::{queue_service_server::QueueService, *};
use muster_queues::{Spec, Tree, hadoop};
use muster_store::{catalogue::View, queues::Checked};

use tonic::{Code, Request, Response, Status};

use crate::{
    Api,
    auth::Caller,
    conventions::{Answer, invalid, not_found, refusal},
    differences::{change, flatten},
};

#[tonic::async_trait]
impl QueueService for Api {
    async fn apply_queues(&self, request: Request<ApplyQueuesRequest>) -> Answer<ApplyQueuesResponse> {
        let (caller, ApplyQueuesRequest { file, validate_only }) = self.authorize(request, &[Scope::Admin]).await?;
        let read = match file.trim_start().starts_with('<') {
            true => hadoop::import(&file),
            false => {
                Spec::from_yaml(&file).map(|spec| hadoop::Import { spec, unsupported: Vec::new(), strays: Vec::new() })
            }
        };
        let hadoop::Import { spec, unsupported, strays } = read.map_err(|why| invalid("file", why))?;
        loop {
            let view = self.catalogue.current(&self.store).await?;
            let mut spec = spec.clone();
            // A stopped queue starts only when told to.
            for old in view.tree.queues.iter().filter(|old| old.spec.stopped == Some(true)) {
                spec.queue_mut(&old.path).map(|new| new.stopped.get_or_insert(true));
            }
            let tree = Tree::new(spec).map_err(|why| invalid("file", why))?;
            let (changes, applied) = (differences(&view.tree, &tree), !validate_only && strays.is_empty());
            if !applied {
                let unfinished = self.store.unfinished_batches(None).await?;
                unfinished
                    .iter()
                    .find(|batch| !stays_a_leaf(&view, &tree, batch.queue_id))
                    .map_or(Ok(()), |batch| Err(in_use(&view, batch.queue_id)))?;
            }
            let action = format!("apply a queue tree with {} changes", changes.len());
            if !applied || changes.is_empty() || self.replace_tree(&caller, action, &view, &tree).await? {
                return Ok(Response::new(ApplyQueuesResponse { changes, unsupported, stray_queues: strays, applied }));
            }
        }
    }

    async fn get_queues(&self, request: Request<GetQueuesRequest>) -> Answer<GetQueuesResponse> {
        self.authorize(request, &[Scope::Read]).await?;
        self.queue_report().await.map(Response::new)
    }

    async fn set_queue_state(&self, request: Request<SetQueueStateRequest>) -> Answer<SetQueueStateResponse> {
        let (caller, SetQueueStateRequest { queue, stopped }) = self.authorize(request, &[Scope::Submit]).await?;
        loop {
            let view = self.catalogue.current(&self.store).await?;
            let at = view.tree.find(&queue).ok_or_else(|| not_found("queue", &queue))?;
            let (path, mut spec) = (view.tree.queues[at].path.clone(), view.tree.spec.clone());
            if !view.tree.may_administer(&caller.principal, at) {
                return Err(refusal(Code::PermissionDenied, "QUEUE_ACL", format!("you may not administer {path}")));
            }
            if !stopped && view.tree.queues[at].parent.is_some_and(|parent| view.tree.is_stopped(parent)) {
                return Err(refusal(
                    Code::FailedPrecondition,
                    "QUEUE_STOPPED",
                    format!("{path} cannot run under a stopped parent"),
                ));
            }
            // Queues under it that were told to run must follow it.
            for other in (0..view.tree.queues.len()).filter(|&other| view.tree.lineage(other).any(|above| above == at))
            {
                if let Some(queue) = spec.queue_mut(&view.tree.queues[other].path) {
                    queue.stopped = (if other == at { stopped } else { queue.stopped == Some(true) }).then_some(true);
                }
            }
            let tree = Tree::new(spec).map_err(|why| invalid("queue", why))?;
            let verb = if stopped { "stop" } else { "start" };
            if self.replace_tree(&caller, format!("{verb} the queue {path}"), &view, &tree).await? {
                return Ok(Response::new(SetQueueStateResponse { path }));
            }
        }
    }
}

impl Api {
    /// Says whether `view` was still the latest.
    async fn replace_tree(&self, caller: &Caller, action: String, view: &View, tree: &Tree) -> Result<bool, Status> {
        match self
            .store
            .replace_tree(caller.change(action), view.generation, tree, |queue| stays_a_leaf(view, tree, queue))
            .await?
        {
            Checked::Refused(queue) => Err(in_use(view, queue)),
            outcome => Ok(outcome == Checked::Done),
        }
    }
}

fn path_of(view: &View, queue: muster_model::QueueId) -> &str {
    view.tree.index(queue).map_or("", |at| &view.tree.queues[at].path)
}

fn stays_a_leaf(view: &View, new: &Tree, queue: muster_model::QueueId) -> bool {
    new.leaf(path_of(view, queue)).is_some_and(|at| new.queues[at].path == path_of(view, queue))
}

fn in_use(view: &View, queue: muster_model::QueueId) -> Status {
    let why = format!(
        "{}: it has unfinished batches, so it must stay a leaf. Stop it and let it drain, or cancel them",
        path_of(view, queue)
    );
    refusal(Code::FailedPrecondition, "QUEUE_IN_USE", why)
}

/// Every setting that is set, by queue and name.
fn settings(tree: &Tree) -> BTreeMap<(String, String), String> {
    let general = ("settings".to_owned(), serde_json::to_value(Spec { root: Default::default(), ..tree.spec.clone() }));
    let mut all = BTreeMap::new();
    for (path, value) in
        tree.queues.iter().map(|queue| (queue.path.clone(), serde_json::to_value(&queue.spec))).chain([general])
    {
        all.insert((path.clone(), String::new()), String::new());
        flatten(String::new(), value.unwrap_or_default(), &mut |name, value| {
            drop(all.insert((path.clone(), name), value))
        });
    }
    all.extend(
        tree.queues
            .iter()
            .filter(|queue| queue.spec.pools.is_some())
            .map(|queue| ((queue.path.clone(), "pools".into()), queue.pools.join(", "))),
    );
    all
}

fn differences(old: &Tree, new: &Tree) -> Vec<String> {
    let (old, new) = (settings(old), settings(new));
    let line = |key: &(String, String)| match (key, old.get(key), new.get(key)) {
        (_, before, after) if before == after => None,
        ((path, name), before, _) if name.is_empty() => {
            Some(format!("{} {path}", if before.is_some() { '-' } else { '+' }))
        }
        ((path, _), _, None) if !new.contains_key(&(path.clone(), String::new())) => None,
        ((path, name), before, after) => Some(change(&format!("  {path} {name}"), before, after)),
    };
    std::collections::BTreeSet::from_iter(old.keys().chain(new.keys())).into_iter().filter_map(line).collect()
}
