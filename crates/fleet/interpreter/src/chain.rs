//! Which rule answers for a kind and an operation.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use navarch_api::Gvk;
use serde_json::Value;

use crate::inferred::Inferred;
use crate::lua::Script;
use crate::rules::Rules;
use crate::webhook::Hook;
use crate::{Builder, Cause, Error, Operation, bundled, json, native};

/// Every rule at one moment. The default has the built-in rules only.
#[derive(Default)]
pub struct Interpreter {
    /// In the order of their customizations' names.
    pub(crate) scripts: BTreeMap<Gvk, Vec<Arc<Script>>>,
    /// In the order of their names.
    pub(crate) hooks: Vec<Arc<Hook>>,
    pub(crate) crds: BTreeMap<Gvk, Inferred>,
    pub(crate) alike: BTreeSet<Gvk>,
}

/// Where a rule comes from, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Layer {
    /// A ResourceInterpreterCustomization's Lua.
    Customization,
    Webhook,
    /// Built in, for a third-party kind.
    Bundled,
    /// Built in, for one of Kubernetes' own kinds.
    Native,
    /// From a custom kind's `scale` subresource or standard conditions.
    Inferred,
}

#[derive(Clone, Copy)]
pub(crate) enum Rule<'a> {
    Script(&'a Script),
    Hook(&'a Hook),
    BuiltIn(&'a dyn Rules, Layer),
}

impl Interpreter {
    /// Starts an empty snapshot. Scripts and hooks that are added to it unchanged are shared with this one.
    pub fn builder(&self) -> Builder<'_> {
        Builder::new(self)
    }

    /// The layer that answers, or `None` if there is no rule.
    pub fn layer(&self, gvk: &Gvk, operation: Operation) -> Option<Layer> {
        self.rule(gvk, operation).map(Rule::layer)
    }

    /// The customization, or the `configuration/hook`, that answers.
    pub fn rule_name(&self, gvk: &Gvk, operation: Operation) -> Option<&str> {
        self.rule(gvk, operation)?.name()
    }

    pub(crate) fn rule(&self, gvk: &Gvk, operation: Operation) -> Option<Rule<'_>> {
        fn built_in(rules: Option<&dyn Rules>, operation: Operation, layer: Layer) -> Option<Rule<'_>> {
            rules.filter(|rules| rules.has(operation)).map(|rules| Rule::BuiltIn(rules, layer))
        }
        (self.scripts(gvk, operation).next().map(Rule::Script))
            .or_else(|| self.hook(gvk, operation).map(Rule::Hook))
            .or_else(|| built_in(bundled::rules(gvk), operation, Layer::Bundled))
            .or_else(|| built_in(native::rules(gvk), operation, Layer::Native))
            .or_else(|| built_in(self.inferred(gvk), operation, Layer::Inferred))
    }

    pub(crate) fn scripts(&self, gvk: &Gvk, operation: Operation) -> impl Iterator<Item = &Script> + use<'_> {
        // A kind that has no script for this version has those of its others.
        let of_kind = || self.scripts.iter().find(|(other, _)| (&other.group, &other.kind) == (&gvk.group, &gvk.kind));
        let scripts = self.scripts.get(gvk).or_else(|| Some(of_kind()?.1)).into_iter().flatten();
        scripts.map(Arc::as_ref).filter(move |script| script.operation == operation)
    }

    fn hook(&self, gvk: &Gvk, operation: Operation) -> Option<&Hook> {
        self.hooks.iter().map(Arc::as_ref).find(|hook| hook.covers(gvk, operation))
    }

    fn inferred(&self, gvk: &Gvk) -> Option<&dyn Rules> {
        // The group of a custom kind always has a dot.
        let is_custom = gvk.group.contains('.') && native::rules(gvk).is_none();
        is_custom.then(|| self.crds.get(gvk).unwrap_or(Inferred::WITHOUT_CRD) as &dyn Rules)
    }
}

impl<'a> Rule<'a> {
    pub(crate) fn layer(self) -> Layer {
        match self {
            Rule::Script(_) => Layer::Customization,
            Rule::Hook(_) => Layer::Webhook,
            Rule::BuiltIn(_, layer) => layer,
        }
    }

    fn name(self) -> Option<&'a str> {
        match self {
            Rule::Script(script) => Some(&script.customization),
            Rule::Hook(hook) => Some(&hook.name),
            Rule::BuiltIn(..) => None,
        }
    }

    pub(crate) fn error(self, operation: Operation, object: &Value, cause: Cause) -> Error {
        let (kind, name) = (json::text(object, "/kind"), json::text(object, "/metadata/name"));
        let described = match json::text(object, "/metadata/namespace") {
            "" => format!("{kind} {name}"),
            namespace => format!("{kind} {namespace}/{name}"),
        };
        let cause = if kind == "Secret" { cause.withheld() } else { cause };
        Error { operation, object: described, layer: self.layer(), rule: self.name().map(str::to_owned), cause }
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Layer::Customization => "customization",
            Layer::Webhook => "webhook",
            Layer::Bundled => "bundled",
            Layer::Native => "native",
            Layer::Inferred => "inferred",
        })
    }
}
