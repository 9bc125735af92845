//! Which expression of a run reads a place in a step's result. A place that cannot be given as the job
//! produced it matters only if one does.

use super::Run;
use super::node::NodeId;
use crate::contract::Id;
use crate::value::Expr;

impl Run {
    /// An expression that reads the place at `pointer` in the result of an open job. Only a model reads a call's.
    pub(crate) fn reader_in_job(&self, job_id: &Id, pointer: &str) -> Option<Expr> {
        let node = self.jobs.get(job_id).filter(|job| job.call().is_none())?.node;
        let mut place: Vec<&str> = pointer.split('/').skip(1).collect();
        if self.step(node).for_each.is_some() {
            // The step's output is a list of its jobs' outputs.
            place.truncate(1);
        }
        self.reader_of(node, place)
    }

    /// An expression that reads `place` in the result of the step at `node`.
    pub(super) fn reader_of<'a>(&'a self, node: NodeId, mut place: Vec<&'a str>) -> Option<Expr> {
        let mut reader = self.step(node).verdict_exprs().find(|expr| reads(expr, &place)).cloned();
        // Each workflow further out reaches the step through one more planner.
        for member in std::iter::once(node).chain(self.planners(node)) {
            place.splice(..0, ["steps", self.step(member).name.as_str()]);
            let workflow = &self.groups[self.nodes[member].group].workflow;
            reader = reader.or_else(|| workflow.exprs().into_iter().find(|expr| reads(expr, &place)));
        }
        reader
    }
}

/// Whether the expression reads the value at `wanted`, a part of it, or something that holds it.
fn reads(expr: &Expr, wanted: &[&str]) -> bool {
    expr.paths().any(|path| path.iter().zip(wanted).all(|(key, wanted)| key == wanted))
}
