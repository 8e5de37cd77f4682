//! What the switches and the agents of a mesh report, and the truth to hold that against.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;
use ledger::attribute::fabric::seats::{Seats, interfaces};
use ledger::collect::cardinality::Owners;
use ledger::collect::guests::by_address;
use ledger::model::host_sample::{Claim, HostReport, InterfaceReport, KnownInterface, Peer};
use ledger::model::owner::{Kind, Owner, Role};
use ledger::model::port_sample::{Field, Labels, PortSample, PortSamples, RouteTable, SwitchReport};
use ledger::model::prefixes::PeerMap;
use ledger::model::time::Span;
use ledger::model::traffic::{Rate, Traffic};
use ledger::samples::books::{Books, Enrolment, Timing};
use ledger::topology::Topology;

use super::paths::{Epoch, Leg, Step};
use super::{FRAMING, Mesh};
use crate::simulator::curve::between;
use crate::simulator::{EDGE_SPEED, SPEED, WINDOW, owner, whole};

/// A flow, and the times in which it passed some place.
type Passage = (usize, Vec<Range<f64>>);

/// A mesh whose flows have found their ways.
pub struct Played<'a> {
    mesh: &'a Mesh,
    epochs: Vec<Epoch>,
    /// By flow.
    legs: Vec<Vec<Leg>>,
}

impl Mesh {
    pub fn play(&self) -> Played<'_> {
        let epochs = self.epochs();
        let legs =
            (0..self.flows.len()).map(|flow| epochs.iter().map(|epoch| self.leg(epoch, flow)).collect()).collect();
        Played { mesh: self, epochs, legs }
    }
}

