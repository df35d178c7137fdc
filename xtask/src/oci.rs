//! An image of one layer, as a tar of an OCI layout that Docker's tools can read too.
//!
//! The same files and name give the same bytes: entries are sorted, and carry no time, owner or other trace of the
//! machine.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::str::FromStr;

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};
use tar::{Builder, EntryType, Header};

/// Numeric, so that a kubelet can tell that it is not root.
const USER: &str = "65532:65532";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub struct Image {
    pub name: Reference,
    pub architecture: &'static str,
    pub environment: Vec<String>,
    pub files: Vec<File>,
}

/// Root owns it, and anyone may read it.
pub struct File {
    path: String,
    mode: u32,
    content: Vec<u8>,
}

impl File {
    pub fn program(path: impl Into<String>, content: Vec<u8>) -> Self {
        Self { path: path.into(), mode: 0o755, content }
    }

    pub fn data(path: impl Into<String>, content: Vec<u8>) -> Self {
        Self { path: path.into(), mode: 0o644, content }
    }
}

/// An image's name in full. containerd stores a name as it is given, and a kubelet asks for the full one.
#[derive(Clone)]
pub struct Reference {
    repository: String,
    tag: String,
}

impl FromStr for Reference {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const PROBLEM: &str = "write a registry, a name and a tag, such as registry.example.com/navarch:v1";
        let (repository, tag) = text.rsplit_once(':').ok_or(PROBLEM)?;
        let (registry, path) = repository.split_once('/').ok_or(PROBLEM)?;
        let is_word = |word: &str| {
            !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-'))
        };
        let is_host = (registry == "localhost" || registry.contains(['.', ':'])) && registry.split(':').all(is_word);
        let is_path = path.split('/').all(is_word) && path == path.to_lowercase();
        (is_host && is_path && is_word(tag))
            .then(|| Self { repository: repository.into(), tag: tag.into() })
            .ok_or(PROBLEM)
    }
}

impl Image {
    /// The archive, and the digest of the manifest in it.
    pub fn archive(self) -> io::Result<(Vec<u8>, String)> {
        let name = format!("{}:{}", self.name.repository, self.name.tag);
        let layer = Blob::new("application/vnd.oci.image.layer.v1.tar", tar(&self.files)?);
        let config = Blob::new("application/vnd.oci.image.config.v1+json", bytes(&self.config(&layer)));
        let manifest =
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config.entry, "layers": [layer.entry]});
        let manifest = Blob::new(MANIFEST, bytes(&manifest));

        let mut entry = manifest.entry.clone();
        entry["platform"] = json!({"architecture": self.architecture, "os": "linux"});
        entry["annotations"] =
            json!({"io.containerd.image.name": name, "org.opencontainers.image.ref.name": self.name.tag});
        let index =
            json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [entry]});
        let for_docker = json!([{"Config": config.file.path, "RepoTags": [name], "Layers": [layer.file.path]}]);
        let files = [
            File::data("oci-layout", bytes(&json!({"imageLayoutVersion": "1.0.0"}))),
            File::data("index.json", bytes(&index)),
            File::data("manifest.json", bytes(&for_docker)),
            manifest.file,
            config.file,
            layer.file,
        ];
        Ok((tar(&files)?, manifest.digest))
    }

    fn config(&self, layer: &Blob) -> Value {
        json!({
            "created": "1970-01-01T00:00:00Z",
            "architecture": self.architecture,
            "os": "linux",
            "config": {
                "User": USER,
                "Env": self.environment,
                "Entrypoint": ["navarch"],
                "WorkingDir": "/",
                "Labels": {
                    "org.opencontainers.image.title": "navarch",
                    "org.opencontainers.image.version": env!("CARGO_PKG_VERSION"),
                    "org.opencontainers.image.licenses": env!("CARGO_PKG_LICENSE"),
                },
            },
            "rootfs": {"type": "layers", "diff_ids": [layer.digest]},
        })
    }
}

