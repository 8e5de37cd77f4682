//! A simulated fleet with known truth: sites ny and chi, one link between them, and any number of devices.
//!
//! It is seeded, and runs far faster than real time. What it reports is what real switches and agents would: counters
//! that are cached, jittered, offset and reset, and claims that come late or never.

pub mod curve;
pub mod dress;
pub mod export;
pub mod feed;
pub mod flow_trials;
pub mod growth_trials;
pub mod mesh;
pub mod month;
pub mod past;
pub mod record;
pub mod trials;
pub mod watching;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use curve::{Curve, between};
use fastrand::Rng;
use ledger::collect::cardinality::Owners;
use ledger::model::host_sample::{Claim, HostReport, InterfaceReport, Peer};
use ledger::model::owner::{Kind, Owner, Role};
use ledger::model::port_sample::{Field, Habits, Labels, PortSample, PortSamples, SHUT_DOWN};
use ledger::model::service_port::{ServicePort, TCP};
use ledger::model::time::{Span, Time};
use ledger::model::traffic::{Framing, Traffic};
use ledger::topology::{End, Entry, Link, Port, PortRole, PortUse, Switch, Topology};

pub const SITES: [&str; 2] = ["ny", "chi"];
pub const NY: usize = 0;
pub const CHI: usize = 1;
pub const WINDOW: f64 = 10.0;
/// The link's speed in bits, and the same in bytes a second.
const SPEED: u64 = 10_000_000_000;
pub const LINE: f64 = SPEED as f64 / 8.0;
const EDGE_SPEED: u64 = 100_000_000_000;

#[derive(Clone, Debug, Default)]
pub struct Device {
    pub name: String,
    pub site: usize,
    pub has_agent: bool,
    /// Its switch reports its port.
    pub monitored: bool,
    /// It is declared as one, with its address.
    pub appliance: bool,
    /// The reports of these times never arrive, or have not yet.
    pub missing: Vec<Range<f64>>,
    /// Those of these times arrive at their end.
    pub late: Vec<Range<f64>>,
    /// When its port is down.
    pub off: Vec<Range<f64>>,
}

#[derive(Clone, Debug, Default)]
pub struct Flow {
    pub from: usize,
    /// `None` for somewhere in its own site.
    pub to: Option<usize>,
    /// With all that the link's ports count of each frame.
    pub curve: Curve,
    pub frame: u32,
    /// Who opened it, at the receiving end.
    pub owner: Owner,
}

/// Where on its way across a packet is, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Sent,
    OnTheLink,
    Arrived,
    Received,
}

/// A share of all that crosses from ny to chi does not reach a stage, for a time.
#[derive(Clone, Debug)]
pub struct Loss {
    pub before: Stage,
    pub share: f64,
    pub time: Range<f64>,
}

#[derive(Clone, Debug, Default)]
pub struct Fleet {
    pub seed: u64,
    pub start: Time,
    /// Seconds.
    pub length: f64,
    /// The switches refresh their counters this often; 0 is live.
    pub cache: f64,
    /// What their ports count beyond the agents' bytes, and what is added on the link alone.
    pub framing: i32,
    pub encapsulation: i32,
    pub devices: Vec<Device>,
    pub flows: Vec<Flow>,
    pub losses: Vec<Loss>,
    /// When each site's switch clears its counters.
    pub resets: [Vec<f64>; 2],
    /// When it sends none.
    pub silent: [Vec<Range<f64>>; 2],
    /// When the link is down, and whether ny's port is then administratively so.
    pub cuts: Vec<(Range<f64>, bool)>,
    /// When no server runs.
    pub downtime: Vec<Range<f64>>,
    /// The hosts' links are in the configuration.
    pub cabled: bool,
    /// The devices are on leaf switches, this many to each; with 0, on their site's one switch.
    pub rack: usize,
}

#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
fn whole(value: f64) -> u64 {
    value as u64
}

pub fn owner(user: &str, program: &str, job: Option<&str>) -> Owner {
    let (user, program, job) = (Some(user.into()), Some(program.into()), job.map(String::from));
    Owner { uid: Some(1000), user, program, job, ..Owner::of_kind(Kind::Process) }
}

/// The port that a simulated program connects to.
fn usual_port(owner: &Owner) -> ServicePort {
    let port = match owner.program.as_deref() {
        _ if owner.via.is_some() => 22,
        Some("rsync") => 873,
        Some("mirrord") => 7070,
        Some(program) if program.starts_with("python") => 2049,
        _ => 443,
    };
    ServicePort { protocol: TCP, port }
}

