//! Any text as a receipt, a checkpoint or a key. Nothing verifies but what was signed.

#![no_main]

use jobledger::ledger::{Checkpoint, PublicKey, Receipt, SigningKey};
use jobledger::value::{equal, to_value};

const KEY: &str = include_str!("../../tests/fixtures/format-1/key.pub");
const CHECKPOINT: &str = include_str!("../../tests/fixtures/format-1/checkpoint");
const RECEIPT: &str = include_str!("../../tests/fixtures/format-1/receipt.json");

libfuzzer_sys::fuzz_target!(|text: &str| {
    let key: PublicKey = KEY.parse().unwrap();
    _ = (text.parse::<PublicKey>(), text.parse::<SigningKey>());
    if let Ok(checkpoint) = Checkpoint::open(text, &key) {
        assert_eq!(checkpoint, Checkpoint::open(CHECKPOINT, &key).unwrap());
    }
    if let Ok(receipt) = Receipt::parse(text)
        && let Ok(claims) = receipt.verify(&key)
    {
        assert!(equal(&to_value(claims), &to_value(&Receipt::parse(RECEIPT).unwrap())["claims"]));
    }
});
