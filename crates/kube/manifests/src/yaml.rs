//! Builds documents from YAML events: anchors, merge keys and repeated keys work as they do in `kubectl`.

use std::collections::{HashMap, HashSet};

use serde_json::Value;
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag, options};

use crate::limits;
use crate::scalar::Scalar;
use crate::tree::{Entries, Fault, Node, Parsed};

const UNRENDERED: &str = "a key must be a scalar; if this is a {{ template }}, render it first";

pub fn parse(text: &str) -> Result<Parsed, Fault> {
    // Joining files leaves the byte-order mark of each at the start of a line.
    let text = text.replace("\n\u{feff}", "\n");
    let mut reader = Reader {
        events: Parser::new_from_str_with_options(&text, options! { emit_comments: false }),
        parsed: Parsed::default(),
        anchors: HashMap::new(),
        copied: 0,
        copy_limit: limits::alias_bytes(text.len()),
    };
    loop {
        match reader.next()? {
            (Event::StreamEnd, _) => return Ok(reader.parsed),
            (Event::DocumentStart(false, _), line) if !reader.parsed.documents.is_empty() => {
                return Err(Fault::new(line, "kubectl ignores a document that does not start with `---`; add one"));
            }
            (Event::DocumentStart(..), _) => reader.document()?,
            _ => {}
        }
    }
}

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    parsed: Parsed,
    anchors: HashMap<usize, Value>,
    copied: usize,
    copy_limit: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Fault> {
        match self.events.next_event() {
            Some(Ok((event, span))) => Ok((event, span.start.line())),
            Some(Err(error)) if error.info().contains("recursion limit") => Err(Fault::too_deep(error.marker().line())),
            Some(Err(error)) => {
                let (line, column) = (error.marker().line(), error.marker().col() + 1);
                Err(Fault::new(line, format!("invalid YAML at column {column}: {}", error.info())))
            }
            None => Ok((Event::StreamEnd, 0)),
        }
    }

    fn document(&mut self) -> Result<(), Fault> {
        self.anchors.clear();
        let start = self.next()?;
        let document = self.node(start, 0)?;
        self.parsed.documents.push(document);
        Ok(())
    }

    fn node(&mut self, (event, line): (Event<'a>, usize), depth: usize) -> Result<Node, Fault> {
        self.parsed.admit(depth, line)?;
        let anchor = event.anchor_id();
        let node = match event {
            Event::Scalar(text, style, _, tag) => {
                let value = scalar(&text, style, tag.as_deref(), line)?.into_value();
                Node::leaf(value.map_err(|cause| Fault::new(line, cause))?, line)
            }
            Event::SequenceStart(..) => self.list(line, depth)?,
            Event::MappingStart(..) => self.map(line, depth)?,
            Event::Alias(anchor) => Node::leaf(self.alias(anchor, line, depth)?, line),
            _ => return Err(Fault::new(line, "invalid YAML: expected a value")),
        };
        self.remember(anchor, &node.value, line)?;
        Ok(node)
    }

    fn list(&mut self, line: usize, depth: usize) -> Result<Node, Fault> {
        let mut items = Vec::new();
        self.parsed.enter_list(depth);
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Node::list(items, line)),
                start => items.push(self.node(start, depth + 1)?),
            }
        }
    }

    fn map(&mut self, line: usize, depth: usize) -> Result<Node, Fault> {
        let (mut entries, mut merged) = (Entries::default(), HashSet::new());
        loop {
            let (event, key_line) = self.next()?;
            let key = match event {
                Event::MappingEnd => return Ok(entries.finish(line)),
                Event::Scalar(text, ScalarStyle::Plain, _, None) if text == "<<" => None,
                Event::Scalar(text, _, _, Some(tag)) if text == "<<" && standard(&tag) == "merge" => None,
                event => Some(self.key(event, key_line, depth + 1)?),
            };
            self.parsed.enter_key(&entries, key.as_deref().unwrap_or_default(), depth, key_line)?;
            let start = self.next()?;
            let node = self.node(start, depth + 1)?;
            let Some(key) = key else {
                merge(node.value, key_line, &mut entries, &mut merged)?;
                continue;
            };
            if entries.contains(&key) && !merged.remove(&key) {
                self.parsed.warnings.push(Fault::repeated_key(key_line, &key));
            }
            entries.insert(key, key_line, node);
        }
    }

    fn key(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<String, Fault> {
        let anchor = event.anchor_id();
        let key = match event {
            Event::Scalar(text, style, _, tag) => scalar(&text, style, tag.as_deref(), line)?.into_key(),
            Event::Alias(anchor) => match self.alias(anchor, line, depth)? {
                Value::String(text) => Ok(text),
                Value::Array(_) | Value::Object(_) => Err(UNRENDERED),
                other => Scalar::plain(&other.to_string()).into_key(),
            },
            _ => Err(UNRENDERED),
        };
        let key = key.map_err(|cause| Fault::new(line, cause))?;
        if anchor.is_some() {
            self.remember(anchor, &key.as_str().into(), line)?;
        }
        Ok(key)
    }

    fn remember(&mut self, anchor: Option<usize>, value: &Value, line: usize) -> Result<(), Fault> {
        if let Some(anchor) = anchor {
            self.charge(measure(value).bytes, line)?;
            self.anchors.insert(anchor, value.clone());
        }
        Ok(())
    }

    fn alias(&mut self, anchor: usize, line: usize, depth: usize) -> Result<Value, Fault> {
        let value = self.anchors.get(&anchor).ok_or_else(|| Fault::new(line, "an alias lies inside its own anchor"))?;
        let size = measure(value);
        self.parsed.admit(depth + size.depth, line)?;
        self.charge(size.bytes, line)?;
        self.parsed.admit_maps(size.maps, line)?;
        Ok(self.anchors.get(&anchor).cloned().unwrap_or_default())
    }

    fn charge(&mut self, bytes: usize, line: usize) -> Result<(), Fault> {
        self.copied = self.copied.saturating_add(bytes);
        if self.copied <= self.copy_limit {
            return Ok(());
        }
        Err(Fault::new(line, format!("aliases expand beyond the limit of {}", limits::mebibytes(self.copy_limit))))
    }
}

