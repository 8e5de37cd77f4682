//! A simulated switch's flow export: it samples a fleet's packets at random, and the server's own gatherer takes them in.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use ledger::flows::gather::{Gatherer, Interface, Sampled};
use ledger::model::flow_sample::{Conversation, FlowReport, Seen};
use ledger::model::port_names;
use ledger::model::service_port::{ServicePort, TCP};

use super::{Fleet, Flow, Stage, WINDOW, whole};

/// The link's ifIndex. A device's port has its number and two.
const WAN: u32 = 1;

#[derive(Clone, Copy, Debug)]
pub struct Export {
    /// It samples one packet in so many, and says that it samples one in `stated`.
    pub rate: u32,
    pub stated: Option<u32>,
    /// It multiplies its counts by `rate` itself.
    pub scales: bool,
    /// The seconds after which it sends a flow's record. With none it sends each sample, as by sFlow.
    pub timeout: Option<f64>,
    /// It samples each packet as it comes in and again as it leaves.
    pub both_ways: bool,
    /// The share of what it sends that never arrives.
    pub lost: f64,
}

impl Export {
    pub const SFLOW: Self =
        Self { rate: 16_384, stated: Some(16_384), scales: false, timeout: None, both_ways: false, lost: 0.0 };
}

impl Fleet {
    /// A flow that stays in its site goes to an address that no device has.
    pub fn conversation(&self, flow: &Flow) -> Conversation {
        let destination = flow.to.map_or([198, 18, 255, 1].into(), |to| self.address(to));
        let service = ServicePort { protocol: TCP, port: 2049 };
        Conversation { source: self.address(flow.from), destination, service, tunnel: None }
    }

    /// What the link's port counts of a flow between two times.
    pub fn carried(&self, flow: &Flow, [start, end]: [f64; 2]) -> u64 {
        let frames = self.frames(flow, Stage::OnTheLink, end) - self.frames(flow, Stage::OnTheLink, start);
        frames * u64::from(flow.frame).saturating_add_signed((self.framing + self.encapsulation).into())
    }

    /// The times at which a flow's packets are sampled, to a tenth of a second.
    fn sample_times(&self, flow: &Flow, rate: u32, random: &mut Rng) -> Vec<f64> {
        let mut skip = || 1 + whole((1.0 - random.f64()).ln() / (1.0 - 1.0 / f64::from(rate)).ln());
        let mut next = skip();
        let mut times = Vec::new();
        for at in (1..whole(self.length * 10.0)).map(|tenth| tenth as f64 / 10.0) {
            while next <= self.frames(flow, Stage::Sent, at) {
                times.push(at - 0.05);
                next += skip();
            }
        }
        times
    }

    /// Each with when it is sent.
    fn records(&self, site: usize, export: Export, seen: Seen, random: &mut Rng) -> Vec<(f64, Sampled)> {
        let index =
            |device: usize| if self.devices[device].site == site { u32::try_from(device + 2).ok() } else { Some(WAN) };
        let mut packets: BTreeMap<_, Vec<(f64, u64)>> = BTreeMap::new();
        for flow in &self.flows {
            let ports = [index(flow.from), flow.to.and_then(index)];
            if ports[0] != Some(WAN) || ports[1].is_some_and(|port| port != WAN) {
                let times = self.sample_times(flow, export.rate, random);
                packets
                    .entry((self.conversation(flow), ports))
                    .or_default()
                    .extend(times.into_iter().map(|at| (at, flow.frame.into())));
            }
        }
        let factor = u64::from(if export.scales { export.rate } else { 1 });
        let mut records = Vec::new();
        for ((conversation, ports), mut packets) in packets {
            packets.sort_by(|a, b| a.0.total_cmp(&b.0));
            let mut left = &packets[..];
            while let Some(&(first, _)) = left.first() {
                let sent = first + export.timeout.unwrap_or(0.0);
                let (own, rest) = left.split_at(left.partition_point(|(at, _)| *at < sent).max(1));
                let sampled = Sampled {
                    span: self.span(first..own[own.len() - 1].0),
                    ports,
                    seen,
                    conversation: Some(conversation),
                    packets: own.len() as u64 * factor,
                    bytes: own.iter().map(|(_, bytes)| bytes).sum::<u64>() * factor,
                    rate: export.stated,
                };
                records.extend((random.f64() >= export.lost).then_some((sent, sampled)));
                left = rest;
            }
        }
        records
    }

    /// What the server stores of the export of a site's switch.
    pub fn flow_reports(&self, site: usize, export: Export) -> Vec<FlowReport> {
        let mut random = Rng::with_seed(self.seed ^ (site as u64 + 5) << 40);
        let sides = [Seen::Ingress, Seen::Egress].into_iter().take(1 + usize::from(export.both_ways));
        let mut records: Vec<_> = sides.flat_map(|seen| self.records(site, export, seen, &mut random)).collect();
        records.sort_by(|a, b| a.0.total_cmp(&b.0));
        let interface = |index: u32| {
            let name = if index == WAN { "Wan1".into() } else { self.port(index as usize - 2).name };
            Some(Interface { port: port_names::key(&name), is_shared: index == WAN })
        };
        let mut gatherer = Gatherer::new(Duration::from_secs_f64(WINDOW), self.start);
        let mut records = records.into_iter().peekable();
        let mut reports = Vec::new();
        for end in (1..=whole(self.length / WINDOW)).map(|window| window as f64 * WINDOW) {
            while let Some((sent, sampled)) = records.next_if(|(sent, _)| *sent < end) {
                gatherer.add(&sampled, self.time(sent));
            }
            reports.extend(gatherer.take(interface, export.lost, self.time(end)));
        }
        reports
    }
}
