//! Any bytes as JSON or YAML. What is accepted keeps its meaning through its canonical form.

#![no_main]

use jobledger::value::{canonical, equal, parse_document};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(value) = parse_document(bytes, "document") {
        assert!(equal(&value, &parse_document(&canonical(&value), "canonical.json").unwrap()));
    }
});
