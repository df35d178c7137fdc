//! A small stand-in for a large value, to notice that it changed. Not proof against an adversary.

use std::fmt;
use std::num::ParseIntError;
use std::str::FromStr;

use serde_json::Value;
use xxhash_rust::xxh3::xxh3_128;

/// The XXH3-128 hash of some bytes. It is stored in objects, so its definition never changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(u128);

impl Digest {
    /// Of a value's compact JSON, in which keys are sorted.
    pub fn of(value: &Value) -> Self {
        Self::of_bytes(&serde_json::to_vec(value).expect("a JSON value has only string keys"))
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(xxh3_128(bytes))
    }

    pub fn to_bytes(self) -> [u8; 16] {
        self.0.to_le_bytes()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl FromStr for Digest {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self)
    }
}
