//! A binding records a digest of its template, and whoever may read bindings could test guesses of a Secret against
//! that. So a Secret's digest is keyed, and the key is an annotation of the Secret itself: exactly those who can read it
//! can compute the digest, as `explain` must.

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use navarch_api::Digest;
use navarch_api::binding::Binding;
use navarch_api::keys::annotation::DIGEST_KEY;

use crate::Template;
use crate::annotation::{INHERITED, TEMPLATE_DIGEST};
use crate::tolerance::inherited_state;

const PLAIN: &str = "v1:";
const KEYED: &str = "v2:";

impl Template {
    /// `state` as an annotation of a binding stores it.
    pub(crate) fn mark(&self, state: Digest) -> String {
        let Some(key) = self.digest_key() else { return format!("{PLAIN}{state}") };
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()), &state.to_bytes());
        format!("{KEYED}{}", URL_SAFE_NO_PAD.encode(tag))
    }

    /// Whether `mark` was made of `state`, with the key or before there was one.
    pub(crate) fn is_marked_by(&self, mark: &str, state: Digest) -> bool {
        match mark.strip_prefix(PLAIN) {
            Some(plain) => plain.parse() == Ok(state),
            None => mark == self.mark(state),
        }
    }

    /// The annotation to write, if this is a Secret without a key.
    pub(crate) fn missing_digest_key(&self, random: impl FnOnce() -> String) -> Option<(&'static str, String)> {
        let is_secret = self.gvk.group.is_empty() && self.gvk.kind == "Secret";
        (is_secret && self.digest_key().is_none()).then(|| (DIGEST_KEY, format!("v1:{}:{}", self.uid, random())))
    }

    /// A key that was copied from another Secret is known to the readers of that one, and does not count.
    fn digest_key(&self) -> Option<&str> {
        self.annotations.get(DIGEST_KEY)?.strip_prefix("v1:")?.strip_prefix(&self.uid)?.strip_prefix(':')
    }
}

/// Replaces the unkeyed digests in a Secret's binding with ones that say the same.
pub fn rekey(binding: &mut Binding, template: &Template) {
    let (Some(annotations), Some(_)) = (&mut binding.metadata.annotations, template.digest_key()) else { return };
    for (key, state) in [(TEMPLATE_DIGEST, template.digest), (INHERITED, inherited_state(template))] {
        if let Some(mark) = annotations.get_mut(key).filter(|mark| mark.starts_with(PLAIN)) {
            *mark = template.mark(if template.is_marked_by(mark, state) { state } else { Digest::default() });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secret(password: &str, key: Option<&str>) -> Template {
        let metadata = json!({"name": "login", "uid": "1", "annotations": {DIGEST_KEY: key}});
        Template::of(&json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"a": password}}))
    }

    #[test]
    fn a_stored_digest_gets_its_key_and_still_says_whether_the_secret_has_changed() {
        let (unkeyed, key) = (secret("a", None), Some("v1:1:random"));
        let plain = unkeyed.mark(unkeyed.digest);
        for (now, is_bound) in [(secret("a", key), true), (secret("b", key), false)] {
            let mut binding = Binding::default();
            binding.metadata.annotations = Some([(TEMPLATE_DIGEST.to_owned(), plain.clone())].into());
            rekey(&mut binding, &now);
            assert!(binding.annotation(TEMPLATE_DIGEST).unwrap().starts_with(KEYED));
            assert_eq!(now.is_bound_in(&binding), is_bound);
        }
        assert_ne!(secret("a", key).mark(unkeyed.digest), secret("a", Some("v1:1:other")).mark(unkeyed.digest));
        assert!(secret("a", Some("v1:2:copied")).missing_digest_key(String::new).is_some());
    }
}
