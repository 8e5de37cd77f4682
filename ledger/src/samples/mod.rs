//! The samples at hand, and which are missing.

pub mod books;
pub mod edge_traffic;
pub mod margins;
pub mod missing_ports;
pub mod missing_reports;
