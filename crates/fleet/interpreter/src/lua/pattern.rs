//! Lua 5.1's patterns. The matcher in Lua's C library can backtrack for years and cannot be interrupted; this one
//! asks its budget as it goes.

use std::ops::Range;

use mlua::{Error, IntoLua, Lua, LuaString, MultiValue, Result, Value};

use super::budget::Budget;

const MAX_DEPTH: usize = 200;
const MAX_CAPTURES: usize = 32;
const STEPS_PER_CHECK: usize = 10_000;

/// `string.find`
pub(super) fn find(
    lua: &Lua,
    (text, pattern, start, plain): (LuaString, LuaString, Option<f64>, Option<Value>),
) -> Result<MultiValue> {
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let mut matcher = Matcher::new(lua, &text, &pattern);
    let plain = !matches!(plain, None | Some(Value::Boolean(false)));
    let from = offset(start, text.len());
    let found = if plain { matcher.search_plain(from)? } else { matcher.search(from)? };
    let Some(found) = found else { return Ok(nil()) };
    let ends = [(found.start + 1).into_lua(lua), found.end.into_lua(lua)];
    ends.into_iter().chain(matcher.captured()).collect()
}

/// `string.match`
pub(super) fn first_match(
    lua: &Lua,
    (text, pattern, start): (LuaString, LuaString, Option<f64>),
) -> Result<MultiValue> {
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let mut matcher = Matcher::new(lua, &text, &pattern);
    let Some(found) = matcher.search(offset(start, text.len()))? else { return Ok(nil()) };
    matcher.captured_or_whole(found)
}

/// One step of `string.gmatch`: the offset to go on from, then the captures.
pub(super) fn next_match(lua: &Lua, (text, pattern, from): (LuaString, LuaString, usize)) -> Result<MultiValue> {
    let (text, pattern) = (text.as_bytes(), pattern.as_bytes());
    let mut matcher = Matcher::new(lua, &text, &pattern);
    let Some(found) = matcher.search(from)? else { return Ok(nil()) };
    let next = found.end.max(found.start + 1);
    let mut values = matcher.captured_or_whole(found)?;
    values.push_front(next.into_lua(lua)?);
    Ok(values)
}

fn nil() -> MultiValue {
    MultiValue::from_iter([Value::Nil])
}

/// Lua counts from 1, and from the end if negative.
fn offset(start: Option<f64>, length: usize) -> usize {
    let start = start.unwrap_or(1.0).trunc();
    let offset = if start < 0.0 { length as f64 + start } else { start - 1.0 };
    (offset as usize).min(length)
}

#[derive(Clone)]
enum Capture {
    Open(usize),
    Text(Range<usize>),
    Position(usize),
}

struct Matcher<'a> {
    lua: &'a Lua,
    text: &'a [u8],
    pattern: &'a [u8],
    captures: Vec<Capture>,
    depth: usize,
    steps: usize,
}

impl<'a> Matcher<'a> {
    fn new(lua: &'a Lua, text: &'a [u8], pattern: &'a [u8]) -> Self {
        Matcher { lua, text, pattern, captures: Vec::new(), depth: 0, steps: 0 }
    }

    fn search(&mut self, from: usize) -> Result<Option<Range<usize>>> {
        let anchored = self.pattern.strip_prefix(b"^");
        for start in (from..=self.text.len()).take(if anchored.is_some() { 1 } else { usize::MAX }) {
            if let Some(end) = self.descend(start, anchored.unwrap_or(self.pattern))? {
                return Ok(Some(start..end));
            }
        }
        Ok(None)
    }

    fn search_plain(&mut self, from: usize) -> Result<Option<Range<usize>>> {
        for start in from..=self.text.len() {
            self.spend(1 + self.pattern.len() / 64)?;
            if self.text[start..].starts_with(self.pattern) {
                return Ok(Some(start..start + self.pattern.len()));
            }
        }
        Ok(None)
    }

