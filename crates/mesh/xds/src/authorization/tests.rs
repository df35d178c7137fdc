//! Policies against calls.

use serde_json::json;

use super::*;

fn holds(test: &Test, caller: &str, path: &str, header: Option<&str>) -> bool {
    let is = |glob: &Glob, text: &str| regex::Regex::new(&format!("^{}$", glob.regex())).unwrap().is_match(text);
    match test {
        Test::Known(known) => *known,
        Test::All(tests) => tests.iter().all(|test| holds(test, caller, path, header)),
        Test::Any(tests) => tests.iter().any(|test| holds(test, caller, path, header)),
        Test::Not(test) => !holds(test, caller, path, header),
        Test::Caller(glob) => is(glob, caller),
        Test::Path(glob) => is(glob, path),
        Test::Header(_, glob) => header.is_some_and(|value| is(glob, value)),
        Test::HeaderValue(_, glob) => {
            let regex = regex::Regex::new(&format!("^{}$", glob.regex_in_list())).unwrap();
            header.is_some_and(|value| regex.is_match(value))
        }
        Test::Port(_) => panic!("a port is left"),
    }
}

/// A call is `MESH/NAMESPACE/ACCOUNT PATH [HEADER]`, to port 80 of a server that is one of `apps`, in the Mesh `m`.
fn is_accepted(specs: &[Value], apps: &[&str], call: &str) -> bool {
    let policies = Vec::from_iter(specs.iter().map(|spec| Policy::read(spec).0));
    let candidates = apps.iter().map(|app| [("app".to_owned(), app.to_string())].into()).collect();
    let words = Vec::from_iter(call.splitn(3, ' '));
    let [mesh, namespace, account] = Vec::from_iter(words[0].split('/'))[..] else { panic!("{call}") };
    let test = accepted(&policies, &Workload { candidates }, 80, Some("m"));
    holds(&test, &format!("spiffe://{mesh}/ns/{namespace}/sa/{account}"), words[1], words.get(2).copied())
}

#[track_caller]
fn check_rule(rule: Value, matching: &[&str], others: &[&str]) {
    assert_eq!(check(&json!({"rules": [rule]})), Ok(Verdict::default()));
    for (calls, matches) in [(matching, true), (others, false)] {
        for call in calls {
            assert_eq!(is_accepted(&[json!({"rules": [rule]})], &["cart"], call), matches, "{call}");
            assert_eq!(is_accepted(&[json!({"action": "DENY", "rules": [rule]})], &["cart"], call), !matches, "{call}");
        }
    }
}

const WEB: &str = "m/shop/web /shop.Cart/Get";

#[test]
fn without_a_policy_every_identity_of_the_mesh_is_accepted_and_no_other() {
    assert!(is_accepted(&[], &[], WEB));
    for specs in [&[][..], &[json!({"rules": [{}]})]] {
        assert!(!is_accepted(specs, &["cart"], "mm/shop/web /shop.Cart/Get"));
    }
    assert_eq!(accepted([], &Workload::default(), 80, None), Test::Known(true));
}

#[test]
fn a_rule_chooses_callers() {
    let from = |source: Value| json!({"from": [{"source": source}]});
    let others = ["m/shop2/web /a/b", "m/bank/till /a/b"];
    for name in [
        "m/ns/shop/sa/web",
        "spiffe://m/ns/shop/sa/web",
        "cluster.local/ns/shop/sa/web",
        "ns/shop/sa/web",
        "ns/shop/*",
        "cluster.local/ns/shop/*",
        "m/ns/shop/sa/*",
        "*/shop/sa/web",
    ] {
        check_rule(from(json!({"principals": [name]})), &[WEB], &others);
        check_rule(from(json!({"notPrincipals": [name]})), &others, &[WEB]);
    }
    check_rule(from(json!({"principals": ["m/ns/shop/sa/we"]})), &[], &[WEB]);
    check_rule(from(json!({"principals": ["*"]})), &[WEB], &[]);
    check_rule(from(json!({"namespaces": ["shop"]})), &[WEB], &others);
    check_rule(from(json!({"namespaces": ["shop*"], "notNamespaces": ["shop"]})), &others[..1], &[WEB, others[1]]);
}

