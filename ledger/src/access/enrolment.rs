//! Who may report under a host's name.

use std::time::Duration;

use crate::model::time::Time;

/// An agent is told to change its credential when that is this old.
pub const RENEW_AFTER: Duration = Duration::from_hours(24);

/// What is known of the agent that holds a name.
#[derive(Clone, Copy, Debug, Default)]
pub struct Holder {
    pub revoked_at: Option<Time>,
    /// When it last enrolled or reported; `None` if it said that it was stopping.
    pub alive_at: Option<Time>,
}

#[derive(Clone, Copy, Debug)]
pub struct JoinToken {
    pub made_at: Time,
    pub expires_at: Time,
    /// Its pattern allows the name.
    pub fits: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denial {
    #[error("the join token is not known; make one with `reconcile join-token`")]
    Unknown,
    #[error("the join token has expired or was ended; make another with `reconcile join-token`")]
    Expired,
    #[error("the join token is for other names")]
    OtherNames,
    #[error("this name was revoked; only a join token that was made since can enrol it again")]
    Revoked,
    #[error(
        "a live agent has this name; pass another --name, or wait until that one has been silent for the grace period"
    )]
    Taken,
}

/// Whether a join token gives its bearer the name. Autoscaling uses names again, so one that has been silent for
/// `grace` is free, counted from when the server began `listening`.
pub fn admit(
    token: Option<JoinToken>,
    holder: Holder,
    (listening, now): (Time, Time),
    grace: Duration,
) -> Result<(), Denial> {
    match (token.ok_or(Denial::Unknown)?, holder) {
        (token, _) if token.expires_at <= now => Err(Denial::Expired),
        (token, _) if !token.fits => Err(Denial::OtherNames),
        (token, Holder { revoked_at: Some(at), .. }) => {
            if token.made_at > at {
                Ok(())
            } else {
                Err(Denial::Revoked)
            }
        }
        (_, Holder { alive_at: Some(at), .. }) if now < at.max(listening) + grace => Err(Denial::Taken),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_given_only_to_a_good_token_and_only_once_its_holder_is_gone() {
        let (at, grace) = (Time::from_secs, Duration::from_secs(120));
        let token = JoinToken { made_at: at(100), expires_at: at(2000), fits: true };
        let ask = |token, holder, listening| admit(token, holder, (at(listening), at(1000)), grace);
        let (new, heard) = (Holder::default(), |when| Holder { alive_at: Some(at(when)), revoked_at: None });
        assert_eq!(ask(None, new, 0), Err(Denial::Unknown));
        assert_eq!(ask(Some(JoinToken { expires_at: at(1000), ..token }), new, 0), Err(Denial::Expired));
        assert_eq!(ask(Some(JoinToken { fits: false, ..token }), new, 0), Err(Denial::OtherNames));
        assert_eq!([ask(Some(token), new, 999), ask(Some(token), heard(880), 0)], [Ok(()); 2]);
        assert_eq!([ask(Some(token), heard(881), 0), ask(Some(token), heard(0), 900)], [Err(Denial::Taken); 2]);
        let revoked = |when| Holder { revoked_at: Some(at(when)), ..heard(999) };
        assert_eq!(
            [ask(Some(token), revoked(99), 0), ask(Some(token), revoked(100), 0)],
            [Ok(()), Err(Denial::Revoked)]
        );
    }
}
