//! Parsing an expression, and finding what it reads.

use cel::common::ast::{CallExpr, EntryExpr, Expr as Node, IdedExpr, LiteralValue, operators};
use cel::parser::PrattParser;

use crate::{Code, Error, Result};

const SOURCE_BYTES_MAX: usize = 16 << 10;
/// Bounds the stack while the tree's depth is still unknown.
const NODES_MAX: usize = 4000;
/// Evaluation recurses once for each level, and must fit a 2 MiB stack even when unoptimised.
const DEPTH_MAX: u16 = 32;
/// Wraps what a loop ranges over, because the library would visit a map's keys in a random order.
pub(crate) const IN_ORDER: &str = "@in_order";

/// Wraps what could multiply a value's size, so that evaluation can count it against a budget.
pub(crate) const WEIGHED: &str = "@weighed";

pub(crate) struct SyntaxTree {
    pub(crate) root: IdedExpr,
    pub(super) mentions: Vec<Mention>,
    /// Whether the expression is its one mention and nothing else.
    pub(super) is_path: bool,
}

pub(super) struct Mention {
    pub(super) path: Vec<String>,
    /// The root name that indexes the value at `path`, as in `inputs.pages[index]`.
    pub(super) indexed_by: Option<String>,
}

impl SyntaxTree {
    pub(super) fn parse(source: &str) -> Result<Self> {
        let too_large = |what: String| {
            Error::new(Code::TooLarge, format!("the expression is {what}")).with_hint("compute it in a step")
        };
        if source.len() > SOURCE_BYTES_MAX {
            return Err(too_large(format!("over {} KiB", SOURCE_BYTES_MAX >> 10)));
        }
        let parser = PrattParser::new()
            .enable_optional_syntax(true)
            .max_recursion_depth(DEPTH_MAX)
            .max_expression_node_count(NODES_MAX);
        let mut root = parser.parse(source).map_err(|cause| {
            let fault =
                cause.errors.first().map_or("", |first| first.msg.trim_start_matches("Syntax error: "));
            let error = Error::new(Code::BadExpression, format!("`{source}` is not valid CEL: {fault}"));
            if source.contains("${{") {
                error.with_hint("this is an expression already: leave out `${{` and `}}`")
            } else {
                error
            }
        })?;
        if !prepare(&mut root, 0, false) {
            return Err(too_large(format!("nested more than {DEPTH_MAX} deep")));
        }
        let mut mentions = Vec::new();
        collect(&root, &mut Vec::new(), &mut mentions);
        Ok(Self { is_path: is_plain_path(&root), root, mentions })
    }
}

/// The operand and the key of `a.b`, `a.?b`, `a["b"]`, `a[?"b"]` or `has(a.b)`.
pub(crate) fn selection(node: &IdedExpr) -> Option<(&IdedExpr, &str)> {
    match &node.expr {
        Node::Select(select) => Some((&select.operand, &select.field)),
        _ => indexing(node).and_then(|(operand, key)| Some((operand, text_of(key)?))),
    }
}

/// The JSON Pointer for a chain of selections and constant indexes.
pub(super) fn pointer_of(node: &IdedExpr) -> Option<String> {
    let (mut path, key) = match (&node.expr, indexing(node)) {
        (Node::Ident(name), _) => (String::new(), name.clone()),
        (Node::Select(select), _) if select.test => return None,
        (_, Some((list, IdedExpr { expr: Node::Literal(LiteralValue::Int(index)), .. }))) => {
            (pointer_of(list)?, index.inner().to_string())
        }
        _ => {
            let (operand, key) = selection(node)?;
            (pointer_of(operand)?, key.to_owned())
        }
    };
    Some(crate::value::pointer::descend(&mut path, &key, |path| path.clone()))
}

/// The root name and keys of a chain of selections.
pub(crate) fn path_of(node: &IdedExpr) -> Option<Vec<&str>> {
    if let Node::Ident(name) = &node.expr {
        return Some(vec![name]);
    }
    let (operand, key) = selection(node)?;
    let mut path = path_of(operand)?;
    path.push(key);
    Some(path)
}

/// The paths that a part of an expression reads.
pub(crate) fn paths_in(node: &IdedExpr) -> impl Iterator<Item = Vec<String>> + use<> {
    let mut found = Vec::new();
    collect(node, &mut Vec::new(), &mut found);
    found.into_iter().map(|mention| mention.path)
}

pub(crate) fn text_of(node: &IdedExpr) -> Option<&str> {
    match &node.expr {
        Node::Literal(LiteralValue::String(text)) => Some(text.inner()),
        _ => None,
    }
}

