//! The eight operations. Each asks the one rule that the chain finds, and checks what any layer could get wrong.

use navarch_api::Gvk;
use navarch_api::binding::{AggregatedStatusItem, Component, ReplicaRequirements};
use navarch_api::config::DependentObjectReference as Dependency;
use navarch_api::interpretation::Division;
use navarch_api::work::Update;
use serde_json::Value;

use crate::chain::Rule;
use crate::{Cause, Error, Interpreter, Layer, Operation, Replicas, json, native};

/// What the scheduler needs to know of a workload: its components, or else its replicas.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    pub replicas: i32,
    pub requirements: Option<ReplicaRequirements>,
    pub components: Vec<Component>,
}

impl Interpreter {
    /// `None` means that the object is not a workload. A `scale` subresource makes it one only when it is Divided.
    pub async fn shape(&self, object: &Value, division: Division) -> Result<Option<Shape>, Error> {
        let gvk = Gvk::of(object);
        let counter = self.layer(&gvk, Operation::InterpretReplica);
        if division != Division::ByRuleOnly && self.asks_for_components(&gvk, counter) {
            let components = self.components(object).await?;
            if !components.is_empty() {
                return Ok(Some(Shape { components, ..Shape::default() }));
            }
        }
        if counter == Some(Layer::Inferred) && (division != Division::Divided || self.scale_field(object).is_none()) {
            return Ok(None);
        }
        let replicas = self.replicas(object).await?;
        Ok(replicas.map(|it| Shape { replicas: it.count, requirements: it.requirements, components: Vec::new() }))
    }

    fn asks_for_components(&self, gvk: &Gvk, counter: Option<Layer>) -> bool {
        let operation = Operation::InterpretComponent;
        match self.rule(gvk, operation) {
            // Karmada by default never sends this operation, so a hook that covers `*` may not know it.
            Some(Rule::Hook(hook)) if !hook.names(gvk, operation) => false,
            // A user's rule for replicas must not be hidden by a bundled rule for components.
            rule => rule.is_some_and(|rule| counter.is_none_or(|counter| rule.layer() <= counter)),
        }
    }

    /// `None` if there is no rule.
    pub async fn replicas(&self, object: &Value) -> Result<Option<Replicas>, Error> {
        let operation = Operation::InterpretReplica;
        let Some(rule) = self.rule(&Gvk::of(object), operation) else { return Ok(None) };
        let answer = match rule {
            Rule::Script(script) => script.replicas(object).await,
            Rule::Hook(hook) => hook.replicas(object).await,
            Rule::BuiltIn(rules, _) => rules.replicas(object),
        };
        let checked = answer.and_then(|replicas| not_negative(replicas.count).map(|()| Some(replicas)));
        checked.map_err(|cause| rule.error(operation, object, cause))
    }

    /// Empty if there is no rule.
    pub async fn components(&self, object: &Value) -> Result<Vec<Component>, Error> {
        let operation = Operation::InterpretComponent;
        let Some(rule) = self.rule(&Gvk::of(object), operation) else { return Ok(Vec::new()) };
        let answer = match rule {
            Rule::Script(script) => script.components(object).await,
            Rule::Hook(hook) => hook.components(object).await,
            Rule::BuiltIn(rules, _) => rules.components(object),
        };
        let checked = answer.and_then(|all| all.iter().try_for_each(|it| not_negative(it.replicas)).map(|()| all));
        checked.map_err(|cause| rule.error(operation, object, cause))
    }

    /// The object with one cluster's share written into it. `None` if there is no rule.
    pub async fn revise_replicas(&self, object: &Value, replicas: i32) -> Result<Option<Value>, Error> {
        let (gvk, operation) = (Gvk::of(object), Operation::ReviseReplica);
        let Some(rule) = self.rule(&gvk, operation) else { return Ok(None) };
        // Another layer may have counted something other than the scale subresource's field.
        if rule.layer() == Layer::Inferred && self.layer(&gvk, Operation::InterpretReplica) != Some(Layer::Inferred) {
            return Ok(None);
        }
        let answer = match rule {
            Rule::Script(script) => script.revise_replicas(object, replicas).await,
            Rule::Hook(hook) => hook.revise_replicas(object, replicas).await,
            Rule::BuiltIn(rules, _) => edited(object, |object| rules.revise_replicas(object, replicas)),
        };
        answer.and_then(|new| same_object(object, new)).map_err(|cause| rule.error(operation, object, cause))
    }

    /// The manifest with the fields that the member owns taken from its copy. `None` if no rule applies.
    ///
    /// An autoscaler in the member is recognised by the `managedFields` of `observed`. Write the result with the
    /// `resourceVersion` of `observed`, or a stale copy could undo what the member did since.
    pub async fn retain(&self, desired: &Value, observed: &Value) -> Result<Option<Value>, Error> {
        let operation = Operation::Retain;
        let scaled = self.with_member_replicas(desired, observed).await?;
        let Some(rule) = self.rule(&Gvk::of(desired), operation) else { return Ok(scaled) };
        let desired = scaled.as_ref().unwrap_or(desired);
        let answer = match rule {
            Rule::Script(script) => script.retain(desired, observed).await,
            Rule::Hook(hook) => hook.retain(desired, observed).await,
            Rule::BuiltIn(rules, _) => edited(desired, |desired| rules.retain(desired, observed)),
        };
        answer.and_then(|new| same_object(desired, new)).map_err(|cause| rule.error(operation, desired, cause))
    }

