//! Whether what one step produces fits what the next one declares.

use std::mem::discriminant;

use super::types::{FieldPresence, Others, Shape, Type};
use crate::Error;
use crate::error::listed;
use crate::workflow::findings::fault;

/// Bounds one comparison. What it leaves unseen is checked at the hand-off.
const COMPARISONS_MAX: usize = 10_000;

/// Why a value does not fit, from the least certain to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mismatch {
    /// Some values of the type do not.
    Sometimes,
    /// The value may be absent or null where it is required.
    Optional,
    Always,
}

type FitResult = Option<(Mismatch, Error)>;

/// The worst way in which `found` fails to be a `wanted`, for the value called `name`.
pub(super) fn mismatch(name: &str, found: &Type, wanted: &Type) -> FitResult {
    TypeComparison { left: COMPARISONS_MAX }.compare(name, found, wanted)
}

struct TypeComparison {
    left: usize,
}

impl TypeComparison {
    fn compare(&mut self, name: &str, found: &Type, wanted: &Type) -> FitResult {
        self.left = self.left.checked_sub(1)?;
        let wrong = |mismatch| {
            Some((
                mismatch,
                fault(format!("`{name}` must be {wanted}, but is {found}"), conversion(found, wanted)),
            ))
        };
        match (found, wanted) {
            _ if found.is_unknown() || wanted.is_unknown() => None,
            (Type::Optional(inner), _) => self.compare(name, inner, wanted),
            (Type::Union(members), _) => {
                let verdicts: Vec<_> = members.iter().map(|one| self.compare(name, one, wanted)).collect();
                let refuses_null =
                    members.iter().zip(&verdicts).any(|(one, v)| matches!(one, Type::Null) && v.is_some());
                let hint = "give it a fallback, as in `x == null ? … : x`, or allow null here";
                match verdicts.into_iter().min_by_key(rank).flatten() {
                    None if refuses_null => Some((
                        Mismatch::Optional,
                        fault(format!("`{name}` may be null, but must be {wanted}"), hint),
                    )),
                    best => best,
                }
            }
            (_, Type::Union(members)) => {
                let alike = members.iter().any(|one| discriminant(one) == discriminant(found));
                let candidates =
                    members.iter().filter(|one| !alike || discriminant(*one) == discriminant(found));
                let best = candidates.map(|one| self.compare(name, found, one)).min_by_key(rank).flatten();
                if alike || rank(&best) < Some(Mismatch::Always) { best } else { wrong(Mismatch::Always) }
            }
            (Type::Text(Some(given)), Type::Text(Some(allowed))) => texts(name, given, allowed),
            (Type::Int | Type::Double, Type::Number) | (Type::Int | Type::Number, Type::Double) => None,
            (Type::Number | Type::Double, Type::Int) => wrong(Mismatch::Sometimes),
            (Type::List(item), Type::List(wanted)) => self.compare(&format!("{name}[]"), item, wanted),
            (Type::Object(shape), Type::Object(wanted)) => self.objects(name, shape, wanted),
            (Type::File, Type::Object(_)) => None,
            (Type::Object(shape), Type::File) if shape.field("sha256").is_some() => None,
            _ if discriminant(found) == discriminant(wanted) => None,
            _ => wrong(Mismatch::Always),
        }
    }

    fn objects(&mut self, name: &str, found: &Shape, wanted: &Shape) -> FitResult {
        let mut verdicts = Vec::new();
        for (key, (wanted, need)) in &wanted.fields {
            let name = format!("{name}.{key}");
            let is_required = *need == FieldPresence::Required;
            match found.fields.get(key) {
                Some((found, presence)) => {
                    verdicts.push(self.compare(&name, found, wanted));
                    verdicts
                        .push((is_required && *presence == FieldPresence::Optional).then(|| optional(&name)));
                }
                None if is_required && found.field(key).is_none() => {
                    let hint = format!("supply it; the value has {}", listed(found.fields.keys()));
                    verdicts.push(Some((
                        Mismatch::Always,
                        fault(format!("`{name}` is required, but not supplied"), hint),
                    )));
                }
                None => {}
            }
        }
        let extra = found.fields.iter().filter(|(key, _)| !wanted.fields.contains_key(*key));
        for (key, (found, presence)) in extra {
            let name = format!("{name}.{key}");
            verdicts.push(match &wanted.others {
                Others::Allowed(wanted) => self.compare(&name, found, wanted),
                Others::Forbidden if *presence == FieldPresence::Required => {
                    let error = fault(format!("`{name}` is not allowed"), "leave it out, or declare it");
                    Some((Mismatch::Always, error.suggest(key, wanted.fields.keys())))
                }
                Others::Forbidden | Others::Undeclared => None,
            });
        }
        verdicts.into_iter().max_by_key(rank).flatten()
    }
}

pub(super) fn optional(name: &str) -> (Mismatch, Error) {
    let hint = "give it a fallback with `.orValue(…)` or a `default`, or require it of its producer";
    (Mismatch::Optional, fault(format!("`{name}` is required, but the value for it may be absent"), hint))
}

fn rank(verdict: &FitResult) -> Option<Mismatch> {
    verdict.as_ref().map(|(mismatch, _)| *mismatch)
}

fn texts(name: &str, given: &[String], allowed: &[String]) -> FitResult {
    let stray = given.iter().find(|text| !allowed.contains(text))?;
    let mismatch =
        if given.iter().any(|text| allowed.contains(text)) { Mismatch::Sometimes } else { Mismatch::Always };
    let error = fault(format!("`{name}` cannot be \"{stray}\""), format!("it is one of {}", listed(allowed)));
    Some((mismatch, error.suggest(stray, allowed)))
}

fn conversion(found: &Type, wanted: &Type) -> &'static str {
    match (found, wanted) {
        (Type::List(_), _) => "pick one item, or use `for_each`",
        (_, Type::File) => {
            "pass `${{ steps.STEP.files.NAME }}`, a workflow input of `type: file`, or a fixed path"
        }
        (_, Type::List(_)) => "put it in a list, or change the declared type",
        (Type::File, _) => "declare the input as `type: file`",
        (Type::Object(_), _) => "pass one of its fields, or change the declared type",
        (_, Type::Text(_)) => "convert it with `string(…)`, or change the declared type",
        (_, Type::Int) => "convert it with `int(…)`, or change the declared type",
        (_, Type::Number) => "convert it with `double(…)`, or change the declared type",
        _ => "pass another value, or change the declared type",
    }
}
