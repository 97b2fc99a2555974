//! An app's settings as the API gives and shows them: defaults, limits and checks.

use std::collections::HashSet;

use muster_boinc::command_line;
use muster_model::{AppSettings, COPY_SPAN, Distinct, MAX_FILE_BYTES, Needs, OutputSpec, Replication};
use muster_proto as proto;
use prost_types::{Duration, FieldMask};
use tonic::Status;

use crate::{
    conventions::{check_name, invalid, masked},
    hooks,
};

const DEFAULT_NEEDS: Needs = Needs { memory_bytes: 512 << 20, disk_bytes: 1 << 30, fpops: 3_600_000_000_000 };
const DEFAULT_OUTPUT_BYTES: u64 = 100 << 20;
const DEFAULT_DEADLINE_SECONDS: i64 = 7 * 86_400;
const MAX_DEADLINE_SECONDS: i64 = 365 * 86_400;
const SPARE_SUCCESSES: u32 = 4;
const SPARE_COPIES: u32 = 10;
const MAX_FILES: usize = 100;
const MAX_SIZE_CLASSES: u32 = 10;
pub const MAX_KEYWORDS: usize = 32;
const MAX_FPOPS: f64 = 1e18;
const MAX_RESOURCE_BYTES: u64 = 1 << 50;

fn or<T: Default + PartialEq>(given: T, default: T) -> T {
    if given == T::default() { default } else { given }
}

/// The settings that `mask` names from `given`, and the rest from `old` or the defaults.
pub fn merged(old: Option<&AppSettings>, given: proto::App, mask: Option<&FieldMask>) -> Result<AppSettings, Status> {
    let mut app = old.map(|old| to_proto("", old)).unwrap_or_default();
    let (rules, needs) = (app.replication.get_or_insert_default(), app.resources.get_or_insert_default());
    // A limit that stands at its default keeps following the quorum.
    let follow = |limit: &mut u32, default: u32| *limit = if *limit == default { 0 } else { *limit };
    follow(&mut rules.max_successes, rules.copies + SPARE_SUCCESSES);
    follow(&mut rules.max_copies, rules.copies + SPARE_COPIES);
    follow(&mut rules.copies, rules.quorum);

    let (new_rules, new_needs) = (given.replication.unwrap_or_default(), given.resources.unwrap_or_default());
    let (placement, new_placement) = (app.placement.get_or_insert_default(), given.placement.unwrap_or_default());
    let (credit, new_credit) = (app.credit.get_or_insert_default(), given.credit.unwrap_or_default());
    macro_rules! take {
        ($($path:literal: $old:expr => $new:expr,)*) => {
            let mut named = masked(mask, [$($path),*])?.into_iter();
            $(if named.next() == Some(true) { $old = $new; })*
        };
    }
    take! {
        "inputs": app.inputs => given.inputs,
        "outputs": (app.outputs, app.no_outputs) => (given.outputs, given.no_outputs),
        "args": app.args => given.args,
        "deadline": app.deadline => given.deadline,
        "replication.quorum": rules.quorum => new_rules.quorum,
        "replication.copies": rules.copies => new_rules.copies,
        "replication.max_errors": rules.max_errors => new_rules.max_errors,
        "replication.max_successes": rules.max_successes => new_rules.max_successes,
        "replication.max_copies": rules.max_copies => new_rules.max_copies,
        "replication.distinct": rules.distinct => new_rules.distinct,
        "replication.adaptive": rules.adaptive => new_rules.adaptive,
        "validation": app.validation => given.validation,
        "assimilation": app.assimilation => given.assimilation,
        "placement.beta": placement.beta => new_placement.beta,
        "placement.non_cpu_intensive": placement.non_cpu_intensive => new_placement.non_cpu_intensive,
        "placement.same_version": placement.same_version => new_placement.same_version,
        "placement.same_hardware": placement.same_hardware => new_placement.same_hardware,
        "placement.size_classes": placement.size_classes => new_placement.size_classes,
        "placement.sticky_inputs": placement.sticky_inputs => new_placement.sticky_inputs,
        "placement.keywords": placement.keywords => new_placement.keywords,
        "placement.download_rate": placement.download_rate => new_placement.download_rate,
        "placement.strict_deadline": placement.strict_deadline => new_placement.strict_deadline,
        "placement.min_own_version": placement.min_own_version => new_placement.min_own_version,
        "credit.mode": credit.mode => new_credit.mode,
        "credit.low_average": credit.low_average => new_credit.low_average,
        "credit.per_job": credit.per_job => new_credit.per_job,
        "credit.max_runtime_seconds": credit.max_runtime_seconds => new_credit.max_runtime_seconds,
        "resources.fpops": needs.fpops => new_needs.fpops,
        "resources.memory_bytes": needs.memory_bytes => new_needs.memory_bytes,
        "resources.disk_bytes": needs.disk_bytes => new_needs.disk_bytes,
    }
    from_proto(app)
}

