//! In gopher-lua, `pairs` visits a table's keys in the order in which they were added, and scripts build lists that
//! way. Lua 5.1 forgets that order, so each table constructor is wrapped in a call that starts to record it.

/// Turns `{b = 1, a = 2}` into `(__ordered({b = 1, a = 2},"b","a"))`. Every line keeps its number.
pub(super) fn record(source: &str) -> String {
    let mut wrapped = String::new();
    // For each open constructor, the arguments that name its keys.
    let mut open: Vec<String> = Vec::new();
    let (mut rest, mut recent) = (source, [""; 3]);
    while !rest.is_empty() {
        let (token, after) = rest.split_at(token_length(rest));
        match (token, open.last_mut()) {
            ("{", _) => {
                open.push(String::new());
                wrapped += "(__ordered({";
            }
            ("}", Some(keys)) => {
                wrapped += &format!("}}{keys}))");
                open.pop();
            }
            ("=", Some(keys)) => {
                *keys += &key_argument(recent).unwrap_or_default();
                wrapped += token;
            }
            _ => wrapped += token,
        }
        if !token.trim().is_empty() {
            recent = [recent[1], recent[2], token];
        }
        rest = after;
    }
    wrapped
}

/// For the key in `name =` or `["name"] =`, given the three tokens before the `=`.
fn key_argument(recent: [&str; 3]) -> Option<String> {
    match recent {
        [.., name] if name.starts_with(is_word) => Some(format!(",\"{name}\"")),
        ["[", text, "]"] if text.starts_with(['"', '\'']) && !text.contains(['\n', '\r']) => Some(format!(",{text}")),
        _ => None,
    }
}

fn is_word(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}

/// A comment, a string, a word, `==`, or else one character.
fn token_length(text: &str) -> usize {
    if let Some(comment) = text.strip_prefix("--") {
        return 2 + long_bracket_length(comment).or(comment.find(['\n', '\r'])).unwrap_or(comment.len());
    }
    match text.chars().next() {
        Some(quote @ ('"' | '\'')) => {
            let mut escaped = true;
            let end = text.find(|c| {
                let closes = c == quote && !escaped;
                escaped = c == '\\' && !escaped;
                closes
            });
            end.map_or(text.len(), |end| end + 1)
        }
        Some('[') => long_bracket_length(text).unwrap_or(1),
        Some('=') if text.starts_with("==") => 2,
        Some(first) if is_word(first) => text.find(|c| !is_word(c)).unwrap_or(text.len()),
        first => first.map_or(0, char::len_utf8),
    }
}

/// Of `[[...]]`, `[=[...]=]` and so on.
fn long_bracket_length(text: &str) -> Option<usize> {
    let inside = text.strip_prefix('[')?;
    let (level, rest) = inside.split_at(inside.find(|c| c != '=')?);
    let close = format!("]{level}]");
    Some(rest.strip_prefix('[')?.find(&close)? + 2 * close.len())
}
