//! The ways to ask a switch for the same thing, in the order in which they are tried.

use std::time::Duration;

use gnmi_proto::{Encoding, Path, Subscription, SubscriptionList, SubscriptionMode};

use crate::profile::{Profile, Stream};
use crate::target::seldom;

/// A first sample, or a refusal, is due at once.
pub const PROMPT: Duration = Duration::from_secs(2);
/// The longest time between samples that a switch is asked for, or waited for.
pub const SLOWEST: Duration = Duration::from_mins(1);
const INTERVALS: [u64; 5] = [1, 5, 10, 30, SLOWEST.as_secs()];

/// What all of a switch's subscriptions have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dialect {
    pub encoding: Encoding,
    /// For the paths that have none.
    pub origin: &'static str,
}

/// One of a profile's streams, by one of its lists of paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Part {
    pub stream: Stream,
    pub paths: &'static [String],
    pub interval: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Way {
    pub dialect: Dialect,
    pub counters: Part,
}

/// A profile's `[TARGET] PATH`.
fn split_target(text: &str) -> (Option<&str>, &str) {
    let parts = text.strip_prefix('[').and_then(|rest| rest.split_once("] "));
    parts.map_or((None, text), |(target, path)| (Some(target), path))
}

impl Part {
    /// Parts can share a subscription only if this is the same.
    pub fn target(&self) -> Option<&'static str> {
        split_target(self.paths.first()?).0
    }
}

impl Dialect {
    /// Each path is `[TARGET] ORIGIN:PATH`. One without an interval is asked for its changes.
    pub fn list<'a>(self, paths: impl IntoIterator<Item = (&'a str, Option<Duration>)>) -> SubscriptionList {
        let mut list = SubscriptionList { encoding: self.encoding.into(), ..SubscriptionList::default() };
        for (text, interval) in paths {
            let (target, text) = split_target(text);
            let (origin, text) = text.split_once(':').unwrap_or((self.origin, text));
            list.prefix = target.map(|target| Path { target: target.into(), ..Path::default() });
            list.subscription.push(Subscription {
                path: Some(Path { origin: origin.into(), ..Path::of(text) }),
                mode: interval.map_or(SubscriptionMode::OnChange, |_| SubscriptionMode::Sample).into(),
                sample_interval: u64::try_from(interval.unwrap_or_default().as_nanos()).unwrap_or(u64::MAX),
                ..Subscription::default()
            });
        }
        list
    }

    pub fn list_of(self, parts: &[Part]) -> SubscriptionList {
        self.list(parts.iter().flat_map(|part| part.paths.iter().map(|path| (path.as_str(), Some(part.interval)))))
    }
}

/// Capabilities only order them: older Junos lists one that it refuses, and none that it takes.
fn encodings(profile: &Profile, offered: &[Encoding]) -> Vec<Encoding> {
    let mut all: Vec<Encoding> = profile.encodings.iter().filter_map(|name| Encoding::from_str_name(name)).collect();
    all.sort_by_key(|encoding| !offered.contains(encoding));
    let others = [Encoding::Proto, Encoding::JsonIetf, Encoding::Json].into_iter().filter(|one| !all.contains(one));
    all.extend(others.collect::<Vec<_>>());
    all
}

/// The ways to ask for the counters. Those that differ from the best in one thing come before those that differ in two.
pub fn for_counters(profile: &'static Profile, offered: &[Encoding], interval: Duration) -> Vec<Way> {
    let longer = INTERVALS.map(Duration::from_secs).into_iter().filter(|&longer| longer > interval);
    let mut all = Vec::new();
    for interval in [interval].into_iter().chain(longer) {
        for origin in &profile.origins {
            for paths in &profile.streams[&Stream::Counters] {
                let counters = Part { stream: Stream::Counters, paths, interval };
                let way = |encoding| Way { dialect: Dialect { encoding, origin }, counters };
                all.extend(encodings(profile, offered).into_iter().map(way));
            }
        }
    }
    let best = all[0];
    all.sort_by_key(|way| {
        let differences = [
            way.dialect.encoding != best.dialect.encoding,
            way.dialect.origin != best.dialect.origin,
            way.counters.paths != best.counters.paths,
            way.counters.interval != best.counters.interval,
        ];
        differences.into_iter().filter(|&differs| differs).count()
    });
    all
}

/// The ways to ask for another stream, beside counters that come at `interval`.
pub fn for_detail(profile: &'static Profile, stream: Stream, interval: Duration) -> Vec<Part> {
    let is_brisk = matches!(stream, Stream::State | Stream::Queues);
    let best = if is_brisk { interval } else { seldom(interval) };
    let longer = [SLOWEST / 2, SLOWEST].into_iter().filter(|&longer| longer > best);
    let parts = |interval| profile.streams[&stream].iter().map(move |paths| Part { stream, paths, interval });
    [best].into_iter().chain(longer).flat_map(parts).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_change_is_tried_before_two_and_a_short_interval_before_a_long_one() {
        let ways = for_counters(Profile::standard(), &[Encoding::JsonIetf], Duration::from_secs(10));
        let first_with = |encoding, seconds| {
            let fits = |way: &Way| way.dialect.encoding == encoding && way.counters.interval.as_secs() >= seconds;
            ways.iter().position(fits).map(|place| (place, ways[place].counters.interval.as_secs())).unwrap()
        };
        assert_eq!([first_with(Encoding::JsonIetf, 1), first_with(Encoding::Proto, 1)], [(0, 10), (1, 10)]);
        let (one_change, two_changes) = (first_with(Encoding::JsonIetf, 11), first_with(Encoding::Json, 11));
        assert!(one_change.0 < 8 && one_change.0 < two_changes.0);
        assert_eq!([one_change.1, two_changes.1], [30, 30]);
    }

    #[test]
    fn every_profile_can_be_asked_in_every_encoding_and_each_list_of_paths_has_one_target() {
        for profile in Profile::all() {
            let ways = for_counters(profile, &[], Duration::from_secs(10));
            for encoding in [Encoding::Proto, Encoding::Json, Encoding::JsonIetf] {
                assert!(ways.iter().any(|way| way.dialect.encoding == encoding), "{}", profile.name);
            }
            for paths in profile.streams.values().flatten() {
                assert!(paths.iter().all(|path| split_target(path).0 == split_target(&paths[0]).0));
            }
        }
    }
}
