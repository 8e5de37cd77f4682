//! How the flow export is doing, with the ports whose samples differed from their counters at the last check.

use std::collections::BTreeMap;
use std::sync::Arc;

use ledger::answer::flows::Mismatch;
use ledger::query::flows::in_brief;

use crate::answers::flows::FlowStatus;
use crate::state::Server;

pub fn of(server: &Server) -> Option<FlowStatus> {
    let mut status = server.exporters.status(server.flow_address?, terminal::now());
    let links = Arc::clone(&server.latest.borrow().links);
    let checks = links.iter().flat_map(|link| &link.directions).filter_map(|way| way.flow_check.as_ref());
    let mut by_switch: BTreeMap<&str, Vec<&Mismatch>> = BTreeMap::new();
    for mismatch in checks.flat_map(|check| &check.mismatches) {
        by_switch.entry(mismatch.port.split(':').next().unwrap_or_default()).or_default().push(mismatch);
    }
    for exporter in &mut status.exporters {
        exporter.problems.extend(by_switch.get(exporter.name.as_str()).and_then(|all| in_brief(all)));
    }
    Some(status)
}
