//! What an agent has spent in one job, from what it reports.
//!
//! While it works, an agent reports the size of its context and the cost of its whole session. At the end of a turn
//! it may count that turn's tokens. Some report nothing until then, so between reports the requests to their model
//! are inferred from their actions. That lets a budget stop them.

use agent_client_protocol::schema::{ToolCall, ToolCallContent, Usage, UsageUpdate};
use serde_json::{Map, Value, json};

use super::text_of;
use crate::engine::model::Price;

/// The usual size of a token.
const BYTES_PER_TOKEN: usize = 4;

pub(super) struct Spending {
    price: Option<Price>,
    /// The session's cost as it was last reported, in this job or before it.
    session_cost: f64,
    /// This job's part of it, once the agent has reported one.
    cost: Option<f64>,
    /// The input, output, cache reads and cache writes of the turns that were counted.
    counted: [u64; 4],
    /// What the counts left out of earlier turns, and all of the present one, as sums of the context's sizes.
    estimated: u64,
    estimated_in_turn: u64,
    /// The parts of those two that had been sent before, and that providers read from their caches.
    resent: u64,
    resent_in_turn: u64,
    context_tokens: u64,
    unreported: Unreported,
}

/// The requests that must have been made since the agent's last report. The agent's own instructions and its
/// model's thinking are unknown, so this errs low.
#[derive(Default)]
struct Unreported {
    /// The tokens that have been sent before, and those that the next request adds.
    context: u64,
    added: u64,
    input: u64,
    cache_reads: u64,
}

impl Spending {
    pub fn new(price: Option<Price>) -> Self {
        Self {
            price,
            session_cost: 0.0,
            cost: None,
            counted: [0; 4],
            estimated: 0,
            estimated_in_turn: 0,
            resent: 0,
            resent_in_turn: 0,
            context_tokens: 0,
            unreported: Unreported::default(),
        }
    }

    /// Notes what earlier jobs had spent in the session that this one continues.
    pub fn continue_from(&mut self, session_cost: f64) {
        self.session_cost = session_cost;
    }

    pub fn session_cost(&self) -> f64 {
        self.session_cost
    }

    /// Whether it has been reported, or can be estimated.
    pub fn has_cost(&self) -> bool {
        self.cost.is_some() || self.price.is_some()
    }

    pub fn prompted(&mut self, text: &str) {
        self.unreported.added += (text.len() / BYTES_PER_TOKEN) as u64;
    }

    /// Takes an action that has ended for a request that asked for it, and adds its result to the next one.
    pub fn acted(&mut self, action: &ToolCall) {
        let Unreported { context, added, input, cache_reads } = &mut self.unreported;
        *input += *added;
        *cache_reads = cache_reads.saturating_add(*context);
        *context = context.saturating_add(*added);
        let mut bytes = action.raw_input.as_ref().map_or(0, |arguments| arguments.to_string().len());
        for content in &action.content {
            if let ToolCallContent::Content(content) = content {
                bytes += text_of(&content.content).map_or(0, str::len);
            }
        }
        *added = (bytes / BYTES_PER_TOKEN) as u64;
    }

    pub fn update(&mut self, update: &UsageUpdate) {
        // Each request to a model sends the whole context, and makes it another size.
        let earlier = std::mem::replace(&mut self.context_tokens, update.used);
        let (reported, known) = if earlier == update.used { (0, 0) } else { (update.used, earlier) };
        // A context that has shrunk was written anew.
        let resent = self.unreported.cache_reads.max(if known < reported { known } else { 0 });
        self.resent_in_turn = self.resent_in_turn.saturating_add(resent);
        let sent = self.unreported.take().max(reported);
        self.estimated_in_turn = self.estimated_in_turn.saturating_add(sent);
        self.unreported.context = update.used;

        let in_dollars = update.cost.as_ref().filter(|cost| cost.currency.eq_ignore_ascii_case("USD"));
        let Some(reported) = in_dollars.map(|cost| cost.amount.max(0.0)) else { return };
        // An agent whose figure falls has begun to count from nothing, as some do in each new process.
        let added = if reported < self.session_cost { reported } else { reported - self.session_cost };
        self.cost = Some(self.cost.unwrap_or_default() + added);
        self.session_cost = reported;
    }

