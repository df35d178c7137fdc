//! Runs the controllers' own steps on what a promotion would create, and refuses one that would change what runs.

use anyhow::{bail, ensure};
use jiff::Timestamp;
use navarch_api::mask::Secrets;
use navarch_inspect::{Options, Plan, Story, Validation};
use serde_json::{Value, json};

use super::{Promotion, Request, Role, Step, template};

pub async fn check(promotion: &mut Promotion, request: &Request) -> anyhow::Result<()> {
    let new = Vec::from_iter(promotion.steps.iter().filter(|step| !step.exists).map(|step| &step.object));
    let list = json!({"apiVersion": "v1", "kind": "List", "items": new}).to_string();
    let input = navarch_manifests::parse(&request.cluster, list.as_bytes())?.into_objects()?;
    let options = Options {
        secrets: Secrets::Masked,
        namespace: None,
        default_namespace: request.key.namespace.clone(),
        validation: Validation::Off,
        without: Vec::new(),
        skips: request.skips.clone(),
        now: Timestamp::now(),
    };
    let plan = navarch_inspect::plan_live(&promotion.hub, input, None, &options).await?;
    let Promotion { steps, warnings, is_claimed, .. } = promotion;
    let own_policy = steps.iter().find(|step| step.role == Role::Policy);
    let own_policy = own_policy.map(|step| (step.resource.kind.to_string(), step.key().name));
    for step in steps.iter_mut().filter(|step| step.role != Role::Policy) {
        // A plan tells only of what would change.
        let Some(story) = story_of(&plan, step) else {
            *is_claimed &= step.role != Role::Template || own_policy.is_some();
            continue;
        };
        let others = story.clusters.iter().map(|copy| copy.name.as_str()).filter(|name| *name != request.cluster);
        let others = Vec::from_iter(others).join(", ");
        if !step.exists && !others.is_empty() {
            warnings.push(format!("the hub will also send {} to {others}", story.id));
        }
        if step.role == Role::Template {
            check_claim(story, own_policy.as_ref(), &request.cluster)?;
            *is_claimed = story.cluster(&request.cluster).is_some();
        }
        if step.awaited.is_some() {
            check_copy(story, step, &request.cluster)?;
        }
        // A dependency that has a policy of its own is adopted only if that says so.
        if step.role == Role::Dependency && (story.policy.is_some() || story.cluster(&request.cluster).is_none()) {
            step.awaited = None;
        }
    }
    for warning in plan.warnings {
        warnings.extend((!warnings.contains(&warning)).then_some(warning));
    }
    Ok(())
}

fn story_of<'a>(plan: &'a Plan, step: &Step) -> Option<&'a Story> {
    let key = step.key();
    plan.stories().find(|Story { id, .. }| {
        (&*id.group, &*id.kind, &id.namespace, &id.name)
            == (&*step.resource.group, &*step.resource.kind, &key.namespace, &key.name)
    })
}

/// `own` is the kind and name of the policy that the promotion creates.
fn check_claim(story: &Story, own: Option<&(String, String)>, cluster: &str) -> anyhow::Result<()> {
    let Some(policy) = &story.policy else { return Ok(()) };
    ensure!(
        own.is_none_or(|(kind, name)| policy.kind == kind.as_str() && policy.name == *name),
        "{policy} would claim it, since {}; to let that policy place it, pass --auto-create-policy=false",
        story.claim
    );
    if story.cluster(cluster).is_none() {
        let left_out = story.left_out.iter().find(|it| it.name == cluster).map(|it| &it.why);
        bail!("{policy} would not place it in {cluster}: {}", left_out.or(story.why.as_ref()).unwrap_or(&story.claim));
    }
    Ok(())
}

fn check_copy(story: &Story, step: &Step, cluster: &str) -> anyhow::Result<()> {
    let (id, Some(copy)) = (&story.id, story.cluster(cluster)) else { return Ok(()) };
    if let Some(why) = &copy.blocked {
        bail!("{id} would not be delivered to {cluster}: {why}");
    }
    for applied in &copy.overrides {
        if let Some(fields) = template::some_of(applied.fields.iter().map(|field| field.path.as_str())) {
            bail!("{} would change {fields} of {id} in {cluster}; exempt it there first", applied.rule);
        }
    }
    if let Some(all) = story.replicas {
        ensure!(copy.replicas == all, "its policy would leave {cluster} {} of its {all} replicas", copy.replicas);
    }
    // The hub's own defaults and admission have had their say in the manifest.
    let pods = |object: &Value| json!({"spec": {"template": object["spec"]["template"]}});
    if let Some(fields) = copy.manifest.as_ref().and_then(|it| template::differences(&pods(&step.object), &pods(it))) {
        bail!("the hub would change {fields} of {id}, and so replace its pods; set that in {cluster} first");
    }
    Ok(())
}
