//! What is known about a value before the run.
//!
//! Whatever a schema says that is too rich for these types becomes [`Type::Any`], which fits everywhere.

use std::collections::{BTreeMap, HashMap};
use std::{fmt, rc::Rc};

use serde_json::Value;

use crate::value::{FileRef, Schema};

/// A wider union is treated as anything, which keeps comparing two of them cheap.
const ALTERNATIVES_MAX: usize = 16;
/// How deep references are followed, which also ends a recursive schema.
const DEPTH_MAX: usize = 16;

#[derive(Clone, Debug, Default)]
pub(super) enum Type {
    #[default]
    Any,
    /// The items of an empty list.
    Nothing,
    Null,
    Bool,
    Int,
    Double,
    /// A JSON number: an int when it is whole, and otherwise a double.
    Number,
    /// With the values that it can take, if they are known.
    Text(Option<Rc<[String]>>),
    File,
    List(Rc<Type>),
    Object(Rc<Shape>),
    /// CEL's optional, as from `a.?b`.
    Optional(Rc<Type>),
    Union(Rc<[Type]>),
    /// The root name `steps`.
    Steps,
    /// A step, by its index.
    Step(usize),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Shape {
    pub(super) fields: BTreeMap<String, (Type, FieldPresence)>,
    pub(super) others: Others,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum FieldPresence {
    Required,
    Optional,
    /// Filled in by default, or required under conditions. Nobody need supply it or guard it.
    Assumed,
}

/// The keys that a shape does not name.
#[derive(Clone, Debug, Default)]
pub(super) enum Others {
    #[default]
    Forbidden,
    /// The schema tolerates them, but nobody may count on one.
    Undeclared,
    Allowed(Type),
}

pub(super) const TEXT: Type = Type::Text(None);

impl Type {
    pub(super) fn list(item: Self) -> Self {
        Self::List(Rc::new(item))
    }

    pub(super) fn optional(self) -> Self {
        Self::Optional(Rc::new(self.unwrapped()))
    }

    /// The type of a value that is left out when it is an empty optional.
    pub(super) fn unwrapped(self) -> Self {
        match self {
            Self::Optional(inner) => Rc::unwrap_or_clone(inner),
            other => other,
        }
    }

    /// An object with exactly these fields, of which an optional one may be absent.
    pub(super) fn object<S: Into<String>>(fields: impl IntoIterator<Item = (S, Self)>) -> Self {
        let field = |(name, kind): (S, Self)| match kind {
            Self::Optional(_) => (name.into(), (kind.unwrapped(), FieldPresence::Optional)),
            kind => (name.into(), (kind, FieldPresence::Required)),
        };
        Shape { fields: fields.into_iter().map(field).collect(), others: Others::Forbidden }.into()
    }

    pub(super) fn one_of<S: Into<String>>(texts: impl IntoIterator<Item = S>) -> Self {
        Self::Text(Some(texts.into_iter().map(Into::into).collect()))
    }

    pub(super) fn of_value(value: &Value) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(_) => Self::Bool,
            Value::Number(number) if number.as_f64().is_some_and(|n| n.fract() == 0.0) => Self::Int,
            Value::Number(_) => Self::Double,
            Value::String(text) => Self::one_of([text]),
            Value::Array(items) => Self::list(Self::any_of(items.iter().map(Self::of_value))),
            Value::Object(_) if FileRef::from_value(value).is_some() => Self::File,
            Value::Object(fields) => {
                Self::object(fields.iter().map(|(key, field)| (key, Self::of_value(field))))
            }
        }
    }

    /// The type of inputs, whose defaults are filled in.
    pub(super) fn of_inputs(schema: &Schema) -> Self {
        SchemaReader { root: schema.source(), fills_defaults: true, known: HashMap::new() }
            .read(schema.source(), 0)
    }

    pub(super) fn of_output(schema: &Schema) -> Self {
        SchemaReader { root: schema.source(), fills_defaults: false, known: HashMap::new() }
            .read(schema.source(), 0)
    }

