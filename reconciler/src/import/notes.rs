//! What an import left out, or took on trust.

use std::collections::{BTreeMap, BTreeSet};

use ledger::model::text::some_of;
use serde_json::{Value, json};

/// Each note, with all that it is about.
#[derive(Default)]
pub struct Notes(BTreeMap<String, BTreeSet<String>>);

impl Notes {
    pub fn add(&mut self, about: &str, what: &str) {
        self.0.entry(what.into()).or_default().insert(about.into());
    }

    /// Each names the first few.
    pub fn lines(&self) -> Vec<String> {
        self.0.iter().map(|(what, about)| format!("{}: {what}", some_of(about))).collect()
    }

    pub fn are_cut_short(&self) -> bool {
        self.0.values().any(|about| about.len() > 3)
    }

    pub fn in_full(&self) -> Value {
        self.0.iter().map(|(what, about)| json!({"note": what, "about": about})).collect()
    }
}
