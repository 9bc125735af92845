//! `${{ }}` in text, and in the strings of a JSON value.

use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::{Expr, Scope};
use crate::value::{FileRef, canonical};
use crate::{Code, Error, Result};

const OPEN: &str = "${{";
const CLOSE: &str = "}}";

/// Text that may hold `${{ }}`. Text that is one `${{ }}` keeps that value's type.
#[derive(Clone)]
pub struct Template(Arc<(String, Result<Vec<Piece>>)>);

enum Piece {
    Text(String),
    Hole(Expr),
}

/// A JSON value whose strings, at any depth, are templates.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Value")]
pub enum ValueTemplate {
    /// `null`, a boolean or a number.
    Plain(Value),
    Text(Template),
    List(Vec<ValueTemplate>),
    Object(Vec<(String, ValueTemplate)>),
}

impl Template {
    /// Finds the `${{ }}` in `source`.
    pub fn new(source: &str) -> Self {
        Self(Arc::new((source.to_owned(), split(source))))
    }

    /// The text as it was written.
    pub fn source(&self) -> &str {
        &self.0.0
    }

    /// Refuses a `${{` that is never closed, or whose expression does not parse.
    pub fn check(&self) -> Result<()> {
        self.pieces()?;
        self.exprs().try_for_each(Expr::check)
    }

    pub(crate) fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.0.1.iter().flatten().filter_map(|piece| match piece {
            Piece::Text(_) => None,
            Piece::Hole(expr) => Some(expr),
        })
    }

    /// The expression, if the template is one `${{ }}` with at most white space around it.
    pub(crate) fn sole_expr(&self) -> Option<&Expr> {
        let is_text = |piece: &Piece| matches!(piece, Piece::Text(text) if !text.trim().is_empty());
        let mut exprs = self.exprs();
        exprs.next().filter(|_| exprs.next().is_none() && !self.0.1.iter().flatten().any(is_text))
    }

    /// Fills in the expressions from `scope`.
    pub fn eval(&self, scope: &dyn Scope) -> Result<Value> {
        self.eval_optional(scope).map(Option::unwrap_or_default)
    }

    /// Fills in text as it is, a file as its path, an empty optional as nothing, and the rest as JSON.
    pub fn render(&self, scope: &dyn Scope) -> Result<String> {
        let mut rendered = String::new();
        for piece in self.pieces()? {
            match piece {
                Piece::Text(text) => rendered.push_str(text),
                Piece::Hole(expr) => match expr.eval_optional(scope)? {
                    None => {}
                    Some(Value::String(text)) => rendered.push_str(&text),
                    Some(value) => match FileRef::from_value(&value) {
                        Some(file) => rendered.push_str(&file.path),
                        None => rendered.push_str(&String::from_utf8_lossy(&canonical(&value))),
                    },
                },
            }
        }
        Ok(rendered)
    }

    fn eval_optional(&self, scope: &dyn Scope) -> Result<Option<Value>> {
        match self.sole_expr() {
            Some(expr) => expr.eval_optional(scope),
            None => Ok(Some(self.render(scope)?.into())),
        }
    }

    fn pieces(&self) -> Result<&[Piece]> {
        self.0.1.as_deref().map_err(Error::clone)
    }
}

fn split(mut rest: &str) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    while let Some((text, after)) = rest.split_once(OPEN) {
        let end = expression_end(after.as_bytes()).ok_or_else(|| {
            Error::new(Code::BadExpression, "a `${{` is never closed").with_hint(
                "end it with `}}` and close its quotes; for the characters themselves, write ${{ '${{' }}",
            )
        })?;
        pieces.extend((!text.is_empty()).then(|| Piece::Text(text.to_owned())));
        pieces.push(Piece::Hole(Expr::new(after[..end].trim())));
        rest = &after[end + CLOSE.len()..];
    }
    pieces.extend((!rest.is_empty()).then(|| Piece::Text(rest.to_owned())));
    Ok(pieces)
}

/// Where the first `}}` stands that is in none of the expression's own strings and maps.
fn expression_end(source: &[u8]) -> Option<usize> {
    let mut at = 0;
    let mut depth = 0_usize;
    loop {
        match source.get(at)? {
            b'}' if depth == 0 && source[at..].starts_with(CLOSE.as_bytes()) => return Some(at),
            b'}' => depth = depth.saturating_sub(1),
            b'{' => depth += 1,
            quote @ (b'"' | b'\'') => {
                let is_raw = at > 0 && source[at - 1].eq_ignore_ascii_case(&b'r');
                let delimiter = &source[at..at + if source[at..].starts_with(&[*quote; 3]) { 3 } else { 1 }];
                at += delimiter.len();
                while !source.get(at..)?.starts_with(delimiter) {
                    at += if !is_raw && source.get(at) == Some(&b'\\') { 2 } else { 1 };
                }
                at += delimiter.len() - 1;
            }
            _ => {}
        }
        at += 1;
    }
}

impl ValueTemplate {
    /// Makes a template of each string in `source`.
    pub fn new(source: Value) -> Self {
        match source {
            Value::String(text) => Self::Text(Template::new(&text)),
            Value::Array(items) => Self::List(items.into_iter().map(Self::new).collect()),
            Value::Object(fields) => {
                Self::Object(fields.into_iter().map(|(key, field)| (key, Self::new(field))).collect())
            }
            plain => Self::Plain(plain),
        }
    }

    /// The value as it was written.
    pub fn source(&self) -> Value {
        crate::value::to_value(self)
    }

    pub(crate) fn exprs(&self) -> Box<dyn Iterator<Item = &Expr> + '_> {
        match self {
            Self::Plain(_) => Box::new(std::iter::empty()),
            Self::Text(template) => Box::new(template.exprs()),
            Self::List(items) => Box::new(items.iter().flat_map(Self::exprs)),
            Self::Object(fields) => Box::new(fields.iter().flat_map(|(_, field)| field.exprs())),
        }
    }

    /// The value, or `None` for an empty optional such as `a.?b`. Lists and objects leave those out.
    pub fn eval(&self, scope: &dyn Scope) -> Result<Option<Value>> {
        match self {
            Self::Plain(value) => Ok(Some(value.clone())),
            Self::Text(template) => template.eval_optional(scope),
            Self::List(items) => {
                items.iter().filter_map(|item| item.eval(scope).transpose()).collect::<Result<_>>().map(Some)
            }
            Self::Object(fields) => {
                let fields = fields.iter().filter_map(|(key, field)| {
                    field.eval(scope).map(|value| Some((key.clone(), value?))).transpose()
                });
                fields.collect::<Result<_>>().map(Some)
            }
        }
    }
}

impl From<Value> for ValueTemplate {
    fn from(source: Value) -> Self {
        Self::new(source)
    }
}

impl Serialize for ValueTemplate {
    fn serialize<S: Serializer>(&self, target: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Plain(value) => value.serialize(target),
            Self::Text(template) => template.serialize(target),
            Self::List(items) => items.serialize(target),
            Self::Object(fields) => target.collect_map(fields.iter().map(|(key, field)| (key, field))),
        }
    }
}
