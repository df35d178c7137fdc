use std::fs;
use std::os::unix::fs::PermissionsExt;

use age::pq;
use age::secrecy::ExposeSecret;
use tempfile::TempDir;

use super::*;
use crate::Lease;

/// More than one of age's chunks of 64 KiB.
fn entries() -> Vec<Entry> {
    let entry = |n: u8| Entry {
        key: vec![n; usize::from(n % 5)],
        value: if n == 9 { b"confidential".repeat(6000) } else { vec![n; usize::from(n % 7)] },
        lease: (n % 4 == 1).then_some(Lease { id: n.into(), seconds: 60 }),
    };
    (0..=200).map(entry).collect()
}

fn key_pair() -> (Recipients, Identities) {
    let key = pq::Identity::generate();
    let (mut recipients, mut identities) = (Recipients::none(), Identities::default());
    recipients.add(&format!("# a comment\n\n{}\r\n", key.to_public())).unwrap();
    identities.add(key.to_string().expose_secret()).unwrap();
    (recipients, identities)
}

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> PathBuf {
        self.0.path().join("backup")
    }

    fn saving(&self, recipients: &Recipients) -> Saving {
        let mut saving = Saving::create(&self.path(), Kind::Hub, recipients).unwrap();
        saving.header(&"header").and_then(|()| saving.add(&entries())).unwrap();
        saving
    }

    fn open(&self, identities: &Identities) -> Result<(String, Vec<Entry>), Error> {
        let (mut loading, header) = Loading::open(&self.path(), Kind::Hub, identities)?;
        Ok((header, std::iter::from_fn(|| loading.page().unwrap()).flatten().collect()))
    }
}

#[test]
fn a_file_appears_only_when_finished_and_gives_back_what_went_in() {
    let (folder, (recipients, identities)) = (Folder::new(), key_pair());
    drop(folder.saving(&recipients));
    assert_eq!(folder.0.path().read_dir().unwrap().count(), 0);

    folder.saving(&recipients).finish().unwrap();
    assert_eq!(folder.path().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!String::from_utf8_lossy(&fs::read(folder.path()).unwrap()).contains("confidential"));
    assert_eq!(folder.open(&identities).unwrap(), ("header".into(), entries()));
}

#[test]
fn only_its_own_key_or_passphrase_opens_a_file() {
    let (folder, (recipients, _), (_, stranger)) = (Folder::new(), key_pair(), key_pair());
    let passphrase = |text: &str| Identities::passphrase(text.into());
    folder.saving(&recipients).finish().unwrap();
    assert!(matches!(folder.open(&Identities::default()), Err(Error::NeedsIdentity)));
    assert!(matches!(folder.open(&passphrase("a")), Err(Error::NeedsIdentity)));
    assert!(matches!(folder.open(&stranger), Err(Error::WrongIdentity)));

    folder.saving(&Recipients::passphrase("right".into())).finish().unwrap();
    assert!(matches!(folder.open(&stranger), Err(Error::NeedsPassphrase)));
    assert!(matches!(folder.open(&passphrase("wrong")), Err(Error::WrongPassphrase)));
    assert_eq!(folder.open(&passphrase("right")).unwrap().1, entries());
}

#[test]
fn a_key_of_the_wrong_sort_is_refused_and_never_quoted() {
    let key = pq::Identity::generate();
    let refusal = |text: &str| Recipients::none().add(text).unwrap_err().to_string();
    assert!(refusal(key.to_string().expose_secret()).starts_with("it holds a private key;"));
    assert!(refusal("# a comment\nage1nonsense").starts_with("line 2 is not"));
    assert_eq!(refusal("# a comment"), "it holds no key");
    assert!(Identities::default().add(&key.to_public().to_string()).is_err());
    assert!(Identities::default().add("").is_err());
}

#[test]
fn any_damage_is_noticed_on_opening() {
    for (recipients, identities) in [(Recipients::none(), Identities::default()), key_pair()] {
        let folder = Folder::new();
        folder.saving(&recipients).finish().unwrap();
        let (whole, mut random) = (fs::read(folder.path()).unwrap(), fastrand::Rng::with_seed(1));
        for case in 0..400 {
            let mut bytes = whole.clone();
            let at = match case {
                ..150 => case / 5,
                150..200 => bytes.len() - 1 - (case - 150) / 5,
                200..300 => random.usize(..2500),
                _ => random.usize(..bytes.len()),
            };
            match case % 5 {
                0 => bytes[at] ^= 1 << random.u8(..8),
                1 => bytes.truncate(at),
                2 => drop(bytes.remove(at)),
                3 => bytes.insert(at, random.u8(..)),
                _ => bytes.extend(&whole[at..]),
            }
            fs::write(folder.path(), bytes).unwrap();
            assert!(folder.open(&identities).is_err(), "case {case}, at {at}");
        }
    }
}

#[test]
fn a_later_format_and_a_tenants_backup_are_told_from_a_foreign_file() {
    let folder = Folder::new();
    let open = |text: &str| fs::write(folder.path(), text).map(|()| folder.open(&Identities::default()).err()).unwrap();
    assert!(matches!(open("navarch-hub-backup 2\n..."), Some(Error::Version(2))));
    assert!(matches!(open("navarch-backup 1\n..."), Some(Error::OfTenant)));
    assert!(matches!(open("apiVersion: v1\nkind: Config\n"), Some(Error::Foreign)));
    assert!(matches!(open(""), Some(Error::Foreign)));
}

#[test]
fn only_a_backup_or_nothing_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    assert!(is_replaceable(&path));
    let cases = [
        ("", true),
        ("age-encryption.org/v1\n", true),
        ("navarch-backup 1\n", true),
        ("AGE-SECRET-KEY-1", false),
        ("correct horse", false),
    ];
    for (content, expected) in cases {
        std::fs::write(&path, content).unwrap();
        assert_eq!(is_replaceable(&path), expected, "{content}");
    }
}
