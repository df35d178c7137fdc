//! The etcd side alone.

use std::time::Duration;

use futures::future::join_all;
use navarch_etcd::{
    Access, Address, Entry, Error, Etcd, Existing, Lease, Raised, Reader, Share, Sharing, Taken, Upload, Writer,
};
use serde_json::json;

use super::etcd::{Server, assert_denied, authority, drain, entry, put, read};
use super::host;
use crate::harness::block_on;

const NO_HURRY: Duration = Duration::from_secs(600);

fn secured() -> (Server, Etcd) {
    let server = host::etcd(authority()).started();
    let root = server.user("administrator");
    assert!(!block_on(server.user("stranger").is_restricted()).unwrap());
    block_on(root.enable_authentication("administrator")).unwrap();
    assert!(block_on(server.user("stranger").is_restricted()).unwrap());
    (server, root)
}

fn share(schema: &str, user: &str, owner: &str) -> Share {
    Share::new(schema, user, owner).unwrap()
}

#[test]
fn a_name_goes_to_one_tenant_and_nobody_removes_what_is_not_theirs() {
    let (server, root) = secured();
    let rivals: Vec<_> = (0..8).map(|n| share("shop", &format!("user{n}"), &format!("owner{n}"))).collect();
    let claims = block_on(join_all(rivals.iter().map(|rival| rival.claim(&root, Existing::Adopt, Sharing::Allowed))));
    let (winners, losers): (Vec<_>, Vec<_>) = rivals.iter().zip(claims).partition(|(_, claim)| claim.is_ok());
    let [(winner, _)] = winners[..] else { panic!("{winners:?}") };
    block_on(winner.allow(&root, Access::ReadWrite)).unwrap();
    put(&server.user(winner.user()), "/shop/", "a", "1").unwrap();
    for (loser, _) in losers {
        assert!(block_on(loser.allow(&root, Access::ReadWrite)).is_err() && block_on(loser.empty(&root)).is_err());
        block_on(loser.remove(&root)).unwrap();
    }
    assert_eq!(read(&server.user(winner.user()), "/shop/").unwrap(), json!({"a": "1"}));

    put(&root, "/left/", "a", "1").unwrap();
    let taken = |share: Share, existing| match block_on(share.claim(&root, existing, Sharing::Allowed)) {
        Err(Error::Taken(taken)) => Some(taken),
        other => other.map(|()| None).unwrap(),
    };
    assert_eq!(taken(share("b", winner.user(), "x"), Existing::TakeOver), Some(Taken::User(winner.user().into())));
    assert_eq!(taken(share("b", "administrator", "x"), Existing::TakeOver), Some(Taken::User("administrator".into())));
    assert_eq!(taken(share("left", "left", "x"), Existing::Refuse), Some(Taken::Keys("left".into())));
    assert_eq!(taken(share("left", "left", "x"), Existing::Adopt), None);

    let heir = share("shop", winner.user(), "heir");
    assert_eq!(taken(heir.clone(), Existing::TakeOver), None);
    block_on(winner.remove(&root)).unwrap();
    assert_eq!(read(&root, "/shop/").unwrap(), json!({"a": "1"}));
    block_on(heir.remove(&root)).unwrap();
    assert_eq!(read(&root, "/shop/").unwrap(), json!({}));
    assert_denied(put(&server.user(winner.user()), "/shop/", "a", "2"));
}

#[test]
fn of_tenants_that_must_be_alone_one_gets_an_empty_etcd_and_none_a_used_one() {
    let server = host::etcd(authority()).started();
    let root = server.root();
    let rivals: Vec<_> = (0..8).map(|n| share(&format!("s{n}"), &format!("user{n}"), &format!("owner{n}"))).collect();
    let claims = block_on(join_all(rivals.iter().map(|it| it.claim(&root, Existing::Refuse, Sharing::Refused))));
    let winners = Vec::from_iter(rivals.iter().zip(claims).filter(|(_, claim)| !matches!(claim, Err(Error::Occupied))));
    let [(winner, Ok(()))] = winners[..] else { panic!("{winners:?}") };
    put(&root, &winner.folder(), "a", "1").unwrap();
    block_on(winner.claim(&root, Existing::Refuse, Sharing::Refused)).unwrap();
    block_on(winner.remove(&root)).unwrap();

    put(&root, "/registry/", "a", "1").unwrap();
    for name in ["before", "taller"] {
        let claim = block_on(share(name, name, name).claim(&root, Existing::Refuse, Sharing::Refused));
        assert!(matches!(claim, Err(Error::Occupied)), "{claim:?}");
    }
}

