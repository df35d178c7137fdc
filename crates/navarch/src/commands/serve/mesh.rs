//! The part `mesh`: on a hub the global side, and anywhere else a zone with its xDS server.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use axum::Router;
use futures::FutureExt;
use navarch_api::keys::HUB_USER;
use navarch_mesh::admission::{self, Admission, Injector, Mode, Side};
use navarch_mesh::zone::{self, ClientAuthority, Hub, Xds};
use navarch_mesh::{Conversion, Leadership, Roots, Server, global};
use navarch_runtime::admission::{Address, Callback};

use super::{Part, Shared};
use crate::daemon::bind;
use crate::exit::bad_input;

#[derive(clap::Args)]
#[group(id = "mesh")]
pub struct Flags {
    /// This zone's name. In a fleet, that of its Cluster
    #[arg(long, value_name = "NAME", value_parser = zone_name)]
    zone: Option<String>,

    /// Take part in the fleet that this cluster has joined, with the token that its hub sends. --hub-kubeconfig does the
    /// same with credentials of your own
    #[arg(long, requires = "zone")]
    federated: bool,

    /// Where a zone serves xDS. Off loopback, clients need TLS and an identity
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:5678")]
    xds_listen: SocketAddr,

    /// Where clients find that server [default: the same port of --service, or --xds-listen]
    #[arg(long, value_name = "HOST:PORT")]
    xds_address: Option<String>,

    /// Ask for TLS and an identity on loopback too
    #[arg(long)]
    xds_tls: bool,

    /// Besides tokens, accept client certificates for spiffe://MESH/NAME that these PEM certificates sign
    #[arg(long, value_name = "FILE")]
    xds_client_ca_file: Option<PathBuf>,

    /// Where a zone takes other zones' calls to services with mutual TLS. The Service navarch-mesh-ingress in
    /// --namespace must lead there
    #[arg(long, value_name = "ADDRESS", requires = "zone")]
    ingress_listen: Option<SocketAddr>,

    /// navarch's image, for pods that are annotated navarch.io/mesh-relay
    #[arg(long, value_name = "IMAGE")]
    mesh_relay_image: Option<String>,

    /// The namespace in which ingress and egress pods run. A provided root's Secrets may be there too
    #[arg(long, value_name = "NAME", default_value = navarch_mesh::SYSTEM_NAMESPACE)]
    mesh_system_namespace: String,

    /// Keys of a Service's selector that a pod need not match. Its inbound is then Ignored
    #[arg(long, value_name = "KEY,...", value_delimiter = ',')]
    mesh_ignored_selector_keys: Vec<String>,

    /// A user who may write Meshes and rules in a federated zone, or Dataplanes on the hub (repeatable)
    #[arg(long, value_name = "USER")]
    mesh_trusted_user: Vec<String>,

    /// A user as whom the fleet writes to this cluster, if not the one that `join` or `register` makes (repeatable)
    #[arg(long, value_name = "USER")]
    mesh_fleet_user: Vec<String>,

    /// Allow deleting a Mesh that has Dataplanes, and a Zone that is connected
    #[arg(long)]
    mesh_unsafe_delete: bool,

    /// Do not create the Mesh `default`
    #[arg(long)]
    no_default_mesh: bool,
}

