//! CEL expressions over JSON values, alone and in `${{ }}` templates.
//!
//! Evaluation is deterministic and bounded, and converts only the parts of its scope that the
//! expression mentions.

mod bind;
mod runtime;
mod template;
pub(crate) mod tree;

use std::borrow::Cow;
use std::sync::{Arc, OnceLock};
use std::{convert::Infallible, fmt, str::FromStr};

pub(crate) use runtime::{CONVERSION_HINT, ENV, MIXED_NUMBERS_HINT};
use serde_json::Value;
pub use template::{Template, ValueTemplate};
use tree::SyntaxTree;

use crate::{Code, Error, Result};

/// The values that an expression can name. A JSON object is one, with its keys as the root names.
pub trait Scope {
    /// The value at any prefix of `path`, with that prefix's length. `None` if `path[0]` is not in scope.
    ///
    /// A scope that would have to assemble a value answers for a longer prefix, which it can borrow.
    fn lookup(&self, path: &[String]) -> Option<(usize, Cow<'_, Value>)>;
}

impl Scope for Value {
    fn lookup(&self, path: &[String]) -> Option<(usize, Cow<'_, Value>)> {
        Some((1, Cow::Borrowed(self.get(path.first()?)?)))
    }
}

/// A CEL expression. It is compiled on first use, and clones share that work.
#[derive(Clone)]
pub struct Expr(Arc<(String, OnceLock<Result<SyntaxTree>>)>);

impl Expr {
    /// It is compiled on first use, so this cannot fail.
    pub fn new(source: &str) -> Self {
        Self(Arc::new((source.to_owned(), OnceLock::new())))
    }

    /// The text as it was written.
    pub fn source(&self) -> &str {
        &self.0.0
    }

    /// Refuses an expression that does not parse.
    pub fn check(&self) -> Result<()> {
        self.tree().map(drop)
    }

    /// The paths that the expression reads, as far as they are spelt out. Each starts with a root name.
    pub fn paths(&self) -> impl Iterator<Item = &[String]> {
        self.tree().into_iter().flat_map(|tree| &tree.mentions).map(|mention| mention.path.as_slice())
    }

    /// The JSON Pointer of the value that the expression is, if it does nothing but select, as `a.b[0]` does.
    pub(crate) fn as_pointer(&self) -> Option<String> {
        tree::pointer_of(&self.tree().ok()?.root)
    }

    pub(crate) fn mentions(&self, root: &str) -> bool {
        self.paths().any(|path| path[0] == root)
    }

    /// The expression's value. An empty optional is `null`.
    pub fn eval(&self, scope: &dyn Scope) -> Result<Value> {
        self.eval_optional(scope).map(Option::unwrap_or_default)
    }

    /// Evaluates a condition, which must be `true` or `false`.
    pub fn test(&self, scope: &dyn Scope) -> Result<bool> {
        self.eval(scope)?.as_bool().ok_or_else(|| {
            Error::new(Code::ExpressionFailed, format!("`{self}` is neither true nor false"))
                .with_hint("compare it with something, as in `size(x) > 0` or `x != \"\"`")
        })
    }

    fn eval_optional(&self, scope: &dyn Scope) -> Result<Option<Value>> {
        runtime::evaluate(self.tree()?, scope).map_err(|error| error.within(format_args!("`{self}`")))
    }

    pub(crate) fn tree(&self) -> Result<&SyntaxTree> {
        self.0.1.get_or_init(|| SyntaxTree::parse(self.source())).as_ref().map_err(Error::clone)
    }
}

/// Gives a type with `new` and `source` the traits of the text that it was made from.
macro_rules! as_source {
    ($type:ident, $schema:tt) => {
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(self.source())
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self.source(), f)
            }
        }

        impl FromStr for $type {
            type Err = Infallible;

            fn from_str(source: &str) -> Result<Self, Infallible> {
                Ok(Self::new(source))
            }
        }

        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.source() == other.source()
            }
        }

        super::serde_as_text!($type, $schema);
    };
}

as_source!(Expr, { "type": "string", "description": "A CEL expression." });
as_source!(Template, { "type": "string", "description": "Text that may hold `${{ }}`." });

#[cfg(test)]
mod tests;
