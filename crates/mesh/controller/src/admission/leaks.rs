//! Finds private keys in an object: PEM or DER, as they are or in base64. Only the field is told, never its content.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;

/// How many layers of base64 are looked through.
const LAYERS: usize = 3;
/// In base64, nothing shorter is a key or its PEM header.
const SHORTEST: usize = 24;

/// The first field that holds a private key. `path` is that of `value`.
pub fn field_with_key(value: &Value, path: &str) -> Option<String> {
    match value {
        Value::Object(fields) => fields.iter().find_map(|(name, value)| {
            if holds_key(name.as_bytes(), LAYERS) {
                return Some(path.to_owned());
            }
            field_with_key(value, format!("{path}.{name}").trim_start_matches('.'))
        }),
        Value::Array(items) => {
            items.iter().enumerate().find_map(|(index, item)| field_with_key(item, &format!("{path}[{index}]")))
        }
        // An annotation may hold a whole object, in JSON, whose line breaks are escaped.
        Value::String(text) => holds_key(text.replace("\\n", "\n").as_bytes(), LAYERS).then(|| path.to_owned()),
        _ => None,
    }
}

fn holds_key(bytes: &[u8], layers: usize) -> bool {
    let text = String::from_utf8_lossy(bytes);
    if text.contains("PRIVATE KEY--") || is_der_key(bytes) {
        return true;
    }
    let encodes_key = |run: &str| {
        let digits = String::from_iter(run.split_ascii_whitespace());
        let whole = &digits[..digits.len() / 4 * 4];
        whole.len() >= SHORTEST && STANDARD.decode(whole).is_ok_and(|inner| holds_key(&inner, layers - 1))
    };
    // Base64 may be wrapped over lines, or be one word among others.
    let runs = text.split(|c: char| !(c.is_ascii_alphanumeric() || c.is_ascii_whitespace() || "+/".contains(c)));
    layers > 0 && runs.flat_map(|run| run.split_ascii_whitespace().chain([run])).any(encodes_key)
}

/// PKCS#1, PKCS#8, PKCS#12 and SEC1 are each a sequence that opens with a small version number. A certificate is not.
fn is_der_key(bytes: &[u8]) -> bool {
    let ([0x30, 0..=0x7f, content @ ..] | [0x30, 0x81, _, content @ ..] | [0x30, 0x82, _, _, content @ ..]) = bytes
    else {
        return false;
    };
    matches!(content, [0x02, 0x01, 0 | 1 | 3, 0x02 | 0x04 | 0x30, ..])
}
