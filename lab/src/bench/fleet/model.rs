//! A large simulated fleet in which any report or counter is a formula of the time, so that none has to be kept.
//!
//! There are two sites. Each host pulls from others and serves as many, and each of those flows is a claim. Three hosts
//! in ten have two of each across the link. A leaf switch has 100 ports. Those with no agent keep to their leaf.

use std::fmt::Write as _;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::OnceLock;
use std::time::Duration;

use fastrand::Rng;
use ledger::model::host_sample::{Claim, HostReport, InterfaceReport, Peer};
use ledger::model::owner::{Owner, Role};
use ledger::model::port_sample::{Field, PortSample, PortSamples, SwitchReport};
use ledger::model::service_port::{ServicePort, TCP};
use ledger::model::time::{Span, Time};
use ledger::model::traffic::{Fare, Traffic};

use crate::simulator::{SITES, dress, owner};

pub const WINDOW: Duration = Duration::from_secs(10);
const PORTS: usize = 100;
const ACROSS: usize = 2;
const SPEED: u64 = 100_000_000_000;
/// Frames a second: of each flow of the job that leads, and of the gap when it is on.
const HEAVY: f64 = 60_000.0;
const GAP: f64 = 1_500_000.0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    /// 20 hosts to a leaf. Nothing is known of what joins the leaves.
    Leaves,
    /// 40 hosts to a leaf, and in each site two spines under its border.
    Spines,
}

pub struct Model {
    pub shape: Shape,
    /// A multiple of two leaves' hosts.
    pub hosts: usize,
    /// Half of each report's claims.
    pub pulls: usize,
    /// When the counters were at rest.
    pub origin: Time,
    /// From then on, the first port without an agent in ny sends to that in chi, for 50 s in every 80.
    pub gap: OnceLock<Time>,
}

#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss)]
fn whole(value: f64) -> u64 {
    value as u64
}

/// The data, and its acknowledgements.
fn traffic(frames: u64) -> [Traffic; 2] {
    [(frames, 1514), (frames / 2, 66)].map(|(frames, size)| Traffic { bytes: frames * size, frames, padding: 0 })
}

fn add(counters: &mut [u64; 4], [inward, outward]: [Traffic; 2]) {
    counters
        .iter_mut()
        .zip([inward.bytes, outward.bytes, inward.frames, outward.frames])
        .for_each(|(sum, more)| *sum += more);
}

fn sample(at: Time, counters: [u64; 4]) -> PortSample {
    let fields = [Field::InOctets, Field::OutOctets, Field::InPackets, Field::OutPackets].into_iter().zip(counters);
    let quiet = [Field::InDiscards, Field::OutDiscards, Field::InErrors, Field::OutErrors].map(|field| (field, 0));
    let state = [(Field::Speed, SPEED), (Field::Up, 1), (Field::Mtu, 9000)];
    fields.chain(quiet).chain(state).fold(PortSample::new(at), |sample, (field, value)| sample.with(field, value))
}

impl Model {
    pub fn name(host: usize) -> String {
        format!("host-{host}")
    }

    /// Its site, and its place there.
    fn seat(&self, host: usize) -> (usize, usize) {
        (host / (self.hosts / 2), host % (self.hosts / 2))
    }

    pub fn address(&self, host: usize) -> IpAddr {
        let (site, place) = self.seat(host);
        Ipv4Addr::from_bits(u32::from_be_bytes([198, 18, 0, 1]) + u32::try_from((site << 16) + place).unwrap_or(0))
            .into()
    }

    pub fn users_of_the_link(&self) -> usize {
        self.hosts * 3 / 10
    }

    /// The host that this one pulls that flow from, or with `back` the one that pulls it from this one.
    fn peer(&self, host: usize, flow: usize, back: bool) -> usize {
        let ((site, place), users) = (self.seat(host), self.users_of_the_link() / 2);
        let (site, first, count) = match flow {
            ..ACROSS if place < users => (1 - site, 0, users),
            ..ACROSS => (site, users, self.hosts / 2 - users),
            _ => (site, 0, self.hosts / 2),
        };
        let stride = 1 + flow * 37 % (count - 1);
        site * self.hosts / 2 + first + (place - first + if back { count - stride } else { stride }) % count
    }

