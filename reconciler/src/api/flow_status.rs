//! How the flow export is doing, with the ports whose samples differed from their counters at the last check.

use std::collections::BTreeSet;
use std::sync::Arc;

use ledger::query::flow_reasons;

use crate::answers::flows::FlowStatus;
use crate::state::Server;

pub fn of(server: &Server) -> Option<FlowStatus> {
    let mut status = server.exporters.status(server.flow_address?, terminal::now());
    let links = Arc::clone(&server.latest.borrow().links);
    let checks = links.iter().flat_map(|link| &link.directions).filter_map(|way| way.flow_check.as_ref());
    let ports = checks.clone().flat_map(|check| &check.mismatches).map(|one| &one.port);
    let troubled: BTreeSet<&str> = ports.filter_map(|port| port.split(':').next()).collect();
    for exporter in status.exporters.iter_mut().filter(|one| troubled.contains(one.name.as_str())) {
        exporter.problems.extend(flow_reasons::of_switch(&exporter.name, checks.clone()));
    }
    Some(status)
}
