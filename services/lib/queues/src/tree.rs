//! A tree that has been checked as a whole, and who may use which of its queues.

use std::collections::{BTreeMap, HashMap};

use muster_model::{Principal, QueueId, check_plain_name};

use crate::{Amount, Limits, MILLION, PoolShare, QueueSpec, Slots, Spec, millionths};

const MAX_QUEUES: usize = 10_000;
const MAX_DEPTH: usize = 16;
/// Siblings' percentages may miss 100 by 0.05.
const SUM_TOLERANCE: u64 = MILLION / 20;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{queue}: {rule}")]
pub struct BadTree {
    pub queue: String,
    pub rule: String,
}

#[derive(Debug)]
pub struct Queue {
    pub path: String,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    /// Without its children.
    pub spec: QueueSpec,
    /// The pools that it may use.
    pub pools: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Tree {
    pub spec: Spec,
    /// Parents before children; the root is the first.
    pub queues: Vec<Queue>,
    by_id: HashMap<QueueId, usize>,
    ids: HashMap<usize, QueueId>,
    /// The estimated size of each pool.
    estimates: BTreeMap<String, Slots>,
    limited: bool,
}

impl Tree {
    pub fn new(spec: Spec) -> Result<Self, BadTree> {
        let mut tree = Self { spec: spec.clone(), ..Self::default() };
        tree.add("root".into(), None, spec.root)?;
        for at in 0..tree.queues.len() {
            tree.check(at).map_err(|rule| BadTree { queue: tree.queues[at].path.clone(), rule })?;
        }
        let at_root = |rule: String| BadTree { queue: "root".into(), rule };
        tree.spec
            .pools
            .keys()
            .try_for_each(|pool| check_plain_name("the pool name", pool))
            .map_err(|why| at_root(why.to_string()))?;
        if tree
            .spec
            .pools
            .values()
            .map(|pool| &pool.fleet)
            .chain([&tree.spec.fleet])
            .flatten()
            .any(|(_, &slots)| slots > 1_000_000_000)
        {
            return Err(at_root("a fleet has at most 1,000,000,000 slots".into()));
        }
        if let Some(mapping) = tree
            .spec
            .mappings
            .iter()
            .find(|mapping| !mapping.queue.contains('%') && tree.leaf(&mapping.queue).is_none())
        {
            return Err(at_root(format!(
                "the mapping for {} names {:?}, which is not one leaf queue",
                mapping.who, mapping.queue
            )));
        }
        tree.limited = tree.queues.iter().any(|Queue { spec, .. }| {
            let mut maximums =
                spec.pools.iter().flatten().map(|(_, share)| &share.maximum).chain([&spec.maximum]).flatten();
            spec.min_user_limit_percent.or(spec.user_limit_factor).is_some() || maximums.any(Amount::is_ceiling)
        });
        Ok(tree)
    }

    /// Adds what is kept beside the specification.
    pub fn with(mut self, ids: &HashMap<String, QueueId>, estimates: BTreeMap<String, Slots>) -> Self {
        self.ids =
            self.queues.iter().enumerate().filter_map(|(at, queue)| Some((at, *ids.get(&queue.path)?))).collect();
        self.by_id = self.ids.iter().map(|(&at, &id)| (id, at)).collect();
        Self { estimates, ..self }
    }

    fn add(&mut self, path: String, parent: Option<usize>, mut spec: QueueSpec) -> Result<(), BadTree> {
        let (at, children) = (self.queues.len(), std::mem::take(&mut spec.queues));
        if at == MAX_QUEUES || path.matches('.').count() > MAX_DEPTH {
            return Err(BadTree {
                queue: path,
                rule: format!("a tree has at most {MAX_QUEUES} queues, {MAX_DEPTH} deep"),
            });
        }
        let pools = match (parent, &spec.pools) {
            (None, _) => self.spec.pools.keys().cloned().collect(),
            (Some(_), Some(own)) => own.keys().cloned().collect(),
            (Some(parent), None) => self.queues[parent].pools.clone(),
        };
        self.queues.push(Queue { path: path.clone(), parent, children: Vec::new(), spec, pools });
        for (name, child) in children {
            if check_plain_name("", &name).is_err() || name.contains('.') {
                return Err(BadTree {
                    queue: path,
                    rule: format!("the name {name:?} must be 1 to 64 letters, digits, '_' or '-'"),
                });
            }
            let next = self.queues.len();
            self.queues[at].children.push(next);
            self.add(format!("{path}.{name}"), Some(at), child.unwrap_or_default())?;
        }
        Ok(())
    }

