//! How queues and batches stand against their limits, worked out with the scheduler's own rules.

use std::collections::{BTreeSet, HashMap, HashSet};

use muster_model::{Admission, BatchState, Processor};
use muster_proto::{ExplainBatchResponse, GetQueuesResponse, LedgerReport, Pool, QueueReport, QueueState};
use muster_queues::{Book, Ledger, Tree, admission};
use muster_store::{
    audit::{Check, Holding, MAX_EXAMPLES},
    batches::Batch,
    catalogue::View,
    queues::Unfinished,
};
use tonic::Status;

use crate::Api;

pub fn pools(tree: &Tree) -> impl Iterator<Item = &str> {
    [""].into_iter().chain(tree.spec.pools.keys().map(String::as_str))
}

fn ledgers(tree: &Tree) -> impl Iterator<Item = Ledger> {
    pools(tree).flat_map(|pool| Processor::ALL.map(|processor| Ledger { pool: pool.into(), processor }))
}

impl Api {
    pub(crate) async fn books(&self, view: &View) -> Result<Vec<(Ledger, Book)>, Status> {
        let lanes = self.store.lanes(&self.store.lanes_in_demand().await?).await?;
        let charges = self.store.charges().await?;
        let now = muster_runtime::unix_time();
        Ok(ledgers(&view.tree)
            .map(|ledger| (ledger.clone(), Book::of(&view.tree, &ledger, view, lanes.iter(), &charges, now)))
            .collect())
    }

    pub(crate) async fn queue_report(&self) -> Result<GetQueuesResponse, Status> {
        let view = self.catalogue.current(&self.store).await?;
        let tree = &view.tree;
        let mut books = self.books(&view).await?;
        books.retain(|(ledger, book)| {
            book.size > 0 || book.load(0).tasks > 0 || ledger.pool.is_empty() && ledger.processor == Processor::Cpu
        });
        let unfinished = self.store.unfinished_batches(None).await?;
        let mut under = vec![Vec::<&Unfinished>::new(); tree.queues.len()];
        for batch in &unfinished {
            tree.index(batch.queue_id)
                .into_iter()
                .flat_map(|leaf| tree.lineage(leaf))
                .for_each(|at| under[at].push(batch));
        }
        let report = |(at, batches): (usize, &Vec<&Unfinished>)| {
            let queue = &tree.queues[at];
            let count = |stage| batches.iter().filter(|batch| batch.admission == stage).count() as u64;
            let state = match (tree.is_stopped(at), batches.is_empty()) {
                (false, _) => QueueState::Running,
                (true, false) => QueueState::Draining,
                (true, true) => QueueState::Stopped,
            };
            let ledger = |(ledger, book): &(Ledger, Book)| LedgerReport {
                ledger: ledger.to_string(),
                guarantee: book.shares[at].guarantee,
                maximum: book.shares[at].ceiling.map(|ceiling| ceiling.slots),
                used: book.load(at).slots as u64,
                reserved: book.load(at).reserved as u64,
                tasks: book.load(at).tasks as u64,
                headroom: book.headroom(at),
                used_by_submitter: HashMap::new(),
            };
            QueueReport {
                path: queue.path.clone(),
                state: state.into(),
                capacity: tree.share(at, "").capacity.filter(|_| at > 0).map_or("100%".into(), String::from),
                min_user_limit_percent: queue.spec.min_user_limit_percent.unwrap_or(0.0),
                user_limit_factor: queue.spec.user_limit_factor.unwrap_or(0.0),
                order: queue.spec.order.map(|order| format!("{order:?}").to_lowercase()).unwrap_or_default(),
                waiting_batches: count(Admission::Waiting),
                initializing_batches: count(Admission::Initializing),
                running_batches: count(Admission::Running),
                submitters: HashSet::<_>::from_iter(batches.iter().map(|batch| batch.owner_id)).len() as u64,
                ledgers: books.iter().map(ledger).collect(),
            }
        };
        let mut queues = Vec::from_iter(under.iter().enumerate().map(report));
        let owners = Vec::from_iter(books.iter().flat_map(|(_, book)| book.user_loads()).map(|(_, owner, _)| owner));
        let names = HashMap::<_, _>::from_iter(self.store.submitter_names(&owners).await?);
        for (position, (_, book)) in books.iter().enumerate() {
            for (leaf, owner, load) in book.user_loads().filter(|(.., load)| load.slots > 0) {
                queues[leaf].ledgers[position]
                    .used_by_submitter
                    .extend(names.get(&owner).map(|name| (name.clone(), load.slots as u64)));
            }
        }
        let pool = |name: &str| Pool {
            name: name.into(),
            lends: tree.spec.pools.get(name).is_some_and(|pool| pool.lends),
            slots: tree.fleet(name).into_iter().map(|(processor, slots)| (processor.to_string(), slots)).collect(),
        };
        Ok(GetQueuesResponse { queues, pools: pools(tree).map(pool).collect() })
    }

