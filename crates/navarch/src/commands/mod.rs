//! The subcommands. Each has a file with its `Args` and an `async fn run(args: Args) -> anyhow::Result<()>`.
//!
//! A variant's doc comment is the command's help. [`crate::help`] says under which job `navarch --help` lists it.

mod agent;
mod backup;
mod cluster;
mod completion;
mod crds;
mod dashboard;
mod deinit;
mod describe;
mod doctor;
mod down;
mod drift;
mod events;
mod exec;
mod explain;
mod get;
mod hold;
mod init;
mod interpret;
mod join;
mod keep_hub;
mod logs;
mod maintenance;
mod manifest;
mod mesh;
mod migrate;
mod operator;
mod plan;
mod promote;
mod prune;
mod register;
mod renew_certificates;
mod restore;
mod rollout;
mod rotate;
mod serve;
mod simulate_nodes;
mod status;
mod token;
mod top;
mod unjoin;
mod unregister;
mod up;
mod version;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Start a hub and members on this machine, and leave them running
    Up(up::Args),
    /// Stop the fleet that `up` started
    Down(down::Args),
    #[command(hide = true)]
    SimulateNodes(simulate_nodes::Args),
    #[command(hide = true)]
    RenewCertificates(renew_certificates::Args),
    /// Install a hub as pods in a cluster, or upgrade or change one
    Init(Box<init::Args>),
    /// Remove the hub that `init` installed, and keep its data
    Deinit(deinit::Args),
    /// Save a hub's data, keys and settings in one encrypted file
    Backup(backup::Args),
    /// Bring a hub back from a backup
    Restore(Box<restore::Args>),
    /// Replace a hub's encryption key or its certificate authority, while it serves
    Rotate(rotate::Args),
    #[command(hide = true)]
    KeepHub(keep_hub::Args),
    /// Take over a running Karmada hub in place, or give it back
    Migrate(migrate::Args),
    /// Run a hub for each Karmada object of a cluster
    Operator(operator::Args),
    /// Run controllers and their HTTPS server, in the foreground
    Serve(Box<serve::Args>),
    /// Show clusters and workloads at a glance, problems first
    Status(status::Args),
    /// Watch the fleet in a browser, live and read-only
    Dashboard(dashboard::Args),
    /// Check a hub and its members, and say how to fix what is wrong
    Doctor(doctor::Args),
    /// Show where files would send each workload and why, or what they would change on a hub
    Plan(plan::Args),
    /// Show why an object on the hub is where it is, and what holds it up
    Explain(explain::Args),
    /// List the copies that differ from their manifests, and who has changed them
    Drift(drift::Args),
    /// Keep the hub from changing an object's copy in a cluster for a while, to protect an edit there
    Hold(hold::Args),
    /// Print the manifest that the hub sends to one cluster for an object
    Manifest(manifest::Args),
    /// Show objects of any kind across the members
    Get(get::Args),
    /// Show objects in detail, with their Events, across the members
    Describe(describe::Args),
    /// List the Events of the hub and the members, oldest first
    Events(events::Args),
    /// Show the CPU and memory that pods or nodes use, across the members
    Top(top::Args),
    /// Print or follow the logs of a pod or workload, in every member
    Logs(logs::Args),
    /// Run a command in a container of one member
    Exec(exec::Args),
    /// Have the hub take over an object that runs in a member, without restarting it
    Promote(promote::Args),
    /// Follow, approve, pause, resume or abort a staged rollout
    Rollout(rollout::Args),
    /// Add a cluster to the fleet
    Join(join::Args),
    /// Remove a cluster from the fleet, and what the hub delivered to it, but for data
    Unjoin(unjoin::Args),
    /// Manage the tokens with which clusters register themselves
    Token(token::Args),
    /// Add the current cluster to a fleet whose hub cannot reach it, or must hold no credential of it
    Register(register::Args),
    /// Remove a registered cluster from the fleet, with its agent and what that delivered, but for data
    Unregister(unregister::Args),
    /// Apply a registered cluster's Works and report on them, in the foreground
    Agent(agent::Args),
    /// Connect gRPC clients to the service mesh, and see its services
    Mesh(mesh::Args),
    /// Create, list, back up and delete hosted control planes
    Cluster(cluster::Args),
    /// Keep new workloads out of a cluster
    #[command(after_help = "Example:\n  navarch cordon eu-1")]
    Cordon(maintenance::Args),
    /// Move everything out of a cluster, new copies first, and show the progress
    #[command(after_help = "Examples:\n  navarch drain eu-1 --dry-run\n  navarch drain eu-1 --timeout 30m")]
    Drain(maintenance::DrainArgs),
    /// Open a cordoned or drained cluster again
    #[command(after_help = "Example:\n  navarch uncordon eu-1")]
    Uncordon(maintenance::Args),
    /// List what the hub has released or holds back in a cluster, and remove it
    Prune(prune::Args),
    /// Show what a kind's rules answer for an object, or check Lua scripts
    Interpret(interpret::Args),
    /// Print the CustomResourceDefinitions that navarch installs
    Crds(crds::Args),
    /// Print a script with which your shell completes navarch's commands
    Completion(completion::Args),
    /// Print navarch's version
    Version(version::Args),
}

