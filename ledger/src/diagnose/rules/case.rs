//! All that is known of one host for one span.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use crate::model::counters::{self, Limit};
use crate::model::host_health::fault::Basis;
use crate::model::host_health::{Facts, Rise, Signal, Vitals};
use crate::model::host_sample::{InterfaceReport, Mount, Peer};
use crate::model::intervals::Intervals;
use crate::model::owner::Owner;
use crate::model::port_sample::{self, Field, PortSample};
use crate::model::time::{Span, Time};
use crate::model::traffic::Fare;
use crate::model::traffic::{Rate, Traffic, total};
use crate::samples::books::Books;
use crate::topology::{End, Port};

/// How long before a loss its cause can lie.
pub const LEAD: Duration = Duration::from_secs(30);
/// Troubles that are this close are one incident.
const QUIET: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Case {
    pub basis: Basis,
    pub span: Span,
    /// From here on the reports are still to come, and are not missed.
    pub pending: Option<Time>,
    pub vitals: Vitals,
    pub facts: Facts,
    pub ports: Vec<PortSide>,
    pub usage: Vec<Usage>,
    /// The windows in which each interface was found without a link.
    pub down: BTreeMap<String, Intervals>,
    pub mounts: Vec<Mount>,
    /// How the NFS client's TCP fared with each server, and the frames that it sent.
    pub nfs_paths: BTreeMap<IpAddr, (Fare, u64)>,
    /// What the caller has to add to the answer.
    pub notes: Vec<String>,
}

/// The switch port that an interface is cabled to.
#[derive(Clone, Debug, Default)]
pub struct PortSide {
    pub interface: String,
    pub port: String,
    /// If not, the switch said nothing of it in the span.
    pub reported: bool,
    /// `DroppedOut`, on the way to the host; `Corrupted` and `Oversized`, coming from it; and as `LinkLost`, each change
    /// of its link, down or up.
    pub rises: Vec<Rise>,
    pub counts_changes: bool,
    /// The port's, and that of the host's interface.
    pub mtu: Option<u32>,
    pub host_mtu: Option<u32>,
}

/// What one owner moved on an interface in one window.
#[derive(Clone, Debug)]
pub struct Usage {
    pub interface: String,
    pub span: Span,
    pub owner: Owner,
    pub rx: Traffic,
    pub tx: Traffic,
}

fn port_rises(samples: &[PortSample], limit: Limit, span: Span) -> Vec<Rise> {
    let stretches = |field| counters::of_field(samples, field, limit);
    let kinds = [
        (Signal::DroppedOut, "out-discards", Field::OutDiscards, Field::OutPackets),
        (Signal::Corrupted, "in-errors", Field::InErrors, Field::InPackets),
        (Signal::LinkLost, "carrier-transitions", Field::Transitions, Field::InPackets),
    ];
    let mut rises = Vec::new();
    for (signal, counter, faults, packets) in kinds {
        let passed = stretches(packets);
        for (step, rise) in stretches(faults).iter().flat_map(|stretch| stretch.steps()) {
            if rise > 0 && step.overlap(span).is_some() {
                let packets = total(passed.iter().map(|stretch| stretch.estimate(step)));
                let worst = rise.div_ceil(step.duration().as_secs().max(1));
                rises.push(Rise {
                    signal,
                    counter: counter.into(),
                    place: None,
                    span: step,
                    total: rise,
                    worst,
                    packets,
                });
            }
        }
    }
    // A port drops what it has for a link that is down, which is no congestion.
    let changes = rises.iter().filter(|rise| rise.signal == Signal::LinkLost);
    let changing: Intervals = changes.map(|rise| rise.span.widen(super::losses::SLACK)).collect();
    rises.retain(|rise| rise.signal != Signal::DroppedOut || !changing.overlaps(rise.span));
    rises
}

