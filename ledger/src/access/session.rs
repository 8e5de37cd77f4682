//! When a browser's login ends, and why.

use std::fmt;
use std::time::Duration;

use crate::model::time::Time;

const LASTS: Duration = Duration::from_hours(12);
/// A session and its cookie are kept this long from its start, so that whoever comes back is told why it ended.
pub const REMEMBERED: Duration = Duration::from_hours(7 * 24);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    SignedOut,
    TimedOut,
    TokenRemoved,
    TokenExpired,
    /// There is no such session.
    Unknown,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SignedOut => "you signed out",
            Self::TimedOut => "your login ended after 12 hours; sign in again",
            Self::TokenRemoved => "your login ended because its token was removed; sign in with another",
            Self::TokenExpired => "your login ended because its token expired; sign in with another",
            Self::Unknown => "the server has no record of your login; sign in again",
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Session {
    pub started_at: Time,
    pub signed_out_at: Option<Time>,
    /// When its token was first missing from the configuration. Putting the token back does not undo that.
    pub token_removed_at: Option<Time>,
}

impl Session {
    /// The first thing that ended it, if anything has.
    pub fn ending(self, token_expires: Option<Time>, now: Time) -> Option<Ending> {
        // What was recorded has happened, even if by another server whose clock is ahead.
        let recorded = |at: Option<Time>| at.map(|at| at.min(now));
        let all = [
            (recorded(self.signed_out_at), Ending::SignedOut),
            (recorded(self.token_removed_at), Ending::TokenRemoved),
            (token_expires, Ending::TokenExpired),
            (Some(self.started_at + LASTS), Ending::TimedOut),
        ];
        let past = all.into_iter().filter(|(at, _)| at.is_some_and(|at| at <= now));
        past.min_by_key(|(at, _)| *at).map(|(_, ending)| ending)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hour(number: i64) -> Time {
        Time::from_secs(number * 3600)
    }

    #[test]
    fn a_session_ends_for_the_first_reason_that_came() {
        let open = Session { started_at: hour(0), signed_out_at: None, token_removed_at: None };
        assert_eq!(open.ending(Some(hour(20)), hour(11)), None);
        assert_eq!(open.ending(None, hour(12)), Some(Ending::TimedOut));
        assert_eq!(open.ending(Some(hour(20)), hour(30)), Some(Ending::TimedOut));
        assert_eq!(open.ending(Some(hour(5)), hour(30)), Some(Ending::TokenExpired));
        let removed = Session { token_removed_at: Some(hour(3)), ..open };
        assert_eq!(removed.ending(Some(hour(5)), hour(30)), Some(Ending::TokenRemoved));
        let left = Session { signed_out_at: Some(hour(2)), ..removed };
        assert_eq!([1, 30].map(|now| left.ending(None, hour(now))), [Some(Ending::SignedOut); 2]);
    }
}
