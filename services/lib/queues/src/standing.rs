//! Makes each ledger's book from what is stored.

use std::{collections::HashMap, sync::Arc};

use muster_model::{Catalogue, Charge, Lane};

use crate::{Book, Demand, Ledger, Load, Tree, Usage};

impl Tree {
    /// The pool that a host assigned to `pool` is in. One that the tree no longer has is no pool.
    pub fn pool_in_force<'a>(&self, pool: &'a str) -> &'a str {
        if self.spec.pools.contains_key(pool) { pool } else { "" }
    }

    /// Whether the hosts of `pool` serve a lane, as their own work or as a loan.
    pub fn serves(&self, pool: &str, lane: &Lane) -> bool {
        lane.pool == pool || lane.pool.is_empty() && self.spec.pools.get(pool).is_some_and(|pool| pool.lends)
    }
}

impl Book {
    /// `lanes` are those that want copies, and `now` is Unix time.
    pub fn of<'a>(
        tree: &Arc<Tree>,
        ledger: &Ledger,
        catalogue: &Catalogue,
        lanes: impl Iterator<Item = &'a Lane>,
        charges: &[Charge],
        now: f64,
    ) -> Self {
        let demand = |lane: &Lane| {
            let (queue, versions) = (tree.index(lane.queue)?, &catalogue.app(lane.app)?.versions);
            let runs_here = lane.settings.is_transfer() && !ledger.processor.is_gpu()
                || versions.iter().any(|version| version.processor == ledger.processor && lane.admits(version));
            let weight = tree.queues[queue].spec.user_weights.get(&lane.owner_name).copied().unwrap_or(1.0);
            let demand = Demand {
                batch: lane.batch,
                queue,
                owner: lane.owner,
                weight,
                priority: lane.priority,
                age: now - lane.since,
            };
            (runs_here && tree.serves(&ledger.pool, lane)).then_some((lane.batch, demand))
        };
        let (demands, name): (HashMap<_, _>, _) = (lanes.filter_map(demand).collect(), ledger.to_string());
        let usage = |charge: &Charge| {
            let Charge { batch, owner, tasks, slots, work, recent, .. } = *charge;
            // Room is kept only for a batch that can still use it.
            let reserved = if demands.contains_key(&batch) { charge.reserved } else { 0 };
            Some(Usage {
                batch,
                queue: tree.index(charge.queue)?,
                owner,
                load: Load { tasks, slots, reserved, work, recent },
            })
        };
        let usage = Vec::from_iter(charges.iter().filter(|charge| charge.ledger == name).filter_map(usage));
        Self::new(tree.clone(), ledger, &Vec::from_iter(demands.into_values()), &usage)
    }
}
