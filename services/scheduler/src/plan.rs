//! Decides how many tasks of which lanes a host should get. Queues say whose turn it is, and the dispatch rules what
//! the host may have and which of that submitter's jobs suits it best.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use muster_dispatch::{Applicant, Budget, Fit, Refusal};
use muster_model::{Affinity, BatchId, Lane, LaneId, Processor, VersionId};
use muster_proto::HostMemo;
use muster_queues::{Book, Ledger, Load, Turn};
use muster_store::{catalogue::View, contacts::Slot, hosts::Caller};

use crate::{standing::Standing, sticky::HeldFiles, work::Work};

const MAX_LANES_PER_PLAN: usize = 32;
/// The order is redone after each task while few are out, and in a large fleet after this part of all that are.
const TURNS_PER_FLEET: i64 = 64;
/// How many more of a submitter's batches are compared with the one whose turn it is.
const MAX_RIVALS: usize = 16;
const MAX_REASONS: usize = 6;

/// What one contact has learnt so far.
pub struct Search<'a> {
    pub view: &'a Arc<View>,
    pool: &'a str,
    pub files: &'a HeldFiles<'a>,
    pub memo: HostMemo,
    /// Whether some job with a target of its own may wait for the host.
    pub is_targeted: bool,
    /// The lanes that have jobs for its targets and files. Unset until they have been looked up.
    pub matches: Option<HashMap<LaneId, Vec<Affinity>>>,
    /// Whether there may be work that it gets without asking.
    unasked: bool,
    /// Where there is nothing more for it: a lane, by index or not, and the version if the lane's jobs keep to one.
    dry: HashSet<(LaneId, bool, Option<VersionId>)>,
    reasons: BTreeSet<Refusal<'a>>,
    pub reserve: Option<Slot>,
}

/// Which lanes are looked at.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pass {
    Unasked,
    Preferred,
    OtherApps,
}

/// A lane that a host could be sent from.
pub struct Choice<'a> {
    pub lane: Arc<Lane>,
    pub fit: Fit<'a>,
    /// Its jobs are to be found by their affinity, and not in the cache.
    pub by_index: bool,
    score: i32,
}

/// So many tasks of one lane.
pub struct Portion<'a> {
    pub choice: Choice<'a>,
    pub slot: Slot,
    pub count: u32,
    /// How long the first would wait on the host.
    pub delay: f64,
}

impl Choice<'_> {
    fn route(&self) -> (LaneId, bool, Option<VersionId>) {
        (self.lane.id, self.by_index, self.fit.bond.version())
    }
}

impl Portion<'_> {
    pub fn load(&self, tasks: i64) -> Load {
        Load::of(tasks, self.slot.width, self.choice.lane.needs.fpops as f64)
    }
}

/// What a search is for at the moment.
#[derive(Clone, Copy)]
pub struct Quest<'s, 'a> {
    pub standing: &'s Standing,
    pub host: &'a Applicant<'a>,
    pub budget: &'s Budget,
    pub processor: Processor,
    pub pass: Pass,
}

impl<'a> Search<'a> {
    pub fn new(
        view: &'a Arc<View>,
        caller: &'a Caller,
        files: &'a HeldFiles<'a>,
        memo: HostMemo,
        takes_work: bool,
    ) -> Self {
        let (is_targeted, (dry, reasons)) = (caller.host.is_targeted, Default::default());
        let unasked = takes_work && (is_targeted || view.rulebook.has_background_apps);
        Self {
            view,
            pool: view.tree.pool_in_force(&caller.pool),
            files,
            memo,
            is_targeted,
            matches: None,
            unasked,
            dry,
            reasons,
            reserve: None,
        }
    }

    pub fn ledger(&self, processor: Processor) -> Ledger {
        Ledger { pool: self.pool.into(), processor }
    }

    pub fn serves(&self, lane: &Lane) -> bool {
        self.view.tree.serves(self.pool, lane)
    }

    pub fn is_worthwhile(&self, work: &Work) -> bool {
        self.unasked || work.budget.asks() && work.budget.overall_room(work.host).is_ok()
    }

    pub fn ran_dry(&mut self, choice: &Choice) {
        self.dry.insert(choice.route());
        self.reasons.insert(Refusal::NoneLeft);
    }

