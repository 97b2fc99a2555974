//! How a batch is faring: when it should end, what has gone wrong, and whether the fleet can finish it at all.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use muster_dispatch::{Budget, Facts, Refusal};
use muster_model::{App, BatchState, Bond, Demand, Distinct, Lane, ResultId};
use muster_proto::{Diagnosis, FailureGroup};
use muster_store::{Page, batches::Batch, catalogue::View, deliveries::Holdup};
use tonic::Status;

use crate::{Api, conventions::timestamp, explanations::Stranger, jobs::failure};

const FAILURES_READ: i64 = 2000;
const FAILURE_GROUPS: usize = 10;
const SAMPLE_CHARS: i32 = 1000;
const LANES_EXAMINED: usize = 40;
/// Hosts are read in pages of these sizes until enough are found. Of a larger fleet nothing is said.
const HOST_PAGES: [i64; 3] = [32, 200, 1000];
/// The rate is taken over the last so many jobs, or the last tenth if that is more.
const RATE_WINDOW: i64 = 1000;

impl Api {
    pub(crate) async fn diagnose(&self, batch: &Batch) -> Result<Diagnosis, Status> {
        let finish = self.estimated_finish(batch).await?;
        Ok(Diagnosis {
            estimated_finish_time: finish.and_then(timestamp),
            obstacles: self
                .why_waiting(batch)
                .await?
                .into_iter()
                .chain(self.obstacles(batch).await?)
                .chain(self.holdups(batch).await?)
                .collect(),
            failures: self.failures(batch).await?,
        })
    }

    async fn estimated_finish(&self, batch: &Batch) -> Result<Option<f64>, Status> {
        if batch.state != BatchState::Running {
            return Ok(None);
        }
        let earlier = self
            .store
            .completions_before(batch.id, batch.completions - RATE_WINDOW.max(batch.completions / 10))
            .await?;
        let (place, time) = earlier
            .filter(|lot| lot.end_place < batch.completions)
            .map_or((0, batch.created_at), |lot| (lot.end_place, lot.made_at));
        let now = muster_runtime::unix_time();
        let (ended, left) =
            (batch.completions - place, batch.progress.total - batch.progress.done - batch.progress.failed);
        Ok((ended > 0).then(|| now + ((now - time) * left as f64 / ended as f64).clamp(0.0, 1e10)))
    }

    async fn failures(&self, batch: &Batch) -> Result<Vec<FailureGroup>, Status> {
        let results = self.store.failures(batch.id, ResultId(0), FAILURES_READ).await?;
        let mut causes = BTreeMap::<String, (u64, ResultId)>::new();
        for copy in self.store.copies(&results, 0).await? {
            if let Some(cause) = failure(&copy) {
                causes.entry(cause).or_insert((0, copy.id)).0 += 1;
            }
        }
        let mut causes = Vec::from_iter(causes);
        causes.sort_by_key(|(_, (count, _))| std::cmp::Reverse(*count));
        causes.truncate(FAILURE_GROUPS);
        let samples =
            self.store.copies(&Vec::from_iter(causes.iter().map(|(_, (_, sample))| *sample)), SAMPLE_CHARS).await?;
        let group = |((cause, (copies, _)), sample): (_, muster_store::jobs::JobCopy)| FailureGroup {
            cause,
            copies,
            sample_job: sample.job,
            sample_stderr: sample.stderr.unwrap_or_default(),
        };
        Ok(causes.into_iter().zip(samples).map(group).collect())
    }

    pub(crate) async fn holdups(&self, batch: &Batch) -> Result<impl Iterator<Item = String>, Status> {
        let id = batch.id;
        let words = move |Holdup { jobs, sample_job, reason, parked }| match parked {
            true => format!(
                "{jobs} jobs are parked, such as {sample_job}: {reason}. Mend the cause, and run \
                 `muster batch release {id}`."
            ),
            false => format!("{jobs} jobs will be tried again, such as {sample_job}: {reason}."),
        };
        Ok(self.store.holdups(id).await?.into_iter().map(words))
    }

