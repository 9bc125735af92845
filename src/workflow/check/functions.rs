//! The types that CEL's operators and functions take and give.

use std::mem::discriminant;

use cel::common::ast::{CallExpr, Expr as Node, operators};
use cel::common::types::Type as Declared;

use super::infer::Inference;
use super::types::{Others, TEXT, Type};
use crate::error::listed;
use crate::value::expr::{CONVERSION_HINT, ENV, MIXED_NUMBERS_HINT};
use crate::workflow::Severity;
use crate::workflow::findings::fault;

/// For suggestions. The library cannot list what it declares.
const COMMON: &str = "size, has, all, exists, exists_one, map, filter, int, double, string, bool, contains, \
    startsWith, endsWith, matches, split, join, trim, replace, lowerAscii, upperAscii, substring, indexOf, \
    flatten, distinct, sort, orValue, hasValue";

pub(super) fn call(inference: &mut Inference, call: &CallExpr) -> Type {
    // In `math.ceil(x)`, `math` is part of the function's name.
    let qualified = call.target.as_ref().and_then(|target| match &target.expr {
        Node::Ident(space) => {
            Some(format!("{space}.{}", call.func_name)).filter(|name| ENV.function(name).is_some())
        }
        _ => None,
    });
    let target = call.target.as_deref().filter(|_| qualified.is_none());
    let args: Vec<Type> = target.into_iter().chain(&call.args).map(|arg| inference.node(arg)).collect();
    let name = qualified.as_deref().unwrap_or(&call.func_name);
    let symbol = name.trim_matches(['_', '@']);
    match (name, args.as_slice()) {
        (operators::LOGICAL_NOT, [operand]) => {
            inference.expect_bool(operand);
            Type::Bool
        }
        (operators::EQUALS | operators::NOT_EQUALS, [a, b]) => equality(inference, symbol, a, b),
        (operators::IN, [item, Type::List(items)]) => equality(inference, symbol, item, items),
        (operators::IN, [_, Type::Text(_)]) => inference.report(
            Severity::Error,
            symbol,
            fault("`in` takes a list or a map", "write `text.contains(part)`"),
        ),
        (operators::IN, _) => Type::Bool,
        (
            operators::LESS | operators::LESS_EQUALS | operators::GREATER | operators::GREATER_EQUALS,
            [a, b],
        ) => {
            if !may_be_alike(a, b) {
                inference.report(Severity::Error, symbol, mismatch(symbol, &args));
            }
            inference.check_percent(&call.args[0], &call.args[1]);
            inference.check_percent(&call.args[1], &call.args[0]);
            Type::Bool
        }
        (
            operators::ADD
            | operators::SUBSTRACT
            | operators::MULTIPLY
            | operators::DIVIDE
            | operators::MODULO,
            [a, b],
        ) => arithmetic(inference, symbol, a, b),
        (operators::NEGATE, [operand]) => operand.clone(),
        (operators::INDEX, [Type::Optional(owner), _]) => item(owner).optional(),
        (operators::INDEX, [owner, _]) => item(owner),
        (operators::OPT_INDEX, [owner, _]) => item(&owner.clone().unwrapped()).optional(),
        ("orValue", [Type::Optional(inner), fallback]) => Type::any_of([(**inner).clone(), fallback.clone()]),
        ("or", [Type::Optional(_), Type::Optional(_)]) => Type::any_of(args),
        ("value", [Type::Optional(inner)]) => (**inner).clone(),
        ("or" | "orValue" | "value" | "hasValue", [plain, ..])
            if !may_be_alike(plain, &Type::Any.optional()) =>
        {
            let error = fault(
                format!("`{name}` needs an optional, but this is {plain}"),
                "select with `.?`, as in `a.?b.orValue(0)`",
            );
            inference.report(Severity::Error, name, error)
        }
        ("or" | "orValue", _) => Type::Any,
        _ => declared(inference, name, target.is_some(), &args),
    }
}

/// A comparison that can never hold is a slip: the route or the step that it guards would never be taken.
fn equality(inference: &mut Inference, symbol: &str, a: &Type, b: &Type) -> Type {
    match (a, b) {
        (Type::Text(Some(a)), Type::Text(Some(b)))
            if a.len() != b.len() && !a.iter().any(|text| b.contains(text)) =>
        {
            let (typed, known) = if a.len() < b.len() { (&a[0], b) } else { (&b[0], a) };
            let error = fault(
                format!("the value is never \"{typed}\""),
                format!("it is one of {}", listed(known.iter())),
            );
            inference.report(inference.slip, typed, error.suggest(typed, known.iter()));
        }
        (Type::Null, _) | (_, Type::Null) => {}
        _ if !may_be_alike(a, b) => {
            inference.report(inference.slip, symbol, fault(format!("{a} never equals {b}"), CONVERSION_HINT));
        }
        _ => {}
    }
    Type::Bool
}

