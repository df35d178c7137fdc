//! Roots, leaves, and a simulation of zones while roots are replaced.

use std::time::Duration;

use jiff::Timestamp;
use navarch_pki::{Credential, Validity, is_signed_by};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};

use super::events::Latest;
use super::grant::{self, Applicant, Grant, Issuer, Request};
use super::x509::{self, Root};

const DAY: Duration = Duration::from_secs(86_400);

fn day(number: u32) -> Timestamp {
    Timestamp::from_second(1_800_000_000).unwrap() + DAY * number
}

fn root(days: u32) -> Root {
    Root::load("m", &Root::generate("m", None, day(0), DAY * days).unwrap(), day(0)).unwrap()
}

struct Zone {
    name: String,
    issuer: Issuer,
    /// These two are on the hub.
    request: Request,
    grant: Option<Grant>,
    /// Each grant that some workload may still go by.
    in_use: Vec<Grant>,
}

impl Zone {
    fn new(number: usize) -> Self {
        let issuer = Issuer::new("m").unwrap();
        Self { name: format!("z{number}"), request: issuer.request().unwrap(), issuer, grant: None, in_use: Vec::new() }
    }

    fn adopt(&mut self) {
        self.grant.iter().for_each(|grant| self.issuer.adopt(grant).unwrap());
        self.in_use.extend(self.issuer.current.as_ref().map(|current| current.grant.clone()));
        self.in_use.dedup();
    }

    fn settle(&mut self) {
        if let Some(current) = &mut self.issuer.current {
            current.settled = true;
            self.in_use = vec![current.grant.clone()];
        }
    }

    fn report(&mut self) {
        self.request = self.issuer.request().unwrap();
    }
}

/// The hub decides, and writes the grants of the zones that `lands` picks.
fn decide(root: &Root, zones: &mut [Zone], now: Timestamp, mut lands: impl FnMut() -> bool) -> Option<Vec<String>> {
    let applicants =
        zones.iter().map(|it| Applicant { zone: &it.name, request: &it.request, grant: it.grant.as_ref() });
    let mut decision = grant::decide(root, &Vec::from_iter(applicants), now);
    for zone in zones.iter_mut().filter(|_| lands()) {
        zone.grant = Some(decision.grants.remove(&zone.name).unwrap().unwrap());
    }
    decision.replacement
}

fn converge(root: &Root, zones: &mut [Zone], now: Timestamp, away: usize) -> Option<Vec<String>> {
    for round in 0..6 {
        decide(root, zones, now + Duration::from_secs(round), || true);
        for zone in &mut zones[away..] {
            zone.adopt();
            zone.settle();
            zone.report();
        }
    }
    decide(root, zones, now + Duration::from_secs(9), || true)
}

