//! A program and its flags.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Program {
    Etcd,
    ApiServer,
    ControllerManager,
    Scheduler,
}

impl Program {
    /// The name of the executable.
    pub const fn command(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
        }
    }
}

/// One part of a control plane. Setting a flag again replaces it, which is how callers add their own.
#[derive(Clone, Debug)]
pub struct Component {
    pub program: Program,
    flags: BTreeMap<String, Value>,
}

#[derive(Clone, Debug)]
enum Value {
    Text(String),
    /// A file of the bundle, whose path only the one who runs the component knows.
    File(&'static str),
}

impl Component {
    pub(crate) fn new(program: Program) -> Self {
        Self { program, flags: BTreeMap::new() }
    }

    pub fn flag(mut self, name: &str, value: impl ToString) -> Self {
        self.flags.insert(name.to_owned(), Value::Text(value.to_string()));
        self
    }

    /// Sets a flag to the path of a file of the bundle.
    pub fn file(mut self, name: &str, file: &'static str) -> Self {
        self.flags.insert(name.to_owned(), Value::File(file));
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.flags.remove(name);
        self
    }

    /// The arguments, for a component that finds its bundle in `folder`.
    pub fn args(&self, folder: &str) -> Vec<String> {
        let render = |(name, value): (&String, &Value)| match value {
            Value::Text(text) => format!("--{name}={text}"),
            Value::File(file) => format!("--{name}={folder}/{file}"),
        };
        self.flags.iter().map(render).collect()
    }

    /// The only files of the bundle that the component needs to be given.
    pub fn files(&self) -> BTreeSet<&'static str> {
        let file = |value: &Value| match value {
            Value::File(file) => Some(*file),
            Value::Text(_) => None,
        };
        self.flags.values().filter_map(file).collect()
    }
}
