//! What can go wrong, and in which round it does.

use fastrand::Rng;
use navarch_api::keys::{annotation::SHARE_WORKS, namespace::SYSTEM};
use navarch_api::names;
use serde_json::json;

use super::model::Model;
use super::oracle::{Oracle, Place};
use super::proxy::Weather;
use super::rig::Rig;
use crate::harness::eventually;

const FAULTS_PER_ROUND: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    KillNavarch,
    KillAgent,
    KillHubApiServer,
    KillHubEtcd,
    FreezeMember,
    KillMember,
    /// The history of that etcd is discarded while nobody follows it.
    Compact(Side),
    /// That etcd goes back to the start of the round.
    Restore(Side),
    /// Half of the watches fall behind, and so disagree with the others.
    StallWatches(Side),
    Answer(Side, Weather),
    EditCopy,
    UnlabelCopy,
    DeleteCopy,
    DeleteWork,
    DeleteBinding,
    /// Those of the namespace that holds everything.
    DeleteNamespaceWorks,
    /// A NoExecute taint moves to another member, or goes.
    Taint,
    /// The hub begins to share all Works, or to share none.
    FlipSharing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Hub,
    Members,
}

pub const DECK: [Fault; 32] = [
    Fault::KillNavarch,
    Fault::KillNavarch,
    Fault::KillAgent,
    Fault::KillHubApiServer,
    Fault::KillHubEtcd,
    Fault::FreezeMember,
    Fault::FreezeMember,
    Fault::KillMember,
    Fault::Compact(Side::Hub),
    Fault::Compact(Side::Members),
    Fault::Restore(Side::Hub),
    Fault::Restore(Side::Members),
    Fault::StallWatches(Side::Hub),
    Fault::StallWatches(Side::Members),
    Fault::Answer(Side::Hub, Weather::TooManyRequests),
    Fault::Answer(Side::Hub, Weather::InternalErrors),
    Fault::Answer(Side::Hub, Weather::LostAnswers),
    Fault::Answer(Side::Hub, Weather::LateWrites),
    Fault::Answer(Side::Members, Weather::TooManyRequests),
    Fault::Answer(Side::Members, Weather::InternalErrors),
    Fault::Answer(Side::Members, Weather::LostAnswers),
    Fault::Answer(Side::Members, Weather::LateWrites),
    Fault::EditCopy,
    Fault::UnlabelCopy,
    Fault::DeleteCopy,
    Fault::DeleteWork,
    Fault::DeleteBinding,
    Fault::DeleteNamespaceWorks,
    Fault::Taint,
    Fault::Taint,
    Fault::FlipSharing,
    Fault::FlipSharing,
];

/// Rounds with at least `count` faults, from whole decks. In the second half navarch is spared, so that one process
/// lives long enough to show whether its memory grows.
pub fn deal(count: usize, random: &mut Rng) -> Vec<Vec<Fault>> {
    let (mut rounds, mut dealt) = (Vec::new(), 0);
    while dealt < count {
        let mut deck = DECK.to_vec();
        deck.retain(|fault| *fault != Fault::KillNavarch || dealt < count / 2);
        random.shuffle(&mut deck);
        rounds.extend(deck.chunks(FAULTS_PER_ROUND).map(<[Fault]>::to_vec));
        dealt += deck.len();
    }
    rounds
}

impl Fault {
    /// The fault lasts until [`Rig::recover`], or until a later step needs what it took away.
    pub fn strike(self, random: &mut Rng, rig: &mut Rig, model: &mut Model, oracle: &Oracle) {
        // Drawn whatever the fault, so that the script does not depend on what it finds.
        let (member, mut random) = (random.usize(..rig.members.len()), random.fork());
        match self {
            Self::KillNavarch => rig.navarch.kill(),
            Self::KillAgent => rig.agent.process.kill(),
            Self::KillHubApiServer => rig.hub.server.kill(),
            Self::KillHubEtcd => rig.hub_etcd.process.kill(),
            Self::FreezeMember => rig.members[member].server.freeze(),
            Self::KillMember => rig.members[member].server.kill(),
            Self::Compact(side) => {
                rig.proxies(side).for_each(|proxy| proxy.stall(u64::MAX));
                rig.side(side).0.compact();
            }
            Self::Restore(side) => {
                rig.restore(side);
                if side == Side::Hub {
                    model.restore();
                }
            }
            Self::StallWatches(side) => rig.proxies(side).for_each(|proxy| proxy.stall(random.u64(..))),
            Self::Answer(side, weather) => rig.proxies(side).for_each(|proxy| proxy.add(weather)),
            Self::EditCopy | Self::UnlabelCopy | Self::DeleteCopy => self.tamper(&mut random, rig, oracle),
            Self::DeleteWork | Self::DeleteBinding => self.delete_record(&mut random, rig, model),
            Self::DeleteNamespaceWorks => {
                let namespace = rig.hub.api.namespace.clone();
                delete_works(rig, &names::work_name("Namespace", "", &namespace));
            }
            Self::Taint => model.move_taint(&mut random, rig),
            Self::FlipSharing => {
                let hub = rig.ready_hub();
                let system = eventually("the setting", || hub.get("namespace", SYSTEM));
                let other = if system["metadata"]["annotations"][SHARE_WORKS] == "always" { "never" } else { "always" };
                eventually("the setting's change", || hub.try_share_works(other));
            }
        }
    }

    /// Picks among the last round's copies that are still there.
    fn tamper(self, random: &mut Rng, rig: &mut Rig, oracle: &Oracle) {
        let mut places = oracle.places();
        places.retain(|place| self == Self::UnlabelCopy || !place.holds_data());
        random.shuffle(&mut places);
        places.sort_by_key(|place| !rig.members[place.member].server.is_running());
        for Place { member, kind, name } in places {
            let api = rig.members[member].revived();
            let patch = match (self, kind.as_str()) {
                (Self::DeleteCopy, _) if api.get(&kind, &name).is_ok() && api.try_delete(&kind, &name).is_ok() => {
                    return;
                }
                (Self::DeleteCopy, _) => continue,
                (Self::UnlabelCopy, _) => {
                    json!({"metadata": {"labels": {"karmada.io/managed": null, "work.karmada.io/permanent-id": null}}})
                }
                (_, "Deployment") => json!({"spec": {"replicas": 99}}),
                (_, "ConfigMap") => json!({"data": {"revision": "tampered"}}),
                _ => json!({"rules": []}),
            };
            if api.try_patch(&kind, &name, patch).is_ok() {
                return;
            }
        }
    }

    /// Only what a policy claims is made anew.
    fn delete_record(self, random: &mut Rng, rig: &mut Rig, model: &mut Model) {
        let Some((kind, name)) = model.touch_claimed(random) else { return };
        let hub = rig.ready_hub();
        let is_namespaced = eventually("the kind", || hub.resource(&kind)).namespaced;
        if self == Self::DeleteBinding {
            let bindings = if is_namespaced { "resourcebinding" } else { "clusterresourcebinding" };
            eventually("the binding's deletion", || hub.try_delete(bindings, &names::binding_name(&kind, &name)));
        } else {
            delete_works(rig, &names::work_name(&kind, if is_namespaced { &hub.namespace } else { "" }, &name));
        }
    }
}

fn delete_works(rig: &mut Rig, name: &str) {
    let hub = rig.ready_hub();
    for member in &rig.members {
        // An edit of a SharedWork needs navarch's admission.
        if hub.try_delete_work(&member.api.name, name).is_err() {
            rig.navarch.revive();
            eventually("the Work's deletion", || hub.try_delete_work(&member.api.name, name));
        }
    }
}
