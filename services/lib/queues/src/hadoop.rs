//! Reads a `capacity-scheduler.xml` of YARN or Hadoop 1, with Hadoop's defaults for what it leaves out.

use std::{collections::BTreeMap, error::Error};

use muster_model::Processor;
use serde::Deserialize;

use crate::{Amount, Limits, MILLION, Mapping, Order, PoolShare, PoolSpec, QueueSpec, Slots, Spec};

const YARN: &str = "yarn.scheduler.capacity.";
const MAPRED: &str = "mapred.capacity-scheduler.";

#[derive(Debug)]
pub struct Import {
    pub spec: Spec,
    /// Each property, or part of one, that has no meaning here.
    pub unsupported: Vec<String>,
    /// Queues that have settings, but that no parent lists.
    pub strays: Vec<String>,
}

#[derive(Deserialize)]
struct Configuration {
    #[serde(default)]
    property: Vec<Property>,
}

#[derive(Deserialize)]
struct Property {
    name: String,
    #[serde(default)]
    value: String,
}

/// Properties are removed as they are understood, so the rest can be named.
struct Reader {
    left: BTreeMap<String, String>,
    notes: Vec<String>,
    pools: Vec<String>,
    /// Those that apply to every queue.
    defaults: BTreeMap<&'static str, f64>,
}

pub fn import(xml: &str) -> Result<Import, String> {
    let file: Configuration = quick_xml::de::from_str(xml).map_err(|error| {
        // The reader's own message gives only the kind of fault.
        format!("this is not a Hadoop configuration: {:.200}", error.source().unwrap_or(&error).to_string())
    })?;
    // Of two with one name, the later counts.
    let left = file.property.into_iter().map(|property| (property.name.trim().to_owned(), property.value)).collect();
    let mut reader = Reader { left, notes: Vec::new(), pools: Vec::new(), defaults: BTreeMap::new() };
    let mut spec =
        if reader.left.keys().any(|name| name.starts_with(MAPRED)) { reader.hadoop_1()? } else { reader.yarn()? };
    let mut strays = Vec::new();
    for path in reader.left.keys().filter_map(|name| name.strip_prefix(YARN)?.strip_prefix("root.")) {
        // A queue's name is followed by a property, and no property is followed by one of these.
        let parts = Vec::from_iter(path.split('.'));
        let known = (0..parts.len())
            .take_while(|&end| spec.queue_mut(&format!("root.{}", parts[..=end].join("."))).is_some())
            .count();
        let is_property = |part: &str| {
            part.starts_with("auto-")
                || [
                    "accessible-node-labels",
                    "leaf-queue-template",
                    "user-settings",
                    "ordering-policy",
                    "intra-queue-preemption",
                ]
                .contains(&part)
        };
        if parts.len() > known + 1 && !is_property(parts[known]) {
            strays.push(format!("root.{}", parts[..=known].join(".")));
        }
    }
    strays.dedup();
    Ok(Import { spec, unsupported: reader.left.into_keys().chain(reader.notes).collect(), strays })
}

impl Reader {
    fn text(&mut self, name: &str) -> Option<String> {
        self.left.remove(name).map(|value| value.trim().to_owned())
    }

    fn list(&mut self, name: &str) -> Option<Vec<String>> {
        self.text(name)
            .map(|list| list.split(',').map(|item| item.trim().to_owned()).filter(|item| !item.is_empty()).collect())
    }

    fn number(&mut self, name: &str) -> Result<Option<f64>, String> {
        self.text(name).map(|text| text.parse().map_err(|_| format!("{name}: {text:?} is not a number"))).transpose()
    }

    fn flag(&mut self, name: &str) -> Option<bool> {
        self.text(name).map(|text| text.eq_ignore_ascii_case("true"))
    }

    /// A queue's own figure, or else the one for all queues, or else Hadoop's.
    fn inherited(&mut self, own: &str, general: (&str, &'static str), default: f64) -> Result<f64, String> {
        let for_all = self.number(&format!("{}{}", general.0, general.1))?.unwrap_or(default);
        let for_all = *self.defaults.entry(general.1).or_insert(for_all);
        Ok(self.number(own)?.unwrap_or(for_all))
    }

    fn amount(&mut self, name: &str) -> Result<Option<Amount>, String> {
        let Some(text) = self.text(name).filter(|text| text.parse() != Ok(-1.0)) else { return Ok(None) };
        let Some(vector) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) else {
            let unit = if text.ends_with('w') { "" } else { "%" };
            return format!("{text}{unit}").parse().map(Some).map_err(|why| format!("{name}: {why}"));
        };
        let mut slots = Slots::new();
        for (resource, count) in vector
            .split(',')
            .filter_map(|part| part.split_once('='))
            .map(|(resource, count)| (resource.trim(), count.trim()))
        {
            match (resource, count.parse()) {
                ("vcores", Ok(count)) => drop(slots.insert(Processor::Cpu, count)),
                ("gpu" | "yarn.io/gpu", Ok(count)) => drop(slots.insert(Processor::Nvidia, count)),
                _ => self.notes.push(format!("{name}: {resource}={count}")),
            }
        }
        if slots.is_empty() {
            Err(format!("{name}: it gives no whole number of vcores or GPUs"))
        } else {
            Ok(Some(Amount::Slots(slots)))
        }
    }

