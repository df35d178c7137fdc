//! Reading a root's private key. An error names the cause, and never quotes the key.

use anyhow::{Context, bail, ensure};
use navarch_pki::SigningKey;
use x509_parser::der_parser::parse_der;
use x509_parser::pem::parse_x509_pem;

const USABLE: &str = "use RSA of 2048 to 8192 bits, ECDSA on P-256, P-384 or P-521, or Ed25519";

/// The first private key in `text`, which may hold certificates too.
pub fn read(text: &str) -> anyhow::Result<SigningKey> {
    let mut blocks = text.match_indices("-----BEGIN ").map(|(start, _)| &text[start..]);
    let is_key = |block: &&str| block.split("-----").nth(1).is_some_and(|label| label.ends_with("PRIVATE KEY"));
    let block = blocks.find(is_key).context("the key's value has no PEM block of a private key")?;
    let is_encrypted = block.starts_with("-----BEGIN ENCRYPTED") || block.contains("Proc-Type: 4,ENCRYPTED");
    ensure!(!is_encrypted, "the private key is encrypted; decrypt it with `openssl pkey`");
    match (SigningKey::load(block), rsa_bits(block)) {
        (Ok(key), _) => Ok(key),
        (_, Some(bits)) if !(2048..=8192).contains(&bits) => bail!("the private key is RSA of {bits} bits; {USABLE}"),
        _ => bail!("the private key is damaged, or of an unsupported kind; {USABLE}"),
    }
}

fn rsa_bits(pem: &str) -> Option<usize> {
    let (_, block) = parse_x509_pem(pem.as_bytes()).ok()?;
    let (_, mut key) = parse_der(&block.contents).ok()?;
    // PKCS#8 wraps PKCS#1.
    if block.label == "PRIVATE KEY" {
        let inner = key.as_sequence().ok()?.get(2)?.as_slice().ok()?;
        key = parse_der(inner).ok()?.1;
    }
    let [_version, modulus, _, _, _, _, _, _, _] = key.as_sequence().ok()?.as_slice() else { return None };
    let modulus = modulus.as_slice().ok()?;
    Some(modulus.len() * 8 - modulus.first()?.leading_zeros() as usize)
}