    /// Takes the agent's count of a turn's tokens in place of the estimate, as far as it goes.
    pub fn end_turn(&mut self, usage: Option<&Usage>) {
        let resent = std::mem::take(&mut self.resent_in_turn).saturating_add(self.unreported.cache_reads);
        let estimate = std::mem::take(&mut self.estimated_in_turn).saturating_add(self.unreported.take());
        // Some agents count only the last request of a turn.
        let uncounted = estimate.saturating_sub(usage.map_or(0, |usage| usage.total_tokens));
        self.estimated = self.estimated.saturating_add(uncounted);
        self.resent = self.resent.saturating_add(resent.min(uncounted));
        let Some(usage) = usage else { return };
        // Agents differ in whether input includes the cache, and output the thinking. The total is the same for all.
        let mut left = usage.total_tokens;
        let mut take = |count: Option<u64>| {
            let taken = count.unwrap_or_default().min(left);
            left -= taken;
            taken
        };
        let output = take(Some(usage.output_tokens));
        let cache_read = take(usage.cached_read_tokens);
        let cache_write = take(usage.cached_write_tokens);
        let input = take(Some(usage.input_tokens));
        for (sum, count) in self.counted.iter_mut().zip([input, output + left, cache_read, cache_write]) {
            *sum = sum.saturating_add(count);
        }
    }

    /// The fields for the contract's `/audit`.
    pub fn audit(&self) -> Map<String, Value> {
        let estimate = self.estimated.saturating_add(self.estimated_in_turn);
        let mut counts = self.counted;
        let resent = self.resent.saturating_add(self.resent_in_turn).min(estimate);
        counts[0] = counts[0].saturating_add(estimate - resent);
        counts[2] = counts[2].saturating_add(resent);
        let unreported = [self.unreported.input, 0, self.unreported.cache_reads, 0];
        let tokens = counts.into_iter().chain(unreported).fold(0, u64::saturating_add);
        let priced = |counts| self.price.map(|price| price.cost_of(counts));
        // An agent that does not know its model's price reports a cost of nothing.
        let cost = self.cost.filter(|cost| *cost > 0.0).or(priced(counts)).or(self.cost);
        let cost = cost.map(|cost| cost + priced(unreported).unwrap_or_default());

        let mut audit = Map::new();
        if tokens > 0 {
            // No job spends more than JSON can count exactly, and a larger figure would have the ledger refuse the result.
            audit.insert("tokens".into(), json!(tokens.min(1 << 52)));
        }
        if let Some(cost) = cost {
            audit.insert("cost".into(), json!((cost.min(1e12) * 1e9).round() / 1e9));
        }
        if estimate > 0 || unreported != [0; 4] {
            audit.insert("estimated".into(), true.into());
        }
        audit
    }
}

impl Unreported {
    /// Its tokens, which a report is about to cover.
    fn take(&mut self) -> u64 {
        std::mem::take(&mut self.input).saturating_add(std::mem::take(&mut self.cache_reads))
    }
}

#[cfg(test)]
mod tests {
    use agent_client_protocol::schema::Cost;

    use super::*;

    fn report(used: u64, dollars: f64) -> UsageUpdate {
        UsageUpdate::new(used, 1000).cost(Cost::new(dollars, "USD"))
    }

    #[test]
    fn a_continued_session_costs_what_it_adds_whether_or_not_the_agent_counts_anew() {
        for (figures, cost) in [([1.25, 1.5], 0.5), ([0.25, 0.5], 0.5)] {
            let mut spending = Spending::new(None);
            spending.continue_from(1.0);
            for dollars in figures {
                spending.update(&report(0, dollars));
            }
            assert_eq!(Value::from(spending.audit()), json!({"cost": cost}));
        }
    }

    #[test]
    fn a_context_that_is_sent_again_is_priced_as_read_from_the_cache() {
        let price = json!({"input": 1e4, "output": 2e4, "cache_read": 1e3});
        let mut spending = Spending::new(serde_json::from_value(price).ok());
        for used in [100, 150, 200, 50] {
            spending.update(&UsageUpdate::new(used, 1000));
        }
        spending.end_turn(None);
        assert_eq!(Value::from(spending.audit()), json!({"tokens": 500, "cost": 2.75, "estimated": true}));
    }

    #[test]
    fn tokens_are_estimated_until_the_agent_counts_them() {
        let mut spending = Spending::new(serde_json::from_value(json!({"input": 1e4, "output": 2e4})).ok());
        for used in [100, 100, 150] {
            spending.update(&report(used, 0.0));
        }
        assert_eq!(Value::from(spending.audit()), json!({"tokens": 250, "cost": 2.5, "estimated": true}));
        spending.end_turn(Some(&Usage::new(300, 200, 100)));
        assert_eq!(Value::from(spending.audit()), json!({"tokens": 300, "cost": 4.0}));
    }
}
