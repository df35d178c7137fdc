//! The kinds of `dubbo.io/v1alpha1`: where each is served, whether it belongs to a Mesh, and where it may be written.

use navarch_api::OwnerReference;
use navarch_runtime::Resource;

pub const GROUP: &str = "dubbo.io";
pub const VERSION: &str = "v1alpha1";

/// navarch's own kind, in which a zone tells the others of its endpoints.
pub const SUMMARIES: Resource = Resource::namespaced("mesh.navarch.io", VERSION, "ZoneSummary", "zonesummaries");

/// Dubbo's later kind. It is written on the hub, in the namespace whose servers it protects.
pub const AUTHORIZATION_POLICIES: Resource =
    Resource::namespaced("security.dubbo.apache.org", "v1alpha3", "AuthorizationPolicy", "authorizationpolicies");

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Mesh,
    Dataplane,
    DataplaneInsight,
    ZoneIngress,
    ZoneEgress,
    ZoneIngressInsight,
    Mapping,
    MetaData,
    ConditionRoute,
    TagRoute,
    DynamicConfig,
    Zone,
    ZoneInsight,
    MeshInsight,
    Secret,
    DataSource,
}

/// The two sides of a fleet: the hub is global, and any other cluster is a zone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Global,
    Zone,
}

impl Side {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Global => "global",
            Self::Zone => "zone",
        }
    }
}

impl Kind {
    /// What a Mesh owns, and the hub delivers along with it.
    pub const POLICIES: [Self; 5] =
        [Self::ConditionRoute, Self::TagRoute, Self::DynamicConfig, Self::Mapping, Self::MetaData];

    const OTHERS: [Self; 11] = [
        Self::Mesh,
        Self::Dataplane,
        Self::DataplaneInsight,
        Self::ZoneIngress,
        Self::ZoneEgress,
        Self::ZoneIngressInsight,
        Self::Zone,
        Self::ZoneInsight,
        Self::MeshInsight,
        Self::Secret,
        Self::DataSource,
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::POLICIES.into_iter().chain(Self::OTHERS).find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        self.names().0
    }

    pub fn plural(self) -> &'static str {
        self.names().1
    }

    pub fn resource(self) -> Resource {
        let namespaced = self.written_on() == Some(Side::Zone);
        Resource { namespaced, ..Resource::cluster(GROUP, VERSION, self.name(), self.plural()) }
    }

    /// A reference to an owner of this kind, which does not control what it owns.
    pub fn reference(self, name: &str, uid: &str) -> OwnerReference {
        let (api_version, kind) = (self.resource().api_version(), self.name().to_owned());
        OwnerReference { api_version, kind, name: name.to_owned(), uid: uid.to_owned(), ..OwnerReference::default() }
    }

    pub fn is_in_a_mesh(self) -> bool {
        Self::POLICIES.contains(&self) || matches!(self, Self::Dataplane | Self::DataplaneInsight)
    }

    /// `None` for a kind that may be written anywhere.
    pub fn written_on(self) -> Option<Side> {
        match self {
            Self::Mesh | Self::Mapping | Self::MetaData => Some(Side::Global),
            Self::ConditionRoute | Self::TagRoute | Self::DynamicConfig => Some(Side::Global),
            Self::Dataplane | Self::DataplaneInsight => Some(Side::Zone),
            Self::ZoneIngress | Self::ZoneEgress | Self::ZoneIngressInsight => Some(Side::Zone),
            Self::Zone | Self::ZoneInsight | Self::MeshInsight | Self::Secret | Self::DataSource => None,
        }
    }

    /// The field that holds the kind's content.
    pub fn payload(self) -> &'static str {
        if self == Self::DataplaneInsight { "status" } else { "spec" }
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Mesh => ("Mesh", "meshes"),
            Self::Dataplane => ("Dataplane", "dataplanes"),
            Self::DataplaneInsight => ("DataplaneInsight", "dataplaneinsights"),
            Self::ZoneIngress => ("ZoneIngress", "zoneingresses"),
            Self::ZoneEgress => ("ZoneEgress", "zoneegresses"),
            Self::ZoneIngressInsight => ("ZoneIngressInsight", "zoneingressinsights"),
            Self::Mapping => ("Mapping", "mappings"),
            Self::MetaData => ("MetaData", "metadata"),
            Self::ConditionRoute => ("ConditionRoute", "conditionroutes"),
            Self::TagRoute => ("TagRoute", "tagroutes"),
            Self::DynamicConfig => ("DynamicConfig", "dynamicconfigs"),
            Self::Zone => ("Zone", "zones"),
            Self::ZoneInsight => ("ZoneInsight", "zoneinsights"),
            Self::MeshInsight => ("MeshInsight", "meshinsights"),
            Self::Secret => ("Secret", "secrets"),
            Self::DataSource => ("DataSource", "datasources"),
        }
    }
}

/// Meshes and their policies.
pub fn delivered() -> Vec<Kind> {
    [&[Kind::Mesh], &Kind::POLICIES[..]].concat()
}
