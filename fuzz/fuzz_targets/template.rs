//! Any text as a condition, and as text with `${{ }}`. Replay needs each to give one result, always.

#![no_main]

use jobledger::value::{Expr, Template};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|source: &str| {
    let scope = json!({
        "inputs": {"n": 3, "ratio": 93.5, "text": "潮 tides", "list": [1, "two", null, [], {"a": true}]},
        "steps": {"a": {"state": "succeeded", "output": {"max": 9_007_199_254_740_992_u64, "min": -1e300}}},
        "item": "x",
    });
    assert_eq!(Expr::new(source).eval(&scope).ok(), Expr::new(source).eval(&scope).ok());
    let template = Template::new(source);
    _ = (template.check(), template.eval(&scope), template.render(&scope));
});