    /// The type of a value that may have any of these.
    pub(super) fn any_of(kinds: impl IntoIterator<Item = Self>) -> Self {
        let mut members: Vec<Self> = Vec::new();
        for kind in kinds {
            for new in kind.members() {
                match members.iter_mut().find_map(|known| Some((known.merged(new)?, known))) {
                    Some((merged, known)) => *known = merged,
                    None => members.push(new.clone()),
                }
            }
            if matches!(kind, Self::Any | Self::Steps | Self::Step(_)) || members.len() > ALTERNATIVES_MAX {
                return Self::Any;
            }
        }
        if members.len() > 1 { Self::Union(members.into()) } else { members.pop().unwrap_or(Self::Nothing) }
    }

    /// The alternatives, of which most types are their only one.
    pub(super) fn members(&self) -> &[Self] {
        match self {
            Self::Union(members) => members,
            Self::Nothing => &[],
            other => std::slice::from_ref(other),
        }
    }

    pub(super) fn is_number(&self) -> bool {
        matches!(self, Self::Int | Self::Double | Self::Number)
    }

    /// Whether so little is known that nothing about it can be called wrong.
    pub(super) fn is_unknown(&self) -> bool {
        matches!(self, Self::Any | Self::Nothing | Self::Steps | Self::Step(_))
    }

    /// The fields of an object or a file.
    pub(super) fn shape(&self) -> Option<Rc<Shape>> {
        match self {
            Self::Object(shape) => Some(Rc::clone(shape)),
            Self::File => Self::object([
                ("path", TEXT),
                ("sha256", TEXT),
                ("size", Self::Int),
                ("type", TEXT.optional()),
            ])
            .shape(),
            _ => None,
        }
    }

    /// One type for both, if they are of a kind.
    fn merged(&self, other: &Self) -> Option<Self> {
        Some(match (self, other) {
            (Self::Text(Some(a)), Self::Text(Some(b))) if a.len() + b.len() <= 4 * ALTERNATIVES_MAX => {
                Self::one_of(a.iter().chain(b.iter().filter(|text| !a.contains(text))))
            }
            (Self::Text(_), Self::Text(_)) => TEXT,
            (Self::List(a), Self::List(b)) => Self::list(Self::any_of([(**a).clone(), (**b).clone()])),
            (Self::Optional(a), Self::Optional(b)) => Self::any_of([(**a).clone(), (**b).clone()]).optional(),
            (Self::Object(a), Self::Object(b)) => Rc::ptr_eq(a, b).then(|| self.clone())?,
            (a, b) if std::mem::discriminant(a) == std::mem::discriminant(b) => a.clone(),
            (a, b) => (a.is_number() && b.is_number()).then_some(Self::Number)?,
        })
    }
}

impl From<Shape> for Type {
    fn from(shape: Shape) -> Self {
        Self::Object(Rc::new(shape))
    }
}

impl Shape {
    /// An object about whose keys nothing is known.
    pub(super) fn open() -> Self {
        Self { fields: BTreeMap::new(), others: Others::Allowed(Type::Any) }
    }

    /// A copy of the fields of `kind`, to add to.
    pub(super) fn of(kind: &Type) -> Self {
        kind.shape().map_or_else(Self::open, Rc::unwrap_or_clone)
    }

    /// A field that the shape names, or allows.
    pub(super) fn field(&self, key: &str) -> Option<(Type, FieldPresence)> {
        match &self.others {
            Others::Allowed(kind) if !self.fields.contains_key(key) => {
                Some((kind.clone(), FieldPresence::Assumed))
            }
            _ => self.fields.get(key).cloned(),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Any | Self::Nothing => "any value",
            Self::Null => "null",
            Self::Bool => "a boolean",
            Self::Int => "an integer",
            Self::Double => "a double",
            Self::Number => "a number",
            Self::Text(_) => "a string",
            Self::File => "a file",
            Self::List(_) => "a list",
            Self::Object(_) | Self::Steps | Self::Step(_) => "an object",
            Self::Optional(_) => "an optional",
            Self::Union(members) => {
                let mut names: Vec<_> = members.iter().map(Self::to_string).collect();
                names.dedup();
                return f.write_str(&names.join(" or "));
            }
        })
    }
}

