//! Mends the differences between the tasks that a host has and those that it should have.

use muster_model::{ResultId, ResultState, TaskName, VolunteerId};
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
        if lost.is_empty() {
            return Ok(());
        }
        let lost = self.store.lost_results(&lost[..lost.len().min(rules::MAX_TASKS_PER_REPLY as usize)]).await?;
        let lanes = self.store.lanes(&lost.iter().map(|result| result.lane_id).collect::<Vec<_>>()).await?;
        let mut hopeless = Vec::new();
        for result in lost {
            match lanes.iter().find(|lane| lane.id == result.lane_id) {
                Some(lane) if rules::worth_resending(&result, lane, work.catalogue, work.machine) => {
                    work.add(lane, result.version_id, result.sent);
                }
                _ => hopeless.push(result.sent.task.id),
            }
        }
        if !hopeless.is_empty() {
            self.store.write_off(&hopeless).await?;
        }
        Ok(())
    }
}
