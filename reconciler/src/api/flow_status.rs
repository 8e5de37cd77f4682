//! How the flow export is doing, with the ports whose samples differed from their counters at the last check.

use std::collections::BTreeSet;

use ledger::leases::{Leases, Work};

use crate::answers::flows::{ExporterStatus, FlowStatus};
use crate::query::check::Check;
use crate::state::notes::AllNotes;

/// Each switch is as the server that stores its flows has it.
pub fn of(all: &AllNotes, leases: &Leases, check: Option<&Check>) -> Option<FlowStatus> {
    let mut whole = FlowStatus {
        listen: all.each().find_map(|notes| notes.flows.as_ref())?.listen.clone(),
        ..FlowStatus::default()
    };
    let mut listening = Vec::new();
    for (member, own) in all.0.iter().filter_map(|(member, notes)| Some((member, notes.flows.as_ref()?))) {
        let is_its_own = |one: &&ExporterStatus| leases.get(&Work::Switch(one.name.clone())) == Some(&member.id);
        whole.exporters.extend(own.exporters.iter().filter(is_its_own).cloned());
        whole.unknown_datagrams += own.unknown_datagrams;
        whole.unknown_exporters.extend(own.unknown_exporters.iter().cloned());
        whole.overflowed_datagrams += own.overflowed_datagrams;
        listening.push((member, own));
    }
    // A server that no switch exports to is in no trouble while another gets flows.
    let is_unused = |own: &FlowStatus| own.exporters.is_empty() && own.unknown_datagrams == 0;
    let are_all_unused = listening.iter().all(|(_, own)| is_unused(own));
    for (member, own) in listening.into_iter().filter(|(_, own)| are_all_unused || !is_unused(own)) {
        whole.problems.extend(own.problems.iter().map(|problem| all.said_by(member, problem)));
    }
    let mut senders = BTreeSet::new();
    whole.unknown_exporters.retain(|one| senders.insert(one.address));
    whole.exporters.sort_by(|a, b| a.name.cmp(&b.name));
    for exporter in &mut whole.exporters {
        exporter.problems.extend(check.and_then(|check| check.flow_problems.get(&exporter.name)).cloned());
    }
    Some(whole)
}
