//! Subjects that rcgen cannot write. It allows each attribute once, and Kubernetes wants an organization per group.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{KeyPair, SigningKey};

use crate::{Error, Leaf};

const BIT_STRING: u8 = 0x03;
const OBJECT_IDENTIFIER: u8 = 0x06;
const UTF8_STRING: u8 = 0x0c;
const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;

const COMMON_NAME: [u8; 3] = [0x55, 4, 3];
const ORGANIZATION: [u8; 3] = [0x55, 4, 10];

/// The subject follows the version, serial number, algorithm, issuer and validity.
const SUBJECT_POSITION: usize = 5;

/// The DER of a leaf's subject.
pub fn of(leaf: &Leaf) -> Vec<u8> {
    let attribute = |identifier: &[u8], text: &String| {
        let pair = [element(OBJECT_IDENTIFIER, identifier), element(UTF8_STRING, text.as_bytes())].concat();
        element(SET, &element(SEQUENCE, &pair))
    };
    let groups = leaf.groups.iter().flat_map(|group| attribute(&ORGANIZATION, group));
    element(SEQUENCE, &Vec::from_iter(groups.chain(attribute(&COMMON_NAME, &leaf.common_name))))
}

/// Gives a certificate that `signer` signed another subject, signs it again, and returns it as PEM.
pub fn replace(certificate: &[u8], subject: &[u8], signer: &KeyPair) -> Result<String, Error> {
    let Some([signed, algorithm, _]) = children(certificate).and_then(|parts| <[_; 3]>::try_from(parts).ok()) else {
        return Err(Error::BadCertificate);
    };
    let mut fields = children(signed).ok_or(Error::BadCertificate)?;
    *fields.get_mut(SUBJECT_POSITION).ok_or(Error::BadCertificate)? = subject;
    let signed = element(SEQUENCE, &fields.concat());
    let signature = element(BIT_STRING, &[vec![0], signer.sign(&signed)?].concat());
    let text = STANDARD.encode(element(SEQUENCE, &[&signed, algorithm, &signature].concat()));
    let lines: String = text.as_bytes().chunks(64).map(|line| format!("{}\n", String::from_utf8_lossy(line))).collect();
    Ok(format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n"))
}

fn element(tag: u8, content: &[u8]) -> Vec<u8> {
    let digits: Vec<u8> = content.len().to_be_bytes().into_iter().skip_while(|byte| *byte == 0).collect();
    match content.len() {
        short @ ..0x80 => [&[tag, short as u8], content].concat(),
        _ => [&[tag, 0x80 | digits.len() as u8], digits.as_slice(), content].concat(),
    }
}

/// The whole elements inside a constructed one.
fn children(der: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut rest, mut found) = (der.get(measure(der)?.0..)?, Vec::new());
    while !rest.is_empty() {
        let (head, content) = measure(rest)?;
        let (child, after) = rest.split_at_checked(head.checked_add(content)?)?;
        found.push(child);
        rest = after;
    }
    Some(found)
}

/// The lengths of an element's head and content.
fn measure(der: &[u8]) -> Option<(usize, usize)> {
    match usize::from(*der.get(1)?) {
        short @ ..0x80 => Some((2, short)),
        long => {
            let head = 2 + (long & 0x7f);
            Some((head, der.get(2..head)?.iter().fold(0, |length, byte| length << 8 | usize::from(*byte))))
        }
    }
}
