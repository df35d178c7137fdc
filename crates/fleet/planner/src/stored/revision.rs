//! One state of one object, as a staged rollout keeps it.

use navarch_api::ObjectRef;

use crate::rollout::Content;

pub struct StoredPart {
    pub name: String,
    pub object: ObjectRef,
    /// Greater for a part that was stored later.
    pub order: u64,
    json: Box<str>,
}

impl StoredPart {
    /// `json` is a [`Content`].
    pub fn decode(name: String, order: u64, json: String) -> Result<Self, serde_json::Error> {
        let object = ObjectRef::of(&serde_json::from_str::<Content>(&json)?.object);
        Ok(Self { name, object, order, json: json.into() })
    }

    pub fn content(&self) -> Content {
        serde_json::from_str(&self.json).expect("this text has been read as content before")
    }
}
