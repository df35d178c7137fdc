//! A control plane's certificate authority, through the phases of its replacement.
//!
//! 1. A successor is *introduced*: it is trusted, and signs nothing.
//! 2. Once every pod trusts it, it *takes over*. Its predecessor stays trusted, for the client certificates of
//!    kubelets and agents, and vouches for it in a bridge certificate. The API server shows that after its own, so a
//!    peer that knows only the predecessor accepts both.
//! 3. The predecessor is *retired*: what it signed is no longer accepted. The bridge stays until it expires.
//!
//! All of this is held in the one Secret, so each phase begins with a single write.

use std::collections::BTreeMap;

use jiff::Timestamp;
use navarch_pki::{Authority, Credential, Error, Validity, certificates};

type Files = BTreeMap<String, String>;

/// As `ca.crt` and `ca.key`.
const SIGNER: &str = "ca";
const SUCCESSOR: &str = "next";
const PREDECESSORS: &str = "previous.crt";
const BRIDGES: &str = "bridge.crt";
/// Every authority that is trusted.
pub const BUNDLE: &str = "trust.crt";

pub struct Trust {
    pub signer: Authority,
    successor: Option<Authority>,
    predecessors: Vec<String>,
    /// The newest first, so that each is followed by its issuer's.
    bridges: Vec<String>,
}

impl Trust {
    pub fn new(signer: Authority) -> Self {
        Self { signer, successor: None, predecessors: Vec::new(), bridges: Vec::new() }
    }

    /// That of `signer`, as far as `files` show its replacement to have come.
    pub fn read(signer: Authority, files: &Files, now: Timestamp) -> Result<Self, Error> {
        let unexpired = |name| {
            let all = certificates(files.get(name).map_or("", String::as_str));
            all.filter(|pem| Validity::of(pem).is_ok_and(|validity| validity.end > now)).collect::<Vec<_>>()
        };
        let mut trust = Self { successor: load(files, SUCCESSOR)?, ..Self::new(signer) };
        (trust.predecessors, trust.bridges) = (unexpired(PREDECESSORS), unexpired(BRIDGES));
        if !trust.bridges.first().is_some_and(|bridge| trust.signer.is_subject_of(bridge)) {
            trust.bridges.clear();
        }
        Ok(trust)
    }

    /// `stored`, with this in place of what it held. Entries that others added stay.
    pub fn write(&self, mut stored: Files) -> Files {
        for file in Credential::file_names(SUCCESSOR) {
            stored.remove(&file);
        }
        for file in [PREDECESSORS, BRIDGES, BUNDLE] {
            stored.remove(file);
        }
        stored.extend(self.signer.credential().files(SIGNER));
        if let Some(successor) = &self.successor {
            stored.extend(successor.credential().files(SUCCESSOR));
        }
        if self.has_predecessors() {
            stored.insert(PREDECESSORS.to_owned(), self.predecessors.concat());
        }
        if !self.bridges.is_empty() {
            stored.insert(BRIDGES.to_owned(), self.bridges.concat());
        }
        if self.file() == BUNDLE {
            stored.insert(BUNDLE.to_owned(), self.bundle());
        }
        stored
    }

    /// Every authority that is trusted, the signer first.
    pub fn bundle(&self) -> String {
        let held = [Some(&self.signer), self.successor.as_ref()].into_iter().flatten();
        held.flat_map(|it| certificates(it.certificate())).chain(self.predecessors.iter().cloned()).collect()
    }

    /// The entry of the Secret that holds the [`bundle`](Self::bundle).
    pub fn file(&self) -> &'static str {
        if self.is_introducing() || self.has_predecessors() { BUNDLE } else { "ca.crt" }
    }

    /// A leaf of the signer, followed by what leads from it to the earlier authorities.
    pub fn chain(&self, leaf: &str) -> String {
        if self.bridges.is_empty() {
            leaf.to_owned()
        } else {
            certificates(leaf).take(1).chain(self.bridges.clone()).collect()
        }
    }

    pub fn is_introducing(&self) -> bool {
        self.successor.is_some()
    }

    pub fn has_predecessors(&self) -> bool {
        !self.predecessors.is_empty()
    }

    pub fn introduce(&mut self, successor: Authority) {
        self.successor = Some(successor);
    }

    pub fn take_over(&mut self, now: Timestamp) -> Result<(), Error> {
        let Some(successor) = self.successor.take() else { return Ok(()) };
        let old = std::mem::replace(&mut self.signer, successor);
        if old.expiry() > now {
            self.predecessors.extend(certificates(old.certificate()));
            self.bridges.insert(0, old.vouch_for(&self.signer, now)?);
        }
        Ok(())
    }

    pub fn retire(&mut self) {
        self.predecessors.clear();
    }
}

/// Whether the certificates in `file` are those of a replacement, and so no leaves.
pub fn is_of_rotation(file: &str) -> bool {
    [PREDECESSORS, BRIDGES, BUNDLE].contains(&file) || file.strip_suffix(".crt") == Some(SUCCESSOR)
}

/// `None` if both entries are absent. Half a pair is an error, so that it is never overwritten.
pub fn load(files: &Files, name: &str) -> Result<Option<Authority>, Error> {
    let credential = Credential::read(files, name);
    if credential.is_empty() { Ok(None) } else { Authority::load(credential).map(Some) }
}

#[cfg(test)]
mod tests {
    use jiff::SignedDuration;

    use super::*;

    fn day(number: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + number * 86_400).unwrap()
    }

    fn authority(born: i64) -> Authority {
        Authority::generate("kubernetes", day(born), SignedDuration::from_hours(24 * 100)).unwrap()
    }

    fn read(files: &Files, today: i64) -> Trust {
        Trust::read(load(files, SIGNER).unwrap().unwrap(), files, day(today)).unwrap()
    }

    /// Stores and reads the trust after each step. `expected` is its further entries, and how many authorities it
    /// trusts and bridges.
    #[track_caller]
    fn check(steps: &str, today: i64, expected: &str) {
        let mut files = Trust::new(authority(0)).write(Files::new());
        for step in steps.split_whitespace() {
            let mut trust = read(&files, 50);
            match step {
                "introduce" => trust.introduce(authority(50)),
                "take-over" => trust.take_over(day(50)).unwrap(),
                "retire" => trust.retire(),
                _ => trust.signer = authority(50),
            }
            files = trust.write(files);
        }
        let trust = read(&files, today);
        let names = trust.write(files).into_keys().filter(|name| !name.starts_with(SIGNER));
        let trusted = certificates(&trust.bundle()).count();
        assert_eq!(format!("{:?} {trusted} {}", Vec::from_iter(names).join(" "), trust.bridges.len()), expected);
    }

    #[test]
    fn both_authorities_are_trusted_until_the_old_one_is_retired() {
        check("", 50, r#""" 1 0"#);
        check("introduce", 50, r#""next.crt next.key trust.crt" 2 0"#);
        check("introduce take-over", 50, r#""bridge.crt previous.crt trust.crt" 2 1"#);
        check("introduce take-over retire", 50, r#""bridge.crt" 1 1"#);
    }

    #[test]
    fn bridges_reach_back_over_several_rotations_until_they_expire() {
        check("introduce take-over retire introduce take-over retire", 50, r#""bridge.crt" 1 2"#);
        check("introduce take-over", 101, r#""" 1 0"#);
    }

    #[test]
    fn a_bridge_to_another_authority_is_dropped() {
        check("introduce take-over retire overwrite", 50, r#""" 1 0"#);
    }
}
