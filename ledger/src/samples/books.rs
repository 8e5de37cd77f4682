//! The samples that an answer is worked out from. Neither their order nor their repetition matters.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crate::model::host_sample::{HostReport, KnownInterface};
use crate::model::owner::Owner;
use crate::model::port_names;
use crate::model::port_sample::{Labels, PortSample, SwitchReport};
use crate::model::time::{Span, Time};
use crate::model::traffic::Traffic;
use crate::summary::digest::Digested;
use crate::topology::{End, Port, Topology};

/// The longest window. A report can be longer, when its agent was down or stalled.
pub const MAX_WINDOW: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// The end of the last window whose reports should have arrived by `now`.
    pub fn horizon(self, now: Time) -> Time {
        (now - Duration::from_millis(750)).floor(self.window)
    }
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
    /// A span's end moves back to a reading, as its start does, so that spans that meet add up exactly.
    pub tiled: bool,
    /// What stands in for the hosts' reports, where those are too many to read.
    pub digested: Digested,
    /// Hosts whose agents were reporting, although their reports are not at hand.
    pub elsewhere: Arc<BTreeSet<String>>,
    pub(crate) hosts: BTreeMap<String, Reports>,
    pub(crate) switches: BTreeMap<String, BTreeMap<String, Vec<PortSample>>>,
    /// The latest of each port, with when it was said.
    pub(crate) labels: BTreeMap<Port, (Time, Labels)>,
    pub(crate) self_reported: Vec<Said>,
    /// By service, host and whether it received.
    pub(crate) reckonings: BTreeMap<(String, String, bool), Reckoning>,
}

impl<'a> Books<'a> {
    pub fn new(topology: &'a Topology, timing: Timing, now: Time) -> Self {
        let (roster, digested, elsewhere, hosts, switches, labels, self_reported, reckonings) = Default::default();
        let tiled = false;
        Self {
            topology,
            timing,
            now,
            roster,
            tiled,
            digested,
            elsewhere,
            hosts,
            switches,
            labels,
            self_reported,
            reckonings,
        }
    }

    /// How far beyond a span its answer may need samples.
    pub fn margin(topology: &Topology, timing: Timing) -> Duration {
        let cache_age = topology.switches.values().map(|switch| switch.habits.cache_age).max().unwrap_or_default();
        3 * timing.window + cache_age + timing.clock_error + MAX_WINDOW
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
        for port in report.ports {
            if port.labels != Labels::default() {
                let known = self.labels.entry(Port { device: switch.into(), name: port.name.clone() }).or_default();
                *known = std::mem::take(known).max((report.span.start, port.labels));
            }
            let samples = ports.entry(port.name).or_default();
            for sample in port.samples {
                if let Err(at) = samples.binary_search(&sample) {
                    samples.insert(at, sample);
                }
            }
        }
    }

    /// Enters that each agent of the roster reported from its first report to its latest, and each of these switches
    /// until its own time. That says who is silent now, with no sample read.
    pub fn presume<'n>(&mut self, switches: impl Iterator<Item = (&'n str, Time)>) {
        let lately = self.now - Self::margin(self.topology, self.timing);
        for (host, known) in self.roster.iter().filter(|(_, known)| known.reported.end > lately) {
            let report = HostReport { span: known.reported, last: known.stopped, ..HostReport::default() };
            self.hosts.entry(host.clone()).or_default().insert((report.span, 0, 0), report.into());
        }
        for (switch, until) in switches {
            let at = until.min(self.timing.horizon(self.now)) - self.timing.window / 2;
            self.switches.entry(switch.into()).or_default().insert(String::new(), vec![PortSample::new(at)]);
        }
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
