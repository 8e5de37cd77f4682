//! Whether two dumps are of one device, and in the right order.

use std::collections::{BTreeSet, HashMap};

use ledger::model::text::{count, number};

use super::Mistake;
use super::dump::Dump;
use crate::drivers::{TABLE, shape};

fn different(how: String) -> Mistake {
    Mistake(format!("the two dumps are from different devices: {how}; give two of one interface"))
}

fn same_device(before: &Dump, after: &Dump) -> Result<(), Mistake> {
    let driver = |dump: &Dump| TABLE.recognise(&dump.names).map(|driver| driver.name());
    let peer = |dump: &Dump| dump.names.iter().position(|name| name == "peer_ifindex").map(|place| dump.values[place]);
    let shapes = |dump: &Dump| dump.names.iter().map(|name| shape(name)).collect::<BTreeSet<_>>();
    let (first, second) = (shapes(before), shapes(after));
    if let Some((a, b)) = before.interface.as_ref().zip(after.interface.as_ref()).filter(|(a, b)| a != b) {
        Err(different(format!("the first is of {a} and the second of {b}")))
    } else if let Some((a, b)) = driver(before).zip(driver(after)).filter(|(a, b)| a != b) {
        Err(different(format!("the first has the counters of {a} and the second those of {b}")))
    } else if peer(before).zip(peer(after)).is_some_and(|(a, b)| a != b) {
        Err(different("their peer_ifindex differs".into()))
    } else if first.is_disjoint(&second) {
        Err(different("they have no counter in common".into()))
    } else if first.difference(&second).count().min(second.difference(&first).count()) > 2 {
        // One may be cut short or filtered, but then it has nothing that the other lacks.
        Err(different("each has counters that the other lacks".into()))
    } else {
        Ok(())
    }
}

/// Checks the pair, and returns what the reader should know about it.
pub fn check(before: &Dump, after: &Dump) -> Result<Vec<String>, Mistake> {
    same_device(before, after)?;
    let earlier: HashMap<&String, u64> = before.names.iter().zip(before.values.iter().copied()).collect();
    let pairs = after.names.iter().zip(&after.values).filter(|(name, _)| !TABLE.is_gauge(name));
    let pairs: Vec<(&str, u64, u64)> =
        pairs.filter_map(|(name, &now)| Some((name.as_str(), *earlier.get(name)?, now))).collect();
    let fell: Vec<_> = pairs.iter().filter(|(_, then, now)| now < then).collect();
    let rose: Vec<_> = pairs.iter().filter(|(_, then, now)| now > then).collect();
    let lasting = |(name, ..): &&&(&str, u64, u64)| TABLE.outlasts_a_reset(name);
    let mut notes = Vec::new();
    let Some((name, then, now)) = fell.iter().find(lasting).or(fell.first()) else {
        notes.extend(rose.is_empty().then(|| "no counter differs between the two dumps".into()));
        let was_blank = before.values.len() > 20 && before.values.iter().all(|&value| value == 0);
        notes.extend(was_blank.then(|| {
            "the first dump is all zeros. If it was taken during a reset, these rises are lifetime totals".into()
        }));
        return Ok(notes);
    };
    let example = format!("{name} falls from {} to {}", number(*then), number(*now));
    let queues_changed = before.names.len() != after.names.len() && fell.iter().all(|(name, ..)| shape(name) != *name);
    if after.values.iter().all(|&value| value == 0) {
        Err(Mistake("the second dump is all zeros, as a driver gives during a reset, or the two are in the wrong order; take it again".into()))
    } else if fell.iter().any(|pair| lasting(&pair)) && rose.iter().any(|pair| lasting(&pair)) {
        Err(different(format!("{example} while other counts of restarts rise")))
    } else if rose.is_empty() || fell.iter().any(|pair| lasting(&pair)) {
        Err(Mistake(format!(
            "the two dumps look to be in the wrong order: {example}. Give the earlier one first. If it is, the counters \
             were reset in between or the devices differ, and what rose is unknown: give the later one alone"
        )))
    } else if rose.iter().any(|pair| lasting(&pair)) || queues_changed || fell.len() * 4 <= rose.len() {
        notes.push(format!(
            "{} started again or fell between the dumps, and are left out ({example})",
            count(fell.len(), "counter")
        ));
        Ok(notes)
    } else {
        let how = format!(
            "{} fell and {} rose ({example}), unless the host was restarted in between",
            count(fell.len(), "counter"),
            rose.len()
        );
        Err(different(how))
    }
}
