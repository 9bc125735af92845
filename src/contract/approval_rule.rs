//! Which jobs need an approval, from whom, from how many, and by when.
//!
//! A declaration has a [`Requirement`]. The rules in it that apply to one job come to that job's [`Terms`], which
//! its events record. Combining rules or terms never drops a group, lowers a count or lengthens a time.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU32;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, MapAccess, SeqAccess};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use super::{Span, id::check_name};
use crate::value::{Expr, Scope, is_default};
use crate::{Code, Error, Result, error::listed};

/// Every condition is evaluated while the log is locked.
const RULES_MAX: usize = 32;
/// A job's status and its receipt list every approver.
const COUNT_MAX: u32 = 100;
/// The ledger counts microseconds, and a time limit must end after the event that starts it.
const TIME_LIMIT_MIN: Duration = Duration::from_millis(1);

/// Whether jobs need an approval.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Requirement {
    /// Every job needs one, from any approver.
    #[default]
    Required,
    NotRequired,
    /// A job must meet each of these that applies to it.
    Rules(Vec<ApprovalRule>),
}

/// When a job needs an approval, and on what terms.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApprovalRule {
    /// The rule applies when this holds, or cannot be evaluated. It sees the job's `inputs`, and its `capability`'s name.
    #[serde(rename = "if", deserialize_with = "given", skip_serializing_if = "is_default")]
    #[schemars(with = "Expr")]
    pub condition: Option<Expr>,
    /// Only the role `approver:GROUP` decides.
    #[serde(deserialize_with = "given", skip_serializing_if = "is_default")]
    #[schemars(with = "String")]
    pub group: Option<String>,
    /// How many different actors must approve. By default, one.
    #[serde(deserialize_with = "given", skip_serializing_if = "is_default")]
    #[schemars(with = "NonZeroU32")]
    pub count: Option<NonZeroU32>,
    /// With no decision in this time, the job is rejected as expired.
    #[serde(deserialize_with = "given", skip_serializing_if = "is_default")]
    #[schemars(with = "Span")]
    pub within: Option<Span>,
    /// The job must start within this time of its approval, or be approved again.
    #[serde(deserialize_with = "given", skip_serializing_if = "is_default")]
    #[schemars(with = "Span")]
    pub valid_for: Option<Span>,
}

/// What one job's approval must meet: the strictest of all the rules that have ever applied to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Terms {
    /// Whoever decides has the role `approver:GROUP` for each of these. With none, they have `approver`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub groups: BTreeSet<String>,
    /// How many different actors must approve.
    pub count: u32,
    /// How long the job may wait for a decision.
    #[serde(default, skip_serializing_if = "is_default")]
    pub within: Option<Span>,
    /// How long the job may take to start, once it is approved.
    #[serde(default, skip_serializing_if = "is_default")]
    pub valid_for: Option<Span>,
}

/// What a condition sees.
struct ConditionScope<'a> {
    capability: &'a str,
    inputs: &'a Value,
}

impl Requirement {
    /// The requirement that holds a job to both this one and `other`.
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::NotRequired, only) | (only, Self::NotRequired) => only,
            (Self::Required, Self::Required) => Self::Required,
            (first, second) => {
                let mut rules = first.rules().into_owned();
                for rule in second.rules().iter() {
                    if !rules.contains(rule) {
                        rules.push(rule.clone());
                    }
                }
                Self::Rules(rules)
            }
        }
    }

    /// Its rules. `required` is one rule with no keys.
    pub fn rules(&self) -> Cow<'_, [ApprovalRule]> {
        match self {
            Self::Required => Cow::Owned(vec![ApprovalRule::default()]),
            Self::NotRequired => Cow::Borrowed(&[]),
            Self::Rules(rules) => Cow::Borrowed(rules),
        }
    }

    /// Whether it asks all that `other` does of a job with this capability and these inputs.
    pub fn covers(&self, other: &Self, capability: &str, inputs: &Value) -> bool {
        let Some(asked) = other.terms_for(capability, inputs) else { return true };
        self.terms_for(capability, inputs).is_some_and(|own| own.and(&asked) == own)
    }

    /// The terms for a job of the capability with this name, or `None` if the job needs no approval.
    pub fn terms_for(&self, capability: &str, inputs: &Value) -> Option<Terms> {
        let scope = ConditionScope { capability, inputs };
        let rules = self.rules();
        let applying = rules.iter().filter(|rule| rule.applies(&scope));
        applying.map(ApprovalRule::terms).reduce(|all, next| all.and(&next))
    }

    /// Refuses rules that no job could meet, or that cannot mean what their author meant.
    pub fn check(&self) -> Result<()> {
        let Self::Rules(rules) = self else { return Ok(()) };
        if !(1..=RULES_MAX).contains(&rules.len()) {
            return Err(Error::new(Code::BadInput, format!("a list of approval rules has 1 to {RULES_MAX}"))
                .with_hint("for jobs that need no approval, write `not_required`"));
        }
        rules.iter().try_for_each(ApprovalRule::check)
    }
}

impl ApprovalRule {
    /// A condition that fails must not let a job through, so it counts as true.
    fn applies(&self, scope: &ConditionScope) -> bool {
        self.condition.as_ref().is_none_or(|condition| condition.test(scope).unwrap_or(true))
    }

    fn terms(&self) -> Terms {
        Terms {
            groups: self.group.iter().cloned().collect(),
            count: self.count.map_or(1, NonZeroU32::get),
            within: self.within,
            valid_for: self.valid_for,
        }
    }

