//! The bulky objects of the hub as the index holds them: compressed JSON, beside the few facts that are read often.

mod namespace;
mod revision;
mod template;
mod work;

pub use self::namespace::StoredNamespace;
pub use self::revision::StoredPart;
pub use self::template::StoredTemplate;
pub use self::work::StoredWork;
pub(crate) use self::work::WorkState;
