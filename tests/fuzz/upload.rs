//! The head of an upload.

#![no_main]

use muster_boinc::upload;

libfuzzer_sys::fuzz_target!(|start: &[u8]| {
    if let Ok(Some((request, length))) = upload::parse(start) {
        assert!(length <= start.len().min(upload::MAX_HEAD_BYTES));
        let _ = request.name().parse::<muster_model::OutputName>();
    }
});