    /// Why the host gets nothing, with one reason of each kind and the most telling first.
    pub fn reasons(mut self, standing: &Standing, work: &Work<'a>) -> Vec<Refusal<'a>> {
        self.reasons.extend(work.budget.overall_room(work.host).err());
        // The queues offer a host only the lanes of its pool that have a version for a processor that it asks for.
        if self.reasons.is_empty() {
            for lane in standing.directory.batches.values().flatten().take(MAX_LANES_PER_PLAN) {
                if !self.serves(lane) || lane.traits.targeted {
                    self.reasons.insert(Refusal::OtherHosts);
                } else if work
                    .host
                    .fit((lane, 0), None, &work.budget, |_| false, |reason| _ = self.reasons.insert(reason))
                    .is_some()
                {
                    self.reasons.insert(Refusal::OtherProcessor);
                }
            }
        }
        let mut reasons = Vec::from_iter(self.reasons);
        reasons.dedup_by_key(|reason| std::mem::discriminant(reason));
        reasons.truncate(MAX_REASONS);
        if reasons.is_empty() { vec![Refusal::NoJobs] } else { reasons }
    }

    /// The lane of a batch that suits the host best, if any scores more than `to_beat`.
    fn best_of(
        &mut self,
        batch: BatchId,
        pool: &str,
        quest: Quest<'_, 'a>,
        mut to_beat: Option<i32>,
    ) -> Option<Choice<'a>> {
        let (Quest { standing, host, budget, processor, pass }, mut best) = (quest, None);
        for lane in standing
            .directory
            .batches
            .get(&batch)?
            .iter()
            .filter(|lane| lane.pool == pool && pass_of(lane, host) == pass)
        {
            let matches = self.matches.as_ref().and_then(|matches| matches.get(&lane.id));
            let held_bytes = matches.and_then(|files| files.iter().map(|&file| self.files.bytes(file)).min());
            for (by_index, is_open) in [(true, matches.is_some()), (false, !lane.traits.targeted)] {
                let holds_its_file = by_index && !lane.traits.targeted;
                if !is_open
                    || self.dry.contains(&(lane.id, by_index, None))
                    || Some(host.score(lane, holds_its_file, None)) <= to_beat
                {
                    continue;
                }
                let spent = |version| self.dry.contains(&(lane.id, by_index, Some(version)));
                let note = |reason| self.reasons.extend((pass != Pass::Unasked).then_some(reason));
                let fit = host.fit(
                    (lane, held_bytes.filter(|_| by_index).unwrap_or(0)),
                    Some(processor),
                    budget,
                    spent,
                    note,
                );
                if let Some(fit) = fit
                    && let score = host.score(lane, holds_its_file, Some(&fit))
                    && Some(score) > to_beat
                {
                    (best, to_beat) = (Some(Choice { lane: lane.clone(), fit, by_index, score }), Some(score));
                }
            }
        }
        best
    }

