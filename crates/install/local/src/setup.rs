//! What `up` does through the API servers: it installs the hub's objects, joins the members, and waits for them.
//!
//! Every step compares before it writes.

use anyhow::{Context, ensure};
use navarch_api::cluster::Cluster;
use navarch_api::keys::HUB_USER;
use navarch_api::kinds::CLUSTER;
use navarch_controlplane::ADMIN_USER;
use navarch_hub::hub::{self, Endpoint, HubOptions};
use navarch_membership::account_token::TokenLifetime;
use navarch_membership::objects::{self, Object};
use navarch_membership::{JoinOptions, Joined, Member};
use navarch_runtime::{Client, Discovery, Key, Patch, Resource, Scope};
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::layout::{HUB, Layout, SERVE, SIMULATOR, ZONE_USER, api_server, zone};
use crate::profile::Profile;
use crate::standing::Standing;
use crate::state::Nodes;
use crate::{Note, nodes, wait};

const RBAC: &str = "rbac.authorization.k8s.io";
const CLUSTERS: Resource = Resource::cluster(CLUSTER.group, CLUSTER.version, CLUSTER.kind, CLUSTER.plural);

/// Which members to join.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Join {
    /// Joining a member again repairs the hub's credentials for it.
    All,
    Missing,
}

pub struct Setup<'a> {
    layout: &'a Layout,
    hub: Client,
    members: Vec<(&'a Profile, Client)>,
    note: Note,
}

impl<'a> Setup<'a> {
    pub async fn new(layout: &'a Layout, note: Note) -> anyhow::Result<Self> {
        let connect = async |cluster| Client::from_kubeconfig(Some(&layout.admin_kubeconfig(cluster)), None).await;
        let mut members = Vec::new();
        for profile in &layout.members {
            members.push((profile, connect(&profile.name).await?));
        }
        Ok(Self { layout, hub: connect(HUB).await?, members, note })
    }

    /// Waits for the API servers whose process names are `chosen`.
    pub async fn await_api_servers(&self, chosen: impl Fn(&str) -> bool) -> anyhow::Result<()> {
        let members = self.members.iter().map(|(profile, client)| (profile.name.as_str(), client));
        for (cluster, client) in [(HUB, &self.hub)].into_iter().chain(members) {
            let process = api_server(cluster);
            if chosen(&process) {
                wait::until(&process, self.note, async || Ok(client.fetch("/readyz", "*/*").await.map(drop)?)).await?;
            }
        }
        Ok(())
    }

    /// Installs what must be there before any controller starts.
    pub async fn install(&self) -> anyhow::Result<()> {
        let options = HubOptions {
            ca_bundle: self.layout.hub_authority.clone().into_bytes(),
            endpoint: Endpoint::Loopback { port: self.layout.serve_port },
            url: self.layout.hub_url.clone(),
            user: HUB_USER.into(),
        };
        hub::install(&self.hub, &options).await.context("cannot install the hub's objects")?;
        if self.layout.mesh {
            hub::install_mesh(&self.hub, &options).await.context("cannot install the mesh on the hub")?;
        }
        for (profile, client) in &self.members {
            self.grant(client).await.with_context(|| format!("cannot set up RBAC in {}", profile.name))?;
            if self.layout.mesh {
                prepare_zone(client).await.with_context(|| format!("cannot install the mesh in {}", profile.name))?;
            }
        }
        Ok(())
    }

    async fn grant(&self, member: &Client) -> anyhow::Result<()> {
        // Through `clusters/NAME/proxy`, the hub's admin arrives as this user.
        bind(member, "navarch:hub-admin", "cluster-admin", ADMIN_USER).await?;
        if self.layout.nodes == Nodes::Simulated {
            let role = json!({
                "apiVersion": Resource::CLUSTER_ROLES.api_version(),
                "kind": "ClusterRole",
                "metadata": {"name": nodes::USER},
                "rules": nodes::rules(),
            });
            navarch_runtime::ensure(member, &Resource::CLUSTER_ROLES, &role).await?;
            bind(member, nodes::USER, nodes::USER, nodes::USER).await?;
        }
        Ok(())
    }

    pub async fn await_nodes(&self) -> anyhow::Result<()> {
        for (profile, client) in &self.members {
            for node in nodes::names(profile) {
                wait::until(SIMULATOR, self.note, async || {
                    exists(client, &Resource::NODES, &Key::cluster(&node)).await
                })
                .await?;
            }
        }
        Ok(())
    }

    /// While an aggregated API is unavailable, no namespace of its cluster can be deleted.
    pub async fn await_metrics(&self) -> anyhow::Result<()> {
        if self.layout.nodes != Nodes::Simulated {
            return Ok(());
        }
        for (_, client) in &self.members {
            wait::until(SIMULATOR, self.note, async || serves_metrics(client).await).await?;
        }
        Ok(())
    }

    /// Controller managers serve no port, so each is known by its first piece of work.
    pub async fn await_controllers(&self) -> anyhow::Result<()> {
        wait::until("hub-controller-manager", self.note, async || {
            let admin: Value = self.hub.read(&Resource::CLUSTER_ROLES.path(&Key::cluster("admin"))).await?;
            ensure!(admin["rules"].is_array(), "it has not filled in the ClusterRole admin");
            Ok(())
        })
        .await?;
        let account = Key::new("default", "default");
        for (profile, client) in &self.members {
            let process = format!("{}-controller-manager", profile.name);
            wait::until(&process, self.note, async || exists(client, &Resource::SERVICE_ACCOUNTS, &account).await)
                .await?;
        }
        Ok(())
    }

