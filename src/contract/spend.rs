//! What a job has spent, as the `audit` section of its contract says.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::value::is_default;

/// Tokens and US dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Spend {
    pub tokens: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub usd: Option<f64>,
    /// Some of the tokens have no price, so `usd` leaves them out.
    #[serde(skip_serializing_if = "is_default")]
    pub unpriced: bool,
    /// Some of the tokens were estimated rather than counted.
    #[serde(skip_serializing_if = "is_default")]
    pub estimated: bool,
}

impl Spend {
    /// The field of an audit that marks its amounts as an estimate.
    pub(crate) const ESTIMATED: &str = "estimated";

    /// What the `audit` section of a contract says that its job spent.
    pub(crate) fn of(audit: &Map<String, Value>) -> Self {
        // A worker reports its own spend, and must not be able to refill a budget with a negative one.
        let amount = |key: &str| Some(Self::amount(audit.get(key)?)?.max(0.0));
        let tokens = amount("tokens").unwrap_or_default().ceil() as u64;
        let usd = amount("cost");
        Self {
            tokens,
            usd,
            unpriced: tokens > 0 && usd.is_none(),
            estimated: audit.get(Self::ESTIMATED) == Some(&Value::Bool(true)),
        }
    }

    /// The number that a field of an audit holds.
    pub(crate) fn amount(value: &Value) -> Option<f64> {
        // Decimal types, such as Python's, reach JSON as text.
        let amount = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok())?;
        amount.is_finite().then_some(amount)
    }

    pub(crate) fn add(&mut self, more: Self) {
        self.tokens = self.tokens.saturating_add(more.tokens);
        self.usd = [self.usd, more.usd].into_iter().flatten().reduce(add_dollars);
        self.unpriced |= more.unpriced;
        self.estimated |= more.estimated;
    }
}

/// The sum of two costs. It is rounded to a billionth, as each job's cost is, so that no rounding error shows or
/// decides a budget. It stays finite, since JSON has no infinity.
fn add_dollars(one: f64, other: f64) -> f64 {
    (((one + other) * 1e9).round() / 1e9).min(f64::MAX)
}
