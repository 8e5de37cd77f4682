//! Text from a ticket to the case that the ledger decides: one or two dumps of `ethtool -S`, and the kernel's log.

mod compare;
pub mod dump;
mod log;
mod tidy;

use std::collections::HashMap;
use std::time::Duration;

use ledger::diagnose::rules::Case;
use ledger::model::host_health::fault::Basis;
use ledger::model::host_health::{Nic, Source, Vitals, nic};
use ledger::model::text::{count, fit, some_of};
use ledger::model::time::{Span, Time};

use crate::drivers::TABLE;
use crate::kernel_log::Found;
use dump::Dump;

/// What an interface is called when nothing names it.
const NAMELESS: &str = "the NIC";
/// Dumps have no time. They are given one that is far from any line's, so that neither explains the other by chance.
const DUMPED: Span = Span::new(Time::from_secs(5_000_000_000), Time::from_secs(5_000_000_001));

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Mistake(String);

/// Some text, and what to call it in a message.
#[derive(Clone, Copy, Debug)]
pub struct Text<'a> {
    pub name: &'a str,
    pub text: &'a str,
}

#[derive(Clone, Debug, Default)]
pub struct Pasted<'a> {
    pub driver: Option<&'a str>,
    pub interface: Option<&'a str>,
    pub dumps: Vec<Text<'a>>,
    pub log: Option<Text<'a>>,
}

fn dumps_in(Text { name, text }: Text, interface: Option<&str>) -> Result<Vec<Dump>, Mistake> {
    let mut dumps = dump::parse(text);
    if dumps.is_empty() {
        let hint = if log::parse(text).is_empty() {
            "lines like \"rx_packets: 1200\""
        } else {
            "this is a kernel log, for --dmesg"
        };
        return Err(Mistake(format!("{name} has no counters of `ethtool -S`: {hint}")));
    }
    if dumps.iter().any(|dump| interface.is_some() && dump.interface.as_deref() == interface) {
        dumps.retain(|dump| dump.interface.as_deref() == interface);
    }
    Ok(dumps)
}

fn nic_of(pasted: &Pasted, dumps: &[Dump], notes: &mut Vec<String>) -> Result<Nic, Mistake> {
    let (before, after) = match dumps {
        [only] => (None, only),
        [before, after] => (Some(before), after),
        _ => {
            return Err(Mistake(format!(
                "that is {} dumps; give one, or two of one interface (choose it with --interface)",
                dumps.len()
            )));
        }
    };
    notes.extend(before.map(|before| compare::check(before, after)).transpose()?.into_iter().flatten());
    let unreadable: Vec<&String> = dumps.iter().flat_map(|dump| &dump.unreadable).collect();
    notes.extend(
        unreadable.first().map(|line| {
            format!("{} had no count, and left out: \"{}\"", count(unreadable.len(), "line"), fit(line, 60))
        }),
    );
    let (named, recognised) = (pasted.driver.or(after.driver.as_deref()), TABLE.recognise(&after.names));
    let driver = named.map_or(recognised, |name| TABLE.driver(name));
    if let Some((given, found)) = driver.zip(recognised).filter(|(given, found)| given.name() != found.name()) {
        return Err(Mistake(format!(
            "these are the counters of {}, and not of {}; leave out --driver",
            found.name(),
            given.name()
        )));
    }
    if let Some(name) = named.filter(|_| driver.is_none()) {
        let known: Vec<&str> = TABLE.drivers().collect();
        notes.push(format!("the driver {name} is not known. These are: {}", known.join(", ")));
    }
    let earlier: Option<HashMap<&String, u64>> =
        before.map(|dump| dump.names.iter().zip(dump.values.iter().copied()).collect());
    let (places, counters): (Vec<usize>, Vec<_>) = TABLE.select(driver, &after.names).into_iter().unzip();
    let then = |place: &usize| earlier.as_ref().map_or(Some(0), |earlier| earlier.get(&after.names[*place]).copied());
    let (then, now): (Vec<_>, Vec<_>) = places.iter().map(|place| (then(place), after.values[*place])).unzip();
    let name = pasted.interface.or(dumps.iter().find_map(|dump| dump.interface.as_deref())).unwrap_or(NAMELESS);
    Ok(Nic {
        name: name.into(),
        driver: driver.map(|driver| driver.name()).or(named).unwrap_or_default().into(),
        mapped: driver.is_some(),
        ..nic::between(&counters, &then, &now, DUMPED)
    })
}

