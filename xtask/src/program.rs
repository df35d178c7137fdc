//! A Linux program, with the shared libraries that it cannot start without.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, bail, ensure};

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
    match program.strip_prefix(b"\x7fELF")?.get(14..16)? {
        [62, 0] => Some("amd64"),
        [183, 0] => Some("arm64"),
        _ => None,
    }
}

fn libraries(program: &Path) -> anyhow::Result<Vec<File>> {
    let listing = Command::new("ldd").arg(program.canonicalize()?).env("LC_ALL", "C").output();
    let listing = listing.context("cannot run ldd")?;
    ensure!(listing.status.success(), "ldd does not know it; make the image on the machine that built the program");
    let mut files = Vec::new();
    for (inside, outside) in places(&String::from_utf8_lossy(&listing.stdout))? {
        let content = read(Path::new(outside))?;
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

/// For each library that ldd lists, its path in the image and on this machine.
fn places(listing: &str) -> anyhow::Result<Vec<(String, &str)>> {
    let mut places = Vec::new();
    for line in listing.lines().map(str::trim) {
        let line = line.rsplit_once(" (0x").map_or(line, |(line, _address)| line);
        match line.split_once(" => ").unwrap_or((line, line)) {
            (name, "not found") => bail!("{name} is not installed"),
            (loader, path) if loader.starts_with('/') => places.push((loader.to_owned(), path)),
            (name, path) if path.starts_with('/') => places.push((format!("{LIBRARIES}/{name}"), path)),
            // The kernel's own library, or the news that there is none.
            _ => {}
        }
    }
    Ok(places)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(listing: &str, expected: &str) {
        let describe = |places: Vec<_>| places.iter().map(|(to, from)| format!("{to} from {from}; ")).collect();
        assert_eq!(places(listing).map_or_else(|error| error.to_string(), describe), expected);
    }

    #[test]
    fn the_loader_keeps_its_path_and_libraries_share_a_folder() {
        check(
            "\tlinux-vdso.so.1 (0x7f)\n\tlibm.so.6 => /opt/my libs/libm.so.6 (0x7f)\n\t/lib64/ld.so.2 (0x7f)\n",
            "/lib/libm.so.6 from /opt/my libs/libm.so.6; /lib64/ld.so.2 from /lib64/ld.so.2; ",
        );
        check("\t/lib64/ld.so.2 => /usr/lib64/ld.so.2 (0x7f)\n", "/lib64/ld.so.2 from /usr/lib64/ld.so.2; ");
    }

    #[test]
    fn a_static_program_needs_nothing() {
        check("\tstatically linked\n", "");
    }

    #[test]
    fn a_missing_library_is_named() {
        check("\tlibz.so.1 => not found\n", "libz.so.1 is not installed");
    }

    #[test]
    fn only_a_linux_program_has_an_architecture() {
        assert_eq!(architecture(b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x03\0\xb7\0"), Some("arm64"));
        assert_eq!(architecture(b"\x7fELF"), None);
        assert_eq!(architecture(b"#!/bin/sh\necho not a program\n"), None);
    }
}
