//! Kubernetes resource quantities, such as `250m` and `4Gi`.
//!
//! Values are exact to a nano-unit, finer input is rounded away from zero, and arithmetic saturates near 10^29.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::{fmt, iter, ops};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Amounts by resource name.
pub type ResourceList = BTreeMap<String, Quantity>;

/// An amount. It remembers its notation for printing, and compares by value alone.
#[derive(Clone, Copy, Default)]
pub struct Quantity {
    nanos: i128,
    notation: Notation,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Notation {
    #[default]
    Decimal,
    Binary,
    Exponent,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a quantity; write a number with an optional suffix, such as 250m, 2 or 4Gi")]
pub struct InvalidQuantity(String);

const UNIT: i128 = 1_000_000_000;
const MILLI: i128 = 1_000_000;
/// Successive powers of 1000, from a nano-unit.
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
/// Successive powers of 1024, from a unit.
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

impl Quantity {
    pub const ZERO: Self = Self { nanos: 0, notation: Notation::Decimal };

    pub fn from_value(units: i64) -> Self {
        Self { nanos: i128::from(units) * UNIT, ..Self::ZERO }
    }

    pub fn from_milli(millis: i64) -> Self {
        Self { nanos: i128::from(millis) * MILLI, ..Self::ZERO }
    }

    /// An amount that prints with binary suffixes.
    pub fn from_bytes(bytes: i64) -> Self {
        Self { notation: Notation::Binary, ..Self::from_value(bytes) }
    }

    /// In whole units, rounded away from zero.
    pub fn value(self) -> i64 {
        self.count(UNIT)
    }

    /// In thousandths, rounded away from zero.
    pub fn milli(self) -> i64 {
        self.count(MILLI)
    }

    pub fn as_f64(self) -> f64 {
        (self.nanos / UNIT) as f64 + (self.nanos % UNIT) as f64 / UNIT as f64
    }

    pub fn is_zero(self) -> bool {
        self.nanos == 0
    }

    pub fn is_negative(self) -> bool {
        self.nanos < 0
    }

    fn count(self, step: i128) -> i64 {
        let steps = self.nanos / step + (self.nanos % step).signum();
        steps.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// The result of combining with `other`. As in Kubernetes, a zero takes on the other side's notation.
    fn combined(self, other: Self, nanos: i128) -> Self {
        Self { nanos, notation: if self.is_zero() { other.notation } else { self.notation } }
    }
}

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, InvalidQuantity> {
        parse(text).ok_or_else(|| InvalidQuantity(text.into()))
    }
}

fn parse(text: &str) -> Option<Quantity> {
    let (whole, rest) = split_digits(text.strip_prefix(['+', '-']).unwrap_or(text));
    let (fraction, suffix) = rest.strip_prefix('.').map_or(("", rest), split_digits);
    if whole.is_empty() && fraction.is_empty() {
        return None;
    }
    let (notation, factor, exponent) = parse_suffix(suffix)?;
    let digits = multiply(whole.bytes().chain(fraction.bytes()), factor);
    let mut nanos = shift(&digits, exponent.saturating_sub(fraction.len() as i64));
    if notation == Notation::Binary {
        nanos = nanos.min(i128::from(i64::MAX) * UNIT);
    }
    Some(Quantity { nanos: if text.starts_with('-') { -nanos } else { nanos }, notation })
}

fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()))
}

/// The suffix's notation, and its worth in nano-units as a factor and a power of ten.
fn parse_suffix(suffix: &str) -> Option<(Notation, u64, i64)> {
    if let Some(power) = DECIMAL_SUFFIXES.iter().position(|it| *it == suffix) {
        return Some((Notation::Decimal, 1, 3 * power as i64));
    }
    if let Some(power) = BINARY_SUFFIXES.iter().position(|it| *it == suffix) {
        return Some((Notation::Binary, 1 << (10 * power), 9));
    }
    let exponent: i64 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((Notation::Exponent, 1, exponent.saturating_add(9)))
}

/// Long multiplication of ASCII digits. The product's digits come least significant first.
fn multiply(digits: impl DoubleEndedIterator<Item = u8>, factor: u64) -> Vec<u8> {
    let mut carry = 0;
    let room_for_carry = iter::repeat_n(b'0', 19);
    let step = |digit: u8| {
        let sum = u64::from(digit - b'0') * factor + carry;
        carry = sum / 10;
        (sum % 10) as u8
    };
    digits.rev().chain(room_for_carry).map(step).collect()
}

/// `digits` (least significant first) times ten to the `exponent`, rounded up.
fn shift(digits: &[u8], exponent: i64) -> i128 {
    let below_one = usize::try_from(exponent.min(0).unsigned_abs()).unwrap_or(usize::MAX);
    let (dropped, kept) = digits.split_at(below_one.min(digits.len()));
    let whole = kept.iter().rev().fold(0_i128, |sum, digit| sum.saturating_mul(10).saturating_add((*digit).into()));
    let scale = 10_i128.saturating_pow(exponent.clamp(0, 40) as u32);
    whole.saturating_mul(scale).saturating_add(dropped.iter().any(|digit| *digit != 0).into())
}

/// Prints the canonical form: no fraction, and the largest suffix that loses nothing.
impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_zero() {
            return f.write_str("0");
        }
        let units = self.nanos / UNIT;
        if self.notation == Notation::Binary && self.nanos % UNIT == 0 && units.abs() >= 1024 {
            let (mantissa, power) = reduce(units, 1024, BINARY_SUFFIXES.len() - 1);
            return write!(f, "{mantissa}{}", BINARY_SUFFIXES[power]);
        }
        if self.notation == Notation::Exponent {
            return match reduce(self.nanos, 1000, usize::MAX) {
                (mantissa, 3) => write!(f, "{mantissa}"),
                (mantissa, power) => write!(f, "{mantissa}e{}", 3 * power as i64 - 9),
            };
        }
        let (mantissa, power) = reduce(self.nanos, 1000, DECIMAL_SUFFIXES.len() - 1);
        write!(f, "{mantissa}{}", DECIMAL_SUFFIXES[power])
    }
}

/// Divides a non-zero number by `base` for as long as that is exact, at most `limit` times.
fn reduce(mut mantissa: i128, base: i128, limit: usize) -> (i128, usize) {
    let mut power = 0;
    while power < limit && mantissa % base == 0 {
        mantissa /= base;
        power += 1;
    }
    (mantissa, power)
}

impl fmt::Debug for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Hash for Quantity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nanos.hash(state);
    }
}

impl ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combined(other, self.nanos.saturating_add(other.nanos))
    }
}

impl ops::AddAssign for Quantity {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl ops::Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combined(other, self.nanos.saturating_sub(other.nanos))
    }
}

impl ops::SubAssign for Quantity {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl ops::Mul<i64> for Quantity {
    type Output = Self;

    fn mul(self, factor: i64) -> Self {
        Self { nanos: self.nanos.saturating_mul(factor.into()), ..self }
    }
}

impl iter::Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(quantities: I) -> Self {
        quantities.fold(Self::ZERO, ops::Add::add)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(QuantityVisitor)
    }
}

struct QuantityVisitor;

impl de::Visitor<'_> for QuantityVisitor {
    type Value = Quantity;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a quantity such as 250m, 2 or 4Gi")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
        text.trim().parse().map_err(E::custom)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Quantity, E> {
        Ok(Quantity::from_value(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Quantity, E> {
        self.visit_str(&number.to_string())
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "anyOf": [{"type": "integer"}, {"type": "string"}],
            "pattern": r"^[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,18})?$",
        })
    }
}

#[cfg(test)]
mod tests;
