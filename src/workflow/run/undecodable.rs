//! A command whose standard output is not text has no `output.text`. That fails its step only if the
//! workflow reads the value, which it would otherwise find missing without knowing why.

use super::Run;
use super::node::{NodeId, Slot};
use crate::value::Expr;

impl Run {
    /// The failure of a step whose `output.text` is read although a job of it printed other bytes.
    pub(super) fn undecodable_output(&self, node: NodeId, slots: &[Slot]) -> Option<String> {
        self.capability(node).filter(|work| work.run.is_some() && work.output.is_none())?;
        let lacks_text = |slot: &&Slot| {
            let output = slot.product().and_then(|outcome| outcome.output.as_ref());
            output.is_some_and(|output| output.get("text").is_none())
        };
        let job_id = &slots.iter().find(lacks_text)?.latest;
        let reader = self.reader_of_text(node)?;
        Some(format!(
            "what {job_id} printed is not UTF-8, and `{reader}` reads it as text; \
             convert it, as with `| iconv -f SHIFT_JIS -t UTF-8`, or hand it on as a file"
        ))
    }

    /// An expression that reads the step's `output.text`, or something that holds it.
    fn reader_of_text(&self, node: NodeId) -> Option<Expr> {
        let mut path = vec!["output", "text"];
        let mut reader = self.step(node).verdict_exprs().find(|expr| reads(expr, &path)).cloned();
        // Each workflow further out reaches the step through one more planner.
        for member in std::iter::once(node).chain(self.planners(node)) {
            path.splice(..0, ["steps", self.step(member).name.as_str()]);
            let workflow = &self.groups[self.nodes[member].group].workflow;
            reader = reader.or_else(|| workflow.exprs().into_iter().find(|expr| reads(expr, &path)));
        }
        reader
    }
}

/// Whether the expression reads the value at `wanted`, a part of it, or something that holds it.
fn reads(expr: &Expr, wanted: &[&str]) -> bool {
    expr.paths().any(|path| path.iter().zip(wanted).all(|(key, wanted)| key == wanted))
}
