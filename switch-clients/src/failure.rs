//! Why a switch cannot be read, each with its fix.

use std::error::Error;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Settings(String),
    #[error("cannot connect ({0}); check the address, and that TLS is on or off as on the switch")]
    Unreachable(String),
    #[error(
        "its certificate is not trusted ({why}); set ca_file, or if the switch shows the same fingerprint, \
         fingerprint = \"{fingerprint}\""
    )]
    Certificate { why: String, fingerprint: String },
    #[error("the login was refused ({0}); check the username and password")]
    Login(String),
    #[error(
        "the subscription was refused ({0}); enable the OpenConfig interfaces model, set its profile, or ask for a longer interval"
    )]
    Refused(String),
    #[error("connected, but nothing came for {0} s; check that the switch streams interface counters, and its profile")]
    Silent(u64),
    #[error("it sent a message larger than the limit of 32 MiB; have it send its ports in several")]
    TooLarge,
    #[error("the stream ended ({0})")]
    Ended(String),
    #[error(
        "SNMP gave no answer ({0}); check the address, the community or the user and passwords, and the switch's access list"
    )]
    NoAnswer(String),
    #[error("it has no 64-bit counters in view; let this community or user read IF-MIB's ifXTable")]
    NoCounters,
}

impl Failure {
    /// Without the fix, which is for the counters.
    pub fn cause(&self) -> String {
        match self {
            Self::Login(why) | Self::Refused(why) | Self::Ended(why) | Self::NoAnswer(why) => why.clone(),
            other => other.to_string(),
        }
    }

    /// A switch may repeat what it was sent, and its words are stored and shown.
    pub(crate) fn hiding(mut self, password: &str) -> Self {
        if let Self::Login(why) | Self::Refused(why) | Self::Ended(why) = &mut self {
            *why = ledger::model::text::hide(why, password);
        }
        self
    }

    /// Whether it comes from how things are set up, and so will come again.
    pub fn is_lasting(&self) -> bool {
        !matches!(self, Self::Ended(_) | Self::Silent(_))
    }
}

pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |&error| error.source()).last();
    ledger::model::text::fit(&root.map(ToString::to_string).unwrap_or_default(), 200)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_that_the_switch_repeats_is_left_out() {
        assert_eq!(Failure::Login("bad login noc:hunter2".into()).hiding("hunter2").cause(), "bad login noc:...");
    }
}
