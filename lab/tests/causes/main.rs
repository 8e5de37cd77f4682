//! Causes of a host's drops, through the real commands: from staged faults, from recordings and from pasted text.

mod pasted;
mod recorded;
mod staged;

use std::path::PathBuf;

use serde_json::Value;

/// A public capture from outside the project. Without them these tests are skipped, except in CI.
fn capture(name: &str) -> Option<PathBuf> {
    let folder = PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../../shared/data/ethtool"));
    if !folder.is_dir() {
        assert!(std::env::var_os("CI").is_none(), "the captures are missing from {}", folder.display());
        eprintln!("skipped: there are no captures in {}", folder.display());
        return None;
    }
    Some(folder.join(name))
}

fn names<'a>(answer: &'a Value, list: &str) -> Vec<&'a str> {
    answer[list].as_array().unwrap().iter().map(|cause| cause["cause"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_causes(answer: &Value, expected: &[&str]) {
    assert_eq!(names(answer, "causes"), expected, "{answer:#}");
}

/// Every step of a cause, a line each.
fn evidence(cause: &Value) -> String {
    cause["evidence"]
        .as_array()
        .unwrap()
        .iter()
        .map(|step| format!("{} {}\n", step["certainty"].as_str().unwrap(), step["text"].as_str().unwrap()))
        .collect()
}

#[track_caller]
fn assert_says(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} are not all in: {text}");
}