/// Checks an app's settings as `PutApp` would, but with no server.
pub fn check_app(app: proto::App) -> Result<(), Status> {
    check_name("app name", &app.name).and(from_proto(app).map(drop))
}

pub fn from_proto(mut app: proto::App) -> Result<AppSettings, Status> {
    if app.outputs.len().max(app.inputs.len()) > MAX_FILES {
        return Err(invalid("outputs", format!("an app may have {MAX_FILES} inputs and {MAX_FILES} outputs")));
    }
    if app.outputs.is_empty() && !app.no_outputs {
        app.outputs.push(proto::AppOutput { name: "stdout".into(), ..Default::default() });
    }
    encoded_args(&app.args)?;
    let output = |output: proto::AppOutput| match or(output.max_bytes, DEFAULT_OUTPUT_BYTES) {
        max_bytes @ ..=MAX_FILE_BYTES => {
            Ok(OutputSpec { name: output.name, max_bytes, optional: output.optional, unchecked: output.unchecked })
        }
        _ => Err(invalid(
            "outputs",
            format!("the output {:?} must be under 2 GiB: BOINC clients cannot upload more", output.name),
        )),
    };
    let settings = AppSettings {
        args: app.args,
        inputs: app.inputs,
        outputs: app.outputs.into_iter().map(output).collect::<Result<_, _>>()?,
        replication: replication(app.replication.unwrap_or_default())?,
        needs: needs(app.resources, DEFAULT_NEEDS)?,
        deadline_seconds: deadline_seconds(app.deadline)?,
        placement: app.placement.unwrap_or_default(),
        validation: app.validation.unwrap_or_default(),
        credit: app.credit.unwrap_or_default(),
        assimilation: app.assimilation.unwrap_or_default(),
        errand: None,
        trace: String::new(),
    };
    check_file_names(file_names(&settings))?;
    check_placement(&settings)?;
    hooks::check_validation(&settings.validation)?;
    hooks::check_credit(&settings.credit, &settings.validation)?;
    hooks::check_assimilation(&settings.assimilation)?;
    Ok(settings)
}

fn check_placement(AppSettings { placement, inputs, .. }: &AppSettings) -> Result<(), Status> {
    if let Some(name) = placement.sticky_inputs.iter().find(|name| !inputs.contains(name)) {
        Err(invalid("sticky_inputs", format!("{name:.80?} cannot be sticky: the app's inputs are {inputs:?}")))
    } else if placement.size_classes > MAX_SIZE_CLASSES
        || placement.keywords.len() > MAX_KEYWORDS
        || proto::Redundancy::try_from(placement.same_hardware).is_err()
    {
        Err(invalid(
            "placement",
            format!(
                "an app may have {MAX_SIZE_CLASSES} size classes, {MAX_KEYWORDS} keywords, and a known kind of redundancy"
            ),
        ))
    } else {
        Ok(())
    }
}

pub fn deadline_seconds(given: Option<Duration>) -> Result<u32, Status> {
    match given.map_or(DEFAULT_DEADLINE_SECONDS, |deadline| deadline.seconds) {
        seconds @ 1..=MAX_DEADLINE_SECONDS => Ok(seconds as u32),
        _ => Err(invalid("deadline", "the deadline must be from one second to 365 days")),
    }
}

pub fn duration(seconds: u32) -> Option<Duration> {
    Some(Duration { seconds: seconds.into(), nanos: 0 })
}

pub fn encoded_args(args: &[String]) -> Result<String, Status> {
    let encoded = command_line::encode(args.iter().map(String::as_str));
    if encoded.len() > command_line::MAX_BYTES {
        Err(invalid(
            "args",
            format!("the arguments take more than {} bytes: put such data in an input", command_line::MAX_BYTES),
        ))
    } else if args.iter().any(|arg| arg.contains('\0')) {
        Err(invalid("args", "an argument holds a NUL, which no program can be given"))
    } else {
        Ok(encoded)
    }
}

pub fn file_names(settings: &AppSettings) -> impl Iterator<Item = &str> {
    settings.inputs.iter().chain(settings.outputs.iter().map(|output| &output.name)).map(String::as_str)
}

