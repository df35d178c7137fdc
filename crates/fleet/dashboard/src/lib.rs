//! A read-only, live view of a hub, served to a browser on loopback.
//!
//! `hub` keeps watch caches of whatever the user may read. [`views`] turns one [`Reading`] of them into a page's worth
//! of JSON, and the scripts in `assets` draw that. Nothing here writes to a cluster.
//!
//! An answer is made of chosen fields, never of whole objects.

mod access;
mod api;
mod assets;
mod causes;
mod feed;
mod guard;
mod heartbeat;
mod hub;
mod reading;
mod server;
mod team;
pub mod views;
mod workload_state;

use std::convert::Infallible;
use std::sync::Arc;

use navarch_planner::Skips;
use navarch_runtime::Client;
use tokio::net::TcpListener;

use self::guard::Guard;
use self::hub::Hub;
pub use self::reading::Reading;

pub struct Options {
    pub hub: Client,
    /// What to call the hub on the page.
    pub name: String,
    /// The cluster that hosts control planes, if that is not the hub.
    pub host: Option<Client>,
    /// The only namespace to show. Without one, a user who may not see them all sees that of the client's context.
    pub namespace: Option<String>,
    pub skips: Skips,
}

pub struct Dashboard {
    hub: Arc<Hub>,
    guard: Guard,
}

impl Dashboard {
    /// Fails unless the cluster answers, and is a hub.
    pub async fn connect(options: Options) -> Result<Self, navarch_inspect::Error> {
        let discovery = navarch_inspect::discover(&options.hub).await?;
        let team = team::Team::find(&options.hub, options.namespace.as_deref()).await;
        Ok(Self { hub: Arc::new(Hub::new(options, discovery, team)), guard: Guard::new() })
    }

    /// The path of the first page. Whoever knows it sees what the user sees.
    pub fn path(&self) -> String {
        self.guard.root()
    }

    /// A path that leads to [`path`](Self::path) once. It suits a command line, which other users can read.
    pub fn invitation(&self) -> String {
        self.guard.invite()
    }

    /// Watches and answers until the future is dropped.
    pub async fn serve(self, listener: TcpListener) -> Infallible {
        tokio::select! {
            never = self.hub.run() => never,
            never = server::run(listener, self.guard, self.hub.clone()) => never,
        }
    }
}
