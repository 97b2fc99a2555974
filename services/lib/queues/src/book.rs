//! One ledger's running totals, and the order in which its batches are served.
//!
//! Siblings go by work over share, where work is what they hold plus what they have lately finished. Counting tasks
//! would favour long ones. Every level is kept sorted, so a send costs the logarithm of the number of batches.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use muster_model::{BatchId, SubmitterId};

use crate::{Ledger, Order, Refusal, Share, Tree};

/// Finished work counts half as much after this long, reckoned from when it was sent. Also written in the SQL.
pub const HALF_LIFE_SECONDS: f64 = 24.0 * 3600.0;

pub fn faded(seconds: f64) -> f64 {
    (-seconds.max(0.0) / HALF_LIFE_SECONDS).exp2()
}

/// A batch that has tasks to send.
#[derive(Debug, Clone)]
pub struct Demand {
    pub batch: BatchId,
    pub queue: usize,
    pub owner: SubmitterId,
    pub weight: f64,
    pub priority: i32,
    /// Seconds since it was submitted.
    pub age: f64,
}

/// What a batch has been charged.
#[derive(Debug, Clone, Copy)]
pub struct Usage {
    pub batch: BatchId,
    pub queue: usize,
    pub owner: SubmitterId,
    pub load: Load,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Load {
    pub tasks: i64,
    pub slots: i64,
    /// Slots kept free for a wide task.
    pub reserved: i64,
    /// Estimated operations of those tasks.
    pub work: f64,
    /// The same for finished ones, faded.
    pub recent: f64,
}

impl Load {
    pub fn of(tasks: i64, width: u32, work_each: f64) -> Self {
        Self { tasks, slots: tasks * i64::from(width), work: tasks as f64 * work_each, ..Self::default() }
    }

    pub fn charged(&self) -> u64 {
        (self.slots + self.reserved).max(0) as u64
    }
}

/// Class, then score, then age or size of guarantee. Lowest goes first.
type Key = (i64, u64, i64);

#[derive(Default)]
pub(crate) struct Node {
    pub load: Load,
    /// Who is charged with it: a batch's submitter, a submitter's leaf, a queue's parent.
    pub parent: Option<usize>,
    /// Its share among its siblings.
    pub weight: f64,
    /// Of its oldest batch with tasks to send. Unset if it has none.
    pub age: Option<f64>,
    /// The part of its recent work that those batches did.
    own_recent: f64,
    /// The history that it is taken to have for the time before it was active.
    assumed: f64,
    batch: Option<(BatchId, i32, Order)>,
    /// The node among whose children it is sorted, and its key there.
    place: Option<(usize, Key)>,
    children: BTreeSet<(Key, usize)>,
}

pub struct Book {
    pub tree: Arc<Tree>,
    pub size: u64,
    pub shares: Vec<Share>,
    /// The tree's queues, then submitters and batches.
    pub(crate) nodes: Vec<Node>,
    pub(crate) users: HashMap<(usize, SubmitterId), usize>,
    pub(crate) batches: HashMap<BatchId, usize>,
    /// By leaf, the sum of the weights of submitters with tasks to send.
    pub(crate) active_weight: HashMap<usize, f64>,
    /// By leaf, the work that may still be called back.
    pub(crate) excess: HashMap<usize, f64>,
    /// The leaves on whose behalf.
    pub(crate) starved: Vec<usize>,
}

/// What one search found.
pub struct Turn<T> {
    /// The first batch that may be sent from, what `fit` said of it, and how many of its tasks the limits allow.
    pub grant: Option<(BatchId, T, u64)>,
    /// The first limit that refused a batch ahead of it.
    pub refusal: Option<Refusal>,
    /// Room to keep, after that grant, for the wide task that it overtakes. A hold that exists is renewed regardless.
    pub reserve: Option<(BatchId, u32)>,
}

impl Book {
    pub fn new(tree: Arc<Tree>, ledger: &Ledger, demands: &[Demand], usage: &[Usage]) -> Self {
        let shares = tree.shares(ledger);
        let nodes = tree.queues.iter().zip(&shares).map(|(queue, share)| Node {
            parent: queue.parent,
            weight: share.fraction,
            ..Node::default()
        });
        let (size, nodes) = (tree.size(ledger), nodes.collect());
        let (users, batches, active_weight, excess) = Default::default();
        let mut book = Self { tree, size, shares, nodes, users, batches, active_weight, excess, starved: Vec::new() };
        for used in usage {
            let node = book.node_of(used.batch, used.queue, used.owner);
            book.add(node, used.load);
        }
        for demand in demands {
            book.activate(demand);
        }
        book.assume_histories();
        (0..book.nodes.len()).for_each(|node| book.sort(node));
        book.plan_reclaim();
        book
    }

