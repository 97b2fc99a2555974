//! The answers to remote job submission. Each is made of parts, since a list of jobs is sent as it is read.

use std::fmt::Display;

use muster_proto::{App, Batch, BatchState};

use crate::{template, write::Xml};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Unsent,
    InProgress,
    Done,
    Error,
}

pub struct JobLine {
    pub id: i64,
    pub name: String,
    pub stage: Stage,
    /// As BOINC's mask.
    pub errors: u32,
    /// Its canonical copy or, if it has failed, its last that did.
    pub ending: Option<Ending>,
}

pub struct Ending {
    pub result: i64,
    pub exit_status: i32,
    pub cpu_seconds: f64,
    pub elapsed_seconds: f64,
}

fn part(write: impl FnOnce(&mut Xml)) -> String {
    let mut xml = Xml::default();
    write(&mut xml);
    xml.finish()
}

/// What comes before and after the parts.
pub fn envelope(operation: &str) -> (String, String) {
    (format!("<{operation}>\n"), format!("</{operation}>\n"))
}

pub fn value(name: &str, value: impl Display) -> String {
    part(|xml| xml.leaf(name, value))
}

pub fn error(why: &str) -> String {
    part(|xml| {
        xml.element("error", |xml| {
            xml.leaf("error_num", -1);
            xml.leaf("error_msg", why);
        })
    })
}

/// It is never an empty element, on which the Python caller would fail.
pub fn absent_files(positions: impl Iterator<Item = usize>) -> String {
    part(|xml| xml.element("absent_files", |xml| positions.for_each(|position| xml.leaf("file", position))))
}

pub fn templates(app: &App) -> String {
    part(|xml| xml.element("templates", |xml| template::write(xml, app)))
}

/// Times are Unix times, and 0 where there is none.
pub fn batch_fields(batch: &Batch, (ended, expiry): (f64, f64), cpu_seconds: Option<f64>) -> String {
    let jobs = batch.progress.unwrap_or_default();
    let state = match batch.state() {
        BatchState::Finished => 2,
        BatchState::Cancelled => 3,
        BatchState::Retired | BatchState::Purged => 4,
        _ => u8::from(jobs.total > 0),
    };
    part(|xml| {
        xml.leaf("id", batch.id);
        xml.leaf("name", &batch.name);
        xml.leaf("app_name", &batch.app);
        xml.leaf("state", state);
        xml.leaf("njobs", jobs.total);
        xml.leaf("nerror_jobs", jobs.failed + jobs.cancelled);
        xml.leaf("fraction_done", (jobs.done + jobs.failed) as f64 / jobs.total.max(1) as f64);
        xml.leaf("create_time", batch.create_time.unwrap_or_default().seconds);
        xml.leaf("expire_time", expiry as i64);
        xml.leaf("completion_time", if state > 1 { ended as i64 } else { 0 });
        ["est_completion_time", "credit_estimate"].iter().for_each(|name| xml.leaf(name, 0));
        xml.leaf("credit_canonical", jobs.credit);
        cpu_seconds.into_iter().for_each(|seconds| xml.leaf("total_cpu_time", seconds));
    })
}

/// For `query_batch`.
pub fn jobs(lines: &[JobLine], with_details: bool) -> String {
    part(|xml| {
        lines.iter().for_each(|job| {
            xml.element("job", |xml| {
                xml.leaf("id", job.id);
                xml.leaf("name", &job.name);
                xml.leaf(
                    "canonical_instance_id",
                    job.ending.as_ref().filter(|_| job.stage == Stage::Done).map_or(0, |ending| ending.result),
                );
                if with_details {
                    xml.leaf("status", ["queued", "in_progress", "done", "error"][job.stage as usize]);
                    job.ending.iter().for_each(|ending| {
                        xml.leaf("cpu_time", ending.cpu_seconds);
                        xml.leaf("exit_status", ending.exit_status);
                    });
                }
            })
        })
    })
}

/// For `query_batch2`.
pub fn statuses(lines: &[JobLine]) -> String {
    part(|xml| {
        lines.iter().for_each(|job| {
            xml.element("job", |xml| {
                xml.leaf("job_name", &job.name);
                xml.leaf("status", ["UNSENT", "IN_PROGRESS", "DONE", "ERROR"][job.stage as usize]);
            })
        })
    })
}

pub fn instance(id: i64, state: &str, sizes: impl Iterator<Item = u64>) -> String {
    part(|xml| {
        xml.element("instance", |xml| {
            xml.leaf("name", id);
            xml.leaf("id", id);
            xml.leaf("state", state);
            sizes.for_each(|size| xml.element("outfile", |xml| xml.leaf("size", size)));
        })
    })
}

pub fn completed_job(job: &JobLine, stderr: &str) -> String {
    part(|xml| {
        xml.element("completed_job", |xml| {
            xml.leaf("error_mask", job.errors);
            if let Some(ending) = &job.ending {
                xml.leaf(if job.stage == Stage::Done { "canonical_resultid" } else { "error_resultid" }, ending.result);
                xml.leaf("exit_status", ending.exit_status);
                xml.leaf("elapsed_time", ending.elapsed_seconds);
                xml.leaf("cpu_time", ending.cpu_seconds);
                // Callers undo the escaping, which also keeps the text from ending the section.
                xml.markup("<stderr_out><![CDATA[\n");
                xml.text(stderr);
                xml.markup("]]></stderr_out>\n");
            }
        })
    })
}
