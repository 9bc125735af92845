//! From a route as written to its definition.

use serde_json::Value;

use super::Loader;
use super::keys::read_keys_without;
use super::step::expression;
use super::written::{Ending, RouteEntry};
use crate::value::Template;
use crate::workflow::findings::{Place, fault};
use crate::workflow::{Effect, Route};

/// With these, a plan could hide a failure or escape the run's `max_reworks`.
const UNPLANNED_KEYS: [&str; 2] = ["ignore", "max"];

impl Loader<'_> {
    pub(super) fn route(&mut self, written: &Value, place: &Place) -> Option<Route> {
        let withheld: &[&str] = if self.is_plan { &UNPLANNED_KEYS } else { &[] };
        if let Value::String(word) = written {
            let effect = self.bare_effect(word, withheld, place)?;
            return Some(Route { condition: None, effect, max: None });
        }
        let (entry, is_partial) =
            read_keys_without::<RouteEntry>(withheld, written, place, &mut self.findings);
        let targets = entry.rework.map(|names| names.as_slice().to_vec()).filter(|names| !names.is_empty());
        // YAML reads the last word of `{if: stalled, continue}` as a key without a value.
        let is_bare = |word: &str| written.get(word).is_some_and(Value::is_null) && !withheld.contains(&word);
        let effects = [
            targets.map(Effect::Rework),
            entry.call.map(Effect::Call),
            entry.halt.map(|report| Effect::Halt(Template::new(&report))),
            entry.goes_on.unwrap_or(is_bare("continue")).then_some(Effect::Continue),
            entry.ignore.unwrap_or(is_bare("ignore")).then_some(Effect::Ignore),
            entry.fail.unwrap_or(is_bare("fail")).then_some(Effect::Fail),
        ];
        let mut effects = effects.into_iter().flatten();
        let effect = effects.next().filter(|_| effects.next().is_none());
        if effect.is_none() && !is_partial {
            let error = fault("the route needs exactly one effect", self.routes_hint());
            self.findings.error(place.clone(), error);
        }
        let effect = effect?;
        if entry.max.is_some() && !matches!(effect, Effect::Rework(_)) {
            let hint = "remove it, or write `{rework: STEP, max: 3}`";
            self.findings.error(place.key("max"), fault("only a `rework` can have a `max`", hint));
        }
        Some(Route { condition: entry.condition.map(expression), effect, max: entry.max.map(u32::from) })
    }

    fn bare_effect(&mut self, word: &str, withheld: &[&str], place: &Place) -> Option<Effect> {
        let endings = || Ending::ALL.iter().filter(|ending| !withheld.contains(&ending.name()));
        let Some(ending) = endings().find(|ending| ending.name() == word) else {
            let error = fault(format!("`{word}` is not a route"), self.routes_hint());
            self.findings.error(place.clone(), error.suggest(word, endings().map(|ending| ending.name())));
            return None;
        };
        Some(match ending {
            Ending::Continue => Effect::Continue,
            Ending::Ignore => Effect::Ignore,
            Ending::Fail => Effect::Fail,
            Ending::Halt => Effect::Halt(Template::new("the workflow halts here")),
        })
    }

    fn routes_hint(&self) -> String {
        let ignore = if self.is_plan { "" } else { ", `ignore`" };
        format!(
            "a route has one of `rework: STEP`, `call: STEP`, `halt: TEXT`, `continue`{ignore} and `fail`"
        )
    }
}
