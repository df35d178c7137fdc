//! What a dry run of `drain`, `unjoin` or `unregister` says of each copy.

use navarch_inspect::{Outlook, Verb};

use crate::table::Table;

pub fn outlook(outlooks: &[Outlook]) -> String {
    let mut table = Table::default().indented(2);
    for Outlook { object, action, why, .. } in outlooks {
        let verb = match action {
            Verb::Delete => "delete",
            Verb::Release => "release",
            Verb::Keep => "keep",
        };
        table.row([verb, object, why]);
    }
    table.to_string()
}
