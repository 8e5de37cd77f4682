//! Which interfaces are aggregates, and which ports are their members.

use std::collections::{BTreeMap, BTreeSet};

use ledger::model::port_names;
use ledger::model::text::{count, fit, some_of};
use ledger::only;

use super::names::Names;
use super::tables::{ATTACHED_TO, CONNECTOR, STACK, TYPE, Table};

/// IANA's ifType ieee8023adLag.
const LAG: u64 = 161;

pub(super) struct Aggregates {
    /// Each member's aggregate. One with no known member, whose name does not give it away, has its own name.
    pub labels: BTreeMap<u32, String>,
    pub warnings: Vec<String>,
}

fn has_connector(table: &Table, index: u32) -> bool {
    table.number(CONNECTOR, &[index]) == Some(1)
}

/// Cisco gives its aggregates the type of a VLAN and Huawei that of a port, so a name counts too.
fn is_aggregate(table: &Table, names: &Names, index: u32) -> bool {
    let is_typed = table.number(TYPE, &[index]) == Some(LAG) && names.whole(index) == index;
    is_typed || names.any(index).is_some_and(port_names::is_aggregate)
}

/// Each member's aggregate. Junos stacks unit on unit, as ae0.0 on xe-0/0/1.0.
fn members(table: &Table, names: &Names) -> BTreeMap<u32, u32> {
    let mut stacked: BTreeMap<u32, BTreeSet<u32>> = BTreeMap::new();
    for row in table.rows(STACK) {
        let &[higher, lower] = row else { continue };
        let [higher, lower] = [higher, lower].map(|index| names.whole(index));
        let is_member = higher != lower && names.ports.contains_key(&lower);
        if is_member && is_aggregate(table, names, higher) {
            stacked.entry(lower).or_default().insert(higher);
        }
    }
    let stacked = stacked.into_iter().filter_map(|(member, all)| Some((member, only(all)?)));
    // Some switches attach a port that is in no aggregate to itself, or to an index that no interface has.
    let attached = table.indexes(ATTACHED_TO).filter_map(|index| {
        let member = names.whole(index);
        let aggregate = names.whole(table.pointer(ATTACHED_TO, index)?);
        let is_one = is_aggregate(table, names, aggregate) || !has_connector(table, aggregate);
        (is_one && member != aggregate && names.any(aggregate).is_some()).then_some((member, aggregate))
    });
    stacked.chain(attached).filter(|(member, _)| names.ports.contains_key(member)).collect()
}

impl Aggregates {
    pub fn of(table: &Table, names: &Names) -> Self {
        let members = members(table, names);
        let label = |(&member, &aggregate): (&u32, &u32)| Some((member, names.any(aggregate)?.into()));
        let mut labels: BTreeMap<u32, String> = members.iter().filter_map(label).collect();
        let known: BTreeSet<u32> = members.iter().flat_map(|(&member, &aggregate)| [member, aggregate]).collect();
        let mut in_use = Vec::new();
        for (&index, name) in &names.ports {
            if known.contains(&index) || has_connector(table, index) || !is_aggregate(table, names, index) {
                continue;
            }
            labels.extend((!port_names::is_logical(name)).then(|| (index, name.clone())));
            in_use.extend(table.is_up(index).then(|| fit(name, 48)));
        }
        let warning = format!(
            "it names no member of {} in use ({}); let this community or user read ifStackTable or IEEE8023-LAG-MIB, \
             or else name the members in links, and not the aggregate",
            count(in_use.len(), "aggregate"),
            some_of(&in_use)
        );
        Self { labels, warnings: if in_use.is_empty() { Vec::new() } else { vec![warning] } }
    }
}
