//! How a tenant's Secret holds its [`Trust`], and when its authority is replaced.

use jiff::Timestamp;
pub use navarch_controlplane::trust::{Trust, load};
use navarch_pki::{Authority, Error, Validity};

use crate::renewal::DEADLINE;
use crate::stored::Files;

/// The pair `ca.crt` and `ca.key` again, under the name that Cluster API and cert-manager use.
const COPY: &str = "tls";

/// `None` if the Secret holds no authority at all.
pub fn read(files: &Files, now: Timestamp) -> Result<Option<Trust>, Error> {
    signer(files)?.map(|signer| Trust::read(signer, files, now)).transpose()
}

pub fn write(trust: &Trust, mut stored: Files) -> Files {
    stored.extend(trust.signer.credential().files(COPY));
    trust.write(stored)
}

/// The authority that signs, from the entries of a tenant's CA Secret.
pub fn signer(files: &Files) -> Result<Option<Authority>, Error> {
    load(files, "ca")?.map_or_else(|| load(files, COPY), |signer| Ok(Some(signer)))
}

/// When an authority is replaced unasked: with a tenth of its life left, which gives nodes that long to learn the next.
pub fn due(authority: &Authority) -> Timestamp {
    let tenth = Validity::of(authority.certificate()).map(|validity| validity.lifetime() / 10).unwrap_or_default();
    authority.expiry().checked_sub(tenth.max(DEADLINE)).unwrap_or(Timestamp::MIN)
}

#[cfg(test)]
mod tests {
    use navarch_controlplane::AUTHORITY_LIFETIME;

    use super::*;

    #[test]
    fn half_a_pair_is_an_error_and_a_pair_under_the_other_names_is_adopted() {
        let now = Timestamp::UNIX_EPOCH;
        let mut files =
            write(&Trust::new(Authority::generate("kubernetes", now, AUTHORITY_LIFETIME).unwrap()), Files::new());
        files.remove("ca.key");
        assert!(read(&files, now).is_err());
        files.remove("ca.crt");
        assert!(read(&files, now).unwrap().is_some());
    }
}
