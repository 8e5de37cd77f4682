//! gNMI Subscribe, on the models that `leaves.toml` lists.

mod clock;
mod connect;
pub mod decode;
mod model;
mod pin;
mod scalar;
mod session;
mod tables;
mod tree;

pub use clock::Clock;
pub use connect::{Access, Login, Tls, Trust};
pub use pin::Fingerprint;
pub(crate) use session::session;
