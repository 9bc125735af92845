//! From a step as written to its definition.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::capability::runs;
use super::keys::{read_keys, read_keys_without};
use super::written::{Condition, Declaration, GateEntry, Names, RepeatEntry, StepEntry};
use super::{CapabilityPlaces, Loader, schema};
use crate::contract::WorkKind;
use crate::value::{Digest, Expr, Template, ValueTemplate, to_value};
use crate::workflow::findings::{Place, fault};
use crate::workflow::run::Edition;
use crate::workflow::{Gate, Repeat, Step};

/// What a planned step may add to its capability. Anything else could widen what the plan was granted.
const PLANNED_KEYS: [&str; 4] = ["approval", "description", "retry", "timeout"];
/// The keys that a plan does not have. They would let a model read files, go on spending or stand in for a person.
const UNPLANNED_KEYS: [&str; 10] =
    ["workflow", "repeat", "reuse", "ask", "wait", "default", "tools", "max_turns", "system", "agent"];
/// The other keys that the first edition lacks. Its runs have recorded refusals that list the keys it has.
const SECOND_EDITION_KEYS: [&str; 2] = ["network", "read_scope"];
/// Each turn is at least one job, and a run keeps them all.
pub(super) const TURNS_MAX: u32 = 100_000;

/// What a capability is pinned for.
#[derive(Clone, Copy)]
pub(super) enum CapabilityUser<'a> {
    Step(&'a Step),
    /// A tool of this name.
    Tool(&'a str),
}

impl Loader<'_> {
    pub(super) fn step(&mut self, name: &str, written: &Value, place: &Place) -> Step {
        let mut withheld = Vec::new();
        if self.is_plan {
            withheld.extend(UNPLANNED_KEYS);
        }
        if self.edition == Edition::First {
            withheld.extend(SECOND_EDITION_KEYS);
        }
        let (entry, mut is_partial) =
            read_keys_without::<StepEntry>(&withheld, written, place, &mut self.findings);
        let with = entry.with.unwrap_or_default();
        self.check_names("an input", with.keys(), &place.at("with"));
        let mut step = Step {
            name: name.to_owned(),
            needs: entry.needs.as_slice().to_vec(),
            needs_any: entry.needs_any.as_slice().to_vec(),
            condition: entry.condition.map(expression),
            with: with.into_iter().map(|(input, value)| (input, ValueTemplate::new(value))).collect(),
            for_each: entry.for_each.map(items),
            concurrency: entry.concurrency.map(u32::from),
            plan: entry.plan.map_or_else(Vec::new, |names| self.plan(&names, &place.at("plan"))),
            gate: self.each(entry.gate, &place.at("gate"), |loader, gate, at| loader.gate(name, gate, at)),
            optional: entry.optional,
            then: self.each(entry.then, &place.at("then"), Self::route),
            on_fail: self.each(entry.on_fail, &place.at("on_fail"), Self::route),
            frozen_to: entry.frozen_to,
            on_error: entry.on_error,
            reuse: entry.reuse.unwrap_or(true),
            ..Step::default()
        };
        if let Some(repeat) = &entry.repeat {
            step.repeat = self.repeat(repeat, &place.at("repeat"));
            is_partial |= step.repeat.is_none();
        }
        if let Some(file) = &entry.workflow {
            self.check_only_workflow(written, &entry.declaration, place);
            step.plan.clear();
            step.workflow = self.include(file, &place.at("workflow"));
            self.has_lost_include |= step.workflow.is_none();
            is_partial |= step.workflow.is_none();
            self.pin_constants(&mut step, place);
        } else if entry.uses.is_some() || entry.declaration.says_how_it_runs() {
            step.in_place = entry.uses.is_none();
            let user = CapabilityUser::Step(&step);
            step.capability = self.capability(user, entry.uses.as_deref(), entry.declaration, place);
            self.read_tools(&mut step, entry.tools, entry.max_turns, place);
            is_partial |= step.capability.is_none();
            self.pin_constants(&mut step, place);
        } else if !is_partial {
            is_partial = !self.check_only_gate(written, &entry.declaration, place);
        }
        self.partial_steps.extend(is_partial.then(|| name.to_owned()));
        step
    }

    /// The keys of which a step has one, in words.
    pub(super) fn ways_to_work(&self) -> &'static str {
        if self.is_plan {
            "`uses`, `run`, `prompt` and `worker`"
        } else {
            "`uses`, `run`, `prompt`, `worker`, `ask`, `wait` and `workflow`"
        }
    }

    /// Reports the keys that describe a job, in a step that includes a workflow and has no job of its own.
    fn check_only_workflow(&mut self, written: &Value, declaration: &Declaration, place: &Place) {
        let declared = keys(declaration);
        let declared = declared.keys().map(String::as_str).filter(|key| *key != "description");
        for key in
            declared.chain(["uses", "plan", "tools", "max_turns"]).filter(|key| !written[key].is_null())
        {
            let hint = match key {
                "uses" | "run" | "prompt" | "worker" | "ask" | "wait" => {
                    format!("keep only one of {}", self.ways_to_work())
                }
                "retry" => {
                    let whole = "to run all of it again, write `on_fail: {rework: STEP, max: 2}`";
                    format!("move it to the `defaults` of that workflow; {whole}")
                }
                "timeout" | "env" => "move it to the `defaults` of that workflow".to_owned(),
                "input" => "declare them under the `inputs` of that workflow".to_owned(),
                "output" | "files" => "declare them under the `outputs` of that workflow".to_owned(),
                _ => "move it to a step of that workflow".to_owned(),
            };
            let message = format!("the step runs a workflow, so `{key}` has no job to apply to");
            self.findings.error(place.key(key), fault(message, hint));
        }
    }

    /// Whether a step without a capability is a gate and nothing more.
    fn check_only_gate(&mut self, written: &Value, declaration: &Declaration, place: &Place) -> bool {
        let hint = format!("give it one of {}", self.ways_to_work());
        if written["gate"].is_null() {
            self.findings
                .error(place.clone(), fault("the step does nothing", format!("{hint}, or a `gate`")));
            return false;
        }
        let declared = keys(declaration);
        let declared = declared.keys().map(String::as_str).filter(|key| *key != "description");
        let job_keys = ["with", "for_each", "plan", "repeat", "tools", "max_turns"];
        for key in declared.chain(job_keys).filter(|key| !written[key].is_null()) {
            let message = format!("the step is only a gate, so `{key}` has no job to apply to");
            self.findings.error(place.key(key), fault(message, format!("remove `{key}`, or {hint}")));
        }
        true
    }

    /// The key of a step's or a tool's capability. Those that declare the same thing share one. A tool's key
    /// is its name, up to any `+`.
    pub(super) fn capability(
        &mut self,
        user: CapabilityUser,
        uses: Option<&str>,
        added: Declaration,
        place: &Place,
    ) -> Option<String> {
        let (own_name, plan, stem) = match user {
            CapabilityUser::Step(step) => {
                (step.name.as_str(), step.plan.as_slice(), uses.unwrap_or_default())
            }
            CapabilityUser::Tool(name) => (name, &[][..], name),
        };
        let is_in_place = uses.is_none();
        let added_keys = keys(&added);
        if self.is_plan && !self.check_planned(&added_keys, place) {
            return None;
        }
        let base = match uses {
            Some(name) => Some(self.named(name, &place.at("uses"))?),
            None => None,
        };
        if let Some((base, _)) = base.as_ref().filter(|(base, origin)| !runs(base) && !origin.is_partial) {
            let message = format!("the capability `{}` does not say how it runs", base.name);
            self.findings
                .error(place.at("uses"), fault(message, "give it one of `run`, `prompt` and `worker`"));
        }
        if self.is_plan
            && added.timeout.is_some()
            && base.as_ref().is_some_and(|(base, _)| matches!(base.kind(), WorkKind::Ask | WorkKind::Wait))
        {
            // A short one would have the step take its `default` before a person could answer.
            let message = "a planned step cannot set the `timeout` of a question or a wait";
            self.findings.error(place.key("timeout"), fault(message, "remove `timeout`"));
        }
        if let Some(name) = uses.filter(|_| added_keys.is_empty() && plan.is_empty()) {
            return self.adopt(name, place);
        }
        let is_prompt =
            added.prompt.is_some() || base.as_ref().is_some_and(|(base, _)| base.prompt.is_some());
        let reply = if is_prompt { self.findings.key_order(&place.at("output")) } else { None };
        let digest = match reply {
            // The order of an output's properties changes what a model is asked, so it is part of the comparison.
            Some(reply) => Digest::of_json(&(&added_keys, plan, reply.all_keys())).to_string(),
            None => Digest::of_json(&(&added_keys, plan)).to_string(),
        };
        let key = format!("{stem}+{}", &digest[..16]);
        if let Some(shared) = self.workflow.capabilities.get_mut(&key) {
            if stem.is_empty() {
                // The first step's name would mislead whoever approves the second.
                Arc::make_mut(shared).name = format!("{}.shared", self.workflow.name);
            }
            return Some(key);
        }
        let (mut capability, mut origin) =
            base.map(|(base, origin)| (Arc::unwrap_or_clone(base), origin)).unwrap_or_else(|| {
                (
                    Default::default(),
                    CapabilityPlaces { declaration: Some(place.clone()), ..CapabilityPlaces::default() },
                )
            });
        let folder = self.folder.clone();
        if is_in_place {
            capability.name = format!("{}.{own_name}", self.workflow.name);
        }
        self.declare(&mut capability, &mut origin, added, &folder, place);
        self.pin_property_order(&mut capability, &folder, place);
        let has_defaults = self.defaults.apply(&mut capability, &mut origin);
        if !is_in_place {
            // The changed capability needs a name of its own, or declaring it would replace its base in the ledger.
            let plans = (!plan.is_empty()).then_some("plan");
            added_keys
                .keys()
                .map(String::as_str)
                .chain(plans)
                .chain(has_defaults.then_some("defaults"))
                .for_each(|key| capability.name.extend(["+", key]));
        }
        if !plan.is_empty() && capability.output.is_none() {
            let allowed = plan.iter().map(|name| (name.as_str(), &*self.workflow.capabilities[name]));
            capability.output = Some(schema::of_plan(allowed).into());
        }
        self.workflow.capabilities.insert(key.clone(), Arc::new(capability));
        self.origins.insert(key.clone(), origin);
        Some(key)
    }

    fn check_planned(&mut self, added: &Map<String, Value>, place: &Place) -> bool {
        let refused: Vec<_> = added.keys().filter(|key| !PLANNED_KEYS.contains(&key.as_str())).collect();
        for key in &refused {
            let hint = format!("write `uses` with one of {}", crate::error::listed(self.named.keys()));
            self.findings.error(place.key(key), fault(format!("a planned step cannot have `{key}`"), hint));
        }
        refused.is_empty()
    }

    /// Pins a named capability under its name, with nothing added but the workflow's `defaults`.
    fn adopt(&mut self, name: &str, place: &Place) -> Option<String> {
        if !self.origins.contains_key(name) {
            let (mut capability, mut origin) = self.named(name, place)?;
            let mut filled = (*capability).clone();
            if self.defaults.apply(&mut filled, &mut origin) {
                filled.name.push_str("+defaults");
                capability = Arc::new(filled);
            }
            self.workflow.capabilities.insert(name.to_owned(), capability);
            self.origins.insert(name.to_owned(), origin);
        }
        Some(name.to_owned())
    }

    fn plan(&mut self, names: &Names, place: &Place) -> Vec<String> {
        if names.as_slice().is_empty() {
            self.findings.error(
                place.clone(),
                fault("`plan` is empty", "list the capabilities that the plan may use"),
            );
        }
        names.as_slice().iter().filter_map(|name| self.adopt(name, place)).collect()
    }

    /// Reads a list, or one entry that stands for a list.
    pub(super) fn each<T>(
        &mut self,
        written: Option<Value>,
        place: &Place,
        read: impl Fn(&mut Self, &Value, &Place) -> Option<T>,
    ) -> Vec<T> {
        match written {
            None => Vec::new(),
            Some(Value::Array(entries)) => entries
                .iter()
                .enumerate()
                .filter_map(|(at, entry)| read(self, entry, &place.at(at)))
                .collect(),
            Some(entry) => read(self, &entry, place).into_iter().collect(),
        }
    }

    fn gate(&mut self, step: &str, written: &Value, place: &Place) -> Option<Gate> {
        let (entry, is_partial) = match serde::Deserialize::deserialize(written) {
            Ok(condition) => (GateEntry { condition: Some(condition), ..GateEntry::default() }, false),
            Err(_) => read_keys::<GateEntry>(written, place, &mut self.findings),
        };
        let weight = entry.weight.unwrap_or(1.0);
        if !(0.0..=1e9).contains(&weight) {
            self.findings
                .error(place.at("weight"), fault("the weight is out of range", "use 0 to 1,000,000,000"));
        }
        if entry.condition.is_none() && !is_partial {
            self.findings.error(place.clone(), fault("the gate has no condition", "add `if`"));
        }
        let name = entry.name.unwrap_or_else(|| step.to_owned());
        Some(Gate { name, condition: expression(entry.condition?), weight })
    }

    fn repeat(&mut self, written: &Value, place: &Place) -> Option<Repeat> {
        if !written.is_object() {
            let hint = "write `{until: CONDITION, max: 10}`, or for a fixed count `for_each: lists.range(3)`";
            self.findings.error(place.clone(), fault("`repeat` is not a map", hint));
            return None;
        }
        let (entry, is_partial) = read_keys::<RepeatEntry>(written, place, &mut self.findings);
        if entry.until.is_none() && !is_partial {
            let hint = "add the condition that ends it, such as `until: output.done` or `until: turn == 3`";
            self.findings.error(place.clone(), fault("the loop has no `until`", hint));
        }
        if entry.max.is_none() && !is_partial {
            let hint = "add the most turns that it may take, such as `max: 10`";
            self.findings.error(place.clone(), fault("the loop has no `max`, so it might never end", hint));
        }
        let max = entry.max?.get();
        if max > TURNS_MAX {
            let hint = format!("use at most {TURNS_MAX}, with a longer `every`");
            self.findings.error(place.at("max"), fault("the loop has too many turns", hint));
        }
        Some(Repeat { until: expression(entry.until?), max, every: entry.every })
    }
}

pub(super) fn keys(declaration: &Declaration) -> Map<String, Value> {
    match to_value(declaration) {
        Value::Object(keys) => keys,
        _ => Map::new(),
    }
}

/// A condition may be wrapped in `${{ }}`, as it often is in other workflow languages.
pub(super) fn expression(written: Condition) -> Expr {
    match written {
        Condition::Constant(truth) => Expr::new(&truth.to_string()),
        Condition::Source(source) => match Template::new(&source).sole_expr() {
            Some(inner) => inner.clone(),
            None => Expr::new(source.trim()),
        },
    }
}

/// Text is never a list, so in `for_each` it is an expression even without `${{ }}`.
fn items(written: Value) -> ValueTemplate {
    ValueTemplate::new(match written {
        Value::String(source) if !source.contains("${{") => format!("${{{{ {source} }}}}").into(),
        other => other,
    })
}