#[test]
fn a_copy_shows_one_revision_and_keeps_leases() {
    let ((_source, from), (_target, to)) = (secured(), secured());
    assert!(block_on(from.is_same(&from)).unwrap() && !block_on(from.is_same(&to)).unwrap());
    let lease = |n: i64| (n % 50 == 0).then_some(Lease { id: n / 150 + 1, seconds: 3000 });
    let mut entries: Vec<_> = (0..250).map(|n| Entry { lease: lease(n), ..entry(&format!("{n:03}"), "v") }).collect();
    entries.extend((0..5).map(|n| entry(&format!("large{n}"), &"x".repeat(1 << 20))));
    block_on(Writer::new(&from, "/a/").write(entries.clone())).unwrap();
    put(&from, "/aa/", "neighbour", "v").unwrap();

    let reader = block_on(Reader::open(&from, "/a/")).unwrap();
    put(&from, "/a/", "200", "later").unwrap();
    assert_eq!(block_on(reader.copy_to(Writer::new(&to, "/b/"))).unwrap(), entries.len());
    let copied = drain(block_on(Reader::open(&to, "/b/")).unwrap()).unwrap();
    let plain = |it: &Entry| (it.key.clone(), it.value.clone(), it.lease.is_some());
    assert!(copied.iter().map(plain).eq(entries.iter().map(plain)));
    let leases: Vec<_> = copied.iter().filter_map(|entry| entry.lease).collect();
    assert!(leases.iter().all(|lease| (2000..=3000).contains(&lease.seconds)), "{leases:?}");
    assert_eq!(Vec::from_iter(leases.iter().map(|it| it.id == leases[0].id)), [true, true, true, false, false]);

    let upload = Upload::new("shop/eu", "one").unwrap();
    block_on(upload.begin(&to)).unwrap();
    assert!(matches!(block_on(upload.open(&to)), Err(Error::NoUpload)));
    block_on(Upload::discard_all(&to, "shop/eu")).unwrap();
    assert!(matches!(block_on(upload.seal(&to, 1)), Err(Error::NoUpload)));
}

#[test]
fn a_revision_is_raised_up_to_the_limit_and_not_at_all_past_it() {
    let (server, root) = secured();
    let start = server.revision();
    let refusal = block_on(root.raise(start + 500, 500, NO_HURRY)).unwrap_err().to_string();
    assert!(refusal.contains("limit of 500") && refusal.contains("--bump-revision"), "{refusal}");
    assert!(block_on(root.raise(i64::MAX, 500, NO_HURRY)).is_err());
    assert_eq!(block_on(root.raise(start + 499, 500, Duration::ZERO)).unwrap(), Raised::Short(500));
    assert_eq!(server.revision(), start);
    for _ in 0..2 {
        assert_eq!(block_on(root.raise(start + 499, 500, NO_HURRY)).unwrap(), Raised::Past);
        assert_eq!(server.revision(), start + 500);
    }
}

#[test]
fn a_member_that_is_away_is_passed_over() {
    let server = host::etcd(authority()).started();
    let away = Address { port: 1, ..server.address.clone() };
    assert!(
        block_on(server.client_at(&[away.clone(), server.address.clone()], server.issue("root")).revision()).is_ok()
    );
    let fault = block_on(server.client_at(&[away], server.issue("root")).revision()).unwrap_err().to_string();
    assert!(fault.starts_with("cannot reach etcd at 127.0.0.1:1: Connection refused"), "{fault}");
}
