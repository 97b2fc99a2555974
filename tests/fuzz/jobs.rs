//! Jobs as CSV or JSON Lines.

#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    for args in [vec![], vec!["{n}-{name}".into(), "{size}".into()]] {
        if let Ok(drafts) = muster_jobs::read_rows(file, &args) {
            assert!(drafts.take_while(Result::is_ok).count() <= file.len());
        }
    }
});
