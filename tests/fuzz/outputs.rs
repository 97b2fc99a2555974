//! Hosts' outputs, as the built-in validators read them.

#![no_main]

use std::io::BufReader;

#[path = "../../services/validator/src/comparisons.rs"]
mod comparisons;

libfuzzer_sys::fuzz_target!(|files: &[u8]| {
    let (a, b) = files.split_at(files.len() / 2);
    assert_eq!(comparisons::same_bytes(BufReader::with_capacity(3, a), b).unwrap(), a == b);
    // Where a read happens to end must not change a verdict.
    let verdict = comparisons::same_numbers(a, b, 1e-6, 1e-9).unwrap();
    assert_eq!(comparisons::same_numbers(BufReader::with_capacity(3, b), a, 1e-6, 1e-9).unwrap(), verdict);
    assert!(comparisons::same_numbers(BufReader::with_capacity(3, files), files, 0.0, 0.0).unwrap());
    let _ = comparisons::without_gzip_header(files);
});
