//! One member's list, item by item as it arrives.

use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use futures::StreamExt;
use navarch_runtime::serving::Failure;
use navarch_runtime::{Listing, PageMeta};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

use super::{OBJECT_LIMIT, Part, unreadable};

const MAX_SILENCE: Duration = Duration::from_secs(30);

pub struct Items {
    part: Part,
    body: BodyDataStream,
    listing: Listing,
}

impl Items {
    pub fn new(part: &Part, body: Body) -> Self {
        Self { part: part.clone(), body: body.into_data_stream(), listing: Listing::default() }
    }

    /// The items that the next piece completes, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Vec<Box<RawValue>>>, Failure> {
        let arrived = tokio::time::timeout(MAX_SILENCE, self.body.next()).await;
        let Some(data) = arrived.map_err(|_| unreadable(&self.part, "its list has stalled"))? else { return Ok(None) };
        let (data, mut items) = (data.map_err(|error| unreadable(&self.part, error))?, Vec::new());
        let fed = self.listing.feed(&data, |item| {
            items.push(item.to_owned());
            Ok(())
        });
        fed.map_err(|error| unreadable(&self.part, error))?;
        if self.listing.waiting() > OBJECT_LIMIT {
            return Err(unreadable(&self.part, "its list has an item that is too large, or is not JSON"));
        }
        Ok(Some(items))
    }

    /// A field of the list itself, once it has arrived. A Table's come before its rows.
    pub fn field<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.listing.get(name)?.get()).ok()
    }

    pub fn is_table(&self) -> bool {
        self.listing.get("columnDefinitions").is_some()
    }

    pub fn finish(&mut self) -> Result<PageMeta, Failure> {
        self.listing.finish().map_err(|error| unreadable(&self.part, error))
    }
}
