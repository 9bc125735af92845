//! What holds wherever a condition is known to be true or false.

use cel::common::ast::{Expr as Node, IdedExpr, operators};

use crate::value::Expr;
use crate::value::expr::tree::{path_of, paths_in, text_of};
use crate::workflow::Step;

/// The conditions in force at one point of an expression.
#[derive(Clone, Default)]
pub(super) struct Guards {
    /// Paths that are certain to lead to a value.
    present: Vec<Vec<String>>,
    /// Every path that the conditions read. They may imply more about these than can be proved here.
    read: Vec<Vec<String>>,
}

impl Guards {
    pub(super) fn assume(&mut self, condition: &IdedExpr, truth: bool) {
        self.read.extend(paths_in(condition));
        self.present.extend(present(condition, truth));
    }

    /// Takes over what the `if` and the gate of a needed step prove.
    pub(super) fn inherit(&mut self, need: &Step) {
        let proved =
            |condition: &Expr| condition.tree().map(|tree| present(&tree.root, true)).unwrap_or_default();
        self.present.extend(need.condition.iter().flat_map(proved));
        for mut path in need.gate.iter().flat_map(|gate| proved(&gate.condition)) {
            if path[0] == "output" {
                path.splice(..0, ["steps".to_owned(), need.name.clone()]);
            }
            self.present.push(path);
        }
    }

    /// A mark to give [`Guards::restore`].
    pub(super) fn mark(&self) -> (usize, usize) {
        (self.present.len(), self.read.len())
    }

    pub(super) fn restore(&mut self, (present, read): (usize, usize)) {
        self.present.truncate(present);
        self.read.truncate(read);
    }

    pub(super) fn proves(&self, path: &[&str]) -> bool {
        self.present.iter().any(|known| starts_with(known, path))
    }

    /// Whether some condition reads `prefix` or anything beneath it.
    pub(super) fn reads(&self, prefix: &[impl AsRef<str>]) -> bool {
        self.read.iter().any(|path| starts_with(path, prefix))
    }

    /// Whether some condition reads the variable `name` as a whole, as a comparison with null does.
    pub(super) fn tests(&self, name: &str) -> bool {
        self.read.iter().any(|path| *path == [name])
    }

    pub(super) fn is_empty(&self) -> bool {
        self.read.is_empty()
    }
}

fn starts_with(path: &[String], prefix: &[impl AsRef<str>]) -> bool {
    path.len() >= prefix.len() && path.iter().zip(prefix).all(|(a, b)| a == b.as_ref())
}

/// The paths that must exist for `condition` to come out as `truth`.
fn present(condition: &IdedExpr, truth: bool) -> Vec<Vec<String>> {
    let path = |node, key: Option<&str>| -> Vec<Vec<String>> {
        let path = path_of(node).map(|path| path.into_iter().chain(key).map(str::to_owned).collect());
        path.into_iter().collect()
    };
    let call = match &condition.expr {
        Node::Select(select) if select.test && truth => return path(condition, None),
        Node::Call(call) => call,
        _ => return Vec::new(),
    };
    match (call.func_name.as_str(), call.target.as_deref(), call.args.as_slice(), truth) {
        (operators::LOGICAL_NOT, _, [inner], _) => present(inner, !truth),
        (operators::LOGICAL_AND, _, sides, true) | (operators::LOGICAL_OR, _, sides, false) => {
            sides.iter().flat_map(|side| present(side, truth)).collect()
        }
        (operators::IN, _, [key, map], true) => path(map, text_of(key)),
        ("hasValue", Some(optional), [], true) => path(optional, None),
        _ => Vec::new(),
    }
}
