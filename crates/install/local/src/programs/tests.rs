//! The search for programs, against a release server on loopback. The programs are scripts that print a version.

use std::fs::{self, Permissions};
use std::io::{Cursor, Write};
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex};

use aws_lc_rs::digest;
use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::*;

const KUBECTL_PATH: &str = "/v1.34.3/bin/linux/amd64/kubectl";

#[derive(Clone, Copy, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    Altered,
    Truncated,
    Stalled,
    Missing,
}

#[derive(Default)]
struct Server {
    fault: Fault,
    /// The paths asked for, but for checksums.
    downloads: Vec<String>,
}

struct Machine {
    sources: Sources,
    home: TempDir,
    server: Arc<Mutex<Server>>,
    _task: AbortOnDropHandle<()>,
}

impl Machine {
    async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let server = Arc::<Mutex<Server>>::default();
        let shared = server.clone();
        let task = tokio::spawn(async move {
            loop {
                tokio::spawn(answer(listener.accept().await.unwrap().0, shared.clone()));
            }
        });
        let home = tempfile::tempdir().unwrap();
        let sources = Sources {
            path: env::join_paths(["first", "second"].map(|dir| home.path().join(dir))).unwrap(),
            cache: Some(home.path().join("cache")),
            kubernetes_releases: url.clone(),
            etcd_releases: url,
            platform: ("linux", "x86_64"),
            note: |_| {},
        };
        Self { sources, home, server, _task: AbortOnDropHandle::new(task) }
    }

    fn install(&self, path: &str, script: &str) -> PathBuf {
        let path = self.home.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o700)).unwrap();
        path
    }

    async fn find(&self, package: Package) -> Result<Paths, String> {
        self.sources.find(package, &Paths::new()).await.map_err(|error| format!("{error:#}"))
    }

    fn fail_with(&self, fault: Fault) {
        self.server.lock().unwrap().fault = fault;
    }

    fn downloads(&self) -> Vec<String> {
        self.server.lock().unwrap().downloads.clone()
    }
}

async fn answer(stream: TcpStream, server: Arc<Mutex<Server>>) {
    let mut stream = BufReader::new(stream);
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") && stream.read_line(&mut request).await.unwrap() > 0 {}
    let path = request.split(' ').nth(1).unwrap_or_default();
    let mut body = published(path);
    let length = body.len();
    let mut fault = Fault::None;
    if !path.to_lowercase().contains("sha256") {
        let mut server = server.lock().unwrap();
        server.downloads.push(path.to_owned());
        fault = server.fault;
    }
    match fault {
        Fault::Altered => body[length - 1] ^= 1,
        Fault::Truncated | Fault::Stalled => body.truncate(length / 2),
        Fault::None | Fault::Missing => {}
    }
    let status = if fault == Fault::Missing { "404 Not Found" } else { "200 OK" };
    let head = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
    stream.write_all(&[head.as_bytes(), &body].concat()).await.unwrap();
    if fault == Fault::Stalled {
        std::future::pending().await
    }
}

fn published(path: &str) -> Vec<u8> {
    let sum = |path| release::hex(digest::digest(&digest::SHA256, &published(path)).as_ref());
    match path {
        "/v3.6.17/etcd-v3.6.17-linux-amd64.tar.gz" => {
            let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
            for (name, text) in [("etcdctl", "other"), ("etcd", "#!/bin/sh\necho etcd Version: 3.6.17\n")] {
                let mut header = tar::Header::new_gnu();
                header.set_size(text.len() as u64);
                archive.append_data(&mut header, format!("etcd-v3.6.17-linux-amd64/{name}"), text.as_bytes()).unwrap();
            }
            archive.into_inner().unwrap().finish().unwrap()
        }
        "/v3.6.17/etcd-v3.6.17-darwin-arm64.zip" => {
            let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
            let options = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
            archive.start_file("etcd-v3.6.17-darwin-arm64/etcd", options).unwrap();
            archive.write_all(b"#!/bin/sh\necho etcd Version: 3.6.17 for a Mac\n").unwrap();
            archive.finish().unwrap().into_inner()
        }
        "/v3.6.17/SHA256SUMS" => {
            let (other, own) = ("0".repeat(64), sum("/v3.6.17/etcd-v3.6.17-linux-amd64.tar.gz"));
            let mac = format!("{}  etcd-v3.6.17-darwin-arm64.zip", sum("/v3.6.17/etcd-v3.6.17-darwin-arm64.zip"));
            format!("{other}  etcd-v3.6.17-linux-arm64.tar.gz\n{own}  etcd-v3.6.17-linux-amd64.tar.gz\n{mac}\n").into()
        }
        _ => path.strip_suffix(".sha256").map_or("#!/bin/sh\necho Kubernetes v1.34.3\n".into(), sum).into(),
    }
}

