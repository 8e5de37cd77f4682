//! Decides which interface each dump and reading is of.

use std::collections::BTreeSet;

use ledger::model::host_health::Event;
use ledger::model::text::some_of;

use super::dump::Dump;
use super::readings::{Readings, Series, Tool};
use super::ticket::Ticket;
use super::{Mistake, NAMELESS, Pasted};
use crate::drivers::{Driver, TABLE};
use crate::kernel_log::Found;

/// All that a ticket has of one interface's counters.
#[derive(Debug, Default)]
pub struct Interface {
    pub name: String,
    /// As `--driver`, `ethtool -i` or the log gives it.
    pub driver: Option<String>,
    pub dumps: Vec<Dump>,
    pub series: Vec<Series>,
}

fn recognised(dump: &Dump) -> Option<&'static str> {
    TABLE.recognise(&dump.names).map(Driver::name)
}

fn entry<'a>(all: &'a mut Vec<Interface>, name: &str) -> &'a mut Interface {
    let place = all.iter().position(|known| known.name == name).unwrap_or_else(|| {
        all.push(Interface { name: name.into(), ..Interface::default() });
        all.len() - 1
    });
    &mut all[place]
}

fn only<T>(mut all: impl Iterator<Item = T>) -> Option<T> {
    all.next().filter(|_| all.next().is_none())
}

/// Whether the link's statistics have a large count that the dump has too, give or take the time between them.
fn share_a_count(dump: &Dump, link: &Series) -> bool {
    let close = |own: u64, other: u64| own >= 1000 && own.abs_diff(other) <= own / 100;
    let counts =
        dump.names.iter().zip(&dump.values).filter(|(name, _)| *name == "rx_packets" || TABLE.is_troubling(name));
    counts.into_iter().any(|(_, &own)| link.after.values().any(|&other| close(own, other)))
}

/// The interface of a dump that does not name its own.
fn owner(dump: &Dump, all: &[Interface], found: &[Found]) -> Result<String, Mistake> {
    let driver = recognised(dump);
    let fits = |other: Option<&str>| driver.zip(other).is_none_or(|(own, other)| own == other);
    let dumped = all.iter().filter(|known| known.dumps.first().is_some_and(|first| fits(recognised(first))));
    let linked = || all.iter().filter(|known| known.dumps.is_empty() && known.name != "lo");
    let alike = linked().filter(|known| known.series.iter().any(|link| share_a_count(dump, link)));
    if let Some(known) = only(dumped).or_else(|| only(alike)).or_else(|| only(linked())) {
        return Ok(known.name.clone());
    }
    let is_trouble = |one: &&Found| !one.line.event.is_the_hosts() && one.line.event != Event::LinkUp;
    let could_be = |one: &&Found| {
        fits(Some(TABLE.driver(&one.driver).map_or(one.driver.as_str(), Driver::name)).filter(|name| !name.is_empty()))
    };
    let logged: BTreeSet<&str> =
        found.iter().filter(is_trouble).filter(could_be).map(|one| one.line.interface.as_str()).collect();
    let is_taken = all.iter().any(|known| known.name == NAMELESS && !known.dumps.is_empty());
    match logged.first() {
        Some(_) if logged.len() > 1 => Err(Mistake(format!(
            "the log tells of {}; say with --interface which of them the dump is of",
            some_of(&logged)
        ))),
        Some(name) => Ok((*name).into()),
        None => Ok(driver.filter(|_| is_taken).map_or(NAMELESS.into(), |driver| format!("the {driver} NIC"))),
    }
}

/// A bond's statistics hold its members', so only what they leave is its own.
fn take_members_from_bonds(series: &mut [Series], readings: &Readings) {
    let members: Vec<Series> = series
        .iter()
        .filter(|one| one.tool != Tool::Tc && readings.members.contains_key(&one.subject))
        .cloned()
        .collect();
    for member in members {
        let named = Some(&readings.members[&member.subject]).filter(|bond| !bond.is_empty());
        let bond = named.or(only(readings.bonds.iter()));
        let Some(bond) = series.iter_mut().find(|one| one.tool == member.tool && Some(&one.subject) == bond) else {
            continue;
        };
        let sides = [Some((&mut bond.after, &member.after)), bond.before.as_mut().zip(member.before.as_ref())];
        for (own, theirs) in sides.into_iter().flatten() {
            for (name, value) in own.iter_mut().filter(|(name, _)| !name.ends_with("packets")) {
                *value = value.saturating_sub(theirs.get(name).copied().unwrap_or(0));
            }
        }
    }
}

pub fn gather(
    pasted: &Pasted,
    ticket: &mut Ticket,
    mut series: Vec<Series>,
    found: &[Found],
) -> Result<Vec<Interface>, Mistake> {
    take_members_from_bonds(&mut series, &ticket.readings);
    let mut all = Vec::new();
    let (named, nameless): (Vec<Series>, Vec<Series>) = series.into_iter().partition(|one| !one.subject.is_empty());
    named.into_iter().for_each(|one| entry(&mut all, &one.subject.clone()).series.push(one));
    let dumps = std::mem::take(&mut ticket.dumps);
    // A dump without its command belongs with the only one that has it, whichever comes first.
    let first_named =
        only(dumps.iter().filter_map(|dump| dump.interface.as_ref()).collect::<BTreeSet<_>>().into_iter())
            .and_then(|name| dumps.iter().find(|dump| dump.interface.as_ref() == Some(name)))
            .cloned();
    for dump in dumps {
        let same =
            first_named.as_ref().filter(|named| recognised(named).zip(recognised(&dump)).is_none_or(|(a, b)| a == b));
        let given =
            dump.interface.as_deref().or(pasted.interface).or(same.and_then(|named| named.interface.as_deref()));
        let name = given.map_or_else(|| owner(&dump, &all, found), |name| Ok(name.into()))?;
        entry(&mut all, &name).dumps.push(dump);
    }
    let sole = only(all.iter().filter(|known| known.name != "lo")).map(|known| known.name.clone());
    let name = pasted.interface.or(sole.as_deref()).unwrap_or(NAMELESS);
    nameless.into_iter().for_each(|one| entry(&mut all, name).series.push(one));

    if let Some(wanted) = pasted.interface {
        let is_logged = found.iter().any(|one| one.line.interface == wanted);
        if !all.is_empty() && !is_logged && all.iter().all(|known| known.name != wanted) {
            let names = some_of(all.iter().map(|known| &known.name));
            return Err(Mistake(format!(
                "the text has the counters of {names}, and none of {wanted}; change --interface"
            )));
        }
        all.retain(|known| known.name == wanted);
    }
    let is_alone = all.len() == 1;
    for known in &mut all {
        let is_meant = is_alone || !known.dumps.is_empty();
        let told = ticket.drivers.iter().find(|(name, _)| name.as_ref().map_or(is_meant, |name| *name == known.name));
        let logged = found.iter().find(|one| one.line.interface == known.name && !one.driver.is_empty());
        let given = pasted.driver.filter(|_| is_meant).map(String::from);
        known.driver = given.or(told.map(|(_, driver)| driver.clone())).or(logged.map(|one| one.driver.clone()));
    }
    Ok(all)
}
