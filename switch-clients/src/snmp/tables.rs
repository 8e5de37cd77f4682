//! SNMP's tables to news of ports. A port is known by its name, since its index can change.

use std::collections::BTreeMap;
use std::time::Duration;

use ledger::model::port_sample::Field;
use ledger::model::time::Time;

use super::aggregates::Aggregates;
use super::lldp::Placed;
use super::names::{Holders, Names};
use crate::news::{News, tidy};

pub(super) type Column = &'static [u32];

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
pub(super) const NAME: Column = column!(extension 1);
/// In and out. Only 64-bit counters will do: 32 bits wrap in 3.4 s at 10 Gb/s.
pub(super) const OCTETS: [Column; 2] = [column!(extension 6), column!(extension 10)];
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
pub(super) const LONG_NAME: Column = column!(interface 2);
pub(super) const ADDRESS: Column = column!(interface 6);
pub(super) const ALIAS: Column = column!(extension 18);
pub(super) const TYPE: Column = column!(interface 3);
/// ifConnectorPresent: 1 if a cable can be plugged into it.
pub(super) const CONNECTOR: Column = column!(extension 17);
/// dot1dBasePortIfIndex: the interface of each of a bridge's ports.
pub(super) const BRIDGE_PORTS: Column = &[1, 3, 6, 1, 2, 1, 17, 1, 4, 1, 2];
/// dot3adAggPortAttachedAggID, and ifStackStatus, whose index is the higher and the lower interface.
pub(super) const ATTACHED_TO: Column = &[1, 2, 840, 10006, 300, 43, 1, 2, 1, 1, 13];
pub(super) const STACK: Column = &[1, 3, 6, 1, 2, 1, 31, 1, 2, 1, 3];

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
pub const DESCRIPTIONS: [Column; 5] = [LONG_NAME, ADDRESS, ALIAS, TYPE, CONNECTOR];
pub const AGGREGATES: [Column; 2] = [ATTACHED_TO, STACK];
/// The kind of id, the id and the description of LLDP's own ports, and the bridge's ports.
pub const LOCAL_PORTS: [Column; 4] = [column!(local 2), column!(local 3), column!(local 4), BRIDGE_PORTS];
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
pub struct Table {
    columns: BTreeMap<Column, BTreeMap<Vec<u32>, Cell>>,
    /// From the poll before.
    pub(super) holders: Holders,
}

impl Table {
    pub fn insert(&mut self, column: Column, index: Vec<u32>, cell: Cell) {
        self.columns.entry(column).or_default().insert(index, cell);
    }

    pub(super) fn extend(&mut self, other: &Self) {
        self.columns.extend(other.columns.clone());
    }

    pub(super) fn rows(&self, column: Column) -> impl Iterator<Item = &[u32]> {
        self.columns.get(column).into_iter().flat_map(BTreeMap::keys).map(Vec::as_slice)
    }

    fn cell(&self, column: Column, index: &[u32]) -> Option<&Cell> {
        self.columns.get(column)?.get(index)
    }

    pub(super) fn number(&self, column: Column, index: &[u32]) -> Option<u64> {
        if let Datum::Wide(number) | Datum::Number(number) = self.cell(column, index)?.datum {
            Some(number)
        } else {
            None
        }
    }

    pub(super) fn wide(&self, column: Column, index: &[u32]) -> Option<u64> {
        if let Datum::Wide(number) = self.cell(column, index)?.datum { Some(number) } else { None }
    }

    pub(super) fn bytes(&self, column: Column, index: &[u32]) -> Option<&[u8]> {
        if let Datum::Bytes(bytes) = &self.cell(column, index)?.datum { Some(bytes) } else { None }
    }

    pub(super) fn text(&self, column: Column, index: &[u32]) -> Option<String> {
        Some(tidy(&String::from_utf8_lossy(self.bytes(column, index)?))).filter(|text| !text.is_empty())
    }

    /// As text, which for six raw bytes that `is_mac` is their hex.
    pub(super) fn id(&self, column: Column, index: &[u32], is_mac: bool) -> Option<String> {
        let raw = self.bytes(column, index).filter(|bytes| is_mac && bytes.len() == 6);
        raw.map(|bytes| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().join(":"))
            .or_else(|| self.text(column, index))
    }

    /// The rows of a column that one number indexes.
    pub(super) fn indexes(&self, column: Column) -> impl Iterator<Item = u32> {
        self.rows(column).filter_map(|row| ledger::only(row).copied())
    }

    /// The interface that a cell points to.
    pub(super) fn pointer(&self, column: Column, index: u32) -> Option<u32> {
        self.number(column, &[index])?.try_into().ok()
    }

    pub(super) fn is_up(&self, index: u32) -> bool {
        self.number(STATUS, &[index]) == Some(1)
    }
}

pub(super) fn system(table: &Table) -> String {
    table.text(SYSTEM_DESCRIPTION, &[0]).unwrap_or_default()
}

/// Each port's counters and state, with when its bytes were read.
pub fn counters(table: &Table) -> Vec<(Time, News)> {
    let port = |(index, name): (u32, String)| {
        let mut news = News { indexes: vec![index], ..News::of(&name) };
        let index = &[index][..];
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
    Names::of(table).ports.into_iter().filter_map(port).collect()
}

/// Each port's description, aggregate and neighbours.
pub fn labels(table: &Table) -> Vec<News> {
    labels_and_warnings(table).0
}

pub(super) fn labels_and_warnings(table: &Table) -> (Vec<News>, Vec<String>) {
    let names = Names::of(table);
    let aggregates = Aggregates::of(table, &names);
    let mut placed = Placed::of(table, &names);
    let port = |(&index, name): (&u32, &String)| {
        let neighbours = placed.neighbours.remove(&index).unwrap_or_default();
        News {
            description: table.bytes(ALIAS, &[index]).map(|_| table.text(ALIAS, &[index]).unwrap_or_default()),
            lag: aggregates.labels.get(&index).cloned(),
            departed: if neighbours.is_empty() { Vec::new() } else { vec![None] },
            neighbours,
            ..News::of(name)
        }
    };
    let news = names.ports.iter().map(port).collect();
    (news, [names.warnings, aggregates.warnings, placed.warnings].concat())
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
