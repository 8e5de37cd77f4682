//! Starts, follows and removes what a lab makes.

pub mod capabilities;
pub mod http;
pub mod process;
pub mod product;
pub mod sandbox;
pub mod served;
pub mod usage;
pub mod waiting;