#[test]
fn a_rule_chooses_services_methods_ports_and_headers() {
    let to = |operation: Value| json!({"to": [{"operation": operation}]});
    let others = ["m/a/a /shop.Cart/GetAll", "m/a/a /shopXCart/Get", "m/a/a /shop.Carts/Get"];
    check_rule(to(json!({"services": ["shop.Cart"], "methods": ["List", "Get"]})), &[WEB], &others);
    check_rule(to(json!({"methods": ["shop.Cart/Get"]})), &[WEB], &others);
    check_rule(to(json!({"paths": ["/shop.Cart/*"], "notMethods": ["*All"]})), &[WEB], &others);
    check_rule(to(json!({"ports": [80]})), &[WEB], &[]);
    check_rule(to(json!({"notPorts": ["80"]})), &[], &[WEB]);
    let when = json!({"when": [{"key": "request.headers[X-Tier]", "values": ["gold*"]}]});
    check_rule(when, &["m/a/a /a/b golden"], &["m/a/a /a/b tin", WEB]);
}

#[test]
fn a_denial_wins_and_any_allowance_suffices() {
    let of = |action: &str, method: &str| json!({"action": action, "rules": [{"to": [{"operation": {"methods": [method]}}]}]});
    assert!(is_accepted(&[of("ALLOW", "List"), of("ALLOW", "Get"), of("DENY", "List")], &["cart"], WEB));
    assert!(!is_accepted(&[of("ALLOW", "Get"), of("DENY", "G*")], &["cart"], WEB));
    assert!(!is_accepted(&[json!({})], &["cart"], WEB));
    assert!(!is_accepted(&[of("DENY", "Get")], &["cart"], "m/shop/web shop.Cart/Get"));
}

#[test]
fn doubt_denies() {
    let of = |action: &str| [json!({"selector": {"matchLabels": {"app": "cart"}}, "action": action, "rules": [{}]})];
    assert!(is_accepted(&of("ALLOW"), &["cart", "cart"], WEB) && is_accepted(&of("DENY"), &["till"], WEB));
    for apps in [&[][..], &["cart", "till"]] {
        assert!(!is_accepted(&of("ALLOW"), apps, WEB) && !is_accepted(&of("DENY"), apps, WEB));
    }
    for unreadable in
        [json!(3), json!({"action": "DENY", "rules": [{"novel": 1}], "selector": {"matchLabels": {"a": "b"}}})]
    {
        assert!(!is_accepted(&[unreadable], &["cart"], WEB));
    }
}

#[test]
fn what_cannot_be_enforced_is_refused() {
    for (rule, field) in [
        (json!({"form": []}), "form"),
        (json!({"from": []}), "from"),
        (json!({"from": null}), "from"),
        (json!({"to": null}), "to"),
        (json!({"when": null}), "when"),
        (json!({"when": []}), "when"),
        (json!({"from": [{"source": {"namespaces": ["a"], "principals": null}}]}), "from[0].source.principals"),
        (json!({"from": [{"source": {}}]}), "from[0].source"),
        (json!({"from": [{"source": {"principals": []}}]}), "from[0].source.principals"),
        (json!({"from": [{"source": {"principals": ["web"]}}]}), "from[0].source.principals[0]"),
        (json!({"from": [{"source": {"requestPrincipals": ["*"]}}]}), "from[0].source.requestPrincipals"),
        (json!({"to": [{"operation": {"methods": ["POST"]}}]}), "to[0].operation.methods[0]"),
        (json!({"to": [{"operation": {"paths": ["shop.Cart"]}}]}), "to[0].operation.paths[0]"),
        (json!({"when": [{"key": "request.auth.claims[iss]", "values": ["a"]}]}), "when[0].key"),
        (json!({"when": [{"key": "request.headers[grpc-timeout]", "values": ["a"]}]}), "when[0].key"),
    ] {
        let faults = check(&json!({"rules": [rule]})).unwrap().faults;
        assert_eq!(Vec::from_iter(faults.into_iter().map(|it| it.field)), [format!("spec.rules[0].{field}")]);
    }
    assert_eq!(check(&json!({"action": "AUDIT"})).unwrap().faults[0].field, "spec.action");
}