impl Fleet {
    pub fn new(seed: u64, length: f64) -> Self {
        Self { seed, length, start: Time::from_secs(1_800_057_600), cache: 2.0, framing: 4, ..Self::default() }
    }

    /// Returns its number.
    pub fn add(&mut self, name: &str, site: usize, has_agent: bool) -> usize {
        self.devices.push(Device { name: name.into(), site, has_agent, monitored: true, ..Device::default() });
        self.devices.len() - 1
    }

    pub fn flow(&mut self, from: usize, to: Option<usize>, curve: Curve, owner: Owner) {
        self.flows.push(Flow { from, to, curve, frame: 1514, owner });
    }

    /// A site's switch is silent and loses its counters, and its hosts' reports wait.
    pub fn reload(&mut self, site: usize, time: Range<f64>) {
        self.devices.iter_mut().filter(|device| device.site == site).for_each(|device| device.late.push(time.clone()));
        self.resets[site].push(time.start + 1.0);
        self.silent[site].push(time);
    }

    /// Nothing is sent from ny to chi.
    pub fn cut(&mut self, time: Range<f64>, is_shut_down: bool) {
        self.losses.push(Loss { before: Stage::Sent, share: 1.0, time: time.clone() });
        self.cuts.push((time, is_shut_down));
    }

    /// Its agent says no goodbye.
    pub fn reboot(&mut self, device: usize, time: Range<f64>) {
        self.devices[device].missing.push(time.clone());
        self.devices[device].off.push(time);
    }

    /// No switch is read, and the agents' reports wait.
    pub fn restart_server(&mut self, time: Range<f64>) {
        self.devices.iter_mut().for_each(|device| device.late.push(time.start..time.end + WINDOW));
        self.silent.iter_mut().for_each(|silent| silent.push(time.clone()));
        self.downtime.push(time);
    }

    /// Gives each sample the port's state, by the times in which it is not up.
    fn with_states(
        &self,
        mut samples: Vec<PortSample>,
        states: impl Iterator<Item = (Range<f64>, u64)>,
    ) -> Vec<PortSample> {
        let states: Vec<(Span, u64)> = states.map(|(time, state)| (self.span(time), state)).collect();
        for sample in samples.iter_mut().filter(|_| !states.is_empty()) {
            sample.set(
                Field::Up,
                states.iter().find(|(span, _)| span.contains(sample.at)).map_or(1, |(_, state)| *state),
            );
        }
        samples
    }

    /// Each host's end of its link, and the switch's.
    fn cables(&self) -> impl Iterator<Item = (Port, Port)> {
        let cabled =
            self.devices.iter().enumerate().filter(|(_, device)| self.cabled && device.has_agent && device.monitored);
        cabled.map(|(number, device)| (Port { device: device.name.clone(), name: "eth0".into() }, self.port(number)))
    }

    pub fn time(&self, seconds: f64) -> Time {
        let distance = Duration::from_secs_f64(seconds.abs());
        if seconds < 0.0 { self.start - distance } else { self.start + distance }
    }

    pub fn span(&self, seconds: Range<f64>) -> Span {
        Span::new(self.time(seconds.start), self.time(seconds.end))
    }

    pub fn port(&self, device: usize) -> Port {
        let switch = device.checked_div(self.rack).map_or("sw".into(), |leaf| format!("leaf{leaf}"));
        Port {
            device: format!("{}-{switch}", SITES[self.devices[device].site]),
            name: format!("Ethernet{}", device + 1),
        }
    }

