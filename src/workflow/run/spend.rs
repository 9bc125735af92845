//! What jobs have spent, and whether a run's budget lets another start.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Projection;
use crate::value::is_default;
use crate::workflow::Budget;

/// Tokens and US dollars.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    /// The fields of an audit that hold amounts.
    pub(crate) const AMOUNTS: [&str; 2] = ["tokens", "cost"];
    /// The field of an audit that marks them as an estimate.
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

    /// Whether an audit says what its job spent.
    pub(crate) fn is_in(audit: &Map<String, Value>) -> bool {
        Self::AMOUNTS.iter().any(|name| audit.contains_key(*name))
    }

    /// The fields of an audit that say this.
    pub(crate) fn to_audit(self) -> Map<String, Value> {
        let mut audit = Map::from_iter([("tokens".to_owned(), self.tokens.into())]);
        if let Some(usd) = self.usd {
            audit.insert("cost".into(), usd.into());
        }
        if self.estimated {
            audit.insert(Self::ESTIMATED.into(), true.into());
        }
        audit
    }

    /// What this has beyond `counted`, which is an earlier figure for the same job.
    pub(crate) fn beyond(self, counted: Self) -> Self {
        let usd = self.usd.map(|usd| (usd - counted.usd.unwrap_or_default()).max(0.0));
        Self { tokens: self.tokens.saturating_sub(counted.tokens), usd, ..self }
    }

    pub(crate) fn is_nothing(&self) -> bool {
        self.tokens == 0 && self.usd.unwrap_or_default() == 0.0
    }

    pub(crate) fn add(&mut self, more: Self) {
        self.tokens = self.tokens.saturating_add(more.tokens);
        // The sum is rounded to a billionth, as each job's cost is, so that no rounding error shows or decides a budget.
        self.usd = [self.usd, more.usd].into_iter().flatten().reduce(|a, b| ((a + b) * 1e9).round() / 1e9);
        self.unpriced |= more.unpriced;
        self.estimated |= more.estimated;
    }

    /// How much of `budget` is spent, in words, if all of it is.
    pub(crate) fn exhausts(&self, budget: Budget) -> Option<Exhausted> {
        let usd = self.usd.unwrap_or_default();
        let of_tokens = budget.tokens.filter(|limit| self.tokens >= *limit).map(|limit| Exhausted {
            amount: format!("{} of {limit} tokens", self.tokens),
            is_exceeded: self.tokens > limit,
        });
        let of_dollars = budget
            .usd
            .filter(|limit| usd >= *limit)
            .map(|limit| Exhausted { amount: format!("${usd:.4} of ${limit}"), is_exceeded: usd > limit });
        of_dollars.into_iter().chain(of_tokens).max_by_key(|exhausted| exhausted.is_exceeded)
    }
}

impl Projection {
    /// Whether anything limits what the run spends.
    pub(crate) fn has_budget(&self) -> bool {
        self.run.budget != Budget::default()
    }

    /// As [`Projection::exhausted_budget`], counting also what running jobs have yet to record.
    pub(crate) fn exhausted_budget_after(&self, unrecorded: Spend) -> Option<Exhausted> {
        let mut spent = self.spent();
        spent.add(unrecorded);
        spent.exhausts(self.run.budget)
    }
}

/// A budget with nothing left in it.
pub(crate) struct Exhausted {
    /// Such as `120 of 100 tokens`.
    pub amount: String,
    /// More was spent than the budget allows, rather than exactly all of it.
    pub is_exceeded: bool,
}
