//! The samples that an answer is worked out from. Neither their order nor their repetition matters.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::edge_traffic::EdgeTraffic;
use crate::model::flow_sample::FlowReport;
use crate::model::host_sample::{HostReport, KnownInterface};
use crate::model::owner::Owner;
use crate::model::port_names;
use crate::model::port_sample::{Labels, PortSample, RouteTable, SwitchReport, around};
use crate::model::time::{Span, Time};
use crate::model::traffic::Traffic;
use crate::topology::discovery::FleetNames;
use crate::topology::{End, Port, Topology};

/// The longest window. A report can be longer, when its agent was down or stalled.
pub const MAX_WINDOW: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    pub window: Duration,
    /// How far apart the clocks of agents and switches may be.
    pub clock_error: Duration,
    /// How long a silent agent is waited for before its host counts as having none.
    pub grace: Duration,
}

impl Default for Timing {
    fn default() -> Self {
        Self { window: Duration::from_secs(10), clock_error: Duration::from_secs(1), grace: Duration::from_secs(120) }
    }
}

impl Timing {
    /// How far back a span's end may move to meet a counter sample, on a switch that gives one no more often than that.
    pub fn reach(self, shortest_interval: Duration) -> Duration {
        self.window.max(shortest_interval) * 2 + Duration::from_secs(1)
    }

    /// The end of the last window whose reports should have arrived by `now`.
    pub fn horizon(self, now: Time) -> Time {
        (now - Duration::from_millis(750)).floor(self.window)
    }
}

/// Why a host's reports for some time cannot be used. What it moved then is in doubt, and is never a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Distrust {
    Unreadable,
    /// Below zero if it was ahead.
    Clock {
        seconds_behind: i64,
    },
    /// The worker of the database that keeps them is down, or was when they were made.
    WorkerDown,
}

/// What is known of a host's agent apart from the reports at hand.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Enrolment {
    /// From the start of its first report to the end of its latest.
    pub reported: Span,
    /// Its latest report said that it was stopping.
    pub stopped: bool,
    pub interfaces: Vec<KnownInterface>,
}

/// By their spans, runs and sequences. Boxed, since a map takes the room of eleven for one.
type Reports = BTreeMap<(Span, u64, u64), Box<HostReport>>;

#[derive(Debug)]
pub struct Books<'a> {
    pub topology: &'a Topology,
    pub timing: Timing,
    pub now: Time,
    pub roster: BTreeMap<String, Enrolment>,
    /// The agents that have left the roster, as they stopped long ago.
    pub retired: BTreeMap<String, Enrolment>,
    /// By host: the times whose reports were set aside, and why.
    pub(crate) distrusted: BTreeMap<String, Vec<(Span, Distrust)>>,
    /// Hosts whose agents were reporting, although their reports are not at hand.
    pub elsewhere: Arc<FleetNames>,
    pub(crate) hosts: BTreeMap<String, Reports>,
    pub(crate) switches: BTreeMap<String, BTreeMap<String, Vec<PortSample>>>,
    /// By switch. A report that is entered twice counts twice.
    pub(crate) flows: BTreeMap<String, Vec<FlowReport>>,
    /// The latest of each port, with when it was said.
    pub(crate) labels: BTreeMap<Port, (Time, Labels)>,
    /// By router, and by the window that each table is of.
    pub(crate) routes: BTreeMap<String, BTreeMap<Span, RouteTable>>,
    /// What shards have said of their switches, whose samples are then not all at hand.
    pub(crate) edges: Option<BTreeMap<String, EdgeTraffic>>,
    pub(crate) self_reported: Vec<Said>,
    /// By service, host and whether it received.
    pub(crate) reckonings: BTreeMap<(String, String, bool), Reckoning>,
}

impl<'a> Books<'a> {
    pub fn new(topology: &'a Topology, timing: Timing, now: Time) -> Self {
        Self {
            topology,
            timing,
            now,
            roster: BTreeMap::new(),
            retired: BTreeMap::new(),
            distrusted: BTreeMap::new(),
            elsewhere: Arc::default(),
            hosts: BTreeMap::new(),
            switches: BTreeMap::new(),
            flows: BTreeMap::new(),
            labels: BTreeMap::new(),
            routes: BTreeMap::new(),
            edges: None,
            self_reported: Vec::new(),
            reckonings: BTreeMap::new(),
        }
    }

