//! What a host's reports and task list mean.

use std::collections::HashSet;

use muster_model::{Outcome, ResultId, ResultState, TaskName};
use muster_proto::TaskList;
use muster_store::contacts::Report;

const ABORTED_BY_PROJECT: i32 = 202;
const ABORTED_BY_USER: i32 = 203;

/// The reports that could be of our tasks, one for each result, with their times made plausible.
pub fn reports(claims: Vec<muster_proto::Report>, held: &[TaskName], cpus: u32) -> Vec<Report> {
    let mut reports: Vec<Report> = claims.into_iter().filter_map(|claim| report(claim, cpus)).collect();
    // After a restore, a host can have two tasks with one id. Only one of them is on record.
    reports.sort_by(|a, b| a.task.id.cmp(&b.task.id).then_with(|| held.contains(&b.task).cmp(&held.contains(&a.task))));
    reports.dedup_by_key(|report| report.task.id);
    reports
}

fn report(claim: muster_proto::Report, cpus: u32) -> Option<Report> {
    let state = match claim.exit_status {
        0 if claim.completed => ResultState::Success,
        ABORTED_BY_PROJECT => ResultState::Recalled,
        ABORTED_BY_USER => ResultState::Aborted,
        _ => ResultState::Error,
    };
    let seconds = |claimed: f64| claimed.clamp(0.0, 1e9) as f32;
    let cpu = seconds(claim.cpu_seconds);
    let elapsed = Some(seconds(claim.elapsed_seconds)).filter(|&elapsed| elapsed > 0.0).unwrap_or(cpu);
    Some(Report {
        task: claim.name.parse().ok()?,
        state,
        exit_status: claim.exit_status,
        cpu_seconds: cpu.min(elapsed * cpus.max(1) as f32),
        elapsed_seconds: elapsed,
        stderr: claim.stderr,
        outcome: match state {
            ResultState::Success => Some(Outcome::Success),
            ResultState::Recalled => None,
            _ => Some(Outcome::Error),
        },
    })
}

/// How a host's own list of tasks differs from ours.
#[derive(Debug, PartialEq, Eq)]
pub struct Books<'a> {
    /// On record as held, but neither listed nor reported.
    pub lost: Vec<ResultId>,
    /// On record as held, and listed.
    pub kept: Vec<TaskName>,
    /// Listed, but not on record as held.
    pub unknown: Vec<&'a str>,
    /// By our records, once the reports are in.
    pub still_held: HashSet<TaskName>,
}

pub fn compare<'a>(held: &[TaskName], reports: &[Report], listed: Option<&'a TaskList>) -> Books<'a> {
    let mut unaccounted: HashSet<TaskName> = held.iter().copied().collect();
    for report in reports {
        unaccounted.remove(&report.task);
    }
    let still_held = unaccounted.clone();
    // A host that gives no list has lost nothing that we can tell.
    let (mut kept, mut unknown) = (Vec::new(), Vec::new());
    let Some(listed) = listed else { return Books { lost: Vec::new(), kept, unknown, still_held } };
    for name in &listed.names {
        match name.parse() {
            Ok(task) if unaccounted.remove(&task) => kept.push(task),
            _ => unknown.push(name.as_str()),
        }
    }
    let mut lost: Vec<_> = unaccounted.into_iter().map(|task| task.id).collect();
    lost.sort_unstable();
    Books { lost, kept, unknown, still_held }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn task(id: i64, nonce: i64) -> TaskName {
        TaskName { id: ResultId(id), nonce }
    }

    fn claim(task: TaskName) -> muster_proto::Report {
        muster_proto::Report { name: task.to_string(), completed: true, ..Default::default() }
    }

    #[test]
    fn success_needs_both_completion_and_status_zero() {
        for (completed, exit_status, want) in [
            (true, 0, ResultState::Success),
            (false, 0, ResultState::Error),
            (true, 3, ResultState::Error),
            (false, 202, ResultState::Recalled),
            (false, 203, ResultState::Aborted),
        ] {
            let got = report(muster_proto::Report { completed, exit_status, ..claim(task(1, 1)) }, 1);
            assert_eq!(got.unwrap().state, want, "{completed} {exit_status}");
        }
    }

    #[test]
    fn times_are_made_plausible() {
        for (cpu_seconds, elapsed_seconds, want) in
            [(5.0, 0.0, (5.0, 5.0)), (100.0, 10.0, (40.0, 10.0)), (1e300, 1e300, (1e9, 1e9))]
        {
            let got = report(muster_proto::Report { cpu_seconds, elapsed_seconds, ..claim(task(1, 1)) }, 4).unwrap();
            assert_eq!((got.cpu_seconds, got.elapsed_seconds), want);
        }
    }

    #[test]
    fn of_two_reports_with_one_id_the_held_one_counts() {
        let foreign = muster_proto::Report { name: "other_project_0".into(), ..Default::default() };
        let kept = reports(vec![claim(task(1, 7)), foreign, claim(task(1, 8)), claim(task(1, 8))], &[task(1, 8)], 1);
        assert_eq!(kept.iter().map(|report| report.task).collect::<Vec<_>>(), [task(1, 8)]);
    }

    #[test]
    fn a_task_is_lost_only_if_a_list_leaves_it_out() {
        let held = [task(1, 1), task(2, 2), task(3, 3)];
        let reported = reports(vec![claim(held[0])], &held, 1);
        let list = TaskList { names: vec![held[1].to_string(), "stranger".into()] };
        let want = Books {
            lost: vec![ResultId(3)],
            kept: vec![held[1]],
            unknown: vec!["stranger"],
            still_held: HashSet::from([held[1], held[2]]),
        };
        assert_eq!(compare(&held, &reported, Some(&list)), want);
        assert_eq!(
            compare(&held, &reported, None),
            Books { lost: vec![], kept: vec![], unknown: vec![], still_held: HashSet::from([held[1], held[2]]) }
        );
    }
}
