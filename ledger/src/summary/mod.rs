//! Samples into records that merge.
//!
//! [`extract`] summarises each shard of a minute, and [`merge`] joins the shards for the links between sites and the
//! uplinks of fabrics. Both make a link's [`record`] with the one function in [`summarise`].

pub mod attendance;
pub mod contacts;
pub mod extract;
mod fabric_claims;
pub mod link_minute;
pub mod link_samples;
pub mod merge;
pub mod owners;
pub mod port_rates;
pub mod presence;
pub mod record;
pub mod rollup;
pub mod shards;
pub mod summarise;
pub mod tally;
mod thinning;
