//! `navarch mesh bootstrap`: the file that leads a gRPC client to its zone's xDS server.

use std::collections::BTreeMap;

use anyhow::anyhow;
use navarch_mesh::files::{self, Account};
use navarch_mesh::zone::TOKEN_AUDIENCE;
use navarch_mesh::{Announcement, Server, survey};
use navarch_runtime::{Client, Key};
use navarch_xds::{Bootstrap, Credentials, FLAGS, TOKEN_VARIABLE, Tags};
use serde_json::{Value, json};

use super::folder::Folder;
use crate::connection::Connection;
use crate::exit::bad_input;
use crate::output::{self, Format, Output};

const CA_FILE: &str = "ca.crt";

#[derive(clap::Args)]
pub struct Args {
    /// The client's namespace, which decides its Mesh [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// The pod that the client is. Its Mesh and labels then count, and its DataplaneInsight is written
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,

    /// What rules are to know of the client, such as application=web (repeatable)
    #[arg(long, value_name = "KEY=VALUE", value_parser = parameter)]
    parameter: Vec<(String, String)>,

    /// Be this ServiceAccount, with its certificate and token. It takes the right to create and read its Secret
    #[arg(long, value_name = "NAME", requires = "dir")]
    service_account: Option<String>,

    /// Write the files that a pod would get to this folder, and print the variables that it would have
    #[arg(long, value_name = "DIR", requires = "service_account")]
    #[arg(conflicts_with_all = ["credentials_dir", "client_certificate", "config_map"])]
    dir: Option<String>,

    /// Keep running, and renew the files
    #[arg(long, short, requires = "dir")]
    watch: bool,

    /// The loopback port of `navarch mesh relay` for that folder
    #[arg(long, value_name = "PORT", default_value_t = files::RELAY_PORT, requires = "dir")]
    relay_port: u16,

    /// If the server has TLS: the folder in which the client finds ca.crt and its token
    #[arg(long, value_name = "DIR", default_value = files::FOLDER)]
    credentials_dir: String,

    /// Have the client show tls.crt and tls.key from that folder instead of a token
    #[arg(long)]
    client_certificate: bool,

    /// Print a ConfigMap of this name instead, with the entries bootstrap.json and ca.crt
    #[arg(long, value_name = "NAME")]
    config_map: Option<String>,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    cluster: Connection,
}

pub async fn run(args: Args) -> anyhow::Result<()> {
    let client = args.cluster.client().await?;
    let Announcement::Zone { zone, server, .. } = Announcement::read(&client).await? else {
        return Err(bad_input(anyhow!("this is the hub, which serves no clients; choose a member with --context")));
    };
    let namespace = args.namespace.clone().filter(|it| !it.is_empty()).unwrap_or_else(|| client.default_namespace());
    let mesh = survey::mesh_of(&client, &namespace, args.pod.as_deref()).await?;
    let mut metadata = Tags::from_iter(args.parameter.iter().cloned());
    if let (Some(name), Some(dir)) = (&args.service_account, &args.dir) {
        let mesh = metadata.get("mesh").cloned().or(mesh).unwrap_or_default();
        let folder = Folder {
            path: std::path::absolute(dir).map_err(bad_input)?.to_string_lossy().into_owned(),
            account: Account { mesh, key: Key::new(namespace, name) },
            pod: args.pod.clone(),
            parameters: metadata,
            zone,
            server,
            relay_port: args.relay_port,
            token: None,
        };
        return args.write(&client, folder).await;
    }
    // The file itself takes no right to read Meshes, so a failure to do so is no error.
    if let Some(mesh) = metadata.get("mesh").or(mesh.as_ref())
        && survey::has_mutual_tls(&client, mesh).await.unwrap_or(false)
    {
        output::note(&format!(
            "warning: Mesh {mesh} has mutual TLS on, and this file gives no certificate: a server started with it serves \
             plain text, even under STRICT, and a client cannot call services that demand TLS; use --service-account and --dir"
        ));
    }
    match mesh {
        // Over TLS the client's identity decides, and one file may serve pods of several Meshes.
        Some(mesh) if !server.tls => drop(metadata.entry("mesh".to_owned()).or_insert(mesh)),
        Some(_) => {}
        None => output::note(&format!("warning: {zone} has no namespace {namespace} yet")),
    }
    let node_id = format!("{}.{namespace}", args.pod.as_deref().unwrap_or("client"));
    let credentials = args.credentials(&server);
    let bootstrap =
        Bootstrap { server: server.address.clone(), credentials, node_id, zone, metadata, certificates: None }
            .to_json();
    let printed = match &args.config_map {
        Some(name) => config_map(&namespace, name, &bootstrap, &server),
        None => bootstrap,
    };
    args.output.format.unwrap_or(Format::Json).print(&printed)
}

impl Args {
    async fn write(&self, client: &Client, mut folder: Folder) -> anyhow::Result<()> {
        folder.account.check(client).await?.map_err(|problem| bad_input(anyhow!(problem)))?;
        let validity = folder.refresh(client).await?;
        if folder.server.tls && folder.server.authority.is_none() {
            let file = format!("{}/{}", folder.path, files::SERVER_CA);
            output::note(&format!("warning: the xDS server was given its certificate; put its authority in {file}"));
        }
        let mut variables = BTreeMap::from(FLAGS.map(|name| (name, "true".to_owned())));
        variables.insert("GRPC_XDS_BOOTSTRAP", format!("{}/{}", folder.path, files::BOOTSTRAP));
        let export = |(name, value): (&&str, &String)| format!("export {name}='{}'\n", value.replace('\'', r"'\''"));
        match self.output.format {
            Some(format) => format.print(&variables)?,
            None => output::print(&String::from_iter(variables.iter().map(export)))?,
        }
        if self.watch {
            return folder.keep(client, validity).await;
        }
        match validity {
            Some(validity) => output::note(&format!("The certificate ends at {}. --watch renews it.", validity.end)),
            None if folder.server.tls => output::note("The token ends within a day. --watch renews it."),
            None => {}
        }
        Ok(())
    }

    fn credentials(&self, server: &Server) -> Credentials {
        let file = |name: &str| format!("{}/{name}", self.credentials_dir.trim_end_matches('/'));
        let ca_file = file(CA_FILE);
        if !server.tls {
            Credentials::Plain
        } else if self.client_certificate {
            Credentials::Certificate { ca_file, certificate_file: file("tls.crt"), key_file: file("tls.key") }
        } else {
            let token_file = file("token");
            output::note(&format!(
                "The client needs {ca_file} (see --config-map), a ServiceAccount token for the audience \
                 {TOKEN_AUDIENCE} in {token_file}, and {TOKEN_VARIABLE}=true."
            ));
            Credentials::Token { ca_file, token_file }
        }
    }
}

fn config_map(namespace: &str, name: &str, bootstrap: &Value, server: &Server) -> Value {
    let mut data = json!({"bootstrap.json": format!("{bootstrap:#}\n")});
    if let Some(authority) = &server.authority {
        data[CA_FILE] = authority.as_str().into();
    }
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": namespace, "name": name}, "data": data})
}

fn parameter(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}
