//! Who may report, and when a certificate needs renewing.

pub mod certificate;
pub mod enrolment;
