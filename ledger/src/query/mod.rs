//! Records into answers.

pub mod baseline;
pub mod coverage;
pub mod explain;
pub mod incident;
pub mod link_list;
pub mod owner_usage;
pub mod reasons;
pub mod squeezed;
pub mod suspects;
pub mod timeline;
