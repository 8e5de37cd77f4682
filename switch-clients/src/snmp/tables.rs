//! SNMP's tables to news of ports. A port is known by its name, since its index can change.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use ledger::model::port_names;
use ledger::model::port_sample::{Field, Neighbour, mac};
use ledger::model::time::Time;
use ledger::only;

use crate::news::{News, tidy};

type Column = &'static [u32];

macro_rules! column {
    (interface $number:literal) => {
        &[1, 3, 6, 1, 2, 1, 2, 2, 1, $number]
    };
    (extension $number:literal) => {
        &[1, 3, 6, 1, 2, 1, 31, 1, 1, 1, $number]
    };
    (local $number:literal) => {
        &[1, 0, 8802, 1, 1, 2, 1, 3, 7, 1, $number]
    };
    (remote $number:literal) => {
        &[1, 0, 8802, 1, 1, 2, 1, 4, 1, 1, $number]
    };
}

pub const SYSTEM_DESCRIPTION: Column = &[1, 3, 6, 1, 2, 1, 1, 1];
const NAME: Column = column!(extension 1);
/// In and out. Only 64-bit counters will do: 32 bits wrap in 3.4 s at 10 Gb/s.
const OCTETS: [Column; 2] = [column!(extension 6), column!(extension 10)];
const CASTS: [[Column; 3]; 2] = [
    [column!(extension 7), column!(extension 8), column!(extension 9)],
    [column!(extension 11), column!(extension 12), column!(extension 13)],
];
const PLAIN: [(Field, Column); 5] = [
    (Field::InDiscards, column!(interface 13)),
    (Field::InErrors, column!(interface 14)),
    (Field::OutDiscards, column!(interface 19)),
    (Field::OutErrors, column!(interface 20)),
    (Field::Mtu, column!(interface 4)),
];
const MEGABITS: Column = column!(extension 15);
const STATUS: Column = column!(interface 8);
const ADMIN_STATUS: Column = column!(interface 7);
/// In hundredths of a second.
const LAST_CHANGE: Column = column!(interface 9);
const LONG_NAME: Column = column!(interface 2);
const ADDRESS: Column = column!(interface 6);
const ALIAS: Column = column!(extension 18);
/// dot3adAggPortAttachedAggID, and ifStackStatus, whose index is the higher and the lower interface.
const ATTACHED_TO: Column = &[1, 2, 840, 10006, 300, 43, 1, 2, 1, 1, 13];
const STACK: Column = &[1, 3, 6, 1, 2, 1, 31, 1, 2, 1, 3];

pub const COUNTERS: [Column; 18] = [
    NAME,
    OCTETS[0],
    OCTETS[1],
    CASTS[0][0],
    CASTS[0][1],
    CASTS[0][2],
    CASTS[1][0],
    CASTS[1][1],
    CASTS[1][2],
    PLAIN[0].1,
    PLAIN[1].1,
    PLAIN[2].1,
    PLAIN[3].1,
    PLAIN[4].1,
    MEGABITS,
    STATUS,
    ADMIN_STATUS,
    LAST_CHANGE,
];
pub const DESCRIPTIONS: [Column; 3] = [LONG_NAME, ADDRESS, ALIAS];
pub const AGGREGATES: [Column; 2] = [ATTACHED_TO, STACK];
/// Id and description.
pub const LOCAL_PORTS: [Column; 2] = [column!(local 3), column!(local 4)];
/// The kind of chassis id and the id, the same of the port, its description, and the system's name.
pub const NEIGHBOURS: [Column; 6] =
    [column!(remote 4), column!(remote 5), column!(remote 6), column!(remote 7), column!(remote 8), column!(remote 9)];

#[derive(Clone, Debug)]
pub enum Datum {
    Wide(u64),
    Number(u64),
    Bytes(Vec<u8>),
}

#[derive(Clone, Debug)]
pub struct Cell {
    pub at: Time,
    pub datum: Datum,
}

#[derive(Clone, Debug, Default)]
pub struct Table(BTreeMap<Column, BTreeMap<Vec<u32>, Cell>>);