    /// Rates are spread evenly over four orders of magnitude, and change by up to half in each window.
    fn frames(&self, puller: usize, flow: usize, at: Time) -> u64 {
        let noise = |salt: u64| Rng::with_seed(((puller * 256 + flow) as u64) << 32 ^ salt).f64();
        let is_heavy = flow < ACROSS && self.seat(puller).0 == 1 && self.seat(puller).1 < 10;
        let rate = if is_heavy { HEAVY } else { 10f64.powf(noise(u64::from(u32::MAX)) * 4.0 - 0.5) };
        let windows = at.since(self.origin).as_secs_f64() / WINDOW.as_secs_f64();
        let [before, after] = [0, 1].map(|next| noise(whole(windows) + next) / 2.0);
        whole(rate * WINDOW.as_secs_f64() * (windows + before + (after - before) * windows.fract()))
    }

    /// The user of the job that takes most of the link.
    pub fn leader(&self) -> String {
        format!("u{}", self.hosts / 20)
    }

    /// Each of a host's flows: its puller, its number, and its far end.
    fn flows(&self, host: usize) -> impl Iterator<Item = (usize, usize, usize)> {
        (0..self.pulls).flat_map(move |flow| {
            let client = self.peer(host, flow, true);
            [(host, flow, self.peer(host, flow, false)), (client, flow, client)]
        })
    }

    /// At its NIC.
    fn counters(&self, host: usize, at: Time) -> [u64; 4] {
        let mut counters = [1 << 40, 1 << 40, 1 << 30, 1 << 30];
        for (puller, flow, _) in self.flows(host) {
            let [data, acks] = traffic(self.frames(puller, flow, at));
            add(&mut counters, if puller == host { [data, acks] } else { [acks, data] });
        }
        counters
    }

    /// That of the window from `start`.
    pub fn report(&self, host: usize, start: Time) -> HostReport {
        let (span, job) = (Span::new(start, start + WINDOW), (800_000 + host / 10).to_string());
        let daemon = |uid, user, program: &str| Owner {
            uid: Some(uid),
            unit: Some(format!("{program}.service")),
            ..owner(user, program, None)
        };
        let owners = vec![
            Owner {
                uid: u32::try_from(2000 + host / 10).ok(),
                ..owner(&format!("u{}", host / 10), "python3 train.py", Some(&job))
            },
            daemon(990, "svc-mirror", "mirrord"),
            daemon(0, "root", "containerd"),
            daemon(991, "svc-files", "filed"),
            daemon(992, "prometheus", "node_exporter"),
        ];
        let claim = |(puller, flow, far): (usize, usize, usize)| {
            let ([data, acks], [data_before, acks_before]) =
                (traffic(self.frames(puller, flow, span.end)), traffic(self.frames(puller, flow, start)));
            let (data, acks) = (data.saturating_sub(data_before), acks.saturating_sub(acks_before));
            let random = &mut Rng::with_seed(start.nanos().cast_unsigned() ^ (host * 256 + flow) as u64);
            let samples = 1 + data.frames / 16;
            let fare = Fare { rtt_micros: samples * random.u64(80..400), samples, retransmits: 0 };
            let (owner, role, rx, tx) = if puller == host {
                (if flow < ACROSS { 0 } else { flow % 3 }, Role::Opened, data, acks)
            } else {
                (3 + usize::from(flow % 5 == 4), Role::Accepted, acks, data)
            };
            let port = Some(ServicePort { protocol: TCP, port: if flow % 5 == 4 { 9100 } else { 2049 } });
            Claim { owner, role, peer: Peer::Address(self.address(far)), port, rx, tx, fare }
        };
        let mut claims: Vec<Claim> = self.flows(host).map(claim).collect();
        claims.sort_by_key(|claim| std::cmp::Reverse(claim.rx.bytes + claim.tx.bytes));
        let (addresses, samples) = (vec![self.address(host)], vec![sample(span.end, self.counters(host, span.end))]);
        let interfaces = vec![InterfaceReport {
            name: "eth0".into(),
            addresses,
            guests: Vec::new(),
            samples,
            claims,
            mac: Some([2, 0, 0, 0, 0, 1]),
        }];
        let sequence = start.since(self.origin).as_secs() / WINDOW.as_secs();
        let mut report = HostReport { span, run: host as u64, sequence, owners, interfaces, ..HostReport::default() };
        dress::well(&mut report, ["a", "b", "c"][host % 3]);
        report
    }

