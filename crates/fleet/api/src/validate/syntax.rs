//! The syntax of labels, selectors and URLs.

use url::Url;

use crate::names::is_dns_subdomain;
use crate::selector::LabelSelector;
use crate::validate::Field;

const WORD: &str = "at most 63 letters, digits, '-', '_' and '.', starting and ending with a letter or digit";

pub fn is_label_key(text: &str) -> bool {
    let name = text.split_once('/').map_or(Some(text), |(prefix, name)| is_dns_subdomain(prefix).then_some(name));
    name.is_some_and(|name| !name.is_empty() && is_label_value(name))
}

pub fn is_label_value(text: &str) -> bool {
    let punctuation = ['-', '_', '.'];
    text.len() <= 63
        && text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(&c))
        && text.trim_matches(punctuation) == text
}

impl Field<'_> {
    pub(super) fn label_key(&self, key: &str) {
        self.require(
            is_label_key(key),
            format_args!("{key:?} is not a valid key; use {WORD}, after an optional `example.com/`"),
        );
    }

    pub(super) fn label_value(&self, value: &str) {
        self.require(is_label_value(value), format_args!("{value:?} is not a valid value; use {WORD}"));
    }

    pub(crate) fn label_selector(&self, selector: Option<&LabelSelector>) {
        let Some(selector) = selector else { return };
        for (key, value) in &selector.match_labels {
            self.at("matchLabels").label_key(key);
            self.at("matchLabels").label_value(value);
        }
        for (field, requirement) in self.each("matchExpressions", &selector.match_expressions) {
            field.at("key").label_key(&requirement.key);
            field.each("values", &requirement.values).for_each(|(field, value)| field.label_value(value));
            let (operator, none) = (requirement.operator.as_str(), requirement.values.is_empty());
            match operator {
                "In" | "NotIn" => {
                    field.at("values").require(!none, format_args!("{operator} needs values; list at least one"))
                }
                "Exists" | "DoesNotExist" => {
                    field.at("values").require(none, format_args!("{operator} takes no values; remove them"))
                }
                _ => field
                    .at("operator")
                    .report(format_args!("{operator:?} is not an operator; use In, NotIn, Exists or DoesNotExist")),
            }
        }
    }

    /// A URL with a host. The text is never quoted, as it may hold a password.
    pub(crate) fn url(&self, text: &str) -> Option<Url> {
        // The parser forgives missing slashes and stray spaces, which HTTP clients do not.
        let strict = text.contains("://") && !text.contains(":///") && !text.contains(char::is_whitespace);
        let url = Url::parse(text).ok().filter(|url| strict && url.has_host());
        self.require(url.is_some(), "is not a URL with a scheme and a host; write it like https://example.com:6443");
        url
    }

    /// A URL of nothing but scheme, host, port and path.
    pub(super) fn plain_url(&self, text: &str) -> Option<Url> {
        let url = self.url(text)?;
        self.require(url.username().is_empty() && url.password().is_none(), "holds a user name or password; remove it");
        self.require(url.query().is_none_or(str::is_empty), "has a query; remove the part from `?`");
        self.require(url.fragment().is_none_or(str::is_empty), "has a fragment; remove the part from `#`");
        Some(url)
    }
}
