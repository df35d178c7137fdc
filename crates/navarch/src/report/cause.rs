//! The end of `explain`: each cause once, with all the clusters that have it.

use jiff::Timestamp;
use navarch_api::ObjectRef;
use navarch_proxy::cause::{Cause, Finding, Repaired};

use super::describe::age;
use super::length::{KEPT, Length, group_by, more};
use super::{counted, line, some_of};

/// How many lines of a cause's detail are shown. A container's last words are at the end.
const DETAIL_LINES: usize = 6;
const REPAIRS_SHOWN: usize = 3;

/// `unasked` clusters are not well either, and were not read.
pub fn causes(object: &ObjectRef, findings: &[Finding], unasked: usize, length: Length, now: Timestamp) -> String {
    let all = findings.iter().flat_map(|finding| finding.causes.iter().map(|cause| (finding.cluster.as_str(), cause)));
    let groups = group_by(all, |(_, cause)| cause.summary.clone());
    let shown = if length.full { groups.len() } else { groups.len().min(KEPT) };
    let mut text = String::from_iter(groups[..shown].iter().map(|alike| tell(object, alike, length, now)));
    if shown < groups.len() {
        text += &line(2, &more(groups.len() - shown, "causes"));
    }
    let unread = findings.iter().filter_map(|finding| Some((finding.cluster.as_str(), finding.unread.as_deref()?)));
    for alike in group_by(unread, |(_, why)| *why) {
        let clusters = clusters(&Vec::from_iter(alike.iter().map(|(cluster, _)| *cluster)), length);
        text += &line(2, &format!("Not read in {clusters}: {}", alike[0].1));
    }
    if unasked > 0 {
        text += &line(2, &format!("Not read in {unasked} more that are not well; --full reads all"));
    }
    if text.is_empty() { text } else { format!("\n{text}") }
}

pub fn repairs(all: &[Repaired], length: Length) -> String {
    let shown = if length.full { all.len() } else { all.len().min(REPAIRS_SHOWN) };
    let mut text = String::from_iter(all[..shown].iter().map(|it| line(2, &format!("Repaired in {}", it.message))));
    if shown < all.len() {
        text += &line(2, &more(all.len() - shown, "repairs"));
    }
    if text.is_empty() { text } else { format!("\n{text}") }
}

fn tell(object: &ObjectRef, alike: &[(&str, &Cause)], length: Length, now: Timestamp) -> String {
    let (cluster, first) = alike.iter().find(|(_, cause)| !cause.detail.is_empty()).unwrap_or(&alike[0]);
    let names = clusters(&Vec::from_iter(alike.iter().map(|(cluster, _)| *cluster)), length);
    let pods: usize = alike.iter().map(|(_, cause)| cause.pods.len()).sum();
    let mut facts = Vec::from_iter((pods > 0).then(|| counted(pods as i64, "pod")));
    facts.extend(alike.iter().filter_map(|(_, cause)| cause.time).max().map(|time| format!("{} ago", age(time, now))));
    let facts = if facts.is_empty() { String::new() } else { format!(" ({})", facts.join(", ")) };

    let mut text = line(2, &format!("Cause in {names}{facts}:")) + &line(4, &first.summary);
    let detail = Vec::from_iter(first.detail.lines());
    let skipped = if length.full { 0 } else { detail.len().saturating_sub(DETAIL_LINES) };
    text.extend(detail[skipped..].iter().map(|detail| line(6, &detail.replace('\t', "  "))));
    if let (Some(container), Some(pod)) = (&first.container, first.pods.first()) {
        let previous = if first.restarted { " --previous" } else { "" };
        let namespace = &object.namespace;
        text += &line(4, &format!("See: navarch logs {pod} -c {container} -n {namespace} -C {cluster}{previous}"));
    }
    text
}

fn clusters(names: &[&str], length: Length) -> String {
    if length.full { names.join(", ") } else { some_of(names) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_many_clusters_say_is_said_once() {
        let finding = |number: usize| {
            let cause =
                Cause { summary: "Error: \x1b[2J".into(), pods: vec![format!("web-{number}")], ..Cause::default() };
            let (causes, unread) = if number < 8 { (vec![cause], None) } else { (vec![], Some("no answer".into())) };
            Finding { cluster: format!("c{number}"), causes, unread }
        };
        let (findings, object) = (Vec::from_iter((0..10).map(finding)), ObjectRef::of_namespace("shop"));
        let expected = "
  Cause in c0, c1, c2, c3, c4, c5 and 2 more (8 pods):
    Error: \\u{1b}[2J
  Not read in c8, c9: no answer
  Not read in 950 more that are not well; --full reads all
";
        assert_eq!(causes(&object, &findings, 950, Length { full: false }, Timestamp::UNIX_EPOCH), expected);
    }
}