impl Table {
    pub fn insert(&mut self, column: Column, index: Vec<u32>, cell: Cell) {
        self.0.entry(column).or_default().insert(index, cell);
    }

    pub(super) fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    fn rows(&self, column: Column) -> impl Iterator<Item = &[u32]> {
        self.0.get(column).into_iter().flat_map(BTreeMap::keys).map(Vec::as_slice)
    }

    fn cell(&self, column: Column, index: &[u32]) -> Option<&Cell> {
        self.0.get(column)?.get(index)
    }

    fn number(&self, column: Column, index: &[u32]) -> Option<u64> {
        if let Datum::Wide(number) | Datum::Number(number) = self.cell(column, index)?.datum {
            Some(number)
        } else {
            None
        }
    }

    fn wide(&self, column: Column, index: &[u32]) -> Option<u64> {
        if let Datum::Wide(number) = self.cell(column, index)?.datum { Some(number) } else { None }
    }

    fn bytes(&self, column: Column, index: &[u32]) -> Option<&[u8]> {
        if let Datum::Bytes(bytes) = &self.cell(column, index)?.datum { Some(bytes) } else { None }
    }

    fn text(&self, column: Column, index: &[u32]) -> Option<String> {
        Some(tidy(&String::from_utf8_lossy(self.bytes(column, index)?))).filter(|text| !text.is_empty())
    }

