//! The short texts: keys, names, arguments, sizes, times and capacities.

#![no_main]

use muster_boinc::{
    command_line,
    keys::{PrivateKey, PublicKey},
};
use muster_jobs::units::{Size, Span};
use muster_model::TaskName;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = (
        text.parse::<PrivateKey>(),
        text.parse::<TaskName>(),
        text.parse::<Size>(),
        text.parse::<Span>(),
        text.parse::<muster_queues::Amount>(),
    );
    let _ = (muster_model::check_file_name(text), muster_model::check_job_name(text), command_line::decode(text));
    if let Ok(key) = text.parse::<PublicKey>() {
        assert!(key.to_string().parse::<PublicKey>().is_ok());
    }
    let args = command_line::split(text);
    if let Ok(line) = command_line::join(&args) {
        assert_eq!(command_line::split(&line), args);
    }
    assert_eq!(command_line::decode(&command_line::encode(text.lines())).unwrap(), Vec::from_iter(text.lines()));
});