    /// Jobs that cannot be sent gather at the heads of their lanes, so only those are examined.
    pub(crate) async fn obstacles(&self, batch: &Batch) -> Result<Vec<String>, Status> {
        let catalogue = self.catalogue.current(&self.store).await?;
        let (Some(app), facts) = (catalogue.app(batch.app_id), self.facts.get(&self.store).await?) else {
            return Ok(Vec::new());
        };
        let ids: Vec<_> =
            self.store.lanes_of(batch.id).await?.into_iter().take(LANES_EXAMINED).map(|(id, _)| id).collect();
        let mut heads = Vec::new();
        for lane in self.store.lanes(&ids).await?.into_iter().filter(|lane| !lane.traits.targeted) {
            heads.extend(self.store.lane_head(lane.id, 1).await?.into_iter().map(|head| (lane.clone(), head)));
        }
        let mut hosts: Vec<Stranger> = Vec::new();
        for limit in HOST_PAGES {
            let more =
                self.store.active_hosts(Page { after: hosts.last().map(|last| last.host.id.0.into()), limit }).await?;
            let whole_fleet = (more.len() as i64) < limit;
            hosts.extend(more.into_iter().map(Stranger::new));
            let found: BTreeSet<String> = heads
                .iter()
                .filter_map(|(lane, head)| obstacle(app, lane, head, &hosts, (&catalogue, &facts)))
                .collect();
            if found.is_empty() || whole_fleet {
                return Ok(found.into_iter().collect());
            }
        }
        Ok(Vec::new())
    }
}

/// Why `hosts` cannot take the copies that `job` still wants, and what to do about it.
fn obstacle(
    app: &App,
    lane: &Lane,
    job: &Demand,
    hosts: &[Stranger],
    (view, facts): (&View, &Facts),
) -> Option<String> {
    let rules = lane.settings.replication;
    let (tree, master_url) = (&view.tree, &view.master_url);
    let in_pool =
        Vec::from_iter(hosts.iter().filter(|stranger| tree.serves(tree.pool_in_force(&stranger.host.pool), lane)));
    let (mut reasons, mut holders, mut bonded) = (BTreeSet::new(), HashSet::new(), HashSet::new());
    for stranger in &in_pool {
        let host = stranger.applicant((view, &view.rulebook, facts));
        let budget = Budget::new(&host, (&[], &[]), [], &Default::default(), 0.0);
        let holder = rules.distinct.holder(host.dossier.volunteer, host.dossier.host);
        let is_other = |version| job.track.bond.version().is_some_and(|bound| bound != version);
        if host.fit((lane, 0), None, &budget, |_| false, |reason| _ = reasons.insert(reason)).is_some() {
            holders.insert(holder);
        }
        let bond = host.fit((lane, 0), None, &budget, is_other, drop).map(|fit| fit.bond);
        bonded.extend(bond.filter(|bond| [Bond::NONE, *bond].contains(&job.track.bond)).map(|_| holder));
    }
    let unused = holders.iter().filter(|holder| !job.holders.contains(holder)).count();
    let (name, count, quorum) = (&app.name, holders.len(), rules.quorum);
    let (kind, attach) = match rules.distinct {
        Distinct::Volunteer => ("volunteer", "Attach a client under another account (`muster account add`)"),
        Distinct::Host => ("host", "Attach another client"),
    };
    Some(if unused >= (job.wanted as usize).min(quorum as usize) {
        if bonded.iter().any(|holder| !job.holders.contains(holder)) {
            return None;
        }
        let hours = view.rulebook.policy.versions.bond_patience.as_secs_f64() / 3600.0;
        format!(
            "Some jobs wait for another {kind} with the version or hardware of their first copy, and after {hours:.1} \
             hours go to any. See `--same-version` in `muster app set`."
        )
    } else if !app.versions.iter().any(|version| lane.admits(version)) {
        format!(
            "No version of {name} may run this batch. Publish one with `muster app add`, or see `muster app show {name}`."
        )
    } else if hosts.is_empty() {
        let needed = if quorum > 1 {
            format!(" The quorum of {quorum} needs that many distinct {kind}s.")
        } else {
            String::new()
        };
        format!(
            "No host has made contact in the last day. Attach BOINC clients to {master_url} (`muster account add`).{needed}"
        )
    } else if in_pool.is_empty() {
        format!("No attached host serves the pool {:?}. See `muster host set --pool`.", lane.pool)
    } else if count == 0 && !matches!(reasons.first(), Some(Refusal::Memory { .. })) {
        format!(
            "No attached host can run a version of {name}. {} See `muster explain host`.",
            reasons.first().unwrap_or(&Refusal::Platform)
        )
    } else if count == 0 {
        format!(
            "No attached host may use the {} MiB of memory that jobs need. Attach a larger one, or ask for less.",
            lane.needs.memory_bytes.div_ceil(1 << 20)
        )
    } else if count < quorum as usize {
        let own_fleet =
            if rules.distinct == Distinct::Volunteer { "`--distinct host` if the machines are yours, or " } else { "" };
        format!(
            "The quorum of {quorum} needs that many distinct {kind}s, and only {count} can run these jobs. {attach}; \
             or run `muster app set {name}` with {own_fleet}`--quorum {count}`, and submit again."
        )
    } else {
        format!(
            "Some jobs need another copy, and every attached {kind} has had one. {attach}; or mend the cause, and run \
             `muster batch retry {}`.",
            lane.batch
        )
    })
}
