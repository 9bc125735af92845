//! The keys of work that nothing runs: `ask`, `wait` and their `default`.

use serde_json::Value;

use super::Loader;
use super::keys::read_keys;
use super::written::WaitEntry;
use crate::contract::{Capability, Id, Span, Wait, WorkKind};
use crate::value::{Violations, to_value};
use crate::workflow::findings::{Place, fault};

const WAIT_HINT: &str = "write `wait: 10m`, `wait: {until: TIME}` or `wait: {signal: NAME}`";
/// The keys that only describe a process.
const PROCESS_KEYS: [&str; 6] = ["env", "workdir", "write_scope", "read_scope", "reports", "assets"];

impl Loader<'_> {
    pub(super) fn wait(&mut self, written: &Value, place: &Place) -> Option<Wait> {
        if let Value::String(length) = written {
            if !length.contains("${{") {
                let span = length.parse::<Span>().map_err(|error| error.with_hint(WAIT_HINT));
                self.findings.ok(place, span)?;
            }
            return Some(Wait::For(length.clone()));
        }
        if !written.is_object() {
            self.findings.error(place.clone(), fault("`wait` cannot take this value", WAIT_HINT));
            return None;
        }
        let (entry, is_partial) = read_keys::<WaitEntry>(written, place, &mut self.findings);
        match (entry.until, entry.signal) {
            (Some(time), None) => {
                if !time.contains("${{") && chrono::DateTime::parse_from_rfc3339(&time).is_err() {
                    let hint = "write one with its offset, such as 2030-01-31T09:00:00+09:00, or `${{ … }}`";
                    self.findings.error(place.at("until"), fault(format!("`{time}` is not a time"), hint));
                }
                Some(Wait::Until(time))
            }
            (None, Some(name)) => {
                if name.contains("${{") || Id::new(&name).and_then(|id| id.check_new()).is_err() {
                    let message = format!("`{name}` cannot be the name of a signal");
                    let hint = "write a fixed word without slashes, such as `deployed`";
                    self.findings.error(place.at("signal"), fault(message, hint));
                }
                Some(Wait::Signal(name))
            }
            _ if is_partial => None,
            _ => {
                let message = "`wait` needs exactly one of `until` and `signal`";
                self.findings.error(place.clone(), fault(message, WAIT_HINT));
                None
            }
        }
    }

    /// Checks that a whole capability, declared or added to at `place`, has only keys that its kind can use.
    pub(super) fn check_waiting(&mut self, capability: &Capability, place: &Place) {
        let is_timer = matches!(capability.wait, Some(Wait::For(_) | Wait::Until(_)));
        let what = match capability.kind() {
            WorkKind::Ask => "a question",
            WorkKind::Wait if is_timer => "a timer",
            WorkKind::Wait => "a wait for a signal",
            WorkKind::Command | WorkKind::Model | WorkKind::Agent | WorkKind::Mcp | WorkKind::Worker => {
                if capability.default.is_some() {
                    let message = "`default` applies only to `ask` and to `wait: {signal: NAME}`";
                    let hint = "remove it; to go on after a failure, write `on_fail: ignore`";
                    self.findings.error(place.key("default"), fault(message, hint));
                }
                return;
            }
        };
        let mut useless = PROCESS_KEYS.to_vec();
        if capability.kind() == WorkKind::Wait {
            useless.push("files");
        }
        if is_timer {
            useless.extend(["output", "timeout", "default", "retry"]);
        }
        let declared = to_value(capability);
        for key in useless.into_iter().filter(|key| declared.get(key).is_some()) {
            let message = format!("`{key}` does not apply to {what}");
            self.findings.error(place.key(key), fault(message, format!("remove `{key}`")));
        }
        if !is_timer {
            self.check_default(capability, place);
        }
    }

    fn check_default(&mut self, capability: &Capability, place: &Place) {
        let (Some(default), Some(schema)) = (&capability.default, &capability.output) else { return };
        let mut filled = default.clone();
        schema.fill_defaults(&mut filled);
        let Err(error) = schema.validate(&filled, "") else { return };
        let Some(Violations { violations }) = error.cause() else { return };
        for violation in violations {
            let message = format!("the default does not fit `output`: {}", violation.message);
            let hint = "write an answer that fits, since the step takes it as its output";
            self.findings.error(place.at("default").below(&violation.path), fault(message, hint));
        }
    }
}
