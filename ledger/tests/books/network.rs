//! Sites oslo - ny - chi in a line. Hosts 0 to 2 of each site; a test chooses which have agents.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use ledger::answer::{Direction, Explanation};
use ledger::collect::cardinality::Owners;
use ledger::model::flow_sample::FlowReport;
use ledger::model::host_sample::KnownInterface;
use ledger::model::host_sample::{Claim, HostReport, InterfaceReport, Peer};
use ledger::model::owner::{Kind, Owner, Role};
use ledger::model::port_sample::{Field, Habits, PortSample, PortSamples, SwitchReport};
use ledger::model::prefixes::{PeerMap, Seat};
use ledger::model::service_port::{ServicePort, TCP};
use ledger::model::time::{Span, Time};
use ledger::model::traffic::{Rate, Traffic};
use ledger::query::figures::Options;
use ledger::samples::books::{Books, Enrolment, Timing};
use ledger::topology::{End, Entry, Link, Port, PortRole, PortUse, Switch, Topology};

use crate::pipeline;

pub const SITES: [&str; 3] = ["oslo", "ny", "chi"];
pub const OSLO: u8 = 0;
pub const NY: u8 = 1;
pub const CHI: u8 = 2;
pub const WINDOWS: i64 = 30;
pub const SERVER_UID: u32 = 7;
/// What the 1 Gb/s links move in a window.
pub const LINE: u64 = 1_250_000_000;

/// A site and a number.
pub type Host = (u8, u8);

pub fn name(host: Host) -> String {
    format!("{}{}", SITES[usize::from(host.0)], host.1)
}

pub fn address(host: Host) -> IpAddr {
    [198, 18, host.0, host.1 + 10].into()
}

/// The port that a user connects to: 1001 and 1003 use SSH, and 1002 NFS.
pub fn port_of(uid: u32) -> ServicePort {
    ServicePort { protocol: TCP, port: if uid % 2 == 1 { 22 } else { 2049 } }
}

pub fn windows(from: i64, to: i64) -> Span {
    Span::new(Time::from_secs(from * 10), Time::from_secs(to * 10))
}

pub fn link(name: &str, a: &str, b: &str) -> Link {
    let end = |text: &str| {
        let port = Port::parse(text).unwrap();
        if port.device.ends_with("-sw") { End::Switch(port) } else { End::Host(port) }
    };
    Link { name: name.into(), ends: [end(a), end(b)], ..Link::default() }
}

#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub from: Host,
    pub to: Host,
    /// Whether the receiver opened the connection.
    pub pulled: bool,
    pub uid: u32,
    pub window: i64,
    pub bytes: u64,
}

pub fn pull(from: Host, to: Host, uid: u32, bytes: u64) -> impl Iterator<Item = Flow> + Clone {
    (10..20).map(move |window| Flow { from, to, pulled: true, uid, window, bytes })
}

pub fn push(from: Host, to: Host, uid: u32, bytes: u64) -> impl Iterator<Item = Flow> + Clone {
    pull(from, to, uid, bytes).map(|flow| Flow { pulled: false, ..flow })
}

#[derive(Clone, Debug)]
#[allow(clippy::large_enum_variant)]
pub enum Sample {
    Host(String, HostReport),
    Switch(String, SwitchReport),
    Flows(String, Vec<FlowReport>),
}

#[derive(Clone, Debug)]
pub struct Network {
    pub flows: Vec<Flow>,
    pub agents: Vec<Host>,
    /// Agents that list no peer's address.
    pub folding: Vec<Host>,
    pub habits: Habits,
    /// How old the switches' counters really are, and where in the window they are read, in milliseconds.
    pub age: i64,
    pub phase: i64,
    pub links: Vec<Link>,
    /// Entries of the configuration beyond the sites, switches and links.
    pub more: Vec<Entry>,
    pub now: Time,
}

impl Network {
    /// Hosts 0 and 1 have agents.
    pub fn new(flows: impl IntoIterator<Item = Flow>) -> Self {
        Self {
            flows: flows.into_iter().collect(),
            agents: (0..3).flat_map(|site| [(site, 0), (site, 1)]).collect(),
            folding: Vec::new(),
            habits: Habits { nominal_speed: false, ..Habits::LINUX },
            age: 0,
            phase: 3000,
            links: vec![
                link("oslo-ny", "oslo-sw:east", "ny-sw:west"),
                link("ny-chi", "ny-sw:east", "chi-sw:west"),
                link("chi0", "chi-sw:0", "chi0:eth0"),
                link("chi2", "chi-sw:2", "chi2:eth0"),
            ],
            more: Vec::new(),
            now: Time::from_secs(WINDOWS * 10 + 5),
        }
    }

