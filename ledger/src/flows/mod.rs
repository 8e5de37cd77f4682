//! Switches' flow samples: gathered into reports, set against the claims, and held against the counters.
//!
//! They only ever name. No verdict rests on them.

pub mod check;
mod claimed;
pub mod gather;
mod lateness;
pub mod names;
pub mod points;
pub mod record;
pub mod recorder;
