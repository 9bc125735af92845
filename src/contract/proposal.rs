//! A contract as a command would leave it.
//!
//! A layer changes its own section, and the others may be large. So only the top-level fields that an edit
//! can reach are copied and compared, and the rest are read where they are.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::Policy;
use crate::value::{self, Difference, Edit, pointer};
use crate::{Code, Error, Result};

/// A long key is repeated in the pointer of every leaf beneath it, so a contract's size does not bound these.
const POINTERS_BYTES_MAX: usize = 256 << 20;

pub(super) struct Proposal<'c> {
    /// The fields that the edit can reach, as it leaves them.
    pub edited: Value,
    /// Absent if `edited` is the whole contract.
    rest: Option<Rest<'c>>,
}

/// The contract before the edit, and the sorted names of the fields that the edit can reach.
type Rest<'c> = (&'c Map<String, Value>, Vec<Cow<'c, str>>);

impl<'c> Proposal<'c> {
    pub fn whole(contract: Value) -> Self {
        Self { edited: contract, rest: None }
    }

    pub fn new(before: &'c Value, edit: &'c Edit, policy: &Policy) -> Result<Self> {
        // A policy's schema takes the contract as one value.
        let rest = before.as_object().zip(edit.reach()).filter(|_| policy.schema.is_none());
        let edited = match &rest {
            Some((fields, reach)) => {
                let reached = reach.iter().filter_map(|name| fields.get_key_value(&**name));
                let mut copy = Map::new();
                copy.extend(reached.map(|(name, field)| (name.clone(), field.clone())));
                edit.apply_to(copy.into())?
            }
            None => edit.apply(before)?,
        };
        if !edited.is_object() {
            return Err(Error::new(Code::BadInput, "a contract is a JSON object"));
        }
        Ok(Self { edited, rest })
    }

    /// Whether the top-level field of this name may have changed.
    pub fn reaches(&self, name: &str) -> bool {
        self.rest.as_ref().is_none_or(|(_, reach)| match &reach[..] {
            // Nearly every edit stays in one section, and comparing lengths first rules out most names cheaply.
            [only] => only == name,
            several => several.binary_search_by(|other| (**other).cmp(name)).is_ok(),
        })
    }

    /// Whether the value at a pointer may have changed.
    pub fn may_change(&self, place: &str) -> bool {
        pointer::first(place).is_none_or(|name| self.reaches(&name))
    }

    /// The top-level field of this name.
    pub fn field(&self, name: &str) -> Option<&Value> {
        match &self.rest {
            Some((before, _)) if !self.reaches(name) => before.get(name),
            _ => self.edited.get(name),
        }
    }

    /// The value at a pointer other than the root's.
    pub fn get(&self, place: &str) -> Option<&Value> {
        let (name, within) = pointer::split_first(place)?;
        pointer::get(self.field(&name)?, within)
    }

    /// Refuses a contract that is too large or too deep, or whose leaves are too costly to name.
    pub fn check_limits(&self) -> Result<()> {
        let weight = value::check_fields(self.fields())?;
        // A contract has fewer leaves than bytes, and no pointer is longer than the contract.
        if weight > POINTERS_BYTES_MAX.isqrt() && pointer_bytes(self.fields(), 0) > POINTERS_BYTES_MAX {
            let message = format!(
                "the pointers of the contract's fields come to over {} MiB",
                POINTERS_BYTES_MAX >> 20
            );
            return Err(Error::new(Code::TooLarge, message));
        }
        Ok(())
    }

    /// Every top-level field, in no order.
    fn fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        let before = self.rest.iter().flat_map(|(before, _)| *before);
        before.filter(|(name, _)| !self.reaches(name)).chain(self.edited.as_object().into_iter().flatten())
    }

    /// How it differs from the contract that it was made from.
    pub fn difference(&self, before: &Value) -> Difference {
        match &self.rest {
            Some((_, reach)) => value::diff_fields(before, &self.edited, reach.iter().map(|name| &**name)),
            None => value::diff(before, &self.edited),
        }
    }
}

/// The length of the pointers of all the leaves in an object whose own pointer has `prefix` bytes.
fn pointer_bytes<'v>(fields: impl Iterator<Item = (&'v String, &'v Value)>, prefix: usize) -> usize {
    fn beneath(value: &Value, prefix: usize) -> usize {
        prefix.max(match value {
            Value::Object(fields) => pointer_bytes(fields.iter(), prefix),
            Value::Array(items) => {
                let digits = items.len().checked_ilog10().unwrap_or(0) as usize + 1;
                items.iter().map(|item| beneath(item, prefix + 1 + digits)).sum()
            }
            _ => 0,
        })
    }
    fields.map(|(key, field)| beneath(field, prefix + 1 + key.len())).sum()
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn object(field: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
        btree_map("a|b|0|a/b|", field, 0..4).prop_map(|fields| fields.into_iter().collect())
    }

    fn value() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![Just(Value::Null), (0..3).prop_map(Value::from)];
        leaf.prop_recursive(2, 8, 3, |inner| {
            prop_oneof![vec(inner.clone(), 0..3).prop_map(Value::from), object(inner)]
        })
    }

    fn edit() -> impl Strategy<Value = Edit> {
        const PATH: &str = "(/(a|b|0|a~1b|-|)){0,2}";
        let step = ("add|remove|replace|move|copy|test", PATH, PATH, value()).prop_map(
            |(op, path, from, value)| json!({"op": op, "path": path, "from": from, "value": value}),
        );
        prop_oneof![
            vec(step, 0..3).prop_map(|steps| Edit::Patch(steps.into())),
            value().prop_map(Edit::Merge),
            (vec((PATH, value()), 0..3), vec(PATH, 0..2))
                .prop_map(|(set, unset)| Edit::Fields { set, unset }),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(3000))]
        #[test]
        fn it_is_what_editing_a_whole_copy_gives(before in object(value()), edit in edit()) {
            match (Proposal::new(&before, &edit, &Policy::default()), edit.apply(&before)) {
                (Ok(proposal), Ok(whole)) => {
                    let fields = proposal.fields().map(|(name, field)| (name.clone(), field.clone()));
                    prop_assert_eq!(&fields.collect::<Value>(), &whole);
                    prop_assert_eq!(proposal.difference(&before), value::diff(&before, &whole));
                    for place in ["/a", "/b/0", "/a~1b/a", "/", "/-"] {
                        prop_assert_eq!(proposal.get(place), whole.pointer(place));
                    }
                }
                (Err(refusal), Err(expected)) => prop_assert_eq!(refusal.message(), expected.message()),
                (Err(_), Ok(whole)) => prop_assert!(!whole.is_object()),
                (Ok(_), Err(expected)) => prop_assert!(false, "it should be refused: {expected}"),
            }
        }
    }
}
