//! The language of a ConditionRoute's conditions: `WHEN => THEN`.

use super::filter::Pattern;

const MAX_CONDITION_BYTES: usize = 4096;
const MAX_VALUE_BYTES: usize = 256;

#[derive(Debug)]
pub struct Condition {
    /// All must hold of the call.
    pub when: Vec<Term>,
    /// All must hold of a provider. With none, the call is blocked.
    pub then: Vec<Term>,
}

/// All that one side says of one key, as Dubbo gathers it. It holds if the key is present, meets nothing in
/// `excluded`, and meets something in `included` unless that is empty.
#[derive(Debug)]
pub struct Term {
    pub key: Key,
    pub included: Vec<Operand>,
    pub excluded: Vec<Operand>,
}

#[derive(Debug, PartialEq)]
pub enum Key {
    Interface,
    Method,
    /// In lower case, as gRPC sends it.
    Attachment(String),
    Argument,
    Parameter(String),
}

#[derive(Debug)]
pub enum Operand {
    Pattern(Pattern),
    /// The value of the consumer's own parameter, taken literally.
    Own(String),
}

pub fn parse(text: &str) -> Result<Condition, String> {
    if text.len() > MAX_CONDITION_BYTES {
        return Err(format!("is longer than {MAX_CONDITION_BYTES} bytes"));
    }
    if text.trim().is_empty() {
        return Err("is empty; write WHEN => THEN, such as method=Get => version=v2".to_owned());
    }
    let (when, then) = text.split_once("=>").unwrap_or(("", text));
    if then.contains("=>") {
        return Err("has more than one =>; write each as a condition of its own".to_owned());
    }
    Ok(Condition { when: side(when, "true")?, then: side(then, "false")? })
}

fn side(text: &str, same_as_empty: &str) -> Result<Vec<Term>, String> {
    let (text, mut terms) = (text.trim(), Vec::<Term>::new());
    if text.is_empty() || text == same_as_empty {
        return Ok(terms);
    }
    for text in text.split('&') {
        let term = term(text.trim())?;
        match terms.iter_mut().find(|earlier| earlier.key == term.key) {
            Some(earlier) => {
                earlier.included.extend(term.included);
                earlier.excluded.extend(term.excluded);
            }
            None => terms.push(term),
        }
    }
    Ok(terms)
}

fn term(text: &str) -> Result<Term, String> {
    let (name, values) =
        text.split_once('=').ok_or_else(|| format!("{text:?} is not of the form KEY=VALUES or KEY!=VALUES"))?;
    let operands = values.split(',').map(|value| operand(value.trim())).collect::<Result<_, _>>();
    let operands = operands.map_err(|cause| format!("in {text:?}, {cause}"))?;
    Ok(match name.strip_suffix('!') {
        Some(name) => Term { key: key(name.trim())?, included: Vec::new(), excluded: operands },
        None => Term { key: key(name.trim())?, included: operands, excluded: Vec::new() },
    })
}

fn key(text: &str) -> Result<Key, String> {
    let name = without_side(text);
    let index = |list: &str| name.strip_prefix(list)?.strip_prefix('[')?.strip_suffix(']');
    let is_name = |name: &str| is_word(name) && !name.contains(['[', ']', ',', '<', '>']);
    match (name, index("attachments"), index("arguments")) {
        ("interface", ..) => Ok(Key::Interface),
        ("method" | "methods", ..) => Ok(Key::Method),
        (_, Some(attachment), _) if is_name(attachment) => Ok(Key::Attachment(attachment.to_ascii_lowercase())),
        (_, _, Some(position)) if position.parse::<u32>().is_ok() => Ok(Key::Argument),
        _ if is_name(name) => Ok(Key::Parameter(name.to_owned())),
        _ => Err(format!("{text:?} is not a key; use method, host, attachments[NAME] or a parameter's name")),
    }
}

fn without_side(name: &str) -> &str {
    name.strip_prefix("consumer.").or_else(|| name.strip_prefix("provider.")).unwrap_or(name)
}

fn operand(text: &str) -> Result<Operand, String> {
    if text.len() > MAX_VALUE_BYTES {
        return Err(format!("a value is longer than {MAX_VALUE_BYTES} bytes"));
    }
    if !is_word(text) {
        return Err(format!("{text:?} is not a value; a value is not empty, and has no space, = or !"));
    }
    if let Some(name) = text.strip_prefix('$') {
        return match without_side(name) {
            "" => Err("$ is not followed by a parameter's name".to_owned()),
            name => Ok(Operand::Own(name.to_owned())),
        };
    }
    if let Some((low, high)) = text.split_once('~') {
        return range(low, high).map(Operand::Pattern).ok_or_else(|| format!("{text:?} is not a range such as 1~100"));
    }
    Ok(Operand::Pattern(match text.split_once('*') {
        Some((_, suffix)) if suffix.contains('*') => return Err(format!("{text:?} has more than one *")),
        Some((prefix, suffix)) => Pattern::Glob { prefix: prefix.to_owned(), suffix: suffix.to_owned() },
        None => Pattern::Exact(text.to_owned()),
    }))
}

/// Either end may be left open. The greatest integer is out of reach, as xDS ends a range before its bound.
fn range(low: &str, high: &str) -> Option<Pattern> {
    let end = |text: &str, open: i64| if text.is_empty() { Some(open) } else { text.parse().ok() };
    let (low, high) = (end(low, i64::MIN)?, end(high, i64::MAX)?.min(i64::MAX - 1));
    (low <= high).then_some(Pattern::Range(low, high))
}

fn is_word(text: &str) -> bool {
    !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || c.is_control() || matches!(c, '=' | '!'))
}

/// Whether a gRPC client's routes can see metadata of this name.
pub fn is_routable_header(name: &str) -> bool {
    let is_legal =
        !name.is_empty() && name.bytes().all(|c| matches!(c, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_' | b'.'));
    is_legal && !name.ends_with("-bin") && !name.starts_with("grpc-")
}
