use serde_json::{Value, json};

use super::{FieldError, Kind, check, condition};

/// Compares the fields of the faults and the warnings.
#[track_caller]
fn judged(kind: Kind, spec: Value, faults: &[&str], warnings: &[&str]) {
    let verdict = check(kind, &spec).unwrap();
    let fields = |errors: &[FieldError]| Vec::from_iter(errors.iter().map(|error| error.field.clone()));
    assert_eq!(fields(&verdict.faults), faults, "{spec}: {verdict:?}");
    assert_eq!(fields(&verdict.warnings), warnings, "{spec}: {verdict:?}");
}

fn conditions(conditions: Value) -> Value {
    json!({"configVersion": "v3.0", "scope": "service", "key": "shop.Cart::", "runtime": true, "conditions": conditions})
}

fn config(config: Value) -> Value {
    json!({"scope": "application", "key": "cart", "configs": [config]})
}

#[test]
fn dubbos_conditions_are_accepted() {
    let accepted = json!([
        "method=Get,List & region=east => version=v2",
        " method = find* , *All , a*z => host != 10.0.0.1 ",
        "attachments[User-Id]=1~100,-5~-1,200~,~0 => provider.dubbo.io/zone=$consumer.dubbo.io/zone",
        "true => false",
        "=>",
        "host=10.0.0.9 =>",
        "version=v1",
        "interface=shop.* & method!=Get & method!=Put => version=*",
    ]);
    judged(Kind::ConditionRoute, conditions(accepted), &[], &[]);
}

#[test]
fn a_condition_that_does_not_parse_is_a_fault_at_its_index() {
    let long = format!("=> a={}", "b,".repeat(3000) + "b");
    let refused = [
        "",
        " ",
        "method",
        "a=b => c=d => e=f",
        "a= => b=c",
        "=b => c=d",
        "a==b => c=d",
        "a=b & => c=d",
        "a=b,,c =>",
        "a=b c=d =>",
        "a=*b* =>",
        "a=9~1 =>",
        "a=x~y =>",
        "=> a=$",
        "attachments[]=a =>",
        "arguments[x]=a =>",
        "attachments[a=b =>",
        "false => a=b",
        "a=\0 =>",
        &long,
    ];
    for text in refused {
        judged(Kind::ConditionRoute, conditions(json!(["a=b => c=d", text])), &["spec.conditions[1]"], &[]);
    }
}

#[test]
fn what_xds_cannot_test_draws_a_warning() {
    for text in ["arguments[0]=1 => a=b", "attachments[id-bin]=1 => a=b", "attachments[:path]=/ =>", "=> method=Get"] {
        judged(Kind::ConditionRoute, conditions(json!([text])), &[], &["spec.conditions[0]"]);
    }
    let parameters = [("cluster", "failfast"), ("loadbalance", "p2c"), ("retries", "9"), ("hash.header", "A B")];
    for (name, value) in parameters {
        let field = format!("spec.configs[0].parameters[{name:?}]");
        judged(Kind::DynamicConfig, config(json!({"parameters": {name: value}})), &[], &[&field]);
    }
    let of_one = json!({"side": "provider", "addresses": ["10.0.0.1:80"], "parameters": {"timeout": 5, "weight": 5}});
    judged(Kind::DynamicConfig, config(of_one), &[], &["spec.configs[0].parameters[\"timeout\"]"]);
    let of_all =
        json!({"side": "provider", "addresses": ["0.0.0.0"], "parameters": {"timeout": 5, "Get.retries": "2"}});
    judged(Kind::DynamicConfig, config(of_all), &[], &[]);
    let by_regex = json!({"match": {"service": {"oneof": [{"regex": "shop.*"}]}}});
    judged(Kind::DynamicConfig, config(by_regex), &[], &["spec.configs[0].match.service"]);
}

