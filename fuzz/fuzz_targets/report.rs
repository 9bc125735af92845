//! Any bytes as each kind of tool report. What is read can be stored.

#![no_main]

use jobledger::{contract::Report, engine::read_report, value};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for format in Report::ALL {
        if let Ok(read) = read_report(*format, bytes) {
            value::check(&read).unwrap();
            assert!(!read.is_null() && read.as_f64().is_none_or(|percent| (0.0..=100.0).contains(&percent)));
        }
    }
});
