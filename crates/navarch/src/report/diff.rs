//! One changed field as text: a line for a value, and a line diff for a file held in a string.

use navarch_inspect::FieldChange;
use serde_json::Value;
use similar::TextDiff;

use super::line;
use crate::style::{self, Stream};

const INDENT: usize = 4;
const CONTEXT_LINES: usize = 1;

pub fn show(change: &FieldChange) -> String {
    let path = &change.path;
    let texts = [&change.before, &change.after].map(|side| side.as_ref().map_or(Some(""), Value::as_str));
    let sign = if change.before.is_none() {
        '+'
    } else if change.after.is_none() {
        '-'
    } else {
        '~'
    };
    match texts {
        [Some(before), Some(after)] if before.contains('\n') || after.contains('\n') => {
            signed(INDENT, &format!("{sign} {path}:")) + &lines(before, after)
        }
        _ => {
            let sides: Vec<_> = change.before.iter().chain(&change.after).map(value).collect();
            signed(INDENT, &format!("{sign} {path}: {}", sides.join(" -> ")))
        }
    }
}

/// A line in the colour of the sign that it starts with.
fn signed(indent: usize, text: &str) -> String {
    let style = match text.chars().next() {
        Some('+') => style::GOOD,
        Some('-') => style::BAD,
        Some('~') => style::WAITING,
        _ => return line(indent, text),
    };
    Stream::Stdout.paint(style, line(indent, text).trim_end()) + "\n"
}

fn lines(before: &str, after: &str) -> String {
    let diff = TextDiff::from_lines(before, after);
    let hunks = diff.grouped_ops(CONTEXT_LINES).into_iter().map(|hunk| {
        let changes = hunk.iter().flat_map(|operation| diff.iter_changes(operation));
        changes
            .map(|it| signed(INDENT + 4, &format!("{} {}", it.tag(), it.value().trim_end_matches('\n'))))
            .collect::<String>()
    });
    hunks.collect::<Vec<_>>().join(&line(INDENT + 4, "..."))
}

/// Text goes without quotes, unless it could then be taken for something else.
fn value(value: &Value) -> String {
    let is_plain = |text: &&str| {
        !text.is_empty()
            && text.trim() == *text
            && !text.contains(" -> ")
            && serde_json::from_str::<Value>(text).is_err()
    };
    value.as_str().filter(is_plain).map_or_else(|| value.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(before: Option<Value>, after: Option<Value>, expected: &str) {
        assert_eq!(show(&FieldChange { path: "a".into(), before, after }), expected);
    }

    #[test]
    fn text_that_looks_like_a_number_keeps_its_quotes() {
        check(Some(json!("nginx:1")), Some(json!("2")), "    ~ a: nginx:1 -> \"2\"\n");
        check(None, Some(json!(["-v"])), "    + a: [\"-v\"]\n");
    }

    #[test]
    fn a_file_in_a_string_shows_only_the_lines_around_a_change() {
        let expected = "    ~ a:\n          2\n        - 3\n        + x\n";
        check(Some(json!("1\n2\n3\n")), Some(json!("1\n2\nx\n")), expected);
    }
}
