//! The credit service: pays each valid result once, and keeps the totals, hosts' standings and versions' statistics.
//!
//! It reads the oldest outcomes and the records that they touch, works out the new records, and writes them unless
//! another replica has written meanwhile. So no average loses an update, and no lock is held between statements.

pub mod bookkeeper;
mod claims;
mod combine;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use bookkeeper::{Bookkeeper, Terms};
use muster_proto::{
    GrantRequest, GrantResponse,
    credit_service_server::{CreditService, CreditServiceServer},
};
use muster_runtime::{Pass, sweep};
use muster_store::{Store, batches::KnownBatches, catalogue::Snapshot, facts::RecentFacts};
use tonic::{Request, Response, Status};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
const OUTCOMES_PER_PASS: usize = 2000;
/// A call leaves a longer backlog to the sweep.
const PASSES_PER_CALL: usize = 4;

pub struct Ledger {
    store: Store,
    catalogue: Snapshot,
    batches: KnownBatches,
    facts: RecentFacts,
    /// Two passes side by side would only spoil each other.
    passing: tokio::sync::Mutex<()>,
}

pub fn start(store: Store) -> CreditServiceServer<Ledger> {
    let (catalogue, batches, facts, passing) = Default::default();
    let ledger = Arc::new(Ledger { store, catalogue, batches, facts, passing });
    sweep("grant credit", SWEEP_INTERVAL, ledger.clone(), |ledger| async move { ledger.pass().await });
    CreditServiceServer::from_arc(ledger)
}

#[tonic::async_trait]
impl CreditService for Ledger {
    async fn grant(&self, _: Request<GrantRequest>) -> Result<Response<GrantResponse>, Status> {
        for _ in 0..PASSES_PER_CALL {
            if self.pass().await? == Pass::Finished {
                break;
            }
        }
        Ok(Response::new(GrantResponse {}))
    }
}

impl Ledger {
    async fn pass(&self) -> muster_store::Result<Pass> {
        let (_alone, store) = (self.passing.lock().await, &self.store);
        let due = store.credit_due(OUTCOMES_PER_PASS).await?;
        let ids =
            Vec::from_iter(due.result_ids.iter().copied().chain(due.trickles.iter().map(|trickle| trickle.result_id)));
        if ids.is_empty() {
            return Ok(Pass::Finished);
        }
        let (view, facts) = (self.catalogue.at(store, due.generation).await?, self.facts.get(store).await?);
        let runs = HashMap::<_, _>::from_iter(store.runs(&ids).await?.into_iter().map(|run| (run.id, run)));
        let mut terms = HashMap::new();
        for id in BTreeSet::from_iter(runs.values().map(|run| run.batch_id)) {
            let batch = self.batches.get(store, id).await?;
            let (is_errand, deadline) = (batch.settings.errand.is_some(), batch.settings.deadline_seconds.into());
            terms.insert(
                id,
                Terms { app: view.app(batch.app_id).expect("apps are never removed"), is_errand, deadline },
            );
        }

        let standings = BTreeSet::from_iter(runs.values().map(|run| (run.host_id, run.version_id)));
        let earners =
            BTreeSet::from_iter(runs.values().flat_map(|run| bookkeeper::earners(run, terms[&run.batch_id].app.id)));
        let versions =
            BTreeSet::from_iter(terms.values().flat_map(|terms| &terms.app.versions).map(|version| version.id));
        let mut books =
            store.books(&Vec::from_iter(standings), &Vec::from_iter(earners), &Vec::from_iter(versions)).await?;

        let mut keeper = Bookkeeper {
            books: &mut books,
            policy: &view.rulebook.policy,
            benchmarks: facts.census.benchmarks,
            now: due.now,
        };
        let outcomes = Vec::from_iter(
            due.result_ids.iter().zip(&due.outcomes).filter_map(|(id, &outcome)| Some((runs.get(id)?, outcome))),
        );
        keeper.take_outcomes(&outcomes, |run| terms[&run.batch_id]);
        keeper.take_trickles(
            due.trickles
                .iter()
                .filter_map(|trickle| runs.get(&trickle.result_id).map(|run| (trickle, run, terms[&run.batch_id]))),
        );
        Ok(if store.write_books(&due, &books).await? { Pass::after(ids.len(), OUTCOMES_PER_PASS) } else { Pass::More })
    }
}
