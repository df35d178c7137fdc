//! Computing a value once for all who want it, and naming values by their content.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use aws_lc_rs::digest::{SHA256, digest};
use parking_lot::Mutex;
use serde::Serialize;

/// Remembers a value for as long as someone holds it, so it never outgrows what is in use.
pub struct Memo<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> Memo<K, V> {
    pub fn get(&self, key: K, compute: impl FnOnce() -> V) -> Arc<V> {
        let mut values = self.0.lock();
        if let Some(value) = values.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        if values.len() == values.capacity() {
            values.retain(|_, value| value.strong_count() > 0);
            let live = values.len();
            values.reserve(live);
        }
        let value = Arc::new(compute());
        values.insert(key, Arc::downgrade(&value));
        value
    }
}

/// The same in every process. It is cryptographic because clients' own parameters go into what is shared by digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Digest(pub u128);

impl Digest {
    pub fn of(value: &impl Serialize) -> Self {
        let json = serde_json::to_vec(value).expect("what is digested has only text for keys");
        let sum = digest(&SHA256, &json);
        Self(sum.as_ref().iter().take(16).fold(0, |number, byte| (number << 8) | u128::from(*byte)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_computed_once_while_held_and_then_forgotten() {
        let memo = Memo::default();
        let held = memo.get(0, || "first");
        for key in 1..10_000 {
            memo.get(key, || "passing");
        }
        assert!(memo.0.lock().len() < 20);
        assert_eq!(*memo.get(0, || "second"), "first");
        drop(held);
        assert_eq!(*memo.get(0, || "second"), "second");
    }
}
