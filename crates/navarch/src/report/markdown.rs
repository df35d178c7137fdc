//! Users' text in GitHub's Markdown. It only ever appears as code, where no tag, link or mention is acted on.

use crate::output::printable;

/// In bytes: of a phrase, of one line in a block, and of a whole block.
const PHRASE_LIMIT: usize = 500;
const LINE_LIMIT: usize = 400;
const BLOCK_LIMIT: usize = 8_000;

/// Text within a line.
pub fn code(text: &str) -> String {
    let text = shortened(&printable(text), PHRASE_LIMIT);
    let quote = "`".repeat(longest_backtick_run(&text) + 1);
    let pad = if text.is_empty() || text.contains('`') { " " } else { "" };
    format!("{quote}{pad}{text}{pad}{quote}")
}

/// Text within a table, where a bar would end the cell even inside code.
pub fn cell(text: &str) -> String {
    code(text).replace('|', "\\|")
}

/// Lines of text, and an empty one after them. A block that is cut says so.
pub fn block(text: &str) -> String {
    let mut body = String::new();
    for (number, line) in text.lines().enumerate() {
        if body.len() > BLOCK_LIMIT {
            body += &format!("... and {} more lines\n", text.lines().count() - number);
            break;
        }
        body += &shortened(&printable(line), LINE_LIMIT);
        body.push('\n');
    }
    let fence = "`".repeat(longest_backtick_run(&body).max(2) + 1);
    format!("{fence}text\n{body}{fence}\n\n")
}

/// `summary` must hold no user's text.
pub fn folded(summary: &str, body: &str) -> String {
    format!("<details><summary>{summary}</summary>\n\n{body}</details>\n\n")
}

fn shortened(text: &str, limit: usize) -> String {
    if text.len() <= limit { text.to_owned() } else { format!("{}...", &text[..text.floor_char_boundary(limit)]) }
}

fn longest_backtick_run(text: &str) -> usize {
    text.split(|c| c != '`').map(str::len).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_text_ends_its_own_code() {
        assert_eq!(code("@all <b>"), "`@all <b>`");
        assert_eq!(code("`a``\n# b"), "``` `a``\\n# b ```");
        assert_eq!(cell("a|b"), "`a\\|b`");
        assert_eq!(block("````\n</details>\r# a"), "`````text\n````\n</details>\\r# a\n`````\n\n");
    }

    #[test]
    fn long_text_is_cut_between_characters_and_says_so() {
        assert_eq!(code(&"€".repeat(1000)), format!("`{}...`", "€".repeat(166)));
        assert!(block(&"123456789\n".repeat(1000)).ends_with("123456789\n... and 199 more lines\n```\n\n"));
    }
}
