//! Whether the conditions of a capability's approval rules can be evaluated on its jobs' inputs.
//!
//! One that cannot would stop every job for approval, which is safe but is not what its author meant.

use super::{TEXT, infer::Inference};
use crate::contract::Capability;
use crate::workflow::findings::Place;

/// `inference` has `inputs` bound already.
pub(super) fn check(inference: &mut Inference, capability: &Capability, place: &Place) {
    // The loader has reported a rule that does not parse, or that reads anything else.
    if capability.approval.as_ref().is_none_or(|approval| approval.check().is_err()) {
        return;
    }
    let outer_names = inference.names.len();
    inference.bind("capability", TEXT);
    for condition in capability.approval_conditions() {
        inference.condition(condition, place);
    }
    inference.names.truncate(outer_names);
}