    fn check(&self, at: usize) -> Result<(), String> {
        let Queue { spec, parent, children, pools, .. } = &self.queues[at];
        let must = |holds: bool, rule: &str| if holds { Ok(()) } else { Err(rule.to_owned()) };
        must(parent.is_some() || !children.is_empty(), "it needs at least one queue under it")?;
        let for_leaves = (
            spec.min_user_limit_percent,
            spec.user_limit_factor,
            spec.order,
            spec.limits,
            spec.user_limits,
            &spec.default_pool,
        );
        let unset = for_leaves == (None, None, None, Limits::default(), Limits::default(), &None)
            && spec.user_weights.is_empty();
        must(children.is_empty() || unset, "user limits, batch limits, order and default_pool are only for a leaf")?;
        must(
            spec.min_user_limit_percent.is_none_or(|percent| (1.0..=100.0).contains(&percent)),
            "min_user_limit_percent must be from 1 to 100",
        )?;
        let mut factors = spec.user_weights.values().chain(&spec.user_limit_factor);
        must(
            factors.all(|&figure| figure <= 1e6 && millionths(figure) > Some(0)),
            "user_limit_factor and user weights must be above 0, and at most a million",
        )?;
        let (all, own) = (spec.limits, spec.user_limits);
        let twins = [(all.accept, own.accept), (all.initialize, own.initialize), (all.active_tasks, own.active_tasks)];
        must(
            twins.iter().all(|(all, own)| all.zip(*own).is_none_or(|(all, own)| own <= all)),
            "a limit for one submitter is above the queue's",
        )?;
        must(
            spec.stopped != Some(false) || !parent.is_some_and(|parent| self.is_stopped(parent)),
            "it cannot run under a stopped parent",
        )?;
        let allowed = parent.map_or(pools, |parent| &self.queues[parent].pools);
        if let Some(pool) = spec.pools.iter().flatten().map(|(pool, _)| pool).find(|pool| !allowed.contains(pool)) {
            return Err(format!("the pool {pool:?} is not declared, or its parent may not use it"));
        }
        must(spec.default_pool.as_ref().is_none_or(|pool| pools.contains(pool)), "it may not use its default_pool")?;
        for pool in [""].into_iter().chain(pools.iter().map(String::as_str)) {
            self.check_shares(at, pool)
                .map_err(|rule| if pool.is_empty() { rule } else { format!("in the pool {pool}, {rule}") })?;
        }
        Ok(())
    }

    fn check_shares(&self, at: usize, pool: &str) -> Result<(), String> {
        let PoolShare { capacity, maximum } = self.share(at, pool);
        let exceeds = |these: &Slots, those: &Slots| {
            these.iter().any(|(processor, slots)| those.get(processor).is_some_and(|most| slots > most))
        };
        match (&capacity, &maximum) {
            (_, Some(Amount::Weight(_))) => return Err("a maximum cannot be a weight".into()),
            (Some(Amount::Percent(least)), Some(Amount::Percent(most))) if least > most => {
                return Err("its capacity is above its maximum".into());
            }
            (Some(Amount::Slots(least)), Some(Amount::Slots(most))) if exceeds(least, most) => {
                return Err("its capacity is above its maximum".into());
            }
            _ => {}
        }
        let (mut percent, mut slots, mut only_percentages) = (0, Slots::new(), true);
        for &child in &self.queues[at].children {
            match self.share(child, pool).capacity {
                Some(Amount::Percent(part)) => percent += part,
                Some(Amount::Slots(part)) => {
                    part.into_iter().for_each(|(processor, count)| *slots.entry(processor).or_default() += count);
                    only_percentages = false;
                }
                Some(Amount::Weight(_)) => only_percentages = false,
                None => {}
            }
        }
        // In a pool, children that are given nothing may all borrow.
        let needs_all = only_percentages && !self.queues[at].children.is_empty() && (pool.is_empty() || percent > 0);
        let (sum, whole) = (Amount::Percent(percent), 100 * MILLION);
        match &capacity {
            Some(Amount::Percent(0)) if percent > 0 => {
                Err(format!("its capacity is 0%, but its children's sum to {sum}"))
            }
            Some(Amount::Percent(0)) => Ok(()),
            Some(Amount::Slots(own)) if exceeds(&slots, own) => {
                Err("its children's slots sum to more than its own".into())
            }
            _ if percent > whole + SUM_TOLERANCE || needs_all && percent + SUM_TOLERANCE < whole => {
                Err(format!("its children's capacities sum to {sum}, not 100%"))
            }
            _ => Ok(()),
        }
    }

