//! JSON that a server has stored, of simulated data, opens with nothing lost.

use ledger::daily_report::Report;
use ledger::findings::silence::Silence;
use ledger::findings::{Evidence, Finding, Memory};
use ledger::summary::presence::Presence;
use ledger::summary::record::Record;
use ledger::summary::rollup::Rollup;
use ledger::summary::tally::Tally;
use serde_json::Value;

/// Fields may have been added since.
fn is_within(stored: &Value, read: &Value) -> bool {
    match (stored, read) {
        (Value::Object(old), Value::Object(new)) => {
            old.iter().all(|(key, old)| new.get(key).is_some_and(|new| is_within(old, new)))
        }
        (Value::Array(old), Value::Array(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| is_within(old, new))
        }
        _ => stored == read,
    }
}

macro_rules! assert_opens {
    ($type:ty, $name:literal) => {
        let text = include_str!(concat!("../../../fixtures/format-1/", $name, ".json"));
        let read = serde_json::to_value(serde_json::from_str::<$type>(text).unwrap()).unwrap();
        assert!(is_within(&serde_json::from_str(text).unwrap(), &read), "{} is now {read}", $name);
    };
}

#[test]
fn each_sort_of_stored_json_opens_whole() {
    assert_opens!(Finding, "finding");
    assert_opens!(Memory, "finding-memory");
    assert_opens!(Evidence, "link-evidence");
    assert_opens!(Evidence, "host-evidence");
    assert_opens!(Silence, "silence");
    assert_opens!(Tally, "tally");
    assert_opens!(Presence, "presence");
    assert_opens!(Report, "report");
}

#[test]
fn a_rollup_becomes_a_record_with_its_figures_and_owners() {
    let text = include_str!("../../../fixtures/format-1/rollup.json");
    let stored: Value = serde_json::from_str(text).unwrap();
    let record: Record = serde_json::from_str::<Rollup>(text).unwrap().into();
    for (way, old) in record.ways.iter().zip(stored["ways"].as_array().unwrap()) {
        let sum = |list: &str, field: &str| {
            old[list].as_array().unwrap().iter().filter_map(|one| one[field].as_u64()).sum::<u64>()
        };
        let owners: u64 = way.claimed.owners.rows(None, &Default::default()).iter().map(|(_, row)| row.bytes).sum();
        assert_eq!(
            [way.usage.bytes, way.claimed.bytes, way.claimed.named, owners],
            [sum("beats", "measured"), sum("beats", "claimed"), sum("beats", "named"), sum("owners", "bytes")]
        );
    }
    assert!(record.ways.iter().any(|way| way.usage.bytes > 0));
}
