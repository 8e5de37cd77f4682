//! Records into answers. [`explain`] is the one query, for the API, the alerts and the reports.

mod baseline;
pub mod coverage;
pub mod detours;
mod excuses;
pub mod explain;
pub mod fabric_map;
pub mod figures;
pub mod flow_reasons;
mod flows;
pub mod in_memory;
pub mod incident;
pub mod link_list;
pub mod owner_usage;
pub mod peer_names;
pub mod reasons;
pub mod records;
pub mod search;
mod squeezed;
mod suspects;
pub mod talkers;
pub mod timeline;
pub mod verdict;
mod windows;
