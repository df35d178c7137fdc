//! Keeps a running agent's certificate valid, and the same as the one in its Secret.
//!
//! Each replica does this for itself. Two that renew at once both end up with the certificate that was stored last.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use jiff::Timestamp;
use navarch_controlplane::Access;
use navarch_pki::SigningKey;
use navarch_runtime::{Client, Health};

use super::authority;
use super::credential::{self, AgentCredential};
use super::request::CertificateRequest;

const RECHECK: Duration = Duration::from_secs(5);
const AUTHORITY_RECHECK: Duration = Duration::from_secs(30);
const ANSWER_LIMIT: Duration = Duration::from_secs(30);

pub struct Renewal {
    member: Client,
    namespace: String,
    lifetime_seconds: Option<u32>,
    /// Its client stays the first one, and is renewed in place.
    current: AgentCredential,
    /// Whether `current` is newer than the Secret.
    unsaved: bool,
    /// A hub that is slow to answer, or a clock that is wrong, must not fill the hub with requests.
    backoff_until: Timestamp,
    next_authority_check: Instant,
}

impl Renewal {
    /// Every clone of `current.client` takes up each later certificate.
    pub fn new(member: Client, namespace: String, current: AgentCredential, lifetime_seconds: Option<u32>) -> Self {
        Self {
            member,
            namespace,
            lifetime_seconds,
            current,
            unsaved: false,
            backoff_until: Timestamp::MIN,
            next_authority_check: Instant::now(),
        }
    }

    /// Fails only if the Secret comes to name another cluster.
    pub async fn run(mut self, health: &Health) -> anyhow::Result<Infallible> {
        let cluster = self.current.identity.cluster.clone();
        let mut reported = Vec::new();
        loop {
            // A member that is down must not keep the certificate from being renewed.
            let outcomes = [
                self.follow_secret().await,
                self.follow_authority().await,
                self.renew_if_due().await,
                self.save().await,
            ];
            health.expires("agent", Some(self.current.validity.end));
            let now = &self.current.identity.cluster;
            ensure!(*now == cluster, "this cluster has been registered again, as {now}; start the agent again");
            let errors = outcomes.into_iter().filter_map(Result::err);
            let problems: Vec<_> = errors.map(|error| format!("{error:#}")).collect();
            for problem in &problems {
                if !reported.contains(problem) {
                    tracing::warn!("{problem}");
                }
            }
            reported = problems;
            tokio::time::sleep(RECHECK).await;
        }
    }

    async fn follow_secret(&mut self) -> anyhow::Result<()> {
        let stored = credential::stored(&self.member.with_timeout(RECHECK), &self.namespace).await?;
        let stored = stored.context("the agent's Secret is gone; if the cluster was unregistered, stop the agent")?;
        let held = &self.current.access;
        if (&stored.server, &stored.authority, &stored.credential) != (&held.server, &held.authority, &held.credential)
        {
            let stored = AgentCredential::new(stored).context("cannot use the agent's changed Secret")?;
            if !self.unsaved || stored.identity != self.current.identity {
                self.switch_to(stored);
                self.unsaved = false;
            }
        }
        Ok(())
    }

    async fn follow_authority(&mut self) -> anyhow::Result<()> {
        if Instant::now() < self.next_authority_check {
            return Ok(());
        }
        self.next_authority_check = Instant::now() + AUTHORITY_RECHECK;
        // The agent's controllers report a hub that is away.
        let published = authority::published(&self.current.access).await;
        let Ok(authority) = published.inspect_err(|error| tracing::debug!("{error:#}")) else { return Ok(()) };
        if authority != self.current.access.authority {
            tracing::info!("the hub's authorities have changed");
            self.switch_to(AgentCredential::new(Access { authority, ..self.current.access.clone() })?);
            self.unsaved = true;
        }
        if authority::is_outgoing(&self.current.access) {
            let renewed = self.request().await.context("cannot get a certificate of the hub's new authority")?;
            self.switch_to(renewed);
            self.unsaved = true;
        }
        Ok(())
    }

    async fn renew_if_due(&mut self) -> anyhow::Result<()> {
        let (now, validity) = (Timestamp::now(), self.current.validity);
        if now < validity.renewal().max(self.backoff_until) {
            return Ok(());
        }
        self.backoff_until = now.checked_add((validity.lifetime() / 30).min(jiff::SignedDuration::from_mins(10)))?;
        let renewed = self.request().await.with_context(|| match now < validity.end {
            true => format!("cannot renew the certificate, which expires at {}", validity.end),
            false => format!(
                "the certificate expired at {}; replace the agent with `navarch register --replace-agent`",
                validity.end
            ),
        })?;
        self.switch_to(renewed);
        self.unsaved = true;
        Ok(())
    }

    async fn request(&self) -> anyhow::Result<AgentCredential> {
        let AgentCredential { identity, client, access, .. } = &self.current;
        let key = SigningKey::generate()?.private_pem();
        let request =
            CertificateRequest { identity, key: &key, description: None, lifetime_seconds: self.lifetime_seconds };
        AgentCredential::new(Access { credential: request.submit(client, ANSWER_LIMIT).await?, ..access.clone() })
    }

    async fn save(&mut self) -> anyhow::Result<()> {
        if self.unsaved {
            self.current.store(&self.member, &self.namespace).await?;
            self.unsaved = false;
        }
        Ok(())
    }

    fn switch_to(&mut self, next: AgentCredential) {
        tracing::info!(expires = %next.validity.end, "took up a new certificate");
        self.current.client.renew(&next.client);
        self.current = AgentCredential { client: self.current.client.clone(), ..next };
    }
}
