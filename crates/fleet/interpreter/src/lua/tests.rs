use std::pin::pin;

use futures::future::{Either, join_all, select};
use serde_json::{Value, json};

use crate::Operation::*;
use crate::testing::*;
use crate::{Cause, Limit, check_customization, check_script};

/// Runs `body` as a function of `o`, from the script's first line.
fn evaluate(body: &str, observed: &Value) -> Result<Value, Cause> {
    let source =
        format!("local function body(o) {body}\nend function ReflectStatus(o) return {{result = body(o)}} end");
    let status = wait(scripted(InterpretStatus, &source).status(observed));
    status.map(|status| status.unwrap()["result"].take()).map_err(|error| error.cause)
}

#[track_caller]
fn check(expression: &str, expected: impl Into<Value>) {
    assert_eq!(evaluate(&format!("return {expression}"), &widget("")), Ok(expected.into()));
}

#[track_caller]
fn check_error(body: &str, expected: &str) {
    assert_eq!(evaluate(body, &widget("")).unwrap_err().to_string(), expected);
}

#[track_caller]
fn check_limit(body: &str, expected: Limit) {
    let long = "local function long(n) local s = 'a' for _ = 1, n do s = s .. s end return s end";
    assert_eq!(evaluate(&format!("{long} {body}"), &widget("")), Err(Cause::Limit(expected)));
}

#[test]
fn numbers_print_as_in_gopher_lua() {
    check("{6 / 2, 7 / 2, -0}", json!([3, 3.5, 0]));
    check("6 / 2 .. 'Gi'", "3Gi");
    check(
        "{tostring(2^53), tostring(0.1 + 0.2), tostring(1e21)}",
        json!(["9007199254740992", "0.30000000000000004", "1e+21"]),
    );
    check(
        "string.format('%d|%5.1f|%s|%v|%-3s|%d%%', 3.7, 2, nil, true, 'a', 2^40)",
        "3|  2.0|nil|true|a  |1099511627776%",
    );
    check("table.concat({1, 'a', 2^50}, ',')", "1,a,1125899906842624");
}

#[test]
fn the_replaced_library_behaves_like_lua() {
    let run = |body| evaluate(body, &widget("")).unwrap();
    let lists = "local t = {3, 1} table.insert(t, 2) table.insert(t, 1, 9) table.sort(t)
        table.insert(t, table.remove(t, 1)) table.remove(t) table.sort(t, function(a, b) return a > b end) return t";
    assert_eq!(run(lists), json!([9, 3, 2]));
    let pairs = "local t = {} for k, v in ('a=1, b=2'):gmatch('(%w+)=(%w+)') do t[k] = v end return t";
    assert_eq!(run(pairs), json!({"a": "1", "b": "2"}));
    assert_eq!(run("local n = 0 for _ in string.gmatch('abc', '') do n = n + 1 end return n"), 4);
    check("{('a.b'):find('.', 1, true)}", json!([2, 2]));
    check("string.match(123, '%d$')", "3");
    check("{pcall(error, {code = 1})}", json!([false, {"code": 1}]));
    check("{xpcall(function() error('x', 0) end, function(e) return e .. '!' end)}", json!([false, "x!"]));
    check("type(select(2, pcall(string.find, 'a', '[')))", "string");
    check("math.random(5, 5)", 5);
}

#[test]
fn pairs_visits_keys_as_they_were_added() {
    let body = r#"local t, keys = {'x', zebra = {n = 1}, mole = '}\'', --[=[ { ]] ]=] ant = [[{]]}, '' -- {
        t.yak, t.mole = 1, nil
        t.bee = t.ant == "{\\" or select('#', unpack{1})
        for key in pairs(t) do keys = keys .. key .. ' ' t.yak = nil end
        for key in pairs(o) do keys = keys .. key .. ' ' end
        return keys .. t.ant .. t.bee"#;
    assert_eq!(evaluate(body, &widget("")), Ok(json!("1 zebra ant bee apiVersion kind metadata {1")));
    let quoted = r#"local keys = '' for key in pairs{z = 1, ["y/1"] = 2, [ 'x' ] = 3, w = 4} do keys = keys .. key end
        return keys"#;
    assert_eq!(evaluate(quoted, &widget("")), Ok(json!("zy/1xw")));
}

#[test]
fn dates_are_in_utc() {
    check("os.time{year = '2024', month = 2, day = 30, hour = 0}", 1_709_251_200);
    check("os.date('!%Y-%m-%dT%H:%M:%SZ', 86400)", "1970-01-02T00:00:00Z");
    check("os.date('*t', 0).wday", 5);
    check("os.time() > 1700000000", true);
}

