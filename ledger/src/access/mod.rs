//! Who may ask and report, how long a login lasts, and when a certificate needs renewing.

pub mod certificate;
pub mod enrolment;
pub mod local;
pub mod session;
