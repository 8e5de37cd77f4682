//! gNMI Subscribe on the OpenConfig interface model.

mod clock;
mod connect;
mod decode;
mod labels;
mod session;

pub use connect::{Login, Target, Tls, check_address};
pub use session::{Event, Failure, follow};
