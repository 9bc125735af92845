//! Shows a reply as it arrives, and what its job would have spent if the process were killed at this moment.

use crate::engine::model::provider::{PartialReply, Usage};
use crate::engine::model::record::{CallRecord, add_dollars, estimated_usage};
use crate::engine::model::settings::Price;
use crate::engine::runner::live::{Channel, Live};
use crate::workflow::run::Spend;

/// The live view of one request.
pub(super) struct RequestProgress<'a> {
    live: &'a Live,
    /// What the job's earlier requests have spent.
    earlier: Spend,
    price: Option<Price>,
    sent_bytes: usize,
    reasoning_bytes_shown: usize,
    text_bytes_shown: usize,
}

impl<'a> RequestProgress<'a> {
    /// For a request that is about to be sent. Its prompt counts from now on, since a kill would not stop the bill.
    pub fn begin(live: &'a Live, record: &CallRecord, price: Option<Price>, sent_bytes: usize) -> Self {
        let earlier = record.spend();
        let progress =
            Self { live, earlier, price, sent_bytes, reasoning_bytes_shown: 0, text_bytes_shown: 0 };
        progress.report(estimated_usage(&PartialReply::default(), sent_bytes));
        progress
    }

    /// Shows what `partial` has gained.
    pub fn update(&mut self, partial: &PartialReply) {
        for (channel, text, shown) in [
            (Channel::Reasoning, &partial.reasoning, &mut self.reasoning_bytes_shown),
            (Channel::Reply, &partial.text, &mut self.text_bytes_shown),
        ] {
            self.live.write(channel, &text.as_bytes()[*shown..]);
            *shown = text.len();
        }
        self.report(estimated_usage(partial, self.sent_bytes));
    }

    fn report(&self, usage: Usage) {
        let cost = self.price.map(|price| usage.cost(price));
        self.live.set_spend(Spend {
            tokens: self.earlier.tokens + usage.total(),
            usd: cost
                .map(|cost| add_dollars(cost, self.earlier.usd.unwrap_or_default()))
                .or(self.earlier.usd),
            unpriced: cost.is_none(),
            estimated: true,
        });
    }
}