    /// Why a batch has not been let in, if it has not.
    pub(crate) async fn why_waiting(&self, batch: &Batch) -> Result<Option<String>, Status> {
        let view = self.catalogue.current(&self.store).await?;
        let waits = batch.state == BatchState::Running && batch.admission == Admission::Waiting;
        let Some(leaf) = view.tree.index(batch.queue_id).filter(|_| waits) else { return Ok(None) };
        let entries =
            Vec::from_iter(self.store.unfinished_batches(Some(batch.queue_id)).await?.iter().map(Unfinished::entry));
        let decision =
            admission::initialize(&view.tree.queues[leaf].spec, &entries).into_iter().find(|(id, _)| *id == batch.id);
        Ok(decision
            .and_then(|(_, decision)| decision.err())
            .map(|limit| format!("It waits for other batches of {} to end: {limit}.", batch.queue)))
    }

    pub(crate) async fn explain(&self, batch: &Batch) -> Result<ExplainBatchResponse, Status> {
        let view = self.catalogue.current(&self.store).await?;
        let mut obstacles = Vec::from_iter(self.why_waiting(batch).await?);
        let mut standing = Vec::new();
        let lanes = self
            .store
            .lanes(&Vec::from_iter(self.store.lanes_of(batch.id).await?.into_iter().map(|(lane, _)| lane)))
            .await?;
        let versions = view
            .app(batch.app_id)
            .into_iter()
            .flat_map(|app| &app.versions)
            .filter(|version| lanes.iter().any(|lane| lane.admits(version)));
        let least_slots = |class: &muster_dispatch::PlanClass| {
            if class.processor().is_gpu() { class.ngpus } else { class.avg_ncpus.max(class.min_ncpus.into()) }
                .ceil()
                .max(1.0) as u32
        };
        let widths =
            BTreeSet::from_iter(versions.map(|version| {
                (version.processor, view.rulebook.classes.get(&version.plan_class).map_or(1, least_slots))
            }));
        for (ledger, book) in self.books(&view).await?.iter().filter(|(_, book)| book.knows(batch.id)) {
            let Some(&(_, width)) = widths.iter().find(|(processor, _)| *processor == ledger.processor) else {
                continue;
            };
            let (load, headroom) = (book.batch_load(batch.id), book.batch_headroom(batch.id, width));
            let ahead = book.batches_before(batch.id);
            standing.push(format!(
                "{ledger}: it holds {} slots in {} tasks, with {} reserved and a headroom of {headroom}. Batches \
                 before it: {ahead}.",
                load.slots, load.tasks, load.reserved
            ));
            obstacles.extend(book.room(batch.id, width).err().map(|refusal| format!("In {ledger}, {refusal}.")));
        }
        obstacles.extend(self.obstacles(batch).await?);
        obstacles.extend(self.holdups(batch).await?);
        Ok(ExplainBatchResponse { obstacles, standing })
    }
}

/// Usage only falls between sends. So a queue that was sent to under today's limits must still be within them.
pub fn check_ceilings(tree: &Tree, holdings: &[Holding]) -> Check {
    let mut examples = Vec::new();
    for ledger in ledgers(tree) {
        let mut totals = vec![(0, 0, false); tree.queues.len()];
        for held in holdings.iter().filter(|held| held.ledger == ledger.to_string()) {
            for at in tree.index(held.queue_id).into_iter().flat_map(|leaf| tree.lineage(leaf)) {
                totals[at] = (
                    totals[at].0 + held.tasks,
                    totals[at].1 + held.slots as u64,
                    totals[at].2 || held.sent_since_change,
                );
            }
        }
        for ((queue, share), (tasks, slots, sent)) in tree.queues.iter().zip(tree.shares(&ledger)).zip(totals) {
            let passed = share.ceiling.filter(|ceiling| sent && slots > ceiling.slots && (tasks > 1 || ceiling.closed));
            examples
                .extend(passed.map(|ceiling| format!("{} holds {slots} of {} in {ledger}", queue.path, ceiling.slots)));
        }
    }
    let violations = examples.len() as u64;
    examples.truncate(MAX_EXAMPLES);
    Check { promise: 6, rule: "no send has taken a queue above its ceiling", violations, examples }
}