    /// As text, which for six raw bytes that `is_mac` is their hex.
    fn id(&self, column: Column, index: &[u32], is_mac: bool) -> Option<String> {
        let raw = self.bytes(column, index).filter(|bytes| is_mac && bytes.len() == 6);
        raw.map(|bytes| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"))
            .or_else(|| self.text(column, index))
    }

    /// Each port's name, by its index. Two ports with one name go by their long names, or else are left out.
    pub(super) fn names(&self) -> BTreeMap<u32, String> {
        let indexes = self.rows(OCTETS[0]).chain(self.rows(OCTETS[1])).filter_map(|index| only(index).copied());
        let mut names: BTreeMap<u32, Option<String>> =
            indexes.map(|index| (index, self.text(NAME, &[index]))).collect();
        for is_last_try in [false, true] {
            let mut uses: HashMap<Option<String>, usize> = HashMap::new();
            names.values().for_each(|name| *uses.entry(name.clone()).or_default() += 1);
            for (&index, name) in names.iter_mut().filter(|(_, name)| name.is_none() || uses[&**name] > 1) {
                *name = self.text(LONG_NAME, &[index]).filter(|_| !is_last_try);
            }
        }
        names.into_iter().filter_map(|(index, name)| Some((index, name?))).take(crate::gather::MAX_PORTS).collect()
    }

    /// The interface that LLDP knows by this number, which may be its index, or that of a bridge's port, or neither.
    fn local_port(&self, names: &BTreeMap<u32, String>, number: u32) -> Option<u32> {
        let [id, description] = LOCAL_PORTS.map(|column| self.text(column, &[number]));
        let named = |text: &Option<String>| {
            let name = port_names::find(text.as_deref()?, names.values().map(String::as_str))?;
            names.iter().find(|(_, own)| *own == name).map(|(&index, _)| index)
        };
        let is_described = [ALIAS, LONG_NAME, NAME]
            .iter()
            .any(|column| description.is_some() && self.text(column, &[number]) == description);
        let by_index = Some(number).filter(|number| {
            names.contains_key(number)
                && (is_described || id == Some(number.to_string()) || (id.is_none() && description.is_none()))
        });
        let by_mac = || {
            let wanted = mac(&self.id(LOCAL_PORTS[0], &[number], true)?)?;
            only(names.keys().copied().filter(|&index| self.bytes(ADDRESS, &[index]) == Some(&wanted)))
        };
        named(&id).or_else(by_mac).or(by_index).or_else(|| named(&description))
    }
}

pub(super) fn system(table: &Table) -> String {
    table.text(SYSTEM_DESCRIPTION, &[0]).unwrap_or_default()
}

/// Each port's counters and state, with when its bytes were read.
pub fn counters(table: &Table) -> Vec<(Time, News)> {
    let port = |(index, name): (u32, String)| {
        let (index, mut news) = (&[index][..], News::of(&name));
        let octets = [Field::InOctets, Field::OutOctets]
            .into_iter()
            .zip(OCTETS)
            .map(|(field, column)| (field, table.wide(column, index)));
        let plain = PLAIN.map(|(field, column)| {
            (field, table.number(column, index).filter(|&value| field != Field::Mtu || value > 0))
        });
        let speed =
            table.number(MEGABITS, index).filter(|&speed| speed > 0).and_then(|speed| speed.checked_mul(1_000_000));
        // 4 is "unknown".
        let up = table.number(STATUS, index).filter(|&status| status != 4).map(|status| u64::from(status == 1));
        for (field, value) in octets.chain(plain).chain([(Field::Speed, speed), (Field::Up, up)]) {
            value.into_iter().for_each(|value| news.sample.set(field, value));
        }
        news.enabled = table.number(ADMIN_STATUS, index).map(|status| status == 1);
        news.last_change = table.number(LAST_CHANGE, index).map(|ticks| Duration::from_millis(ticks) * 10);
        news.by_cast = CASTS.map(|columns| columns.map(|column| table.wide(column, index)));
        Some((OCTETS.iter().find_map(|column| table.cell(column, index))?.at, news))
    };
    table.names().into_iter().filter_map(port).collect()
}

/// Each port's description, aggregate and neighbours.
pub fn labels(table: &Table) -> Vec<News> {
    let names = table.names();
    let mut stacked: HashMap<u32, &String> = HashMap::new();
    for row in table.rows(STACK) {
        let &[higher, lower] = row else { continue };
        stacked.extend(names.get(&higher).filter(|name| port_names::is_aggregate(name)).map(|name| (lower, name)));
    }
    let port = |(&index, name): (&u32, &String)| {
        let attached = table.number(ATTACHED_TO, &[index]).and_then(|to| names.get(&to.try_into().ok()?));
        let lag = attached.filter(|&lag| lag != name).or(stacked.get(&index).copied()).cloned();
        let description = table.bytes(ALIAS, &[index]).map(|_| table.text(ALIAS, &[index]).unwrap_or_default());
        (index, News { description, lag, ..News::of(name) })
    };
    let (mut ports, mut local): (BTreeMap<u32, News>, HashMap<u32, Option<u32>>) =
        (names.iter().map(port).collect(), HashMap::new());
    let [chassis_kind, chassis, port_kind, port, port_description, system] = NEIGHBOURS;
    for row in table.rows(chassis).take(crate::gather::MAX_PORTS) {
        // The first is a time mark, which some switches leave out.
        let &[.., number, id] = row else { continue };
        let Some(news) = local
            .entry(number)
            .or_insert_with(|| table.local_port(&names, number))
            .and_then(|index| ports.get_mut(&index))
        else {
            continue;
        };
        let neighbour = Neighbour {
            system: table.text(system, row),
            chassis: table.id(chassis, row, table.number(chassis_kind, row) == Some(4)),
            port: table.id(port, row, table.number(port_kind, row) == Some(3)),
            port_description: table.text(port_description, row),
        };
        news.departed = vec![None];
        news.neighbours.push((id.to_string(), neighbour));
    }
    ports.into_values().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn if_last_change_is_in_hundredths_of_a_second() {
        let mut table = Table::default();
        let if_last_change: Column = &[1, 3, 6, 1, 2, 1, 2, 2, 1, 9];
        for (column, datum) in
            [(NAME, Datum::Bytes(b"Et1".into())), (OCTETS[0], Datum::Wide(5)), (if_last_change, Datum::Number(250))]
        {
            assert!(COUNTERS.contains(&column));
            table.insert(column, vec![3], Cell { at: Time::default(), datum });
        }
        assert_eq!(counters(&table)[0].1.last_change, Some(Duration::from_millis(2500)));
    }
}