    fn rack(&self) -> usize {
        if self.shape == Shape::Spines { 40 } else { 20 }
    }

    pub fn leaves(&self) -> usize {
        self.hosts / self.rack()
    }

    /// The leaves, then each site's switch with the link, then their first spines and their second.
    pub fn switches(&self) -> usize {
        self.leaves() + if self.shape == Shape::Spines { 6 } else { 2 }
    }

    fn leaves_of(&self, site: usize) -> std::ops::Range<usize> {
        site * self.leaves() / 2..(site + 1) * self.leaves() / 2
    }

    /// What the hosts of these leaves got from elsewhere and sent there, by one of the two spines.
    fn exchanged(&self, leaves: std::ops::Range<usize>, spine: usize, at: Time) -> [Traffic; 2] {
        let hosts = leaves.start * self.rack()..leaves.end * self.rack();
        let mut both = [Traffic::default(); 2];
        for host in hosts.clone() {
            for (puller, flow, _) in self.flows(host).filter(|(_, flow, far)| flow % 2 == spine && !hosts.contains(far))
            {
                let [data, acks] = traffic(self.frames(puller, flow, at));
                both[usize::from(puller != host)] += data;
                both[usize::from(puller == host)] += acks;
            }
        }
        both
    }

    /// As [`Self::ports`], of those that join a site's switches.
    fn fabric_ports(&self, switch: usize, at: Time) -> Vec<(String, [u64; 4])> {
        let port = |name: String, leaves, spine: usize, faces_up: bool| {
            let (mut counters, [down, up]) = ([1 << 40, 1 << 40, 1 << 30, 1 << 30], self.exchanged(leaves, spine, at));
            add(&mut counters, if faces_up { [down, up] } else { [up, down] });
            (name, counters)
        };
        let site = self.leaves_of(self.site_of(switch));
        match switch.checked_sub(self.leaves()).map(|place| place / 2) {
            _ if self.shape == Shape::Leaves => Vec::new(),
            None => [0, 1].map(|spine| port(format!("Up{spine}"), switch..switch + 1, spine, true)).into(),
            Some(0) => [0, 1].map(|spine| port(format!("Down{spine}"), site.clone(), spine, false)).into(),
            Some(tier) => {
                let down = site.clone().map(|leaf| port(format!("Down{leaf}"), leaf..leaf + 1, tier - 1, false));
                down.chain([port("Up0".into(), site, tier - 1, true)]).collect()
            }
        }
    }

    /// The `[[link]]`s that join the switches of each site.
    pub fn fabric_links(&self) -> String {
        let cable = |low: usize, up: usize, high: usize, down: usize| {
            format!("[[link]]\nends = ['{}:Up{up}', '{}:Down{down}']\n", self.switch_name(low), self.switch_name(high))
        };
        let of_spine = |(site, number): (usize, usize)| {
            let spine = self.leaves() + 2 + number * 2 + site;
            let below = self.leaves_of(site).map(move |leaf| cable(leaf, number, spine, leaf));
            below.chain([cable(spine, 0, self.leaves() + site, number)])
        };
        [(0, 0), (0, 1), (1, 0), (1, 1)].into_iter().flat_map(of_spine).collect()
    }

    fn site_of(&self, switch: usize) -> usize {
        switch.checked_sub(self.leaves()).map_or_else(|| self.seat(switch * self.rack()).0, |place| place % 2)
    }

    pub fn switch_name(&self, switch: usize) -> String {
        let own = match switch.checked_sub(self.leaves()) {
            None => format!("leaf{switch}"),
            Some(0 | 1) => "sw".into(),
            Some(place) => format!("spine{}", place / 2),
        };
        format!("{}-{own}", SITES[self.site_of(switch)])
    }

