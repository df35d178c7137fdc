//! A Linux program, with the shared libraries that it cannot start without.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use goblin::elf::{Elf, header};
use lddtree::DependencyAnalyzer;

use crate::oci::File;
use crate::read;

/// Where an image keeps every library but the loader, whose path is written into the program.
pub const LIBRARIES: &str = "/lib";

pub struct Program {
    pub content: Vec<u8>,
    /// As Go names it, and so images do.
    pub architecture: &'static str,
    pub libraries: Vec<File>,
}

impl Program {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let content = read(path)?;
        let architecture = architecture(&content)
            .with_context(|| format!("{} is not a Linux program for amd64 or arm64", path.display()))?;
        let libraries = libraries(path).with_context(|| format!("cannot find the libraries of {}", path.display()))?;
        Ok(Self { content, architecture, libraries })
    }
}

fn architecture(program: &[u8]) -> Option<&'static str> {
    match Elf::parse_header(program).ok()?.e_machine {
        header::EM_X86_64 => Some("amd64"),
        header::EM_AARCH64 => Some("arm64"),
        _ => None,
    }
}

fn libraries(program: &Path) -> anyhow::Result<Vec<File>> {
    let mut files = Vec::new();
    for (inside, outside) in places(program)? {
        let content = read(&outside)?;
        ensure!(
            !inside.ends_with("/libc.so.6") || resolves_names_itself(&content),
            "a glibc before 2.34 needs further libraries to resolve names; build on a newer system"
        );
        files.push(File::program(inside, content));
    }
    Ok(files)
}

fn resolves_names_itself(glibc: &[u8]) -> bool {
    const VERSION: &[u8] = b"GLIBC_2.34";
    glibc.windows(VERSION.len()).any(|bytes| bytes == VERSION)
}

/// For each library, its path in the image and on this machine.
fn places(program: &Path) -> anyhow::Result<BTreeMap<String, PathBuf>> {
    let tree = DependencyAnalyzer::new("/".into()).analyze(program)?;
    let loader = tree.interpreter.as_deref().unwrap_or_default();
    let mut places = BTreeMap::new();
    for (name, library) in &tree.libraries {
        let missing = || format!("{name} is not installed; make the image on the machine that built the program");
        // The loader is also listed under its bare name, and never looked up by that.
        let is_loader = Path::new(name).file_name() == Path::new(loader).file_name();
        let inside = if is_loader { loader.to_owned() } else { format!("{LIBRARIES}/{name}") };
        places.insert(inside, library.realpath.clone().with_context(missing)?);
    }
    Ok(places)
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    use super::*;

    #[test]
    fn the_loader_keeps_its_path_and_libraries_share_a_folder() {
        let own = std::env::current_exe().unwrap();
        let places = places(&own).unwrap();
        assert!(places.contains_key("/lib/libc.so.6"), "{places:?}");
        let loaders = Vec::from_iter(places.keys().filter(|path| path.contains("/ld-")));
        assert!(matches!(loaders[..], [loader] if Path::new(loader).exists()), "{places:?}");
    }

    #[test]
    fn only_a_linux_program_has_an_architecture() {
        let own = read(&std::env::current_exe().unwrap()).unwrap();
        assert_eq!(architecture(&own), Some(if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" }));
        assert_eq!(architecture(b"\x7fELF"), None);
        assert_eq!(architecture(b"#!/bin/sh\necho not a program\n"), None);
    }
}