#[test]
fn the_kube_module() {
    check("require('kube').resourceAdd('500m', nil, '1')", "1500m");
    check("require('kube').getResourceQuantity('500m')", 0.5);
    let pod = "{spec = {volumes = {}, containers = {{resources = {limits = {cpu = '2'}}, envFrom = {{secretRef = {name = 's'}}}}}}}";
    check(&format!("require('kube').accuratePodRequirements({pod})"), json!({"resourceRequest": {"cpu": "2"}}));
    let secret = json!([{"apiVersion": "v1", "kind": "Secret", "namespace": "default", "name": "s"}]);
    check(&format!("require('kube').getPodDependencies({pod}, nil)"), secret);
    check("require('kube').getPodDependencies({spec = {}}, 'a') == nil", true);
}

#[test]
fn nothing_outside_can_be_reached() {
    check("io or debug or package or coroutine or os.execute or os.getenv or 'none'", "none");
    check_error("require('io')", "line 1: module io not found: there is only kube");
    for name in ["loadstring", "load", "dofile", "getfenv", "setmetatable", "getmetatable", "string.dump", "string.rep"]
    {
        check_error(&format!("{name}('')"), &format!("line 1: {name} is not available to scripts"));
    }
    assert!(check_script("\x1bLuaQ").is_err());
}

#[test]
fn no_call_sees_what_another_did() {
    let source = "function InterpretHealth()
        local clean = seen == nil and ('').seen == nil and require('kube').seen == nil
        seen, string.seen, require('kube').seen = 1, 1, 1
        return clean end";
    let interpreter = scripted(InterpretHealth, source);
    assert_eq!([(); 2].map(|()| wait(interpreter.health(&widget("")))), [Ok(true), Ok(true)]);
}

#[test]
fn errors_give_the_line() {
    check_error("\n\nreturn o.spec.size", "line 3: attempt to index field 'spec' (a nil value)");
    check_error("\nerror('no', 0)", "line 2: no");
    check_error("\nerror(o)", "line 2: error was called with a table; give it text");
    check_error("\nlocal _ = ('a'):find('(')", "line 2: unfinished capture");
    check_error("\ntable.insert(nil, 1)", "line 2: bad argument #1 to 'insert' (table expected, got nil)");
    check_error("\ntable.sort({1, 'a'})", "line 2: attempt to compare string with number");
    check_error("local function f() return 1 + f() end f()", "line 1: stack overflow");
    let broken = customization("a", &widget(""), &[(Retain, "for i = 1, 2 do\ngoto next\n::next:: end")]);
    assert_eq!(
        check_customization(&broken).unwrap_err().to_string(),
        "spec.customizations.retention.luaScript does not compile: \
         line 2: '=' expected near 'next' (Lua 5.1 has no goto: use if or break)"
    );
}

#[test]
fn what_json_cannot_hold_is_named() {
    check_error(
        "return {a = {1, x = 2}}",
        "wrong result: result.a must have either names as keys, or 1 to n without a gap",
    );
    check_error("return {1, nil, 3}", "wrong result: result must have either names as keys, or 1 to n without a gap");
    check_error("local t = {} t.t = t return t", "wrong result: result.t is a table that contains itself");
    check_error("return print", "wrong result: result is a function, which JSON cannot hold");
    check_error("return 0 / 0", "wrong result: result is not a finite number");
    let error = wait(scripted(InterpretHealth, "function InterpretHealth() end").health(&widget(""))).unwrap_err();
    assert_eq!(error.cause.to_string(), "wrong result: the function must return a boolean, not nil");
    let error = wait(scripted(InterpretHealth, "x = 1").health(&widget(""))).unwrap_err();
    assert_eq!(error.cause.to_string(), "the script defines no function InterpretHealth");
}

#[test]
fn untouched_values_come_back_as_they_went_in() {
    let mut observed = widget("");
    observed["spec"] = json!({
        "list": [], "map": {}, "nested": [[], {}, [{}]], "null": null, "holes": [1, null, 2], "float": 1.0,
        "large": [9007199254740993i64, 9007199254740992i64, i64::MIN, u64::MAX], "moved": i64::MAX - 1, "text": "a\0é",
    });
    assert_eq!(evaluate("return o", &observed).as_ref(), Ok(&observed));
    let moved = evaluate("return {a = o.spec.list, b = o.spec.list, c = o.spec.map, d = o.spec.moved}", &observed);
    assert_eq!(moved, Ok(json!({"a": [], "b": [], "c": {}, "d": i64::MAX - 1})));
}