impl PortSide {
    /// A switch counts a frame that is too long among its errors, which are those if the host was sending such frames.
    fn tell_oversized_from_damaged(&mut self, usage: &[Usage]) {
        /// An Ethernet header and a VLAN's tag, which most switches leave out of their MTU.
        const HEADERS: u64 = 18;
        let Some(mtu) = self.mtu.filter(|mtu| self.host_mtu > Some(*mtu)) else { return };
        let is_too_long = |used: &&Usage| {
            used.interface == self.interface && used.tx.bytes / used.tx.frames.max(1) > u64::from(mtu) + HEADERS
        };
        let sending: Intervals = usage.iter().filter(is_too_long).map(|used| used.span).collect();
        for rise in self.rises.iter_mut().filter(|rise| rise.signal == Signal::Corrupted && sending.overlaps(rise.span))
        {
            rise.signal = Signal::Oversized;
        }
    }
}

impl Case {
    /// Takes in a window, which comes after those already taken in.
    pub fn add(&mut self, window: Span, mut vitals: Vitals, interfaces: &[InterfaceReport], owners: &[Owner]) {
        if window.overlap(Span::new(self.span.start - LEAD, self.span.end + LEAD)).is_none() {
            return;
        }
        for interface in interfaces.iter().filter(|interface| interface.is_down()) {
            let rises = vitals.nics.iter().filter(|nic| nic.name == interface.name).flat_map(|nic| &nic.rises);
            let lost = rises.filter(|rise| rise.signal == Signal::LinkLost).map(|rise| rise.span.start).max();
            if let Some(within) = Span::new(lost.unwrap_or(window.start).min(window.end), window.end).overlap(self.span)
            {
                self.down.entry(interface.name.clone()).or_default().add(within);
            }
        }
        vitals.clip(self.span);
        if vitals.watched.is_empty() {
            // What stalled just outside can explain what was lost inside, but gauges must be the span's own.
            vitals.cgroups.retain(|count| count.span.end <= self.span.end);
            vitals.nics.iter_mut().for_each(|nic| nic.conntrack = None);
        }
        // Not joined, so that each window's worst second keeps its own time.
        self.vitals.rises.append(&mut vitals.rises);
        self.vitals.join(vitals);
        for interface in interfaces {
            self.usage.extend(interface.claims.iter().map(|claim| Usage {
                interface: interface.name.clone(),
                span: window,
                owner: owners[claim.owner].clone(),
                rx: claim.rx,
                tx: claim.tx,
            }));
        }
    }

    pub fn add_nfs(&mut self, mounts: &[Mount], interfaces: &[InterfaceReport], owners: &[Owner]) {
        self.mounts.extend_from_slice(mounts);
        for claim in interfaces.iter().filter(|_| !mounts.is_empty()).flat_map(|interface| &interface.claims) {
            let owner = &owners[claim.owner];
            if let (Peer::Address(server), true) =
                (&claim.peer, owner.is_kernel_nfs() || owner.through.as_deref() == Some(crate::model::owner::NFS))
            {
                let (fare, frames) = self.nfs_paths.entry(*server).or_default();
                *fare += claim.fare;
                *frames = frames.saturating_add(claim.tx.frames);
            }
        }
    }

    /// From a host's reports and those of the switches that it is cabled to.
    pub fn from_books(books: &Books, host: &str, span: Span, facts: Facts) -> Self {
        let mut case = Self { span, facts, pending: Some(books.timing.horizon(books.now)), ..Self::default() };
        for report in books.reports(host) {
            case.add(report.span, report.vitals.clone(), &report.interfaces, &report.owners);
            if report.span.overlap(span).is_some() {
                case.add_nfs(&report.mounts, &report.interfaces, &report.owners);
            }
        }
        for nic in &case.vitals.nics {
            let link = books.topology.link_at(&Port { device: host.into(), name: nic.name.clone() });
            let Some(end @ End::Switch(port)) =
                link.and_then(|link| link.ends.iter().find(|end| matches!(end, End::Switch(_))))
            else {
                continue;
            };
            let Some(switch) = books.topology.switches.get(&port.device) else { continue };
            let samples = books.samples(end);
            let rate = switch.habits.ceiling(port_sample::latest(&samples, Field::Speed).map(Rate));
            let counted =
                |sample: &PortSample| sample.get(Field::OutDiscards).or(sample.get(Field::QueueDrops)).is_some();
            let near = span.widen(books.timing.window);
            let mtu_of =
                |samples: &[PortSample]| port_sample::latest(samples, Field::Mtu).and_then(|mtu| mtu.try_into().ok());
            let own = books.reports(host).flat_map(|report| &report.interfaces).filter(|own| own.name == nic.name);
            let mut side = PortSide {
                counts_changes: port_sample::latest(&samples, Field::Transitions).is_some(),
                mtu: mtu_of(&samples),
                host_mtu: own.filter_map(|own| mtu_of(&own.samples)).next_back(),
                interface: nic.name.clone(),
                port: port.to_string(),
                reported: samples.iter().filter(|sample| counted(sample) && near.contains(sample.at)).count() >= 2,
                rises: port_rises(&samples, Limit { rate, cache_age: switch.habits.cache_age }, span),
            };
            side.tell_oversized_from_damaged(&case.usage);
            case.ports.push(side);
        }
        case
    }