/// Checks names that will share one working directory, perhaps on a system that ignores case.
pub fn check_file_names<'a>(names: impl Iterator<Item = &'a str>) -> Result<(), Status> {
    let mut seen = HashSet::new();
    for name in names {
        muster_model::check_file_name(name).map_err(|why| invalid("file name", why))?;
        let lower = name.to_ascii_lowercase();
        if lower.starts_with("boinc_") || ["init_data.xml", "stderr.txt"].contains(&&*lower) {
            return Err(invalid("file name", format!("the file name {name:?} is used by the BOINC client")));
        }
        if !seen.insert(lower) {
            return Err(invalid("file name", format!("two files are named {name:?}")));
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
        max_successes: or(given.max_successes, copies.saturating_add(SPARE_SUCCESSES)),
        max_copies: or(given.max_copies, copies.saturating_add(SPARE_COPIES)),
        distinct: if given.distinct() == proto::Distinct::Host { Distinct::Host } else { Distinct::Volunteer },
        adaptive: given.adaptive,
    };
    if quorum > copies || copies > rules.max_successes.min(rules.max_copies) || i64::from(rules.max_copies) >= COPY_SPAN
    {
        return Err(invalid(
            "replication",
            format!(
                "the quorum ({quorum}) may not exceed the copies ({copies}), nor those the most successes ({}) or the most \
             copies ({}), which must be under {COPY_SPAN}",
                rules.max_successes, rules.max_copies
            ),
        ));
    }
    Ok(rules)
}

pub fn needs(given: Option<proto::Resources>, default: Needs) -> Result<Needs, Status> {
    let given = given.unwrap_or_default();
    if !(0.0..=MAX_FPOPS).contains(&given.fpops) || given.memory_bytes.max(given.disk_bytes) > MAX_RESOURCE_BYTES {
        return Err(invalid("resources", "a job may need at most 1e18 operations, and 1 PiB of memory or disk"));
    }
    Ok(Needs {
        memory_bytes: or(given.memory_bytes, default.memory_bytes),
        disk_bytes: or(given.disk_bytes, default.disk_bytes),
        fpops: or(given.fpops.ceil() as u64, default.fpops),
    })
}

pub fn to_proto(name: &str, settings: &AppSettings) -> proto::App {
    let Replication { quorum, copies, max_errors, max_successes, max_copies, distinct, adaptive } =
        settings.replication;
    let distinct = match distinct {
        Distinct::Volunteer => proto::Distinct::Volunteer,
        Distinct::Host => proto::Distinct::Host,
    };
    let Needs { memory_bytes, disk_bytes, fpops } = settings.needs;
    proto::App {
        name: name.to_owned(),
        inputs: settings.inputs.clone(),
        no_outputs: settings.outputs.is_empty(),
        outputs: settings.outputs.iter().map(Into::into).collect(),
        replication: Some(proto::Replication {
            quorum,
            copies,
            max_errors,
            max_successes,
            max_copies,
            distinct: distinct.into(),
            adaptive,
        }),
        resources: Some(proto::Resources { fpops: fpops as f64, memory_bytes, disk_bytes }),
        deadline: duration(settings.deadline_seconds),
        args: settings.args.clone(),
        placement: Some(settings.placement.clone()),
        validation: Some(settings.validation.clone()),
        credit: Some(settings.credit),
        assimilation: Some(settings.assimilation.clone()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn app() -> proto::App {
        proto::App {
            outputs: vec![proto::AppOutput { name: "out".into(), ..Default::default() }],
            ..Default::default()
        }
    }

    #[test]
    fn defaults_are_safe_and_survive_a_round_trip() {
        let settings = from_proto(app()).unwrap();
        assert_eq!((settings.replication.quorum, settings.replication.distinct), (2, Distinct::Volunteer));
        assert_eq!(from_proto(to_proto("app", &settings)).unwrap(), settings);
    }

    #[test]
    fn a_mask_changes_what_it_names_and_the_limits_that_follow_from_it() {
        let old = from_proto(proto::App { inputs: vec!["in".into()], ..app() }).unwrap();
        let given = proto::App {
            replication: Some(proto::Replication { quorum: 7, ..Default::default() }),
            ..Default::default()
        };
        let mask = |path: &str| FieldMask { paths: vec![path.into()] };
        let new = merged(Some(&old), given.clone(), Some(&mask("replication.quorum"))).unwrap();
        let replication = Replication { quorum: 7, copies: 7, max_successes: 11, max_copies: 17, ..old.replication };
        assert_eq!(new, AppSettings { replication, ..old.clone() });
        assert!(merged(Some(&old), given, Some(&mask("replica"))).is_err());
    }

    #[test]
    fn bad_settings_are_refused_by_name() {
        let replication = |quorum, copies| Some(proto::Replication { quorum, copies, ..Default::default() });
        let resources = Some(proto::Resources { fpops: f64::NAN, ..Default::default() });
        for (app, want) in [
            (proto::App { args: vec!["a\0".into()], ..app() }, "NUL"),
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
