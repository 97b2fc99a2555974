//! What the dispatch rules make of a host, worked out as the scheduler does.

use std::collections::BTreeMap;

use muster_dispatch::{Applicant, Budget, Dossier, Facts, Fit, Program, Refusal, Rulebook, Usage};
use muster_model::{Affinity, AppId, Catalogue, HostId};
use muster_proto::{ExplainHostResponse, HostRoom, HostRuling};
use muster_queues::Ledger;
use muster_store::volunteers::ActiveHost;
use tonic::Status;

use crate::{
    Api,
    conventions::{not_found, timestamp},
};

const MAX_BATCHES: usize = 100;

/// A host as the rules would see it with no history.
pub struct Stranger {
    pub host: ActiveHost,
    room: HostRoom,
    pub dossier: Dossier,
}

impl Stranger {
    pub fn new(mut host: ActiveHost) -> Self {
        let preferences = host.preferences.take().map(|chosen| chosen.0);
        let dossier = Dossier {
            team: host.team_id,
            beta_tester: host.beta,
            has_credit: true,
            preferences,
            ..Dossier::new(host.id, host.volunteer_id)
        };
        Self { host, room: HostRoom { disk_free_bytes: f64::MAX, ..HostRoom::default() }, dossier }
    }

    pub fn applicant<'a>(&'a self, world: (&'a Catalogue, &'a Rulebook, &'a Facts)) -> Applicant<'a> {
        Applicant::new((&self.host.description, &self.room, &self.dossier), world, 0)
    }
}

pub fn usage_text(usage: &Usage, flops: f64) -> String {
    let gpus = usage.gpu.map(|gpu| format!(" and {:.2} {} GPUs", usage.gpus, gpu.kind)).unwrap_or_default();
    format!("It would take {:.2} cores{gpus}, at {:.1} GFLOPS.", usage.cpus, flops / 1e9)
}

pub fn ruling(app: &str, subject: String, verdict: Result<String, String>) -> HostRuling {
    HostRuling { app: app.into(), subject, passed: verdict.is_ok(), rule: verdict.unwrap_or_else(|why| why) }
}

fn name(program: Program) -> String {
    let (number, platform, class) = program.identity();
    let kind = match program {
        Program::Own(_) => "its own version",
        _ if program.version().is_some_and(|version| version.build.variant) => "variant",
        _ => "version",
    };
    format!("{kind} {number} for {platform}{}", if class.is_empty() { String::new() } else { format!(" ({class})") })
}

impl Api {
    pub(crate) async fn replay(&self, id: HostId) -> Result<ExplainHostResponse, Status> {
        let (mut caller, info) = self.store.recall_host(id).await?.ok_or_else(|| not_found("host", id.0))?;
        let view = self.catalogue.current(&self.store).await?;
        let facts = self.facts.get(&self.store).await?;
        let (dossier, memo, now) = (caller.take_dossier(), &caller.host.memo.0, muster_runtime::unix_time());
        let room = memo.room.clone().unwrap_or(HostRoom { disk_free_bytes: f64::MAX, ..HostRoom::default() });
        let lanes = self.store.lanes(&self.store.lanes_in_demand().await?).await?;
        let books = self.books(&view).await?;
        let aimed = self.store.lanes_with(&Vec::from_iter(dossier.targets().map(Affinity::from))).await?;

        let host = Applicant::new((&info, &room, &dossier), (&view, &view.rulebook, &facts), 0);
        let budget = Budget::new(&host, (&memo.work, &[]), caller.host.versions.iter().copied(), memo, now);
        let obstacles =
            [caller.banned.then_some(Refusal::Banned), host.admit(f64::MAX).err(), budget.overall_room(&host).err()];
        let passed = |fit: Fit| usage_text(&fit.offer.usage, fit.offer.flops * fit.speed_factor);
        let mut versions = Vec::new();
        for app in view.apps.iter().filter(|app| app.id != AppId::TRANSFERS) {
            let rule = |(program, verdict): (_, Result<_, Refusal>)| {
                ruling(&app.name, name(program), verdict.map(passed).map_err(|why| why.to_string()))
            };
            versions.extend(host.rule_on_versions(app, &budget).into_iter().map(rule));
        }

        let (pool, mut batches) = (view.tree.pool_in_force(&caller.pool), BTreeMap::<_, HostRuling>::new());
        for lane in &lanes {
            if batches.get(&lane.batch).map_or(batches.len() == MAX_BATCHES, |known| known.passed) {
                continue;
            }
            let is_for_it = view.tree.serves(pool, lane)
                && (!lane.traits.targeted
                    || lane.settings.is_broadcast()
                    || aimed.iter().any(|(id, _)| *id == lane.id));
            let mut reasons = Vec::new();
            let fit = is_for_it
                .then(|| host.fit((lane, 0), None, &budget, |_| false, |reason| reasons.push(reason)))
                .flatten();
            let limit = fit.and_then(|fit| {
                let ledger = Ledger { pool: pool.into(), processor: fit.offer.usage.processor };
                books
                    .iter()
                    .find(|(own, book)| *own == ledger && book.knows(lane.batch))?
                    .1
                    .room(lane.batch, fit.offer.usage.slots())
                    .err()
            });
            let verdict = match (fit, limit) {
                (Some(_), Some(limit)) => Err(format!("Its queue refuses: {limit}.")),
                (Some(fit), None) => {
                    Ok(format!("With {}, unless it has had a copy of each waiting job.", name(fit.offer.program)))
                }
                (None, _) => Err(reasons.into_iter().min().unwrap_or(Refusal::OtherHosts).to_string()),
            };
            batches.insert(
                lane.batch,
                ruling(view.app(lane.app).map_or("", |app| &app.name), format!("batch {}", lane.batch), verdict),
            );
        }
        Ok(ExplainHostResponse {
            request_time: timestamp(memo.time).filter(|_| memo.time > 0.0),
            obstacles: obstacles.iter().flatten().map(Refusal::to_string).collect(),
            versions,
            batches: batches.into_values().collect(),
        })
    }
}
