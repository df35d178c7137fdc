//! The bulky objects of the hub as the index holds them: compressed JSON, beside the few facts that are read often.

mod binding;
mod content;
mod endpoints;
mod namespace;
mod revision;
mod shared_work;
mod template;
mod work;

pub use self::binding::{condense, has_status, has_verdict};
pub(crate) use self::content::{Address, Content, Contents};
pub use self::endpoints::{EndpointsWork, ImportedSlice};
pub use self::namespace::StoredNamespace;
pub use self::revision::StoredPart;
pub use self::shared_work::StoredSharedWork;
pub(crate) use self::template::Derivation;
pub use self::template::StoredTemplate;
pub use self::work::StoredWork;
pub(crate) use self::work::{Entry, WorkState};