pub async fn part(flags: &Flags, shared: &Shared) -> anyhow::Result<Part> {
    let mode = flags.mode(shared).map_err(|problem| bad_input(anyhow!(problem)))?;
    let leadership = Leadership {
        namespace: if shared.is_hub { navarch_api::keys::namespace::SYSTEM.into() } else { shared.namespace.clone() },
        identity: shared.identity.clone(),
        makes_default_mesh: !flags.no_default_mesh && !matches!(mode, Mode::Federated(_)),
        health: shared.health.clone(),
        stop: shared.stop.clone(),
    };
    let roots = Roots { namespace: leadership.namespace.clone(), other_namespace: flags.mesh_system_namespace.clone() };
    let (client, mut routes) = (shared.client.clone(), Router::new());
    let side = if mode == Mode::Global { Side::Global } else { Side::Zone };
    let (own_user, run) = if mode == Mode::Global {
        (HUB_USER.to_owned(), global::run(client, leadership, roots.clone()).map(Ok).boxed())
    } else {
        let hub = shared.hub.clone().map_or(Hub::Delivered, Hub::Given);
        let hub = Some(hub).filter(|_| mode != Mode::Standalone);
        let xds = flags.xds(shared).await?;
        let ingress = match flags.ingress_listen {
            Some(address) => Some(bind(address, "--ingress-listen").await?),
            None => None,
        };
        routes =
            Injector { has_tls: xds.announced.tls, relay_image: flags.mesh_relay_image.clone() }.routes(client.clone());
        let options =
            zone::Options { conversion: flags.conversion(), hub, leadership, roots: roots.clone(), xds, ingress };
        let own_user = client.own_user().await.context("cannot ask the API server who navarch is")?;
        (own_user, zone::run(client, options).boxed())
    };
    let admission = Admission {
        mode,
        trusted_users: flags.mesh_trusted_user.iter().cloned().chain([own_user]).collect(),
        fleet_users: flags.mesh_fleet_user.clone(),
        allows_unsafe_deletion: flags.mesh_unsafe_delete,
        roots,
    };
    let fleet = admission.fleet();
    let objects = move |callback: &Callback| {
        let webhooks = admission::configurations(side, |path| callback.client_config(path), &fleet);
        webhooks.into_iter().map(|(_, object)| object).chain(navarch_mesh::crds()).collect()
    };
    Ok(Part { objects: Box::new(objects), routes: routes.merge(admission.routes(shared.client.clone())), run })
}

impl Flags {
    fn mode(&self, shared: &Shared) -> Result<Mode, &'static str> {
        match (&self.zone, shared.is_hub) {
            (Some(_), true) => Err("a hub is no zone; leave out --zone, or the part `fleet`"),
            (None, true) => Ok(Mode::Global),
            (Some(zone), false) if self.federated || shared.hub.is_some() => Ok(Mode::Federated(zone.clone())),
            (_, false) => Ok(Mode::Standalone),
        }
    }

    fn conversion(&self) -> Conversion {
        Conversion {
            zone: self.zone.clone().unwrap_or_default(),
            system_namespace: self.mesh_system_namespace.clone(),
            disregarded_keys: self.mesh_ignored_selector_keys.clone(),
        }
    }

    async fn xds(&self, shared: &Shared) -> anyhow::Result<Xds> {
        let listener = bind(self.xds_listen, "--xds-listen").await?;
        let listen = listener.local_addr()?;
        let address = match (&self.xds_address, shared.callback.as_ref().map(|callback| &callback.address)) {
            (Some(address), _) => address.clone(),
            (None, Some(service @ Address::Service { .. })) if !listen.ip().is_loopback() => {
                format!("{}:{}", service.host(), listen.port())
            }
            (None, _) if listen.ip().is_unspecified() => {
                return Err(bad_input(anyhow!("clients cannot dial {listen}; pass --service or --xds-address")));
            }
            (None, _) => listen.to_string(),
        };
        let client_authority = match &self.xds_client_ca_file {
            Some(file) => Some(ClientAuthority::open(file.clone()).await.map_err(bad_input)?),
            None => None,
        };
        let tls = self.xds_tls || client_authority.is_some() || !listen.ip().is_loopback();
        let authority =
            shared.callback.as_ref().filter(|_| tls).map(|it| String::from_utf8_lossy(&it.ca_bundle).into());
        Ok(Xds {
            listener,
            acceptor: tls.then(|| shared.acceptor.clone()),
            client_authority,
            announced: Server { address, tls, authority },
            close: shared.close.clone(),
        })
    }
}

fn zone_name(text: &str) -> Result<String, &'static str> {
    let is_valid = navarch_api::names::is_dns_label(text);
    if is_valid { Ok(text.to_owned()) } else { Err("write at most 63 lower-case letters, digits and hyphens") }
}
