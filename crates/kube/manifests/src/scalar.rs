//! What a YAML scalar means to `kubectl`: YAML 1.1 with Go's number syntax, then a trip through JSON.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

#[derive(Debug)]
pub enum Scalar {
    Null,
    Bool(bool),
    Integer(i128),
    Float(f64),
    Text(String),
}

impl Scalar {
    /// A scalar with neither quotes nor a tag. Timestamps and base-60 numbers stay text.
    pub fn plain(text: &str) -> Self {
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Self::Bool(true),
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Self::Bool(false),
            ".nan" | ".NaN" | ".NAN" => Self::Float(f64::NAN),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Self::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Self::Float(f64::NEG_INFINITY),
            _ => number(text).unwrap_or_else(|| Self::Text(text.to_owned())),
        }
    }

    /// A scalar tagged `!!name`.
    pub fn tagged(name: &str, text: &str) -> Result<Self, String> {
        match (name, Self::plain(text)) {
            ("null", scalar @ Self::Null)
            | ("bool", scalar @ Self::Bool(_))
            | ("int", scalar @ Self::Integer(_))
            | ("float", scalar @ Self::Float(_)) => Ok(scalar),
            ("float", Self::Integer(whole)) => Ok(Self::Float(whole as f64)),
            ("null" | "bool" | "int" | "float", _) => Err(format!("the value does not fit its tag !!{name}")),
            ("binary", _) => match STANDARD.decode(text.replace(['\r', '\n'], "")) {
                Ok(bytes) => Ok(Self::Text(String::from_utf8_lossy(&bytes).into_owned())),
                Err(_) => Err("the value tagged !!binary is not base64".to_owned()),
            },
            _ => Ok(Self::Text(text.to_owned())),
        }
    }

    pub fn into_value(self) -> Result<Value, &'static str> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(value) => value.into(),
            Self::Integer(value) => integer(value),
            Self::Float(value) if value.is_finite() => float(value),
            Self::Float(_) => return Err("JSON has no infinity or NaN; quote the value if it is text"),
            Self::Text(text) => text.into(),
        })
    }

    pub fn into_key(self) -> Result<String, &'static str> {
        Ok(match self {
            Self::Null => return Err("a key cannot be empty or null; quote it if it is text"),
            Self::Bool(value) => value.to_string(),
            Self::Integer(value) => value.to_string(),
            Self::Float(value) => float_key(value as f32),
            Self::Text(text) => text,
        })
    }
}

/// Kubernetes' integers have 64 bits and a sign. Larger ones become floats.
pub fn integer(value: i128) -> Value {
    i64::try_from(value).map_or_else(|_| (value as f64).into(), Value::from)
}

/// Go writes `3.0` as `3`, so the API server receives an integer.
pub fn float(value: f64) -> Value {
    value.to_string().parse::<i64>().map_or_else(|_| value.into(), Value::from)
}

fn number(text: &str) -> Option<Scalar> {
    let digits = text.replace('_', "");
    if text.starts_with('.') {
        // Here alone, an underscore must stand between two digits.
        let digit = |c: char| c.is_ascii_digit();
        let mut neighbours = text.split('_').zip(text.split('_').skip(1));
        return decimal(&digits)
            .filter(|_| neighbours.all(|(left, right)| left.ends_with(digit) && right.starts_with(digit)));
    }
    if !text.starts_with(|c: char| c.is_ascii_digit() || c == '+' || c == '-') {
        return None;
    }
    whole(&digits).map(Scalar::Integer).or_else(|| decimal(&digits))
}

fn whole(text: &str) -> Option<i128> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ => (if unsigned.starts_with('0') { 8 } else { 10 }, unsigned),
    };
    if digits.starts_with(['+', '-']) {
        return None;
    }
    let size = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Some(if text.starts_with('-') { -size } else { size })
}

/// Rust reads the same decimals as YAML, and besides them only the words for infinity and NaN.
fn decimal(text: &str) -> Option<Scalar> {
    text.parse().ok().filter(|value: &f64| value.is_finite()).map(Scalar::Float)
}

/// Go's `%g` of a 32-bit float.
fn float_key(value: f32) -> String {
    let scientific = format!("{value:e}");
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((_, -4..6)) => value.to_string(),
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None if value.is_nan() => ".nan".to_owned(),
        None => scientific.replace("inf", ".inf"),
    }
}
