//! The values expected of scalars, keys and merges are those that kubectl 1.34 reads.

use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;
use serde_json::{Value, json};

use super::*;

#[track_caller]
fn check(text: &str, expected: Value) {
    let input = parse("a.yaml", format!("v: {text}").as_bytes()).unwrap();
    assert_eq!(input.documents[0].value["v"], expected, "{text}");
}

/// `expected` is each object's kind and line, or the error.
#[track_caller]
fn check_objects(text: impl AsRef<[u8]>, expected: &str) {
    let describe = |object: &Document| format!("{}@{}", object.kind(), object.location().line.unwrap());
    let found = match parse("f", text.as_ref()).and_then(Input::into_objects) {
        Ok(input) => {
            input.documents.iter().map(describe).chain(input.warnings.iter().map(Problem::to_string)).collect()
        }
        Err(error) => vec![error.to_string()],
    };
    assert_eq!(found.join(" "), expected);
}

#[test]
fn booleans_and_nulls_are_those_of_yaml_1_1() {
    check("[y, Yes, ON, n, No, off, TRUE]", json!([true, true, true, false, false, false, true]));
    check("[yEs, 'yes', ~, Null, nULL, '']", json!(["yEs", "yes", null, null, "nULL", ""]));
    check("", Value::Null);
}

#[test]
fn numbers_are_those_of_go() {
    check("[010, 0o17, 08, 0x1F, -0x1f, 0b101, 1_000, 1_, +1, -0]", json!([8, 15, 8, 31, -31, 5, 1000, 1, 1, 0]));
    check("[1e3, 1.0, 5., 1.10, .5, -.5, .5_0, 1e-7]", json!([1000, 1, 5, 1.1, 0.5, -0.5, 0.5, 1e-7]));
    check("[9223372036854775807, 9223372036854775808]", json!([i64::MAX, 9223372036854775808.0]));
    for text in ["_1", "._5", "1e400", "1:30", "2001-12-14", "2001-12-14T21:59:43Z", "0x", "-inf", "1.2.3", "+-1"] {
        check(text, text.into());
    }
}

#[test]
fn tags_decide_the_type() {
    check("[!!str 1, !!int '1', !!float 1, !!binary aGk=, !own 1, ! 1]", json!(["1", 1, 1, "hi", "1", "1"]));
}

#[test]
fn keys_become_strings() {
    check(
        "{1: a, yes: b, 010: c, 1e3: d, 1e10: e, 1.23456789: f, .inf: g, 1e-7: h}",
        json!({"1": "a", "true": "b", "8": "c", "1000": "d", "1e+10": "e", "1.2345679": "f", ".inf": "g", "1e-07": "h"}),
    );
}

#[test]
fn merges_apply_in_the_order_written() {
    check("{<<: {a: 2, b: 3}, a: 1}", json!({"a": 1, "b": 3}));
    check("{a: 1, <<: {a: 2, b: 3}}", json!({"a": 2, "b": 3}));
    check("[&x {a: 2}, {<<: [*x, {a: 3, b: 1}]}]", json!([{"a": 2}, {"a": 2, "b": 1}]));
    check("{'<<': {a: 1}}", json!({"<<": {"a": 1}}));
}

#[test]
fn block_scalars_end_in_one_line_feed() {
    check("|\r\n  a\r\n  b\r\n", json!("a\nb\n"));
    check("|\n  a", json!("a\n"));
}

const A: &str = "apiVersion: v1\nkind: A\n";
const B: &str = r#"{"apiVersion": "v1", "kind": "B"}"#;

#[test]
fn empty_documents_and_comments_are_skipped() {
    check_objects(format!("# c\n---\n---\n{A}--- # c\nnull\n---\n\u{feff}{A}...\n"), "A@4 A@9");
    check_objects("", "");
}

