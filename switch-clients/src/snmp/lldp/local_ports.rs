//! The interface behind each of LLDP's port numbers.
//!
//! LLDP-MIB makes the number a bridge's port on a bridge, and an ifIndex elsewhere. Junos uses the ifIndex though it is a
//! bridge, and others use neither, so the port's id and description are read too, and all must point one way.

use std::collections::{BTreeSet, HashMap};

use ledger::model::port_names;
use ledger::model::port_sample::{Mac, mac};
use ledger::only;

use crate::snmp::names::Names;
use crate::snmp::tables::{ADDRESS, ALIAS, BRIDGE_PORTS, Column, LOCAL_PORTS, LONG_NAME, NAME, TYPE, Table};

const ID_KIND: Column = LOCAL_PORTS[0];
const ID: Column = LOCAL_PORTS[1];
const DESCRIPTION: Column = LOCAL_PORTS[2];
/// Values of LldpPortIdSubtype.
const IS_AN_ALIAS: u64 = 1;
const IS_A_NAME: u64 = 5;
/// IANA's ifTypes of loopbacks, virtual interfaces, tunnels and VLANs.
const NO_CABLE: [u64; 5] = [24, 53, 131, 135, 136];

/// Interfaces that a reading allows. An empty set says nothing.
type Candidates = BTreeSet<u32>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Unplaced {
    Unknown,
    Disputed,
    Uncounted,
}

/// What a switch may mean by its numbers.
#[derive(Clone, Copy, PartialEq)]
enum Numbering {
    Index,
    BridgePort,
    IdIsIndex,
    /// For ports with names such as "17".
    IdIsName,
}

pub(super) struct LocalPorts<'a> {
    table: &'a Table,
    names: &'a Names,
    by_name: HashMap<String, Candidates>,
    by_spelling: HashMap<String, Candidates>,
    by_alias: HashMap<String, Candidates>,
    by_mac: HashMap<Mac, Candidates>,
    /// Ids that several ports give, such as the chassis's MAC.
    shared_ids: BTreeSet<&'a [u8]>,
    /// Those that the switch's whole table of local ports leaves possible.
    numberings: Vec<Numbering>,
    /// Whether those account for every port in it.
    is_whole: bool,
}

/// What all the readings that say something allow.
fn agreed(readings: impl IntoIterator<Item = Candidates>) -> Result<u32, Unplaced> {
    let all = readings.into_iter().filter(|one| !one.is_empty()).reduce(|all, one| &all & &one);
    only(all.ok_or(Unplaced::Unknown)?).ok_or(Unplaced::Disputed)
}

impl<'a> LocalPorts<'a> {
    pub fn of(table: &'a Table, names: &'a Names) -> Self {
        let mut seen = BTreeSet::new();
        let ids = table.rows(ID).filter_map(|row| table.bytes(ID, row));
        let mut ports = Self {
            table,
            names,
            by_name: HashMap::new(),
            by_spelling: HashMap::new(),
            by_alias: HashMap::new(),
            by_mac: HashMap::new(),
            shared_ids: ids.filter(|id| !seen.insert(*id)).collect(),
            numberings: Vec::new(),
            is_whole: false,
        };
        names.given.keys().chain(names.ports.keys()).for_each(|&index| ports.learn(index));
        ports.choose_numberings();
        ports
    }

    /// Junos may speak for a port from its unit 0.
    fn port(&self, index: u32) -> u32 {
        if self.names.any(index).is_some_and(|name| name.ends_with(".0")) { self.names.whole(index) } else { index }
    }

    fn learn(&mut self, index: u32) {
        let port = self.port(index);
        for name in [NAME, LONG_NAME].into_iter().filter_map(|column| self.table.text(column, &[index])) {
            self.by_spelling.entry(port_names::key(&name)).or_default().insert(port);
            self.by_name.entry(name).or_default().insert(port);
        }
        if let Some(alias) = self.table.text(ALIAS, &[index]) {
            self.by_alias.entry(alias).or_default().insert(port);
        }
        // A VLAN's interface or a subinterface often has the MAC of a port.
        if let Some(address) = self.mac(ADDRESS, index).filter(|_| self.takes_a_cable(port)) {
            self.by_mac.entry(address).or_default().insert(port);
        }
    }

    fn mac(&self, column: Column, row: u32) -> Option<Mac> {
        mac(&self.table.id(column, &[row], true)?)
    }

    fn takes_a_cable(&self, index: u32) -> bool {
        self.names.any(index).is_some()
            && self.table.number(TYPE, &[index]).is_none_or(|kind| !NO_CABLE.contains(&kind))
    }

