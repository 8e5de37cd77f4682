//! Text from a ticket to a diagnosis: the output of `ethtool -S` and the other usual tools, and the kernel's log.

mod answer;
mod blocks;
mod compare;
mod counters;
mod diff;
pub mod dump;
mod host;
mod interfaces;
mod links;
mod log;
mod qdiscs;
mod readings;
mod softnet;
mod stack;
mod ticket;
mod tidy;

use std::collections::BTreeSet;
use std::time::Duration;

use ledger::diagnose::diagnosis::Diagnosis;
use ledger::diagnose::rules::{self, Case};
use ledger::model::host_health::fault::Basis;
use ledger::model::host_health::{Event, Nic, Source};
use ledger::model::text::some_of;
use ledger::model::time::{Span, Time};

use crate::drivers::TABLE;
use crate::kernel_log::Found;
use interfaces::Interface;
use readings::Series;
use ticket::Ticket;

/// What an interface is called when nothing names it.
const NAMELESS: &str = "the NIC";
/// Dumps have no time. They are given one that is far from any line's, so that neither explains the other by chance.
const DUMPED: Span = Span::new(Time::from_secs(5_000_000_000), Time::from_secs(5_000_000_001));
const READABLE: &str = "Give the output of `ethtool -S`, `dmesg`, `ip -s link`, `ifconfig`, `nstat`, `netstat -s`, `conntrack -S` \
                        or `tc -s qdisc`, or dev, snmp, netstat or softnet_stat from /proc/net";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Mistake(String);

/// A part of the text that could hold a fault, and was not understood.
#[derive(Clone, Debug)]
struct Unread {
    what: String,
    why: String,
}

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
    /// These may hold anything.
    pub files: Vec<Text<'a>>,
    /// These are said to hold counters, and this the log.
    pub dumps: Vec<Text<'a>>,
    pub log: Option<Text<'a>>,
}

fn read_dumps(pasted: &Pasted, ticket: &mut Ticket) -> Result<(), Mistake> {
    let mut one_each = true;
    for &text in &pasted.dumps {
        let had = ticket.read(text);
        let is_the_log_too = pasted.log.is_some_and(|log| log.name == text.name);
        if !(had.counters || is_the_log_too && had.log) {
            let hint = if had.events { "This is a kernel log, for --dmesg" } else { READABLE };
            return Err(Mistake(format!("{} has no counters that can be read. {hint}", text.name)));
        }
        one_each &= had.dumps == 1;
    }
    // Given as before and after, they must be of one device.
    match &ticket.dumps[..] {
        [before, after] if one_each && pasted.dumps.len() == 2 => compare::check(before, after).map(drop),
        _ => Ok(()),
    }
}

fn read_log(log: Text, ticket: &mut Ticket) -> Result<(), Mistake> {
    let had = ticket.read(log);
    let name = log.name;
    // A crash leaves NULs in a log file, so they alone do not make it something else.
    if log.text.trim().is_empty() || (log.text.contains('\0') && !had.events) {
        let what = if log.text.contains('\0') { "not text" } else { "empty" };
        return Err(Mistake(format!("{name} is {what}; give the output of dmesg or `journalctl -k`")));
    }
    let is_a_dump = had.dumps > 0 && ticket.dumps.last().is_some_and(|dump| TABLE.recognise(&dump.names).is_some());
    if is_a_dump && !had.log {
        return Err(Mistake(format!("{name} is the output of `ethtool -S`, for --ethtool")));
    }
    Ok(())
}

fn read(pasted: &Pasted) -> Result<Ticket, Mistake> {
    let mut ticket = Ticket::default();
    read_dumps(pasted, &mut ticket)?;
    if let Some(log) = pasted.log.filter(|log| pasted.dumps.iter().all(|dump| dump.name != log.name)) {
        read_log(log, &mut ticket)?;
    }
    let had: Vec<_> = pasted.files.iter().map(|&text| ticket.read(text)).collect();
    if pasted.dumps.is_empty() && pasted.log.is_none() && !had.iter().any(|had| had.counters || had.log) {
        let names = some_of(pasted.files.iter().map(|text| text.name));
        return Err(Mistake(format!(
            "no counters and no lines of the kernel's log could be read in {names}. {READABLE}"
        )));
    }
    Ok(ticket)
}

/// A ticket, sorted by what each part is about.
struct Sorted {
    interfaces: Vec<Interface>,
    of_host: Vec<Series>,
    /// `None` if it has no log.
    found: Option<Vec<Found>>,
    without_link: Vec<String>,
    notes: Vec<String>,
}

