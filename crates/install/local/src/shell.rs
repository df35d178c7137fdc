//! Commands that are printed for the user to paste.

use std::borrow::Cow;
use std::path::Path;

/// The word as a shell must be given it.
pub fn quoted(word: &str) -> Cow<'_, str> {
    if word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}

/// Whether the program's bare name leads a shell to this very file.
pub fn is_on_path(program: &Path) -> bool {
    let found = program.file_name().and_then(|name| which::which_global(name).ok()?.canonicalize().ok());
    found.is_some() && found == program.canonicalize().ok()
}

/// How to run this navarch again, which after `cargo run` takes its path.
pub fn navarch() -> String {
    let Ok(own) = std::env::current_exe() else { return "navarch".into() };
    let word = own.file_name().filter(|_| is_on_path(&own)).unwrap_or(own.as_os_str());
    quoted(&word.to_string_lossy()).into_owned()
}

/// It names the folder, because without that it would delete the user's default fleet instead.
pub(crate) fn purge(dir: &str) -> String {
    format!("{} down --purge --dir {}", navarch(), quoted(dir))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn printed_paths_can_be_pasted_into_a_shell() {
        assert_eq!(quoted("/tmp/fleet-1/kubeconfig"), "/tmp/fleet-1/kubeconfig");
        assert_eq!(quoted("/Jo's $fleet"), r"'/Jo'\''s $fleet'");
    }
}