    /// Waits until `serve` is ready, and the hub offers the Cluster API through it.
    pub async fn await_serve(&self) -> anyhow::Result<()> {
        wait::until(SERVE, self.note, async || wait::says_ready(self.layout.metrics).await).await?;
        hub::await_available(&self.hub, wait::TIMEOUT).await
    }

    pub async fn await_zones(&self) -> anyhow::Result<()> {
        for (profile, &metrics) in self.layout.members.iter().zip(&self.layout.zone_metrics) {
            wait::until(&zone(&profile.name), self.note, async || wait::says_ready(metrics).await).await?;
        }
        Ok(())
    }

    /// Waits until each zone has the default Mesh, and has heard of the others.
    pub async fn await_federation(&self) -> anyhow::Result<()> {
        let zones = Vec::from_iter(self.layout.members.iter().map(|profile| profile.name.as_str()));
        for (profile, client) in &self.members {
            let in_touch = async || navarch_mesh::survey::check_connected(client, &zones).await;
            wait::until(&format!("{} to reach the hub", zone(&profile.name)), self.note, in_touch).await?;
        }
        Ok(())
    }

    /// Joins members, and waits until the hub calls them Ready. One that the user has registered in another way is
    /// theirs to run.
    pub async fn join(&self, which: Join) -> anyhow::Result<()> {
        let mut joined = Vec::new();
        for profile in &self.layout.members {
            let name = &profile.name;
            let member = Member::from_kubeconfig(Some(&self.layout.admin_kubeconfig(name)), None).await?;
            let (id, endpoint) = (member.id().await?, member.endpoint());
            let standing = async || anyhow::Ok(Standing::of(name, &id, &endpoint, &self.clusters().await?));
            if standing().await? == Standing::Leaving {
                let has_left = async || {
                    ensure!(standing().await? != Standing::Leaving, "its Cluster is still being removed");
                    Ok(())
                };
                wait::until(&format!("{name} to finish leaving"), self.note, has_left).await?;
            }
            match standing().await? {
                Standing::Users(why) => {
                    (self.note)(&format!("Not joining {name}: {why}"));
                    continue;
                }
                Standing::Joined if which == Join::Missing => {}
                _ => self.join_member(profile, &member).await.with_context(|| format!("cannot join {name}"))?,
            }
            joined.push(name);
        }
        for name in joined {
            wait::until(&format!("{name} to be Ready"), self.note, async || {
                let cluster = self.cluster(name).await?.context("its Cluster was deleted")?;
                let mut conditions = cluster["status"]["conditions"].as_array().into_iter().flatten();
                let ready = conditions.find(|it| it["type"] == "Ready").context("its Cluster has no status")?;
                ensure!(ready["status"] == "True", "{}", ready["message"].as_str().unwrap_or("it is not"));
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    async fn join_member(&self, profile: &Profile, member: &Member) -> anyhow::Result<()> {
        let options = JoinOptions {
            labels: profile.labels(),
            provider: profile.provider.to_owned(),
            region: profile.region.to_owned(),
            zones: profile.zones(),
            token_lifetime: TokenLifetime::Renewed(self.layout.token_lifetime),
            ..JoinOptions::new(&profile.name)
        };
        if navarch_membership::join(&self.hub, member, &options).await? != Joined::Already {
            (self.note)(&format!("Joined {}", profile.name));
        }
        Ok(())
    }

    async fn clusters(&self) -> anyhow::Result<Vec<Cluster>> {
        self.hub.list(&CLUSTERS, &Scope::all()).await.context("cannot list the Clusters")
    }

    async fn cluster(&self, name: &str) -> anyhow::Result<Option<Value>> {
        self.hub.get(&CLUSTERS, &Key::cluster(name)).await.with_context(|| format!("cannot read Cluster {name}"))
    }
}

/// The zone would write its CRDs itself, but only after the garbage collector has looked for kinds.
async fn prepare_zone(member: &Client) -> anyhow::Result<()> {
    for crd in navarch_mesh::crds() {
        navarch_runtime::ensure(member, &Resource::CRDS, &crd).await?;
    }
    objects::ensure_namespace(member, navarch_mesh::SYSTEM_NAMESPACE).await?;
    Object::cluster_role(ZONE_USER, navarch_mesh::rights().into()).ensure(member).await?;
    bind(member, ZONE_USER, ZONE_USER, ZONE_USER).await
}

async fn bind(client: &Client, name: &str, role: &str, user: &str) -> anyhow::Result<()> {
    let binding = json!({
        "apiVersion": Resource::CLUSTER_ROLE_BINDINGS.api_version(),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": [{"apiGroup": RBAC, "kind": "User", "name": user}],
    });
    navarch_runtime::ensure(client, &Resource::CLUSTER_ROLE_BINDINGS, &binding).await?;
    Ok(())
}

async fn serves_metrics(member: &Client) -> anyhow::Result<()> {
    let path = Resource::API_SERVICES.path(&Key::cluster(nodes::metrics::API_SERVICE));
    if !nodes::metrics::is_simulated(&member.read(&path).await?) {
        return Ok(());
    }
    let is_listed = Discovery::read(member).await?.preferred("metrics.k8s.io", "PodMetrics").is_some();
    if is_listed && member.read::<IgnoredAny>(nodes::metrics::PATH).await.is_ok() {
        return Ok(());
    }
    // Any change has the API server look again, which it would otherwise put off for up to a minute.
    let touch = json!({"metadata": {"annotations": {"navarch.io/probed-at": jiff::Timestamp::now()}}});
    member.patch::<IgnoredAny>(&path, Patch::Merge, &touch).await?;
    anyhow::bail!("the member does not serve metrics.k8s.io")
}

async fn exists(client: &Client, resource: &Resource, key: &Key) -> anyhow::Result<()> {
    client.read::<IgnoredAny>(&resource.path(key)).await?;
    Ok(())
}
