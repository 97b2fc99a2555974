//! Checks how an app's jobs are to be judged, paid and handed over.

use muster_hooks::{Invocation, Purpose, check_url};
use muster_model::AppSettings;
use muster_proto::{Assimilation, CreditMode, CreditRule, Validation, Validator};
use tonic::Status;

use crate::conventions::{check_text, invalid};

const MAX_TIMEOUT_SECONDS: u32 = 3600;

/// What names code that the server would run or call, which only an administrator may change.
pub fn privileged(settings: &AppSettings) -> [&str; 5] {
    let AppSettings { validation, assimilation, .. } = settings;
    [
        &validation.check_script,
        &validation.compare_script,
        &validation.server,
        &assimilation.script,
        &assimilation.server,
    ]
}

fn check_hook(field: &str, scripts: &[(&str, Purpose)], server: &str, timeout_seconds: u32) -> Result<(), Status> {
    for &(script, purpose) in scripts.iter().filter(|(script, _)| !script.is_empty()) {
        check_text(field, script, 500)?;
        Invocation::parse(script, purpose).map_err(|why| invalid(field, why))?;
    }
    if !server.is_empty() {
        check_url(server).map_err(|why| invalid(field, why))?;
    }
    if timeout_seconds > MAX_TIMEOUT_SECONDS {
        return Err(invalid(field, "a script or call may have up to an hour"));
    }
    Ok(())
}

pub fn check_validation(given: &Validation) -> Result<(), Status> {
    let kind = Validator::try_from(given.validator).map_err(|_| invalid("validation", "there is no such validator"))?;
    let tolerances = [given.relative_tolerance, given.absolute_tolerance];
    // Each with whether it is given, whether the validator uses it, and whether it then needs it.
    let settings = [
        (
            "gzip headers to ignore",
            given.ignore_gzip_headers,
            matches!(kind, Validator::Unspecified | Validator::Bytes),
            false,
        ),
        ("a tolerance", tolerances != [0.0; 2], kind == Validator::Numbers, false),
        ("a substring", !given.substring.is_empty(), kind == Validator::Substring, true),
        (
            "a script",
            !given.check_script.is_empty() || !given.compare_script.is_empty(),
            kind == Validator::Script,
            true,
        ),
        ("a server", !given.server.is_empty(), kind == Validator::Server, true),
        ("failures to check", given.check_failures, !given.check_script.is_empty() || kind == Validator::Server, false),
    ];
    if let Some((what, is_given, ..)) = settings
        .iter()
        .find(|(_, is_given, is_used, is_needed)| if *is_given { !is_used } else { *is_used && *is_needed })
    {
        let verb = if *is_given { "has no use for" } else { "needs" };
        return Err(invalid(
            "validation",
            format!("the {kind:?} validator {verb} {what}").replace("Unspecified", "bytes").to_lowercase(),
        ));
    }
    if !(0.0..1.0).contains(&tolerances[0]) || !(0.0..f64::INFINITY).contains(&tolerances[1]) {
        return Err(invalid("validation", "tolerances may not be negative, and a relative one must be under 1"));
    }
    check_text("substring", &given.substring, 1000)?;
    check_hook(
        "validation",
        &[(&given.check_script, Purpose::Check), (&given.compare_script, Purpose::Compare)],
        &given.server,
        given.timeout_seconds,
    )
}

pub fn check_assimilation(given: &Assimilation) -> Result<(), Status> {
    if !given.script.is_empty() && !given.server.is_empty() {
        return Err(invalid("assimilation", "an assimilator is a script or a server, not both"));
    }
    check_hook("assimilation", &[(&given.script, Purpose::Assimilate)], &given.server, given.timeout_seconds)
}

pub fn check_credit(given: &CreditRule, validation: &Validation) -> Result<(), Status> {
    let mode = CreditMode::try_from(given.mode).map_err(|_| invalid("credit", "there is no such mode of credit"))?;
    if mode == CreditMode::Validator && validation.check_script.is_empty() && validation.server.is_empty() {
        return Err(invalid("credit", "only a check script or a validator's server can assign credit"));
    }
    check_amount(given.per_job)
}

pub fn check_amount(credit: f64) -> Result<(), Status> {
    if (0.0..=1e9).contains(&credit) {
        Ok(())
    } else {
        Err(invalid("credit", "credit must be from 0 to 1,000,000,000"))
    }
}
