//! An app's settings as the API gives and shows them: defaults, limits and checks.

use std::collections::HashSet;

use muster_model::{
    AppSettings, COPY_SPAN, Distinct, MAX_FILE_BYTES, Needs, OutputSpec, Replication, check_plain_name,
};
use muster_proto as proto;
use tonic::Status;

use crate::invalid;

const DEFAULT_NEEDS: Needs = Needs { memory_bytes: 512 << 20, disk_bytes: 1 << 30, fpops: 3_600_000_000_000 };
const DEFAULT_OUTPUT_BYTES: u64 = 100 << 20;
const DEFAULT_DEADLINE_SECONDS: i64 = 7 * 86_400;
const MAX_DEADLINE_SECONDS: i64 = 365 * 86_400;
const MAX_FILES: usize = 100;
const MAX_FPOPS: f64 = 1e18;
const MAX_RESOURCE_BYTES: u64 = 1 << 50;

fn or<T: Default + PartialEq>(given: T, default: T) -> T {
    if given == T::default() { default } else { given }
}

pub fn from_proto(app: proto::App) -> Result<AppSettings, Status> {
    if app.outputs.is_empty() || app.outputs.len().max(app.inputs.len()) > MAX_FILES {
        return Err(invalid(format!("an app needs 1 to {MAX_FILES} outputs, and may have {MAX_FILES} inputs")));
    }
    let output = |output: proto::AppOutput| match or(output.max_bytes, DEFAULT_OUTPUT_BYTES) {
        max_bytes @ ..=MAX_FILE_BYTES => Ok(OutputSpec { name: output.name, max_bytes }),
        _ => {
            Err(invalid(format!("the output {:?} must be under 2 GiB: BOINC clients cannot upload more", output.name)))
        }
    };
    let deadline = app.deadline.map_or(DEFAULT_DEADLINE_SECONDS, |deadline| deadline.seconds);
    if !(1..=MAX_DEADLINE_SECONDS).contains(&deadline) {
        return Err(invalid("the deadline must be from one second to 365 days"));
    }
    let settings = AppSettings {
        inputs: app.inputs,
        outputs: app.outputs.into_iter().map(output).collect::<Result<_, _>>()?,
        replication: replication(app.replication.unwrap_or_default())?,
        needs: needs(app.resources, DEFAULT_NEEDS)?,
        deadline_seconds: deadline as u32,
    };
    check_file_names(file_names(&settings))?;
    Ok(settings)
}

pub fn file_names(settings: &AppSettings) -> impl Iterator<Item = &str> {
    settings.inputs.iter().chain(settings.outputs.iter().map(|output| &output.name)).map(String::as_str)
}

/// Checks names that will share one working directory, perhaps on a system that ignores case.
pub fn check_file_names<'a>(names: impl Iterator<Item = &'a str>) -> Result<(), Status> {
    let mut seen = HashSet::new();
    for name in names {
        check_plain_name("the file name", name).map_err(invalid)?;
        let lower = name.to_ascii_lowercase();
        if lower.starts_with("boinc_") || ["init_data.xml", "stderr.txt"].contains(&&*lower) {
            return Err(invalid(format!("the file name {name:?} is used by the BOINC client")));
        }
        if !seen.insert(lower) {
            return Err(invalid(format!("two files are named {name:?}")));
        }
    }
    Ok(())
}

fn replication(given: proto::Replication) -> Result<Replication, Status> {
    let quorum = or(given.quorum, 2);
    let copies = or(given.copies, quorum);
    let rules = Replication {
        quorum,
        copies,
        max_errors: or(given.max_errors, 3),
        max_successes: or(given.max_successes, copies.saturating_add(4)),
        max_copies: or(given.max_copies, copies.saturating_add(10)),
        distinct: if given.distinct() == proto::Distinct::Host { Distinct::Host } else { Distinct::Volunteer },
    };
    if quorum > copies || copies > rules.max_successes.min(rules.max_copies) || i64::from(rules.max_copies) >= COPY_SPAN
    {
        return Err(invalid(format!(
            "the quorum ({quorum}) may not exceed the copies ({copies}), nor those the most successes ({}) or the most \
             copies ({}), which must be under {COPY_SPAN}",
            rules.max_successes, rules.max_copies
        )));
    }
    Ok(rules)
}

pub fn needs(given: Option<proto::Resources>, default: Needs) -> Result<Needs, Status> {
    let given = given.unwrap_or_default();
    if !(0.0..=MAX_FPOPS).contains(&given.fpops) || given.memory_bytes.max(given.disk_bytes) > MAX_RESOURCE_BYTES {
        return Err(invalid("a job may need at most 1e18 operations, and 1 PiB of memory or disk"));
    }
    Ok(Needs {
        memory_bytes: or(given.memory_bytes, default.memory_bytes),
        disk_bytes: or(given.disk_bytes, default.disk_bytes),
        fpops: or(given.fpops.ceil() as u64, default.fpops),
    })
}

pub fn to_proto(name: &str, settings: &AppSettings) -> proto::App {
    let Replication { quorum, copies, max_errors, max_successes, max_copies, distinct } = settings.replication;
    let distinct = match distinct {
        Distinct::Volunteer => proto::Distinct::Volunteer,
        Distinct::Host => proto::Distinct::Host,
    };
    let Needs { memory_bytes, disk_bytes, fpops } = settings.needs;
    let output = |output: &OutputSpec| proto::AppOutput { name: output.name.clone(), max_bytes: output.max_bytes };
    proto::App {
        name: name.to_owned(),
        inputs: settings.inputs.clone(),
        outputs: settings.outputs.iter().map(output).collect(),
        replication: Some(proto::Replication {
            quorum,
            copies,
            max_errors,
            max_successes,
            max_copies,
            distinct: distinct.into(),
        }),
        resources: Some(proto::Resources { fpops: fpops as f64, memory_bytes, disk_bytes }),
        deadline: Some(prost_types::Duration { seconds: settings.deadline_seconds.into(), nanos: 0 }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn app() -> proto::App {
        proto::App { outputs: vec![proto::AppOutput { name: "out".into(), max_bytes: 0 }], ..Default::default() }
    }

    #[test]
    fn defaults_are_safe_and_survive_a_round_trip() {
        let settings = from_proto(app()).unwrap();
        assert_eq!((settings.replication.quorum, settings.replication.distinct), (2, Distinct::Volunteer));
        assert_eq!(from_proto(to_proto("app", &settings)).unwrap(), settings);
    }

    #[test]
    fn bad_settings_are_refused_by_name() {
        let replication = |quorum, copies| Some(proto::Replication { quorum, copies, ..Default::default() });
        let resources = Some(proto::Resources { fpops: f64::NAN, ..Default::default() });
        for (app, want) in [
            (proto::App { outputs: vec![], ..app() }, "outputs"),
            (proto::App { inputs: vec!["../in".into()], ..app() }, "\"../in\" is not allowed"),
            (proto::App { inputs: vec!["OUT".into()], ..app() }, "two files"),
            (proto::App { inputs: vec!["stderr.txt".into()], ..app() }, "BOINC client"),
            (proto::App { replication: replication(3, 2), ..app() }, "quorum (3)"),
            (proto::App { replication: replication(u32::MAX, 0), ..app() }, "under 1000"),
            (proto::App { resources, ..app() }, "operations"),
            (proto::App { deadline: Some(Default::default()), ..app() }, "deadline"),
        ] {
            let message = from_proto(app).unwrap_err().message().to_owned();
            assert!(message.contains(want), "{message}");
        }
    }
}
