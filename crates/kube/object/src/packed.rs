//! JSON text, held compressed.
//!
//! Objects of one kind share most of their text, and little of it repeats within one object. So the first of each kind
//! and size serves as the dictionary for the rest. Size tells apart what one dictionary would serve badly, such as a new
//! object and one that has its status.

use std::collections::BTreeMap;
use std::sync::Arc;

use lz4_flex::block::{compress_with_dict, decompress_with_dict};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

const LONGEST_DICTIONARY: usize = 8 << 10;

/// The dictionaries for one form of text, by kind.
#[derive(Default)]
pub struct Packer(Mutex<BTreeMap<String, BySize>>);

type BySize = BTreeMap<usize, Arc<[u8]>>;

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
        let text = &json[..json.len().min(LONGEST_DICTIONARY)];
        let (mut all, size) = (self.0.lock(), size_class(text.len()));
        if let Some(known) = all.get(kind).and_then(|by_size| by_size.get(&size)) {
            return known.clone();
        }
        all.retain(|_, by_size| {
            by_size.retain(|_, dictionary| Arc::strong_count(dictionary) > 1);
            !by_size.is_empty()
        });
        all.entry(kind.to_owned()).or_default().entry(size).or_insert(text.into()).clone()
    }
}

/// The length, rounded up by at most an eighth.
fn size_class(length: usize) -> usize {
    length.next_multiple_of((length.next_power_of_two() / 16).max(1))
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

    #[test]
    fn what_objects_gain_later_takes_little_room_too() {
        let packer = Packer::new();
        let numbers = |from: u64| Vec::from_iter((from..from + 50).map(|it| it.wrapping_mul(0x9e37_79b9_7f4a_7c15)));
        let reported = |name| json!({"name": name, "spec": numbers(0), "status": numbers(50)});
        let objects = [json!({"name": "a", "spec": numbers(0)}), reported("a"), reported("b")];
        let packed = objects.each_ref().map(|object| packer.pack("Kind", object.to_string().as_bytes()));
        assert!(packed[2].bytes.len() * 10 < packed[2].length);
    }
}
