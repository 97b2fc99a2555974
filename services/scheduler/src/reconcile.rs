//! Mends the differences between the tasks that a host has and those that it should have, and carries their messages.

use muster_dispatch::{Fit, MAX_TASKS_PER_REPLY};
use muster_model::{Lane, ResultId, ResultState, TaskName, VolunteerId};
use muster_proto::Trickle;
use muster_store::tasks::Resend;
use tonic::Status;

use crate::{Scheduler, work::Work};

impl Scheduler {
    /// Of tasks that a host has and is not on record as holding: those to stop, and those not worth starting.
    pub(crate) async fn aborts(
        &self,
        volunteer: VolunteerId,
        unknown: &[&str],
    ) -> Result<(Vec<String>, Vec<String>), Status> {
        let (mut abort, mut if_not_started) = (Vec::new(), Vec::new());
        if unknown.is_empty() {
            return Ok((abort, if_not_started));
        }
        let ids: Vec<ResultId> = unknown.iter().filter_map(|name| Some(name.parse::<TaskName>().ok()?.id)).collect();
        let states: std::collections::HashMap<_, _> =
            self.store.result_states(volunteer, &ids).await?.into_iter().collect();
        for &name in unknown {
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
        for (result, lane) in self.with_lanes(&lost[..lost.len().min(MAX_TASKS_PER_REPLY as usize)]).await? {
            let runnable = lane.and_then(|lane| Some((work.fit_again(&lane, result.version_id)?, lane)));
            match runnable.filter(|(fit, lane)| worth_resending(&result, lane, fit, work)) {
                Some((fit, lane)) => work.restore(&lane, &fit, result.sent),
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
                && let Some(fit) = work.fit_again(&lane, result.version_id)
            {
                work.repeat(&lane, &fit, result.sent);
            }
        }
        Ok(())
    }

    pub(crate) async fn take_trickles(&self, volunteer: VolunteerId, trickles: &[Trickle]) -> Result<(), Status> {
        let ours = Vec::from_iter(trickles.iter().filter_map(|trickle| Some((trickle.task.parse().ok()?, trickle))));
        if ours.is_empty() { Ok(()) } else { Ok(self.store.add_trickles(volunteer, &ours).await?) }
    }

    pub(crate) async fn collect_trickles(&self, tasks: &[TaskName]) -> Result<Vec<Trickle>, Status> {
        if tasks.is_empty() {
            return Ok(Vec::new());
        }
        let mail = self.store.collect_trickles(&Vec::from_iter(tasks.iter().map(|task| task.id))).await?;
        let trickle = |(id, time, text)| {
            Some(Trickle {
                task: tasks.iter().find(|task| task.id == id)?.to_string(),
                time,
                text,
                variety: String::new(),
            })
        };
        Ok(mail.into_iter().filter_map(trickle).collect())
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

/// A lost task keeps its deadline, or a host could hold a job for ever by losing it. So it is sent again only if there
/// is still time for it, or as good as all the time that there ever was.
fn worth_resending(lost: &Resend, lane: &Lane, fit: &Fit, work: &Work) -> bool {
    let needed = fit.seconds.min(f64::from(lane.settings.deadline_seconds) / 2.0)
        + work.host.rulebook.policy.deadlines.grace.as_secs_f64();
    lost.still_needed && lost.seconds_left > needed && work.host.could_run(lane, fit)
}
