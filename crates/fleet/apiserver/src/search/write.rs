//! Takes out of a write what the global proxy put into the object when it was read: its annotation and the fleet version.

use http::{StatusCode, header};
use navarch_api::search::SOURCE_ANNOTATION;
use navarch_runtime::serving::Failure;
use prost::{decode_length_delimiter, encode_length_delimiter};
use serde_json::Value;

use crate::fanout::Versions;
use crate::message::Outgoing;

const PROTOBUF_PREFIX: &[u8] = b"k8s\0";
/// The numbers of the fields on the way from Kubernetes' envelope to an object's metadata, and of two in there.
const OBJECT: usize = 2;
const METADATA: usize = 1;
const VERSION: usize = 6;
const ANNOTATIONS: usize = 12;

/// A body that cannot be read passes as it is, since the member has the better words for it.
pub fn for_member(mut outgoing: Outgoing, cluster: &str) -> Result<Outgoing, Failure> {
    let is_yaml = outgoing.headers.get(header::CONTENT_TYPE).is_some_and(|it| it.as_bytes().ends_with(b"yaml"));
    let mut is_of_other = false;
    let mut own_version = |version: &str| {
        let own = Versions::parse(version)?.of_cluster(cluster).map(str::to_owned);
        is_of_other |= own.is_none();
        own
    };
    let rewritten = match outgoing.body.strip_prefix(PROTOBUF_PREFIX) {
        Some(envelope) if outgoing.method == http::Method::PUT => protobuf(envelope, &mut own_version),
        Some(_) => None,
        None => {
            let yaml = || serde_saphyr::from_slice(&outgoing.body).ok().filter(|_| is_yaml);
            serde_json::from_slice(&outgoing.body).ok().or_else(yaml).and_then(|body| json(body, &mut own_version))
        }
    };
    if is_of_other {
        let message =
            format!("the object was read from another cluster than {cluster}, which has it now; read it again");
        return Err(Failure::new(StatusCode::CONFLICT, message));
    }
    outgoing.body = rewritten.unwrap_or(outgoing.body);
    Ok(outgoing)
}

/// An object, a merge patch or the options of a deletion. `None` if nothing needs changing.
fn json(mut body: Value, own_version: &mut impl FnMut(&str) -> Option<String>) -> Option<Vec<u8>> {
    let annotations = body.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
    let mut is_changed = annotations.and_then(|it| it.remove(SOURCE_ANNOTATION)).is_some();
    for place in ["/metadata/resourceVersion", "/preconditions/resourceVersion"] {
        if let Some(Value::String(version)) = body.pointer_mut(place)
            && let Some(own) = own_version(version)
        {
            (*version, is_changed) = (own, true);
        }
    }
    is_changed.then(|| body.to_string().into_bytes())
}

fn protobuf(envelope: &[u8], own_version: &mut impl FnMut(&str) -> Option<String>) -> Option<Vec<u8>> {
    let mut in_metadata = |number, content: &[u8]| match number {
        VERSION => Some(Some(own_version(str::from_utf8(content).ok()?).map_or(content.to_vec(), String::into_bytes))),
        ANNOTATIONS => {
            // A map's entry starts with its key.
            let is_ours = content.strip_prefix(&field(1, SOURCE_ANNOTATION.as_bytes())?[..]).is_some();
            Some((!is_ours).then(|| content.to_vec()))
        }
        _ => Some(Some(content.to_vec())),
    };
    let mut in_object = |number, content: &[u8]| match number {
        METADATA => rewrite(content, &mut in_metadata).map(Some),
        _ => Some(Some(content.to_vec())),
    };
    let mut in_envelope = |number, content: &[u8]| match number {
        OBJECT => rewrite(content, &mut in_object).map(Some),
        _ => Some(Some(content.to_vec())),
    };
    Some([PROTOBUF_PREFIX, &rewrite(envelope, &mut in_envelope)?].concat())
}

/// Gives a field its new content, or none to leave it out. It fails with `None`.
type Edit<'a> = dyn FnMut(usize, &[u8]) -> Option<Option<Vec<u8>>> + 'a;

/// Copies a message, with each string or message in it edited. `None` if it is malformed.
fn rewrite(mut message: &[u8], edit: &mut Edit) -> Option<Vec<u8>> {
    let mut copy = Vec::new();
    while !message.is_empty() {
        let before = message;
        let key = decode_length_delimiter(&mut message).ok()?;
        match key & 7 {
            0 => _ = decode_length_delimiter(&mut message).ok()?,
            1 => message = message.get(8..)?,
            5 => message = message.get(4..)?,
            2 => {
                let length = decode_length_delimiter(&mut message).ok()?;
                let content;
                (content, message) = message.split_at_checked(length)?;
                if let Some(content) = edit(key >> 3, content)? {
                    copy.extend(field(key >> 3, &content)?);
                }
                continue;
            }
            _ => return None,
        }
        copy.extend(&before[..before.len() - message.len()]);
    }
    Some(copy)
}

fn field(number: usize, content: &[u8]) -> Option<Vec<u8>> {
    let mut field = Vec::new();
    encode_length_delimiter((number << 3) | 2, &mut field).ok()?;
    encode_length_delimiter(content.len(), &mut field).ok()?;
    field.extend(content);
    Some(field)
}

#[cfg(test)]
mod tests {
    use http::Method;
    use serde_json::json;

    use super::*;

    /// `{"eu":"7"}`.
    const FLEET_VERSION: &str = "eyJldSI6IjcifQ";

    fn sent(body: &[u8], cluster: &str) -> Result<Vec<u8>, u16> {
        let (target, headers) = Default::default();
        let outgoing = Outgoing { method: Method::PUT, target, headers, body: body.to_vec() };
        for_member(outgoing, cluster).map(|it| it.body).map_err(|failure| failure.code.as_u16())
    }

    #[test]
    fn json_goes_back_as_the_member_gave_it() {
        let object =
            |version, annotations| json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        let read = object(FLEET_VERSION, json!({SOURCE_ANNOTATION: "eu", "a": "b"})).to_string();
        assert_eq!(sent(read.as_bytes(), "eu"), Ok(object("7", json!({"a": "b"})).to_string().into_bytes()));
        assert_eq!(sent(read.as_bytes(), "us"), Err(409));
        for untouched in [r#"{"metadata": {"resourceVersion": "12"}, "n": 1.50}"#, "[]", "{", ""] {
            assert_eq!(sent(untouched.as_bytes(), "eu"), Ok(untouched.into()));
        }
    }

    #[test]
    fn so_does_protobuf_with_all_its_other_fields() {
        let of = |number, content: &[u8]| field(number, content).unwrap();
        let message = |version: &str, keys: &[&str]| {
            let entries = keys.iter().flat_map(|key| of(ANNOTATIONS, &[of(1, key.as_bytes()), of(2, b"eu")].concat()));
            // Field 7, the generation, is a number.
            let metadata = [of(1, b"web"), of(VERSION, version.as_bytes()), vec![7 << 3, 0xac, 2], entries.collect()];
            let object = [of(METADATA, &metadata.concat()), of(2, &[9; 300])].concat();
            [PROTOBUF_PREFIX, &of(1, b"type"), &of(OBJECT, &object), &of(4, b"")].concat()
        };
        let read = message(FLEET_VERSION, &["a", SOURCE_ANNOTATION]);
        assert_eq!(sent(&read, "eu"), Ok(message("7", &["a"])));
        for end in PROTOBUF_PREFIX.len()..read.len() - 2 {
            assert_eq!(sent(&read[..end], "eu").as_deref(), Ok(&read[..end]));
        }
    }
}
