//! Estimates each pool's size, from which limits that are given as percentages follow.

use std::collections::BTreeMap;

use muster_model::Processor;
use muster_queues::{Slots, census};
use muster_runtime::Pass;
use muster_store::{Result, Store};

use crate::roll::Roll;

pub async fn take(store: &Store) -> Result<Pass> {
    let mut estimates = BTreeMap::<String, Slots>::new();
    let mut roll = Roll::default();
    while let Some(hosts) = roll.next(store).await? {
        for host in store.census(hosts).await? {
            for (processor, devices) in
                host.gpus.iter().map(|(&gpu, &count)| (gpu, count)).chain([(Processor::Cpu, host.cpus as u64)])
            {
                let slots = census::host_slots(
                    devices,
                    host.held.get(&processor).copied().unwrap_or(0),
                    host.valid_results as u64,
                );
                *estimates.entry(host.pool.clone()).or_default().entry(processor).or_default() += slots;
            }
        }
    }
    let old = store.estimates().await?;
    let size = |of: &BTreeMap<String, Slots>, pool: &str, processor| {
        of.get(pool).and_then(|slots| slots.get(&processor)).copied().unwrap_or(0)
    };
    let has_moved = |pool: &String| {
        Processor::ALL.iter().any(|&kind| census::has_moved(size(&old, pool, kind), size(&estimates, pool, kind)))
    };
    if old.keys().chain(estimates.keys()).any(has_moved) {
        store.set_estimates(&estimates).await?;
    }
    Ok(Pass::Finished)
}
