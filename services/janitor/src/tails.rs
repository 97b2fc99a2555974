//! Keeps the last jobs of a batch from waiting on one slow host, or on a kind of host that does not come.

use muster_dispatch::{keeps_one_version, stragglers::is_in_its_tail};
use muster_model::VersionState;
use muster_proto::Redundancy;
use muster_runtime::Pass;
use muster_store::stragglers::Tail;

use crate::{Chore, Janitor};

const JOBS_SAMPLED: i64 = 500;

impl Janitor {
    pub(crate) async fn hasten_tails(&self) -> Chore {
        let (view, store) = (self.view().await?, &self.store);
        let policy = &view.rulebook.policy;
        let mut tails = Vec::new();
        for batch in store.closing_batches().await? {
            let allowance = policy.stragglers.allowance((batch.total * batch.copies) as u64);
            if is_in_its_tail(batch.total as u64, batch.unfinished as u64)
                && allowance > batch.stragglers as u64
                && let Some(age) = policy.stragglers.patience(store.turnarounds(&batch, JOBS_SAMPLED).await?)
            {
                tails.push(Tail { batch: batch.id, age, allowance });
            }
        }
        if !tails.is_empty() {
            store.mark_stragglers(tails).await?;
        }
        // The cache takes this up when it next reloads the lane.
        for lane in store.lanes(&store.lanes_with_bonds().await?).await? {
            let Some(app) = view.app(lane.app) else { continue };
            let live = app
                .versions
                .iter()
                .filter(|version| version.state != VersionState::Deprecated && keeps_one_version(&lane, app));
            let still_binds =
                keeps_one_version(&lane, app) || lane.settings.placement.same_hardware() != Redundancy::Unspecified;
            let patience = if still_binds { policy.versions.bond_patience.as_secs_f64() } else { 0.0 };
            store.release_bonds(lane.id, &Vec::from_iter(live.map(|version| version.id)), patience).await?;
        }
        Ok(Pass::Finished)
    }
}
