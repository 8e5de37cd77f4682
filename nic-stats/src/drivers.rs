//! Finds, among a driver's statistics, the few that mean something. `drivers.toml` is the knowledge; this applies it.

mod select;

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use ledger::model::host_health::{Set, Signal};
use regex_lite::Regex;
use serde::{Deserialize, Deserializer};

/// Marks the kernel's link statistics among a driver's own.
pub const LINK: &str = "link.";

type Signals = BTreeMap<Signal, Vec<String>>;

#[derive(Debug)]
struct Pattern(Regex);

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Regex::new(&String::deserialize(from)?).map(Self).map_err(serde::de::Error::custom)
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Driver {
    names: Vec<String>,
    signs: Vec<String>,
    #[serde(default)]
    proofs: BTreeMap<Signal, String>,
    harmless: Option<Pattern>,
    #[serde(default)]
    noted: BTreeMap<String, String>,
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
    troubling: Pattern,
    untroubling: Pattern,
    standard: Signals,
    unknown: Signals,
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

/// Without the number that [`Table::qualify`] gives to a name that repeats.
fn unnumbered(name: &str) -> &str {
    let split = name.strip_suffix(')').and_then(|rest| rest.rsplit_once(" ("));
    split.filter(|(_, times)| times.parse::<u32>().is_ok()).map_or(name, |(first, _)| first)
}

impl Driver {
    pub fn name(&self) -> &str {
        &self.names[0]
    }

    /// How many of its signs are among `names`.
    pub fn signs_in(&self, names: &[String]) -> usize {
        let is_there = |sign: &str| names.iter().any(|name| fit(sign, name).is_some());
        self.signs.iter().filter(|sign| sign.split(" & ").all(is_there)).map(|sign| sign.split(" & ").count()).sum()
    }

    /// The signals that this version of it may never raise, so that their silence means nothing.
    pub fn unproven(&self, names: &[String]) -> Set {
        self.proofs.iter().filter(|(_, proof)| !names.contains(proof)).map(|(signal, _)| *signal).collect()
    }

    /// Why a counter that looks like a fault is none.
    pub fn note_on(&self, name: &str) -> Option<&str> {
        self.noted.get(name).map(String::as_str)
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
        let mut scored: Vec<(usize, &Driver)> =
            self.driver.iter().map(|driver| (driver.signs_in(names), driver)).collect();
        scored.sort_by_key(|(signs, _)| std::cmp::Reverse(*signs));
        (scored[0].0 > scored[1].0).then_some(scored[0].1)
    }

    /// Whether `name` is like that of a counter of drops or errors.
    pub fn is_troubling(&self, name: &str) -> bool {
        let words = name.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        self.troubling.0.is_match(&words) && !self.untroubling.0.is_match(&words)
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
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_promised_driver_is_in_the_table_and_is_known_by_its_own_signs() {
        let promised = "ena mlx5 ice i40e ixgbe igb bnxt_en sfc virtio_net gve mana hv_netvsc vmxnet3 veth \
                        iavf e1000e igc tg3 bnx2x be2net";
        for name in promised.split(' ') {
            let driver = TABLE.driver(name).unwrap();
            let names: Vec<String> = driver
                .signs
                .iter()
                .flat_map(|sign| sign.split(" & "))
                .map(|sign| sign.replace(['#', '?'], "3"))
                .collect();
            assert_eq!(TABLE.recognise(&names).unwrap().name(), driver.name());
            let patterns = driver.signals.values().flatten().flat_map(|choice| choice.split(['+', '|']));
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
            [vec![Signal::RingFull], vec![Signal::NicBufferFull], vec![Signal::Unmapped]]
        );
    }

    #[test]
    fn a_name_is_judged_by_its_words() {
        for name in
            ["rx_fw_discards", "[hw] rx nobuffer discards", "RxCRCErrors", "rx_missed", "tx.underrun", "rx_no_bufs"]
        {
            assert!(TABLE.is_troubling(name), "{name}");
        }
        for name in
            ["unmask_interrupt", "tx_deferred", "rx_error_bytes", "rx_xdp_drop", "fdir_miss", "fec_corrected_errors"]
        {
            assert!(!TABLE.is_troubling(name), "{name}");
        }
    }
}