fn indexing(node: &IdedExpr) -> Option<(&IdedExpr, &IdedExpr)> {
    let Node::Call(call) = &node.expr else { return None };
    match (call.func_name.as_str(), call.args.as_slice()) {
        (operators::INDEX | operators::OPT_INDEX | operators::OPT_SELECT, [operand, key]) => {
            Some((operand, key))
        }
        _ => None,
    }
}

fn is_plain_path(node: &IdedExpr) -> bool {
    match &node.expr {
        Node::Select(select) => !select.test && is_plain_path(&select.operand),
        other => matches!(other, Node::Ident(_)),
    }
}

/// Orders every loop, and weighs what grows. Returns false if the tree is too deep.
fn prepare(node: &mut IdedExpr, depth: u16, is_in_loop: bool) -> bool {
    let inner = |child: &mut IdedExpr| prepare(child, depth + 1, is_in_loop);
    let weighed = |child: &mut IdedExpr| wrap(child, WEIGHED, depth + 1, is_in_loop);
    match &mut node.expr {
        _ if depth > DEPTH_MAX => false,
        Node::Call(call) if ["range", "replace"].contains(&call.func_name.as_str()) => {
            let mut operands = call.target.as_deref_mut().into_iter().chain(&mut call.args);
            let fits = operands.all(|child| prepare(child, depth + 2, is_in_loop));
            call_on(node, WEIGHED);
            fits
        }
        Node::Call(call) => call.target.as_deref_mut().into_iter().chain(&mut call.args).all(inner),
        Node::Comprehension(each) => {
            wrap(&mut each.iter_range, IN_ORDER, depth + 1, is_in_loop)
                && prepare(&mut each.loop_step, depth + 1, true)
        }
        // `map` and `filter` gather their results through a list of one.
        Node::List(list) if is_in_loop => list.elements.iter_mut().all(weighed),
        Node::List(list) => list.elements.iter_mut().all(inner),
        Node::Map(cel::common::ast::MapExpr { entries })
        | Node::Struct(cel::common::ast::StructExpr { entries, .. }) => {
            entries.iter_mut().all(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => inner(&mut entry.key) && inner(&mut entry.value),
                EntryExpr::StructField(field) => inner(&mut field.value),
            })
        }
        Node::Select(select) => inner(&mut select.operand),
        Node::Ident(_) | Node::Literal(_) | Node::Unspecified => true,
    }
}

/// Prepares `node`, and makes it the argument of `function`.
fn wrap(node: &mut IdedExpr, function: &str, depth: u16, is_in_loop: bool) -> bool {
    let fits = prepare(node, depth + 1, is_in_loop);
    call_on(node, function);
    fits
}

fn call_on(node: &mut IdedExpr, function: &str) {
    let args = vec![std::mem::take(node)];
    node.expr = Node::Call(CallExpr { func_name: function.into(), target: None, args });
}

/// Finds the paths that start from a root name, as opposed to one of the `bound` loop variables.
fn collect<'t>(node: &'t IdedExpr, bound: &mut Vec<&'t str>, found: &mut Vec<Mention>) {
    let rooted = |node| {
        let path = path_of(node).filter(|path| !bound.contains(&path[0]))?;
        Some(path.into_iter().map(str::to_owned).collect::<Vec<_>>())
    };
    if let Some(path) = rooted(node) {
        return found.push(Mention { path, indexed_by: None });
    }
    if let Some((operand, key)) = indexing(node)
        && let (Some(path), Some(key)) = (rooted(operand), rooted(key).filter(|key| key.len() == 1))
    {
        found.push(Mention { path, indexed_by: Some(key[0].clone()) });
        return found.push(Mention { path: key, indexed_by: None });
    }
    match &node.expr {
        Node::Call(call) => {
            call.target.as_deref().into_iter().chain(&call.args).for_each(|arg| collect(arg, bound, found));
        }
        Node::Comprehension(each) => {
            collect(&each.iter_range, bound, found);
            bound.extend([each.iter_var.as_str(), &each.accu_var]);
            collect(&each.loop_step, bound, found);
            bound.truncate(bound.len() - 2);
        }
        Node::List(list) => list.elements.iter().for_each(|element| collect(element, bound, found)),
        Node::Map(map) => {
            for entry in &map.entries {
                if let EntryExpr::MapEntry(entry) = &entry.expr {
                    collect(&entry.key, bound, found);
                    collect(&entry.value, bound, found);
                }
            }
        }
        Node::Select(select) => collect(&select.operand, bound, found),
        Node::Ident(_) | Node::Literal(_) | Node::Struct(_) | Node::Unspecified => {}
    }
}
