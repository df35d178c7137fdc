//! Answers the planner's questions.

use navarch_api::Gvk;
use navarch_api::interpretation::{Answer, Question, RuleError, Shape};
use serde_json::Value;

use crate::{Error, Interpreter, Operation};

impl Interpreter {
    pub async fn answer(&self, object: &Value, question: Question) -> Result<Answer, Error> {
        let answer = match question {
            Question::Shape(division) => self.shape(object, division).await?.map(|shape| {
                let crate::Shape { replicas, requirements, components } = shape;
                Answer::Shape(Shape { replicas: Some(replicas), requirements, components })
            }),
            Question::Replicas => self.replicas(object).await?.map(|replicas| Answer::Replicas(replicas.count)),
            Question::Dependencies => match self.layer(&Gvk::of(object), Operation::InterpretDependency) {
                Some(_) => Some(Answer::Dependencies(self.dependencies(object).await?)),
                None => None,
            },
            Question::Pods => Some(Answer::Pods(self.pod_sets(object).await?)),
            Question::ReviseReplicas(count) => self.revise_replicas(object, count).await?.map(Answer::ReviseReplicas),
        };
        Ok(answer.unwrap_or(Answer::NoRule))
    }
}

impl From<Error> for RuleError {
    fn from(error: Error) -> Self {
        Self(error.to_string())
    }
}