    /// Once its reports are in, sets aside those that `host` made for `span`.
    pub fn distrust(&mut self, host: &str, span: Span, why: Distrust) {
        if let (Some(reports), Distrust::Clock { .. }) = (self.hosts.get_mut(host), why) {
            reports.retain(|(own, ..), _| own.overlap(span).is_none());
        }
        let all = self.distrusted.entry(host.into()).or_default();
        all.push((span, why));
        all.sort_unstable();
        all.dedup();
    }

    pub fn add_host(&mut self, host: &str, report: HostReport) {
        self.hosts.entry(host.into()).or_default().insert((report.span, report.run, report.sequence), report.into());
    }

    /// Its ports are entered as the topology spells them.
    pub fn add_switch(&mut self, switch: &str, mut report: SwitchReport) {
        let ports = self.switches.entry(switch.into()).or_default();
        for place in 0..report.ports.len() {
            let name = &report.ports[place].name;
            let spelt = (!ports.contains_key(name)).then(|| self.topology.spelling(switch, name)).flatten();
            if let Some(spelt) =
                spelt.filter(|&spelt| spelt != name && report.ports.iter().all(|port| port.name != spelt))
            {
                report.ports[place].name = spelt.into();
            }
        }
        if let Some(table) = report.routes {
            self.routes.entry(switch.into()).or_default().insert(report.span, table);
        }
        for mut port in report.ports {
            if port.labels != Labels::default() {
                let known = self.labels.entry(Port { device: switch.into(), name: port.name.clone() }).or_default();
                // An address that has moved was on both its ports.
                let mut addresses =
                    [std::mem::take(&mut known.1.addresses), std::mem::take(&mut port.labels.addresses)].concat();
                addresses.sort_unstable();
                addresses.dedup();
                // They also come by themselves, and then say nothing of the rest.
                if port.labels != Labels::default() {
                    *known = std::mem::take(known).max((report.span.start, port.labels));
                }
                known.1.addresses = addresses;
            }
            let samples = ports.entry(port.name).or_default();
            for sample in port.samples {
                if let Err(at) = samples.binary_search(&sample) {
                    samples.insert(at, sample);
                }
            }
        }
    }

    pub fn add_flows(&mut self, switch: &str, reports: impl IntoIterator<Item = FlowReport>) {
        self.flows.entry(switch.into()).or_default().extend(reports);
    }

    /// From the first sample to the last.
    pub fn span(&self) -> Span {
        let reports = self.hosts.values().flat_map(|all| all.keys().next().into_iter().chain(all.keys().next_back()));
        let ports = self.switches.values().flat_map(BTreeMap::values);
        let ports = ports.filter_map(|samples| Some(Span::new(samples.first()?.at, samples.last()?.at)));
        reports.map(|(span, ..)| *span).chain(ports).reduce(Span::hull).unwrap_or_default()
    }

    /// What a server would read of these devices: hosts' reports that reach into one span, and ports' samples around another.
    pub fn part(&self, devices: &BTreeSet<&str>, hosts: Span, switches: Span) -> Self {
        let mut part = Self::new(self.topology, self.timing, self.now);
        for &name in devices {
            part.roster.extend(self.roster.get(name).map(|known| (name.into(), known.clone())));
            part.distrusted.extend(self.distrusted.get(name).map(|all| (name.into(), all.clone())));
            if let Some(reports) = self.hosts.get(name) {
                let first = (Span::new(hosts.start - MAX_WINDOW, Time::MIN), 0, 0);
                let near = reports.range(..first).next_back().into_iter().chain(reports.range(first..));
                let near = near.take_while(|((span, ..), _)| span.start < hosts.end);
                let near = near.filter(|((span, ..), _)| span.overlap(hosts).is_some());
                part.hosts.insert(name.into(), near.map(|(key, report)| (*key, report.clone())).collect());
            }
            if let Some(tables) = self.routes.get(name) {
                let near = tables.iter().filter(|(span, _)| span.overlap(switches).is_some());
                part.routes.insert(name.into(), near.map(|(span, table)| (*span, table.clone())).collect());
            }
            if let Some(reports) = self.flows.get(name) {
                part.add_flows(name, reports.iter().filter(|one| one.minute.overlap(switches).is_some()).cloned());
            }
            if let Some(ports) = self.switches.get(name) {
                let near = ports.iter().map(|(port, samples)| (port.clone(), around(samples, switches).into()));
                part.switches.insert(name.into(), near.collect());
                let labels = self.labels.range(Port { device: name.into(), name: String::new() }..);
                let labels = labels.take_while(|(port, _)| port.device == name);
                part.labels.extend(labels.map(|(port, labels)| (port.clone(), labels.clone())));
            }
        }
        part
    }

