//! A command whose standard output is not text has no `output.text`. That fails its step only if the
//! workflow reads the value, which it would otherwise find missing without knowing why.

use super::Run;
use super::node::{ItemSlot, NodeId};

impl Run {
    /// The failure of a step whose `output.text` is read although a job of it printed other bytes.
    pub(super) fn undecodable_output(&self, node: NodeId, slots: &[ItemSlot]) -> Option<String> {
        self.capability(node).filter(|work| work.run.is_some() && work.output.is_none())?;
        let lacks_text = |slot: &&ItemSlot| {
            let output = slot.product().and_then(|outcome| outcome.output.as_ref());
            output.is_some_and(|output| output.get("text").is_none())
        };
        let job_id = slots.iter().find(lacks_text)?.job()?;
        let reader = self.reader_of(node, vec!["output", "text"])?;
        Some(format!(
            "what {job_id} printed is not UTF-8, and `{reader}` reads it as text; \
             convert it, as with `| iconv -f SHIFT_JIS -t UTF-8`, or hand it on as a file"
        ))
    }
}
