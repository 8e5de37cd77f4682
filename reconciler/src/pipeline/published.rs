//! What the SQL views `link_rates` and `link_owners` show of a record.

use ledger::answer::Grouping;
use ledger::model::time::Span;
use ledger::query::figures::{Asked, Options};
use ledger::summary::record::Record;
use serde_json::{Value, json};

use crate::store::records::Published;

/// The record must face as the bundle does.
pub fn published(asked: Asked, record: &Record, span: Span) -> Option<Published> {
    let (label, is_turned) = asked.topology.label(asked.bundle)?;
    let mut directions =
        asked.brief(record, span, &Options { by: Some(Grouping::Job), ..Options::default() }).directions;
    directions.rotate_left(is_turned.into());
    let way = |way: ledger::answer::Direction| {
        let Some(measured) = way.measured_bytes else { return json!({ "beats": [], "owners": [] }) };
        let rates = json!({
            "seconds": way.seconds,
            "measured": measured,
            "claimed": way.claimed_bytes,
            "named": way.named_bytes,
            "capacity": way.capacity_bps,
            "dropped": way.dropped_frames,
            "verdict": way.verdict,
            "condition": way.condition,
        });
        let owners = way.claims.iter().filter(|_| way.claimed_bytes.is_some()).map(|row| {
            let owner = &row.owner;
            json!({ "kind": owner.kind, "user": owner.user, "program": owner.program, "job": owner.job, "host": row.host, "bytes": row.bytes })
        });
        json!({ "beats": [rates], "owners": owners.collect::<Vec<Value>>() })
    };
    let ways: Vec<Value> = directions.into_iter().map(way).collect();
    Some(Published { label, json: json!({ "ways": ways }).to_string() })
}
