//! The queue tree as an operator writes it, and as it is stored.

use std::{collections::BTreeMap, fmt, str::FromStr};

use muster_model::Processor;
use serde::{Deserialize, Serialize};

/// The precision of percentages, weights and factors.
pub const MILLION: u64 = 1_000_000;
const MAX_FIGURE: f64 = 1e9;

/// Slots by processor type.
pub type Slots = BTreeMap<Processor, u64>;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spec {
    /// The size of the hosts that are in no pool. It is estimated for a processor type that is left out.
    pub fleet: Slots,
    pub pools: BTreeMap<String, PoolSpec>,
    /// The first that applies is used.
    pub mappings: Vec<Mapping>,
    /// Whether a mapping prevails over the queue that a submitter names.
    pub override_mappings: bool,
    pub root: QueueSpec,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PoolSpec {
    /// Whether its hosts take other work when there is none for the pool.
    pub lends: bool,
    pub fleet: Slots,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mapping {
    /// A submitter, `@group`, or `*`.
    pub who: String,
    /// May hold `%user`, `%primary_group` or `%secondary_group`.
    pub queue: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct QueueSpec {
    /// Unset means a weight of 1.
    pub capacity: Option<Amount>,
    pub maximum: Option<Amount>,
    /// The pools that it may use. Unset means those of its parent.
    pub pools: Option<BTreeMap<String, PoolShare>>,
    pub default_pool: Option<String>,
    pub min_user_limit_percent: Option<f64>,
    pub user_limit_factor: Option<f64>,
    pub user_weights: BTreeMap<String, f64>,
    /// Unset means that submitters share the queue, each with their own batches in fair order.
    pub order: Option<Order>,
    pub limits: Limits,
    pub user_limits: Limits,
    /// Submitters, `@group`s or `*`. Unset means everyone at the root, and nobody more below it.
    pub submit: Option<Vec<String>>,
    /// Unset means nobody more.
    pub administer: Option<Vec<String>>,
    /// Unset keeps what it was.
    pub stopped: Option<bool>,
    /// Whether its borrowed work may be called back. Unset means as its parent, and yes at the root.
    pub reclaim: Option<bool>,
    pub queues: BTreeMap<String, Option<QueueSpec>>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PoolShare {
    /// Unset means no guarantee.
    pub capacity: Option<Amount>,
    pub maximum: Option<Amount>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    /// Oldest first.
    Fifo,
    /// By priority, then oldest first.
    Priority,
    /// By priority, then whichever holds least.
    Fair,
}

/// Limits on a leaf's unfinished batches. Unset means none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Batches in all. More are refused.
    pub accept: Option<u64>,
    /// Batches that are past waiting. More wait.
    pub initialize: Option<u64>,
    /// The jobs in those.
    pub active_tasks: Option<u64>,
}

/// `30%`, `3w`, or slots such as `16 cpu, 2 nvidia`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(into = "String")]
pub enum Amount {
    /// In millionths of a percent.
    Percent(u64),
    /// In millionths.
    Weight(u64),
    Slots(Slots),
}

pub fn millionths(figure: f64) -> Option<u64> {
    (0.0..=MAX_FIGURE).contains(&figure).then(|| (figure * MILLION as f64).round() as u64)
}

impl FromStr for Amount {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let figure = |suffix| millionths(lower.strip_suffix(suffix)?.trim().parse().ok()?);
        let slots = |part: &str| {
            let (count, processor) = part.trim().split_once(' ')?;
            Some((processor.trim().parse().ok()?, count.parse().ok().filter(|&count| count as f64 <= MAX_FIGURE)?))
        };
        let amount = figure('%')
            .filter(|&percent| percent <= 100 * MILLION)
            .map(Self::Percent)
            .or(figure('w').map(Self::Weight));
        let amount = amount.or_else(|| lower.split(',').map(slots).collect::<Option<_>>().map(Self::Slots));
        amount.ok_or_else(|| format!("{text:?} is not a percentage (30%), a weight (3w) or slots (16 cpu, 2 nvidia)"))
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Percent(percent) => write!(f, "{}%", *percent as f64 / MILLION as f64),
            Self::Weight(weight) => write!(f, "{}w", *weight as f64 / MILLION as f64),
            Self::Slots(slots) => f.write_str(
                &Vec::from_iter(slots.iter().map(|(processor, count)| format!("{count} {processor}"))).join(", "),
            ),
        }
    }
}

impl From<Amount> for String {
    fn from(amount: Amount) -> Self {
        amount.to_string()
    }
}

impl Spec {
    pub fn from_yaml(text: &str) -> Result<Self, String> {
        serde_saphyr::from_str(text).map_err(|error| error.to_string())
    }

    /// The queue at `path`, such as `root.a.b`.
    pub fn queue_mut(&mut self, path: &str) -> Option<&mut QueueSpec> {
        path.split('.')
            .skip(1)
            .try_fold(&mut self.root, |queue, name| Some(queue.queues.get_mut(name)?.get_or_insert_default()))
    }
}
