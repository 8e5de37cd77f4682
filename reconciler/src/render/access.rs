//! Join tokens and the audit log.

use jiff::tz::TimeZone;
use ledger::model::text::{fit, table};

use super::{sentence, stamp};
use crate::answers::access::Audit;
use crate::store::JoinToken;

pub fn join_tokens(all: &[JoinToken], zone: &TimeZone) -> String {
    let row = |one: &JoinToken| {
        vec![one.id.clone(), fit(&one.names, 40), stamp(one.made_at, zone), stamp(one.expires_at, zone)]
    };
    let rows: Vec<_> =
        [["ID", "NAMES", "MADE", "EXPIRES"].map(String::from).into()].into_iter().chain(all.iter().map(row)).collect();
    if all.is_empty() {
        sentence("No join token is in force. `reconcile join-token` makes one.")
    } else {
        table(&rows, &[])
    }
}

pub fn audit(audit: &Audit, zone: &TimeZone) -> String {
    let mut rows = vec![["WHEN", "WHO", "WHAT", "OUTCOME", "DETAIL"].map(String::from).to_vec()];
    for deed in &audit.entries {
        let outcome = deed.outcome.map_or("unknown", |status| if status < 400 { "done" } else { "refused" });
        rows.push(vec![
            stamp(deed.at, zone),
            fit(&deed.who, 16),
            fit(&deed.action, 19),
            outcome.into(),
            fit(&deed.detail, 31),
        ]);
    }
    if audit.entries.is_empty() { sentence("Nothing was changed in that time.") } else { table(&rows, &[]) }
}
