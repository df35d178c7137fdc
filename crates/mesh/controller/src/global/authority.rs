//! The hub as the authority of each Mesh: it answers the zones' requests with grants.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use navarch_api::names;
use navarch_runtime::{Cache, Client, Controller, Health, Key, Next, Queue, Recorder, Scope, drive};

use crate::certificates::Mesh;
use crate::certificates::events::RootEvents;
use crate::certificates::grant::{Applicant, Grant};
use crate::certificates::root::Roots;
use crate::kinds::{Kind, SUMMARIES};
use crate::summary::{self, GRANTS, REQUESTS, Stored, Summary};

/// One summary has a zone's grants of all Meshes, so they are decided together.
const ALL: &str = "all Meshes";
/// The Secrets of roots are not watched.
pub const ROOT_RECHECK: Duration = Duration::from_secs(30);

struct Authority {
    client: Client,
    roots: Roots,
    events: RootEvents,
    meshes: Cache<Mesh>,
    requests: Cache<Stored>,
    grants: Cache<Stored>,
}

pub async fn run(client: &Client, roots: &Roots, health: &Health) -> Infallible {
    let (events, writer) = Recorder::new(client.clone());
    let authority = Arc::new(Authority {
        client: client.clone(),
        roots: roots.clone(),
        events: RootEvents::new(events),
        meshes: Cache::new(Kind::Mesh.resource()),
        requests: Cache::new(SUMMARIES),
        grants: Cache::new(SUMMARIES),
    });
    let queue = Arc::new(Queue::default());
    follow(&authority.meshes, &queue);
    follow(&authority.requests, &queue);
    follow(&authority.grants, &queue);
    let work = async {
        tokio::join!(authority.meshes.synced(), authority.requests.synced(), authority.grants.synced());
        let reconcile =
            drive(Controller::named("mesh-authority"), health, &queue, 1, |_| authority.clone().reconcile());
        tokio::join!(reconcile, writer).0
    };
    let named = |name: &str| Scope::all().fields(format!("metadata.name={name}"));
    let scopes = (Scope::all(), named(REQUESTS), named(GRANTS));
    tokio::select! {
        never = authority.meshes.run(client, &scopes.0) => never,
        never = authority.requests.run(client, &scopes.1) => never,
        never = authority.grants.run(client, &scopes.2) => never,
        never = work => never,
    }
}

fn follow<T: Send + Sync + 'static>(cache: &Cache<T>, queue: &Arc<Queue<&'static str>>) {
    let queue = queue.clone();
    cache.subscribe(move |_, _, _| queue.add(ALL));
}

impl Authority {
    async fn reconcile(self: Arc<Self>) -> anyhow::Result<Next> {
        let (requests, grants) = (self.requests.values(), self.grants.values());
        let (requests, grants) = (by_zone(&requests), by_zone(&grants));
        let mut wanted = BTreeMap::<&str, Vec<Grant>>::new();
        for zone in requests.keys().chain(grants.keys()) {
            wanted.insert(*zone, Vec::new());
        }
        let mut next = Next::Done;
        for mesh in self.meshes.values() {
            let Some(backend) = &mesh.backend else { continue };
            let zones = applicants(&mesh.name, &requests, &grants);
            let granted = self.roots.grants(&self.client, &self.events, &mesh, &zones).await;
            for (zone, grant) in zones.iter().zip(granted) {
                wanted.entry(zone.zone).or_default().extend(grant);
            }
            let longest = if let Next::After(time) = next { time } else { ROOT_RECHECK };
            next = Next::After(longest.min(backend.spread_time()));
        }
        let mut outcome = Ok(next);
        for (zone, grants) in wanted {
            let key = Key::new(names::execution_namespace(zone), GRANTS);
            let summary = (!grants.is_empty()).then(|| Summary { grants, ..Summary::default() });
            // One zone's failure does not hold up the others' grants.
            if let Err(error) = summary::store(&self.client, &self.grants, &key, summary.as_ref()).await {
                outcome = Err(error);
            }
        }
        outcome
    }
}

type ByZone<'a> = BTreeMap<&'a str, &'a Summary>;

/// The namespace of a summary names its zone.
fn by_zone(stored: &[Arc<Stored>]) -> ByZone<'_> {
    stored.iter().filter_map(|it| names::cluster_of_namespace(&it.key.namespace).zip(it.summary.as_ref())).collect()
}

fn applicants<'a>(mesh: &str, requests: &ByZone<'a>, grants: &ByZone<'a>) -> Vec<Applicant<'a>> {
    let mut applicants = Vec::new();
    for (&zone, &summary) in requests {
        let grant = grants.get(zone).copied().and_then(|it| it.grants.iter().find(|grant| grant.mesh == mesh));
        let request = summary.requests.iter().find(|request| request.mesh == mesh);
        applicants.extend(request.map(|request| Applicant { zone, request, grant }));
    }
    applicants
}
