//! A tenant's roots: its two authorities and the key that signs tokens.
//!
//! One that is stored is adopted. One that is stored and unusable is reported and left alone, because replacing it
//! would lock out everyone who trusts it.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use navarch_api::Time;
use navarch_api::condition::{self, Condition};
use navarch_controlplane::AUTHORITY_LIFETIME;
use navarch_pki::{Authority, SigningKey, certificates};
use navarch_runtime::aside;

use super::trust::{self, Trust};
use super::{Pass, state};
use crate::api::TenantStatus;
use crate::names::condition::AUTHORITY_SETTLED;
use crate::names::{annotation, component};
use crate::stored::{Content, Files, Stored};
use crate::wait::Wait;

/// For this long after a take-over, machines that were joining and holders of old kubeconfigs are still let in.
const GRACE: SignedDuration = SignedDuration::from_hours(1);
const NODE_RECHECK: Duration = Duration::from_secs(600);
/// A user's Secret is not watched until it has been adopted.
const REPAIR_RECHECK: Duration = Duration::from_secs(5);

pub(super) async fn cluster(pass: Pass<'_>) -> anyhow::Result<(Trust, Stored)> {
    let (live, now) = (pass.secret(component::CA).await?, Timestamp::now());
    let held = live.clone().unwrap_or_default();
    let read = trust::read(&held.data, now).map_err(|error| unusable(pass, component::CA, error))?;
    let trust = match read.filter(|trust| trust.signer.expiry() > now || trust.is_introducing()) {
        Some(trust) if certificates(trust.signer.certificate()).count() > 1 => {
            return Err(unusable(pass, component::CA, "ca.crt must hold only the certificate that signs"));
        }
        Some(mut trust) => {
            if trust.signer.expiry() <= now {
                trust.take_over(now)?;
            } else if !trust.is_introducing() && is_due(pass, &held, &trust.signer) {
                trust.introduce(generate(pass, "kubernetes").await?);
            }
            trust
        }
        None => {
            if !pass.tenant.status.certificates.ca.checksum.is_empty() {
                let message = "the authority was missing or had expired, so there is a new one; nodes must join again";
                pass.host.events.warn(pass.tenant.subject(), "CertificateAuthorityReplaced", message);
            }
            Trust::new(generate(pass, "kubernetes").await?)
        }
    };
    let mut content = Content { data: trust::write(&trust, held.data), ..Content::default() };
    if trust.file() == "ca.crt" {
        content.annotations = vec![(annotation::RETIRE, None), (annotation::SWITCHED, None)];
    }
    let stored = pass.host.owned.put_secret(pass.tenant, component::CA, live.as_ref(), content).await?;
    Ok((trust, stored))
}

/// Begins the next phase of a rotation if the last has reached everyone, and says what it waits for if not.
pub(super) async fn advance(
    pass: Pass<'_>,
    trust: &Trust,
    secret: &Stored,
    is_settled: bool,
    status: &mut TenantStatus,
) -> anyhow::Result<()> {
    if !trust.is_introducing() && !trust.has_predecessors() {
        status.conditions.retain(|it| it.type_ != AUTHORITY_SETTLED);
        return Ok(());
    }
    let (reason, rollout) = if trust.is_introducing() {
        ("NewAuthorityIntroduced", "the pods are being made to trust the new authority")
    } else {
        ("OldAuthorityTrusted", "the pods are being given certificates of the new authority")
    };
    let waiting_for = if is_settled { waiting_for(pass, trust, secret).await } else { Some(rollout.to_owned()) };
    if let Some(message) = waiting_for {
        condition::set(&mut status.conditions, Condition::new(AUTHORITY_SETTLED, false, reason, message), state::now());
        return Ok(());
    }
    let now = Timestamp::now();
    let Some(mut next) = trust::read(&secret.data, now)? else { return Ok(()) };
    let mut annotations = Vec::new();
    if next.is_introducing() {
        next.take_over(now)?;
        annotations.push((annotation::SWITCHED, Some(Time::from(now).to_string())));
    } else {
        next.retire();
    }
    let content = Content { data: trust::write(&next, secret.data.clone()), annotations, ..Content::default() };
    pass.host.owned.put_secret(pass.tenant, component::CA, Some(secret), content).await.map(drop)
}

