//! Chooses, among a device's statistics, those that make up each signal.

use std::collections::{HashMap, HashSet};

use ledger::model::host_health::Signal;
use ledger::model::host_health::nic::Counter;

use super::{Driver, LINK, Table, fit, shape, unnumbered};

/// A counter, and its place among the names.
type Placed = (usize, Counter);

/// The names by their shape, so that a pattern is tried only on a few of 20,000.
struct Index<'a>(HashMap<String, Vec<(usize, &'a String)>>);

/// A name that is there just twice can be one counter listed twice, so its second is a view of its own. More than two,
/// and names in words, are the rows of several queues.
fn view_of(name: &str, alike: &[(usize, &String)], view: usize) -> usize {
    let first = name.strip_suffix(" (2)").filter(|first| first.contains('_'));
    let is_a_copy = first.is_some_and(|first| alike.iter().all(|(_, other)| **other != format!("{first} (3)")));
    view * 2 + usize::from(is_a_copy)
}

impl Index<'_> {
    fn fitting(&self, signal: Signal, pattern: &str, view: usize) -> Vec<Placed> {
        let family = pattern.trim_start_matches(LINK).replace(['#', '?'], "N");
        let alike = self.0.get(&shape(pattern)).map_or(&[][..], Vec::as_slice);
        let counter = |&(place, name): &(usize, &String)| {
            let queue = fit(pattern, unnumbered(name))?;
            let view = view_of(name, alike, view);
            Some((place, Counter { signal, name: name.clone(), family: family.clone(), queue, view }))
        };
        alike.iter().filter_map(counter).collect()
    }

    fn chosen(&self, signal: Signal, views: &[String]) -> Vec<Placed> {
        let patterns = views.iter().enumerate().flat_map(|(view, sum)| sum.split(" + ").map(move |one| (view, one)));
        patterns.flat_map(|(view, pattern)| self.fitting(signal, pattern, view)).collect()
    }
}

/// The sums of a choice. Many drivers repeat the link's statistics under the same names.
fn views(choice: &str) -> Vec<String> {
    let copies = choice.split(" | ").filter(|sum| sum.contains(LINK)).map(|sum| sum.replace(LINK, ""));
    choice.split(" | ").map(String::from).chain(copies).collect()
}

/// `name` with N for each number, and the first of those.
fn family(name: &str) -> (String, Option<u32>) {
    let is_digit = |c: char| c.is_ascii_digit();
    let mut chars: Vec<char> = name.chars().collect();
    chars.dedup_by(|a, b| is_digit(*a) && is_digit(*b));
    let first = name.split(|c| !is_digit(c)).find(|digits| !digits.is_empty());
    (
        chars.into_iter().map(|c| if is_digit(c) { 'N' } else { c }).collect(),
        first.and_then(|digits| digits.parse().ok()),
    )
}

impl Table {
    /// The ways to read a signal, the best first.
    fn choices(&self, driver: Option<&Driver>, signal: Signal) -> Vec<Vec<String>> {
        let standard = self.standard.get(&signal).into_iter().flatten();
        let own = driver.map_or(&self.unknown, |driver| &driver.signals).get(&signal);
        if matches!(signal, Signal::PacketsIn | Signal::PacketsOut) {
            // A driver's own rx_packets can leave much out, so it comes last.
            let copies = standard.clone().map(|choice| choice.replace(LINK, ""));
            return standard.chain(own.into_iter().flatten()).cloned().chain(copies).map(|one| vec![one]).collect();
        }
        own.or(self.standard.get(&signal)).into_iter().flatten().map(|choice| views(choice)).collect()
    }

    /// The counters that are named like drops or errors, of those that are not `understood`.
    fn unmapped(&self, driver: Option<&Driver>, index: &Index, understood: &HashSet<usize>) -> Vec<Placed> {
        let is_excused = |name: &str| {
            driver.is_some_and(|driver| {
                driver.note_on(name).is_some()
                    || driver.harmless.as_ref().is_some_and(|pattern| pattern.0.is_match(name))
            })
        };
        let mut found = Vec::new();
        for alike in index.0.values().filter(|alike| self.is_troubling(alike[0].1)) {
            let is_several = alike.iter().any(|(_, name)| unnumbered(name) != unnumbered(alike[0].1));
            for &(place, name) in alike {
                let plain = unnumbered(name).trim_start_matches(LINK);
                if understood.contains(&place) || is_excused(plain) || self.is_gauge(plain) {
                    continue;
                }
                let (family, queue) = if is_several { family(plain) } else { (plain.into(), None) };
                let view = view_of(name, alike, name.starts_with(LINK).into());
                found.push((place, Counter { signal: Signal::Unmapped, name: name.clone(), family, queue, view }));
            }
        }
        found.sort_by_key(|(place, _)| *place);
        found
    }

    /// The counters among `names`, each with its place there.
    pub fn select(&self, driver: Option<&Driver>, names: &[String]) -> Vec<Placed> {
        let mut index = Index(HashMap::new());
        for (place, name) in names.iter().enumerate() {
            index.0.entry(shape(unnumbered(name))).or_default().push((place, name));
        }
        let has_the_links = names.iter().any(|name| name.strip_prefix(LINK) == Some("rx_packets"));
        let mut selected = Vec::new();
        let mut understood = HashSet::new();
        for &signal in Signal::ALL.iter().filter(|&&signal| signal != Signal::Arrived || !has_the_links) {
            let found: Vec<_> = self.choices(driver, signal).iter().map(|views| index.chosen(signal, views)).collect();
            understood.extend(found.iter().flatten().map(|(place, _)| *place));
            selected.extend(found.into_iter().find(|counters| !counters.is_empty()).unwrap_or_default());
        }
        selected.extend(self.unmapped(driver, &index, &understood));
        selected
    }
}
