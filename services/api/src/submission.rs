//! Takes jobs. Those of a new batch are committed as they come, out of sight, and shown all at once.

use futures::TryStreamExt;
use muster_model::{App, AppSettings, BatchId, Distinct, Errand, QueueId, Scope, Target, VersionState};
use muster_proto::Job;
use muster_queues::{Queue, Tree, admission};
use muster_store::{
    batches::Batch,
    loading::{Append, NewBatch},
    queues::{Checked, Unfinished},
};
use prost_types::FieldMask;
use tonic::{Code, Status};

use crate::{
    Api,
    apps::app_named,
    auth::Caller,
    conventions::{check_text, invalid, not_found, refusal},
    loader::{Loader, Messages, closed},
    targets::errand_settings,
};

pub const MAX_LABEL_BYTES: usize = 200;

impl Api {
    /// Gives the batch, and whether an earlier call made it.
    pub(crate) async fn submit(&self, caller: &Caller, mut messages: impl Messages) -> Result<(BatchId, bool), Status> {
        let mut first = messages.try_next().await?.unwrap_or_default();
        let header = first.header.take().ok_or_else(|| invalid("header", "the first message needs a header"))?;
        check_text("name", &header.name, MAX_LABEL_BYTES)?;
        check_text("queue", &header.queue, MAX_LABEL_BYTES)?;
        check_text("idempotency_key", &header.idempotency_key, MAX_LABEL_BYTES)?;
        let idempotency_key = Some(&*header.idempotency_key).filter(|key| !key.is_empty());
        if let Some(earlier) = self.earlier_batch(caller, idempotency_key, &header.app).await? {
            return Ok((earlier, true));
        }

        let catalogue = self.catalogue.current(&self.store).await?;
        let app = app_named(&catalogue, &header.app)?;
        let mut settings = own_settings(app, caller, header.settings, header.settings_mask)?;
        let pinned_version = pinned(app, header.version)?;
        let path = catalogue.tree.place(&caller.principal, &header.queue);
        let (queue, leaf) = open_leaf(&catalogue.tree, caller, &path)?;
        let pool = allowed_pool(leaf, &header.pool)?;
        let owner = caller.principal.submitter;
        // The check that counts comes last. This one spares a long upload.
        if admission::has_limits(&leaf.spec) {
            let entries =
                Vec::from_iter(self.store.unfinished_batches(Some(queue)).await?.iter().map(Unfinished::entry));
            admission::accept(&leaf.spec, &entries, owner, 0).map_err(|limit| over_limit(&leaf.path, limit))?;
        }
        if header.broadcast {
            caller.needs(&[Scope::Admin])?;
            settings = errand_settings(settings, Errand::Broadcast);
        }
        settings.trace = muster_runtime::telemetry::current();
        let target = header.target.map(Target::try_from).transpose().map_err(|why| invalid("target", why))?;
        self.check_targets(target.as_slice(), &app.name, &settings).await?;
        let open = header.open || header.broadcast;
        let new = NewBatch {
            app: app.id,
            queue,
            owner,
            name: &header.name,
            idempotency_key,
            salt: rand::random(),
            settings: &settings,
            priority: header.priority,
            pinned_version,
            open,
            pool,
            target,
        };
        let batch = self.store.begin_batch(new).await?;

        let loader = Loader::new(self, caller, (batch, &settings), app, pinned_version);
        let loaded = async { self.admit(caller, batch, &leaf.path, loader.load(first, messages, open).await?).await };
        match loaded.await {
            Ok(true) => Ok((batch, false)),
            refused => {
                // The caller is not kept waiting for this. If it fails, the janitor does it.
                let store = self.store.clone();
                tokio::spawn(async move { store.discard_batch(batch).await });
                refused?;
                let lost = || {
                    refusal(Code::Aborted, "DISCARDED", "the submission was silent for an hour and has been discarded")
                };
                Ok((self.earlier_batch(caller, idempotency_key, &app.name).await?.ok_or_else(lost)?, true))
            }
        }
    }

    /// Makes a loaded batch of so many jobs visible, and says whether it was still there to be shown.
    pub(crate) async fn admit(&self, caller: &Caller, batch: BatchId, path: &str, jobs: u64) -> Result<bool, Status> {
        self.still_authorized(caller).await?;
        loop {
            let view = self.catalogue.current(&self.store).await?;
            let (queue, leaf) = open_leaf(&view.tree, caller, path)?;
            let limited = admission::has_limits(&leaf.spec);
            let accept = |entries: &[_]| admission::accept(&leaf.spec, entries, caller.principal.submitter, jobs);
            match self.store.admit_batch(view.generation, (batch, queue), limited.then_some(accept)).await? {
                Checked::Stale => continue,
                Checked::Refused(limit) => return limit.map_or(Ok(false), |limit| Err(over_limit(path, limit))),
                Checked::Done if limited => self.feed(Vec::new()).await,
                Checked::Done => self.refill(batch).await,
            }
            return Ok(true);
        }
    }

