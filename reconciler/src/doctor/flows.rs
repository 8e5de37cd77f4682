//! Checks the switches' flow export: by listening in the server's place, or by asking the server if that is running.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use ledger::answer::flows::{Agreement, FlowCheck};
use ledger::model::port_sample::{PortSamples, SwitchReport};
use ledger::model::time::{Span, Time};
use ledger::query::flow_reasons;
use ledger::query::in_memory::flow_checks;
use ledger::samples::books::{Books, Timing};
use switch_clients::observe::Observed;
use terminal::now;

use super::checks::{Level, Note};
use crate::answers::flows::FlowStatus;
use crate::config::Config;
use crate::ingest::flows::socket::Socket;
use crate::ingest::flows::{interfaces, read_at};
use crate::state::exporters::{Exporters, lock};
use crate::store::FlowLease;

/// The switches are read this often here, whatever the configuration's window.
const WINDOW: std::time::Duration = std::time::Duration::from_secs(1);

pub struct Listening {
    exporters: Arc<Exporters>,
    address: SocketAddr,
    since: Time,
}

fn note(level: Level, text: String) -> Note {
    Note { check: "flows", level, text }
}

/// The notes about each switch by its name, and those about no one switch.
pub fn notes(status: FlowStatus) -> (BTreeMap<String, Vec<Note>>, Vec<Note>) {
    let warnings = |problems: Vec<String>| problems.into_iter().map(|text| note(Level::Warning, text)).collect();
    (status.exporters.into_iter().map(|one| (one.name, warnings(one.problems))).collect(), warnings(status.problems))
}

pub fn unchecked(why: &anyhow::Error) -> Note {
    note(Level::Warning, format!("not checked, since flow_listen is in use and the server cannot be asked: {why:#}"))
}

impl Listening {
    pub async fn start(config: &Config, address: SocketAddr) -> Result<Self> {
        let socket = Socket::bind(address)?;
        let exporters = Arc::new(Exporters::default());
        let mut addresses = BTreeMap::new();
        read_at(config, &mut addresses).await;
        exporters.expect(config, &addresses);
        for (switch, exporter) in exporters.all() {
            lock(&exporter).set_window(WINDOW);
            lock(&exporter).take_over(&FlowLease { switch, templates: Vec::new(), progress: None }, now());
        }
        socket.serve(&exporters)?;
        Ok(Self { exporters, address, since: now() })
    }

    /// Holds each port's samples against its counter. `None` if it has exported nothing.
    pub fn compare(&self, config: &Config, switch: &str, seen: &Observed) -> Option<Note> {
        let mut topology = config.topology.clone();
        topology.switches.get_mut(switch)?.habits =
            config.switches.iter().find(|one| one.name == switch)?.habits(seen.health.detected);
        let span = Span::new(self.since, now());
        let reports =
            lock(self.exporters.all().get(switch)?).take(interfaces(&topology, switch, seen.ports.indexes()), span.end);
        let mut books =
            Books::new(&topology, Timing { window: WINDOW, ..config.timing }, span.end + config.timing.clock_error * 3);
        let port = |(name, samples): (&String, &Vec<_>)| PortSamples {
            name: name.clone(),
            samples: samples.clone(),
            ..PortSamples::default()
        };
        books.add_switch(switch, SwitchReport { span, ports: seen.samples.iter().map(port).collect(), routes: None });
        books.add_flows(switch, reports);
        let checks: Vec<FlowCheck> = flow_checks(&books, switch, span);
        let agreeing = checks.first().is_some_and(|busiest| busiest.state == Agreement::Agrees);
        Some(match flow_reasons::of_switch(switch, checks.iter()) {
            Some(words) => note(Level::Warning, words),
            None if checks.is_empty() => return None,
            None if agreeing => note(Level::Ok, "its flow samples agree with its counters".into()),
            None => note(Level::Ok, "too few flow samples came to hold against its counters; try --for 3m".into()),
        })
    }

    pub fn status(&self) -> FlowStatus {
        self.exporters.status(self.address, now())
    }
}