#[test]
fn a_repeated_header_gains_the_caller_nothing() {
    let accepts = |action: &str, list: &str, value: &str, header: &str| {
        let spec = json!({"action": action, "rules": [{"when": [{"key": "request.headers[x]", list: [value]}]}]});
        is_accepted(&[spec], &["cart"], &format!("{WEB} {header}"))
    };
    for (action, list) in [("DENY", "values"), ("ALLOW", "notValues")] {
        for header in ["bad", "bad,bad", "ok,bad", "bad,ok", "ok, bad, ok", ",bad"] {
            assert!(!accepts(action, list, "bad", header) && !accepts(action, list, "b*d", header), "{header}");
        }
        assert!(accepts(action, list, "bad", "badge,sinbad"));
    }
    for (action, list) in [("ALLOW", "values"), ("DENY", "notValues")] {
        for value in ["ok", "o*"] {
            assert!(accepts(action, list, value, "ok") && !accepts(action, list, value, "ok,bad"), "{value}");
        }
        assert!(accepts(action, list, "*", "a,b") && accepts(action, list, "a,*", "a,b"));
    }
}

#[test]
fn what_can_never_match_is_refused() {
    let faults = |list: &str, value: &str| {
        let is_source = matches!(list, "principals" | "namespaces");
        let (part, entry) = if is_source { ("from", "source") } else { ("to", "operation") };
        check(&json!({"rules": [{part: [{entry: {list: [value]}}]}]})).unwrap().faults.len()
    };
    for (list, refused, accepted) in [
        ("paths", "/a/{*} /a/ /a / //b /a/b/c /a/b/* *x/a/b */ /cart_shop_svc_80/*", "* /* /a* */b *a/b */a/b /a/$b"),
        ("services", "cart_shop_svc_80 cart.shop.svc.cluster.local", "shop.Cart my_shop.Cart *"),
        ("methods", "shop.Cart.Get shop.Cart/", "Get shop.Cart/*"),
        ("ports", "0 *", "80"),
        ("namespaces", "Shop a.b", "shop-*"),
        ("principals", "m/ns//sa/web m/ns/shop/sa/ m/ns/Shop/sa/web m/ns/{*}/sa/web", "my_mesh/ns/a/sa/b.c"),
    ] {
        refused.split(' ').for_each(|value| assert_eq!(faults(list, value), 1, "{value}"));
        accepted.split(' ').for_each(|value| assert_eq!(faults(list, value), 0, "{value}"));
    }
}

#[test]
fn a_refusal_says_how_to_keep_the_meaning() {
    for (spec, advice) in [
        (json!({"rules": [{"form": []}]}), "did you mean from?"),
        (json!({"actoin": "DENY"}), "did you mean action?"),
        (json!({"rules": [{"when": [{"kye": "destination.port"}]}]}), "did you mean key?"),
        (json!({"rules": [{"from": [{"principals": ["*"]}]}]}), "say it with source"),
        (json!({"selector": {"app": "cart"}}), "matchLabels: {app: cart}"),
        (json!({"selector": {"matchLabels": {"app": "ca*"}}}), "only in rules"),
        (json!({"selector": {"matchLabels": {"app": null}}}), "has no value"),
    ] {
        let fault = check(&spec).unwrap().faults.remove(0);
        assert!(fault.message.contains(advice), "{fault}");
    }
}