    pub fn entries(&self) -> Vec<Entry> {
        let site = |(n, site): (u8, &str)| {
            let prefixes = vec![format!("198.18.{n}.0/24").parse().unwrap()];
            [
                Entry::Site { name: site.into(), prefixes, translated: Vec::new() },
                Entry::Switch(format!("{site}-sw"), Switch { site: site.into(), habits: self.habits }),
            ]
        };
        let links = self.links.iter().cloned().map(Entry::Link);
        (0..).zip(SITES).flat_map(site).chain(links).chain(self.more.clone()).collect()
    }

    pub fn topology(&self) -> Topology {
        Topology::of(self.entries())
    }

    fn traffic(flow: &Flow) -> Traffic {
        Traffic { bytes: flow.bytes, frames: flow.bytes.div_ceil(1514), padding: 0 }
    }

    /// A counter of the flows that `crosses` picks, each sent in a burst at the very start of its window.
    fn counter(&self, at_ms: i64, crosses: impl Fn(&Flow) -> bool) -> u64 {
        let mut by_window: BTreeMap<i64, u64> = BTreeMap::new();
        for flow in self.flows.iter().filter(|flow| crosses(flow)) {
            *by_window.entry(flow.window).or_default() += self.habits.framing.bytes(Self::traffic(flow));
        }
        let sent = |(window, bytes): (i64, u64)| {
            let elapsed = u64::try_from(at_ms - self.age - window * 10_000).unwrap_or(0);
            if elapsed >= 10_000 { bytes } else { bytes.min(elapsed * LINE / 10_000) }
        };
        5_000_000 + by_window.into_iter().map(sent).sum::<u64>()
    }

    fn switch_report(&self, site: u8, window: i64) -> SwitchReport {
        let at = window * 10_000 + self.phase;
        let port = |name: &str, beyond: &dyn Fn(Host) -> bool| {
            let sample = PortSample::new(Time::from_nanos(at * 1_000_000))
                .with(Field::OutOctets, self.counter(at, |flow| beyond(flow.to) && !beyond(flow.from)))
                .with(Field::InOctets, self.counter(at, |flow| beyond(flow.from) && !beyond(flow.to)))
                .with(Field::Speed, 1_000_000_000);
            PortSamples { name: name.into(), samples: vec![sample], ..PortSamples::default() }
        };
        let mut ports = vec![port("east", &|host| host.0 > site), port("west", &|host| host.0 < site)];
        ports.extend((0..3).map(|n| port(&n.to_string(), &|host| host == (site, n))));
        SwitchReport { span: windows(window, window + 1), ports, routes: None }
    }

    fn host_report(&self, host: Host, window: i64, map: &PeerMap) -> HostReport {
        let mut owners = Owners::default();
        let mine = self.flows.iter().filter(|f| f.window == window && (f.from == host) != (f.to == host));
        let claims = mine.map(|flow| {
            let received = flow.to == host;
            let (uid, role) =
                if received == flow.pulled { (flow.uid, Role::Opened) } else { (SERVER_UID, Role::Accepted) };
            let far = address(if received { flow.from } else { flow.to });
            let (traffic, none) = (Self::traffic(flow), Traffic::default());
            Claim {
                owner: owners.intern(&Owner {
                    uid: Some(uid),
                    user: Some(format!("u{uid}")),
                    ..Owner::of_kind(Kind::Process)
                }),
                role,
                peer: if self.folding.contains(&host) { map.fold(far).unwrap() } else { Peer::Address(far) },
                port: Some(port_of(flow.uid)),
                rx: if received { traffic } else { none },
                tx: if received { none } else { traffic },
                ..Claim::default()
            }
        });
        let claims = claims.collect();
        HostReport {
            span: windows(window, window + 1),
            run: 1,
            sequence: window.cast_unsigned(),
            owners: owners.list().to_vec(),
            interfaces: vec![InterfaceReport {
                name: "eth0".into(),
                addresses: vec![address(host)],
                claims,
                ..InterfaceReport::default()
            }],
            ..HostReport::default()
        }
    }

    pub fn samples(&self) -> Vec<Sample> {
        let seats =
            self.agents.iter().map(|&host| (address(host), Seat { has_agent: true, ..Seat::default() })).collect();
        let map = PeerMap { prefixes: self.topology().prefixes, seats, ..PeerMap::default() };
        let mut samples = Vec::new();
        for window in 0..WINDOWS {
            let switch = |(n, site)| Sample::Switch(format!("{site}-sw"), self.switch_report(n, window));
            samples.extend((0..).zip(SITES).map(switch));
            samples.extend(self.agents.iter().map(|&h| Sample::Host(name(h), self.host_report(h, window, &map))));
        }
        samples
    }

