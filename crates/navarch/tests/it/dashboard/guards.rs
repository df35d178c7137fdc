//! Who is answered, and how the command starts and ends.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::harness::{Signal, shared, signal};

#[test]
fn only_a_get_with_the_token_and_a_loopback_host_is_answered() {
    let mut dashboard = Dashboard::start(shared(), &[]);
    let (root, local) = (&dashboard.root, &format!("Host: 127.0.0.1:{}\r\n", dashboard.port));
    let check = |line: &str, headers: &str, body: &str, status: u16| {
        let reply = request(dashboard.port, line, headers, body).unwrap();
        assert_eq!(reply.status, status, "{line} {headers}: {}", reply.body);
        for header in ["content-security-policy: default-src 'none';", "referrer-policy: no-referrer", "no-store"] {
            assert!(reply.head.contains(header), "{line}: {}", reply.head);
        }
        assert!(
            status == 200 || !(reply.head + &reply.body).contains(root.trim_matches('/')),
            "{line} gives the token"
        );
        reply.body
    };
    assert!(check(&format!("GET {root}"), local, "", 200).contains("<title>navarch</title>"));
    check(&format!("GET {root}api/pulse"), "Host: localhost\r\n", "", 200);
    for path in ["/", "/api/fleet", "/main.js", &format!("/{}/api/fleet", "0".repeat(32)), &root[..root.len() - 2]] {
        check(&format!("GET {path}"), local, "", 403);
    }
    for host in ["Host: example.test\r\n", "", "Host: localhost\r\nHost: example.test\r\n"] {
        check(&format!("GET {root}api/fleet"), host, "", 403);
    }
    for method in ["POST", "PUT", "DELETE", "OPTIONS"] {
        check(&format!("{method} {root}api/fleet"), local, "", 405);
    }
    check(&format!("GET {root}api/fleet"), local, "{}", 413);
    check(&format!("GET {root}api/workloads?search={}", "a".repeat(3000)), local, "", 414);
    check(&format!("GET {root}../Cargo.toml"), local, "", 404);
    assert!(check(&format!("GET {root}api/workloads?page=-1"), local, "", 400).contains("page"));
    check(&format!("GET {root}api/workload?kind=Secret&namespace=karmada-cluster&name=member1"), local, "", 404);

    signal(dashboard.process.id() as i32, Signal::INT).unwrap();
    assert_eq!(dashboard.process.wait().unwrap().code(), Some(0));
}

#[test]
fn the_browsers_command_line_has_a_link_that_works_once() {
    let folder = tempfile::tempdir().unwrap();
    let (opener, opened) = (folder.path().join("xdg-open"), folder.path().join("opened"));
    fs::write(&opener, "#!/bin/sh\necho \"$1\" >\"$OPENED\"\n").unwrap();
    fs::set_permissions(&opener, fs::Permissions::from_mode(0o755)).unwrap();
    let dashboard =
        Dashboard::spawn(shared().navarch_command().arg("dashboard").env("PATH", folder.path()).env("OPENED", &opened));
    let path = eventually("the browser", || {
        let (url, origin) = (fs::read_to_string(&opened)?, format!("http://127.0.0.1:{}", dashboard.port));
        url.trim().strip_prefix(&origin).map(str::to_owned).ok_or(anyhow::anyhow!("{url:?}"))
    });
    assert!(!dashboard.root.starts_with(&path));
    let open = || request(dashboard.port, &format!("GET {path}"), "Host: localhost\r\n", "").unwrap();
    assert!(open().head.contains(&format!("location: {}", dashboard.root)));
    assert_eq!(open().status, 403);
}

#[test]
fn what_cannot_start_says_why() {
    let fails = |flags: &[&str], code, message| {
        shared().navarch(&[&["dashboard", "--no-open"], flags].concat()).fails(code, message);
    };
    fails(&["--context", "member1"], 1, "not a hub");
    fails(&["--host-context", "absent"], 2, "its contexts are");
    fails(&["-n", "../shop"], 2, "not a namespace's name");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    fails(&["--port", &taken.local_addr().unwrap().port().to_string()], 1, "choose another with --port");
}
