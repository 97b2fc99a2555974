//! Work for particular hosts: targets, restrictions and file transfers.

use muster_model::{
    AppId, AppSettings, BatchId, BatchState, Distinct, Errand, HostId, MAX_FILE_BYTES, Needs, OutputSpec, Replication,
    Target, Traits,
};
use muster_proto::{Job, JobTraits, Placement, TransferFileRequest, TransferKind};
use muster_store::{
    batches::Batch,
    loading::{Append, NewBatch},
};
use tonic::{Code, Status};

use crate::{
    Api,
    apps::app_named,
    auth::Caller,
    conventions::{check_name, invalid, not_found, refusal},
    loader::Loader,
    settings,
    submission::open_leaf,
};

/// The name of a transfer's one input or output.
const TRANSFERRED: &str = "file";

/// An errand is run once on each host, and is its own answer.
pub fn errand_settings(settings: AppSettings, errand: Errand) -> AppSettings {
    let replication =
        Replication { quorum: 1, copies: 1, distinct: Distinct::Host, adaptive: false, ..settings.replication };
    AppSettings { replication, errand: Some(errand), ..settings }
}

impl Api {
    /// Fails unless each target exists, and could supply the quorum.
    pub(crate) async fn check_targets(
        &self,
        targets: &[Target],
        app: &str,
        settings: &AppSettings,
    ) -> Result<(), Status> {
        if targets.is_empty() {
            return Ok(());
        }
        let Replication { quorum, distinct, .. } = settings.replication;
        for (target, reach) in targets.iter().zip(self.store.reach(targets, quorum).await?) {
            let (count, kind) = match distinct {
                Distinct::Volunteer => (reach.volunteers, "volunteers"),
                Distinct::Host => (reach.hosts, "hosts"),
            };
            if !reach.exists {
                return Err(not_found("target", target.to_string()));
            }
            if quorum > 1 && count < quorum.into() {
                let by_host = if distinct == Distinct::Volunteer && reach.hosts >= quorum.into() {
                    "`--distinct host` or "
                } else {
                    ""
                };
                let why = format!(
                    "the quorum of {quorum} needs that many distinct {kind}, and {target} has {count}: choose a wider \
                     target, or run `muster app set {app}` with {by_host}`--quorum {}` and submit again",
                    count.max(1)
                );
                return Err(refusal(Code::FailedPrecondition, "TARGET_TOO_SMALL", why));
            }
        }
        Ok(())
    }

    pub(crate) async fn restrict(
        &self,
        caller: &Caller,
        batch: &Batch,
        job: &str,
        target: Option<Target>,
    ) -> Result<(), Status> {
        if batch.state != BatchState::Running
            || batch.settings.is_transfer()
            || batch.settings.is_broadcast() && !job.is_empty()
        {
            return Err(refusal(
                Code::FailedPrecondition,
                "BATCH_ENDED",
                "only a running batch can be restricted, and not a transfer or one job of a broadcast",
            ));
        }
        self.check_targets(target.as_slice(), &batch.app, &batch.settings).await?;
        let whom = target.map_or("any host".into(), |target| target.to_string());
        if job.is_empty() {
            self.store
                .restrict_batch(caller.change(format!("restrict batch {} to {whom}", batch.id)), batch.id, target)
                .await?;
        } else {
            let number = self.job_number(batch, job).await?;
            let target = target.ok_or_else(|| invalid("target", "a job's target can be changed, but not lifted"))?;
            let (needs, traits) = self
                .store
                .shape_of(batch.id, number)
                .await?
                .ok_or_else(|| refusal(Code::FailedPrecondition, "JOB_ENDED", "the job has ended"))?;
            let catalogue = self.catalogue.current(&self.store).await?;
            let lane = Loader::resume(self, caller, batch, app_named(&catalogue, &batch.app)?)
                .await?
                .lane((needs, Traits { targeted: true, ..traits }))
                .await?;
            self.store
                .restrict_job(
                    caller.change(format!("restrict job {job:?} of batch {} to {whom}", batch.id)),
                    (batch.id, number),
                    lane,
                    target,
                )
                .await?;
        }
        self.refill(batch.id).await;
        Ok(())
    }

    pub(crate) async fn transfer(&self, caller: &Caller, request: TransferFileRequest) -> Result<BatchId, Status> {
        let (kind, TransferFileRequest { host_id, name, sha256, queue, .. }) = (request.kind(), request);
        check_name("name", &name)?;
        let (host, _) = self.store.recall_host(HostId(host_id)).await?.ok_or_else(|| not_found("host", host_id))?;
        let mut job = Job {
            name: name.clone(),
            traits: Some(JobTraits { target: Some(Target::Host(host.host.id).into()), ..Default::default() }),
            ..Job::default()
        };
        let mut base = AppSettings {
            outputs: Vec::new(),
            needs: Needs { memory_bytes: 1, disk_bytes: 1 << 20, fpops: 1_000_000_000 },
            ..settings::from_proto(Default::default())?
        };
        let (verb, errand) = match kind {
            // Such a file would be taken for an input that no job needs, and deleted.
            TransferKind::Put if hex::decode(&name).is_ok_and(|bytes| bytes.len() == 32) => {
                return Err(invalid("name", "a name of 64 hex digits is kept for inputs"));
            }
            TransferKind::Put => {
                base.needs.disk_bytes += self.digests(caller, [&sha256]).await?[0].size;
                (base.inputs, job.inputs) = (vec![TRANSFERRED.into()], vec![sha256]);
                base.placement = Placement { sticky_inputs: base.inputs.clone(), ..Placement::default() };
                ("put", Errand::Put(name.clone()))
            }
            TransferKind::Get => {
                base.outputs.push(OutputSpec {
                    name: TRANSFERRED.into(),
                    max_bytes: MAX_FILE_BYTES,
                    optional: false,
                    unchecked: false,
                });
                ("get", Errand::Get(name.clone()))
            }
            TransferKind::Delete => ("delete", Errand::Delete(name.clone())),
            TransferKind::Unspecified => return Err(invalid("kind", "the kind of transfer is required")),
        };
        let view = self.catalogue.current(&self.store).await?;
        let settings = &errand_settings(base, errand);
        let (queue, leaf) = open_leaf(&view.tree, caller, &view.tree.place(&caller.principal, &queue))?;
        let app = view.app(AppId::TRANSFERS).expect("the schema has it");
        let (name, pool) = (&format!("{verb} {name} on host {host_id}"), view.tree.pool_in_force(&host.pool));
        let new = NewBatch {
            app: app.id,
            queue,
            owner: caller.principal.submitter,
            name,
            idempotency_key: None,
            salt: rand::random(),
            settings,
            priority: 0,
            pinned_version: None,
            open: false,
            pool,
            target: None,
        };
        let batch = self.store.begin_batch(new).await?;
        Loader::new(self, caller, (batch, settings), app, None).add(&[job], Append::default()).await?;
        self.admit(caller, batch, &leaf.path, 1).await.map(|_| batch)
    }
}
