//! The work that servers repeat.

pub mod alerts;
pub mod daily_report;
pub mod deliver;
pub mod host_causes;
pub mod monthly_report;
pub mod record;
pub mod retention;
pub mod summarise;
pub mod workers;