    /// What a member's copy reports to the hub: with no rule, its whole status. `None` if there is nothing.
    pub async fn status(&self, observed: &Value) -> Result<Option<Value>, Error> {
        let operation = Operation::InterpretStatus;
        let Some(rule) = self.rule(&Gvk::of(observed), operation) else {
            return Ok(observed.get("status").filter(|status| status.is_object()).cloned());
        };
        let answer = match rule {
            Rule::Script(script) => script.status(observed).await.map(Some),
            Rule::Hook(hook) => hook.status(observed).await.map(Some),
            Rule::BuiltIn(rules, _) => rules.status(observed),
        };
        answer.map_err(|cause| rule.error(operation, observed, cause))
    }

    /// The template with the clusters' reports merged into its status. `None` if there is no rule.
    ///
    /// `items` has one entry for each target cluster, also for one that has not reported.
    pub async fn aggregate(&self, template: &Value, items: &[AggregatedStatusItem]) -> Result<Option<Value>, Error> {
        let operation = Operation::AggregateStatus;
        let Some(rule) = self.rule(&Gvk::of(template), operation) else { return Ok(None) };
        let answer = match rule {
            Rule::Script(script) => script.aggregate(template, items).await,
            Rule::Hook(hook) => hook.aggregate(template, items).await,
            Rule::BuiltIn(rules, _) => edited(template, |template| rules.aggregate(template, items)),
        };
        answer.and_then(|new| same_object(template, new)).map_err(|cause| rule.error(operation, template, cause))
    }

    /// True if there is no rule.
    pub async fn health(&self, observed: &Value) -> Result<bool, Error> {
        let operation = Operation::InterpretHealth;
        let Some(rule) = self.rule(&Gvk::of(observed), operation) else { return Ok(true) };
        let answer = match rule {
            Rule::Script(script) => script.health(observed).await,
            Rule::Hook(hook) => hook.health(observed).await,
            Rule::BuiltIn(rules, _) => rules.health(observed),
        };
        answer.map_err(|cause| rule.error(operation, observed, cause))
    }

    /// How the update of a copy that is not healthy stands. A user's own rule for health has the last word.
    pub fn update(&self, observed: &Value) -> Option<Update> {
        let is_native = self.layer(&Gvk::of(observed), Operation::InterpretHealth) == Some(Layer::Native);
        is_native.then(|| native::updates::update(observed))?
    }

    /// Sorted and without repeats. Here alone, every customization's script runs.
    pub async fn dependencies(&self, object: &Value) -> Result<Vec<Dependency>, Error> {
        let (gvk, operation) = (Gvk::of(object), Operation::InterpretDependency);
        let mut rules: Vec<Rule> = self.rule(&gvk, operation).into_iter().collect();
        rules.extend(self.scripts(&gvk, operation).skip(1).map(Rule::Script));
        let mut all = Vec::new();
        for rule in rules {
            let answer = match rule {
                Rule::Script(script) => script.dependencies(object).await,
                Rule::Hook(hook) => hook.dependencies(object).await,
                Rule::BuiltIn(rules, _) => rules.dependencies(object),
            };
            let checked = answer.and_then(|found| found.iter().try_for_each(is_complete).map(|()| found));
            all.extend(checked.map_err(|cause| rule.error(operation, object, cause))?);
        }
        Ok(sorted(all))
    }
}

pub(crate) fn sorted(mut dependencies: Vec<Dependency>) -> Vec<Dependency> {
    dependencies.sort_by_cached_key(|it| {
        let selector = it.label_selector.as_ref().map(ToString::to_string);
        (it.api_version.clone(), it.kind.clone(), it.namespace.clone(), it.name.clone(), selector)
    });
    dependencies.dedup();
    dependencies
}

fn edited(object: &Value, edit: impl FnOnce(&mut Value) -> Result<(), Cause>) -> Result<Value, Cause> {
    let mut copy = object.clone();
    edit(&mut copy).map(|()| copy)
}

/// The result is written with full rights, so a rule may not turn it into another object.
fn same_object(old: &Value, new: Value) -> Result<Option<Value>, Cause> {
    let identity = ["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"];
    match identity.into_iter().find(|path| json::text(old, path) != json::text(&new, path)) {
        Some(path) => {
            Err(Cause::WrongResult(format!("it must be the same object, but {} differs", json::dotted(path))))
        }
        None => Ok(Some(new)),
    }
}

fn not_negative(replicas: i32) -> Result<(), Cause> {
    if replicas < 0 { Err(Cause::WrongResult(format!("{replicas} replicas is fewer than none"))) } else { Ok(()) }
}

fn is_complete(dependency: &Dependency) -> Result<(), Cause> {
    let Dependency { api_version, kind, name, label_selector, .. } = dependency;
    let is_valid = |operator: &str, has_values: bool| match operator {
        "In" | "NotIn" => has_values,
        "Exists" | "DoesNotExist" => !has_values,
        _ => false,
    };
    let selects = label_selector.as_ref().is_some_and(|selector| {
        selector.match_expressions.iter().all(|it| is_valid(&it.operator, !it.values.is_empty()))
    });
    if api_version.is_empty() || kind.is_empty() || (name.is_empty() && !selects) {
        let needs = "a dependency needs apiVersion, kind, and a name or a valid labelSelector";
        return Err(Cause::WrongResult(format!(
            "{needs}; one has apiVersion {api_version:?}, kind {kind:?}, name {name:?}"
        )));
    }
    Ok(())
}