    /// The port that the gap comes in by.
    pub fn culprit(&self) -> String {
        format!("{}:Ethernet{}", self.switch_name(0), self.rack() + 1)
    }

    /// Each port's name, and its bytes in and out, then its packets.
    pub fn ports(&self, switch: usize, at: Time) -> Vec<(String, [u64; 4])> {
        let (site, since) = (self.site_of(switch), self.gap.get().map_or(0.0, |&start| at.since(start).as_secs_f64()));
        let [gap, none] =
            [traffic(whole(GAP * ((since / 80.0).floor() * 50.0 + (since % 80.0).min(50.0))))[0], Traffic::default()];
        let mut counters = [1 << 40, 1 << 40, 1 << 30, 1 << 30];
        let mut ports = self.fabric_ports(switch, at);
        if switch >= self.leaves() + 2 {
            return ports;
        } else if switch >= self.leaves() {
            let users = [0, self.hosts / 2].into_iter().flat_map(|first| first..first + self.users_of_the_link() / 2);
            for (host, flow) in users.flat_map(|host| (0..ACROSS).map(move |flow| (host, flow))) {
                let [data, acks] = traffic(self.frames(host, flow, at));
                add(&mut counters, if self.seat(host).0 == site { [data, acks] } else { [acks, data] });
            }
            add(&mut counters, if site == 0 { [none, gap] } else { [gap, none] });
            ports.push(("Wan1".into(), counters));
            return ports;
        }
        let port = |port: usize| {
            let mut own = counters;
            if port < self.rack() {
                let [received, sent, frames_received, frames_sent] = self.counters(switch * self.rack() + port, at);
                own = [sent, received, frames_sent, frames_received];
            } else if port == self.rack() && self.seat(switch * self.rack()).1 == 0 {
                add(&mut own, if site == 0 { [gap, none] } else { [none, gap] });
            } else {
                add(&mut own, traffic(self.frames(self.hosts + switch, port + ACROSS, at)));
            }
            (format!("Ethernet{}", port + 1), own)
        };
        (0..PORTS).map(port).chain(ports).collect()
    }

    pub fn switch_report(&self, switch: usize, start: Time) -> (String, SwitchReport) {
        let at = start + WINDOW / 4;
        let port = |(name, counters): (String, _)| {
            // The link between the sites grows with the fleet. One that is full would be an incident, and more work.
            let speed = SPEED * if name == "Wan1" { self.hosts.div_ceil(10_000) as u64 } else { 1 };
            PortSamples {
                name,
                samples: vec![sample(at, counters).with(Field::Speed, speed)],
                ..PortSamples::default()
            }
        };
        let ports = self.ports(switch, at).into_iter().map(port).collect();
        (self.switch_name(switch), SwitchReport { span: Span::new(start, start + WINDOW), ports, routes: None })
    }

    /// The network, with each switch at the address that `gnmi` gives.
    pub fn configuration(&self, gnmi: impl Fn(usize) -> String) -> Result<String, std::fmt::Error> {
        let mut text = String::from("[[link]]\nname = 'ny-chi'\nends = ['ny-sw:Wan1', 'chi-sw:Wan1']\n");
        for (site, n) in SITES.iter().zip(18..) {
            writeln!(text, "[[site]]\nname = '{site}'\nprefixes = ['198.{n}.0.0/16']")?;
        }
        for switch in 0..self.switches() {
            let (name, site, address) = (self.switch_name(switch), SITES[self.site_of(switch)], gnmi(switch));
            writeln!(
                text,
                "[[switch]]\nname = '{name}'\nsite = '{site}'\nprofile = 'linux'\ngnmi = '{address}'\ntls = 'off'"
            )?;
        }
        for host in 0..self.hosts {
            let (switch, port) = (self.switch_name(host / self.rack()), host % self.rack() + 1);
            writeln!(text, "[[link]]\nends = ['{switch}:Ethernet{port}', '{}:eth0']", Self::name(host))?;
        }
        Ok(text)
    }
}

/// The starts of the windows in `span`.
pub fn windows(span: Span) -> impl Iterator<Item = Time> {
    std::iter::successors(Some(span.start), |&start| Some(start + WINDOW)).take_while(move |&start| start < span.end)
}
