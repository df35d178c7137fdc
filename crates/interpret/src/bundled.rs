//! Rules for well-known third-party kinds.

use navarch_api::Gvk;

use crate::rules::Rules;

pub(crate) fn rules(_gvk: &Gvk) -> Option<&'static dyn Rules> {
    None
}
