//! What has come from each service since the server started.

use std::collections::{BTreeMap, HashSet};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ledger::model::time::Time;

use crate::answers::status::Tally;

#[derive(Default)]
pub struct Kept {
    pub tally: Tally,
    pub hour: Time,
    pub names: HashSet<u64>,
}

/// By service. Points that are no service's are under "".
#[derive(Default)]
pub struct Tallies(Mutex<BTreeMap<String, Kept>>);

impl Tallies {
    pub fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Kept>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
