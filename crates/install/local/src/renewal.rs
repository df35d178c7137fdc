//! Renews a running fleet's certificates.
//!
//! etcd, the API servers and navarch read the new files by themselves. Controller managers and schedulers would keep
//! an expired connection for minutes, so they are started anew, which no client notices.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use jiff::{SignedDuration, Timestamp};
use navarch_hub::expiries::{self, Expiries, Expiry};
use navarch_runtime::{Client, Health};

use crate::folder::{self, Folder};
use crate::layout::{HUB, Layout};
use crate::process::{Executable, Processes, Stage};
use crate::state::{Shape, State};

const GRACE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(2);
/// Timers stand still while a laptop sleeps, so the wall clock is read at least this often.
const RECHECK: Duration = Duration::from_secs(60);

/// Looks after the fleet in `dir`, whose leaves last for `lifetime`.
pub async fn renew(dir: &Path, lifetime: Duration, health: &Health) -> Infallible {
    let mut renewer = Renewer { dir, lifetime, health, published: Expiries::new() };
    let mut reported = String::new();
    loop {
        let pause = renewer.pass().await.unwrap_or_else(|error| {
            let text = format!("{error:#}");
            if std::mem::replace(&mut reported, text) != reported {
                tracing::warn!("{reported}");
            }
            RETRY
        });
        // The processes that were started here and have ended since.
        while let Ok(Some(_)) = rustix::process::wait(rustix::process::WaitOptions::NOHANG) {}
        tokio::time::sleep(pause).await;
    }
}

struct Renewer<'a> {
    dir: &'a Path,
    lifetime: Duration,
    health: &'a Health,
    published: Expiries,
}

impl Renewer<'_> {
    /// Returns how long nothing will be due. The folder is locked only when something is.
    async fn pass(&mut self) -> anyhow::Result<Duration> {
        let lifetime = SignedDuration::try_from(self.lifetime)?;
        let mut all = self.expiries()?;
        if all.values().any(|expiry| is_due(expiry, lifetime, Timestamp::now())) {
            self.reissue(lifetime).await?;
            all = self.expiries()?;
        }
        all.iter().for_each(|(name, expiry)| self.health.expires(name, Some(expiry.expires)));
        let next = all.values().filter_map(|expiry| expiry.renewal).min();
        let pause = next.map_or(RECHECK, |next| next.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        if all != self.published {
            let kubeconfig = self.dir.join(folder::PKI).join(HUB).join("admin.kubeconfig");
            let hub = Client::from_kubeconfig(Some(&kubeconfig), None).await?.with_timeout(RETRY);
            expiries::publish(&hub, &all).await?;
            self.published = all;
        }
        Ok(pause.clamp(RETRY, RECHECK))
    }

    fn expiries(&self) -> anyhow::Result<Expiries> {
        let mut all = Expiries::new();
        let pki = self.dir.join(folder::PKI);
        for owner in folder::entries(&pki).with_context(|| format!("cannot list {}", pki.display()))? {
            // A stray file beside the bundles is no reason to stop renewing them.
            all.extend(expiries::of(&owner, &folder::read_files(&pki.join(&owner)).unwrap_or_default()));
        }
        Ok(all)
    }

    async fn reissue(&self, lifetime: SignedDuration) -> anyhow::Result<()> {
        let folder = Folder::open_for_renewal(self.dir).await?;
        let mut state = State::load(&folder, Shape::default())?;
        let layout = Layout::write(&folder, &mut state, Timestamp::now(), lifetime)?;
        let mut processes = Processes::load(&folder)?;
        // What has ended stays so, and stays on record for `up` to report.
        let outdated = processes.outdated(&layout.launches);
        for launch in layout.launches.iter().filter(|it| it.stage == Stage::Client && outdated.contains(&it.name)) {
            if launch.executable != Executable::Navarch && processes.is_alive(&launch.name) {
                processes.stop(std::slice::from_ref(&launch.name), GRACE).await?;
                processes.start(launch, &launch.locate(&state.programs)?)?;
            }
        }
        tracing::info!("renewed the certificates that were due");
        Ok(())
    }
}

/// A leaf is also due if it would outlast one issued now.
fn is_due(expiry: &Expiry, lifetime: SignedDuration, now: Timestamp) -> bool {
    expiry.renewal.is_some_and(|renewal| now >= renewal || expiry.expires.duration_since(now) > lifetime)
}
