//! Any bytes as each provider's reply, with tools and without.

#![no_main]

use std::collections::HashSet;

use jobledger::engine::model::{Provider, read_reply, read_turn};
use jobledger::value::{check, to_value};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for provider in Provider::ALL {
        _ = read_reply(*provider, bytes);
        let Ok((calls, sent_back)) = read_turn(*provider, bytes) else { continue };
        // The ledger can store the calls, a result can name each, and the next request is JSON.
        check(&to_value(&[&calls])).unwrap();
        let ids: HashSet<_> = calls.iter().map(|call| call.id.as_str()).collect();
        assert!(ids.len() == calls.len() && !ids.contains(""));
        assert!(calls.iter().all(|call| call.arguments.is_object() || call.arguments.is_string()));
        serde_json::from_str::<serde_json::Value>(&sent_back).unwrap();
    }
});
