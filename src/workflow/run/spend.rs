//! What a run's jobs have spent, and whether its budget lets another start.

use serde_json::{Map, Value};

use super::Projection;
pub(crate) use crate::contract::Spend;
use crate::workflow::Budget;

impl Spend {
    /// The fields of an audit that hold amounts.
    pub(crate) const AMOUNTS: [&str; 2] = ["tokens", "cost"];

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
