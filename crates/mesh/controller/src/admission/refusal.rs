//! The ways to say no, and the `Status` of each.

use navarch_api::validate::Fault;
use navarch_runtime::admission::Request;
use serde_json::{Value, json};

use crate::kinds::Side;

#[derive(Debug, PartialEq)]
pub enum Refusal {
    BadRequest(String),
    Forbidden(String),
    Internal(String),
    WrongSide { here: Side, there: Side },
    Invalid(Vec<Fault>),
}

impl Refusal {
    pub fn invalid(field: &str, problem: &str) -> Self {
        Self::Invalid(vec![Fault { field: field.to_owned(), problem: problem.to_owned() }])
    }

    pub fn status(&self, request: &Request) -> Value {
        let cause =
            |field: &str, message: &str| json!({"reason": "FieldValueInvalid", "message": message, "field": field});
        let kind = &request.kind.kind;
        match self {
            Self::BadRequest(message) => json!({"code": 400, "message": message}),
            Self::Forbidden(message) => {
                json!({"status": "Failure", "reason": "Forbidden", "code": 403, "message": message})
            }
            Self::Internal(message) => json!({"code": 500, "message": message}),
            Self::WrongSide { here, there } => {
                let fix = if *there == Side::Global { "do this on the hub" } else { "do this in a member" };
                let (here, there) = (here.as_str(), there.as_str());
                let article = if kind.starts_with(['A', 'E', 'I', 'O', 'U']) { "an" } else { "a" };
                let message =
                    format!("{article} {kind} is written in {there} mode, and this cluster is in {here} mode; {fix}");
                let causes = [cause("metadata.annotations[dubbo.io/synced]", &message)];
                json!({"status": "Failure", "reason": "Forbidden", "code": 403, "message": message, "details": {"causes": causes}})
            }
            Self::Invalid(faults) => json!({
                "status": "Failure",
                "reason": "Invalid",
                "code": 422,
                "message": Vec::from_iter(faults.iter().map(Fault::to_string)).join("; "),
                "details": {
                    "name": request.object["metadata"]["name"].as_str().unwrap_or(&request.name),
                    "kind": kind,
                    "causes": Value::from_iter(faults.iter().map(|fault| cause(&fault.field, &fault.problem))),
                },
            }),
        }
    }
}
