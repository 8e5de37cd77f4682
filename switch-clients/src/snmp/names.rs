//! A name of its own for each port, also where the switch gives several the same one, or none.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ledger::model::port_names;
use ledger::model::text::{NAME_LIMIT, count, fit, some_of};
use ledger::only;

use super::tables::{LONG_NAME, NAME, OCTETS, Table};
use crate::gather::MAX_PORTS;

/// For each name that ports share, the interface that goes by it.
pub(super) type Holders = BTreeMap<String, u32>;

#[derive(Default)]
pub(super) struct Names {
    /// Those with 64-bit counters, by index.
    pub ports: BTreeMap<u32, String>,
    /// Every interface's, as the switch gives it.
    pub given: BTreeMap<u32, String>,
    /// The interface that each subinterface is on.
    parents: HashMap<u32, u32>,
    pub holders: Holders,
    pub warnings: Vec<String>,
}

fn by_name(names: impl Iterator<Item = (u32, String)>) -> BTreeMap<String, Vec<u32>> {
    let mut groups: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    names.for_each(|(index, name)| groups.entry(name).or_default().push(index));
    groups
}

fn numbered(name: &str, index: u32) -> String {
    let end = format!("#{index}");
    format!("{}{end}", &name[..name.floor_char_boundary(NAME_LIMIT - end.len())])
}

/// The first that was up alone. It keeps the name, or else the counters under that name would jump.
fn holder(table: &Table, name: &str, sharing: &[u32]) -> Option<u32> {
    let known = table.holders.get(name).filter(|known| sharing.contains(known));
    known.or_else(|| only(sharing.iter().filter(|&&index| table.is_up(index)))).copied()
}

impl Names {
    pub fn of(table: &Table) -> Self {
        let all = table.indexes(NAME).chain(table.indexes(LONG_NAME));
        let given = |index| Some((index, table.text(NAME, &[index]).or_else(|| table.text(LONG_NAME, &[index]))?));
        let mut names = Self { given: all.filter_map(given).collect(), ..Self::default() };
        names.find_parents();

        let counted: BTreeSet<u32> = OCTETS.iter().flat_map(|column| table.indexes(column)).collect();
        if counted.len() > MAX_PORTS {
            names.warnings.push(format!(
                "only its first {MAX_PORTS} interfaces are kept; leave its logical ones out of the SNMP view"
            ));
        }
        let mut clashes = Vec::new();
        for (name, sharing) in names.groups(table, counted.into_iter().take(MAX_PORTS)) {
            if let [index] = sharing[..] {
                names.ports.insert(index, name);
            } else {
                clashes.push(names.share(table, &name, &sharing));
            }
        }
        if !clashes.is_empty() {
            names.warnings.push(format!(
                "ports share {}: {}; use these names in links, or give each port its own on the switch",
                count(clashes.len(), "name"),
                some_of(clashes)
            ));
        }
        names
    }

    fn find_parents(&mut self) {
        let groups = by_name(self.given.clone().into_iter());
        let parent = |name: &str| only(groups.get(port_names::parent(name)?)?).copied();
        self.parents = self.given.iter().filter_map(|(&index, name)| Some((index, parent(name)?))).collect();
    }

    /// Ports with one short name go by their long names, if those tell them apart.
    fn groups(&self, table: &Table, ports: impl Iterator<Item = u32>) -> BTreeMap<String, Vec<u32>> {
        let named = |index| (index, self.given.get(&index).cloned().unwrap_or_else(|| numbered("ifIndex", index)));
        let short = by_name(ports.map(named));
        let sharing = short.values().filter(|sharing| sharing.len() > 1).flatten();
        let long = by_name(sharing.filter_map(|&index| Some((index, table.text(LONG_NAME, &[index])?))));
        let is_free = |name: &String| short.get(name).is_none_or(|sharing| sharing.len() > 1);
        let long: HashMap<u32, &String> = long
            .iter()
            .filter(|(name, _)| is_free(name))
            .filter_map(|(name, sharing)| Some((*only(sharing)?, name)))
            .collect();
        let all = short.iter().flat_map(|(name, sharing)| sharing.iter().map(move |&index| (index, name)));
        by_name(all.map(|(index, name)| (index, long.get(&index).copied().unwrap_or(name).clone())))
    }

    /// Names each of them, and says how.
    fn share(&mut self, table: &Table, name: &str, sharing: &[u32]) -> String {
        let holder = holder(table, name, sharing);
        self.holders.extend(holder.map(|index| (name.into(), index)));
        // While only another is up, the name is better missing than said to be down.
        let shown = holder.filter(|&own| table.is_up(own) || !sharing.iter().any(|&other| table.is_up(other)));
        for &index in sharing {
            self.ports.insert(index, if shown == Some(index) { name.into() } else { numbered(name, index) });
        }
        let each = sharing.iter().map(|index| format!("ifIndex {index} as \"{}\"", fit(&self.ports[index], 60)));
        format!("\"{}\" (shown: {})", fit(name, 48), some_of(each))
    }

    /// The interface itself, or the one that it is a subinterface of.
    pub fn whole(&self, index: u32) -> u32 {
        self.parents.get(&index).copied().unwrap_or(index)
    }

    pub fn any(&self, index: u32) -> Option<&str> {
        self.ports.get(&index).or(self.given.get(&index)).map(String::as_str)
    }
}
