//! Reads users' YAML and JSON files as `kubectl` does, and remembers the line of every field.
//!
//! Errors name the file, the line and the cause. They never quote a value, which might be a secret, except the
//! mistyped choice of a field that has a fixed set of them. No input can exceed the [`limits`].

mod decode;
mod document;
mod files;
mod json;
pub mod limits;
mod problem;
mod scalar;
#[cfg(test)]
mod tests;
mod tree;
mod yaml;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use decode::{nearest, suggest};
pub use document::Document;
pub use files::Folders;
pub use problem::{Location, Problem};

use crate::tree::{Fault, Parsed};

/// What was read, in the order given.
#[derive(Debug, Default)]
pub struct Input {
    pub documents: Vec<Document>,
    /// What `kubectl` would accept, but the author may not have meant.
    pub warnings: Vec<Problem>,
}

/// Reads the objects in files, folders and standard input (`-`), as `kubectl apply -f` would.
///
/// Lists and arrays are replaced by their items. Every document returned is a map with an `apiVersion` and a `kind`.
pub fn read_objects(paths: &[PathBuf], folders: Folders) -> Result<Input, Problem> {
    let mut input = Input::default();
    for path in files::expand(paths, folders, &mut input.warnings)? {
        let file = read_documents(&path)?.into_objects()?;
        input.documents.extend(file.documents);
        input.warnings.extend(file.warnings);
    }
    Ok(input)
}

/// Reads the documents of one file, or of standard input (`-`), whatever their shape. Empty ones are left out.
pub fn read_documents(path: &Path) -> Result<Input, Problem> {
    parse(&files::name(path), &files::read(path)?)
}

/// Reads the documents in `bytes`, which errors will call `file`.
pub fn parse(file: &str, bytes: &[u8]) -> Result<Input, Problem> {
    let file: Arc<str> = file.into();
    let locate = |fault: Fault| Location::new(&file, Some(fault.line)).problem(fault.cause);
    let (text, _, replaced) = encoding_rs::UTF_8.decode(bytes);
    let mut parsed = parse_text(&text).map_err(locate)?;
    if replaced {
        let line = text.lines().position(|line| line.contains(char::REPLACEMENT_CHARACTER)).unwrap_or(0) + 1;
        let warning = Fault::new(line, "bytes that are not UTF-8 were read as U+FFFD; save the file as UTF-8");
        parsed.warnings.push(warning);
    }
    let documents = parsed.documents.into_iter().filter(|node| !node.value.is_null());
    Ok(Input {
        documents: documents.map(|node| Document::new(&file, node)).collect(),
        warnings: parsed.warnings.into_iter().map(locate).collect(),
    })
}

impl Input {
    /// Replaces lists by their items, and checks that what remains are Kubernetes objects.
    pub fn into_objects(self) -> Result<Self, Problem> {
        let mut documents = Vec::new();
        for document in self.documents {
            document.flatten(&mut documents)?;
        }
        Ok(Self { documents, ..self })
    }
}

/// Text that opens like JSON may still be YAML. If it is neither, the parser that came further knows best why.
fn parse_text(text: &str) -> Result<Parsed, Fault> {
    if !text.trim_start().starts_with(['{', '[']) {
        return yaml::parse(text);
    }
    json::parse(text).or_else(|as_json| {
        yaml::parse(text).map_err(|as_yaml| if as_yaml.line > as_json.line { as_yaml } else { as_json })
    })
}