impl Sorted {
    fn tools(&self, twice: bool) -> BTreeSet<&'static str> {
        let series = self.interfaces.iter().flat_map(|interface| &interface.series).chain(&self.of_host);
        let dumped = self.interfaces.iter().any(|one| !one.dumps.is_empty() && (one.dumps.len() > 1) == twice);
        let others = series.filter(|series| series.before.is_some() == twice).map(|series| series.tool.name());
        others.chain(dumped.then_some("ethtool -S")).collect()
    }

    fn add_log(&self, pasted: &Pasted, case: &mut Case) {
        let Some(mut found) = self.found.clone() else { return };
        case.vitals.seen.add(Source::KernelLog);
        case.notes.extend(found.is_empty().then(|| "no line of the log tells of a known fault".into()));
        let sole = self.interfaces.first().filter(|_| self.interfaces.len() == 1).map(|one| one.name.as_str());
        if let Some(name) = pasted.interface.or(sole) {
            let nameless = found.iter_mut().filter(|one| one.line.interface == NAMELESS);
            nameless.for_each(|one| one.line.interface = name.into());
        }
        // A line with only a bus address may be about the interface that was asked for.
        let is_wanted = |Found { line, bus, .. }: &Found| {
            line.event.is_the_hosts()
                || line.interface == *bus
                || pasted.interface.is_none_or(|only| only == line.interface)
        };
        let others: BTreeSet<&str> =
            found.iter().filter(|one| !is_wanted(one)).map(|one| one.line.interface.as_str()).collect();
        case.notes
            .extend((!others.is_empty()).then(|| format!("the log's lines about {} are left out", some_of(&others))));
        found.retain(is_wanted);
        for Found { line, driver, .. } in
            found.iter().filter(|one| !one.line.event.is_the_hosts() && one.line.event != Event::LinkUp)
        {
            match case.vitals.nics.iter_mut().find(|nic| nic.name == line.interface) {
                Some(nic) if nic.driver.is_empty() => nic.driver.clone_from(driver),
                Some(_) => {}
                None => case.vitals.nics.push(Nic {
                    name: line.interface.clone(),
                    driver: driver.clone(),
                    ..Nic::default()
                }),
            }
        }
        case.vitals.log = log::fold(found.into_iter().map(|one| one.line));
        let first = case.vitals.log.iter().map(|line| line.at).min().unwrap_or(DUMPED.start);
        case.span.start = first - Duration::from_secs(1);
    }

    /// From the log, and the counters that were read as often as `basis` says.
    fn diagnose(&self, pasted: &Pasted, basis: Basis, unread: &mut Vec<Unread>) -> Result<Diagnosis, Mistake> {
        let twice = basis == Basis::TwoDumps;
        let of_host: Vec<&Series> = self.of_host.iter().filter(|series| series.before.is_some() == twice).collect();
        let vitals = host::vitals(&of_host, unread);
        let mut case = Case { basis, span: DUMPED, vitals, notes: self.notes.clone(), ..Case::default() };
        for interface in &self.interfaces {
            case.vitals.nics.extend(counters::nic(interface, twice, &mut case.notes)?);
        }
        case.down.extend(self.without_link.iter().map(|name| (name.clone(), [DUMPED].into_iter().collect())));
        self.add_log(pasted, &mut case);
        let drivers: BTreeSet<&str> =
            case.vitals.nics.iter().map(|nic| nic.driver.as_str()).filter(|name| !name.is_empty()).collect();
        case.facts.extend((!drivers.is_empty()).then(|| ("driver".into(), some_of(drivers))));
        Ok(rules::diagnose(&case))
    }
}

pub fn diagnose(pasted: &Pasted) -> Result<Diagnosis, Mistake> {
    let mut ticket = read(pasted)?;
    let (series, of_host) = ticket.readings.series()?.into_iter().partition(|series| series.tool.is_of_an_interface());
    let found = log::together(&ticket.logs);
    let sorted = Sorted {
        interfaces: interfaces::gather(pasted, &mut ticket, series, &found)?,
        of_host,
        found: (!ticket.logs.is_empty()).then_some(found),
        without_link: ticket
            .readings
            .is_down
            .into_iter()
            .filter_map(|(name, is_down)| is_down.then_some(name))
            .collect(),
        notes: ticket.readings.notes,
    };
    let mut unread = ticket.unread;
    let mut by = |basis| sorted.diagnose(pasted, basis, &mut unread);
    let once = sorted.tools(false);
    let mut diagnosis = match (sorted.tools(true).is_empty(), once.is_empty()) {
        (true, true) => by(Basis::Log)?,
        (true, false) => by(Basis::Lifetime)?,
        (false, true) => by(Basis::TwoDumps)?,
        (false, false) => answer::of_both(by(Basis::TwoDumps)?, by(Basis::Lifetime)?, &some_of(once)),
    };
    answer::admit(&mut diagnosis, &unread);
    Ok(diagnosis)
}
