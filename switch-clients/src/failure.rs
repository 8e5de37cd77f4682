//! Why a switch cannot be read, each with its fix.

use std::error::Error;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Settings(String),
    /// With the fix.
    #[error("cannot connect: {0}")]
    Unreachable(String),
    #[error(
        "its certificate is not trusted: {why}. Or, if the switch shows the same fingerprint, set \
         fingerprint = \"{fingerprint}\""
    )]
    Certificate { why: String, fingerprint: String },
    #[error("it has not dialled in; {0}")]
    NoTunnel(String),
    #[error("the login was refused ({0}); check the username and password")]
    Login(String),
    #[error("the login was refused ({0}); none was given, so set username and password_file")]
    NoLogin(String),
    #[error("the login was refused ({0}); check the password, and that the user's role may subscribe by gNMI")]
    Forbidden(String),
    #[error(
        "the subscription was refused ({0}), and so were other encodings, paths and longer intervals; check that this \
         is its gNMI port, and enable the OpenConfig interfaces model or set its profile"
    )]
    Refused(String),
    #[error("it takes no more calls ({0}); close another collector's subscriptions, or raise the switch's limit")]
    Busy(String),
    #[error(
        "connected, but nothing came for {0} s; it may sample less often than that, or else enable its interface \
         counters for gNMI"
    )]
    Silent(u64),
    #[error("its counters stopped: nothing came for {0} s; if this repeats, check the switch's CPU and the path to it")]
    Stalled(u64),
    /// With the path of an update.
    #[error(
        "it sends updates, but with no port's byte counter in them{}; enable the OpenConfig interfaces model, or set its \
         profile. On SONiC, run `counterpoll port enable`",
        .0.as_ref().map(|path| format!(" (one was {path})")).unwrap_or_default()
    )]
    NoBytes(Option<String>),
    #[error("it sent a message larger than the limit of 32 MiB; have it send its ports in several")]
    TooLarge,
    #[error("the switch ended the subscription ({0}); if this repeats, see its log")]
    Ended(String),
    #[error("the connection was lost ({0}); if this repeats, check the path to the switch and its log")]
    Lost(String),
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
            Self::Forbidden(why) | Self::Refused(why) | Self::Ended(why) | Self::NoAnswer(why) => why.clone(),
            other => other.to_string(),
        }
    }

    /// Whether it comes from how things are set up, and so will come again.
    pub fn is_lasting(&self) -> bool {
        use Failure::*;
        !matches!(self, NoTunnel(_) | Busy(_) | Silent(_) | Stalled(_) | NoBytes(_) | Ended(_) | Lost(_))
    }

    pub(crate) fn is_of_the_connection(&self) -> bool {
        use Failure::*;
        matches!(self, Settings(_) | Unreachable(_) | Certificate { .. } | NoTunnel(_) | Lost(_))
    }

    /// Whether asking for less may help.
    pub(crate) fn is_of_the_subscription(&self) -> bool {
        self.may_be_a_refusal() || matches!(self, Self::Forbidden(_) | Self::Busy(_) | Self::TooLarge)
    }

    /// Whether asking in another way may help. Makers refuse with all kinds of status.
    pub(crate) fn may_be_a_refusal(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Ended(_))
    }
}

pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |&error| error.source()).last();
    ledger::model::text::fit(&root.map(ToString::to_string).unwrap_or_default(), 200)
}
