//! BOINC's other XML: a project's files, preferences, and remote submitters' requests.

#![no_main]

use muster_boinc::{preferences, remote, tree};
use muster_import::Plan;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = (
        remote::preview(text),
        remote::parse(text),
        preferences::read(text, &Default::default(), |id| Some(id.to_string())),
    );
    if let Ok(file) = tree::parse(text) {
        let mut plan = Plan::default();
        let _ = (
            plan.apps(&file),
            plan.config(&file),
            plan.limits(&file),
            plan.plan_classes(&file),
            plan.links(&file),
            plan.template(&file, "app"),
        );
    }
});
