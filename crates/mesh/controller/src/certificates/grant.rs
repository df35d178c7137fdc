//! What a zone asks of the hub and what it is granted, and so how a root is replaced. Nothing here does I/O.
//!
//! A replacement has three steps. Each waits until every zone says that its workloads have had time to read the last.
//!
//! 1. Every zone trusts both roots.
//! 2. The new root signs a new key of each zone, which issues all its certificates again.
//! 3. No zone trusts the old root.
//!
//! The step follows from the grants, so nothing else is stored. The old root's key is never needed, and no zone's word
//! can add a root to those that are trusted.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use navarch_pki::{Credential, SigningKey, Validity};
use serde::{Deserialize, Serialize};

use super::x509::{ISSUER_LIFE, Root};

/// With this little left, or a tenth of its life, an issuer no longer waits for other zones to trust the new root.
const LAST_MOMENT: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    pub mesh: String,
    /// The public key to sign next.
    pub next_key: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<Held>,
}

/// The grant that a zone issues with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Held {
    pub key: String,
    pub issued: Timestamp,
    /// Whether every workload of the zone has had time to read what follows from it.
    pub settled: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub mesh: String,
    /// Changes with any other field.
    pub issued: Timestamp,
    /// The zone's public key.
    pub key: String,
    /// That key's certificate, and its issuers but for the root.
    pub chain: String,
    /// The [`Root::id`] of what signed it.
    pub signer: String,
    /// What the zone's workloads are to trust.
    pub roots: BTreeSet<String>,
}

/// A zone that has asked for one Mesh's grant.
pub struct Applicant<'a> {
    pub zone: &'a str,
    pub request: &'a Request,
    pub grant: Option<&'a Grant>,
}

pub struct Decision {
    /// By zone.
    pub grants: BTreeMap<String, anyhow::Result<Grant>>,
    /// `None` unless the root is being replaced. Then, the zones that the next step waits for.
    pub replacement: Option<Vec<String>>,
}

pub fn decide(root: &Root, zones: &[Applicant], now: Timestamp) -> Decision {
    let granted = || zones.iter().filter_map(|zone| Some((zone, zone.usable()?)));
    let is_ready = |zone: &Applicant, grant: &Grant| {
        grant.roots.contains(&root.anchor) && zone.holding(grant).is_some_and(|held| held.settled)
    };
    let waiting =
        Vec::from_iter(granted().filter(|(zone, grant)| !is_ready(zone, grant)).map(|it| it.0.zone.to_owned()));
    let all_are_signed = granted().all(|(_, grant)| grant.signer == root.id);
    let only_new = BTreeSet::from([root.anchor.clone()]);
    let in_use = zones.iter().filter_map(|zone| zone.grant).flat_map(|grant| &grant.roots).chain(&only_new);
    let in_use = BTreeSet::from_iter(in_use.cloned());

    let next = |zone: &Applicant| {
        let Some(grant) = zone.usable() else { return zone.sign(root, in_use.clone(), now) };
        let trusting = |roots| Ok(Grant { roots, issued: now, ..grant.clone() });
        if !grant.roots.contains(&root.anchor) {
            return trusting(&grant.roots | &only_new);
        }
        // Taking up a grant changes the zone's next key, so the one in its request is not to be signed before.
        if zone.holding(grant).is_none() {
            return Ok(grant.clone());
        }
        let Validity { start, end } = Validity::of(&grant.chain)?;
        let is_due = if grant.signer == root.id {
            now >= start.checked_add(ISSUER_LIFE / 3)? && end < root.end
        } else {
            let margin = LAST_MOMENT.min(end.duration_since(start).unsigned_abs() / 10);
            waiting.is_empty() || now >= end.checked_sub(margin)?
        };
        if is_due {
            zone.sign(root, grant.roots.clone(), now)
        } else if waiting.is_empty() && all_are_signed && grant.roots != only_new {
            trusting(only_new.clone())
        } else {
            Ok(grant.clone())
        }
    };
    let grants = zones.iter().map(|zone| (zone.zone.to_owned(), next(zone))).collect();
    Decision { grants, replacement: (in_use != only_new || !all_are_signed).then_some(waiting) }
}

impl<'a> Applicant<'a> {
    /// Its grant, unless the zone has lost that key.
    fn usable(&self) -> Option<&'a Grant> {
        let Request { next_key, held, .. } = self.request;
        self.grant.filter(|grant| grant.key == *next_key || held.as_ref().is_some_and(|held| held.key == grant.key))
    }

    fn holding(&self, grant: &Grant) -> Option<&'a Held> {
        self.request.held.as_ref().filter(|held| held.issued == grant.issued)
    }

    fn sign(&self, root: &Root, roots: BTreeSet<String>, now: Timestamp) -> anyhow::Result<Grant> {
        let (mesh, key) = (self.request.mesh.clone(), self.request.next_key.clone());
        let chain = root.sign(&mesh, self.zone, &key, now)?;
        Ok(Grant { mesh, issued: now, key, chain, signer: root.id.clone(), roots })
    }
}

/// A zone's side of one Mesh. It has no `Debug`, as it holds private keys.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Issuer {
    pub mesh: String,
    next_key: String,
    pub current: Option<Current>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Current {
    key: String,
    pub grant: Grant,
    pub settled: bool,
}

impl Issuer {
    pub fn new(mesh: &str) -> anyhow::Result<Self> {
        Ok(Self { mesh: mesh.to_owned(), next_key: SigningKey::generate()?.private_pem(), current: None })
    }

    pub fn request(&self) -> anyhow::Result<Request> {
        let held = |Current { grant, settled, .. }: &Current| Held {
            key: grant.key.clone(),
            issued: grant.issued,
            settled: *settled,
        };
        let next_key = SigningKey::load(&self.next_key)?.public_pem();
        Ok(Request { mesh: self.mesh.clone(), next_key, held: self.current.as_ref().map(held) })
    }

    /// Takes up a grant, unless it is for a key that this zone does not have.
    pub fn adopt(&mut self, grant: &Grant) -> anyhow::Result<()> {
        let key = match &self.current {
            Some(current) if current.grant == *grant => return Ok(()),
            Some(current) if current.grant.key == grant.key => current.key.clone(),
            _ if self.request()?.next_key == grant.key => self.next_key.clone(),
            _ => return Ok(()),
        };
        // So a new root signs only a key that was made after it was announced, and cannot have leaked with the old.
        self.next_key = SigningKey::generate()?.private_pem();
        self.current = Some(Current { key, grant: grant.clone(), settled: false });
        Ok(())
    }
}

impl Current {
    pub fn credential(&self) -> Credential {
        Credential { certificate: self.grant.chain.clone(), key: self.key.clone() }
    }

    pub fn roots(&self) -> String {
        self.grant.roots.iter().map(String::as_str).collect()
    }
}
