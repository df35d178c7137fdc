//! Reads a stream of JSON values, noting how far the parser has come at each one.

use std::cell::Cell;
use std::{fmt, io};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::scalar;
use crate::tree::{Entries, Fault, Node, Parsed};

pub fn parse(text: &str) -> Result<Parsed, Fault> {
    let mut parsed = Parsed::default();
    let position = Position { rest: Cell::new(text.trim_end().as_bytes()), line: Cell::new(1) };
    let mut parser = serde_json::Deserializer::from_reader(&position);
    while !position.rest.get().is_empty() {
        let node = Seed { parsed: &mut parsed, position: &position, depth: 0 }.deserialize(&mut parser);
        parsed.documents.push(node.map_err(fault)?);
    }
    parser.end().map_err(fault)?;
    Ok(parsed)
}

fn fault(error: serde_json::Error) -> Fault {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(message.as_str(), |(cause, _)| cause);
    match error.is_data() {
        true => Fault::new(error.line(), cause),
        false => Fault::new(error.line(), format!("invalid JSON at column {}: {cause}", error.column())),
    }
}

/// Feeds the parser one byte at a time, so that `line` is always where the parser is.
struct Position<'a> {
    rest: Cell<&'a [u8]>,
    line: Cell<usize>,
}

impl io::Read for &Position<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some(slot), Some((&byte, rest))) = (buffer.first_mut(), self.rest.get().split_first()) else {
            return Ok(0);
        };
        *slot = byte;
        self.rest.set(rest);
        self.line.set(self.line.get() + usize::from(byte == b'\n'));
        Ok(1)
    }
}

struct Seed<'a, 't> {
    parsed: &'a mut Parsed,
    position: &'a Position<'t>,
    depth: usize,
}

impl<'t> Seed<'_, 't> {
    fn inner(&mut self) -> Seed<'_, 't> {
        Seed { parsed: self.parsed, position: self.position, depth: self.depth + 1 }
    }

    fn leaf<E>(self, value: impl Into<Value>) -> Result<Node, E> {
        Ok(Node::leaf(value.into(), self.position.line.get()))
    }
}

impl<'de> DeserializeSeed<'de> for Seed<'_, '_> {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(self, parser: D) -> Result<Node, D::Error> {
        self.parsed.admit(self.depth, self.position.line.get()).map_err(|fault| de::Error::custom(fault.cause))?;
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seed<'_, '_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        self.leaf(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        self.leaf(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        self.leaf(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        self.leaf(scalar::integer(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        self.leaf(scalar::float(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        self.leaf(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Node, A::Error> {
        let (line, mut items) = (self.position.line.get(), Vec::new());
        self.parsed.enter_list(self.depth);
        while let Some(item) = list.next_element_seed(self.inner())? {
            items.push(item);
        }
        Ok(Node::list(items, line))
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Node, A::Error> {
        let (line, mut entries) = (self.position.line.get(), Entries::default());
        while let Some(key) = map.next_key::<String>()? {
            let key_line = self.position.line.get();
            self.parsed.enter_key(&entries, &key, self.depth, key_line).map_err(|it| de::Error::custom(it.cause))?;
            if entries.contains(&key) {
                self.parsed.warnings.push(Fault::repeated_key(key_line, &key));
            }
            entries.insert(key, key_line, map.next_value_seed(self.inner())?);
        }
        Ok(entries.finish(line))
    }
}