    /// `user,user group,group`, in which a leading space matters.
    fn acl(&mut self, name: &str) -> Option<Vec<String>> {
        let text = self.left.remove(name)?;
        if text.trim() == "*" {
            return Some(vec!["*".into()]);
        }
        let (users, groups) = text.split_once(' ').unwrap_or((&text, ""));
        let entries = [("", users), ("@", groups)]
            .into_iter()
            .flat_map(|(mark, names)| names.split(',').map(move |name| (mark, name.trim())));
        let (variables, plain): (Vec<_>, Vec<_>) =
            entries.filter(|(_, name)| !name.is_empty()).partition(|(_, name)| name.starts_with('%'));
        self.notes.extend(variables.iter().map(|(_, variable)| format!("{name}: {variable}")));
        Some(plain.into_iter().map(|(mark, name)| format!("{mark}{name}")).collect())
    }

    fn yarn(&mut self) -> Result<Spec, String> {
        let labels = self
            .left
            .iter()
            .filter(|(name, _)| name.ends_with(".accessible-node-labels") && !name.contains("template"));
        self.pools = labels
            .flat_map(|(_, list)| list.split(','))
            .map(|label| label.trim().to_owned())
            .filter(|label| !["", "*"].contains(&&**label))
            .collect();
        let mut root = self.yarn_queue("root", Some(1.0))?;
        root.reclaim = Some(self.flag("yarn.resourcemanager.scheduler.monitor.enable") == Some(true));
        (root.capacity, root.pools) = (None, None);
        // Hadoop lets everyone administer an open root. Here that would show everyone's outputs to all.
        if root.administer.take_if(|acl| *acl == ["*"]).is_some() {
            self.notes.push(format!("{YARN}root.acl_administer_queue: *"));
        }
        let mut mappings = Vec::new();
        for mapping in self.list(&format!("{YARN}queue-mappings")).unwrap_or_default() {
            let (who, queue) = match Vec::from_iter(mapping.split(':'))[..] {
                ["u", "%user", queue] => ("*".into(), queue),
                ["u", user, queue] => (user.into(), queue),
                ["g", group, queue] => (format!("@{group}"), queue),
                _ => return Err(format!("{YARN}queue-mappings: {mapping:?} is not u:USER:QUEUE or g:GROUP:QUEUE")),
            };
            mappings.push(Mapping { who, queue: queue.into() });
        }
        let override_mappings = self.flag(&format!("{YARN}queue-mappings-override.enable")) == Some(true);
        let pools = self.pools.iter().map(|pool| (pool.clone(), PoolSpec::default())).collect();
        Ok(Spec { fleet: Slots::new(), pools, mappings, override_mappings, root })
    }

