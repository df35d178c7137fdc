//! Finds the rollout policy that an object is under, and the release that it belongs to.

use std::cmp::Reverse;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use navarch_api::ObjectRef;
use navarch_api::ending::Sign;
use navarch_api::policy::ResourceSelector;
use navarch_api::rollout::{POLICY, RecordedPolicy, RolloutPolicy, release_ref};
use navarch_api::tracking::HELM_HOOK;

use crate::policy_index::{PolicyIndex, Selecting};
use crate::selector::Subject;
use crate::{Specificity, Template};

/// How long a policy that stages deletions outlasts its own. One prune may delete it just before its objects.
const LINGER: SignedDuration = SignedDuration::from_secs(60);

/// All rollout policies, indexed by what they select. A namespace of `None` means a cluster-wide policy.
#[derive(Clone, Debug, Default)]
pub struct RolloutPolicies(PolicyIndex<RolloutPolicy>);

/// Whether an object has a change that not every cluster has been given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Changing,
    Settled,
}

impl RolloutPolicies {
    /// Adds a policy, and returns the version that it replaces.
    pub fn insert(&mut self, policy: Arc<RolloutPolicy>) -> Option<Arc<RolloutPolicy>> {
        self.0.insert(policy)
    }

    pub fn remove(&mut self, namespace: Option<&str>, name: &str) -> Option<Arc<RolloutPolicy>> {
        self.0.remove(namespace, name)
    }

    pub fn iter(&self) -> impl Iterator<Item = &RolloutPolicy> {
        self.0.iter().map(Arc::as_ref)
    }

    /// The best policy that selects the template. One with a gate comes first, so that no other can stand in for it.
    pub fn select(&self, template: &Template) -> Option<&Arc<RolloutPolicy>> {
        let ranked = self.0.candidates(template).into_iter().filter_map(|it| Some((rank(it, template)?, it)));
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, policy)| policy)
    }

    /// What that policy rolls out when the template changes: its release, or the template itself.
    pub fn subject_of(&self, template: &Template) -> Option<ObjectRef> {
        self.select(template).map(|policy| subject(policy, template))
    }

    /// Of one release's templates, one whose policy comes first. Several policies can name the same release.
    pub(crate) fn leading<'a>(&self, templates: impl Iterator<Item = &'a Template>) -> Option<&'a Template> {
        let ranked = templates.filter_map(|it| Some((self.select(it)?, it)));
        ranked.min_by_key(|(policy, template)| (rank(policy, template), policy.name())).map(|(_, template)| template)
    }

    /// The policy in force, given the one that was. A change that is under way stays under that one's terms if the
    /// policy is deleted or stops selecting the template, unless another with as good a gate takes over.
    pub fn govern(
        &self,
        rolled_out: &ObjectRef,
        template: &Template,
        recorded: Option<&RecordedPolicy>,
        activity: Activity,
        now: Timestamp,
    ) -> Option<RecordedPolicy> {
        let applies =
            |policy: &RolloutPolicy| rank(policy, template).is_some() && subject(policy, template) == *rolled_out;
        let best = self.select(template).filter(|policy| applies(policy)).map(|policy| record(policy));
        let Some(recorded) = recorded else { return best };
        let is_changing = activity == Activity::Changing;
        let holder = self.find(template.namespace.as_deref(), recorded);
        match holder {
            Some(holder) if applies(holder) && (best.is_some() || !is_changing) => return best,
            // The template's own edit has taken it out of the selection, or it is to go into another rollout.
            Some(holder) if holder.spec.resource_selectors == recorded.spec.resource_selectors => {
                return if is_changing { Some(record(holder)) } else { best };
            }
            _ => {}
        }
        let deleted_at = holder.is_none().then(|| recorded.deleted_at.unwrap_or(now.into()));
        let former = RecordedPolicy { deleted_at, ..recorded.clone() };
        match best {
            Some(best) if !is_changing || best.spec.is_gated() || !former.spec.is_gated() => Some(best),
            _ if is_changing => Some(former),
            _ => (former.spec.stage_deletion && Self::expiry(&former).is_some_and(|end| now < end)).then_some(former),
        }
    }

    /// The policy that stages the removal of a deleted object's copies, if any does.
    pub fn govern_deletion(&self, namespace: Option<&str>, recorded: &RecordedPolicy) -> Option<RecordedPolicy> {
        let policy = self.find(namespace, recorded).map_or_else(|| recorded.clone(), |holder| record(holder));
        policy.spec.stage_deletion.then_some(policy)
    }

    /// When a deleted policy stops applying to an object that still exists.
    pub fn expiry(recorded: &RecordedPolicy) -> Option<Timestamp> {
        recorded.deleted_at?.0.checked_add(LINGER).ok()
    }

    fn find(&self, namespace: Option<&str>, recorded: &RecordedPolicy) -> Option<&Arc<RolloutPolicy>> {
        self.0.get(namespace.filter(|_| recorded.kind == POLICY.kind), &recorded.name)
    }
}

impl FromIterator<Arc<RolloutPolicy>> for RolloutPolicies {
    fn from_iter<I: IntoIterator<Item = Arc<RolloutPolicy>>>(all: I) -> Self {
        Self(all.into_iter().collect())
    }
}

impl Selecting for RolloutPolicy {
    fn key(&self) -> (Option<&str>, &str) {
        (self.namespace(), self.name())
    }

    fn selectors(&self) -> &[ResourceSelector] {
        &self.spec.resource_selectors
    }
}

/// Lower is better. `None` if the policy does not select the template.
fn rank(policy: &RolloutPolicy, template: &Template) -> Option<Reverse<(bool, bool, Option<Specificity>)>> {
    let (object, spec) = (Subject::template(template), &policy.spec);
    let specificity = match &spec.release {
        Some(_) if is_test(template) && !spec.stage_first_delivery => return None,
        Some(release) if spec.resource_selectors.is_empty() => {
            let is_in_release = release.group_by_label.is_empty() || release_name(policy, template).is_some();
            (is_in_release && object.is_reached_by(&policy.metadata)).then_some(None)?
        }
        _ => Some(object.matched_by(policy.namespace(), &spec.resource_selectors)?),
    };
    Some(Reverse((spec.is_gated(), policy.namespace().is_some(), specificity)))
}

/// `helm test` makes it to try what is released, and it changes nothing of that.
fn is_test(template: &Template) -> bool {
    let hooks =
        template.annotations.get(HELM_HOOK).filter(|_| Sign::of(&template.gvk.group, &template.gvk.kind).is_some());
    hooks.is_some_and(|hooks| hooks.split(',').all(|hook| hook.trim().starts_with("test")))
}

fn subject(policy: &RolloutPolicy, template: &Template) -> ObjectRef {
    match release_name(policy, template) {
        Some(name) => release_ref(policy.namespace().unwrap_or_default(), name),
        None => ObjectRef::new(template.gvk.clone(), template.namespace.as_deref().unwrap_or_default(), &template.name),
    }
}

fn release_name<'a>(policy: &'a RolloutPolicy, template: &'a Template) -> Option<&'a str> {
    match policy.spec.release.as_ref()?.group_by_label.as_str() {
        "" => Some(policy.name()),
        label => template.labels.get(label).map(String::as_str).filter(|value| !value.is_empty()),
    }
}

fn record(policy: &RolloutPolicy) -> RecordedPolicy {
    let (kind, name) = (policy.kind().to_owned(), policy.name().to_owned());
    RecordedPolicy { kind, name, spec: policy.spec.clone(), deleted_at: None }
}