    /// Batch 0 stands for a submitter's history, and has no node of its own.
    fn node_of(&mut self, batch: BatchId, queue: usize, owner: SubmitterId) -> usize {
        let mut push = |parent| {
            self.nodes.push(Node { parent: Some(parent), weight: 1.0, ..Node::default() });
            self.nodes.len() - 1
        };
        let user = *self.users.entry((queue, owner)).or_insert_with(|| push(queue));
        if batch.0 == 0 { user } else { *self.batches.entry(batch).or_insert_with(|| push(user)) }
    }

    fn activate(&mut self, demand: &Demand) {
        let node = self.node_of(demand.batch, demand.queue, demand.owner);
        let (user, order) = (self.users[&(demand.queue, demand.owner)], self.tree.queues[demand.queue].spec.order);
        if self.nodes[user].age.is_none() {
            self.nodes[user].weight = demand.weight;
            *self.active_weight.entry(demand.queue).or_default() += demand.weight;
        }
        self.nodes[node].batch = Some((demand.batch, demand.priority, order.unwrap_or(Order::Fair)));
        let (mut next, recent) = (Some(node), self.nodes[node].load.recent);
        while let Some(at) = next {
            let Node { age, parent, place, own_recent, .. } = &mut self.nodes[at];
            *own_recent += recent;
            *age = Some(age.unwrap_or(0.0).max(demand.age));
            // An order that is set runs across submitters, so they have no place of their own.
            let among = if order.is_some() && at == node {
                Some(demand.queue)
            } else {
                parent.filter(|_| order.is_none() || at != user)
            };
            (*place, next) = (among.map(|among| (among, Key::default())), *parent);
        }
    }

    /// A newcomer with no history would take everything until it had caught up. So it starts level with the siblings
    /// that were active before it. Their history at that time is worked out from their total, at a steady rate.
    fn assume_histories(&mut self) {
        let mut families = HashMap::<usize, Vec<(f64, usize)>>::new();
        for (at, node) in self.nodes.iter().enumerate().filter(|(_, node)| node.weight > 0.0 && node.batch.is_none()) {
            if let (Some((among, _)), Some(age)) = (node.place, node.age) {
                families.entry(among).or_default().push((age, at));
            }
        }
        for mut siblings in families.into_values() {
            siblings.sort_by(|a, b| b.0.total_cmp(&a.0));
            let (total, eldest) =
                (siblings.iter().map(|&(_, at)| self.nodes[at].own_recent).sum::<f64>(), faded(siblings[0].0));
            let (mut history, mut weight) = (0.0, 0.0);
            for (age, at) in siblings {
                let node = &mut self.nodes[at];
                let missed = total * (faded(age) - eldest) / (1.0 - eldest).max(f64::MIN_POSITIVE);
                let earlier = node.load.recent - node.own_recent;
                node.assumed =
                    if weight > 0.0 { ((history + missed) / weight * node.weight - earlier).max(0.0) } else { 0.0 };
                (history, weight) = (history + earlier + node.assumed, weight + node.weight);
            }
        }
    }

    fn add(&mut self, node: usize, change: Load) {
        let mut next = Some(node);
        while let Some(at) = next {
            let Load { tasks, slots, reserved, work, recent } = &mut self.nodes[at].load;
            (*tasks, *slots, *reserved) = (*tasks + change.tasks, *slots + change.slots, *reserved + change.reserved);
            (*work, *recent) = (*work + change.work, *recent + change.recent);
            next = self.nodes[at].parent;
        }
    }

