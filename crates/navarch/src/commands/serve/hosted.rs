//! The part `hosted`: control planes that run as pods, their DataStores and their webhooks.

use std::net::IpAddr;
use std::time::Duration;

use futures::FutureExt;
use navarch_hosted::{Options, Route, WakeAddress};
use navarch_runtime::admission::Address;

use super::{Part, Shared};
use crate::duration;

#[derive(clap::Args)]
#[group(id = "hosted")]
pub struct Flags {
    /// The DataStore of a TenantControlPlane that names none
    #[arg(long, value_name = "NAME", default_value = "default")]
    datastore: String,

    /// How long a tenant's certificates last; each is renewed when a third of that is left
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = duration::lifetime)]
    tenant_certificate_lifetime: Duration,

    /// The IP address under which the hosting cluster's nodes reach the host of --listen, on any port, to wake a
    /// tenant [default: this process's own]
    #[arg(long, value_name = "IP", value_parser = routable)]
    wake_address: Option<IpAddr>,
}

pub async fn part(flags: &Flags, shared: &Shared) -> anyhow::Result<Part> {
    let is_provider = navarch_hosted::cluster_api::is_provider(&shared.client).await?;
    let options = Options {
        is_provider,
        identity: shared.identity.clone(),
        namespace: shared.namespace.clone(),
        default_store: flags.datastore.clone(),
        certificate_lifetime: flags.tenant_certificate_lifetime.try_into()?,
        route: route(shared),
        wake: WakeAddress { listen: shared.address.ip(), advertised: flags.wake_address },
        hub: shared.hub.clone().or_else(|| shared.is_hub.then(|| shared.client.clone())),
    };
    let routes = navarch_hosted::routes(shared.client.clone(), flags.datastore.clone());
    let run = navarch_hosted::run(shared.client.clone(), options, shared.health.clone(), shared.stop.clone());
    let objects = Box::new(move |callback: &_| navarch_hosted::registration(callback, is_provider));
    Ok(Part { objects, routes, run: run.map(Ok).boxed() })
}

fn routable(text: &str) -> Result<IpAddr, &'static str> {
    let address = text.parse().ok().filter(|ip: &IpAddr| !ip.is_loopback() && !ip.is_unspecified());
    address.ok_or("write an IP address that other machines can reach")
}

/// A process that the API server reaches through a Service is in a pod, and can itself reach Services.
fn route(shared: &Shared) -> Route {
    let is_in_pod = match &shared.callback {
        Some(callback) => matches!(callback.address, Address::Service { .. }),
        None => std::env::var_os("KUBERNETES_SERVICE_HOST").is_some(),
    };
    if is_in_pod { Route::Service } else { Route::Endpoint }
}
