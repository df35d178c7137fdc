//! Takes the items out of a list's JSON while it arrives, so that a long list is never held whole.

use std::collections::BTreeMap;
use std::time::Duration;

use http::Request;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

use crate::client::{PageMeta, build};
use crate::{Client, Error};

const MAX_SILENCE: Duration = Duration::from_secs(90);

/// Calls `each` with every item of the list at `path`.
pub(crate) async fn stream(
    client: &Client,
    path: &str,
    mut each: impl FnMut(&RawValue) -> Result<(), Error>,
) -> Result<PageMeta, Error> {
    let mut body = client.open(build(Request::get(path), Vec::new())?).await?.into_body();
    let mut listing = Listing::default();
    while let Some(frame) = timeout(MAX_SILENCE, body.frame()).await.map_err(|_| Error::TimedOut(MAX_SILENCE))? {
        let Ok(data) = frame.map_err(|error| Error::unreachable(&error))?.into_data() else { continue };
        listing.feed(&data, &mut each)?;
    }
    listing.finish()
}

/// Reads a list, or a Table, whose rows count as its items.
#[derive(Default)]
pub struct Listing {
    /// What has arrived, and is not read yet.
    text: Vec<u8>,
    position: Position,
    metadata: Option<PageMeta>,
    fields: BTreeMap<String, Box<RawValue>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Position {
    #[default]
    Start,
    Fields,
    Items,
    End,
}

impl Listing {
    /// Calls `each` with every item that `data` completes.
    pub fn feed(&mut self, data: &[u8], mut each: impl FnMut(&RawValue) -> Result<(), Error>) -> Result<(), Error> {
        let mut text = std::mem::take(&mut self.text);
        text.extend_from_slice(data);
        let mut rest = text.as_slice();
        while let Some(after) = self.step(rest.trim_ascii_start(), &mut each)? {
            rest = after;
        }
        let read = text.len() - rest.len();
        text.drain(..read);
        self.text = text;
        Ok(())
    }

    /// A field beside the items and the metadata, once it has arrived.
    pub fn get(&self, field: &str) -> Option<&RawValue> {
        self.fields.get(field).map(Box::as_ref)
    }

    /// How many bytes wait for the end of their item.
    pub fn waiting(&self) -> usize {
        self.text.len()
    }

    /// Reads one bracket, field or item, and returns what follows it, or `None` if it is not all there.
    fn step<'a>(
        &mut self,
        text: &'a [u8],
        each: &mut impl FnMut(&RawValue) -> Result<(), Error>,
    ) -> Result<Option<&'a [u8]>, Error> {
        let (position, rest) = match (self.position, text) {
            (Position::Start, [b'{', rest @ ..]) | (Position::Items, [b']', rest @ ..]) => (Position::Fields, rest),
            (Position::Fields, [b'}', rest @ ..]) => (Position::End, rest),
            (Position::Start | Position::End, _) => return Ok(None),
            (position, [b',', rest @ ..]) => (position, rest),
            (Position::Fields, _) => return Ok(self.field(text)),
            (Position::Items, _) => {
                let Some((item, rest)) = value(text) else { return Ok(None) };
                each(item)?;
                (Position::Items, rest)
            }
        };
        self.position = position;
        Ok(Some(rest))
    }

    fn field<'a>(&mut self, text: &'a [u8]) -> Option<&'a [u8]> {
        let (name, rest) = value::<String>(text)?;
        match (name.as_str(), rest.trim_ascii_start().strip_prefix(b":")?.trim_ascii_start()) {
            ("items" | "rows", [b'[', items @ ..]) => {
                self.position = Position::Items;
                Some(items)
            }
            ("metadata", rest) => {
                let (metadata, rest) = value(rest)?;
                self.metadata = Some(metadata);
                Some(rest)
            }
            (_, rest) => {
                let (field, rest) = value(rest)?;
                self.fields.insert(name, field);
                Some(rest)
            }
        }
    }

    /// What is malformed, and not just incomplete, was never read, and fails here.
    pub fn finish(&mut self) -> Result<PageMeta, Error> {
        let metadata = self.metadata.take().filter(|_| self.position == Position::End);
        metadata.ok_or_else(|| Error::Malformed("the list is cut short, or is not JSON".to_owned()))
    }
}

/// The value at the start of `text`, and what follows it. Something must follow, or a number might go on.
fn value<'a, T: Deserialize<'a>>(text: &'a [u8]) -> Option<(T, &'a [u8])> {
    let mut values = serde_json::Deserializer::from_slice(text).into_iter();
    let value = values.next()?.ok()?;
    let rest = &text[values.byte_offset()..];
    (!rest.is_empty()).then_some((value, rest))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The items and the version of a list that arrives in pieces of `size`.
    fn read(text: &str, size: usize) -> Result<(Value, String), Error> {
        let (mut listing, mut found) = (Listing::default(), Vec::<Value>::new());
        for piece in text.as_bytes().chunks(size) {
            listing.feed(piece, |item| {
                found.push(serde_json::from_str(item.get())?);
                Ok(())
            })?;
        }
        Ok((found.into(), listing.finish()?.resource_version))
    }

    #[test]
    fn no_item_is_lost_however_the_text_is_laid_out_and_cut() {
        let items = json!([{"a": "\"items\":[{é\\", "items": [{}], "n": [-1.5e-3, true, null]}, {}, {"b": "],\u{1}"}]);
        let list = json!({"a": {"items": [{}]}, "count": 125, "items": items, "metadata": {"resourceVersion": "7"}});
        for text in [list.to_string(), format!("{list:#}")] {
            for size in 1..=text.len() {
                assert_eq!(read(&text, size).unwrap(), (items.clone(), "7".into()));
            }
        }
        assert_eq!(read(r#"{"metadata":{},"items":null}"#, 5).unwrap().0, json!([]));
    }

    #[test]
    fn a_list_that_is_damaged_is_not_taken_for_a_short_one() {
        for text in [r#"{"metadata":{},"items":[{}"#, r#"{"metadata":{},"items":[{]}"#, r#"{"items":[]}"#, "<html>"] {
            assert!(read(text, 3).is_err(), "{text}");
        }
    }
}