#[test]
fn every_workload_trusts_every_other_however_roots_are_replaced() {
    let roots = [root(999), root(999), root(999)];
    for seed in 0..60 {
        let (mut random, mut zones) = (fastrand::Rng::with_seed(seed), Vec::from_iter((0..3).map(Zone::new)));
        let mut wanted = &roots[0];
        converge(wanted, &mut zones, day(0), 0);
        for step in 0..400 {
            let zone = random.usize(..zones.len());
            match random.u8(..41) {
                0 => wanted = &roots[random.usize(..roots.len())],
                1..=10 => drop(decide(wanted, &mut zones, day(1) + Duration::from_secs(step), || random.u8(..5) > 0)),
                11..=20 => zones[zone].adopt(),
                21..=30 => zones[zone].settle(),
                _ => zones[zone].report(),
            }
            let in_use = || zones.iter().flat_map(|zone| &zone.in_use);
            for shown in in_use() {
                let anchor = &roots.iter().find(|root| root.id == shown.signer).unwrap().anchor;
                assert!(in_use().all(|other| other.roots.contains(anchor)), "seed {seed}, step {step}");
            }
        }
        assert_eq!(converge(wanted, &mut zones, day(2), 0), None, "seed {seed}");
        for grant in zones.iter().flat_map(|zone| &zone.in_use) {
            assert!(
                is_signed_by(&grant.chain, &wanted.anchor) && grant.roots.iter().eq([&wanted.anchor]),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn a_replacement_waits_for_a_zone_that_is_away_and_signs_only_new_keys() {
    let (old, new, mut zones) = (root(999), root(999), [Zone::new(0), Zone::new(1)]);
    converge(&old, &mut zones, day(0), 0);
    let leaked = [zones[1].request.next_key.clone(), zones[1].in_use[0].key.clone()];
    assert_eq!(converge(&new, &mut zones, day(80), 1), Some(vec!["z0".to_owned()]));
    assert_eq!(zones[1].in_use[0].signer, old.id);
    assert_eq!(converge(&new, &mut zones, day(81), 0), None);
    assert!(zones[1].in_use[0].signer == new.id && !leaked.contains(&zones[1].in_use[0].key));
}

#[test]
fn an_issuer_is_renewed_early_and_again_if_its_zone_loses_the_key() {
    let (root, mut zones) = (root(125), [Zone::new(0)]);
    let mut ends = |today: u32, is_lost: bool| {
        if is_lost {
            zones[0] = Zone { grant: zones[0].grant.take(), ..Zone::new(0) };
        }
        converge(&root, &mut zones, day(today), 0);
        Validity::of(&zones[0].in_use[0].chain).unwrap().end
    };
    assert_eq!([ends(0, false), ends(29, false), ends(30, false)], [day(90), day(90), day(120)]);
    assert_eq!([ends(31, true), ends(100, false)], [day(121), day(125)]);
}

#[test]
fn a_leaf_is_renewed_after_four_fifths_and_never_outlives_its_issuer() {
    let (root, mut zones) = (root(999), [Zone::new(0), Zone::new(1)]);
    converge(&root, &mut zones, day(0), 0);
    let [own, other] = zones.map(|zone| zone.issuer.current.unwrap().credential());
    let issue = |today| x509::issue(&own, "spiffe://m/ns/a/sa/b", day(today), DAY * 10);
    let (leaf, chain) = (issue(0).unwrap(), own.certificate.as_str());
    assert!(is_signed_by(&leaf.certificate, chain));
    assert_eq!(x509::renewal(&leaf, chain, day(1), DAY * 10), Some(day(8)));
    assert_eq!(x509::renewal(&leaf, chain, day(1), DAY), None);
    assert_eq!(x509::renewal(&leaf, &other.certificate, day(1), DAY * 10), None);
    assert_eq!(x509::renewal(&Credential { key: other.key, ..leaf }, chain, day(1), DAY * 10), None);
    let late = issue(85).unwrap();
    assert_eq!(Validity::of(&late.certificate).unwrap().end, day(90));
    assert_eq!(x509::renewal(&late, chain, day(89), DAY * 10), Some(Timestamp::MAX));
    assert!(issue(90).is_err());
}

#[test]
fn a_provided_root_must_be_one_that_grpc_accepts() {
    let params = |constraints, usages: &[KeyUsagePurpose]| {
        let mut params = CertificateParams::default();
        (params.is_ca, params.key_usages) = (IsCa::Ca(constraints), usages.to_vec());
        params
    };
    let (any, signs) = (BasicConstraints::Unconstrained, [KeyUsagePurpose::KeyCertSign]);
    let own = |params| CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let load = |certificate: String, holder: &CertifiedIssuer<KeyPair>| {
        Root::load("m", &Credential { certificate, key: holder.key().serialize_pem() }, day(0))
    };
    let fault = |certificate, holder: &CertifiedIssuer<KeyPair>| load(certificate, holder).err().unwrap().to_string();
    let top = own(params(any, &signs));
    let below = CertifiedIssuer::signed_by(params(any, &signs), KeyPair::generate().unwrap(), &top).unwrap();
    let chained = load(below.pem() + &top.pem(), &below).unwrap();
    assert_eq!(chained.anchor, top.pem());
    assert!(chained.sign("m", "z", &top.key().public_key_pem(), day(0)).unwrap().ends_with(&below.pem()));
    assert!(fault(below.pem(), &below).contains("self-signed"));
    assert!(fault(top.pem(), &below).contains("does not belong"));
    for (params, cause) in [
        (params(BasicConstraints::Constrained(0), &signs), "pathlen"),
        (params(any, &[]), "keyCertSign"),
        (params(any, &[KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::KeyAgreement]), "keyAgreement"),
        (CertificateParams::default(), "not that of an authority"),
    ] {
        let root = own(params);
        assert!(fault(root.pem(), &root).contains(cause), "{cause}");
    }
}

fn der(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = u8::try_from(content.len()).unwrap();
    let header = if length < 0x80 { vec![tag, length] } else { vec![tag, 0x81, length] };
    [&header, content].concat()
}

/// `expected` is part of the refusal, or "ok". The limit is tried on the signing certificate, and on its issuer.
#[track_caller]
fn check_limit(limit: impl Fn(&mut CertificateParams), expected: &str) {
    for limited in 0..2 {
        let mut both = [(); 2].map(|()| CertificateParams::default());
        for params in &mut both {
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        }
        limit(&mut both[limited]);
        let [below, top] = both;
        let top = CertifiedIssuer::self_signed(top, KeyPair::generate().unwrap()).unwrap();
        let below = CertifiedIssuer::signed_by(below, KeyPair::generate().unwrap(), &top).unwrap();
        let credential = Credential { certificate: below.pem() + &top.pem(), key: below.key().serialize_pem() };
        let outcome = Root::load("m.example", &credential, day(0)).map_or_else(|it| format!("{it:#}"), |_| "ok".into());
        assert!(outcome.contains(expected), "{outcome}");
    }
}

#[test]
fn a_root_and_its_issuers_must_cover_the_meshs_clients_and_servers() {
    use ExtendedKeyUsagePurpose::{Any, ClientAuth, ServerAuth};
    check_limit(|it| it.extended_key_usages = vec![ServerAuth, ClientAuth], "ok");
    for usage in [ServerAuth, ClientAuth, Any] {
        check_limit(|it| it.extended_key_usages = vec![usage.clone()], "extendedKeyUsage");
    }
    let critical = |oid: &[u64], content| {
        let mut extension = CustomExtension::from_oid_content(oid, content);
        extension.set_criticality(true);
        vec![extension]
    };
    check_limit(|it| it.custom_extensions = critical(&[1, 2, 3, 4], der(5, &[])), "critical extension");
    let (permitted, excluded, uri) = (0xa0, 0xa1, |host: &str| der(0x86, host.as_bytes()));
    let subject = |name: &str| {
        let attribute = [der(6, &[0x55, 4, 10]), der(0x0c, name.as_bytes())].concat();
        der(0xa4, &der(0x30, &der(0x31, &der(0x30, &attribute))))
    };
    for (list, name, expected) in [
        (permitted, uri("M.example"), "ok"),
        (permitted, uri(".example"), "ok"),
        (permitted, uri(".example.com"), "spiffe://m.example/"),
        (permitted, uri(".m.example"), "spiffe://m.example/"),
        (permitted, der(0x82, b"example.com"), "ok"),
        (permitted, subject("Shop"), "dirName"),
        (excluded, uri("other"), "ok"),
        (excluded, uri("m.example"), "spiffe://m.example/"),
        (excluded, uri("example"), "spiffe://m.example/"),
        (excluded, subject("Shop"), "ok"),
        (excluded, subject("navarch"), "dirName"),
    ] {
        let constraints = der(0x30, &der(list, &der(0x30, &name)));
        check_limit(|it| it.custom_extensions = critical(&[2, 5, 29, 30], constraints.clone()), expected);
    }
}

#[test]
fn a_key_is_found_among_certificates_or_its_fault_is_named() {
    use base64::Engine;
    let Credential { certificate, key } = Root::generate("m", None, day(0), DAY).unwrap();
    let load = |key: String| Root::load("m", &Credential { certificate: certificate.clone(), key }, day(0));
    assert!(load(format!("{certificate}{key}")).is_ok() && load(format!("{key}{certificate}")).is_ok());
    let pem = |label: &str, der: &[u8]| {
        let body = base64::engine::general_purpose::STANDARD.encode(der);
        format!("-----BEGIN {label}-----\n{body}\n-----END {label}-----\n")
    };
    let modulus = der(2, &[&[0][..], &[0xff; 128]].concat());
    let short = der(0x30, &[der(2, &[0]), modulus, der(2, &[3]).repeat(7)].concat());
    let wrapped = der(0x30, &[der(2, &[0]), der(0x30, &der(5, &[])), der(4, &short)].concat());
    for (key, cause) in [
        (certificate.clone(), "no PEM block"),
        (key.replace("PRIVATE", "ENCRYPTED PRIVATE"), "encrypted"),
        (key.replacen('\n', "\nProc-Type: 4,ENCRYPTED\n", 1), "encrypted"),
        (pem("RSA PRIVATE KEY", &short), "RSA of 1024 bits"),
        (pem("PRIVATE KEY", &wrapped), "RSA of 1024 bits"),
        (pem("PRIVATE KEY", b"nothing"), "damaged"),
    ] {
        let fault = load(key).err().unwrap().to_string();
        assert!(fault.contains(cause), "{fault}");
    }
}

#[test]
fn a_return_to_an_earlier_root_is_dated_anew() {
    let latest = Latest::default();
    let seen = [("m", "a", 0), ("other", "b", 1), ("m", "a", 2), ("m", "b", 3), ("m", "a", 4)];
    assert_eq!(seen.map(|(mesh, root, today)| latest.since(mesh, root, day(today))), [0, 1, 0, 3, 4].map(day));
}
