//! Random scripts. A step is a wish, which becomes a command once the state that it meets is known.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};

use super::model::Policy;

pub const LAYERS: &[&str] = &["materializer", "dispatcher", "launcher", "runner"];
pub const ACTORS: &[&str] = &["aiko", "ben", "cy"];
pub const SECTIONS: &[&str] = &["inputs", "dispatch", "launch"];
/// Few, so that places collide: a key that reads like an index, and one that needs escaping.
const KEYS: &[&str] = &["a", "0", "b/~"];
pub const SEGMENTS: &[&str] = &["a", "0", "b~1~0"];

#[derive(Clone, Debug)]
pub enum Step {
    Commit {
        actor: &'static str,
        wishes: Vec<Wish>,
    },
    /// Sends an earlier command again, at the current revision and perhaps with another reason.
    Retry {
        earlier: Index,
        is_altered: bool,
    },
    SetPolicy(Policy),
    /// This many changes to one of the two long jobs, in one commit.
    Burst {
        job: &'static str,
        count: u64,
    },
    MoveClock {
        seconds: i64,
    },
    SwapHandles,
    Reopen,
    DeleteIndex,
}

#[derive(Clone, Debug)]
pub struct Wish {
    /// One of the newest open jobs or, if `is_any_job`, any job or none.
    pub job: Index,
    pub is_any_job: bool,
    pub verb: Verb,
    /// How far behind the current revision the sender is.
    pub lag: i64,
    /// Without one, the layer that has the best chance.
    pub layer: Option<&'static str>,
    pub key: Option<&'static str>,
    pub reason: &'static str,
}

#[derive(Clone, Debug)]
pub enum Verb {
    /// With `is_careful`, it leaves out the sections that it may not write.
    Create {
        capability: &'static str,
        sections: Vec<Option<Value>>,
        is_careful: bool,
    },
    Patch {
        operations: Vec<Operation>,
        as_whole: bool,
    },
    Merge {
        section: &'static str,
        value: Value,
    },
    SetCapability(&'static str),
    SetNeeds(Option<Index>),
    /// Puts back the contract as it was one revision ago.
    Undo,
    /// Sends the contract as it is, with each `1` written `1.0`.
    Respell,
    /// Whichever step of the lifecycle is next.
    Advance,
    Approve {
        overrule: bool,
    },
    Reject,
    Revoke,
    Expire,
    Queue,
    Start,
    Finish {
        fails: bool,
    },
    Cancel,
}

/// An RFC 6902 operation, on places picked from the contract that it meets.
#[derive(Clone, Debug)]
pub struct Operation {
    pub op: &'static str,
    pub place: Index,
    pub beneath: &'static str,
    pub from: Index,
    pub value: Value,
}

/// A short history, dense in rules.
pub fn short() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![40 => commit(), 3 => retry(), 1 => set_policy(), 4 => move_clock(), 1 => upset()];
    (set_policy(), vec(step, 1..120)).prop_map(|(policy, steps)| [vec![policy], steps].concat())
}

/// A history long enough to fill several chunks and blocks, and to be indexed several times.
pub fn long() -> impl Strategy<Value = Vec<Step>> {
    let burst =
        (select(&["long-1", "long-2"][..]), 20..70u64).prop_map(|(job, count)| Step::Burst { job, count });
    let step = prop_oneof![8 => commit(), 1 => retry(), 1 => set_policy(), 3 => move_clock(), 3 => upset()];
    vec((burst, vec(step, 0..8)), 24..28).prop_map(|rounds| {
        rounds.into_iter().flat_map(|(burst, steps)| [vec![burst], steps].concat()).collect()
    })
}

fn upset() -> impl Strategy<Value = Step> {
    prop_oneof![3 => Just(Step::SwapHandles), 3 => Just(Step::Reopen), 1 => Just(Step::DeleteIndex)]
}

fn move_clock() -> impl Strategy<Value = Step> {
    prop_oneof![8 => -3..6i64, 1 => -100..100i64].prop_map(|seconds| Step::MoveClock { seconds })
}

fn retry() -> impl Strategy<Value = Step> {
    (any::<Index>(), prop::bool::weighted(0.3))
        .prop_map(|(earlier, is_altered)| Step::Retry { earlier, is_altered })
}

fn commit() -> impl Strategy<Value = Step> {
    let wishes = prop_oneof![6 => vec(wish(), 1), 1 => vec(wish(), 2..4)];
    (select(ACTORS), wishes).prop_map(|(actor, wishes)| Step::Commit { actor, wishes })
}

