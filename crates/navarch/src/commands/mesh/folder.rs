//! `navarch mesh bootstrap --dir`: the files that a pod would get, for a process elsewhere.

use std::fs::{self, DirBuilder, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::Context;
use navarch_mesh::Server;
use navarch_mesh::files::{self, Account, CERTIFICATE, Files, KEY, Layout, ROOTS, TOKEN};
use navarch_pki::Validity;
use navarch_runtime::Client;
use navarch_xds::Tags;

use crate::output;

pub struct Folder {
    pub path: String,
    pub account: Account,
    pub pod: Option<String>,
    pub parameters: Tags,
    pub zone: String,
    pub server: Server,
    pub relay_port: u16,
    /// With the time at which to ask for the next.
    pub token: Option<(String, SystemTime)>,
}

impl Folder {
    /// Returns the validity of the certificate, if there is one.
    pub async fn refresh(&mut self, client: &Client) -> anyhow::Result<Option<Validity>> {
        let mut certificates = self.account.fetch(client).await?;
        certificates.retain(|name, _| [ROOTS, KEY, CERTIFICATE].contains(&name.as_str()));
        let validity = certificates.get(CERTIFICATE).map(|pem| Validity::of(pem)).transpose()?;
        if self.server.tls && self.token.as_ref().is_none_or(|(_, due)| *due <= SystemTime::now()) {
            let (token, life) = self.account.token(client, self.pod.as_deref()).await?;
            self.token = Some((token, SystemTime::now() + life / 2));
        }
        let layout = Layout {
            account: &self.account,
            pod: self.pod.as_deref(),
            parameters: self.parameters.clone(),
            zone: &self.zone,
            server: &self.server,
            folder: &self.path,
            relay_port: self.relay_port,
            life: validity.map(life),
        };
        let mut files = layout.files();
        files.extend(certificates);
        files.extend(self.token.iter().map(|(token, _)| (TOKEN.to_owned(), token.clone())));
        write(Path::new(&self.path), &files).with_context(|| format!("cannot write to {}", self.path))?;
        Ok(validity)
    }

    /// Goes on through any outage, with the files that it has.
    pub async fn keep(mut self, client: &Client, mut validity: Option<Validity>) -> anyhow::Result<()> {
        loop {
            tokio::time::sleep(files::refresh_interval(validity.map(life))).await;
            match self.refresh(client).await {
                Ok(current) => validity = current,
                Err(error) => output::note(&format!("warning: {error:#}")),
            }
        }
    }
}

fn life(validity: Validity) -> Duration {
    validity.end.duration_since(validity.start).unsigned_abs()
}

/// A reader sees no half-written file, and a key is in place before its certificate.
fn write(folder: &Path, files: &Files) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let is_changed =
        |(name, text): &(&String, &String)| fs::read_to_string(folder.join(name)).ok().as_ref() != Some(text);
    let changed = Vec::from_iter(files.iter().rev().filter(is_changed));
    let partial = |name: &str| folder.join(format!(".{name}.partial"));
    for (name, text) in &changed {
        remove(&partial(name))?;
        File::options().write(true).create_new(true).mode(0o600).open(partial(name))?.write_all(text.as_bytes())?;
    }
    changed.iter().try_for_each(|(name, _)| fs::rename(partial(name), folder.join(name)))
}

fn remove(file: &Path) -> std::io::Result<()> {
    fs::remove_file(file).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
