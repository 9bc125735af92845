//! Evaluating a tree, and explaining why that failed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

use cel::common::types::{CelList, CelMap, DYN_TYPE};
use cel::common::value::CowVal;
use cel::{Context, Env, ExecutionError, RuntimeOptions, extensions, objects::OptionalValue};
use serde_json::{Number, Value};

use super::Scope;
use super::bind::{Bindings, follow};
use super::tree::{IN_ORDER, SyntaxTree, WEIGHED};
use crate::value::VALUE_BYTES_MAX;
use crate::{Code, Error, Result};

/// The turns of all the loops in one evaluation.
const ITERATIONS_MAX: u64 = 1_000_000;
const RANGE_MAX: usize = 100_000;
pub(crate) const CONVERSION_HINT: &str = "CEL converts nothing by itself: use int(x), double(x) or string(x)";
pub(crate) const MIXED_NUMBERS_HINT: &str = "CEL does no arithmetic between an int and a double, and a whole number is an int: write `double(x) / 100.0`";

pub(crate) static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    env.set_options(RuntimeOptions::default().with_max_iterations(ITERATIONS_MAX));
    env.add_extension(extensions::strings)
        .and_then(|()| env.add_extension(extensions::math))
        .and_then(|()| env.add_library(extensions::Lists::default().with_max_range_size(RANGE_MAX)))
        .and_then(|()| env.add_overload(IN_ORDER, IN_ORDER, vec![DYN_TYPE], in_order))
        .expect("the libraries declare different functions");
    Arc::new(env)
});

/// The tree's value, or `None` for an empty optional.
pub(super) fn evaluate(tree: &SyntaxTree, scope: &dyn Scope) -> Result<Option<Value>> {
    if let (true, [mention]) = (tree.is_path, tree.mentions.as_slice())
        && let Some((known, value)) = scope.lookup(&mention.path)
        && let (reached, value) = follow(&value, &mention.path, known)
        && reached == mention.path.len()
    {
        return Ok(Some(value.clone()));
    }
    let mut bindings = Bindings::default();
    tree.mentions.iter().for_each(|mention| bindings.add(mention, scope));
    let built_bytes = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&built_bytes);
    let is_spent = || built_bytes.load(Relaxed) > VALUE_BYTES_MAX;
    let mut context = Context::with_env(Arc::clone(&ENV));
    context.set_interrupt(&is_spent);
    let count = move |value: cel::Value| {
        let added = weight(&value);
        let is_within = counter.fetch_add(added, Relaxed) + added <= VALUE_BYTES_MAX;
        if is_within { Ok(value) } else { Err(ExecutionError::Interrupted) }
    };
    context.add_function(WEIGHED, count).expect("no library declares that name");
    bindings.take_variables().for_each(|(name, value)| context.add_variable_from_value(name, value));
    let value = to_json(&context.resolve(&tree.root).map_err(|cause| explain(&cause, &bindings))?)?;
    value.iter().try_for_each(crate::value::check)?;
    Ok(value)
}

fn in_order<'b, 'v>(mut args: Vec<CowVal<'b, 'v>>) -> Result<CowVal<'b, 'v>, ExecutionError> {
    let range = args.pop().ok_or(ExecutionError::MissingArgumentOrTarget)?;
    let Some(map) = range.downcast_ref::<CelMap>() else { return Ok(range) };
    let mut keys: Vec<_> = map.keys().collect();
    keys.sort();
    Ok(CowVal::owned(CelList::from(keys.iter().map(|key| key.inner().clone_as_boxed()).collect::<Vec<_>>())))
}

/// About the bytes that a value takes in memory.
fn weight(value: &cel::Value) -> usize {
    size_of::<cel::Value>()
        + match value {
            cel::Value::String(text) => text.len(),
            cel::Value::Bytes(bytes) => bytes.len(),
            cel::Value::List(items) => items.iter().map(weight).sum(),
            cel::Value::Map(map) => map.map.values().map(weight).sum(),
            other => <&OptionalValue>::try_from(other).ok().and_then(OptionalValue::value).map_or(0, weight),
        }
}

fn to_json(value: &cel::Value) -> Result<Option<Value>> {
    let not_json = |what: &str| failure(format!("the result holds {what}, which JSON cannot"));
    Ok(Some(match value {
        cel::Value::Null => Value::Null,
        cel::Value::Bool(truth) => (*truth).into(),
        cel::Value::Int(number) => (*number).into(),
        cel::Value::UInt(number) => (*number).into(),
        cel::Value::Float(number) => {
            Number::from_f64(*number).ok_or_else(|| not_json("infinity or NaN"))?.into()
        }
        cel::Value::String(text) => text.as_str().into(),
        cel::Value::List(items) => {
            items.iter().filter_map(|item| to_json(item).transpose()).collect::<Result<_>>()?
        }
        cel::Value::Map(map) => {
            let field = |(key, field): (&cel::objects::Key, _)| {
                to_json(field).map(|field| Some((key.to_string(), field?))).transpose()
            };
            map.map.iter().filter_map(field).collect::<Result<_>>()?
        }
        other => {
            let optional = <&OptionalValue>::try_from(other).map_err(|_| not_json("bytes or a type"))?;
            return optional.value().map_or(Ok(None), to_json);
        }
    }))
}

fn explain(cause: &ExecutionError, bindings: &Bindings) -> Error {
    let mismatch = |what: String, types: &[String]| {
        let has = |name: &str| types.iter().any(|found| found == name);
        let hint = match has("int") && (has("double") || has("float")) {
            true => MIXED_NUMBERS_HINT,
            false => CONVERSION_HINT,
        };
        failure(format!("{what} does not apply to {}", types.join(" and ").replace("float", "double")))
            .with_hint(hint)
    };
    let types = |a: &cel::Value, b: &cel::Value| [a.type_of().to_string(), b.type_of().to_string()];
    match cause {
        ExecutionError::NoSuchKey(key) => {
            let missing = bindings.missing.iter().find(|(path, _)| path.last() == Some(key));
            let name = missing.map_or_else(|| key.to_string(), |(path, _)| path.join("."));
            failure(format!("there is no `{name}`")).with_hint(match missing {
                Some((_, Some(similar))) => format!("did you mean `{similar}`?"),
                _ => format!("if it may be absent, test it with has(), or write `.?{key}.orValue(…)`"),
            })
        }
        ExecutionError::UndeclaredReference(name) => failure(format!("`{name}` is not defined here")),
        ExecutionError::NoSuchOverload(call) => {
            mismatch(format!("`{}`", call.function().trim_matches(['_', '@'])), call.argument_types())
        }
        ExecutionError::UnsupportedBinaryOperator(name, a, b) => mismatch(format!("`{name}`"), &types(a, b)),
        ExecutionError::ValuesNotComparable(a, b) => mismatch("a comparison".into(), &types(a, b)),
        ExecutionError::IterationBudgetExceeded { limit } => {
            Error::new(Code::TooLarge, format!("its loops take more than {limit} turns"))
                .with_hint("compute it in a step")
        }
        ExecutionError::Interrupted => {
            Error::new(Code::TooLarge, format!("it builds more than {} MiB", VALUE_BYTES_MAX >> 20))
                .with_hint("compute it in a step")
        }
        // The CEL library's other messages may quote whole values.
        other => failure(other.to_string().chars().take(200).collect()),
    }
}

fn failure(message: String) -> Error {
    Error::new(Code::ExpressionFailed, message)
}
