//! LLDP-MIB's neighbours, each on its port or else counted as left out.

mod local_ports;

use std::collections::{BTreeMap, HashMap};

use ledger::model::port_sample::Neighbour;
use ledger::model::text::{count, fit, some_of};

use super::names::Names;
use super::tables::{NEIGHBOURS, Table};
use local_ports::{LocalPorts, Unplaced};

#[derive(Default)]
pub(super) struct Placed {
    /// By the port's index, each with its id.
    pub neighbours: BTreeMap<u32, Vec<(String, Neighbour)>>,
    pub warnings: Vec<String>,
}

fn neighbour(table: &Table, row: &[u32]) -> Neighbour {
    let [chassis_kind, chassis, port_kind, port, port_description, system] = NEIGHBOURS;
    Neighbour {
        system: table.text(system, row),
        chassis: table.id(chassis, row, table.number(chassis_kind, row) == Some(4)),
        port: table.id(port, row, table.number(port_kind, row) == Some(3)),
        port_description: table.text(port_description, row),
    }
}

fn warning(why: Unplaced, neighbours: &[String], total: usize) -> String {
    let why = match why {
        Unplaced::Unknown => {
            "the local port is not known; let this community or user read lldpLocPortTable and BRIDGE-MIB"
        }
        Unplaced::Disputed => {
            "the local port could be one of several; have LLDP send the interface's name as its port id"
        }
        Unplaced::Uncounted => {
            "the local port has no 64-bit counters; let this community or user read its row of ifXTable"
        }
    };
    format!(
        "{} of {} could not be placed ({}): {why}, or add the link to the configuration",
        neighbours.len(),
        count(total, "LLDP neighbour"),
        some_of(neighbours)
    )
}

impl Placed {
    pub fn of(table: &Table, names: &Names) -> Self {
        // An index is a time mark, the local port and an id. Some switches leave the mark out, or give a row at several.
        let rows: BTreeMap<&[u32], &[u32]> = NEIGHBOURS
            .iter()
            .flat_map(|column| table.rows(column))
            .map(|row| (&row[row.len().saturating_sub(2)..], row))
            .collect();
        let mut heard: Vec<(&[u32], Neighbour)> =
            rows.into_iter().map(|(key, row)| (key, neighbour(table, row))).collect();
        heard.retain(|(_, neighbour)| *neighbour != Neighbour::default());
        let total = heard.len();
        let local_ports = LocalPorts::of(table, names);
        let mut known = HashMap::new();
        let mut placed = Self::default();
        let mut unplaced: BTreeMap<Unplaced, Vec<String>> = BTreeMap::new();
        for (key, neighbour) in heard {
            let place = match *key {
                [number, id] => known
                    .entry(number)
                    .or_insert_with(|| local_ports.find(number))
                    .map(|index| (index, format!("{number}.{id}"))),
                _ => Err(Unplaced::Unknown),
            };
            match place {
                Ok((index, id)) => placed.neighbours.entry(index).or_default().push((id, neighbour)),
                Err(why) => {
                    let name = neighbour.system.or(neighbour.chassis).unwrap_or_else(|| "one with no name".into());
                    unplaced.entry(why).or_default().push(fit(&name, 48));
                }
            }
        }
        placed.warnings = unplaced.iter().map(|(&why, neighbours)| warning(why, neighbours, total)).collect();
        placed
    }
}