impl Played<'_> {
    fn passage(&self, flow: usize, passes: impl Fn(&Leg) -> bool) -> Passage {
        let runs = self.legs[flow].chunk_by(|a, b| passes(a) == passes(b)).filter(|run| passes(&run[0]));
        (flow, runs.map(|run| run[0].time.start..run[run.len() - 1].time.end).collect())
    }

    fn passages(&self, step: Step) -> Vec<Passage> {
        let all = (0..self.legs.len()).map(|flow| self.passage(flow, |leg| leg.steps.contains(&step)));
        all.filter(|(_, times)| !times.is_empty()).collect()
    }

    /// Those that had passed by `at`.
    fn frames(&self, (flow, times): &Passage, at: f64) -> u64 {
        let flow = &self.mesh.flows[*flow];
        let each = times.iter().filter(|time| time.start < at);
        let bytes: f64 =
            each.map(|time| flow.curve.sent_by(at.min(time.end)) - flow.curve.sent_by(time.start.max(-1.0))).sum();
        whole(bytes / f64::from(flow.frame))
    }

    /// The bytes of `user` that truly entered a cable at its first end during `time`, without any tunnel's.
    pub fn truth(&self, cable: &str, user: &str, time: Range<f64>) -> u64 {
        let cables = (0..self.mesh.cables.len()).filter(|&number| self.mesh.cables[number].name.starts_with(cable));
        let bytes = |one: Passage| {
            let flow = &self.mesh.flows[one.0];
            let frames = self.frames(&one, time.end) - self.frames(&one, time.start);
            if flow.owner.user.as_deref() == Some(user) { frames * u64::from(flow.frame + FRAMING) } else { 0 }
        };
        cables.flat_map(|number| self.passages((number, 0))).map(bytes).sum()
    }

    fn port(&self, (cable, end): Step, windows: Range<u64>) -> PortSamples {
        let mesh = self.mesh;
        let [node, far] = [end, 1 - end].map(|end| mesh.cables[cable].ends[end]);
        let random = &mut Rng::with_seed(mesh.seed ^ (node as u64 + 1) << 48);
        let (phase, refresh, offset) =
            (between(random, 1.0..WINDOW - 1.0), random.f64() * mesh.cache, between(random, -0.5..0.5));
        let is_edge = mesh.nodes[far].is_host;
        let extra = FRAMING + if is_edge || mesh.is_between_sites(&mesh.cables[cable]) { 0 } else { mesh.tunnel };
        let both = [1 - end, end].map(|from| self.passages((cable, from)));
        let sample = |window: u64| {
            let asked = window as f64 * WINDOW + phase;
            let read = if mesh.cache > 0.0 { asked - (asked - refresh).rem_euclid(mesh.cache) } else { asked };
            let [[got, frames_in], [sent, frames_out]] = both.each_ref().map(|passages| {
                let each =
                    passages.iter().map(|one| (self.frames(one, read), u64::from(mesh.flows[one.0].frame + extra)));
                each.fold([1 << 40; 2], |[bytes, all], (frames, size)| [bytes + frames * size, all + frames])
            });
            let fields = [
                (Field::InOctets, got),
                (Field::OutOctets, sent),
                (Field::InPackets, frames_in),
                (Field::OutPackets, frames_out),
                (Field::OutDiscards, 0),
                (Field::Transitions, mesh.transitions(cable, read)),
                (Field::Speed, if is_edge { EDGE_SPEED } else { SPEED }),
                (Field::Mtu, 1600),
                (Field::Up, (!mesh.is_down(cable, asked)).into()),
            ];
            fields
                .into_iter()
                .fold(PortSample::new(mesh.time(asked + offset)), |all, (field, value)| all.with(field, value))
        };
        let labels = if is_edge && mesh.cables[cable].is_unknown {
            Labels::default()
        } else if is_edge && !mesh.nodes[far].has_agent {
            Labels { addresses: vec![mesh.address(far)], ..Labels::default() }
        } else {
            Labels { neighbour: Some(mesh.nodes[far].name.clone()), ..Labels::default() }
        };
        PortSamples { name: mesh.port(node, cable).name, samples: windows.map(sample).collect(), labels }
    }

    fn routes(&self, switch: usize, at: f64) -> RouteTable {
        let mesh = self.mesh;
        let epoch = &self.epochs[self.epochs.partition_point(|epoch| epoch.time.end <= at)];
        let to_site = |site: u8| {
            let first =
                mesh.nodes.iter().position(|node| node.site == site).filter(|_| site != mesh.nodes[switch].site)?;
            let ports =
                mesh.next_steps(epoch, switch, first).into_iter().map(|((cable, _), _)| mesh.port(switch, cable).name);
            Some((Mesh::prefix(site), ports.collect::<BTreeSet<_>>())).filter(|(_, ports)| !ports.is_empty())
        };
        (0..).take(mesh.sites.len()).filter_map(to_site).collect()
    }

    fn add_switch(&self, books: &mut Books, switch: usize, windows: Range<u64>) {
        let (mesh, node) = (self.mesh, &self.mesh.nodes[switch]);
        let of = |windows: Range<u64>| mesh.span(windows.start as f64 * WINDOW..windows.end as f64 * WINDOW);
        let own = (0..mesh.cables.len()).flat_map(|cable| [(cable, 0), (cable, 1)]);
        let ports = own
            .filter(|&(cable, end)| mesh.cables[cable].ends[end] == switch)
            .map(|own| self.port(own, windows.clone()));
        books.add_switch(&node.name, SwitchReport { span: of(windows.clone()), ports: ports.collect(), routes: None });
        for (late, window) in node.tells_routes.into_iter().flat_map(|late| windows.clone().map(move |one| (late, one)))
        {
            let routes = Some(self.routes(switch, (window + 1) as f64 * WINDOW - late));
            books.add_switch(&node.name, SwitchReport { span: of(window..window + 1), ports: Vec::new(), routes });
        }
    }

    fn add_agent(&self, books: &mut Books, host: usize, map: &PeerMap, windows: Range<u64>) {
        let (mesh, mut owners) = (self.mesh, Owners::default());
        let offset = between(&mut Rng::with_seed(mesh.seed ^ (host as u64 + 3) << 32), -0.5..0.5);
        let is_here = |node: usize| node == host || mesh.nodes[node].behind == Some(host);
        let claim = |(number, flow): (usize, &super::Flow)| {
            let sends = is_here(flow.from);
            let (near, far) = if sends { (flow.from, flow.to) } else { (flow.to, flow.from) };
            let far = mesh.address(mesh.nodes[far].behind.unwrap_or(far));
            let (who, role, peer) = match (flow.is_rdma, sends) {
                _ if near != host => (by_address(mesh.address(near)), Role::Unknown, Peer::Address(far)),
                (true, _) if flow.owner.is_rdma() => (flow.owner.clone(), Role::Unknown, Peer::Address(far)),
                (true, _) => (Owner::of_kind(Kind::Bypass), Role::Opened, Peer::Unknown),
                (_, true) => (owner("svc-files", "filed", None), Role::Accepted, Peer::Address(far)),
                _ => (flow.owner.clone(), Role::Opened, Peer::Address(far)),
            };
            let peer = map.fold(far).filter(|_| mesh.nodes[host].folds && !flow.is_rdma).unwrap_or(peer);
            let passage = self.passage(number, |leg| if sends { !leg.steps.is_empty() } else { leg.arrives });
            (passage, sends, Claim { owner: owners.intern(&who), role, peer, ..Claim::default() })
        };
        let own: Vec<_> = mesh
            .flows
            .iter()
            .enumerate()
            .filter(|(_, flow)| is_here(flow.from) || is_here(flow.to))
            .map(claim)
            .collect();
        for window in windows {
            let time = window as f64 * WINDOW..(window + 1) as f64 * WINDOW;
            let claim = |(passage, sends, claim): &(Passage, bool, Claim)| {
                let frames =
                    self.frames(passage, time.end + offset).saturating_sub(self.frames(passage, time.start + offset));
                let moved = Traffic { bytes: frames * u64::from(mesh.flows[passage.0].frame), frames, padding: 0 };
                (frames > 0).then(|| {
                    if *sends { Claim { tx: moved, ..claim.clone() } } else { Claim { rx: moved, ..claim.clone() } }
                })
            };
            let (addresses, claims) = (vec![mesh.address(host)], own.iter().filter_map(claim).collect());
            let interfaces =
                vec![InterfaceReport { name: "eth0".into(), addresses, claims, ..InterfaceReport::default() }];
            let (span, owners) = (mesh.span(time), owners.list().into());
            books.add_host(
                &mesh.nodes[host].name,
                HostReport { span, run: 1, sequence: window, owners, interfaces, ..HostReport::default() },
            );
        }
    }

    /// The samples of a time, as the ledger would have them just after it.
    pub fn books<'t>(&self, topology: &'t Topology, time: Range<f64>) -> Books<'t> {
        let mesh = self.mesh;
        let windows = whole(time.start / WINDOW)..whole(time.end.min(mesh.length) / WINDOW);
        let end = mesh.time(windows.end as f64 * WINDOW);
        let mut books = Books::new(topology, Timing::default(), end + std::time::Duration::from_secs(1));
        let those =
            |wanted: fn(&super::Node) -> bool| (0..mesh.nodes.len()).filter(move |&node| wanted(&mesh.nodes[node]));
        those(|node| !node.is_host && !node.is_silent)
            .for_each(|switch| self.add_switch(&mut books, switch, windows.clone()));
        for host in those(|node| node.has_agent) {
            let (addresses, speed) = (vec![mesh.address(host)], Some(Rate(EDGE_SPEED)));
            let interfaces = vec![KnownInterface { name: "eth0".into(), addresses, speed, mac: None }];
            let known = Enrolment { reported: Span::new(mesh.time(0.0), end), stopped: false, interfaces };
            books.roster.insert(mesh.nodes[host].name.clone(), known);
        }
        let agents: Vec<_> =
            books.roster.iter().flat_map(|(host, known)| interfaces(host, &known.interfaces)).collect();
        let unread = Books::new(topology, books.timing, books.now);
        let seats = Seats::of(if mesh.stale_maps { &unread } else { &books }, &agents);
        for host in those(|node| node.has_agent) {
            self.add_agent(&mut books, host, &seats.map_for(topology, &mesh.nodes[host].name, &[]), windows.clone());
        }
        books
    }
}
