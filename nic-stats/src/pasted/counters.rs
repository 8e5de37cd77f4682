//! One interface's dumps and readings to its vitals. They are read together, so that a drop in two is counted once.

use std::collections::HashMap;

use ledger::model::host_health::{Nic, Signal, nic};
use ledger::model::text::number;

use super::dump::Dump;
use super::interfaces::Interface;
use super::readings::{Series, Tool};
use super::{DUMPED, Mistake, compare, qdiscs};
use crate::drivers::{Driver, LINK, TABLE};

/// Counters, each with its earlier value and its later one.
#[derive(Default)]
struct Rows {
    names: Vec<String>,
    before: Vec<Option<u64>>,
    after: Vec<u64>,
    /// The kind of the qdisc whose drops are among them.
    qdisc: String,
}

impl Rows {
    fn add_series(&mut self, series: &Series) {
        for (name, &now) in &series.after {
            let kind = name.strip_prefix(qdiscs::DROPS);
            self.qdisc.extend(kind);
            let own = format!("{LINK}{}", kind.map_or(name.as_str(), |_| "qdisc"));
            if !self.names.contains(&own) {
                self.names.push(own);
                self.before.push(series.before.as_ref().map_or(Some(0), |before| before.get(name).copied()));
                self.after.push(now);
            }
        }
    }

    fn add_dumps(&mut self, before: Option<&Dump>, after: &Dump) {
        let earlier: Option<HashMap<&String, u64>> =
            before.map(|dump| dump.names.iter().zip(dump.values.iter().copied()).collect());
        self.before
            .extend(after.names.iter().map(|name| earlier.as_ref().map_or(Some(0), |all| all.get(name).copied())));
        self.names.extend_from_slice(&after.names);
        self.after.extend_from_slice(&after.values);
    }

    /// Why the counters that rose, and look like faults, are none.
    fn excuses(&self, driver: &Driver) -> Vec<String> {
        let excuse = |((name, before), after): ((&String, &Option<u64>), &u64)| {
            let why = driver.note_on(name)?;
            let rise = after.checked_sub((*before)?).filter(|rise| *rise > 0)?;
            Some(format!("{name} counted {}: {why}", number(rise)))
        };
        self.names.iter().zip(&self.before).zip(&self.after).filter_map(excuse).collect()
    }
}

fn driver(interface: &Interface, notes: &mut Vec<String>) -> Result<Option<&'static Driver>, Mistake> {
    let names = interface.dumps.last().map_or(&[][..], |dump| &dump.names);
    let recognised = TABLE.recognise(names);
    let Some(name) = &interface.driver else { return Ok(recognised) };
    let Some(given) = TABLE.driver(name) else {
        notes.push(format!(
            "the driver {name} is not known. These are: {}",
            TABLE.drivers().collect::<Vec<_>>().join(", ")
        ));
        return Ok(None);
    };
    // igc has all of igb's names, and a part of its dump has no others.
    let is_kin = |found: &Driver| [found.name(), given.name()] == ["igb", "igc"];
    match recognised.filter(|found| given.signs_in(names) == 0 && !is_kin(found)) {
        Some(found) => Err(Mistake(format!(
            "these are the counters of {}, and not of {}; leave out --driver",
            found.name(),
            given.name()
        ))),
        None => Ok(Some(given)),
    }
}

/// From the tools that were read twice if `twice`, and else from those read once. `None` if there are none.
pub fn nic(interface: &Interface, twice: bool, notes: &mut Vec<String>) -> Result<Option<Nic>, Mistake> {
    let mut rows = Rows::default();
    let series = || interface.series.iter().filter(|series| series.before.is_some() == twice);
    let link = series().filter(|series| series.tool != Tool::Tc).min_by_key(|series| series.tool);
    link.into_iter()
        .chain(series().filter(|series| series.tool == Tool::Tc))
        .for_each(|series| rows.add_series(series));
    match (&interface.dumps[..], twice) {
        ([only], false) => rows.add_dumps(None, only),
        ([first, between @ .., last], true) => {
            interface.dumps.windows(2).try_for_each(|pair| compare::check(&pair[0], &pair[1]).map(drop))?;
            notes.extend(compare::check(first, last)?);
            notes.extend(
                (!between.is_empty())
                    .then(|| format!("of the dumps of {}, the first and the last are compared", interface.name)),
            );
            rows.add_dumps(Some(first), last);
        }
        _ => {}
    }
    if rows.names.is_empty() {
        return Ok(None);
    }
    let driver = driver(interface, notes)?;
    let (places, counters): (Vec<usize>, Vec<_>) = TABLE.select(driver, &rows.names).into_iter().unzip();
    let (before, after): (Vec<_>, Vec<_>) = places.iter().map(|&place| (rows.before[place], rows.after[place])).unzip();
    let mut nic = Nic {
        name: interface.name.clone(),
        driver: driver.map(Driver::name).or(interface.driver.as_deref()).unwrap_or_default().into(),
        mapped: driver.is_some(),
        ..nic::between(&counters, &before, &after, DUMPED)
    };
    if let Some(driver) = driver {
        nic.known.remove(driver.unproven(&rows.names));
        notes.extend(rows.excuses(driver));
    }
    let queued = nic.rises.iter_mut().filter(|rise| rise.signal == Signal::QdiscDropped);
    queued.for_each(|rise| rise.counter = format!("{} drops", rows.qdisc));
    Ok(Some(nic))
}