#[test]
fn a_rule_that_would_do_nothing_draws_a_warning() {
    for kind in [Kind::ConditionRoute, Kind::TagRoute, Kind::DynamicConfig] {
        judged(kind, Value::Null, &[], &["spec.key"]);
        judged(kind, json!({"key": "cart", "enabled": null, "forse": true}), &[], &["spec.forse"]);
    }
    judged(Kind::Mapping, json!({"interfaceName": "shop.Cart"}), &[], &["spec"]);
    judged(
        Kind::Mapping,
        json!({"zone": "east", "interfaceName": "shop.Cart", "applicationNames": ["cart"]}),
        &[],
        &[],
    );
    let tags = json!([{"name": "a", "addresses": ["cart.shop"], "match": [{"key": "k", "value": {}}]}, {}]);
    let warnings = ["spec.tags[0].addresses[0]", "spec.tags[0].match[0].value", "spec.tags[1].name"];
    judged(Kind::TagRoute, json!({"key": "cart", "tags": tags}), &[], &warnings);
}

#[test]
fn values_that_mean_nothing_are_faults() {
    for regex in ["(", "a)|(b", "(?=a)", "(a{1000}){1000}"] {
        let tags = json!([{"name": "a", "match": [{"key": "k", "value": {"regex": regex}}]}]);
        judged(Kind::TagRoute, json!({"key": "cart", "tags": tags}), &["spec.tags[0].match[0].value.regex"], &[]);
    }
    let slow = config(json!({"parameters": {"timeout": "1s"}}));
    judged(Kind::DynamicConfig, slow, &["spec.configs[0].parameters[\"timeout\"]"], &[]);
    judged(Kind::DynamicConfig, config(json!({"side": "both"})), &["spec.configs[0].side"], &[]);
    judged(Kind::ConditionRoute, json!({"scope": "pod", "key": "cart"}), &["spec.scope"], &[]);
}

#[test]
fn a_spec_of_another_shape_names_the_field() {
    let error = check(Kind::ConditionRoute, &json!({"conditions": [{"from": {}}]})).unwrap_err();
    assert!(error.starts_with("spec.conditions[0]: "), "{error}");
    assert!(check(Kind::TagRoute, &json!("text")).unwrap_err().starts_with("spec: "));
}

#[test]
fn conditions_that_multiply_are_refused_and_those_that_add_up_are_not() {
    let many = |count, text: fn(usize) -> String| conditions((0..count).map(text).collect());
    let independent = |n| format!("attachments[h{n}]=1 => k{n}=v");
    judged(Kind::ConditionRoute, many(8, independent), &[], &[]);
    judged(Kind::ConditionRoute, many(30, independent), &["spec.conditions"], &[]);
    judged(Kind::ConditionRoute, many(100, |n| format!("method=M{n} => k=v{n}")), &[], &[]);
    judged(Kind::ConditionRoute, many(100, |n| format!("attachments[id]={n}0~{n}9 => k=v{n}")), &[], &[]);
    judged(Kind::ConditionRoute, many(101, |_| "=> k=v".to_owned()), &["spec.conditions"], &[]);
}

#[test]
fn any_text_is_parsed_or_refused_and_what_parses_can_be_translated() {
    const PIECES: [&str; 28] = [
        "=>",
        "=",
        "=",
        "=",
        "!=",
        "&",
        ",",
        " ",
        "*",
        "~",
        "$",
        "[",
        "]",
        "method",
        "attachments[a]",
        "arguments[0]",
        "consumer.",
        "true",
        "false",
        "a",
        "a",
        "é",
        "1",
        "-",
        "9223372036854775807",
        "\\",
        "(",
        "/",
    ];
    let (mut rng, mut parsed) = (fastrand::Rng::with_seed(7), 0);
    for _ in 0..100_000 {
        let text = String::from_iter((0..rng.usize(..10)).map(|_| rng.choice(PIECES).unwrap()));
        if condition::parse(&text).is_ok() {
            parsed += 1;
            assert_eq!(check(Kind::ConditionRoute, &conditions(json!([text]))).unwrap().faults, [], "{text}");
        }
    }
    assert!(parsed > 1000, "only {parsed} parsed");
}