async fn waiting_for(pass: Pass<'_>, trust: &Trust, secret: &Stored) -> Option<String> {
    if secret.annotation(annotation::RETIRE).is_some() {
        return None;
    }
    let how_to_confirm = format!("annotate Secret {} with {}=true", secret.name(), annotation::RETIRE);
    if trust.is_introducing() {
        return (!trust.signer.can_vouch()).then(|| {
            format!("the old authority's path length of 0 lets it vouch for no other; give every node trust.crt and a certificate of next.crt, then {how_to_confirm}")
        });
    }
    let switched = secret.annotation(annotation::SWITCHED).and_then(|text| text.parse::<Timestamp>().ok());
    let Some(end_of_grace) = switched.and_then(|switched| switched.checked_add(GRACE).ok()) else {
        return Some(format!("the old authority is still trusted; to retire it, {how_to_confirm}"));
    };
    if Timestamp::now() < end_of_grace {
        pass.requeue.at(end_of_grace);
        return Some(format!(
            "the old authority is trusted until at least {}; to retire it now, {how_to_confirm}",
            Time(end_of_grace)
        ));
    }
    pass.requeue.after(NODE_RECHECK);
    let holders = match aside(pass.host.tenant_clients.nodes_older_than(&pass.tenant.key(), end_of_grace)).await {
        Some(0) => return None,
        Some(count) => format!("{count} nodes"),
        None => "nodes".to_owned(),
    };
    Some(format!(
        "{holders} may still hold certificates of the old authority; replace them, or renew those and {how_to_confirm}"
    ))
}

/// Aggregated servers learn of this one from the API server, so it is replaced in one step.
pub(super) async fn front_proxy(pass: Pass<'_>) -> anyhow::Result<(Authority, Stored)> {
    const NAME: &str = "front-proxy-ca";
    let live = pass.secret(component::FRONT_PROXY_CA).await?;
    let held = live.clone().unwrap_or_default();
    let read = trust::load(&held.data, NAME).map_err(|error| unusable(pass, component::FRONT_PROXY_CA, error))?;
    let authority = match read.filter(|authority| !is_due(pass, &held, authority)) {
        Some(authority) => authority,
        None => generate(pass, NAME).await?,
    };
    let content = Content { data: authority.credential().files(NAME), ..Content::default() };
    let stored = pass.host.owned.put_secret(pass.tenant, component::FRONT_PROXY_CA, live.as_ref(), content).await?;
    Ok((authority, stored))
}

/// After a rotation `sa.pub` also has the key before, so the tokens that pods hold stay valid.
pub(super) async fn token_key(pass: Pass<'_>) -> anyhow::Result<Stored> {
    let live = pass.secret(component::SERVICE_ACCOUNT).await?;
    let held = live.clone().unwrap_or_default();
    let (mut private, mut public) = (held.file("sa.key").to_owned(), held.file("sa.pub").to_owned());
    let stored_key = match private.as_str() {
        "" => None,
        pem => Some(SigningKey::load(pem).map_err(|error| unusable(pass, component::SERVICE_ACCOUNT, error))?),
    };
    match stored_key {
        Some(key) if !held.wants_rotation() => {
            if !public.contains(key.public_pem().trim_end()) {
                public.insert_str(0, &key.public_pem());
            }
        }
        previous => {
            let key = pass.host.keys.take().await?;
            private = key.private_pem();
            public = key.public_pem();
            if let Some(previous) = previous {
                public.push_str(&previous.public_pem());
            }
        }
    }
    let data = Files::from([("sa.key".to_owned(), private), ("sa.pub".to_owned(), public)]);
    let content = Content { data, ..Content::default() };
    pass.host.owned.put_secret(pass.tenant, component::SERVICE_ACCOUNT, live.as_ref(), content).await
}

fn is_due(pass: Pass<'_>, secret: &Stored, authority: &Authority) -> bool {
    let (due, is_paused) = (trust::due(authority), secret.annotation(annotation::PAUSED).is_some());
    if due > Timestamp::now() {
        pass.requeue.at(due);
    }
    secret.wants_rotation() || (due <= Timestamp::now() && !is_paused)
}

async fn generate(pass: Pass<'_>, common_name: &str) -> anyhow::Result<Authority> {
    Ok(Authority::with_key(pass.host.keys.take().await?, common_name, Timestamp::now(), AUTHORITY_LIFETIME)?)
}

fn unusable(pass: Pass<'_>, component: &str, cause: impl std::fmt::Display) -> anyhow::Error {
    let message = format!(
        "cannot use Secret {}: {cause}; repair it, or delete it to get a new one",
        pass.tenant.key_of(component)
    );
    Wait::new("UnusableSecret", message).retry(REPAIR_RECHECK).into()
}
