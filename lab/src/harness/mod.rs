//! Starts, follows and removes what a lab makes.

pub mod capabilities;
pub mod database;
pub mod http;
pub mod process;
pub mod product;
pub mod relay;
pub mod sandbox;
pub mod served;
pub mod usage;
pub mod waiting;