    fn check(&self) -> Result<()> {
        let bad = |message: String, hint: &str| Err(Error::new(Code::BadInput, message).with_hint(hint));
        if let Some(condition) = &self.condition {
            condition.check()?;
            if let Some(path) = condition.paths().find(|path| !ConditionScope::ROOTS.contains(&&*path[0])) {
                return bad(
                    format!("an approval's `if` cannot see `{}`", path[0]),
                    "it sees the job's `inputs` and the name of its `capability`, so make the value an input",
                );
            }
        }
        if let Some(group) = &self.group {
            check_name("group's name", group)?;
            if group == "*" || group.contains("${{") || group.starts_with(super::GROUP_APPROVER) {
                return bad(
                    format!("`{group}` cannot be the name of a group"),
                    "write a plain name, such as `sre` for the role `approver:sre`",
                );
            }
        }
        if self.terms().count > COUNT_MAX {
            return bad(format!("an approval's `count` is at most {COUNT_MAX}"), "ask for fewer approvers");
        }
        for (key, span) in [("within", self.within), ("valid_for", self.valid_for)] {
            if span.is_some_and(|span| span.0 < TIME_LIMIT_MIN) {
                return bad(
                    format!("an approval's `{key}` is at least 1ms"),
                    "give a length of time such as 1h, or leave the key out for no limit",
                );
            }
        }
        Ok(())
    }
}

impl Terms {
    /// The terms that satisfy both these and `other`.
    #[must_use]
    pub(super) fn and(&self, other: &Self) -> Self {
        let shorter = |a: Option<Span>, b: Option<Span>| a.into_iter().chain(b).min();
        Self {
            groups: &self.groups | &other.groups,
            count: self.count.max(other.count),
            within: shorter(self.within, other.within),
            valid_for: shorter(self.valid_for, other.valid_for),
        }
    }
}

/// The terms of a plain `required`.
impl Default for Terms {
    fn default() -> Self {
        ApprovalRule::default().terms()
    }
}

impl ConditionScope<'_> {
    const ROOTS: [&'static str; 2] = ["inputs", "capability"];
}

impl Scope for ConditionScope<'_> {
    fn lookup(&self, path: &[String]) -> Option<(usize, Cow<'_, Value>)> {
        match path.first()?.as_str() {
            "inputs" => Some((1, Cow::Borrowed(self.inputs))),
            "capability" => Some((1, Cow::Owned(self.capability.into()))),
            _ => None,
        }
    }
}

/// Such as "2 approvers of sre, within 1day, valid for 1h".
impl fmt::Display for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} approver{}", self.count, if self.count == 1 { "" } else { "s" })?;
        if !self.groups.is_empty() {
            write!(f, " of {}", listed(&self.groups))?;
        }
        if let Some(within) = self.within {
            write!(f, ", within {within}")?;
        }
        if let Some(valid_for) = self.valid_for {
            write!(f, ", valid for {valid_for}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Required => f.write_str("required"),
            Self::NotRequired => f.write_str("not_required"),
            Self::Rules(rules) => {
                let described = rules.iter().map(|rule| match &rule.condition {
                    Some(condition) => format!("if {condition}: {}", rule.terms()),
                    None => rule.terms().to_string(),
                });
                f.write_str(&described.collect::<Vec<_>>().join("; "))
            }
        }
    }
}

impl Serialize for Requirement {
    fn serialize<S: Serializer>(&self, target: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Required | Self::NotRequired => target.collect_str(self),
            Self::Rules(rules) if rules.len() == 1 => rules[0].serialize(target),
            Self::Rules(rules) => rules.serialize(target),
        }
    }
}

// An untagged enum would hide which key of a rule is wrong.
impl<'de> Deserialize<'de> for Requirement {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(RequirementVisitor)
    }
}

struct RequirementVisitor;

impl<'de> de::Visitor<'de> for RequirementVisitor {
    type Value = Requirement;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("`required`, `not_required`, or a rule such as `{group: sre, count: 2}`")
    }

    fn visit_str<E: de::Error>(self, word: &str) -> Result<Requirement, E> {
        match word {
            "required" => Ok(Requirement::Required),
            "not_required" | "none" => Ok(Requirement::NotRequired),
            _ => Err(E::unknown_variant(word, &["required", "none", "not_required"])),
        }
    }

    fn visit_map<A: MapAccess<'de>>(self, keys: A) -> Result<Requirement, A::Error> {
        ApprovalRule::deserialize(MapAccessDeserializer::new(keys)).map(|rule| Requirement::Rules(vec![rule]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, rules: A) -> Result<Requirement, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(rules)).map(Requirement::Rules)
    }
}

impl JsonSchema for Requirement {
    fn schema_name() -> Cow<'static, str> {
        "Requirement".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let rule = generator.subschema_for::<ApprovalRule>();
        json_schema!({
            "description": "Whether a job needs an approval: always, never, or by one rule or several.",
            "anyOf": [
                {"type": "string", "enum": ["required", "not_required"]},
                rule,
                {"type": "array", "items": rule, "minItems": 1, "maxItems": RULES_MAX},
            ],
        })
    }
}

/// YAML reads a key whose value has been deleted as `null`, which must not pass for no limit.
fn given<'de, D: Deserializer<'de>, T: Deserialize<'de>>(source: D) -> Result<Option<T>, D::Error> {
    T::deserialize(source).map(Some)
}