    async fn earlier_batch(&self, caller: &Caller, key: Option<&str>, app: &str) -> Result<Option<BatchId>, Status> {
        let Some(key) = key else { return Ok(None) };
        let Some(id) = self.store.batch_with_key(caller.principal.submitter, key).await? else { return Ok(None) };
        match self.own_batch(caller, id.0).await?.app {
            same if same == app => Ok(self.store.await_standby().await.map(|()| Some(id))?),
            other => Err(refusal(
                Code::AlreadyExists,
                "KEY_IN_USE",
                format!("batch {id}, of the app {other:?}, has this idempotency key"),
            )),
        }
    }

    pub(crate) async fn append(
        &self,
        caller: &Caller,
        batch: &Batch,
        jobs: &[Job],
        request_id: &str,
    ) -> Result<(), Status> {
        check_text("request_id", request_id, MAX_LABEL_BYTES)?;
        if batch.is_retired() || batch.settings.errand.is_some() {
            return Err(closed());
        }
        let catalogue = self.catalogue.current(&self.store).await?;
        let mut loader = Loader::resume(self, caller, batch, app_named(&catalogue, &batch.app)?).await?;
        let leaf = catalogue.tree.index(batch.queue_id).map(|at| &catalogue.tree.queues[at].spec);
        let append = Append {
            request_id: Some(request_id).filter(|id| !id.is_empty()),
            leaf: leaf.filter(|leaf| batch.open && admission::has_limits(leaf)),
        };
        loader.add(jobs, append).await?;
        self.refill(batch.id).await;
        Ok(())
    }
}

/// The only version that is to run a batch, if `number` is not 0.
pub fn pinned(app: &App, number: u32) -> Result<Option<u32>, Status> {
    let is_live =
        app.versions.iter().any(|version| version.number == number && version.state != VersionState::Deprecated);
    if number == 0 || is_live { Ok(is_live.then_some(number)) } else { Err(not_found("live version", number)) }
}

/// An app's settings, but for those that a batch gives itself.
pub fn own_settings(
    app: &App,
    caller: &Caller,
    given: Option<muster_proto::App>,
    mask: Option<FieldMask>,
) -> Result<AppSettings, Status> {
    const ALLOWED: [&str; 8] = [
        "inputs",
        "outputs",
        "args",
        "deadline",
        "resources",
        "replication",
        "placement.sticky_inputs",
        "placement.download_rate",
    ];
    let Some(mask) = mask.filter(|mask| !mask.paths.is_empty()) else { return Ok(app.settings.clone()) };
    if let Some(path) = mask.paths.iter().find(|path| !ALLOWED.iter().any(|allowed| path.starts_with(allowed))) {
        return Err(invalid(
            "settings_mask",
            format!("a batch may have its own {}, but not {path:.80?}", ALLOWED.join(", ")),
        ));
    }
    let own = crate::settings::merged(Some(&app.settings), given.unwrap_or_default(), Some(&mask))?;
    let (usual, rules) = (app.settings.replication, own.replication);
    if rules.quorum < usual.quorum
        || rules.adaptive && !usual.adaptive
        || rules.distinct == Distinct::Host && usual.distinct != Distinct::Host
    {
        crate::apps::own_app(app, caller).map_err(|_| {
            refusal(
                Code::PermissionDenied,
                "NOT_OWNER",
                format!("only the owner of {} may weaken its quorum of {}", app.name, usual.quorum),
            )
        })?;
    }
    app.versions.iter().try_for_each(|version| crate::versions::check_file_names(version, &own))?;
    Ok(own)
}

/// A leaf that takes the caller's batches.
pub fn open_leaf<'a>(tree: &'a Tree, caller: &Caller, name: &str) -> Result<(QueueId, &'a Queue), Status> {
    let (at, id) =
        tree.leaf(name).and_then(|at| Some((at, tree.id(at)?))).ok_or_else(|| not_found("leaf queue", name))?;
    let queue = &tree.queues[at];
    if !tree.may_submit(&caller.principal, at) {
        Err(refusal(Code::PermissionDenied, "QUEUE_ACL", format!("you may not submit to {}", queue.path)))
    } else if tree.is_stopped(at) {
        Err(refusal(
            Code::FailedPrecondition,
            "QUEUE_STOPPED",
            format!("{} is stopped, and takes no new batches", queue.path),
        ))
    } else {
        Ok((id, queue))
    }
}

/// The pool that was asked for, or else the leaf's own.
fn allowed_pool<'a>(leaf: &'a Queue, asked: &'a str) -> Result<&'a str, Status> {
    let pool = if asked.is_empty() { leaf.spec.default_pool.as_deref().unwrap_or_default() } else { asked };
    if pool.is_empty() || leaf.pools.iter().any(|allowed| allowed == pool) {
        return Ok(pool);
    }
    Err(refusal(Code::PermissionDenied, "POOL_ACCESS", format!("{} may not use the pool {pool:.80?}", leaf.path)))
}

fn over_limit(path: &str, limit: admission::OverLimit) -> Status {
    refusal(Code::ResourceExhausted, "QUEUE_LIMIT", format!("{path} cannot take the batch: {limit}"))
}