#[test]
fn byte_order_marks_choose_the_encoding() {
    let text = format!("\u{feff}{A}");
    check_objects(&text, "A@1");
    check_objects(text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), "A@1");
    check_objects(text.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>(), "A@1");
    check_objects(
        [A.as_bytes(), b"# caf\xe9"].concat(),
        "A@1 f:3: bytes that are not UTF-8 were read as U+FFFD; save the file as UTF-8",
    );
}

#[test]
fn json_comes_alone_in_streams_or_in_arrays() {
    check_objects(format!("{B}{B}\n\n{B}\n"), "B@1 B@1 B@3");
    check_objects(format!("[\n{B},\n\t{B}\n]"), "B@2 B@3");
    check_objects(format!("{B}\n---\n{B}"), "B@1 B@3");
    let input = parse("f", br#"{"v": [1.0, 1e3, "\ud83d\ude00", "yes"]}"#).unwrap();
    assert_eq!(input.documents[0].value, json!({"v": [1, 1000, "😀", "yes"]}));
}

#[test]
fn lists_are_replaced_by_their_items() {
    check_objects(format!("apiVersion: v1\nkind: List\nitems:\n- {B}\n- {B}"), "B@4 B@5");
    check_objects("apiVersion: v1\nkind: PodList\nitems:\n- metadata: {name: a}", "Pod@4");
    check_objects("apiVersion: v1\nkind: List\nitems:", "");
    check_objects("apiVersion: v1\nkind: AllowList\nspec: {}", "AllowList@1");
}

#[test]
fn the_last_of_a_repeated_key_counts() {
    check_objects(
        format!("{A}kind: C"),
        r#"C@1 f:3: key "kind" is repeated, and only its last value counts; is a `---` missing?"#,
    );
    check_objects(format!("<<: {B}\nkind: C"), "C@1");
}

#[test]
fn a_broken_file_names_its_line_but_no_value() {
    check_objects(format!("{A}v: !!int hunter2"), "f:3: the value does not fit its tag !!int");
    check_objects(format!("{A}v: .inf"), "f:3: JSON has no infinity or NaN; quote the value if it is text");
    check_objects(format!("{A}v: &a [*a]"), "f:3: an alias lies inside its own anchor");
    check_objects(
        format!("{A}v: {{{{ .x }}}}"),
        "f:3: a key must be a scalar; if this is a {{ template }}, render it first",
    );
    check_objects(format!("{A}...\n{A}"), "f:4: kubectl ignores a document that does not start with `---`; add one");
    check_objects("{\"a\": \"b\"\n \"c\": 1}", "f:2: invalid JSON at column 2: expected `,` or `}`");
    check_objects("hunter2", "f:1: expected a Kubernetes object, found a string");
    check_objects("kind: A\napiversion: v1", r#"f:2: A: apiversion: unknown field; did you mean "apiVersion"?"#);
    check_objects("replicas: 1", "f:1: not a Kubernetes object: apiVersion is missing");
}

#[test]
fn nesting_is_limited_in_every_form() {
    let expected = "f:1: nested deeper than the limit of 100 levels";
    let nest = |depth: usize, inner: &str| format!("{}{inner}{}", "[".repeat(depth), "]".repeat(depth));
    check_objects(nest(100_000, ""), expected);
    check_objects(format!("a: {}", nest(100_000, "")), expected);
    check_objects("- ".repeat(100_000), expected);
    check_objects(format!("x: [&a {}, {}]", nest(60, "1"), nest(60, "*a")), expected);
}

#[test]
fn the_maps_of_one_object_are_limited_and_those_of_a_list_count_for_each_item() {
    let expected = "f:1: one object holds more than the limit of 50000 maps";
    let maps = |count: usize| format!("[{}]", vec![r#"{"a":1}"#; count].join(","));
    let (many, half) = (maps(limits::MAPS_IN_OBJECT), maps(limits::MAPS_IN_OBJECT / 2));
    check_objects(format!(r#"{{"spec":{many}}}"#), expected);
    check_objects(format!("spec: {many}"), expected);
    check_objects(format!("spec: [&a {half}, *a]"), expected);
    let object = format!(r#"{{"spec":{half}}}"#);
    for list in [format!("[{object},{object}]"), format!("items: [{object},{object}]"), format!("{object}{object}")] {
        assert!(parse("f", list.as_bytes()).is_ok());
    }
}

#[test]
fn alias_expansion_is_limited() {
    let level = |n: usize| format!("l{n}: &l{n} [{}]\n", format!("*l{}, ", n - 1).repeat(10));
    let text = "l0: &l0 lol\n".to_owned() + &(1..12).map(level).collect::<String>();
    check_objects(text, "f:7: aliases expand beyond the limit of 32 MiB");
}

#[test]
fn folders_are_read_in_order_and_recursively_on_request() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("b")).unwrap();
    for (name, text) in [("c.json", B), ("a.yml", A), ("b/a.yaml", A), ("README.md", "# hello")] {
        fs::write(folder.path().join(name), text).unwrap();
    }
    let read = |folders| {
        let input = read_objects(&[folder.path().to_owned()], folders).unwrap();
        (input.documents.iter().map(Document::kind).collect::<String>(), input.warnings.len())
    };
    assert_eq!(read(Folders::TopLevel), ("AB".to_owned(), 1));
    assert_eq!(read(Folders::Recursive), ("AAB".to_owned(), 0));
}

#[test]
fn an_oversized_file_is_refused() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(limits::FILE_BYTES as u64 + 1).unwrap();
    assert_eq!(read_documents(file.path()).unwrap_err().cause, "is larger than the limit of 64 MiB; split it");
}

#[derive(Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    rules: Vec<Rule>,
    match_labels: BTreeMap<String, String>,
}

#[derive(Debug, Deserialize, PartialEq)]
struct Rule {
    weight: i32,
    mode: Option<Mode>,
}

#[derive(Debug, Deserialize, PartialEq)]
enum Mode {
    Divided,
    Duplicated,
}

fn decode(text: &str) -> Result<Spec, String> {
    parse("f", text.as_bytes()).unwrap().documents[0].decode_field("spec").map_err(|error| error.to_string())
}

#[track_caller]
fn check_refused(text: &str, expected: &str) {
    assert_eq!(decode(text).unwrap_err(), expected);
}

#[test]
fn decoding_names_the_field_its_line_and_the_nearest_name() {
    check_refused(
        "spec:\n  rules:\n  - weight: 1\n  - mode: Divided\n    wieght: 2",
        r#"f:5: spec.rules[1].wieght: unknown field; did you mean "weight"?"#,
    );
    check_refused("spec:\n  colour: red", "f:2: spec.colour: unknown field; expected one of rules, matchLabels");
    check_refused("spec:\n  rules:\n  - mode: Divided", "f:3: spec.rules[0].weight: required, but missing");
    check_refused(
        "{\"spec\": {\"rules\": [{\"weight\": 1,\n\"mode\": \"divided\"}]}}",
        r#"f:2: spec.rules[0].mode: unsupported value "divided"; did you mean "Divided"?"#,
    );
}

#[test]
fn decoding_describes_a_mistyped_value_without_quoting_it() {
    check_refused(
        "spec:\n  matchLabels:\n    a: b\n    a.b/pin: 1234",
        "f:4: spec.matchLabels.a.b/pin: expected a string, found a number; put it in quotes",
    );
    check_refused("spec:\n  rules: hunter2", "f:2: spec.rules: expected a list, found a string");
    check_refused("spec: [1]", "f:1: spec: expected a map, found a list");
}

#[test]
fn a_null_field_is_absent() {
    assert_eq!(decode("spec:\n  rules:\n  matchLabels:"), Ok(Spec::default()));
    assert_eq!(decode("spec:\n  matchLabels:\n    tier:"), Ok(Spec::default()));
}
