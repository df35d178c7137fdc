//! JSON text, held compressed.
//!
//! Objects of one kind share most of their text, and little of it repeats within one object. So the first of each kind
//! serves as the dictionary for the rest.

use std::collections::BTreeMap;
use std::sync::Arc;

use lz4_flex::block::{compress_with_dict, decompress_with_dict};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

const LONGEST_DICTIONARY: usize = 8 << 10;

/// The dictionaries for one form of text, by kind.
#[derive(Default)]
pub struct Packer(Mutex<BTreeMap<String, Arc<[u8]>>>);

pub struct Packed {
    bytes: Box<[u8]>,
    length: usize,
    dictionary: Arc<[u8]>,
}

impl Packer {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub fn pack(&self, kind: &str, json: &[u8]) -> Packed {
        let dictionary = self.dictionary(kind, json);
        // Copied, since shrinking the buffer in place would leave a hole behind each object.
        let bytes = compress_with_dict(json, &dictionary).as_slice().into();
        Packed { bytes, length: json.len(), dictionary }
    }

    fn dictionary(&self, kind: &str, json: &[u8]) -> Arc<[u8]> {
        let mut all = self.0.lock();
        if let Some(known) = all.get(kind) {
            return known.clone();
        }
        all.retain(|_, dictionary| Arc::strong_count(dictionary) > 1);
        all.entry(kind.to_owned()).or_insert(json[..json.len().min(LONGEST_DICTIONARY)].into()).clone()
    }
}

impl Packed {
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        let json = decompress_with_dict(&self.bytes, self.length, &self.dictionary).expect("it was compressed so");
        serde_json::from_slice(&json)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn an_object_comes_back_whole_and_a_like_one_takes_little_room() {
        let packer = Packer::new();
        let numbers = |count: u64| Vec::from_iter((0..count).map(|it| it.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        let objects = [json!({"a": numbers(100)}), json!({"b": numbers(100)}), json!(1), json!(numbers(9000))];
        let packed = objects.each_ref().map(|object| packer.pack("Kind", object.to_string().as_bytes()));
        assert_eq!(packed.each_ref().map(|it| it.parse::<Value>().unwrap()), objects);
        assert!(packed[1].bytes.len() * 10 < packed[1].length);
    }
}