    fn named(&self, name: &str) -> Candidates {
        self.by_name.get(name).or_else(|| self.by_spelling.get(&port_names::key(name))).cloned().unwrap_or_default()
    }

    fn aliased(&self, alias: &str) -> Candidates {
        self.by_alias.get(alias).cloned().unwrap_or_default()
    }

    fn id(&self, number: u32) -> Option<String> {
        self.table.bytes(ID, &[number]).filter(|id| !self.shared_ids.contains(id))?;
        self.table.text(ID, &[number])
    }

    /// A bare number is a name only if the switch says so.
    fn by_id_as_name(&self, number: u32) -> Candidates {
        let kind = self.table.number(ID_KIND, &[number]);
        let is_a_name =
            |id: &String| kind == Some(IS_A_NAME) || (kind != Some(IS_AN_ALIAS) && id.parse::<u32>().is_err());
        self.id(number).filter(is_a_name).map(|id| self.named(&id)).unwrap_or_default()
    }

    /// Cisco calls a port's name its alias.
    fn by_id_otherwise(&self, number: u32) -> Candidates {
        if self.table.number(ID_KIND, &[number]) == Some(IS_AN_ALIAS) {
            return self.id(number).map(|id| &self.aliased(&id) | &self.named(&id)).unwrap_or_default();
        }
        let is_its_own = self.table.bytes(ID, &[number]).is_some_and(|id| !self.shared_ids.contains(id));
        self.mac(ID, number).filter(|_| is_its_own).and_then(|own| self.by_mac.get(&own)).cloned().unwrap_or_default()
    }

    /// It is the long name by the MIB, and on many switches what people wrote, which may be the far port's name.
    fn by_description(&self, number: u32) -> Candidates {
        let description = self.table.text(DESCRIPTION, &[number]);
        description.map(|text| &self.named(&text) | &self.aliased(&text)).unwrap_or_default()
    }

    /// By its id, where that is no bare number.
    fn identified(&self, number: u32) -> Option<Result<u32, Unplaced>> {
        let by_id =
            only(self.by_id_otherwise(number)).map(|index| agreed([[index].into(), self.by_description(number)]));
        only(self.by_id_as_name(number)).map(Ok).or(by_id)
    }

    fn by_numbering(&self, numbering: Numbering, number: u32) -> Option<u32> {
        let numeric_id = || self.id(number).filter(|id| id.parse::<u32>().is_ok());
        let index = match numbering {
            Numbering::Index => number,
            Numbering::BridgePort => self.table.pointer(BRIDGE_PORTS, number)?,
            Numbering::IdIsIndex => numeric_id()?.parse().ok()?,
            Numbering::IdIsName => only(self.named(&numeric_id()?))?,
        };
        Some(self.port(index)).filter(|&port| self.takes_a_cable(port))
    }

    /// One that puts an identified port elsewhere is wrong. Of the rest, those that fit every port are preferred.
    fn choose_numberings(&mut self) {
        let numbers: BTreeSet<u32> = self.table.indexes(ID).chain(self.table.indexes(DESCRIPTION)).collect();
        let identified: Vec<(u32, u32)> =
            numbers.iter().filter_map(|&number| Some((number, self.identified(number)?.ok()?))).collect();
        let mut possible = vec![Numbering::Index, Numbering::BridgePort, Numbering::IdIsIndex, Numbering::IdIsName];
        possible.retain(|&one| {
            identified.iter().all(|&(number, index)| self.by_numbering(one, number).is_none_or(|found| found == index))
        });
        let fits_all = |one: &Numbering| numbers.iter().all(|&number| self.by_numbering(*one, number).is_some());
        let whole: Vec<Numbering> = possible.iter().copied().filter(fits_all).collect();
        self.is_whole = !whole.is_empty();
        self.numberings = if self.is_whole { whole } else { possible };
    }

    fn by_numbers(&self, number: u32) -> Candidates {
        let found = |one: &Numbering| self.by_numbering(*one, number);
        // Small numbers are some interface's index by chance, so alone that counts only if it holds for every port.
        let is_chance =
            !self.is_whole && self.numberings.iter().all(|one| *one == Numbering::Index || found(one).is_none());
        self.numberings.iter().filter_map(found).filter(|_| !is_chance).collect()
    }

    pub fn find(&self, number: u32) -> Result<u32, Unplaced> {
        let index = self.identified(number).unwrap_or_else(|| {
            agreed([
                self.by_id_as_name(number),
                self.by_id_otherwise(number),
                self.by_description(number),
                self.by_numbers(number),
            ])
        })?;
        if self.names.ports.contains_key(&index) { Ok(index) } else { Err(Unplaced::Uncounted) }
    }
}
