//! Finds, among a driver's statistics, the few that mean something. `drivers.toml` is the knowledge; this applies it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

use ledger::model::host_health::Signal;
use ledger::model::host_health::nic::Counter;
use serde::Deserialize;

/// Marks the kernel's link statistics among a driver's own.
pub const LINK: &str = "link.";

type Signals = BTreeMap<Signal, Vec<String>>;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Driver {
    names: Vec<String>,
    signs: Vec<String>,
    signals: Signals,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    gauges: Vec<String>,
    lasting: Vec<String>,
    sections: Vec<String>,
    after_sections: Vec<String>,
    pub interrupts: Vec<String>,
    standard: Signals,
    driver: Vec<Driver>,
}

pub static TABLE: LazyLock<Table> =
    LazyLock::new(|| toml::from_str(include_str!("../drivers.toml")).expect("the tests read drivers.toml"));

/// Whether `name` fits `pattern`, and if so the number that stands for its `#`.
pub fn fit(pattern: &str, name: &str) -> Option<Option<u32>> {
    let Some(place) = pattern.find(['#', '?']) else { return (pattern == name).then_some(None) };
    let digits = name.strip_prefix(&pattern[..place])?.strip_suffix(&pattern[place + 1..])?;
    let number = digits.parse().ok().filter(|_| !digits.starts_with('+'))?;
    Some(pattern[place..].starts_with('#').then_some(number))
}

fn any_fits(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| fit(pattern, name).is_some())
}

/// The same for all the queues of one statistic.
pub fn shape(name: &str) -> String {
    name.chars().filter(|c| !c.is_ascii_digit() && !matches!(c, '#' | '?')).collect()
}

impl Driver {
    pub fn name(&self) -> &str {
        &self.names[0]
    }
}

impl Table {
    pub fn driver(&self, name: &str) -> Option<&Driver> {
        self.driver.iter().find(|driver| driver.names.iter().any(|known| known.eq_ignore_ascii_case(name)))
    }

    pub fn drivers(&self) -> impl Iterator<Item = &str> {
        self.driver.iter().map(Driver::name)
    }

    /// The driver that has the most signs among `names`, unless two have as many.
    pub fn recognise(&self, names: &[String]) -> Option<&Driver> {
        let signs = |driver: &Driver| {
            driver.signs.iter().filter(|sign| names.iter().any(|name| fit(sign, name).is_some())).count()
        };
        let mut scored: Vec<(usize, &Driver)> = self.driver.iter().map(|driver| (signs(driver), driver)).collect();
        scored.sort_by_key(|(signs, _)| std::cmp::Reverse(*signs));
        (scored[0].0 > scored[1].0).then_some(scored[0].1)
    }

    pub fn is_gauge(&self, name: &str) -> bool {
        any_fits(&self.gauges, name)
    }

    pub fn outlasts_a_reset(&self, name: &str) -> bool {
        any_fits(&self.lasting, name)
    }

    /// Makes each name unique, in the same order: by the queue whose section it is in, and else by a number.
    pub fn qualify(&self, names: impl IntoIterator<Item = String>) -> Vec<String> {
        let (mut section, mut opened, mut seen) = (String::new(), vec![0; self.sections.len()], HashMap::new());
        let qualified = |raw: String| {
            let mut name = raw.trim();
            if let Some(kind) = self.sections.iter().position(|heading| heading == name) {
                name = name.trim_end_matches('#');
                section = format!("{name} {}: ", opened[kind]);
                opened[kind] += 1;
            } else if self.after_sections.iter().any(|last| last == name) {
                section.clear();
            }
            let name = format!("{section}{name}");
            match *seen.entry(name.clone()).and_modify(|times| *times += 1).or_insert(1) {
                1 => name,
                times => format!("{name} ({times})"),
            }
        };
        names.into_iter().map(qualified).collect()
    }

    /// The counters among `names`, each with its place there.
    pub fn select(&self, driver: Option<&Driver>, names: &[String]) -> Vec<(usize, Counter)> {
        let choices = self.standard.values().chain(driver.iter().flat_map(|driver| driver.signals.values())).flatten();
        let patterns = choices.flat_map(|choice| choice.split(" + "));
        let wanted: HashSet<String> =
            patterns.flat_map(|pattern| [shape(pattern), shape(pattern.trim_start_matches(LINK))]).collect();
        let candidates: Vec<(usize, &String)> =
            names.iter().enumerate().filter(|(_, name)| wanted.contains(&shape(name))).collect();
        let found = |signal, choice: &str| -> Vec<(usize, Counter)> {
            let each = choice.split(" + ").flat_map(|pattern| {
                candidates.iter().filter_map(move |&(place, name)| {
                    let (queue, family) =
                        (fit(pattern, name)?, pattern.trim_start_matches(LINK).replace(['#', '?'], "N"));
                    Some((place, Counter { signal, name: name.clone(), family, queue }))
                })
            });
            each.collect()
        };
        // A dump has no link statistics, but many drivers repeat them under the same names.
        let is_dump = !names.iter().any(|name| name.starts_with(LINK));
        let select = |&signal: &Signal| {
            let standard = self.standard.get(&signal).map_or(&[][..], Vec::as_slice);
            let own = driver.and_then(|driver| driver.signals.get(&signal));
            let is_traffic = matches!(signal, Signal::PacketsIn | Signal::PacketsOut);
            let standard = if own.is_none() || is_traffic { standard } else { &[] };
            let repeated: Vec<String> =
                standard.iter().filter(|_| is_dump).map(|choice| choice.replace(LINK, "")).collect();
            let choices = standard.iter().chain(own.into_iter().flatten()).chain(&repeated);
            choices.map(|choice| found(signal, choice)).find(|counters| !counters.is_empty()).unwrap_or_default()
        };
        Signal::ALL.iter().flat_map(select).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_promised_driver_is_in_the_table_and_is_known_by_its_own_signs() {
        let promised = "ena mlx5 ice i40e ixgbe igb bnxt_en sfc virtio_net gve mana hv_netvsc vmxnet3 veth";
        for name in promised.split(' ') {
            let driver = TABLE.driver(name).unwrap();
            let names: Vec<String> = driver.signs.iter().map(|sign| sign.replace(['#', '?'], "3")).collect();
            assert_eq!(TABLE.recognise(&names).unwrap().name(), driver.name());
            let patterns = driver.signals.values().flatten().flat_map(|choice| choice.split(" + "));
            assert!(patterns.clone().all(|pattern| pattern.matches(['#', '?']).count() <= 1), "{name}");
        }
    }

    #[test]
    fn one_name_means_what_its_driver_says() {
        let signals = |driver| {
            let selected = TABLE.select(TABLE.driver(driver), &["link.rx_packets".into(), "rx_missed_errors".into()]);
            selected.into_iter().filter(|(place, _)| *place == 1).map(|(_, counter)| counter.signal).collect::<Vec<_>>()
        };
        assert_eq!(
            [signals("i40e"), signals("ixgbe"), signals("ena")],
            [vec![Signal::RingFull], vec![Signal::NicBufferFull], vec![]]
        );
    }
}