/// Turns one schema into a type.
struct SchemaReader<'s> {
    root: &'s Value,
    fills_defaults: bool,
    /// Each reference is read once at each depth, or a few lines could make exponential work.
    known: HashMap<(&'s str, usize), Type>,
}

impl<'s> SchemaReader<'s> {
    fn read(&mut self, schema: &'s Value, depth: usize) -> Type {
        if depth > DEPTH_MAX {
            return Type::Any;
        }
        if let Some(values) = schema["enum"].as_array() {
            return Type::any_of(values.iter().map(Type::of_value));
        }
        let named = &schema["type"];
        let names = named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice);
        let alternatives = schema["anyOf"].as_array().or(schema["oneOf"].as_array());
        match (schema.get("const"), schema["$ref"].as_str(), alternatives) {
            (Some(value), ..) => Type::of_value(value),
            _ if !named.is_null() => Type::any_of(names.iter().map(|name| self.named(name, schema, depth))),
            _ if schema["properties"].is_object() => self.object(schema, depth),
            (_, Some(reference), _) => self.referred(reference, depth),
            (_, _, Some(alternatives)) => {
                Type::any_of(alternatives.iter().map(|one| self.read(one, depth + 1)))
            }
            _ => Type::Any,
        }
    }

    fn referred(&mut self, reference: &'s str, depth: usize) -> Type {
        if !self.known.contains_key(&(reference, depth)) {
            let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
            let kind = target.map_or(Type::Any, |target| self.read(target, depth + 1));
            self.known.insert((reference, depth), kind);
        }
        self.known[&(reference, depth)].clone()
    }

    fn named(&mut self, name: &Value, schema: &'s Value, depth: usize) -> Type {
        match name.as_str().unwrap_or_default() {
            "null" => Type::Null,
            "boolean" => Type::Bool,
            "integer" => Type::Int,
            "number" => Type::Number,
            "string" => TEXT,
            "file" => Type::File,
            "array" if schema["prefixItems"].is_array() => Type::list(Type::Any),
            "array" => Type::list(self.read(&schema["items"], depth + 1)),
            "object" => self.object(schema, depth),
            _ => Type::Any,
        }
    }

    fn object(&mut self, schema: &'s Value, depth: usize) -> Type {
        const COMPOSING: [&str; 8] = [
            "$ref",
            "allOf",
            "anyOf",
            "oneOf",
            "if",
            "patternProperties",
            "dependentSchemas",
            "dependentRequired",
        ];
        let is_composed = COMPOSING.iter().any(|keyword| schema.get(keyword).is_some());
        let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut fields: BTreeMap<_, _> =
            required.map(|name| (name.to_owned(), (Type::Any, FieldPresence::Required))).collect();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let referred = property["$ref"].as_str().and_then(|to| self.root.pointer(to.strip_prefix('#')?));
            let has_default =
                [Some(property), referred].into_iter().flatten().any(|p| p.get("default").is_some());
            let presence = match fields.contains_key(name) {
                _ if self.fills_defaults && has_default => FieldPresence::Assumed,
                true => FieldPresence::Required,
                false if is_composed => FieldPresence::Assumed,
                false => FieldPresence::Optional,
            };
            fields.insert(name.clone(), (self.read(property, depth + 1), presence));
        }
        let others = match schema.get("additionalProperties") {
            _ if is_composed => Others::Allowed(Type::Any),
            Some(Value::Bool(false)) => Others::Forbidden,
            Some(other) => Others::Allowed(self.read(other, depth + 1)),
            None if schema["properties"].is_object() => Others::Undeclared,
            None => Others::Allowed(Type::Any),
        };
        Shape { fields, others }.into()
    }
}