    fn sort(&mut self, at: usize) {
        let Node { place: Some((among, old)), load, weight, assumed, batch, .. } = self.nodes[at] else { return };
        // Floats that are not negative sort as their bits do.
        let score =
            ((load.work + load.recent + assumed).max(0.0) / if weight > 0.0 { weight } else { 1.0 }).abs().to_bits();
        let key = match batch {
            Some((id, _, Order::Fifo)) => (0, 0, id.0),
            Some((id, priority, Order::Priority)) => (-i64::from(priority), 0, id.0),
            Some((id, priority, Order::Fair)) => (-i64::from(priority), load.slots.max(0) as u64, id.0),
            None => (i64::from(weight == 0.0), score, -(weight.to_bits() as i64)),
        };
        self.nodes[at].place = Some((among, key));
        self.nodes[among].children.remove(&(old, at));
        self.nodes[among].children.insert((key, at));
    }

    /// Counts tasks that are sent or, with negative figures, given back.
    pub fn charge(&mut self, batch: BatchId, change: Load) {
        let Some(&node) = self.batches.get(&batch) else { return };
        self.add(node, change);
        let mut next = Some(node);
        while let Some(at) = next {
            self.sort(at);
            next = self.nodes[at].parent;
        }
    }

    fn in_order(&self) -> impl Iterator<Item = BatchId> {
        let mut path = vec![self.nodes[0].children.iter()];
        std::iter::from_fn(move || {
            loop {
                match path.last_mut()?.next().map(|&(_, at)| &self.nodes[at]) {
                    Some(Node { batch: Some((batch, ..)), .. }) => return Some(*batch),
                    Some(node) => path.push(node.children.iter()),
                    None => drop(path.pop()),
                }
            }
        })
    }

    /// Walks the batches in order. `fit` gives the width of a batch's task on the host at hand, if it can run one.
    /// A batch that a limit refuses is passed over, so no host idles while a narrower task could start.
    pub fn next<T>(&self, mut fit: impl FnMut(BatchId) -> Option<(T, u32)>) -> Turn<T> {
        let mut turn = Turn { grant: None, refusal: None, reserve: None };
        for batch in self.in_order() {
            let Some((found, width)) = fit(batch) else { continue };
            match self.room(batch, width) {
                Ok(tasks) => return Turn { grant: Some((batch, found, tasks)), ..turn },
                Err(refusal) if turn.refusal.is_none() => {
                    turn.reserve = self.may_reserve(batch, width).then_some((batch, width));
                    turn.refusal = Some(refusal);
                }
                Err(_) => {}
            }
        }
        Turn { reserve: turn.reserve.filter(|(batch, _)| self.batch_load(*batch).reserved > 0), ..turn }
    }

    /// The batches that could as well be served in the place of this one: its submitter's next, at the same priority.
    pub fn rivals(&self, batch: BatchId) -> impl Iterator<Item = BatchId> {
        let at = self.batches.get(&batch).copied().unwrap_or(0);
        let Node { place, parent, batch: rank, .. } = self.nodes[at];
        // An order that the operator has set is kept to.
        let after = place
            .filter(|(among, _)| Some(*among) == parent && *among >= self.tree.queues.len())
            .map(|(among, key)| self.nodes[among].children.range((key, at + 1)..));
        after.into_iter().flatten().map_while(move |&(_, next)| {
            self.nodes[next].batch.filter(|other| Some(other.1) == rank.map(|own| own.1)).map(|other| other.0)
        })
    }

    /// How many batches are offered a host before this one.
    pub fn batches_before(&self, batch: BatchId) -> usize {
        self.in_order().take_while(|&other| other != batch).count()
    }

    /// Whether a batch has tasks to send in this ledger.
    pub fn knows(&self, batch: BatchId) -> bool {
        self.batches.get(&batch).is_some_and(|&at| self.nodes[at].batch.is_some())
    }

    pub fn load(&self, queue: usize) -> Load {
        self.nodes[queue].load
    }

    pub fn batch_load(&self, batch: BatchId) -> Load {
        self.batches.get(&batch).map(|&at| self.nodes[at].load).unwrap_or_default()
    }

    /// What each submitter holds, by leaf.
    pub fn user_loads(&self) -> impl Iterator<Item = (usize, SubmitterId, Load)> {
        self.users.iter().map(|(&(queue, owner), &at)| (queue, owner, self.nodes[at].load))
    }
}