#[test]
fn a_new_empty_table_takes_its_type_from_the_inputs_or_vanishes() {
    let source = "function Retain(o) o.spec = {parts = {{list = {}, map = {}, other = {}}}} return o end";
    let (desired, observed) = (widget("spec: {parts: [{}, {list: []}]}"), widget("spec: {parts: [{map: {}}]}"));
    let retained = wait(scripted(Retain, source).retain(&desired, &observed));
    assert_eq!(retained, Ok(Some(widget("spec: {parts: [{list: [], map: {}}]}"))));
}

#[test]
fn each_function_gets_its_arguments() {
    let counting = scripted(
        InterpretReplica,
        "function GetReplicas() return 2.9, {resourceRequest = {cpu = 1}, nodeClaim = {}} end",
    );
    let replicas = wait(counting.replicas(&widget(""))).unwrap().unwrap();
    assert_eq!((replicas.count, json!(replicas.requirements)), (2, json!({"resourceRequest": {"cpu": "1"}})));
    let revising = scripted(ReviseReplica, "function ReviseReplica(o, n) o.size = n return o end");
    assert_eq!(wait(revising.revise_replicas(&widget(""), 4)), Ok(Some(widget("size: 4"))));
    let summing =
        scripted(AggregateStatus, "function AggregateStatus(o, items) o.status = items and items[2] return o end");
    assert_eq!(wait(summing.aggregate(&widget(""), &[])), Ok(Some(widget(""))));
    let second = wait(summing.aggregate(&widget(""), &items([json!({}), Value::Null])));
    assert_eq!(second, Ok(Some(widget("status: {clusterName: b, applied: true}"))));
    assert_eq!(
        wait(scripted(InterpretDependency, "function GetDependencies() return {} end").dependencies(&widget(""))),
        Ok(vec![])
    );
}

#[test]
fn no_handler_outlasts_the_time_limit() {
    check_limit("local function spin() while true do end end while true do pcall(xpcall, spin, spin) end", Limit::Time);
}

#[test]
fn no_pattern_outlasts_the_time_limit() {
    check_limit("long(10):find('a*a*a*a*a*a*a*a*b')", Limit::Time);
    check_limit("long(23):find(long(22) .. 'b', 1, true)", Limit::Time);
}

#[test]
fn no_table_function_outlasts_the_time_limit() {
    check_limit("table.insert({}, -2^31, 1)", Limit::Time);
    check_limit("local s, t = long(22), {} for i = 1, 1e5 do t[i] = s end table.sort(t)", Limit::Time);
}

#[test]
fn memory_is_limited_everywhere() {
    check_limit("long(40)", Limit::Memory);
    check_limit("pcall(long, 40) return 1", Limit::Memory);
    check_limit("local s, t = long(22), {} for i = 1, 999 do t[i] = s end table.concat(t)", Limit::Memory);
    check_limit("local s = long(23) string.format('%s%s%s%s%s%s%s%s%s', s, s, s, s, s, s, s, s, s)", Limit::Memory);
    check_limit("pcall(string.match, long(23), '((((((((((.*).).).).).).).).).)') long(40)", Limit::Memory);
}

#[test]
fn results_are_limited_in_size_and_depth() {
    check_limit("local t = {long(12)} for _ = 1, 60 do t = {t, t} end return t", Limit::Result);
    check_limit("local t = {1} for _ = 1, 1e4 do t = {t} end return t", Limit::Result);
}

#[test]
fn a_runaway_holds_up_no_other_object_and_is_not_run_twice() {
    let interpreter = scripted(InterpretHealth, "function InterpretHealth(o) while o.spin do end return true end");
    let (bad, good) = (widget("spin: 0"), widget(""));
    wait(async {
        let Either::Right((healthy, runaway)) =
            select(Box::pin(interpreter.health(&bad)), pin!(interpreter.health(&good))).await
        else {
            panic!("the good object waited for the runaway");
        };
        assert_eq!((healthy, runaway.await.unwrap_err().cause), (Ok(true), Cause::Limit(Limit::Time)));
        let again = futures::FutureExt::now_or_never(interpreter.health(&bad)).expect("it fails without running");
        assert_eq!(again.unwrap_err().cause, Cause::Limit(Limit::Time));

        let crowd: Vec<Value> = (1..9).map(|n| widget(&format!("spin: {n}"))).collect();
        let outcomes = join_all(crowd.iter().map(|object| interpreter.health(object))).await;
        assert!(outcomes.into_iter().any(|outcome| outcome.unwrap_err().cause == Cause::Limit(Limit::Crowded)));
    });
}
