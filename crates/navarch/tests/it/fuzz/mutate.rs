//! Small random changes to text and to JSON.

use fastrand::Rng;
use serde_json::{Value, json};

/// Punctuation that some syntax here gives a meaning, numbers at the edge of a type, and characters of every width.
const PIECES: &str = "0 1 -1 + - . , : ; / // .. \\ @ = != => & * ~ ~1 $ ${ } { [ ] ( ) ! < > \" ' % %2f %2e%2e %00 # ? | _ e E \
    e-9 Ki Ei m h s null true é 🚢 \u{0} \u{7f} \u{feff} \u{130} 255 65536 2147483647 -2147483648 4294967296 \
    9223372036854775807 -9223372036854775808 18446744073709551616 1e308 99999999999999999999999999999999999999999";

fn piece(random: &mut Rng) -> &'static str {
    static ALL: std::sync::LazyLock<Vec<&str>> =
        std::sync::LazyLock::new(|| PIECES.split(' ').chain([" ", "\n", "\t", "\r\n"]).collect());
    ALL[random.usize(..ALL.len())]
}

/// One of `seeds`, changed up to three times.
pub fn text(random: &mut Rng, seeds: &[&str]) -> String {
    let seed = seeds[random.usize(..seeds.len())];
    String::from_utf8_lossy(&bytes(random, seed.as_bytes())).into()
}

pub fn bytes(random: &mut Rng, seed: &[u8]) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..random.u8(1..4) {
        let start = random.usize(..=bytes.len());
        let end = bytes.len().min(start + random.usize(..8));
        match random.u8(..12) {
            0..=2 => drop(bytes.splice(start..start, piece(random).bytes())),
            3..=5 => drop(bytes.splice(start..end, piece(random).bytes())),
            6..=7 => drop(bytes.drain(start..end)),
            8 => bytes.truncate(start),
            9 => bytes[start..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << random.u8(..8)),
            _ => {
                let repeated = bytes[start..end].repeat(if random.u8(..8) == 0 { 300 } else { 1 });
                drop(bytes.splice(start..start, repeated));
            }
        }
    }
    bytes
}

/// `seed`, with up to three of its values changed. Most changes keep the type, so that they pass a schema.
pub fn json(random: &mut Rng, seed: &Value) -> Value {
    let mut document = seed.clone();
    for _ in 0..random.u8(1..4) {
        let mut all = Vec::new();
        pointers(&document, String::new(), &mut all);
        let [target, source] = [(); 2].map(|()| all[random.usize(..all.len())].clone());
        let other = document.pointer(&source).cloned().unwrap();
        change(random, document.pointer_mut(&target).unwrap(), other);
    }
    document
}

fn pointers(value: &Value, own: String, all: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, field)| {
            pointers(field, format!("{own}/{}", key.replace('~', "~0").replace('/', "~1")), all);
        }),
        Value::Array(items) => (0..).zip(items).for_each(|(index, item)| pointers(item, format!("{own}/{index}"), all)),
        _ => {}
    }
    all.push(own);
}

fn change(random: &mut Rng, value: &mut Value, other: Value) {
    const NUMBERS: [i64; 8] = [0, -1, 1, 1000, i32::MAX as i64, i32::MIN as i64, i64::MAX, i64::MIN];
    match (random.u8(..10), &mut *value) {
        (0, _) => {
            *value = random.choice([json!(null), json!([]), json!({}), json!(""), json!(0.5), json!(true)]).unwrap()
        }
        (1, _) => *value = other,
        (2, Value::String(old)) => *old = piece(random).into(),
        (_, Value::String(old)) => *value = changed_text(random, old).into(),
        (_, Value::Number(_)) => *value = json!(random.choice(NUMBERS)),
        (_, Value::Bool(old)) => *old = !*old,
        (2..=5, Value::Array(items)) => items.extend(items.clone()),
        (_, Value::Array(items)) => drop(items.pop()),
        (choice, Value::Object(fields)) => {
            let key = random.choice(fields.keys().cloned().collect::<Vec<_>>());
            let removed = key.and_then(|key| fields.remove_entry(&key)).filter(|_| choice == 2);
            fields.extend(removed.map(|(key, field)| (text(random, &[&key]), field)));
        }
        (_, Value::Null) => *value = other,
    }
}

/// Stored annotations hold JSON, some of them after a version.
fn changed_text(random: &mut Rng, old: &str) -> String {
    let (prefix, rest) = old.strip_prefix("v1:").map_or(("", old), |rest| ("v1:", rest));
    match serde_json::from_str(rest) {
        Ok(inner @ (Value::Object(_) | Value::Array(_))) if random.u8(..4) > 0 => {
            format!("{prefix}{}", json(random, &inner))
        }
        _ => text(random, &[old]),
    }
}
