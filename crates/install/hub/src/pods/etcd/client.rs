//! Reaches a hub's etcd, from a pod of the host or through the host's API server.

use anyhow::Context;
use navarch_controlplane::pods::EtcdCluster;
use navarch_etcd::{Address, Dial, Etcd, Reader, Tls};
use navarch_pki::Credential;
use navarch_runtime::{Client, Resource};

use crate::pods::names::certificates_of;
use crate::pods::{ExternalEtcd, Hub, Names, Reach, encryption, host, hosting};
use crate::registration::files;

/// With the rights of the hub's API server. Nothing is sent to etcd yet.
pub async fn connect(host: &Client, hub: &Hub, reach: &Reach) -> anyhow::Result<Etcd> {
    let dial = match reach {
        Reach::Inside => navarch_etcd::direct(),
        Reach::Outside { .. } => navarch_hosted::backup::dial(host.clone()),
    };
    if let Some(external) = &hub.external_etcd {
        return connect_external(host, hub, external, &dial).await;
    }
    let site = hub.site();
    let cluster = hub.local_etcd(&site).expect("a hub without an external etcd has its own");
    let addresses = cluster.endpoints().iter().map(|endpoint| endpoint.parse()).collect::<Result<Vec<Address>, _>>()?;
    Ok(Etcd::new(&addresses, &credentials(host, &hub.names, &cluster).await?, &dial)?)
}

/// The hub's keys in etcd whose value is encrypted, with an encryption key whose name `matches`.
pub async fn encrypted_with(
    etcd: &Etcd,
    hub: &Hub,
    matches: impl Fn(&[u8]) -> bool,
) -> Result<Vec<String>, navarch_etcd::Error> {
    let (mut reader, mut found) = (Reader::open(etcd, &hub.etcd_folder()).await?, Vec::new());
    while let Some(page) = reader.page().await? {
        let matching = page.iter().filter(|entry| encryption::key_of(&entry.value).is_some_and(&matches));
        found.extend(matching.map(|entry| String::from_utf8_lossy(&entry.key).into_owned()));
    }
    Ok(found)
}

/// The hub's etcd lets its API server do everything, and the tenants' etcd only its root.
pub async fn credentials(host: &Client, names: &Names, cluster: &EtcdCluster<'_>) -> anyhow::Result<Tls> {
    let (secret, authority, client) = if cluster.name == names.etcd() {
        (names.keys(), "etcd-ca.crt", "etcd-client")
    } else {
        (certificates_of(&cluster.name), "ca.crt", hosting::ROOT)
    };
    let key = names.key(secret);
    let secret = host::get(host, &Resource::SECRETS, &key).await?;
    let mut files = files(&secret.with_context(|| format!("Secret {key} is missing"))?);
    let authority = files.remove(authority).with_context(|| format!("Secret {key} has no {authority}"))?;
    let Credential { certificate, key } = Credential::read(&files, client);
    Ok(Tls { authority, certificate, key })
}

async fn connect_external(host: &Client, hub: &Hub, external: &ExternalEtcd, dial: &Dial) -> anyhow::Result<Etcd> {
    let addresses = |scheme: &str| {
        let endpoints = external.endpoints.iter().filter_map(|endpoint| endpoint.strip_prefix(scheme));
        endpoints.map(|endpoint| endpoint.trim_end_matches('/').parse()).collect::<Result<Vec<Address>, _>>()
    };
    let secure = addresses("https://")?;
    if secure.is_empty() {
        return Ok(Etcd::without_tls(&addresses("http://")?, dial)?);
    }
    let key = hub.names.key(external.secret.as_ref().context("no Secret with its certificates is named")?);
    let secret = host::get(host, &Resource::SECRETS, &key).await?;
    let files = files(&secret.with_context(|| format!("Secret {key} does not exist"))?);
    let file = |name: &str| files.get(name).cloned().with_context(|| format!("Secret {key} has no {name}"));
    let tls = Tls { authority: file("ca.crt")?, certificate: file("tls.crt")?, key: file("tls.key")? };
    Ok(Etcd::new(&secure, &tls, dial)?)
}
