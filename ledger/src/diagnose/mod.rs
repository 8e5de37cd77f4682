//! The causes of a host's drops, on one host and across a fleet.

pub mod diagnosis;
pub mod fleet_correlation;
pub mod history;
pub mod incidents;
mod kernel_marks;
pub mod rules;
pub mod vitals_chart;
pub mod watched;