    fn captured(&self) -> impl Iterator<Item = Result<Value>> {
        self.captures.iter().map(|capture| match capture {
            Capture::Open(_) => Err(Error::runtime("unfinished capture")),
            Capture::Text(range) => self.lua.create_string(&self.text[range.clone()]).map(Value::String),
            Capture::Position(at) => (at + 1).into_lua(self.lua),
        })
    }

    fn captured_or_whole(&mut self, whole: Range<usize>) -> Result<MultiValue> {
        if self.captures.is_empty() {
            self.captures.push(Capture::Text(whole));
        }
        self.captured().collect()
    }

    fn spend(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps < STEPS_PER_CHECK {
            return Ok(());
        }
        self.steps = 0;
        Budget::check(self.lua)
    }

    /// Where a match of `pattern` that starts at `at` ends. A failure leaves the captures as they were.
    fn descend(&mut self, at: usize, pattern: &[u8]) -> Result<Option<usize>> {
        if self.depth == MAX_DEPTH {
            return Err(Error::runtime("pattern too complex"));
        }
        self.depth += 1;
        let end = self.advance(at, pattern);
        self.depth -= 1;
        end
    }

    fn advance(&mut self, mut at: usize, mut pattern: &[u8]) -> Result<Option<usize>> {
        loop {
            self.spend(1)?;
            let (next, rest) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok((at == self.text.len()).then_some(at)),
                [b'(', b')', rest @ ..] => return self.open(Capture::Position(at), at, rest),
                [b'(', rest @ ..] => return self.open(Capture::Open(at), at, rest),
                [b')', rest @ ..] => return self.close(at, rest),
                [b'%', b'b', open, close, rest @ ..] => (self.balanced(at, *open, *close)?, rest),
                [b'%', b'f', set @ ..] if set.starts_with(b"[") => {
                    let (set, rest) = split_class(set)?;
                    self.spend(set.len())?;
                    let inside = |at: Option<usize>| in_class(set, *at.and_then(|at| self.text.get(at)).unwrap_or(&0));
                    ((!inside(at.checked_sub(1)) && inside(Some(at))).then_some(at), rest)
                }
                [b'%', digit @ b'0'..=b'9', rest @ ..] => (self.repeat_capture(at, *digit)?, rest),
                _ => match split_class(pattern)? {
                    (class, [repeat @ (b'*' | b'+' | b'-' | b'?'), rest @ ..]) => {
                        return self.repeat(at, class, *repeat, rest);
                    }
                    (class, rest) => (self.is_at(at, class)?.then_some(at + 1), rest),
                },
            };
            let Some(next) = next else { return Ok(None) };
            (at, pattern) = (next, rest);
        }
    }

    fn is_at(&mut self, at: usize, class: &[u8]) -> Result<bool> {
        self.spend(class.len())?;
        Ok(self.text.get(at).is_some_and(|byte| in_class(class, *byte)))
    }

    fn repeat(&mut self, at: usize, class: &[u8], repeat: u8, rest: &[u8]) -> Result<Option<usize>> {
        let mut end = at;
        if repeat == b'-' {
            loop {
                match self.descend(end, rest)? {
                    None if self.is_at(end, class)? => end += 1,
                    outcome => return Ok(outcome),
                }
            }
        }
        while (repeat != b'?' || end == at) && self.is_at(end, class)? {
            end += 1;
        }
        for end in (at + usize::from(repeat == b'+')..=end).rev() {
            if let Some(found) = self.descend(end, rest)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn open(&mut self, capture: Capture, at: usize, rest: &[u8]) -> Result<Option<usize>> {
        if self.captures.len() == MAX_CAPTURES {
            return Err(Error::runtime("too many captures"));
        }
        self.captures.push(capture);
        let end = self.descend(at, rest)?;
        if end.is_none() {
            self.captures.pop();
        }
        Ok(end)
    }

    fn close(&mut self, at: usize, rest: &[u8]) -> Result<Option<usize>> {
        let innermost = self.captures.iter().enumerate().rev().find_map(|(index, capture)| match capture {
            Capture::Open(start) => Some((index, *start)),
            _ => None,
        });
        let (index, start) = innermost.ok_or_else(|| Error::runtime("invalid pattern capture"))?;
        self.captures[index] = Capture::Text(start..at);
        let end = self.descend(at, rest)?;
        if end.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(end)
    }

    fn balanced(&mut self, at: usize, open: u8, close: u8) -> Result<Option<usize>> {
        if self.text.get(at) != Some(&open) {
            return Ok(None);
        }
        let mut unclosed = 1;
        for (index, byte) in self.text.iter().enumerate().skip(at + 1) {
            self.spend(1)?;
            unclosed += if *byte == close { -1 } else { i64::from(*byte == open) };
            if unclosed == 0 {
                return Ok(Some(index + 1));
            }
        }
        Ok(None)
    }

    fn repeat_capture(&mut self, at: usize, digit: u8) -> Result<Option<usize>> {
        let capture = digit.checked_sub(b'1').and_then(|index| self.captures.get(usize::from(index)));
        let range = match capture.cloned() {
            Some(Capture::Text(range)) => range,
            Some(Capture::Position(_)) => return Ok(None),
            Some(Capture::Open(_)) | None => return Err(Error::runtime("invalid capture index")),
        };
        self.spend(range.len())?;
        Ok(self.text[at..].starts_with(&self.text[range.clone()]).then_some(at + range.len()))
    }
}

/// Splits off the first item that matches one byte: a literal, `.`, `%x` or `[set]`.
fn split_class(pattern: &[u8]) -> Result<(&[u8], &[u8])> {
    let length = match pattern {
        [b'%', ..] => 2,
        [b'[', set @ ..] => {
            // The first member may be `]` itself.
            let mut at = 1 + usize::from(set.starts_with(b"^"));
            loop {
                at += if pattern.get(at) == Some(&b'%') { 2 } else { 1 };
                if pattern.get(at).is_none_or(|byte| *byte == b']') {
                    break at + 1;
                }
            }
        }
        _ => 1,
    };
    pattern.split_at_checked(length).ok_or_else(|| Error::runtime("malformed pattern (ends with '%' or lacks ']')"))
}

fn in_class(class: &[u8], byte: u8) -> bool {
    match class {
        [b'.'] => true,
        [b'%', name] => in_named_class(*name, byte),
        [b'[', b'^', set @ .., b']'] => !in_set(set, byte),
        [b'[', set @ .., b']'] => in_set(set, byte),
        _ => class == [byte],
    }
}

fn in_set(mut set: &[u8], byte: u8) -> bool {
    loop {
        let (found, rest) = match set {
            [] => return false,
            [b'%', name, rest @ ..] => (in_named_class(*name, byte), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [member, rest @ ..] => (*member == byte, rest),
        };
        if found {
            return true;
        }
        set = rest;
    }
}

fn in_named_class(name: u8, byte: u8) -> bool {
    let inside = match name.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return name == byte,
    };
    inside != name.is_ascii_uppercase()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn agrees_with_the_matcher_in_c(
            text in "[ab1 ()\\]-]{0,8}",
            pattern in r"\^?(([ab1.]|%[adsWp(]|\[\^?\]?(a-b|%d|1-| )\])[*+?-]?|\(|\)|%1|%b\(\)|%f\[%w\]){0,5}\$?",
            start in -3..4,
        ) {
            let lua = Lua::new();
            let show = |values: MultiValue| values.iter().map(|value| value.to_string().unwrap()).collect::<Vec<_>>();
            let ours = [("find", lua.create_function(find)?), ("match", lua.create_function(first_match)?)];
            for (name, ours) in ours {
                let theirs: mlua::Function = lua.load(format!("string.{name}")).eval()?;
                let arguments = (text.as_str(), pattern.as_str(), start);
                // C skips the matcher when it sees no special character, and does not count `)` as one.
                if pattern.contains(['^', '$', '*', '+', '?', '.', '(', '[', '%', '-']) {
                    prop_assert_eq!(ours.call(arguments).map(show).ok(), theirs.call(arguments).map(show).ok());
                }
            }
        }
    }
}
