//! The settings that are accepted and have no effect.

use std::fmt;

use navarch_api::is_default;

use super::{flag_name, images};
use crate::Navarch;
use crate::karmada::{Karmada, Spec};

pub struct Inert {
    pub field: String,
    why: Why,
}

#[derive(Clone, Copy)]
enum Why {
    Replaced,
    NotRun,
    StockImage,
    UnknownFlag,
    NoGates,
    AllControllers,
    EmbeddedCrds,
    AddressInKubeconfig,
    NoLoadBalancer,
    NoClaims,
    OnlyClaimSpec,
}

impl fmt::Display for Inert {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let why = match self.why {
            Why::Replaced => "navarch does this work, with the settings of karmadaControllerManager",
            Why::NotRun => "no such program is run",
            Why::StockImage => "it names Karmada's image, and navarch's is run",
            Why::UnknownFlag => "navarch has no such flag that can be set here",
            Why::NoGates => "navarch has no feature gates",
            Why::AllControllers => "navarch runs all its controllers",
            Why::EmbeddedCrds => "the CRDs are part of navarch",
            Why::AddressInKubeconfig => "the address is the one in the kubeconfig",
            Why::NoLoadBalancer => "the Service is no LoadBalancer",
            Why::NoClaims => "the pods have no resource claims",
            Why::OnlyClaimSpec => "only the claim's spec is used",
        };
        write!(f, "spec.{} ({why})", self.field)
    }
}

pub fn without_effect(karmada: &Karmada, navarch: &Navarch) -> Vec<Inert> {
    let (spec, components) = (&karmada.spec, &karmada.spec.components);
    let manager = &components.karmada_controller_manager;
    let flags = manager.component.extra_args.keys().filter(|flag| !navarch.flags.contains(flag_name(flag)));
    let flags = flags.map(|flag| (format!("components.karmadaControllerManager.extraArgs.{flag}"), Why::UnknownFlag));
    let gates = [("", &spec.feature_gates), ("components.karmadaControllerManager.", &manager.feature_gates)];
    let gates = gates
        .into_iter()
        .flat_map(|(path, gates)| gates.keys().map(move |gate| (format!("{path}featureGates.{gate}"), Why::NoGates)));
    let general = [
        ("crdTarball".to_owned(), !is_default(&spec.crd_tarball), Why::EmbeddedCrds),
        ("hostCluster.apiEndpoint".to_owned(), !spec.host_cluster.api_endpoint.is_empty(), Why::AddressInKubeconfig),
    ];
    let of_components =
        of_components(spec, navarch).map(|(field, is_set, why)| (format!("components.{field}"), is_set, why));
    let set =
        general.into_iter().chain(of_components).filter_map(|(field, is_set, why)| is_set.then_some((field, why)));
    set.chain(flags).chain(gates).map(|(field, why)| Inert { field, why }).collect()
}

/// Each field below `components` that may be without effect, and whether it is.
fn of_components(spec: &Spec, navarch: &Navarch) -> impl Iterator<Item = (&'static str, bool, Why)> {
    let it = &spec.components;
    let (server, manager) = (&it.karmada_api_server, &it.karmada_controller_manager);
    let (ours, etcd) = (&manager.component.workload, it.etcd.local.clone().unwrap_or_default());
    let is_stock = images::navarch(ours, &navarch.image).is_none();
    let has_idle_class = !server.load_balancer_class.is_empty() && server.service_type != "LoadBalancer";
    let has_claim_metadata = etcd.volume_data.get("volumeClaim").is_some_and(|claim| claim["metadata"].is_object());
    let claims = [
        ("etcd.local.resources.claims", &etcd.workload),
        ("karmadaAPIServer.resources.claims", &server.component.workload),
        ("kubeControllerManager.resources.claims", &it.kube_controller_manager.component.workload),
        ("karmadaControllerManager.resources.claims", ours),
    ];
    [
        ("karmadaAggregatedAPIServer", !is_default(&it.karmada_aggregated_api_server), Why::Replaced),
        ("karmadaScheduler", !is_default(&it.karmada_scheduler), Why::Replaced),
        ("karmadaWebhook", !is_default(&it.karmada_webhook), Why::Replaced),
        ("karmadaDescheduler", it.karmada_descheduler.is_some(), Why::NotRun),
        ("karmadaSearch", it.karmada_search.is_some(), Why::NotRun),
        ("karmadaMetricsAdapter", it.karmada_metrics_adapter.is_some(), Why::NotRun),
        ("karmadaControllerManager.imageRepository", is_stock && !ours.image_repository.is_empty(), Why::StockImage),
        ("karmadaControllerManager.imageTag", is_stock && !ours.image_tag.is_empty(), Why::StockImage),
        ("karmadaControllerManager.controllers", manager.controllers.iter().any(|it| it != "*"), Why::AllControllers),
        ("karmadaAPIServer.loadBalancerClass", has_idle_class, Why::NoLoadBalancer),
        ("etcd.local.volumeData.volumeClaim.metadata", has_claim_metadata, Why::OnlyClaimSpec),
    ]
    .into_iter()
    .chain(claims.map(|(field, workload)| (field, !workload.resources.claims.is_empty(), Why::NoClaims)))
}
