//! JSON that a server has stored, of simulated data, opens with nothing lost.

use ledger::daily_report::Report;
use ledger::findings::silence::Silence;
use ledger::findings::{Evidence, Finding, Memory};
use ledger::query::owner_usage::presence::Presence;
use ledger::summary::rollup::Rollup;
use ledger::summary::rollup::tally::Tally;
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
    assert_opens!(Rollup, "rollup");
    assert_opens!(Tally, "tally");
    assert_opens!(Presence, "presence");
    assert_opens!(Report, "report");
}
