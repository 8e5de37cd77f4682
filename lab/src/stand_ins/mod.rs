//! What stands in for hardware and outside services, speaking their protocols.

pub mod exporter;
pub mod gnmi_target;
pub mod netbox;
pub mod pagerduty;
pub mod replay;
pub mod scripted;
pub mod sonic;
