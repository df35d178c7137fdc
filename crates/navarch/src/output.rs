//! Standard output and standard error. Use these in place of `println!`, which panics once a pipe is closed.

use std::borrow::Cow;
use std::io::{ErrorKind, Write};

use anyhow::Context;
use navarch_api::mask::Secrets;
use serde::Serialize;
use serde_json::Value;

use crate::style::{self, Stream};

const WARNING: &str = "warning:";

/// The `-o` flag of a command whose default output is for people.
#[derive(clap::Args)]
pub struct Output {
    /// Print data in this format instead of text
    #[arg(short = 'o', long = "output", value_name = "FORMAT")]
    pub format: Option<Format>,
}

/// The flag of every command that can print a Secret.
#[derive(clap::Args)]
pub struct ShowSecrets {
    /// Print the values of Secrets, which are otherwise shown as ***
    #[arg(long)]
    show_secrets: bool,
}

impl ShowSecrets {
    pub fn secrets(&self) -> Secrets {
        if self.show_secrets { Secrets::Shown } else { Secrets::Masked }
    }

    /// For objects that are printed whole, and that someone may mean to apply.
    pub fn mask<'a>(&self, objects: impl IntoIterator<Item = &'a mut Value>) {
        if objects.into_iter().map(|object| self.secrets().apply(object)).filter(|masked| *masked).count() > 0 {
            note("The values of Secrets are masked. To print them, add --show-secrets.");
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

impl Format {
    pub fn print(self, value: &impl Serialize) -> anyhow::Result<()> {
        print(&self.render(value)?)
    }

    /// For `kubectl apply`: a List in JSON, and one document after the other in YAML.
    pub fn print_manifests(self, manifests: &[impl Serialize]) -> anyhow::Result<()> {
        match self {
            Self::Json => self.print(&serde_json::json!({"apiVersion": "v1", "kind": "List", "items": manifests})),
            Self::Yaml => manifests.iter().try_for_each(|object| print(&format!("---\n{}", self.render(object)?))),
        }
    }

    /// The value as text that ends in a newline.
    pub fn render(self, value: &impl Serialize) -> anyhow::Result<String> {
        Ok(match self {
            Self::Json => serde_json::to_string_pretty(value)? + "\n",
            Self::Yaml => serde_saphyr::to_string(value)?,
        })
    }
}

/// Writes a result. A reader that has left, as `head` does, is no error, and the exit status stays the job's own.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot write to standard output"),
    }
}

/// Writes one line of progress, or a warning, to standard error.
pub fn note(line: &str) {
    // A line of a report would otherwise have its colours spelt out.
    let line = style::unpainted(line);
    let (label, rest) = line.split_at(if line.starts_with(WARNING) { WARNING.len() } else { 0 });
    // Losing a note must not fail the job.
    let _ = writeln!(std::io::stderr(), "{}{}", Stream::Stderr.paint(style::WAITING.bold(), label), printable(rest));
}

/// Spells out the characters with which a user's text could move the cursor, break a line or reorder one.
pub fn printable(text: &str) -> Cow<'_, str> {
    let harmful = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(harmful) {
        return Cow::Borrowed(text);
    }
    text.chars().map(|c| if harmful(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}
