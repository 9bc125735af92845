//! Any bytes as each provider's reply.

#![no_main]

use jobledger::engine::model::{Provider, read_reply};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for provider in Provider::ALL {
        _ = read_reply(*provider, bytes);
    }
});
