//! The next step towards replacing an etcd member that has lost its data: remove it, add a new one, and let that in.
//!
//! Each step follows from what can be observed, so the work may be interrupted anywhere. The members change only while
//! a majority serves, and every other pod is known to have no data.

use navarch_controlplane::pods::{Gate, Seat};
use navarch_etcd::Member;

pub enum Health {
    /// It answered with a quorum, and knows of these members.
    Serving(Vec<Member>),
    /// It did not answer, and its pod was stopped by the closed gate.
    Empty,
    /// Why it did not answer.
    Unknown(String),
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Done,
    Wait(String),
    SetGate(Gate),
    Remove { name: String, id: u64 },
    Add { name: String, peer_url: String },
}

pub fn plan(seats: &[(Seat, Health)], gate: &Gate) -> Step {
    let (mut views, mut empty, mut silent) = (Vec::new(), Vec::new(), Vec::new());
    for (seat, health) in seats {
        match health {
            Health::Serving(members) => views.push(members),
            Health::Empty => empty.push(seat),
            Health::Unknown(cause) => silent.push(format!("{} does not answer: {cause}", seat.name)),
        }
    }
    if views.len() * 2 <= seats.len() {
        let causes = empty.iter().map(|seat| format!("{} has no data", seat.name)).chain(silent);
        return Step::Wait(format!("no majority serves; {}", Vec::from_iter(causes).join("; ")));
    }
    let members = views[0];
    if views.iter().any(|view| *view != members) {
        return Step::Wait("the members disagree about who is a member".into());
    }
    let wanted = gate_for(seats, members);
    if wanted != *gate {
        return Step::SetGate(wanted);
    }
    if empty.is_empty() && wanted == Gate::Closed {
        return Step::Done;
    }
    if let Some(joining) = members.iter().find(|member| !member.has_joined) {
        return Step::Wait(format!("{} has yet to join", joining.peer_urls.join(",")));
    }
    if !silent.is_empty() {
        return Step::Wait(silent.join("; "));
    }
    if let Some(foreign) = members.iter().find(|member| seat_of(seats, member).is_none()) {
        return Step::Wait(format!("the member at {} is not one of the hub's", foreign.peer_urls.join(",")));
    }
    // All removals come first, since etcd adds no member while another is away.
    for seat in &empty {
        if let Some(member) = members.iter().find(|member| member.peer_urls.contains(&seat.peer_url)) {
            return Step::Remove { name: seat.name.clone(), id: member.id };
        }
    }
    empty.first().map_or(Step::Done, |seat| Step::Add { name: seat.name.clone(), peer_url: seat.peer_url.clone() })
}

/// Open for the members that have yet to join, and no others. etcd compares the list's URLs with the cluster's, and
/// starts only if it finds its own name, so the others are listed under their ids.
fn gate_for(seats: &[(Seat, Health)], members: &[Member]) -> Gate {
    if members.iter().all(|member| member.has_joined) {
        return Gate::Closed;
    }
    let mut entries = Vec::new();
    for member in members {
        let name = match seat_of(seats, member) {
            Some(seat) if !member.has_joined => seat.name.clone(),
            _ => format!("{:x}", member.id),
        };
        entries.extend(member.peer_urls.iter().map(|url| format!("{name}={url}")));
    }
    Gate::Join(entries.join(","))
}

fn seat_of<'a>(seats: &'a [(Seat, Health)], member: &Member) -> Option<&'a Seat> {
    seats.iter().map(|(seat, _)| seat).find(|seat| member.peer_urls.contains(&seat.peer_url))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `health`, each seat is `S`erving, `E`mpty or `?`, or serves with a `D`ifferent view. `members` are the
    /// numbers of seats, with a `+` for one that has yet to join.
    #[track_caller]
    fn check(health: &str, members: &str, gate: Gate, expected: &str) {
        let member = |word: &str| {
            let id = word.trim_end_matches('+').parse().unwrap();
            Member { id, peer_urls: vec![format!("u{id}")], client_urls: Vec::new(), has_joined: !word.ends_with('+') }
        };
        let members = Vec::from_iter(members.split(' ').map(member));
        let seats = health.chars().enumerate().map(|(number, health)| {
            let seat = Seat { name: format!("etcd-{number}"), endpoint: String::new(), peer_url: format!("u{number}") };
            let health = match health {
                'S' => Health::Serving(members.clone()),
                'D' => Health::Serving(members[1..].to_vec()),
                'E' => Health::Empty,
                _ => Health::Unknown("refused".into()),
            };
            (seat, health)
        });
        let step = format!("{:?}", plan(&Vec::from_iter(seats), &gate));
        assert!(step.starts_with(expected), "{step}");
    }

    #[test]
    fn the_gate_closes_once_the_cluster_is_founded() {
        let founding = || Gate::Bootstrap("all".into());
        check("???", "0 1 2", founding(), "Wait");
        check("S", "0", founding(), "SetGate(Closed)");
        check("SSS", "0 1 2", founding(), "SetGate(Closed)");
        check("SS?", "0 1 2+", founding(), r#"SetGate(Join("0=u0,1=u1,etcd-2=u2"))"#);
    }

    #[test]
    fn a_member_without_data_is_removed_added_and_let_in() {
        let open = || Gate::Join("0=u0,etcd-1=u1,2=u2".into());
        check("SES", "0 1 2", Gate::Closed, r#"Remove { name: "etcd-1", id: 1 }"#);
        check("SES", "0 2", Gate::Closed, r#"Add { name: "etcd-1""#);
        check("SES", "0 1+ 2", Gate::Closed, &format!("SetGate({:?})", open()));
        check("SES", "0 1+ 2", open(), r#"Wait("u1 has yet to join")"#);
        check("SES", "0 1 2", open(), "SetGate(Closed)");
        check("SSS", "0 1 2", Gate::Closed, "Done");
    }

    #[test]
    fn two_of_five_are_both_removed_and_then_added_one_by_one() {
        check("SESES", "0 2 3 4", Gate::Closed, r#"Remove { name: "etcd-3""#);
        check("SESES", "0 2 4", Gate::Closed, r#"Add { name: "etcd-1""#);
        check("SESES", "0 1+ 2 4", Gate::Join("0=u0,etcd-1=u1,2=u2,4=u4".into()), "Wait");
        check("SSSES", "0 1 2 4", Gate::Closed, r#"Add { name: "etcd-3""#);
    }

    #[test]
    fn doubt_changes_no_member() {
        check("S?S", "0 1 2", Gate::Closed, "Done");
        check("E", "0", Gate::Closed, r#"Wait("no majority"#);
        check("SE", "0 1", Gate::Closed, r#"Wait("no majority"#);
        check("SEE", "0 1 2", Gate::Closed, r#"Wait("no majority"#);
        check("SE?", "0 1 2", Gate::Closed, r#"Wait("no majority"#);
        check("SSSE?", "0 1 2 3 4", Gate::Closed, r#"Wait("etcd-4 does not answer"#);
        check("SED", "0 1 2", Gate::Closed, r#"Wait("the members disagree"#);
        check("SES", "0 1 2 9", Gate::Closed, r#"Wait("the member at u9"#);
    }
}
