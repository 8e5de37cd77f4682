//! Gives a simulated fleet to the ledger.

use std::collections::BTreeMap;
use std::ops::Range;

use ledger::model::host_sample::HostReport;
use ledger::model::host_sample::KnownInterface;
use ledger::model::port_sample::{PortSamples, SwitchReport};
use ledger::model::time::Span;
use ledger::model::traffic::Rate;
use ledger::samples::books::{Books, Enrolment, Timing};
use ledger::topology::Topology;

use super::{Device, EDGE_SPEED, Fleet};

impl Fleet {
    /// All that the switches and agents report.
    pub fn record(&self) -> Record<'_> {
        let agents = (0..self.devices.len()).filter(|&number| self.devices[number].has_agent);
        let agents = agents.map(|number| (number, self.agent(number).collect())).collect();
        Record { fleet: self, switches: self.switches(), agents }
    }

    /// All of it, as the ledger would have it at the end.
    pub fn books<'a>(&self, topology: &'a Topology) -> Books<'a> {
        self.record().books(topology, 0.0..self.length + 1.0)
    }
}

pub struct Record<'a> {
    fleet: &'a Fleet,
    switches: BTreeMap<String, Vec<PortSamples>>,
    agents: Vec<(usize, Vec<HostReport>)>,
}

impl Record<'_> {
    /// The samples of a time, as the ledger would have them at its end.
    pub fn books<'a>(&self, topology: &'a Topology, time: Range<f64>) -> Books<'a> {
        let span = self.fleet.span(time.clone());
        let mut books = Books::new(topology, Timing::default(), span.end);
        for (name, ports) in &self.switches {
            let part = |port: &PortSamples| {
                let [first, last] = [span.start, span.end].map(|at| port.samples.partition_point(|one| one.at < at));
                PortSamples {
                    name: port.name.clone(),
                    samples: port.samples[first..last].into(),
                    labels: port.labels.clone(),
                }
            };
            books.add_switch(name, SwitchReport { span, ports: ports.iter().map(part).collect(), routes: None });
        }
        for (number, reports) in &self.agents {
            let Device { name, late, .. } = &self.fleet.devices[*number];
            let arrived =
                late.iter().find(|late| late.contains(&time.end)).map_or(span.end, |late| self.fleet.time(late.start));
            let [first, last] =
                [span.start.min(arrived), arrived].map(|at| reports.partition_point(|one| one.span.end <= at));
            reports[first..last].iter().for_each(|report| books.add_host(name, report.clone()));
            let (addresses, speed) = (vec![self.fleet.address(*number)], Some(Rate(EDGE_SPEED)));
            let interfaces = vec![KnownInterface { name: "eth0".into(), addresses, speed, mac: None }];
            let reported =
                Span::new(self.fleet.start, reports[..last].last().map_or(self.fleet.start, |one| one.span.end));
            books.roster.insert(name.clone(), Enrolment { reported, stopped: false, interfaces });
        }
        books
    }
}