fn arithmetic(inference: &mut Inference, symbol: &str, a: &Type, b: &Type) -> Type {
    match (a, b) {
        _ if [a, b].iter().any(|side| side.is_unknown() || matches!(side, Type::Union(_))) => Type::Any,
        (Type::Int, Type::Int) => Type::Int,
        (Type::Double, Type::Double) if symbol != "%" => Type::Double,
        (Type::Number, other) | (other, Type::Number) if other.is_number() => {
            let message = format!("`{symbol}` fails here if one side is a whole number and the other is not");
            inference.report(Severity::Warning, symbol, fault(message, MIXED_NUMBERS_HINT))
        }
        (Type::Text(_), Type::Text(_)) if symbol == "+" => TEXT,
        (Type::List(_), Type::List(_)) if symbol == "+" => Type::any_of([a.clone(), b.clone()]),
        _ => inference.report(Severity::Error, symbol, mismatch(symbol, &[a.clone(), b.clone()])),
    }
}

fn mismatch(name: &str, args: &[Type]) -> crate::Error {
    let hint = match args {
        _ if args.iter().any(|arg| matches!(arg, Type::Optional(_))) => "end the optional with `.orValue(…)`",
        [Type::Int, Type::Double] | [Type::Double, Type::Int] => MIXED_NUMBERS_HINT,
        [Type::List(_), other] if other.is_number() => "for a list's length, write `size(x)`",
        _ => CONVERSION_HINT,
    };
    let args: Vec<_> = args.iter().map(Type::to_string).collect();
    let args = if args.is_empty() { "nothing".to_owned() } else { args.join(" and ") };
    fault(format!("`{name}` does not apply to {args}"), hint)
}

fn may_be_alike(a: &Type, b: &Type) -> bool {
    let family = |kind: &Type| match kind {
        Type::Int | Type::Double => discriminant(&Type::Number),
        Type::Object(_) => discriminant(&Type::File),
        other => discriminant(other),
    };
    a.is_unknown()
        || b.is_unknown()
        || a.members().iter().any(|a| b.members().iter().any(|b| family(a) == family(b)))
}

/// The type of an item that is picked by a computed index.
fn item(owner: &Type) -> Type {
    match owner {
        Type::List(item) => (**item).clone(),
        Type::Object(shape) => match &shape.others {
            Others::Allowed(kind) if shape.fields.is_empty() => kind.clone(),
            _ => Type::Any,
        },
        _ => Type::Any,
    }
}

/// Looks the call up among the overloads that the evaluator has.
fn declared(inference: &mut Inference, name: &str, is_method: bool, args: &[Type]) -> Type {
    let Some(function) = ENV.function(name) else {
        if ["always", "success", "failure", "cancelled"].contains(&name) && !inference.is_in_plan() {
            let hint = "move the step to `finally`, where it always runs and its `if` can read `run.state`";
            return inference.report(
                Severity::Error,
                name,
                fault(format!("there is no function `{name}`"), hint),
            );
        }
        let meant = if ["len", "length", "count"].contains(&name) { "size" } else { name };
        let error = fault(format!("there is no function `{name}`"), format!("there are {COMMON}"));
        return inference.report(Severity::Error, name, error.suggest(meant, COMMON.split(", ")));
    };
    let fitting = function.overloads().filter(|overload| {
        overload.is_member_function() == is_method
            && overload.arg_types().len() == args.len()
            && overload.arg_types().zip(args).all(|(declared, arg)| accepts(declared, arg))
    });
    match Type::any_of(fitting.map(|overload| from_declared(overload.result_type()))) {
        Type::Nothing => inference.report(Severity::Error, name, mismatch(name, args)),
        // The checker cannot tell which overload runs. That differs from a type that varies with the value.
        Type::Number | Type::Union(_) => Type::Any,
        result => result,
    }
}

fn accepts(declared: &Declared, arg: &Type) -> bool {
    match (declared.name(), arg) {
        (_, Type::Union(members)) => members.iter().any(|one| accepts(declared, one)),
        ("bytes" | "uint", _) | ("int", Type::Double) | ("double", Type::Int) => arg.is_unknown(),
        ("map", _) => may_be_alike(&Type::File, arg),
        _ => may_be_alike(&from_declared(declared), arg),
    }
}

fn from_declared(declared: &Declared) -> Type {
    match declared.name() {
        "bool" => Type::Bool,
        "int" => Type::Int,
        "double" => Type::Double,
        "string" => TEXT,
        "list" => Type::list(declared.parameters().next().map_or(Type::Any, from_declared)),
        "optional_type" => Type::Any.optional(),
        _ => Type::Any,
    }
}