    pub fn books<'a>(&self, topology: &'a Topology, samples: Vec<Sample>) -> Books<'a> {
        let timing = Timing { grace: Duration::from_secs(250), ..Timing::default() };
        let mut books = Books::new(topology, timing, self.now);
        for sample in samples {
            match sample {
                Sample::Switch(switch, report) => books.add_switch(&switch, report),
                Sample::Flows(switch, reports) => books.add_flows(&switch, reports),
                Sample::Host(host, report) => {
                    let addresses = report.interfaces[0].addresses.clone();
                    let interfaces = vec![KnownInterface {
                        name: "eth0".into(),
                        addresses,
                        speed: Some(Rate(200_000_000)),
                        mac: None,
                    }];
                    let known = Enrolment { reported: report.span, stopped: false, interfaces };
                    let known = books.roster.entry(host.clone()).or_insert(known);
                    known.reported = known.reported.hull(report.span);
                    if report.span.end == known.reported.end {
                        known.stopped = report.last;
                    }
                    books.add_host(&host, report);
                }
            }
        }
        books
    }

    pub fn explain_with(&self, samples: Vec<Sample>, link: &str, span: Span, options: &Options) -> Explanation {
        let topology = self.topology();
        let bundle = topology.find_bundle(link).unwrap();
        pipeline::explain_every_way(&self.books(&topology, samples), &bundle, span, options)
    }

    pub fn explain_from(&self, samples: Vec<Sample>, link: &str, span: Span) -> Explanation {
        self.explain_with(samples, link, span, &Options { rows: 4, ..Options::default() })
    }

    /// The first direction, from the link's first end.
    pub fn first_way(&self, samples: Vec<Sample>, link: &str) -> Direction {
        self.explain_from(samples, link, windows(5, 25)).directions.remove(0)
    }

    pub fn explain(&self, link: &str) -> Explanation {
        self.explain_from(self.samples(), link, windows(5, 25))
    }
}

pub const MB: u64 = 1_000_000;

pub fn charged(direction: &Direction) -> Vec<(&str, u32, u64)> {
    direction.claims.iter().map(|row| (row.host.as_deref().unwrap(), row.owner.uid.unwrap(), row.bytes)).collect()
}

pub fn edit_port(samples: &mut [Sample], name: &str, edit: impl Fn(u64, &mut PortSample)) {
    let (switch, port) = name.split_once(':').unwrap();
    for sample in samples {
        if let Sample::Switch(name, report) = sample
            && name == switch
        {
            let window = report.span.start.nanos().cast_unsigned() / 10_000_000_000;
            edit(window, &mut report.ports.iter_mut().find(|p| p.name == port).unwrap().samples[0]);
        }
    }
}

pub fn edit_host(samples: &mut [Sample], name: &str, edit: impl Fn(&mut HostReport)) {
    for sample in samples {
        match sample {
            Sample::Host(host, report) if host == name => edit(report),
            _ => {}
        }
    }
}

pub fn edit_claims(samples: &mut [Sample], host: &str, edit: impl Fn(&mut Claim)) {
    edit_host(samples, host, |report| report.interfaces[0].claims.iter_mut().for_each(&edit));
}

/// Gives a switch a further port, at first a copy of one that it has.
pub fn copy_port(samples: &mut [Sample], name: &str, copy: &str) {
    let (switch, port) = name.split_once(':').unwrap();
    for sample in samples {
        if let Sample::Switch(name, report) = sample
            && name == switch
        {
            let original = report.ports.iter().find(|one| one.name == port).unwrap().clone();
            report.ports.push(PortSamples { name: copy.into(), ..original });
        }
    }
}

/// Leaves a port this many hundredths of its bytes.
pub fn scale_port(samples: &mut [Sample], name: &str, hundredths: u64) {
    edit_port(samples, name, |_, sample| {
        for field in [Field::InOctets, Field::OutOctets] {
            sample.set(field, sample.get(field).unwrap() * hundredths / 100);
        }
    });
}

pub fn declare(at: &str, role: PortRole, addresses: &[Host]) -> Entry {
    let addresses = addresses.iter().map(|&host| address(host)).collect();
    Entry::Port(PortUse { at: Port::parse(at).unwrap(), role, name: None, addresses, team: None })
}
