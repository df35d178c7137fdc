//! Takes the items out of a list's JSON while it arrives, so that a long list is never held whole.

use std::time::Duration;

use http::Request;
use http_body_util::BodyExt;
use serde_json::value::RawValue;
use tokio::time::timeout;

use crate::client::{Page, PageMeta, build};
use crate::{Client, Error};

const MAX_SILENCE: Duration = Duration::from_secs(90);
const ITEMS: &[u8] = br#""items":["#;
/// Only a list's type and version can come before its items.
const LONGEST_HEAD: usize = 512;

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
    let page: Page<&RawValue> = serde_json::from_slice(listing.rest())?;
    page.items.into_iter().flatten().try_for_each(each)?;
    Ok(page.metadata)
}

#[derive(Default)]
struct Listing {
    /// What has arrived, less the items that were handed on.
    text: Vec<u8>,
    /// Where the next item starts.
    next: Option<usize>,
}

impl Listing {
    /// Calls `each` with every item that `data` completes.
    pub fn feed(&mut self, data: &[u8], mut each: impl FnMut(&RawValue) -> Result<(), Error>) -> Result<(), Error> {
        self.text.extend_from_slice(data);
        let find = || self.text.windows(ITEMS.len()).take(LONGEST_HEAD).position(|it| it == ITEMS);
        let Some(start) = self.next.or_else(|| Some(find()? + ITEMS.len())) else { return Ok(()) };
        let mut end = start;
        loop {
            end += self.text[end..].iter().take_while(|byte| **byte == b',' || byte.is_ascii_whitespace()).count();
            if self.text.get(end) != Some(&b'{') {
                break;
            }
            let mut items = serde_json::Deserializer::from_slice(&self.text[end..]).into_iter::<&RawValue>();
            // An item that is malformed, and not just incomplete, stays in the rest, and fails there.
            let Some(Ok(item)) = items.next() else { break };
            each(item)?;
            end += items.byte_offset();
        }
        self.text.drain(start..end);
        self.next = Some(start);
        Ok(())
    }

    /// The list without the items that were handed on. One that is laid out in another way still has them all.
    pub fn rest(&self) -> &[u8] {
        &self.text
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn no_item_is_lost_wherever_the_text_is_cut() {
        let items = json!([{"a": "\"items\":[{é\\", "items": [{}], "n": [-1.5e-3, true, null]}, {}, {"b": "],\u{1}"}]);
        let list = json!({"apiVersion": "v1", "items": items, "metadata": {"resourceVersion": "7"}});
        for (text, handed_on) in [(list.to_string(), 3), (format!("{list:#}"), 0)] {
            for size in 1..=text.len() {
                let (mut listing, mut found) = (Listing::default(), Vec::<Value>::new());
                for piece in text.as_bytes().chunks(size) {
                    let keep = |item: &RawValue| {
                        found.push(serde_json::from_str(item.get())?);
                        Ok(())
                    };
                    listing.feed(piece, keep).unwrap();
                }
                assert_eq!(found.len(), handed_on);
                let rest: Value = serde_json::from_slice(listing.rest()).unwrap();
                found.extend(rest["items"].as_array().unwrap().clone());
                assert_eq!((json!(found), &rest["metadata"]), (items.clone(), &list["metadata"]));
            }
        }
    }
}
