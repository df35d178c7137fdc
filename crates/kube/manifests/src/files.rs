//! Finds the files that `-f` names, in `kubectl`'s order, and reads their bytes.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::limits::{FILE_BYTES, mebibytes};
use crate::problem::{Location, Problem};

/// How far into a folder to look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Folders {
    TopLevel,
    /// As with `kubectl -R`.
    Recursive,
}

pub fn expand(paths: &[PathBuf], folders: Folders, warnings: &mut Vec<Problem>) -> Result<Vec<PathBuf>, Problem> {
    let mut files = Vec::new();
    for path in paths {
        if is_stdin(path) && files.contains(path) {
            return Err(problem(path, "can be read only once"));
        } else if is_stdin(path) || !path.is_dir() {
            files.push(path.clone());
        } else {
            files.extend(manifests_in(path, folders, warnings)?);
        }
    }
    Ok(files)
}

fn manifests_in(folder: &Path, folders: Folders, warnings: &mut Vec<Problem>) -> Result<Vec<PathBuf>, Problem> {
    let depth = if folders == Folders::Recursive { usize::MAX } else { 1 };
    let (mut files, mut skipped) = (Vec::new(), false);
    for entry in WalkDir::new(folder).min_depth(1).max_depth(depth).sort_by_file_name() {
        let entry = entry.map_err(|error| problem(folder, error))?;
        if entry.file_type().is_dir() {
            skipped |= folders == Folders::TopLevel && !entry.file_name().as_encoded_bytes().starts_with(b".");
        } else if entry.path().extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json") {
            files.push(entry.into_path());
        }
    }
    if files.is_empty() {
        let hint = if skipped { "; add -R to read its subfolders" } else { "" };
        return Err(problem(folder, format!("holds no .yaml, .yml or .json file{hint}")));
    }
    if skipped {
        warnings.push(problem(folder, "its subfolders were not read; add -R to read them"));
    }
    Ok(files)
}

pub fn read(path: &Path) -> Result<Vec<u8>, Problem> {
    let bytes = if is_stdin(path) { read_bounded(io::stdin()) } else { File::open(path).and_then(read_bounded) };
    match bytes {
        Ok(bytes) if bytes.len() <= FILE_BYTES => Ok(bytes),
        Ok(_) => Err(problem(path, format!("is larger than the limit of {}; split it", mebibytes(FILE_BYTES)))),
        Err(_) if path.to_string_lossy().contains("://") => {
            Err(problem(path, "addresses are not read; download the file, or pipe it to `-f -`"))
        }
        Err(error) => Err(problem(path, format!("cannot be read: {error}"))),
    }
}

fn read_bounded(source: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    source.take(FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn name(path: &Path) -> String {
    if is_stdin(path) { "<stdin>".to_owned() } else { path.display().to_string() }
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn problem(path: &Path, cause: impl Display) -> Problem {
    Location::new(&name(path).into(), None).problem(cause)
}