    /// The first batch in order that this host could be sent from, or a better one of the same submitter. A pool lends
    /// only when it has no work of its own.
    pub fn next(&mut self, book: &Book, quest: Quest<'_, 'a>) -> Turn<Choice<'a>> {
        let own_pool = self.pool;
        let mut within = |pool: &str| {
            let with_width = |choice: Choice<'a>| (choice.fit.offer.usage.slots(), choice);
            let mut turn = book.next(|batch| {
                self.best_of(batch, pool, quest, None).map(with_width).map(|(width, choice)| (choice, width))
            });
            if let Some(grant) = &mut turn.grant {
                for rival in book.rivals(grant.0).take(MAX_RIVALS) {
                    if let Some((width, better)) = self.best_of(rival, pool, quest, Some(grant.1.score)).map(with_width)
                        && let Ok(room) = book.room(rival, width)
                    {
                        *grant = (rival, better, room);
                    }
                }
            }
            turn
        };
        match within(own_pool) {
            own if own.grant.is_some() || own_pool.is_empty() => own,
            own => {
                let lent = within("");
                Turn { refusal: own.refusal.or(lent.refusal), reserve: own.reserve.or(lent.reserve), ..lent }
            }
        }
    }

    /// Charges the books with what it plans. GPUs come first, since their tasks do most.
    pub fn plan(&mut self, standing: &Standing, work: &Work<'a>) -> Vec<Portion<'a>> {
        let (host, mut budget, mut portions) = (work.host, work.budget.clone(), Vec::new());
        for (pass, wanted) in
            [(Pass::Unasked, self.unasked), (Pass::Preferred, true), (Pass::OtherApps, host.takes_other_apps())]
        {
            for processor in Processor::ALL.into_iter().rev().filter(|&processor| wanted && host.devices(processor) > 0)
            {
                // A volunteer's own program may use a processor for which the app has no version, and so no place in its ledger.
                let others = Processor::ALL.into_iter().filter(|&other| other != processor && host.is_anonymous());
                for ledger in [processor].into_iter().chain(others) {
                    if pass == Pass::Unasked || budget.asks_for(processor) {
                        let ledger = self.ledger(ledger);
                        standing.with_book(&ledger, |book| {
                            self.plan_in((book, &ledger), (standing, host, processor, pass), &mut budget, &mut portions)
                        });
                    }
                }
            }
        }
        portions
    }

    /// Says that the last plan has been acted on.
    pub fn settle(&mut self, portions: &[Portion], host: &Applicant) {
        self.unasked &= portions.iter().any(|portion| pass_of(&portion.choice.lane, host) == Pass::Unasked);
    }

    fn plan_in(
        &mut self,
        (book, ledger): (&mut Book, &Ledger),
        (standing, host, processor, pass): (&Standing, &'a Applicant<'a>, Processor, Pass),
        budget: &mut Budget,
        portions: &mut Vec<Portion<'a>>,
    ) {
        while (pass == Pass::Unasked || budget.asks_for(processor)) && portions.len() < MAX_LANES_PER_PLAN {
            // What refuses a task only because of others that are merely planned is no reason for an empty reply.
            let true_reasons = (!portions.is_empty()).then(|| std::mem::take(&mut self.reasons));
            let turn = self.next(book, Quest { standing, host, budget, processor, pass });
            self.reasons.extend(turn.refusal.map(|_| Refusal::QueueLimit));
            if let Some(reasons) = true_reasons {
                self.reasons = reasons;
            }
            let overtaken =
                turn.reserve.filter(|(batch, _)| portions.iter().all(|portion| portion.slot.batch != *batch));
            if let Some((batch, width)) = overtaken {
                book.keep_room(batch, width);
                self.reserve = Some(Slot { batch, ledger: ledger.clone(), width });
            }
            let Some((batch, choice, room)) = turn.grant else { break };
            let stride = if overtaken.is_some() { 1 } else { book.load(0).tasks / TURNS_PER_FLEET } as u64;
            let count = u64::from(choice.fit.tasks).min(room).min(stride).max(1) as u32;
            let (slot, delay) = (
                Slot { batch, ledger: ledger.clone(), width: choice.fit.offer.usage.slots() },
                budget.delay(processor),
            );
            budget.take(host, &choice.lane, &choice.fit, count);
            let portion = Portion { choice, slot, count, delay };
            book.keep_room(batch, 0);
            book.charge(batch, portion.load(count.into()));
            let is_transfer = portion.choice.lane.settings.is_transfer();
            let is_same = |known: &&mut Portion| {
                (known.choice.route(), known.choice.fit.offer.id, &known.slot)
                    == (portion.choice.route(), portion.choice.fit.offer.id, &portion.slot)
            };
            match portions.iter_mut().find(is_same) {
                Some(known) => (known.count, known.delay) = (known.count + count, delay),
                None => portions.push(portion),
            }
            // It takes up none of the budget, so the plan would go on for ever.
            if is_transfer {
                break;
            }
        }
    }
}

fn pass_of(lane: &Lane, host: &Applicant) -> Pass {
    match host.catalogue.app(lane.app) {
        Some(app) if lane.settings.is_transfer() || app.settings.placement.non_cpu_intensive => Pass::Unasked,
        Some(app) if host.takes_other_apps() && !host.prefers(app) => Pass::OtherApps,
        _ => Pass::Preferred,
    }
}
