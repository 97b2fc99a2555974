//! Hadoop's capacity-scheduler.xml, as far as a tree.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(import) = muster_queues::hadoop::import(text) {
        let _ = muster_queues::Tree::new(import.spec);
    }
});
