//! Downloads Kubernetes' and etcd's own releases. Nothing is unpacked or run before it matches its published SHA-256.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use aws_lc_rs::digest;
use flate2::read::GzDecoder;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reqwest::{Client, Response};

use super::{ETCD_VERSION, KUBERNETES_VERSION, Package, Sources};
use crate::Note;

/// Returns a new folder inside `staging`, whose `bin` holds the programs.
pub async fn download(sources: &Sources, package: Package, staging: &Path) -> anyhow::Result<PathBuf> {
    let (os, arch) = platform(sources.platform, package)?;
    let downloader = Downloader::new(sources.note)?;
    let prefix = staging.join("release");
    fs::create_dir_all(prefix.join("bin"))?;
    for command in package.commands() {
        let program = prefix.join("bin").join(command);
        if package == Package::Etcd {
            let base = format!("{}/v{ETCD_VERSION}", sources.etcd_releases);
            let name = format!("etcd-v{ETCD_VERSION}-{os}-{arch}");
            let (extension, extract): (_, Extract) = if os == "darwin" { ("zip", unzip) } else { ("tar.gz", untar) };
            let archive = staging.join(format!("etcd.{extension}"));
            downloader.save(&format!("{base}/{name}.{extension}"), &format!("{base}/SHA256SUMS"), &archive).await?;
            extract(&archive, &format!("{name}/etcd"), &program).context("cannot unpack etcd")?;
        } else {
            let url = format!("{}/v{KUBERNETES_VERSION}/bin/{os}/{arch}/{command}", sources.kubernetes_releases);
            downloader.save(&url, &format!("{url}.sha256"), &program).await?;
        }
        fs::set_permissions(&program, Permissions::from_mode(0o700))?;
    }
    Ok(prefix)
}

/// The platform as Go names it.
fn platform((os, arch): (&str, &str), package: Package) -> anyhow::Result<(&'static str, &'static str)> {
    Ok(match (os, arch, package) {
        ("linux", "x86_64", _) => ("linux", "amd64"),
        ("linux", "aarch64", _) => ("linux", "arm64"),
        ("linux", "s390x", _) => ("linux", "s390x"),
        ("macos", "x86_64", Package::Client | Package::Etcd) => ("darwin", "amd64"),
        ("macos", "aarch64", Package::Client | Package::Etcd) => ("darwin", "arm64"),
        ("macos", ..) => bail!("Kubernetes publishes no servers for macOS; run navarch in a Linux virtual machine"),
        _ => bail!(
            "there is no official build to download for {os} on {arch}; install micromamba, mamba, conda or pixi so \
             that conda-forge can be tried, or run navarch in a Linux virtual machine"
        ),
    })
}

struct Downloader {
    client: Client,
    note: Note,
}

impl Downloader {
    fn new(note: Note) -> anyhow::Result<Self> {
        let client = Client::builder()
            .user_agent(concat!("navarch/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(20))
            .read_timeout(Duration::from_secs(60));
        Ok(Self { client: client.build().context("cannot set up HTTPS")?, note })
    }

    async fn save(&self, url: &str, checksums_url: &str, path: &Path) -> anyhow::Result<()> {
        let shown = without_password(url);
        (self.note)(&format!("Downloading {shown}"));
        let expected = self.checksum(url, checksums_url).await;
        let expected = expected.with_context(|| format!("cannot download {}", without_password(checksums_url)))?;
        let actual = self.stream(url, path).await.with_context(|| format!("cannot download {shown}"))?;
        ensure!(
            actual.eq_ignore_ascii_case(&expected),
            "{shown} does not match its published checksum (its SHA-256 is {actual}, not {expected}), and was discarded"
        );
        Ok(())
    }

    /// Kubernetes publishes a bare digest for each file, and etcd one list of digests and names.
    async fn checksum(&self, url: &str, checksums_url: &str) -> anyhow::Result<String> {
        let file = url.rsplit('/').next().unwrap_or(url);
        let text = self.get(checksums_url).await?.text().await.map_err(reqwest::Error::without_url)?;
        let listed = text.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            let digest = words.next().filter(|word| word.len() == 64)?;
            words.next().is_none_or(|name| name.trim_start_matches('*') == file).then(|| digest.to_owned())
        });
        listed.with_context(|| format!("it has no checksum of {file}"))
    }

    /// Writes the body to `path`, and returns its SHA-256.
    async fn stream(&self, url: &str, path: &Path) -> anyhow::Result<String> {
        let mut response = self.get(url).await?;
        let style = ProgressStyle::with_template("{bar:40} {bytes}/{total_bytes} {bytes_per_sec} {eta}")?;
        let bar = response.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
        let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
        let cannot_write = || format!("cannot write {}", path.display());
        let mut file = File::create(path).with_context(cannot_write)?;
        let mut hash = digest::Context::new(&digest::SHA256);
        while let Some(chunk) = response.chunk().await.context("the transfer broke off")? {
            file.write_all(&chunk).with_context(cannot_write)?;
            hash.update(&chunk);
            bar.inc(chunk.len() as u64);
        }
        file.sync_all().with_context(cannot_write)?;
        Ok(hex(hash.finish().as_ref()))
    }

    async fn get(&self, url: &str) -> reqwest::Result<Response> {
        self.client.get(url).send().await.and_then(Response::error_for_status).map_err(reqwest::Error::without_url)
    }
}

/// Copies one member out of an archive, whose own paths are never used as destinations.
type Extract = fn(&Path, &str, &Path) -> anyhow::Result<()>;

fn unzip(archive: &Path, member: &str, to: &Path) -> anyhow::Result<()> {
    let (mut archive, mut file) = (zip::ZipArchive::new(File::open(archive)?)?, File::create(to)?);
    io::copy(&mut archive.by_name(member).with_context(|| format!("the archive has no {member}"))?, &mut file)?;
    Ok(file.sync_all()?)
}

fn untar(archive: &Path, member: &str, to: &Path) -> anyhow::Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(File::open(archive)?)).entries()? {
        let mut entry = entry?;
        if entry.path()?.ends_with(member) {
            let mut file = File::create(to)?;
            io::copy(&mut entry, &mut file)?;
            return Ok(file.sync_all()?);
        }
    }
    bail!("the archive has no {member}")
}

/// A mirror's URL may hold a password.
fn without_password(url: &str) -> String {
    let Ok(mut parsed) = reqwest::Url::parse(url) else { return url.to_owned() };
    let _ = parsed.set_password(None);
    parsed.into()
}

pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
