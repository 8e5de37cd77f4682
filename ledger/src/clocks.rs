//! Which clock is wrong, when those of the servers and of their database differ.
//!
//! A server judges the hosts' clocks, and what is old enough to refuse or remove, by its own. So one whose clock is wrong must not work.

use std::time::Duration;

use crate::model::text::duration;
use crate::model::time::Time;

/// An answer that takes longer says too little about when it was given.
const SLOWEST: Duration = Duration::from_millis(250);
/// Two readings that are right can be [`SLOWEST`] apart, which must be well within this.
const LEAST_TOLERANCE: Duration = Duration::from_secs(1);

/// A report that ends further ahead than this comes from a wrong clock.
pub const FUTURE: Duration = Duration::from_mins(10);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum WrongClock {
    #[error("this server's clock is {0} the database's, so it could refuse or remove good reports; set both by NTP")]
    FarFromTheDatabase(String),
    #[error("this server's clock is {0} the other servers', so it would blame the hosts' clocks; set it by NTP")]
    Outvoted(String),
}

/// How many seconds a server's clock is ahead of the database's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ahead(pub f64);

impl Ahead {
    const DATABASE: Self = Self(0.0);

    /// The database's clock showed `theirs`, in an answer that came at `answered` and `took` so long.
    pub fn measure(theirs: Time, answered: Time, took: Duration) -> Option<Self> {
        let middle = answered - took / 2;
        let is_telling = took <= SLOWEST || middle.distance(theirs) > FUTURE + took;
        is_telling.then(|| Self(middle.nanos().saturating_sub(theirs.nanos()) as f64 / 1e9))
    }

    fn agrees(self, other: Self, clock_error: Duration) -> bool {
        (self.0 - other.0).abs() <= clock_error.max(LEAST_TOLERANCE).as_secs_f64()
    }

    fn words(self, other: Self) -> String {
        let apart = duration(Duration::from_secs_f64((self.0 - other.0).abs().round()));
        format!("{apart} {}", if self.0 > other.0 { "ahead of" } else { "behind" })
    }

    /// Such as "5 min ahead of", if it is too far from the database's.
    pub fn against_the_database(self, clock_error: Duration) -> Option<String> {
        (!self.agrees(Self::DATABASE, clock_error)).then(|| self.words(Self::DATABASE))
    }

    /// Whether a server with this clock may work. It is outvoted by one of the `others` that more clocks agree with, the
    /// database's among them. So a small difference never stops all servers.
    pub fn check(self, others: &[Self], clock_error: Duration) -> Result<(), WrongClock> {
        if let Some(words) = self.against_the_database(FUTURE) {
            return Err(WrongClock::FarFromTheDatabase(words));
        }
        let all = || others.iter().copied().chain([self, Self::DATABASE]);
        let votes = |clock: Self| all().filter(|other| clock.agrees(*other, clock_error)).count();
        let better = others.iter().find(|&&other| !self.agrees(other, clock_error) && votes(other) > votes(self));
        better.map_or(Ok(()), |&other| Err(WrongClock::Outvoted(self.words(other))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ERROR: Duration = Duration::from_secs(1);

    fn outvoted(clocks: &[f64]) -> Vec<usize> {
        let is_outvoted = |&place: &usize| {
            let mut others: Vec<Ahead> = clocks.iter().map(|&seconds| Ahead(seconds)).collect();
            others.remove(place).check(&others, ERROR).is_err()
        };
        (0..clocks.len()).filter(is_outvoted).collect()
    }

    #[test]
    fn only_a_server_that_more_clocks_disagree_with_is_outvoted() {
        let cases: [(&[f64], &[usize]); 7] = [
            (&[300.0], &[]),
            (&[0.1, -0.8], &[]),
            (&[300.0, 0.2], &[0]),
            (&[0.0, -300.0, 300.0], &[1, 2]),
            // The database's is wrong.
            (&[300.0, 300.1], &[]),
            (&[300.0, 300.1, 7.0], &[2]),
            (&[5.0, -5.0], &[]),
        ];
        for (clocks, expected) in cases {
            assert_eq!(outvoted(clocks), expected, "{clocks:?}");
        }
    }

    #[test]
    fn one_with_another_date_than_the_database_may_not_work_even_alone_and_however_slow_the_answer() {
        let [today, later] = [0, 8 * 86_400].map(Time::from_secs);
        let ahead = Ahead::measure(today, later + Duration::from_secs(2), Duration::from_secs(4)).unwrap();
        assert_eq!(ahead.check(&[], ERROR), Err(WrongClock::FarFromTheDatabase("8 days ahead of".into())));
    }

    #[test]
    fn some_server_always_works_on() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let clocks: Vec<f64> = (0..random.usize(1..6)).map(|_| random.f64() * 6.0 - 3.0).collect();
            assert!(outvoted(&clocks).len() < clocks.len(), "{clocks:?}");
        }
    }

    #[test]
    fn a_slow_answer_is_no_reading_and_a_quick_one_counts_from_its_middle() {
        let (theirs, answered) = (Time::from_secs(1000), Time::from_secs(700) + Duration::from_millis(100));
        assert_eq!(Ahead::measure(theirs, answered, Duration::from_secs(3)), None);
        let ahead = Ahead::measure(theirs, answered, Duration::from_millis(200)).unwrap();
        assert_eq!((ahead, ahead.against_the_database(ERROR)), (Ahead(-300.0), Some("5 min behind".into())));
        assert_eq!(Ahead(0.2).against_the_database(Duration::from_millis(10)), None);
    }
}
