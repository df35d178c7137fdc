//! Joins one tenant, or removes one Cluster. The caller holds the lock on the Cluster's name.

use std::time::Duration;

use anyhow::Context;
use navarch_api::cluster::Cluster;
use navarch_api::condition::Condition;
use navarch_api::keys;
use navarch_membership::{JoinOptions, Member, UnjoinOptions, follow};
use navarch_runtime::{Key, Next, Patch, aside};
use serde_json::value::RawValue;

use super::cluster::MARKS;
use super::{CLUSTER_NAME, CLUSTERS, JOINED, Membership, RETRY, cluster};
use crate::access::{self, Admin, Route};
use crate::api::{State, TenantControlPlane};
use crate::names::component;

/// How long the hub has to take back what it delivered to a tenant that goes on running.
const TAKE_BACK: Duration = Duration::from_secs(60);
const RECHECK_FAILING: Duration = Duration::from_secs(30);

impl Membership {
    pub(super) async fn join(&self, tenant: &TenantControlPlane, name: &str) -> anyhow::Result<(Condition, Next)> {
        let not_joined = |reason, message: String, next| Ok((Condition::new(JOINED, false, reason, message), next));
        let existing = self.hub.get::<Cluster>(&CLUSTERS, &Key::cluster(name)).await?;
        match &existing {
            Some(other) if !cluster::belongs_to(other, tenant) => {
                let message =
                    format!("the hub has another Cluster {name}; annotate this tenant {CLUSTER_NAME}=OTHER-NAME");
                return not_joined("NameTaken", message, Next::After(RETRY));
            }
            // Its end is seen by the watch.
            Some(own) if own.is_terminating() => {
                return not_joined(
                    "Leaving",
                    format!("Cluster {name} is being removed, and will be made again"),
                    Next::Done,
                );
            }
            None if !matches!(tenant.state(), State::Ready | State::WriteLimited) => {
                return not_joined("TenantNotReady", "the tenant joins once it is Ready".into(), Next::Done);
            }
            _ => {}
        }
        let (labels, digest) = (cluster::labels(tenant, &self.host_id), cluster::access_digest(tenant));
        let held = existing.as_ref().and_then(|own| own.annotation(MARKS.access));
        // Tokens run out while a tenant sleeps.
        let is_failing = existing.as_ref().is_some_and(follow::is_failing);
        if let Some(own) = &existing {
            self.update(own, MARKS.update(own, &labels, held)).await?;
        }
        if answers(tenant) && (held != Some(&digest) || is_failing) {
            let member = self.member(tenant).await?;
            if let Some(own) = &existing
                && aside(member.id()).await? != own.spec.id
            {
                // A restore has made another cluster of it.
                self.leave(own, None).await?;
            }
            let options = JoinOptions { labels: labels.clone(), ..JoinOptions::new(name) };
            aside(navarch_membership::join(&self.hub, &member, &options)).await?;
            let own: Cluster = self.hub.read(&CLUSTERS.path(&Key::cluster(name))).await?;
            anyhow::ensure!(cluster::belongs_to(&own, tenant), "someone else has joined this cluster meanwhile");
            self.update(&own, MARKS.update(&own, &labels, Some(&digest))).await?;
        }
        let joined = Condition::new(JOINED, true, "Joined", format!("the tenant is Cluster {name} of the hub"));
        Ok((joined, if is_failing { Next::After(RECHECK_FAILING) } else { Next::Done }))
    }

    /// `tenant` is what now has the name of the Cluster's tenant.
    pub(super) async fn leave(&self, own: &Cluster, tenant: Option<&TenantControlPlane>) -> anyhow::Result<()> {
        let live = self.hub.get::<Cluster>(&CLUSTERS, &Key::cluster(own.name())).await?;
        if live.is_none_or(|live| live.metadata.uid != own.metadata.uid) {
            return Ok(());
        }
        let running = tenant.filter(|it| cluster::belongs_to(own, it) && !it.is_terminating() && answers(it));
        let reach = async {
            let member = self.member(running?).await.ok()?;
            (member.id().await.ok()? == own.spec.id).then_some(member)
        };
        let member = aside(reach).await;
        let options = UnjoinOptions {
            name: own.name().into(),
            namespace: keys::namespace::CLUSTER.into(),
            wait: if member.is_some() { TAKE_BACK } else { Duration::ZERO },
            force: true,
            dry_run: false,
        };
        let left = aside(navarch_membership::unjoin(&self.hub, member.as_ref(), &options)).await;
        left.map(drop).with_context(|| format!("cannot remove Cluster {}", own.name()))
    }

    async fn update(&self, own: &Cluster, patch: Option<serde_json::Value>) -> anyhow::Result<()> {
        if let Some(patch) = patch {
            let path = CLUSTERS.path(&Key::cluster(own.name()));
            self.clusters.put(&self.hub.patch::<Box<RawValue>>(&path, Patch::Merge, &patch).await?)?;
        }
        Ok(())
    }

    async fn member(&self, tenant: &TenantControlPlane) -> anyhow::Result<Member> {
        let secret = self.owned.secret(tenant, component::ADMIN).await?.context("the admin kubeconfig is missing")?;
        let mut admin = Admin::read(&secret.data, tenant, Route::Endpoint)?;
        match tenant.annotation(cluster::VIA) {
            None | Some("endpoint") => {}
            Some("service") => admin.access.server = access::service_url(tenant),
            Some("hostname") => {
                let public = secret.data.get(access::ADMIN_KEY).and_then(|kubeconfig| access::parse(kubeconfig));
                admin.access.server = public.context("the admin kubeconfig cannot be read")?.server;
            }
            Some(other) => anyhow::bail!("{} must be endpoint, service or hostname, not {other:?}", cluster::VIA),
        }
        Member::from_stored(&navarch_controlplane::kubeconfig([("tenant", &admin.access)])).await
    }
}

fn answers(tenant: &TenantControlPlane) -> bool {
    !matches!(tenant.state(), State::Provisioning | State::NotReady | State::Sleeping | State::Migrating)
}
