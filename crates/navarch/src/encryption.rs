//! The flags that say how a backup is encrypted and opened. A passphrase is never an argument, which others could see.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use navarch_etcd::archive::{Identities, Recipients};

use crate::exit::bad_input;
use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Encryption")]
pub struct Encrypting {
    /// Encrypt to this age public key, which `age-keygen` makes. May be repeated
    #[arg(long, value_name = "KEY", conflicts_with = "Passphrase")]
    recipient: Vec<String>,

    /// Encrypt to each age public key in this file. May be repeated
    #[arg(long, value_name = "FILE", conflicts_with = "Passphrase")]
    recipients_file: Vec<PathBuf>,

    #[command(flatten)]
    passphrase: Passphrase,

    /// Do not encrypt, so that whoever reads the file has every key and Secret in it
    #[arg(long, conflicts_with_all = ["recipient", "recipients_file", "Passphrase"])]
    unencrypted: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Encryption")]
pub struct Decrypting {
    /// A file with the age private key of one of the backup's recipients. May be repeated
    #[arg(long, value_name = "FILE", conflicts_with = "Passphrase")]
    identity: Vec<PathBuf>,

    #[command(flatten)]
    passphrase: Passphrase,
}

#[derive(clap::Args)]
#[group(multiple = false)]
struct Passphrase {
    /// Ask for the backup's passphrase on the terminal
    #[arg(long)]
    passphrase: bool,

    /// Read that passphrase from the first line of a file
    #[arg(long, value_name = "FILE")]
    passphrase_file: Option<PathBuf>,
}

impl Encrypting {
    /// For a backup that goes to `file`.
    pub fn recipients(&self, file: &Path) -> anyhow::Result<Recipients> {
        self.choose(file).map_err(bad_input)
    }

    fn choose(&self, file: &Path) -> anyhow::Result<Recipients> {
        ensure!(file.as_os_str() != "-", "a backup cannot go to standard output; name a file");
        ensure!(
            navarch_etcd::archive::is_replaceable(file),
            "{} exists and is no backup, so it is not replaced; name another file, or delete it first",
            file.display()
        );
        if let Some(passphrase) = self.passphrase.read()? {
            let is_mistyped = self.passphrase.passphrase && ask("Passphrase again: ")? != passphrase;
            ensure!(!is_mistyped, "the two passphrases differ");
            return Ok(Recipients::passphrase(passphrase));
        }
        if self.recipient.is_empty() && self.recipients_file.is_empty() && !self.unencrypted {
            bail!(
                "a backup holds private keys and Secrets, so it is encrypted; pass --recipient with an age public key \
                 (`age-keygen` makes one), --recipients-file, --passphrase or --passphrase-file"
            );
        }
        let mut recipients = Recipients::none();
        for key in &self.recipient {
            recipients.add(key).context("cannot use --recipient")?;
        }
        for file in &self.recipients_file {
            recipients.add(&read("--recipients-file", file)?).with_context(|| unusable("--recipients-file", file))?;
        }
        Ok(recipients)
    }
}

impl Decrypting {
    pub fn identities(&self) -> anyhow::Result<Identities> {
        self.choose().map_err(bad_input)
    }

    fn choose(&self) -> anyhow::Result<Identities> {
        let mut identities = self.passphrase.read()?.map(Identities::passphrase).unwrap_or_default();
        for file in &self.identity {
            let is_key = file.to_string_lossy().starts_with("AGE-SECRET-KEY-");
            ensure!(!is_key, "--identity takes the name of a file, not the key itself");
            identities.add(&read("--identity", file)?).with_context(|| unusable("--identity", file))?;
        }
        Ok(identities)
    }
}

pub fn warn_unencrypted(file: &Path) {
    output::note(&format!("warning: {} is not encrypted, so whoever has read it holds its keys", file.display()));
}

impl Passphrase {
    fn read(&self) -> anyhow::Result<Option<String>> {
        let passphrase = match &self.passphrase_file {
            Some(file) => read("--passphrase-file", file)?.lines().next().unwrap_or_default().to_owned(),
            None if self.passphrase => ask("Passphrase: ")?,
            None => return Ok(None),
        };
        ensure!(!passphrase.is_empty(), "the passphrase is empty");
        Ok(Some(passphrase))
    }
}

fn ask(prompt: &str) -> anyhow::Result<String> {
    ensure!(std::io::stdin().is_terminal(), "there is no terminal to ask for the passphrase; pass --passphrase-file");
    rpassword::prompt_password(prompt).context("cannot read the passphrase")
}

fn read(flag: &str, file: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(file).with_context(|| unusable(flag, file))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn unusable(flag: &str, file: &Path) -> String {
    format!("cannot use {flag} {}", file.display())
}