    /// What a queue is given in a pool. "" is the hosts that are in none.
    pub fn share(&self, at: usize, pool: &str) -> PoolShare {
        let spec = &self.queues[at].spec;
        match pool {
            "" => PoolShare {
                capacity: spec.capacity.clone().or(Some(Amount::Weight(MILLION))),
                maximum: spec.maximum.clone(),
            },
            _ => spec.pools.as_ref().and_then(|pools| pools.get(pool)).cloned().unwrap_or_default(),
        }
    }

    /// A pool's slots: as the operator fixed them, or else as estimated.
    pub fn fleet(&self, pool: &str) -> Slots {
        let fixed = self.spec.pools.get(pool).map_or(&self.spec.fleet, |pool| &pool.fleet);
        self.estimates
            .get(pool)
            .into_iter()
            .flatten()
            .chain(fixed)
            .map(|(&processor, &slots)| (processor, slots))
            .collect()
    }

    /// Whether anything in the tree can refuse a task.
    pub fn is_limited(&self) -> bool {
        self.limited
    }

    pub fn index(&self, id: QueueId) -> Option<usize> {
        self.by_id.get(&id).copied()
    }

    pub fn id(&self, at: usize) -> Option<QueueId> {
        self.ids.get(&at).copied()
    }

    /// A queue and its ancestors, up to the root.
    pub fn lineage(&self, at: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(at), |&at| self.queues[at].parent)
    }

    /// By its path, or by an end of it that only one queue has.
    pub fn find(&self, name: &str) -> Option<usize> {
        let exact =
            self.queues.iter().position(|queue| queue.path == name || queue.path.strip_prefix("root.") == Some(name));
        let mut ending = (0..self.queues.len())
            .filter(|&at| self.queues[at].path.strip_suffix(name).is_some_and(|rest| rest.ends_with('.')));
        exact.or_else(|| ending.next().filter(|_| ending.next().is_none()))
    }

    pub fn leaf(&self, name: &str) -> Option<usize> {
        self.find(name).filter(|&at| self.queues[at].children.is_empty())
    }

    pub fn is_stopped(&self, at: usize) -> bool {
        self.lineage(at).any(|at| self.queues[at].spec.stopped == Some(true))
    }

    pub fn may_administer(&self, who: &Principal, at: usize) -> bool {
        who.confined_to().is_none()
            || self
                .lineage(at)
                .flat_map(|at| self.queues[at].spec.administer.iter().flatten())
                .any(|entry| names(entry, who))
    }

    pub fn may_submit(&self, who: &Principal, at: usize) -> bool {
        let mut entries = self.lineage(at).flat_map(|at| self.queues[at].spec.submit.iter().flatten());
        self.queues[0].spec.submit.is_none() || entries.any(|entry| names(entry, who)) || self.may_administer(who, at)
    }

    /// The name of the queue for a batch whose submitter asked for `named`, which may be empty.
    pub fn place(&self, who: &Principal, named: &str) -> String {
        let group = |at: usize| who.groups.get(at).map_or("?", String::as_str);
        let fill = |queue: &str| {
            queue.replace("%user", &who.name).replace("%primary_group", group(0)).replace("%secondary_group", group(1))
        };
        let applying = self.spec.mappings.iter().filter(|mapping| names(&mapping.who, who));
        let mapped = applying.map(|mapping| fill(&mapping.queue)).find(|queue| self.leaf(queue).is_some());
        let named = Some(named.to_owned()).filter(|named| !named.is_empty());
        if self.spec.override_mappings { mapped.or(named) } else { named.or(mapped) }
            .unwrap_or_else(|| "root.default".into())
    }
}

fn names(entry: &str, who: &Principal) -> bool {
    entry == "*"
        || entry == who.name
        || entry.strip_prefix('@').is_some_and(|group| who.groups.iter().any(|own| own == group))
}