#[tokio::test]
async fn releases_are_downloaded_once_even_by_two_at_a_time() {
    let machine = Machine::new().await;
    for package in [Package::Etcd, Package::Servers, Package::Client] {
        let (first, second) = tokio::join!(machine.find(package), machine.find(package));
        assert_eq!(first, second);
        assert_eq!(first.unwrap().values().filter(|path| path.is_file()).count(), package.commands().len());
    }
    assert_eq!(machine.downloads().len(), 5);
    assert_eq!(machine.downloads()[4], KUBECTL_PATH);
}

#[tokio::test]
async fn a_bad_download_is_refused_and_not_cached() {
    let faults = [
        (Fault::Altered, "does not match its published checksum"),
        (Fault::Truncated, "the transfer broke off"),
        (Fault::Missing, "404"),
    ];
    for package in [Package::Etcd, Package::Client] {
        let machine = Machine::new().await;
        for (fault, expected) in faults {
            machine.fail_with(fault);
            let error = machine.find(package).await.unwrap_err();
            assert!(error.contains(expected), "{error}");
        }
        machine.fail_with(Fault::None);
        machine.find(package).await.unwrap();
        assert_eq!(machine.downloads().len(), 4);
    }
}

#[tokio::test]
async fn an_interrupted_or_damaged_install_is_made_again() {
    let machine = Machine::new().await;
    machine.fail_with(Fault::Stalled);
    let begun = async {
        while machine.downloads().is_empty() {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        result = machine.find(Package::Client) => panic!("a stalled download ended: {result:?}"),
        () = begun => machine.fail_with(Fault::None),
    }
    fs::write(&machine.find(Package::Client).await.unwrap()[KUBECTL], "#!/bin/sh\nexit 1").unwrap();
    machine.find(Package::Client).await.unwrap();
    assert_eq!(machine.downloads(), [KUBECTL_PATH; 3]);
}

#[tokio::test]
async fn the_first_program_on_path_that_runs_and_fits_is_used() {
    let machine = Machine::new().await;
    machine.install("first/etcd", "echo etcd Version: 3.5.0; exit 1");
    let etcd = machine.install("second/etcd", "echo etcd Version: 3.5.0");
    assert_eq!(machine.find(Package::Etcd).await.unwrap()["etcd"], etcd);

    let server = Paths::from([(API_SERVER.into(), machine.install("first/kube-apiserver", "echo v1.31.0"))]);
    machine.install("first/kubectl", "echo v1.34.0");
    let kubectl = machine.install("second/kubectl", "echo v1.30.2");
    assert_eq!(machine.sources.find(Package::Client, &server).await.unwrap()[KUBECTL], kubectl);
    assert!(machine.downloads().is_empty());
}

#[tokio::test]
async fn each_installer_is_tried_before_a_download() {
    let machine = Machine::new().await;
    machine.install("first/micromamba", "echo no such package >&2; exit 1");
    machine.find(Package::Servers).await.unwrap();
    assert_eq!(machine.downloads().len(), 3);

    let packaged = machine.install("packaged/bin/kubectl", "echo v1.34.3 from conda");
    let copy = format!(r#"mkdir -p "$5/bin" && cp '{}' "$5/bin""#, packaged.display());
    machine.install("second/conda", &format!(r#"[ "$7 $8" = "conda-forge kubernetes-client==1.34.3" ] && {copy}"#));
    let found = machine.find(Package::Client).await.unwrap();
    assert!(fs::read_to_string(&found[KUBECTL]).unwrap().contains("from conda"));
}

#[tokio::test]
async fn etcd_comes_from_conda_forge_only_if_its_own_release_cannot_be_had() {
    for (fault, expected) in [(Fault::None, "3.6.17"), (Fault::Missing, "3.4.16")] {
        let machine = Machine::new().await;
        let packaged = machine.install("packaged/bin/etcd", "echo etcd Version: 3.4.16");
        machine.install("first/conda", &format!(r#"mkdir -p "$5/bin" && cp '{}' "$5/bin""#, packaged.display()));
        machine.fail_with(fault);
        let found = machine.find(Package::Etcd).await.unwrap();
        assert!(fs::read_to_string(&found["etcd"]).unwrap().contains(expected));
    }
}

#[tokio::test]
async fn a_mac_gets_etcd_from_its_zip() {
    let mut machine = Machine::new().await;
    machine.sources.platform = ("macos", "aarch64");
    let found = machine.find(Package::Etcd).await.unwrap();
    assert!(fs::read_to_string(&found["etcd"]).unwrap().contains("for a Mac"));
}

#[tokio::test]
async fn a_platform_without_a_build_is_told_what_to_do() {
    let mut machine = Machine::new().await;
    machine.sources.platform = ("macos", "aarch64");
    let error = machine.find(Package::Servers).await.unwrap_err();
    assert!(error.contains("no servers for macOS; run navarch in a Linux virtual machine"), "{error}");
    machine.sources.platform = ("linux", "powerpc64");
    let error = machine.find(Package::Servers).await.unwrap_err();
    assert!(error.contains("no official build to download for linux on powerpc64; install micromamba"), "{error}");
}