impl Command {
    /// An agent mostly waits for two API servers. More threads would cost it time and memory, and gain nothing.
    pub fn is_light(&self) -> bool {
        matches!(self, Self::Agent(_))
    }

    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Up(args) => up::run(args).await,
            Self::Down(args) => down::run(args).await,
            Self::SimulateNodes(args) => simulate_nodes::run(args).await,
            Self::RenewCertificates(args) => renew_certificates::run(args).await,
            Self::Init(args) => init::run(*args).await,
            Self::Deinit(args) => deinit::run(args).await,
            Self::Backup(args) => backup::run(args).await,
            Self::Restore(args) => restore::run(*args).await,
            Self::Rotate(args) => rotate::run(args).await,
            Self::KeepHub(args) => keep_hub::run(args).await,
            Self::Migrate(args) => migrate::run(args).await,
            Self::Operator(args) => operator::run(args).await,
            Self::Serve(args) => serve::run(*args).await,
            Self::Status(args) => status::run(args).await,
            Self::Dashboard(args) => dashboard::run(args).await,
            Self::Doctor(args) => doctor::run(args).await,
            Self::Plan(args) => plan::run(args).await,
            Self::Explain(args) => explain::run(args).await,
            Self::Drift(args) => drift::run(args).await,
            Self::Hold(args) => hold::run(args).await,
            Self::Manifest(args) => manifest::run(args).await,
            Self::Get(args) => get::run(args).await,
            Self::Describe(args) => describe::run(args).await,
            Self::Events(args) => events::run(args).await,
            Self::Top(args) => top::run(args).await,
            Self::Logs(args) => logs::run(args).await,
            Self::Exec(args) => exec::run(args).await,
            Self::Promote(args) => promote::run(args).await,
            Self::Rollout(args) => rollout::run(args).await,
            Self::Join(args) => join::run(args).await,
            Self::Unjoin(args) => unjoin::run(args).await,
            Self::Token(args) => token::run(args).await,
            Self::Register(args) => register::run(args).await,
            Self::Unregister(args) => unregister::run(args).await,
            Self::Agent(args) => agent::run(args).await,
            Self::Mesh(args) => mesh::run(args).await,
            Self::Cluster(args) => cluster::run(args).await,
            Self::Cordon(args) => maintenance::cordon(args).await,
            Self::Drain(args) => maintenance::drain(args).await,
            Self::Uncordon(args) => maintenance::uncordon(args).await,
            Self::Prune(args) => prune::run(args).await,
            Self::Interpret(args) => interpret::run(args).await,
            Self::Crds(args) => crds::run(args).await,
            Self::Completion(args) => completion::run(args).await,
            Self::Version(args) => version::run(args).await,
        }
    }
}