    /// The parts of the span that nobody watched.
    pub fn holes(&self) -> Vec<Span> {
        let mut watched = self.vitals.watched.clone();
        watched.extend(self.pending.map(|from| Span::new(from, from.max(self.span.end))));
        watched.sort();
        // The agent's seconds do not start where the span does.
        self.span.without(watched).into_iter().filter(|hole| hole.duration() > Duration::from_secs(2)).collect()
    }

    pub fn coverage(&self) -> f64 {
        let missing: Duration = self.holes().iter().map(|hole| hole.duration()).sum();
        if self.vitals.watched.is_empty() { 0.0 } else { 1.0 - missing.div_duration_f64(self.span.duration()) }
    }

    /// An agent that has only veths shares its kernel with namespaces that are not its own.
    pub(super) fn is_in_a_container(&self) -> bool {
        self.basis == Basis::Samples && self.vitals.nics.iter().all(|nic| nic.driver == "veth")
    }

    pub(super) fn port(&self, interface: &str) -> Option<&PortSide> {
        self.ports.iter().find(|port| port.interface == interface)
    }
}

/// `around`, widened to the whole of any trouble on the host that reaches into it.
pub fn incident_around(books: &Books, host: &str, around: Span) -> Span {
    let mut troubles: Vec<Span> = books.reports(host).flat_map(|report| report.vitals.troubles()).collect();
    troubles.sort();
    let mut incidents: Vec<Span> = Vec::new();
    for trouble in troubles {
        match incidents.last_mut() {
            Some(last) if trouble.start <= last.end + QUIET => *last = last.hull(trouble),
            _ => incidents.push(trouble),
        }
    }
    let whole = |at: Time| at.floor(Duration::from_secs(1));
    let reaching = incidents.into_iter().filter(|incident| incident.overlap(around).is_some());
    reaching.fold(around, |all, one| all.hull(Span::new(whole(one.start), whole(one.end) + Duration::from_secs(1))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ports_errors_are_oversized_frames_only_while_the_host_sends_longer_ones_than_it_takes() {
        let span = Span::new(Time::from_secs(0), Time::from_secs(10));
        let signal = |host_mtu, frame: u64| {
            let errors = Rise {
                signal: Signal::Corrupted,
                counter: "in-errors".into(),
                place: None,
                span,
                total: 90,
                worst: 9,
                packets: 900,
            };
            let mut side =
                PortSide { rises: vec![errors], mtu: Some(1500), host_mtu: Some(host_mtu), ..PortSide::default() };
            let tx = Traffic { bytes: frame * 100, frames: 100, padding: 0 };
            side.tell_oversized_from_damaged(&[Usage {
                interface: String::new(),
                span,
                owner: Owner::default(),
                rx: tx,
                tx,
            }]);
            side.rises[0].signal
        };
        assert_eq!(
            [signal(9000, 8000), signal(9000, 1514), signal(1500, 1514)],
            [Signal::Oversized, Signal::Corrupted, Signal::Corrupted]
        );
    }
}
