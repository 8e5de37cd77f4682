//! Flow samples as they are stored, a row for each flow, port and window. They are scaled, and not held against any counter.

use ledger::model::flow_sample::{Conversation, FlowReport, NO_PORT, PortFlows, Seen};
use ledger::model::ranking::Estimate;
use ledger::model::series::whole;
use ledger::model::time::Span;
use serde_json::{Value, json};

pub const COLUMNS: &str =
    "start,end,switch,interface,direction,seen,sampling,source,destination,protocol,port,frames,bytes,error_bytes";

/// A row with no addresses holds the flows that were too small to keep, and what is not IP.
fn row(switch: &str, interface: &str, of: &PortFlows, flow: Option<&Conversation>, estimate: Estimate) -> Value {
    let seen = match of.seen {
        Seen::Ingress => Some("ingress"),
        Seen::Egress => Some("egress"),
        Seen::Unknown => None,
    };
    json!([
        of.window.start,
        of.window.end,
        switch,
        interface,
        (interface != NO_PORT).then_some(if of.inbound { "in" } else { "out" }),
        seen,
        of.rate,
        flow.map(|one| one.source),
        flow.map(|one| one.destination),
        flow.map(|one| one.service.protocol_name()),
        flow.and_then(|one| one.service.known_port()),
        whole(estimate.frames),
        whole(estimate.bytes),
        whole(estimate.error()),
    ])
}

/// Of the windows that start within `span`.
pub fn rows(switch: &str, report: &FlowReport, span: Span) -> Vec<Value> {
    let mut rows = Vec::new();
    for (interface, port) in &report.ports {
        for of in port.flows.iter().filter(|one| (span.start..span.end).contains(&one.window.start)) {
            let kept = of.flows.ranked().into_iter().map(|one| (Some(one.key), one.estimate));
            let rest = (of.flows.rest.bytes > 0.0).then_some((None, of.flows.rest));
            rows.extend(kept.chain(rest).map(|(flow, estimate)| row(switch, interface, of, flow, estimate)));
        }
    }
    rows
}
