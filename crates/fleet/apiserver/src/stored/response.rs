//! Turns the hub's answers about the stored version into answers about the public one, line by line.

use axum::body::Body;
use futures::{StreamExt, stream};
use navarch_api::kinds::{Kind, PUBLIC_CLUSTER};
use serde_json::Value;

pub(super) fn translate(public: Kind, body: Body) -> Body {
    let mut pending = Vec::new();
    let chunks = body.into_data_stream().map(Some).chain(stream::iter([None]));
    Body::from_stream(chunks.map(move |chunk| {
        let complete = match chunk.transpose()? {
            Some(chunk) => {
                let end = chunk.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| pending.len() + last + 1);
                pending.extend_from_slice(&chunk);
                end
            }
            None => pending.len(),
        };
        let lines: String =
            String::from_utf8_lossy(&pending[..complete]).split_inclusive('\n').map(|it| line(public, it)).collect();
        pending.drain(..complete);
        Ok::<_, axum::Error>(lines)
    }))
}

/// Within a JSON string, quotes are escaped, so these searches find only real fields. No list becomes a tree.
fn line(public: Kind, line: &str) -> String {
    let field = |kind: Kind| format!(r#""apiVersion":"{}""#, kind.api_version());
    let line = line.replace(&field(public.direct()), &field(public));
    if public != PUBLIC_CLUSTER || !line.contains(r#""kind":"Table""#) {
        return line;
    }
    let Ok(mut document) = serde_json::from_str::<Value>(&line) else { return line };
    for rows in ["/rows", "/object/rows"] {
        let rows = document.pointer_mut(rows).and_then(Value::as_array_mut).into_iter().flatten();
        rows.filter_map(|row| row.get_mut("cells")?.as_array_mut()).for_each(|cells| fill(cells));
    }
    format!("{document}\n")
}

/// A CRD's columns cannot have a default, and print a list as JSON.
fn fill(cells: &mut [Value]) {
    let [_name, version, _mode, ready, _age, zones, region, provider, endpoint, proxy] = cells else { return };
    if let Some(list) = zones.as_str().and_then(|text| serde_json::from_str::<Vec<String>>(text).ok()) {
        *zones = list.join(",").into();
    }
    let none = "<none>";
    for (cell, default) in [
        (version, ""),
        (ready, "Unknown"),
        (zones, none),
        (region, none),
        (provider, none),
        (endpoint, ""),
        (proxy, none),
    ] {
        if cell.as_str().is_none_or(str::is_empty) {
            *cell = default.into();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use serde_json::json;

    use super::*;
    use navarch_runtime::serving::{MIB, read};

    #[tokio::test]
    async fn lines_are_relabelled_however_they_are_cut() {
        let event =
            |version: &str| json!({"apiVersion": version, "note": r#"é "apiVersion":"cluster.karmada.io/direct""#});
        let events = |version| format!("{0}\n{0}", event(version));
        for size in [1, 7, 1000] {
            let chunks: Vec<_> =
                events("cluster.karmada.io/direct").as_bytes().chunks(size).map(<[u8]>::to_vec).collect();
            let body = Body::from_stream(stream::iter(chunks).map(Ok::<_, Infallible>));
            assert_eq!(
                read(translate(PUBLIC_CLUSTER, body), MIB).await.unwrap(),
                events("cluster.karmada.io/v1alpha1")
            );
        }
    }

    #[test]
    fn a_table_shows_what_is_missing() {
        let table = |cells: Value| format!("{}\n", json!({"object": {"kind": "Table", "rows": [{"cells": cells}]}}));
        assert_eq!(
            line(
                PUBLIC_CLUSTER,
                &table(json!(["eu", null, "Push", null, "1d", r#"["a","b"]"#, "west", null, null, null]))
            ),
            table(json!(["eu", "", "Push", "Unknown", "1d", "a,b", "west", "<none>", "", "<none>"])),
        );
    }
}
