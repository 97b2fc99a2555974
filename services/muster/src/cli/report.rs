//! Shows a batch's status.

use std::{fmt::Write, time::SystemTime};

use indicatif::HumanDuration;
use muster_proto::{Batch, FailureGroup, Progress, word};
use serde_json::{Value, json};

use super::Output;

const SAMPLE_LINES: usize = 5;

pub fn workunits_json(progress: &Progress) -> Value {
    json!({"total": progress.total, "done": progress.done, "failed": progress.failed, "cancelled": progress.cancelled})
}

pub fn progress_text(progress: &Progress) -> String {
    let Progress { total, done, failed, cancelled, running_copies, credit } = progress;
    let cancelled = if *cancelled > 0 { format!(", {cancelled} cancelled") } else { String::new() };
    format!(
        "jobs     {done} of {total} done, {failed} failed{cancelled}\nrunning  {running_copies} copies\ncredit   {credit:.2}"
    )
}

pub fn state(batch: &Batch) -> String {
    word(batch.state().as_str_name())
}

pub fn target(given: Option<muster_proto::Target>) -> Option<String> {
    Some(muster_model::Target::try_from(given?).ok()?.to_string())
}

/// How long is left at the recent rate, if that is known.
pub fn time_left(batch: &Batch) -> Option<HumanDuration> {
    let finish = SystemTime::try_from(batch.diagnosis.as_ref()?.estimated_finish_time?).ok()?;
    Some(HumanDuration(finish.duration_since(SystemTime::now()).unwrap_or_default()))
}

pub fn failure_text(FailureGroup { cause, copies, sample_job, sample_stderr }: &FailureGroup) -> String {
    let lines = Vec::from_iter(sample_stderr.lines().filter(|line| !line.trim().is_empty()));
    let sample = lines[lines.len().saturating_sub(SAMPLE_LINES)..].iter().map(|line| format!("\n    | {line}"));
    format!(
        "{copies} {}: {cause}, as in job {sample_job}{}",
        if *copies == 1 { "copy" } else { "copies" },
        String::from_iter(sample)
    )
}

/// Obstacles go to standard error, where a person sees them even when a script takes the rest.
pub fn show(batch: &Batch, output: Output) -> anyhow::Result<()> {
    let (progress, diagnosis) = (batch.progress.unwrap_or_default(), batch.diagnosis.clone().unwrap_or_default());
    let failure = |group: &FailureGroup| {
        json!({
            "cause": group.cause, "copies": group.copies, "sample_job": group.sample_job,
            "sample_stderr": group.sample_stderr,
        })
    };
    let json = json!({
        "id": batch.id, "name": batch.name, "owner": batch.owner, "app": batch.app, "version": batch.version,
        "queue": batch.queue, "pool": batch.pool, "target": target(batch.target), "state": state(batch),
        "open": batch.open, "priority": batch.priority, "deadline_seconds": batch.deadline.unwrap_or_default().seconds,
        "created": batch.create_time.unwrap_or_default().to_string(), "workunits": workunits_json(&progress),
        "running_copies": progress.running_copies, "credit": {"total": progress.credit},
        "estimated_finish": diagnosis.estimated_finish_time.map(|time| time.to_string()),
        "obstacles": diagnosis.obstacles, "failures": Vec::from_iter(diagnosis.failures.iter().map(failure)),
    });
    let Batch { id, name, app, queue, owner, priority, .. } = batch;
    let mut text = format!("batch    {id} {name}").trim_end().to_owned();
    write!(text, "\napp      {app}, for {owner} in {queue} at priority {priority}")?;
    write!(
        text,
        "\nstate    {}{}\n{}",
        state(batch),
        if batch.open { ", open for more jobs" } else { "" },
        progress_text(&progress)
    )?;
    text.extend(target(batch.target).map(|target| format!("\nonly on  {target}")));
    text.extend(time_left(batch).map(|left| format!("\nends     in about {left}")));
    text.extend(diagnosis.failures.iter().map(|group| format!("\n\n{}", failure_text(group))));
    output.show(json, || text)?;
    diagnosis.obstacles.iter().for_each(|obstacle| eprintln!("Held up: {obstacle}"));
    Ok(())
}
