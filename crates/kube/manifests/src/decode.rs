//! Decodes a JSON value into a type, refusing unknown fields whether or not the type does.
//!
//! An error holds the path of the field and, for a misspelling, the nearest known name. A value of the wrong type is
//! described, not quoted.

use std::fmt;

use serde::de::value::{MapDeserializer, SeqDeserializer, StrDeserializer};
use serde::de::{self, DeserializeOwned, Deserializer, Expected, IntoDeserializer, MapAccess, Unexpected, Visitor};
use serde_json::{Map, Value};

pub fn strictly<T: DeserializeOwned>(value: &Value) -> Result<T, Error> {
    T::deserialize(Strict { value, step: Step::Root })
}

/// The end of a message about a name that is not among `known`.
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    nearest(name, known).map(|near| format!("; did you mean {near}?")).unwrap_or_default()
}

/// The candidate that `word` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // No name is this long, and the distance costs the product of both lengths.
    const LONGEST: usize = 320;
    let word = word.to_lowercase();
    let comparable = candidates.into_iter().filter(|candidate| candidate.len().max(word.len()) <= LONGEST);
    let scored = comparable.filter_map(|candidate| {
        let lower = candidate.to_lowercase();
        let distance = strsim::osa_distance(&word, &lower);
        let shares_start = word.len().min(lower.len()) >= 4 && (lower.starts_with(&word) || word.starts_with(&lower));
        (distance <= word.len().max(lower.len()) / 3 || shares_start).then_some((distance, candidate))
    });
    scored.min().map(|(_, candidate)| candidate)
}

pub fn shape(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "true or false",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}

#[derive(Debug)]
pub struct Error {
    pub field: String,
    pub cause: String,
}

impl Error {
    pub fn inside(self, parent: &str) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        Self { field: format!("{parent}{dot}{}", self.field), ..self }
    }
}

impl de::Error for Error {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self { field: String::new(), cause: cause.to_string() }
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let expected = plainly(expected);
        let quote = if expected == "a string" { "; put it in quotes" } else { "" };
        let (found, hint) = match found {
            Unexpected::Bool(_) => ("a boolean (as are yes, no, on, off, y and n)", quote),
            Unexpected::Signed(_) | Unexpected::Unsigned(_) => ("a number", quote),
            Unexpected::Float(_) => ("a fraction", quote),
            Unexpected::Str(_) | Unexpected::Char(_) => ("a string", ""),
            Unexpected::Seq => ("a list", ""),
            Unexpected::Map => ("a map", ""),
            _ => ("nothing", ""),
        };
        Self::custom(format!("expected {expected}, found {found}{hint}"))
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format!("the value does not fit; expected {}", plainly(expected)))
    }

    fn unknown_variant(choice: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format!("unsupported value {choice:?}{}", suggestion(choice, known)))
    }

    fn unknown_field(field: &str, known: &'static [&'static str]) -> Self {
        Self::custom(format!("unknown field{}", suggestion(field, known))).inside(field)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::custom("required, but missing").inside(field)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.cause)
    }
}

impl std::error::Error for Error {}

fn suggestion(word: &str, known: &[&str]) -> String {
    match nearest(word, known.iter().copied()) {
        Some(name) => format!("; did you mean {name:?}?"),
        None if known.is_empty() => String::new(),
        None => format!("; expected one of {}", known.join(", ")),
    }
}

/// Serde's expectations name Rust types.
fn plainly(expected: &dyn Expected) -> String {
    let expected = expected.to_string();
    match expected.as_str() {
        "i32" => "a whole number of 32 bits",
        "i64" => "a whole number",
        "u16" | "u32" | "u64" | "usize" => "a whole number that is not negative",
        "a boolean" => "true or false",
        "a sequence" => "a list",
        _ => return expected,
    }
    .to_owned()
}

#[derive(Clone, Copy)]
struct Strict<'a> {
    value: &'a Value,
    step: Step<'a>,
}

/// How a value is reached from its parent.
#[derive(Clone, Copy)]
enum Step<'a> {
    Root,
    Key(&'a str),
    Index(usize),
}

impl<'a> Strict<'a> {
    fn locate<T>(self, result: Result<T, Error>) -> Result<T, Error> {
        result.map_err(|error| match self.step {
            Step::Root => error,
            Step::Key(key) => error.inside(key),
            Step::Index(index) => error.inside(&format!("[{index}]")),
        })
    }

    fn visit<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.value {
            Value::Null => visitor.visit_unit(),
            Value::Bool(value) => visitor.visit_bool(*value),
            Value::Number(number) => match number.as_i64() {
                Some(whole) => visitor.visit_i64(whole),
                None => visitor.visit_f64(number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => visitor.visit_borrowed_str(text),
            Value::Array(items) => {
                let items = items.iter().enumerate().map(|(index, value)| Strict { value, step: Step::Index(index) });
                visitor.visit_seq(SeqDeserializer::new(items))
            }
            Value::Object(entries) => visitor.visit_map(MapDeserializer::new(entries.iter().map(Self::entry))),
        }
    }

    fn visit_fields<V: Visitor<'a>>(self, known: &'static [&'static str], visitor: V) -> Result<V::Value, Error> {
        let Value::Object(entries) = self.value else {
            return Err(de::Error::custom(format!("expected a map, found {}", shape(self.value))));
        };
        if let Some(unknown) = entries.keys().find(|key| !known.contains(&key.as_str())) {
            return Err(de::Error::unknown_field(unknown, known));
        }
        visitor.visit_map(Self::present(entries))
    }

    fn present(entries: &'a Map<String, Value>) -> impl MapAccess<'a, Error = Error> {
        MapDeserializer::new(entries.iter().filter(|(_, value)| !value.is_null()).map(Self::entry))
    }

    fn entry((key, value): (&'a String, &'a Value)) -> (&'a str, Self) {
        (key, Self { value, step: Step::Key(key) })
    }

    /// The same value, for a wrapper whose caller adds the step.
    fn unwrapped(self) -> Self {
        Self { step: Step::Root, ..self }
    }
}

impl<'a> Deserializer<'a> for Strict<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.locate(self.visit(visitor))
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.locate(if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self.unwrapped()) })
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _: &'static str, visitor: V) -> Result<V::Value, Error> {
        self.locate(visitor.visit_newtype_struct(self.unwrapped()))
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.locate(self.visit_fields(known, visitor))
    }

    fn deserialize_map<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.locate(match self.value {
            Value::Object(entries) => visitor.visit_map(Self::present(entries)),
            _ => self.visit(visitor),
        })
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        known: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.locate(match self.value {
            Value::String(choice) => visitor.visit_enum(StrDeserializer::new(choice)),
            other => Err(de::Error::custom(format!("expected one of {}, found {}", known.join(", "), shape(other)))),
        })
    }

    serde::forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct identifier ignored_any
    }
}

impl<'a> IntoDeserializer<'a, Error> for Strict<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