fn scalar(text: &str, style: ScalarStyle, tag: Option<&Tag>, line: usize) -> Result<Scalar, Fault> {
    match (tag, style) {
        (Some(tag), _) => Scalar::tagged(&standard(tag), text).map_err(|cause| Fault::new(line, cause)),
        (None, ScalarStyle::Plain) => Ok(Scalar::plain(text)),
        (None, _) => Ok(Scalar::Text(text.to_owned())),
    }
}

/// The name in `!!name`, or nothing for an application's own tag.
fn standard(tag: &Tag) -> String {
    tag.suffix_in_namespace("tag:yaml.org,2002:").unwrap_or_default().into_owned()
}

/// The first of several merged maps wins. Against YAML's rule, `kubectl` lets them replace the keys above the `<<`.
fn merge(source: Value, line: usize, entries: &mut Entries, merged: &mut HashSet<String>) -> Result<(), Fault> {
    let sources = if let Value::Array(sources) = source { sources } else { vec![source] };
    for source in sources.into_iter().rev() {
        let Value::Object(source) = source else {
            return Err(Fault::new(line, "`<<` needs a map or a list of maps"));
        };
        for (key, value) in source {
            merged.insert(key.clone());
            entries.insert(key, line, Node::leaf(value, line));
        }
    }
    Ok(())
}

struct Size {
    bytes: usize,
    depth: usize,
    maps: usize,
}

fn measure(value: &Value) -> Size {
    let maps = usize::from(value.as_object().is_some_and(|entries| !entries.is_empty()));
    let own = Size { bytes: limits::VALUE_BYTES + value.as_str().map_or(0, str::len), depth: 0, maps };
    let items = value.as_array().into_iter().flatten().map(|item| (0, item));
    let entries = value.as_object().into_iter().flatten().map(|(key, value)| (limits::VALUE_BYTES + key.len(), value));
    items.chain(entries).fold(own, |total, (key_bytes, child)| {
        let child = measure(child);
        Size {
            bytes: total.bytes + key_bytes + child.bytes,
            depth: total.depth.max(child.depth + 1),
            maps: total.maps + child.maps,
        }
    })
}
