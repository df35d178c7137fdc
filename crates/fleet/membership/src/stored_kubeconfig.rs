//! Reads a kubeconfig that is stored in a cluster, and so was not written by whoever runs this process.
//!
//! Only the fields that are listed here reach the client. None of them names a program or a file.

use serde_json::{Value, json};

use crate::InvalidRequest;

const CLUSTER_FIELDS: [&str; 5] =
    ["server", "certificate-authority-data", "insecure-skip-tls-verify", "tls-server-name", "proxy-url"];
const USER_FIELDS: [&str; 3] = ["token", "client-certificate-data", "client-key-data"];
/// Each with what to use instead.
const REFUSED: [(&str, &str); 7] = [
    ("exec", "a token or a client certificate"),
    ("auth-provider", "a token or a client certificate"),
    ("username", "a token or a client certificate"),
    ("tokenFile", "token"),
    ("client-certificate", "client-certificate-data"),
    ("client-key", "client-key-data"),
    ("certificate-authority", "certificate-authority-data"),
];

/// A kubeconfig with only the current context of `text`, and only those fields. No error quotes a credential.
pub(crate) fn sanitize(text: &str) -> Result<Value, InvalidRequest> {
    let invalid = |problem: &str| InvalidRequest(format!("the kubeconfig {problem}"));
    let whole: Value =
        serde_saphyr::from_str(text).map_err(|_| invalid("is not valid YAML; `kubectl config view` shows where"))?;
    let context = match (&whole["current-context"], whole["contexts"].as_array().map(Vec::as_slice)) {
        (current, Some([only])) if is_unset(current) => Some(&only["context"]),
        (current, _) => named(&whole, "context", current),
    };
    let context =
        context.ok_or_else(|| invalid("has no current context; set current-context to one of its contexts"))?;
    let part = |kind: &str, fields: &[&str]| {
        let part =
            named(&whole, kind, &context[kind]).ok_or_else(|| invalid(&format!("lacks its context's {kind}")))?;
        if let Some((field, instead)) = REFUSED.iter().find(|(field, _)| !is_unset(&part[field])) {
            return Err(invalid(&format!(
                "uses {field}, but the hub runs no program, reads no file and sends no password for it; use {instead}"
            )));
        }
        let given = fields.iter().filter(|field| !is_unset(&part[**field]));
        Ok(Value::Object(given.map(|field| ((*field).to_owned(), part[*field].clone())).collect()))
    };
    let (cluster, user) = (part("cluster", &CLUSTER_FIELDS)?, part("user", &USER_FIELDS)?);
    if !cluster["server"].as_str().is_some_and(|server| server.starts_with("https://")) {
        return Err(invalid("needs a server that begins with https://"));
    }
    if user == json!({}) {
        return Err(invalid("has no credential; give its user a token or a client certificate"));
    }
    Ok(json!({
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "current-context": "only",
    }))
}

fn named<'a>(whole: &'a Value, kind: &str, name: &Value) -> Option<&'a Value> {
    whole[format!("{kind}s")].as_array()?.iter().find(|it| it["name"] == *name).map(|it| &it[kind])
}

fn is_unset(value: &Value) -> bool {
    value.is_null() || value == ""
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "{{clusters: [{{name: c, cluster: {{{cluster}}}}}], contexts: [{{name: x, context: {{cluster: c, user: u}}}}],
              users: [{{name: other, user: {{exec: {{command: sh}}}}}}, {{name: u, user: {{{user}}}}}]}}"
        )
    }

    #[track_caller]
    fn check_refused(text: &str, expected: &str) {
        let message = sanitize(text).unwrap_err().0;
        assert!(message.contains(expected) && !message.contains("s3cret"), "{message}");
    }

    #[test]
    fn only_the_listed_fields_of_the_context_pass() {
        let passed = sanitize(&kubeconfig("server: 'https://eu.test', extensions: []", "token: t, as: root")).unwrap();
        assert_eq!(passed["clusters"], json!([{"name": "only", "cluster": {"server": "https://eu.test"}}]));
        assert_eq!(passed["users"], json!([{"name": "only", "user": {"token": "t"}}]));
    }

    #[test]
    fn a_program_or_a_file_is_refused_by_name() {
        let server = "server: 'https://eu.test'";
        for field in ["exec", "auth-provider", "tokenFile", "client-certificate", "client-key"] {
            check_refused(&kubeconfig(server, &format!("token: s3cret, {field}: x")), &format!("uses {field},"));
        }
        let with_file = format!("{server}, certificate-authority: /ca");
        check_refused(&kubeconfig(&with_file, "token: s3cret"), "use certificate-authority-data");
    }

    #[test]
    fn what_cannot_be_used_is_refused_without_being_quoted() {
        check_refused("token: [s3cret", "not valid YAML");
        check_refused("s3cret", "no current context");
        check_refused("{current-context: x, contexts: [{name: x, context: 1}]}", "lacks its context's cluster");
        check_refused(&kubeconfig("server: 'http://eu.test'", "token: s3cret"), "https://");
        check_refused(&kubeconfig("server: 'https://eu.test'", ""), "no credential");
    }
}
