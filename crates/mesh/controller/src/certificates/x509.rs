//! Making and checking the three certificates: a root, a zone's issuer, and an account's own. The time is an argument.

use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use navarch_api::names;
use navarch_pki::{Authority, Credential, SigningKey, Validity, certificates, is_signed_by};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PKCS_RSA_SHA256, RsaKeySize, SanType, SubjectPublicKeyInfo,
};
use time::OffsetDateTime;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::{GeneralName, GeneralSubtree, ParsedExtension};
use x509_parser::pem::parse_x509_pem;

pub const ISSUER_LIFE: Duration = Duration::from_secs(90 * 24 * 3600);
/// A certificate is dated back by a hundredth of its life, within these bounds, for peers whose clocks are behind.
const CLOCK_SKEW: (Duration, Duration) = (Duration::from_secs(10), Duration::from_secs(300));

/// What signs the zones' keys.
pub struct Root {
    /// Changes with any certificate of it.
    pub id: String,
    /// The self-signed certificate that workloads trust.
    pub anchor: String,
    /// The certificates from the signing one up to the anchor, but for that.
    intermediates: String,
    pub end: Timestamp,
    issuer: Issuer<'static, KeyPair>,
}

impl Root {
    pub fn generate(mesh: &str, rsa_bits: Option<u32>, now: Timestamp, life: Duration) -> anyhow::Result<Credential> {
        let key = match rsa_bits {
            None => KeyPair::generate(),
            Some(3072) => KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, RsaKeySize::_3072),
            Some(4096) => KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, RsaKeySize::_4096),
            Some(_) => KeyPair::generate_rsa_for(&PKCS_RSA_SHA256, RsaKeySize::_2048),
        }?;
        let mut params = authority(mesh, mesh, &key.public_key_pem(), now, now.checked_add(life)?)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Ok(Credential { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// Fails unless gRPC's libraries will accept what it signs for `mesh`. No error quotes the key.
    pub fn load(mesh: &str, credential: &Credential, now: Timestamp) -> anyhow::Result<Self> {
        let chain = Vec::from_iter(certificates(&credential.certificate));
        let (anchor, intermediates) = chain.split_last().context("the certificate is not PEM-encoded X.509")?;
        let key = super::key::read(&credential.key)?.private_pem();
        Authority::load(Credential { certificate: chain[0].clone(), key: key.clone() })?;
        let mut end = Timestamp::MAX;
        for (depth, own) in chain.iter().enumerate() {
            ensure!(
                is_signed_by(own, chain.get(depth + 1).unwrap_or(anchor)),
                "the certificate must be self-signed, or be followed by its issuers, in order, up to one that is"
            );
            let validity = Validity::of(own)?;
            ensure!(validity.start <= now, "the certificate is not valid before {}", validity.start);
            ensure!(now < validity.end, "the certificate expired at {}", validity.end);
            read(own, |certificate| check_authority(certificate, depth))??;
            let which =
                if depth == 0 { "the certificate".to_owned() } else { format!("the certificate's issuer {depth}") };
            read(own, |certificate| check_scope(certificate, mesh))?
                .with_context(|| format!("{which} cannot vouch for this Mesh"))?;
            end = end.min(validity.end);
        }
        let key = KeyPair::from_pem(&key)?;
        let root = Self {
            id: format!("{:08x}", names::fnv1a(chain.concat().as_bytes())),
            anchor: anchor.clone(),
            intermediates: intermediates.concat(),
            end,
            issuer: Issuer::from_ca_cert_pem(&chain[0], key)?,
        };
        let trial = root.sign("trial", "trial", &SigningKey::generate()?.public_pem(), now)?;
        ensure!(
            read(&trial, |it| it.issuer().as_raw().to_vec())? == read(&chain[0], |it| it.subject().as_raw().to_vec())?,
            "the certificate's subject repeats an attribute, such as DC or OU; issue one for the Mesh that does not"
        );
        Ok(root)
    }

    /// The chain of a zone's issuer, without the anchor.
    pub fn sign(&self, mesh: &str, zone: &str, public_key: &str, now: Timestamp) -> anyhow::Result<String> {
        let params = authority(mesh, zone, public_key, now, now.checked_add(ISSUER_LIFE)?.min(self.end))?;
        let public_key = SubjectPublicKeyInfo::from_pem(public_key).context("the zone's public key cannot be read")?;
        Ok(params.signed_by(&public_key, &self.issuer)?.pem() + &self.intermediates)
    }
}

/// The name in an account's certificate.
pub fn spiffe_id(mesh: &str, namespace: &str, account: &str) -> String {
    format!("spiffe://{mesh}/ns/{namespace}/sa/{account}")
}

/// A new key, and its certificate followed by the issuer's chain. It ends no later than the issuer does.
pub fn issue(issuer: &Credential, id: &str, now: Timestamp, life: Duration) -> anyhow::Result<Credential> {
    let limit = Validity::of(&issuer.certificate)?.end;
    ensure!(now < limit, "this zone's issuer expired at {limit}; only the hub can renew it");
    let mut params = dated(now, now.checked_add(life)?.min(limit))?;
    // Node's server expects a subject, and some libraries match names against it, so it holds none.
    params.distinguished_name.push(DnType::OrganizationName, "navarch");
    params.subject_alt_names = vec![SanType::URI(id.try_into()?)];
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    let (signer, key) =
        (Issuer::from_ca_cert_pem(&issuer.certificate, KeyPair::from_pem(&issuer.key)?)?, KeyPair::generate()?);
    Ok(Credential {
        certificate: params.signed_by(&key, &signer)?.pem() + &issuer.certificate,
        key: key.serialize_pem(),
    })
}

/// When to replace `leaf`: after four fifths of its life. `None` if it is damaged, or not what would be issued now.
pub fn renewal(leaf: &Credential, issuer_chain: &str, now: Timestamp, life: Duration) -> Option<Timestamp> {
    let (end, limit) = (Validity::of(&leaf.certificate).ok()?.end, Validity::of(issuer_chain).ok()?.end);
    let key = KeyPair::from_pem(&leaf.key).ok()?;
    let has_key =
        read(&leaf.certificate, |it| *it.public_key().subject_public_key.data == *key.public_key_raw()).ok()?;
    // Another replica's clock may be a little ahead.
    let is_too_long = end > now.checked_add(life + life / 5).ok()?;
    if !has_key || is_too_long || !leaf.certificate.ends_with(issuer_chain) {
        return None;
    }
    // Another would end no later.
    if end >= limit { Some(Timestamp::MAX) } else { end.checked_sub(life / 5).ok() }
}

fn authority(
    mesh: &str,
    name: &str,
    public_key: &str,
    now: Timestamp,
    end: Timestamp,
) -> anyhow::Result<CertificateParams> {
    let mut params = dated(now, end)?;
    // Some verifiers try only the first certificate of a name, so no two keys share one.
    let unit = format!("navarch {:08x}", names::fnv1a(public_key.as_bytes()));
    params.distinguished_name.push(DnType::OrganizationalUnitName, unit);
    params.distinguished_name.push(DnType::CommonName, name);
    params.subject_alt_names = vec![SanType::URI(format!("spiffe://{mesh}").try_into()?)];
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    Ok(params)
}

fn dated(now: Timestamp, end: Timestamp) -> anyhow::Result<CertificateParams> {
    let skew = (end.duration_since(now).unsigned_abs() / 100).clamp(CLOCK_SKEW.0, CLOCK_SKEW.1);
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.not_before = OffsetDateTime::from_unix_timestamp(now.checked_sub(skew)?.as_second())?;
    params.not_after = OffsetDateTime::from_unix_timestamp(end.as_second())?;
    params.use_authority_key_identifier_extension = true;
    Ok(params)
}

/// `depth` authorities of the chain are below this one, and then the zone's.
fn check_authority(certificate: &X509Certificate<'_>, depth: usize) -> anyhow::Result<()> {
    let constraints = certificate.basic_constraints()?.map(|it| it.value).filter(|it| it.ca);
    let limit = constraints.context("the certificate lacks CA:true")?.path_len_constraint;
    let has_room = limit.is_none_or(|limit| limit as usize > depth);
    ensure!(has_room, "the certificate's pathlen leaves no room for each zone's authority below it");
    let usage = certificate.key_usage()?.map(|it| it.value).filter(|it| it.key_cert_sign());
    let usage = usage.context("the certificate lacks the key usage keyCertSign")?;
    ensure!(!usage.key_agreement(), "the certificate has the key usage keyAgreement");
    Ok(())
}

/// Fails if an authority is limited to other uses or names than those of the Mesh's clients and servers.
fn check_scope(certificate: &X509Certificate<'_>, mesh: &str) -> anyhow::Result<()> {
    let has_both = certificate.extended_key_usage()?.is_none_or(|it| it.value.server_auth && it.value.client_auth);
    ensure!(has_both, "its extendedKeyUsage must have both serverAuth and clientAuth, or be left out");
    for extension in certificate.extensions().iter().filter(|it| it.critical) {
        let is_unknown = matches!(extension.parsed_extension(), ParsedExtension::UnsupportedExtension { .. });
        ensure!(!is_unknown, "it has the critical extension {}, which gRPC's libraries do not know", extension.oid);
    }
    let Some(constraints) = certificate.name_constraints()? else { return Ok(()) };
    let permitted = constraints.value.permitted_subtrees.as_deref().unwrap_or_default();
    let excluded = constraints.value.excluded_subtrees.as_deref().unwrap_or_default();

    // A constraint on URIs is about their host. Libraries differ on whether `a.b` covers `c.a.b`, so assume the worst.
    let permits = |host: &String| host == mesh || (host.starts_with('.') && mesh.ends_with(host.as_str()));
    let excludes = |host: &String| host.is_empty() || permits(host) || mesh.ends_with(&format!(".{host}"));
    let permitted_hosts = uri_hosts(permitted);
    ensure!(
        (permitted_hosts.is_empty() || permitted_hosts.iter().any(permits))
            && !uri_hosts(excluded).iter().any(excludes),
        "its nameConstraints rule out spiffe://{mesh}/...; use one that permits URI:{mesh}"
    );

    // A zone's subject and a workload's have no common start, but the first value of each starts with our name.
    let limits_subjects = permitted.iter().any(|it| matches!(it.base, GeneralName::DirectoryName(_)));
    let excludes_ours = excluded.iter().any(|it| match &it.base {
        GeneralName::DirectoryName(name) => {
            name.iter_attributes().next().is_none_or(|first| first.as_slice().starts_with(b"navarch"))
        }
        _ => false,
    });
    ensure!(
        !limits_subjects && !excludes_ours,
        "its nameConstraints rule out navarch's subjects; use one without dirName"
    );
    Ok(())
}

fn uri_hosts(subtrees: &[GeneralSubtree<'_>]) -> Vec<String> {
    let hosts = subtrees.iter().filter_map(|subtree| match subtree.base {
        GeneralName::URI(host) => Some(host.to_lowercase()),
        _ => None,
    });
    hosts.collect()
}

/// Looks at the first certificate in `pem`.
fn read<T>(pem: &str, look: impl FnOnce(&X509Certificate<'_>) -> T) -> anyhow::Result<T> {
    let (_, block) = parse_x509_pem(pem.as_bytes()).ok().context("the certificate is not PEM")?;
    let certificate = block.parse_x509().ok().context("the certificate is not X.509")?;
    Ok(look(&certificate))
}