    /// `parent_share` is the parent's part of the cluster, where that is known from percentages.
    fn yarn_queue(&mut self, path: &str, parent_share: Option<f64>) -> Result<QueueSpec, String> {
        let key = |property: &str| format!("{YARN}{path}.{property}");
        let mut queue = QueueSpec {
            capacity: self.amount(&key("capacity"))?,
            maximum: self.amount(&key("maximum-capacity"))?,
            submit: self.acl(&key("acl_submit_applications")),
            administer: self.acl(&key("acl_administer_queue")),
            stopped: self.text(&key("state")).map(|state| state.eq_ignore_ascii_case("stopped")),
            reclaim: self.flag(&key("disable_preemption")).and_then(|disabled| disabled.then_some(false)),
            ..QueueSpec::default()
        };
        let share = match &queue.capacity {
            _ if path == "root" => parent_share,
            None => return Err(format!("{path}: it has no capacity")),
            Some(Amount::Percent(percent)) => {
                parent_share.map(|share| share * *percent as f64 / (100 * MILLION) as f64)
            }
            Some(_) => None,
        };
        let listed = self.list(&key("accessible-node-labels")).filter(|labels| *labels != ["*"]);
        let mut pools = BTreeMap::new();
        for label in listed.clone().unwrap_or_else(|| self.pools.clone()) {
            let [capacity, maximum] = ["capacity", "maximum-capacity"]
                .map(|name| self.amount(&key(&format!("accessible-node-labels.{label}.{name}"))));
            pools.insert(label, PoolShare { capacity: capacity?, maximum: maximum? });
        }
        if listed.is_none() {
            pools.retain(|_, share| *share != PoolShare::default());
        }
        queue.pools = (listed.is_some() || !pools.is_empty()).then_some(pools);
        for name in self.list(&key("queues")).unwrap_or_default().into_iter().filter(|_| path.len() < 1000) {
            queue.queues.insert(name.clone(), Some(self.yarn_queue(&format!("{path}.{name}"), share)?));
        }
        if !queue.queues.is_empty() {
            return Ok(queue);
        }

        let percent =
            self.inherited(&key("minimum-user-limit-percent"), (YARN, "minimum-user-limit-percent"), 100.0)?;
        let factor = Some(self.inherited(&key("user-limit-factor"), (YARN, "user-limit-factor"), 1.0)?)
            .filter(|&factor| factor >= 0.0);
        (queue.min_user_limit_percent, queue.user_limit_factor) = (Some(percent), factor);
        queue.default_pool = self.text(&key("default-node-label-expression")).filter(|label| !label.is_empty());
        let policy = self.text(&key("ordering-policy")).unwrap_or_else(|| "fifo".into());
        queue.order = Some(if policy == "fair" { Order::Fair } else { Order::Priority });
        self.notes
            .extend((policy != "fair" && policy != "fifo").then(|| format!("{}: {policy}", key("ordering-policy"))));
        let prefix = key("user-settings.");
        for user in Vec::from_iter(
            self.left.keys().filter_map(|name| Some(name.strip_prefix(&prefix)?.strip_suffix(".weight")?.to_owned())),
        ) {
            queue.user_weights.extend(self.number(&format!("{prefix}{user}.weight"))?.map(|weight| (user, weight)));
        }
        let own = self.number(&key("maximum-applications"))?;
        let system = self.inherited("", (YARN, "maximum-applications"), 10_000.0)?;
        // Rounding must not turn a small share into a refusal of every batch.
        let accept = own.unwrap_or((system * share.unwrap_or(1.0) + 1e-6).floor().max(1.0));
        let parallel = self.inherited(&key("max-parallel-apps"), (YARN, "max-parallel-apps"), -1.0)?;
        queue.limits = Limits {
            accept: Some(accept as u64),
            initialize: (parallel >= 0.0).then_some(parallel as u64),
            active_tasks: None,
        };
        queue.user_limits.accept = Some(
            factor.map_or(accept, |factor| (accept * percent / 100.0 * factor + 1e-6).max(1.0).min(accept)) as u64,
        );
        Ok(queue)
    }

    fn hadoop_1(&mut self) -> Result<Spec, String> {
        let prefix = format!("{MAPRED}queue.");
        let names = Vec::from_iter(
            self.left.keys().filter_map(|name| Some(name.strip_prefix(&prefix)?.strip_suffix(".capacity")?.to_owned())),
        );
        let system = self.number(&format!("{MAPRED}maximum-system-jobs"))?.unwrap_or(5000.0);
        let priorities = self.flag(&format!("{MAPRED}default-supports-priority")) == Some(true);
        let mut root = QueueSpec { reclaim: Some(false), ..QueueSpec::default() };
        for name in names {
            let key = |property: &str| format!("{prefix}{name}.{property}");
            let mut figure = |own, general, default| self.inherited(&key(own), (MAPRED, general), default);
            let percent = figure("minimum-user-limit-percent", "default-minimum-user-limit-percent", 100.0)?;
            let factor = figure("user-limit-factor", "default-user-limit-factor", 1.0)?;
            let accept = figure("init-accept-jobs-factor", "default-init-accept-jobs-factor", 10.0)?;
            let tasks =
                figure("maximum-initialized-active-tasks", "default-maximum-active-tasks-per-queue", 200_000.0)?;
            let own_tasks = figure(
                "maximum-initialized-active-tasks-per-user",
                "default-maximum-active-tasks-per-user",
                100_000.0,
            )?;
            let Some(Amount::Percent(capacity)) = self.amount(&key("capacity"))? else {
                return Err(format!("{name}: it has no percentage"));
            };
            let limits = |percent: f64, tasks: f64| {
                let initialize =
                    (system * capacity as f64 / (100 * MILLION) as f64 * percent / 100.0 - 1e-6).ceil().max(1.0);
                Limits {
                    accept: Some((initialize * accept) as u64),
                    initialize: Some(initialize as u64),
                    active_tasks: Some(tasks as u64),
                }
            };
            let queue = QueueSpec {
                capacity: Some(Amount::Percent(capacity)),
                maximum: self.amount(&key("maximum-capacity"))?.filter(|maximum| *maximum != Amount::Percent(0)),
                min_user_limit_percent: Some(percent),
                user_limit_factor: Some(factor),
                order: Some(if self.flag(&key("supports-priority")).unwrap_or(priorities) {
                    Order::Priority
                } else {
                    Order::Fifo
                }),
                limits: limits(100.0, tasks),
                user_limits: limits(percent, own_tasks),
                ..QueueSpec::default()
            };
            root.queues.insert(name, Some(queue));
        }
        Ok(Spec { root, ..Spec::default() })
    }
}