/// Content that is stored under its own digest.
struct Blob {
    digest: String,
    /// How a manifest or an index refers to it.
    entry: Value,
    file: File,
}

impl Blob {
    fn new(media_type: &str, content: Vec<u8>) -> Self {
        let hex: String = digest(&SHA256, &content).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
        let digest = format!("sha256:{hex}");
        let entry = json!({"mediaType": media_type, "digest": digest, "size": content.len()});
        Self { digest, entry, file: File::data(format!("blobs/sha256/{hex}"), content) }
    }
}

fn bytes(value: &Value) -> Vec<u8> {
    value.to_string().into_bytes()
}

/// The files, each after the folders that lead to it.
fn tar(files: &[File]) -> io::Result<Vec<u8>> {
    let mut entries = BTreeMap::new();
    for file in files {
        let path = Path::new(file.path.trim_start_matches('/'));
        let folders = path.ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
        entries.extend(folders.map(|folder| (folder, (EntryType::Directory, 0o755, &[][..]))));
        entries.insert(path, (EntryType::Regular, file.mode, &file.content[..]));
    }
    let mut archive = Builder::new(Vec::new());
    for (path, (kind, mode, content)) in entries {
        let mut header = Header::new_ustar();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, content)?;
    }
    archive.into_inner()
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn image() -> Image {
        let files = vec![File::program("/usr/bin/navarch", b"code".into()), File::data("/etc/roots", b"pem".into())];
        Image { name: "localhost/navarch:v1".parse().unwrap(), architecture: "arm64", environment: Vec::new(), files }
    }

    /// Each entry's mode and content, by its path.
    fn unpack(archive: &[u8]) -> BTreeMap<String, (u32, Vec<u8>)> {
        let read = |mut entry: tar::Entry<&[u8]>| {
            let mut content = Vec::new();
            entry.read_to_end(&mut content).unwrap();
            (entry.path().unwrap().display().to_string(), (entry.header().mode().unwrap(), content))
        };
        tar::Archive::new(archive).entries().unwrap().map(Result::unwrap).map(read).collect()
    }

    #[test]
    fn the_index_leads_to_the_files_and_a_user_that_is_not_root() {
        let (archive, digest) = image().archive().unwrap();
        let files = unpack(&archive);
        let parse = |content: &[u8]| serde_json::from_slice::<Value>(content).unwrap();
        let follow = |entry: &Value| {
            let (_, content) = &files[&format!("blobs/{}", entry["digest"].as_str().unwrap().replace(':', "/"))];
            assert_eq!(entry["size"], content.len());
            content
        };
        let entry = &parse(&files["index.json"].1)["manifests"][0];
        assert_eq!(entry["digest"], digest);
        assert_eq!(entry["annotations"]["io.containerd.image.name"], "localhost/navarch:v1");
        let manifest = parse(follow(entry));
        assert_eq!(parse(follow(&manifest["config"]))["config"]["User"], "65532:65532");
        let layer = unpack(follow(&manifest["layers"][0]));
        let listing: Vec<_> = layer.iter().map(|(path, (mode, _))| format!("{mode:o} {path}")).collect();
        assert_eq!(listing, ["755 etc", "644 etc/roots", "755 usr", "755 usr/bin", "755 usr/bin/navarch"]);
    }

    #[test]
    fn the_order_of_the_files_does_not_change_a_byte() {
        let mut reversed = image();
        reversed.files.reverse();
        assert!(reversed.archive().unwrap() == image().archive().unwrap());
    }

    #[test]
    fn a_name_must_be_whole() {
        for name in ["localhost/navarch:test", "registry:5000/team/navarch:v0.1.0-amd64"] {
            assert!(name.parse::<Reference>().is_ok(), "{name}");
        }
        for name in ["navarch:v1", "team/navarch:v1", "a.io:5000/navarch", "a.io/Navarch:v1", "a.io/n@sha256:0", ""] {
            assert!(name.parse::<Reference>().is_err(), "{name}");
        }
    }
}