    pub(crate) fn labels(&self, port: &Port) -> Option<&Labels> {
        self.labels.get(port).map(|(_, labels)| labels)
    }

    pub(crate) fn hosts(&self) -> impl Iterator<Item = &str> {
        self.hosts.keys().map(String::as_str)
    }

    /// A host's reports, in order of time.
    pub(crate) fn reports(&self, host: &str) -> impl DoubleEndedIterator<Item = &HostReport> + use<'_> {
        self.hosts.get(host).into_iter().flat_map(BTreeMap::values).map(Box::as_ref)
    }

    pub(crate) fn all_reports_mut(&mut self) -> impl Iterator<Item = (&String, &mut HostReport)> {
        self.hosts.iter_mut().flat_map(|(host, reports)| reports.values_mut().map(move |report| (host, &mut **report)))
    }

    /// Each port of a switch with its samples, in order of time.
    pub fn ports(&self, switch: &str) -> impl Iterator<Item = (&str, &[PortSample])> + use<'_> {
        self.switches.get(switch).into_iter().flatten().map(|(name, samples)| (name.as_str(), samples.as_slice()))
    }

    /// A switch's ports, such that no byte is on two. They are the physical ones, except where the topology names a
    /// logical port in their place.
    pub(crate) fn distinct_ports(&self, switch: &str) -> Vec<Port> {
        let all: Vec<Port> =
            self.ports(switch).map(|(name, _)| Port { device: switch.into(), name: name.into() }).collect();
        let lag = |port: &Port| self.labels(port)?.lag.as_deref().map(port_names::key);
        let lags: BTreeSet<String> = all.iter().filter_map(lag).collect();
        let is_logical = |port: &Port| {
            port_names::is_logical(&port.name) || (!lags.is_empty() && lags.contains(&port_names::key(&port.name)))
        };
        let is_named = |port: &Port| self.topology.link_at(port).is_some() || self.topology.ports.contains_key(port);
        let standing_in: BTreeSet<String> = all
            .iter()
            .filter(|port| is_named(port) && is_logical(port))
            .map(|port| port_names::key(port_names::parent(&port.name).unwrap_or(&port.name)))
            .collect();
        let is_covered = |port: &Port| {
            !standing_in.is_empty()
                && lag(port).into_iter().chain([port_names::key(&port.name)]).any(|key| standing_in.contains(&key))
        };
        all.iter().filter(|port| is_named(port) || !(is_logical(port) || is_covered(port))).cloned().collect()
    }

    /// The samples taken at one end of a link, in order of time.
    pub(crate) fn samples(&self, end: &End) -> Cow<'_, [PortSample]> {
        match end {
            End::Switch(port) => self
                .switches
                .get(&port.device)
                .and_then(|ports| ports.get(&port.name))
                .map(Cow::from)
                .unwrap_or_default(),
            End::Host(port) => {
                let interfaces = self.reports(&port.device).flat_map(|report| &report.interfaces);
                let own = interfaces.filter(|interface| interface.name == port.name);
                let mut samples: Vec<_> = own.flat_map(|interface| interface.samples.iter().copied()).collect();
                samples.sort_unstable();
                samples.into()
            }
            End::Site(_) | End::Unknown => Cow::default(),
        }
    }
}

/// A service's own figure, for bytes that no agent saw.
#[derive(Clone, Debug)]
pub struct Said {
    pub host: String,
    pub owner: Owner,
    pub received: bool,
    /// The sending and the receiving site.
    pub sites: (String, String),
    pub span: Span,
    pub traffic: Traffic,
    /// Agents' claims were taken off it, over all its time alike, so at any one time it may be too much or too little.
    pub is_rough: bool,
}

/// A service's payload one way on one host, as the kernel saw it and as it says itself.
#[derive(Clone, Debug, Default)]
pub(crate) struct Reckoning {
    pub kernel: Vec<(Span, u64)>,
    pub reported: Vec<(Span, u64)>,
}
