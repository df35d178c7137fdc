//! A Linux program that runs in an image with no library.

use std::path::Path;

use anyhow::{Context, ensure};
use goblin::elf::{Elf, header};

use crate::read;

/// A static glibc before 2.34 lacks this path, since it loads shared libraries to look a name up.
const HOSTS_FILE: &[u8] = b"/etc/hosts\0";

pub struct Program {
    pub content: Vec<u8>,
    /// As Go names it, and so images do.
    pub architecture: &'static str,
}

impl Program {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::parse(read(path)?).with_context(|| format!("{} cannot go into the image", path.display()))
    }

    fn parse(content: Vec<u8>) -> anyhow::Result<Self> {
        const FOREIGN: &str = "it is not a Linux program for amd64 or arm64";
        let elf = Elf::parse(&content).context(FOREIGN)?;
        let architecture = architecture(&elf).context(FOREIGN)?;
        ensure!(
            elf.interpreter.is_none() && elf.libraries.is_empty(),
            "it needs shared libraries ({}); leave out --binary to make a static build",
            elf.libraries.join(", ")
        );
        ensure!(
            content.windows(HOSTS_FILE.len()).any(|bytes| bytes == HOSTS_FILE),
            "its C library needs shared libraries to look names up; build it with glibc 2.34 or later"
        );
        Ok(Self { content, architecture })
    }
}

fn architecture(program: &Elf) -> Option<&'static str> {
    match program.header.e_machine {
        header::EM_X86_64 => Some("amd64"),
        header::EM_AARCH64 => Some("arm64"),
        _ => None,
    }
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    use super::*;

    #[track_caller]
    fn check(content: &[u8], expected: &str) {
        let answer =
            Program::parse(content.to_vec()).map_or_else(|error| error.to_string(), |it| it.architecture.into());
        assert!(answer.contains(expected), "{answer}");
    }

    /// An ELF header with no segment, and so with no loader and no library.
    fn static_program(machine: u16, data: &[u8]) -> Vec<u8> {
        let mut start = [0; 64];
        start[..7].copy_from_slice(b"\x7fELF\x02\x01\x01");
        start[18..20].copy_from_slice(&machine.to_le_bytes());
        [&start, data].concat()
    }

    #[test]
    fn only_a_static_linux_program_that_can_look_names_up_is_taken() {
        check(&static_program(header::EM_X86_64, HOSTS_FILE), "amd64");
        check(&static_program(header::EM_AARCH64, HOSTS_FILE), "arm64");
        check(&static_program(header::EM_X86_64, b"/etc/hosts.equiv\0"), "glibc 2.34");
        check(&static_program(header::EM_RISCV, HOSTS_FILE), "not a Linux program");
        check(b"#!/bin/sh\necho not a program\n", "not a Linux program");
        check(&read(&std::env::current_exe().unwrap()).unwrap(), "libc.so.6");
    }
}
