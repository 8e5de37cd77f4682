//! gNMI Subscribe, on the models that `leaves.toml` lists.

mod caller;
mod clock;
mod connect;
pub mod decode;
mod details;
mod dial;
mod forwarding;
mod model;
mod pace;
mod scalar;
mod session;
mod subscribe;
mod tables;
mod tls;
mod tree;
mod ways;

pub use clock::Clock;
pub use connect::{Access, Login};
pub(crate) use session::{Memory, session};
pub use tls::{Tls, Trust};

pub use crate::certificate::Fingerprint;
