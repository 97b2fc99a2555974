//! Mends the differences between the tasks that a host has and those that it should have.

use muster_model::{Lane, ResultId, ResultState, TaskName, VolunteerId};
use muster_store::contacts::Resend;
use tonic::Status;

use crate::{Scheduler, rules, work::Work};

impl Scheduler {
    /// Of tasks that a host has and is not on record as holding: those to stop, and those not worth starting.
    pub(crate) async fn aborts(
        &self,
        volunteer: VolunteerId,
        unknown: Vec<&str>,
    ) -> Result<(Vec<String>, Vec<String>), Status> {
        let (mut abort, mut if_not_started) = (Vec::new(), Vec::new());
        if unknown.is_empty() {
            return Ok((abort, if_not_started));
        }
        let ids: Vec<ResultId> = unknown.iter().filter_map(|name| Some(name.parse::<TaskName>().ok()?.id)).collect();
        let states: std::collections::HashMap<_, _> =
            self.store.result_states(volunteer, &ids).await?.into_iter().collect();
        for name in unknown {
            match name.parse::<TaskName>().ok().and_then(|task| states.get(&task)) {
                // On record for another of the volunteer's hosts. A report from this one will do as well.
                Some(ResultState::InProgress) => {}
                Some(ResultState::TimedOut) => if_not_started.push(name.to_owned()),
                _ => abort.push(name.to_owned()),
            }
        }
        Ok((abort, if_not_started))
    }

    /// Sends lost tasks again, or has them time out at once where that is no use.
    pub(crate) async fn resend(&self, lost: &[ResultId], work: &mut Work<'_>) -> Result<(), Status> {
        let mut hopeless = Vec::new();
        for (result, lane) in self.with_lanes(&lost[..lost.len().min(rules::MAX_TASKS_PER_REPLY as usize)]).await? {
            let runnable = lane.and_then(|lane| Some((work.version(&lane, result.version_id)?, lane)));
            match runnable.filter(|(version, lane)| rules::worth_resending(&result, lane, version, work.machine)) {
                Some((version, lane)) => work.add(&lane, version, result.sent),
                None => hopeless.push(result.sent.task.id),
            }
        }
        if !hopeless.is_empty() {
            self.store.write_off(&hopeless).await?;
        }
        Ok(())
    }

    /// Repeats tasks that the host has, which is how a client learns of a later deadline or a new signature.
    pub(crate) async fn refresh(&self, changed: &[ResultId], work: &mut Work<'_>) -> Result<(), Status> {
        if changed.is_empty() {
            return Ok(());
        }
        // First, so that an extension made meanwhile is either read here or marked again.
        self.store.extensions_told(changed).await?;
        for (result, lane) in self.with_lanes(changed).await? {
            if let Some(lane) = lane
                && let Some(version) = work.version(&lane, result.version_id)
            {
                work.repeat(&lane, version, result.sent);
            }
        }
        Ok(())
    }

    /// A result has no lane if its batch is no longer running.
    async fn with_lanes(&self, ids: &[ResultId]) -> Result<Vec<(Resend, Option<Lane>)>, Status> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let results = self.store.to_resend(ids).await?;
        let lanes = self.store.lanes(&results.iter().map(|result| result.lane_id).collect::<Vec<_>>()).await?;
        let with_lane = |result: Resend| {
            let lane = lanes.iter().find(|lane| lane.id == result.lane_id).cloned();
            (result, lane)
        };
        Ok(results.into_iter().map(with_lane).collect())
    }
}