fn wish() -> impl Strategy<Value = Wish> {
    let lag = prop_oneof![20 => Just(0), 4 => 1..3i64, 1 => Just(-1)];
    let layer = prop::option::weighted(0.12, select([LAYERS, &["nobody"]].concat()));
    let key = prop::option::weighted(0.15, select(&["k1", "k2", "k3"][..]));
    let reason = prop_oneof![60 => select(&["because", "just so"][..]), 1 => Just(" \t")];
    (any::<Index>(), prop::bool::weighted(0.12), verb(), lag, layer, key, reason).prop_map(
        |(job, is_any_job, verb, lag, layer, key, reason)| Wish {
            job,
            is_any_job,
            verb,
            lag,
            layer,
            key,
            reason,
        },
    )
}

fn verb() -> impl Strategy<Value = Verb> {
    let capability = || select(&["label", "gated", "open", "pair", "tiered"][..]);
    let sections = vec(prop::option::weighted(0.8, section()), SECTIONS.len());
    let rare = prop_oneof![
        3 => any::<bool>().prop_map(|overrule| Verb::Approve { overrule }),
        2 => any::<bool>().prop_map(|fails| Verb::Finish { fails }),
        12 => select(vec![Verb::Reject, Verb::Revoke, Verb::Queue, Verb::Start, Verb::Expire]),
        1 => Just(Verb::Cancel),
    ];
    prop_oneof![
        4 => (capability(), sections, prop::bool::weighted(0.7))
            .prop_map(|(capability, sections, is_careful)| Verb::Create { capability, sections, is_careful }),
        18 => (prop_oneof![3 => vec(operation(), 1), 1 => vec(operation(), 2)], any::<bool>())
            .prop_map(|(operations, as_whole)| Verb::Patch { operations, as_whole }),
        4 => (select(SECTIONS), section()).prop_map(|(section, value)| Verb::Merge { section, value }),
        2 => capability().prop_map(Verb::SetCapability),
        2 => any::<Option<Index>>().prop_map(Verb::SetNeeds),
        4 => select(vec![Verb::Undo, Verb::Respell]),
        20 => Just(Verb::Advance),
        10 => rare,
    ]
}

fn operation() -> impl Strategy<Value = Operation> {
    let op = select(&["add", "add", "add", "replace", "remove", "move", "copy"][..]);
    let beneath = select([SEGMENTS, &["", "", "-"]].concat());
    (op, any::<Index>(), beneath, any::<Index>(), value())
        .prop_map(|(op, place, beneath, from, value)| Operation { op, place, beneath, from, value })
}

fn section() -> impl Strategy<Value = Value> {
    prop_oneof![5 => object(value()), 1 => value()]
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = select(vec![json!(null), json!({}), json!([]), json!(1), json!(1.0), json!(2), json!("1")]);
    leaf.prop_recursive(2, 6, 3, |inner| {
        prop_oneof![vec(inner.clone(), 1..4).prop_map(Value::from), object(inner)]
    })
}

fn object(inner: impl Strategy<Value = Value>) -> impl Strategy<Value = Value> {
    btree_map(select(KEYS), inner, 0..3).prop_map(|fields| json!(fields))
}

fn set_policy() -> impl Strategy<Value = Step> {
    let pattern = (select(SECTIONS), vec(select([SEGMENTS, &["*"]].concat()), 0..3))
        .prop_map(|(section, rest)| [vec!["", section], rest].concat().join("/"));
    let field = || {
        (select(LAYERS), any::<bool>())
            .prop_map(|(owner, covered)| json!({"owner": owner, "approval": covered}))
    };
    let sections = vec(prop::option::weighted(0.75, field()), SECTIONS.len());
    let defaults = vec![json!("required"), json!("not_required"), json!({"count": 2, "within": "6s"})];
    let approval = (select(defaults), select(vec![&[][..], &ACTORS[1..]]), any::<bool>());
    let own = (btree_map(pattern, field(), 0..7), sections, vec(select(LAYERS), 5), approval).prop_map(
        |(mut fields, sections, steps, (default, approvers, separate))| {
            let sections = SECTIONS.iter().zip(sections);
            fields.extend(sections.filter_map(|(name, field)| Some((format!("/{name}"), field?))));
            fields.extend(["/capability", "/needs"].map(|path| (path.into(), json!({"owner": steps[0], "approval": true}))));
            let mut approval = json!({"default": default, "separate": separate});
            if !approvers.is_empty() {
                approval["approvers"] = json!(approvers);
            }
            Policy(json!({
                "fields": fields,
                "transitions": {"create": steps[0], "queue": steps[1], "start": steps[2], "finish": steps[3], "cancel": steps[4]},
                "approval": approval,
            }))
        },
    );
    prop_oneof![4 => own, 1 => Just(Policy::standard())].prop_map(Step::SetPolicy)
}
