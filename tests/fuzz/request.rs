//! A scheduler request, and its start alone.

#![no_main]

use muster_boinc::request;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let _ = (request::has_reports(body), request::parse_start(body));
    if let Ok(contact) = request::parse(body) {
        assert!(contact.reports.len() <= request::MAX_REPORTS);
        // Postgres refuses a NUL.
        assert!(contact.reports.iter().all(|report| !report.stderr.contains('\0')));
    }
});