    /// Each switch's name and site.
    fn switch_names(&self) -> BTreeMap<String, &'static str> {
        let leaves =
            self.devices.iter().enumerate().map(|(number, device)| (self.port(number).device, SITES[device.site]));
        SITES.map(|site| (format!("{site}-sw"), site)).into_iter().chain(leaves).collect()
    }

    /// Each switch's ports, with all their samples.
    fn switches(&self) -> BTreeMap<String, Vec<PortSamples>> {
        let mut switches: BTreeMap<String, Vec<PortSamples>> = BTreeMap::new();
        for site in [NY, CHI] {
            let own = (0..self.devices.len()).filter(|&n| self.devices[n].site == site && self.devices[n].monitored);
            let names = [format!("{}-sw", SITES[site])].into_iter().chain(own.map(|n| self.port(n).device));
            names.zip(self.switch(site)).for_each(|(name, port)| switches.entry(name).or_default().push(port));
        }
        switches
    }

    fn address(&self, device: usize) -> IpAddr {
        let number = u32::try_from((self.devices[device].site << 16) + device + 1).unwrap_or(0);
        std::net::Ipv4Addr::from_bits(u32::from_be_bytes([198, 18, 0, 0]) + number).into()
    }

    fn crosses(&self, flow: &Flow, from: usize) -> bool {
        self.devices[flow.from].site == from && flow.to.is_some_and(|to| self.devices[to].site != from)
    }

    /// The frames of a flow that had come to `stage` by `at`.
    fn frames(&self, flow: &Flow, stage: Stage, at: f64) -> u64 {
        let losses =
            self.losses.iter().filter(|loss| loss.before <= stage && loss.time.start < at && self.crosses(flow, NY));
        let lost: f64 = losses
            .map(|loss| loss.share * (flow.curve.sent_by(at.min(loss.time.end)) - flow.curve.sent_by(loss.time.start)))
            .sum();
        whole(
            (flow.curve.sent_by(at) - lost)
                / (f64::from(flow.frame) + f64::from((self.framing + self.encapsulation).max(0))),
        )
    }

    /// One port's samples. What leaves by it comes to the stage `out` from the one before, and what enters is at `into`.
    fn samples(
        &self,
        random: &mut Rng,
        site: usize,
        (leaving, out): (&[&Flow], [Stage; 2]),
        (entering, into): (&[&Flow], Stage),
        is_wan: bool,
    ) -> Vec<PortSample> {
        let (phase, refresh, offset) =
            (between(random, 0.5..WINDOW - 0.5), random.f64() * self.cache, between(random, -0.5..0.5));
        let extra = i64::from(self.framing + if is_wan { self.encapsulation } else { 0 });
        let counters = |at: f64| {
            let sum = |flows: &[&Flow], stage| {
                let each = flows
                    .iter()
                    .map(|flow| (self.frames(flow, stage, at), u64::from(flow.frame).saturating_add_signed(extra)));
                each.fold([0, 0], |[bytes, all], (frames, size)| [bytes + frames * size, all + frames])
            };
            let ([sent, frames_out], [got, frames_in]) = (sum(leaving, out[1]), sum(entering, into));
            let offered = if self.losses.is_empty() { frames_out } else { sum(leaving, out[0])[1] };
            [got, sent, frames_in, frames_out, offered.saturating_sub(frames_out)]
        };
        let mut discards = 0;
        let sample = |window: u64| {
            let asked = window as f64 * WINDOW + phase + between(random, -0.5..0.5);
            let read = if self.cache > 0.0 { asked - (asked - refresh).rem_euclid(self.cache) } else { asked };
            let (mut now, cleared) =
                (counters(read), self.resets[site].iter().rfind(|&&reset| reset <= read).map(|&reset| counters(reset)));
            // Rounding each flow to whole frames must not make this count fall.
            discards = now[4].max(discards);
            now[4] = discards;
            let values = (0..5).map(|n| {
                cleared.map_or(now[n] + if n < 4 { 1 << 40 } else { 0 }, |then| now[n].saturating_sub(then[n]))
            });
            let fields = [Field::InOctets, Field::OutOctets, Field::InPackets, Field::OutPackets, Field::OutDiscards];
            let sample =
                PortSample::new(self.time(asked + offset)).with(Field::Speed, if is_wan { SPEED } else { EDGE_SPEED });
            fields
                .into_iter()
                .zip(values)
                .fold(sample.with(Field::Mtu, 1600), |sample, (field, value)| sample.with(field, value))
        };
        let is_heard = |window: &u64| !self.silent[site].iter().any(|time| time.contains(&(*window as f64 * WINDOW)));
        (0..whole(self.length / WINDOW)).filter(is_heard).map(sample).collect()
    }

    /// Every port of a site, the link's first, with all its samples.
    pub fn switch(&self, site: usize) -> Vec<PortSamples> {
        let mut random = Rng::with_seed(self.seed ^ (site as u64 + 1) << 48);
        let [leaving, entering] =
            [site, 1 - site].map(|from| self.flows.iter().filter(|flow| self.crosses(flow, from)).collect::<Vec<_>>());
        let samples = self.samples(
            &mut random,
            site,
            (&leaving, [Stage::Sent, Stage::OnTheLink]),
            (&entering, Stage::Arrived),
            true,
        );
        let state =
            |(time, is_meant): &(Range<f64>, bool)| (time.clone(), if *is_meant && site == NY { SHUT_DOWN } else { 0 });
        let samples = self.with_states(samples, self.cuts.iter().map(state));
        let mut ports = vec![PortSamples { name: "Wan1".into(), samples, ..PortSamples::default() }];
        let mut flows = vec![(Vec::new(), Vec::new()); self.devices.len()];
        for flow in &self.flows {
            flows[flow.from].1.push(flow);
            flow.to.into_iter().for_each(|to| flows[to].0.push(flow));
        }
        for (number, device) in
            self.devices.iter().enumerate().filter(|(_, device)| device.site == site && device.monitored)
        {
            let (to_it, from_it) = &flows[number];
            let samples = self.samples(
                &mut random,
                site,
                (to_it, [Stage::Arrived, Stage::Received]),
                (from_it, Stage::Sent),
                false,
            );
            let samples = self.with_states(samples, device.off.iter().map(|time| (time.clone(), 0)));
            let labels = Labels { neighbour: Some(device.name.clone()), ..Labels::default() };
            ports.push(PortSamples { name: self.port(number).name, samples, labels });
        }
        ports
    }

    /// The reports of a device's agent that arrive.
    pub fn agent(&self, number: usize) -> impl Iterator<Item = HostReport> {
        let (device, offset) =
            (&self.devices[number], between(&mut Rng::with_seed(self.seed ^ (number as u64 + 3) << 32), -0.5..0.5));
        let mut owners = Owners::default();
        let own = self.flows.iter().filter(|flow| flow.from == number || flow.to == Some(number));
        let own: Vec<(&Flow, usize)> = own
            .map(|flow| {
                (
                    flow,
                    owners.intern(&if flow.from == number {
                        owner("svc-files", "filed", None)
                    } else {
                        flow.owner.clone()
                    }),
                )
            })
            .collect();
        let arrives = move |window: &u64| {
            device.has_agent && !device.missing.iter().any(|time| time.contains(&(*window as f64 * WINDOW)))
        };
        (0..whole(self.length / WINDOW)).filter(arrives).map(move |window| {
            let start = window as f64 * WINDOW;
            let claim = |&(flow, owner): &(&Flow, usize)| {
                let (sends, far) = (flow.from == number, if flow.from == number { flow.to } else { Some(flow.from) });
                let [before, after] = [start, start + WINDOW]
                    .map(|at| self.frames(flow, if sends { Stage::Sent } else { Stage::Received }, at + offset));
                let frames = after.checked_sub(before).filter(|&frames| frames > 0)?;
                let (moved, none) =
                    (Traffic { bytes: frames * u64::from(flow.frame), frames, padding: 0 }, Traffic::default());
                let (role, rx, tx) = if sends { (Role::Accepted, none, moved) } else { (Role::Opened, moved, none) };
                Some(Claim {
                    owner,
                    role,
                    peer: far.map_or(Peer::Local, |far| Peer::Address(self.address(far))),
                    port: Some(usual_port(&flow.owner)),
                    rx,
                    tx,
                    ..Claim::default()
                })
            };
            let (addresses, claims) = (vec![self.address(number)], own.iter().filter_map(claim).collect());
            let interfaces =
                vec![InterfaceReport { name: "eth0".into(), addresses, claims, ..InterfaceReport::default() }];
            HostReport {
                span: self.span(start..start + WINDOW),
                run: 1,
                sequence: window,
                owners: owners.list().into(),
                interfaces,
                ..HostReport::default()
            }
        })
    }

    pub fn topology(&self) -> Topology {
        let framing = Framing { per_frame: self.framing, padded: false };
        let habits = Habits {
            cache_age: Duration::from_secs_f64(self.cache),
            framing,
            wire_overhead: 0,
            nominal_speed: false,
            ..Habits::LINUX
        };
        let site = |(n, name): (u8, &str)| {
            let prefixes = ipnet::IpNet::new([198, 18 + n, 0, 0].into(), 16).into_iter().collect();
            Entry::Site { name: name.into(), prefixes, translated: Vec::new() }
        };
        let switches = self
            .switch_names()
            .into_iter()
            .map(|(name, site)| Entry::Switch(name, Switch { site: site.into(), habits }));
        let ends = SITES.map(|site| End::Switch(Port { device: format!("{site}-sw"), name: "Wan1".into() }));
        let wan = Link { name: "ny-chi".into(), ends, encapsulation: self.encapsulation, ..Link::default() };
        let appliances =
            self.devices.iter().enumerate().filter(|(_, device)| device.appliance).map(|(number, device)| {
                let (at, name, addresses) = (self.port(number), Some(device.name.clone()), vec![self.address(number)]);
                Entry::Port(PortUse { at, role: PortRole::Appliance, name, addresses, team: None })
            });
        let cable = |(host, port): (Port, Port)| {
            Entry::Link(Link { name: host.to_string(), ends: [End::Switch(port), End::Host(host)], ..Link::default() })
        };
        let appliances = appliances.chain(self.cables().map(cable));
        Topology::of((0..).zip(SITES).map(site).chain(switches).chain([Entry::Link(wan)]).chain(appliances))
    }
}