/// Gives each line the name of its interface, since some lines name only the device, or nothing.
fn name_the_lines(found: &mut [Found]) {
    let named = found.iter().filter(|one| !one.line.interface.is_empty());
    let by_bus: HashMap<String, String> = named.map(|one| (one.bus.clone(), one.line.interface.clone())).collect();
    let only = by_bus.values().next().filter(|first| by_bus.values().all(|name| name == *first));
    for one in found.iter_mut().filter(|one| one.line.interface.is_empty() && !one.line.event.is_the_hosts()) {
        let name = by_bus.get(&one.bus).or(only.filter(|_| one.bus.is_empty()));
        one.line.interface =
            name.cloned().unwrap_or_else(|| if one.bus.is_empty() { NAMELESS.into() } else { one.bus.clone() });
    }
}

fn add_log(pasted: &Pasted, Text { name, text }: Text, case: &mut Case) -> Result<(), Mistake> {
    let mut found = log::parse(text);
    // A crash leaves NULs in a log file, so they alone do not make it something else.
    if text.trim().is_empty() || (text.contains('\0') && found.is_empty()) {
        return Err(Mistake(format!(
            "{name} is {}; give the output of dmesg or `journalctl -k`",
            if text.contains('\0') { "not text" } else { "empty" }
        )));
    }
    if found.is_empty() && dump::parse(text).first().is_some_and(|dump| TABLE.recognise(&dump.names).is_some()) {
        return Err(Mistake(format!("{name} is the output of `ethtool -S`, for --ethtool")));
    }
    case.notes.extend(found.is_empty().then(|| format!("no line of {name} tells of a stall or a reset")));
    name_the_lines(&mut found);
    let mut devices: Vec<(&str, &str)> = Vec::new();
    for one in found.iter().filter(|one| !one.line.interface.is_empty()) {
        if !devices.iter().any(|(name, _)| *name == one.line.interface) {
            devices.push((&one.line.interface, &one.driver));
        }
    }
    let mut renamed = None;
    match (case.vitals.nics.first_mut(), &devices[..]) {
        (Some(nic), [(name, driver)])
            if nic.name == NAMELESS && (driver.is_empty() || nic.driver.is_empty() || nic.driver == *driver) =>
        {
            nic.name = (*name).into();
        }
        (Some(nic), [(NAMELESS, _)]) => renamed = Some(nic.name.clone()),
        (Some(nic), [_, _, ..]) if nic.name == NAMELESS => {
            let names = some_of(devices.iter().map(|(name, _)| name));
            return Err(Mistake(format!(
                "the log tells of {names}; say with --interface which of them the dump is of"
            )));
        }
        _ => {}
    }
    let others = devices.iter().filter(|(name, _)| {
        renamed.is_none() && pasted.interface.is_none_or(|only| only == *name || *name == NAMELESS)
    });
    let nics =
        others.map(|(name, driver)| Nic { name: (*name).into(), driver: (*driver).into(), ..Nic::default() }).collect();
    let mut log: Vec<_> = found.into_iter().map(|one| one.line).collect();
    if let Some(name) = renamed {
        log.iter_mut().filter(|line| line.interface == NAMELESS).for_each(|line| line.interface.clone_from(&name));
    }
    let first = log.iter().map(|line| line.at).min().unwrap_or(DUMPED.start);
    case.span.start = first - Duration::from_secs(1);
    case.vitals.join(Vitals { seen: Source::KernelLog.into(), nics, log, ..Vitals::default() });
    Ok(())
}

pub fn case(pasted: &Pasted) -> Result<Case, Mistake> {
    let mut dumps = Vec::new();
    for &text in &pasted.dumps {
        dumps.extend(dumps_in(text, pasted.interface)?);
    }
    let basis = [Basis::Log, Basis::Lifetime].get(dumps.len()).copied().unwrap_or(Basis::TwoDumps);
    let mut case = Case { basis, span: DUMPED, ..Case::default() };
    if !dumps.is_empty() {
        case.vitals.nics.push(nic_of(pasted, &dumps, &mut case.notes)?);
    }
    if let Some(log) = pasted.log {
        add_log(pasted, log, &mut case)?;
    }
    let driver = case.vitals.nics.first().map(|nic| nic.driver.clone()).filter(|driver| !driver.is_empty());
    case.facts.extend(driver.map(|driver| ("driver".into(), driver)));
    Ok(case)
}
