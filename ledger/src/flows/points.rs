//! The places where one direction of a link was sampled. Each shows all of its traffic, so two are never added up.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::claimed::Claims;
use super::names::Names;
use crate::attribute::address_map::Census;
use crate::attribute::link_claims::Crossing;
use crate::measure::link::Member;
use crate::model::flow_sample::{Conversation, Exporting, FlowPort, FlowReport, NO_PORT, PortFlows, Seen};
use crate::model::intervals::Intervals;
use crate::model::port_names;
use crate::model::ranking::{Estimate, Ranking};
use crate::model::time::{MINUTE, Span};
use crate::samples::books::Books;
use crate::topology::{End, Port};

/// The shortest Ethernet frame, without its FCS.
const SHORTEST: f64 = 60.0;

/// Whose some sampled traffic is. These are stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Talker {
    Unclaimed(Conversation),
    Claimed(Box<Claimant>),
}

/// These are stored. Without a user and a program, several owners on the host share the two addresses.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Claimant {
    pub host: String,
    pub user: Option<String>,
    pub program: Option<String>,
    pub workload: Option<String>,
}

/// How a port's traffic came to be sampled, the most trusted first. These are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum View {
    /// As it passed this port.
    Here,
    Unsaid,
    /// At the switch's other ports.
    Elsewhere,
    /// By a probe that names no port. It is placed by its addresses' sites.
    BySite,
}

/// These are stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Spot {
    pub view: View,
    /// A member's port, or the aggregate of several.
    pub port: String,
    pub sending: bool,
}

/// In the port's framing.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Window {
    pub span: Span,
    pub all: Estimate,
    pub talkers: Ranking<Talker>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Point {
    pub spot: Spot,
    /// The places of the link's members that it shows.
    pub members: Range<usize>,
    /// The rate that its records were scaled by. `None` if they had none, or there were none.
    pub rate: Option<u32>,
    pub exporting: Exporting,
    pub complete: Intervals,
    /// In order.
    pub windows: Vec<Window>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Discards {
    pub window: Span,
    pub port: String,
    pub reason: String,
    pub victims: Ranking<Conversation>,
}

/// All that flow samples say of one direction. It is stored with a link's minute.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sampling {
    pub points: Vec<Point>,
    pub discards: Vec<Discards>,
    pub names: BTreeMap<IpAddr, String>,
}

/// Whose claims a link has.
#[derive(Clone, Copy)]
pub enum Claimers<'a> {
    Any,
    Host(&'a str),
    Nobody,
}

impl Claimers<'_> {
    pub(super) fn has(self, host: &str) -> bool {
        matches!(self, Self::Any) || matches!(self, Self::Host(own) if own == host)
    }
}

/// One direction of a link.
pub struct Sought<'a, 'c> {
    pub census: &'a Census<'c>,
    pub members: &'a [Member<'a>],
    pub from: usize,
    pub crossing: &'a Crossing<'a>,
    pub claimers: Claimers<'a>,
    /// Whether traffic from one address to another takes it, as far as their sites tell.
    pub is_on_the_way: &'a dyn Fn(IpAddr, IpAddr) -> bool,
}

/// A point whose samples are yet to be set against the claims.
struct Found<'a> {
    point: Point,
    flows: Vec<&'a PortFlows>,
}

fn of_port<'a>(reports: &'a [FlowReport], key: &str) -> Vec<&'a FlowPort> {
    let own = |report: &'a FlowReport| {
        let place = report.ports.binary_search_by(|(own, _)| own.as_str().cmp(key)).ok()?;
        Some(&report.ports[place].1)
    };
    reports.iter().filter_map(own).collect()
}

fn view(seen: Seen, sending: bool) -> View {
    match (seen, sending) {
        (Seen::Egress, true) | (Seen::Ingress, false) => View::Here,
        (Seen::Unknown, _) => View::Unsaid,
        _ => View::Elsewhere,
    }
}

/// The ports under which a switch may export `port`'s traffic: itself, and its aggregate.
pub fn keys(books: &Books, port: &Port) -> impl Iterator<Item = String> + use<> {
    let lag = books.labels(port).and_then(|labels| labels.lag.as_deref()).map(port_names::key);
    [port_names::key(&port.name)].into_iter().chain(lag)
}

impl<'a> Sought<'a, '_> {
    fn port(&self, member: usize, sending: bool) -> Option<&'a Port> {
        let end = &self.members[member].link.ends[if sending { self.from } else { 1 - self.from }];
        if let End::Switch(port) = end { Some(port) } else { None }
    }

    /// Each port and aggregate at one end, with the members that it has.
    fn ports(&self, sending: bool) -> Vec<(Port, Range<usize>)> {
        let mut ports = Vec::new();
        let mut aggregates: Vec<(Port, Range<usize>)> = Vec::new();
        for (place, port) in (0..self.members.len()).filter_map(|place| Some((place, self.port(place, sending)?))) {
            ports.push((port.clone(), place..place + 1));
            let Some(lag) = self.census.books.labels(port).and_then(|labels| labels.lag.clone()) else { continue };
            let aggregate = Port { device: port.device.clone(), name: lag };
            match aggregates.last_mut().filter(|(last, members)| *last == aggregate && members.end == place) {
                Some((_, members)) => members.end += 1,
                None if aggregate.key() != port.key() => aggregates.push((aggregate, place..place + 1)),
                None => {}
            }
        }
        [ports, aggregates].concat()
    }

    fn find(&self, sending: bool, discards: &mut Vec<Discards>) -> Vec<Found<'a>> {
        let mut found = Vec::new();
        for (port, members) in self.ports(sending) {
            let Some(reports) = self.census.books.flows.get(&port.device) else { continue };
            let Some(latest) = reports.iter().max_by_key(|report| report.complete) else { continue };
            let own = of_port(reports, &port_names::key(&port.name));
            for one in own.iter().flat_map(|own| &own.discards).filter(|one| one.inbound != sending) {
                let (reason, victims) = (one.reason.clone(), one.victims.clone());
                discards.push(Discards { window: one.window, port: port.to_string(), reason, victims });
            }
            let mut views: BTreeMap<View, Vec<&PortFlows>> = BTreeMap::new();
            // A port that carried little has no samples, and that must count too.
            if self.port(members.start, sending) == Some(&port) {
                views.extend(latest.exporting.seen.iter().map(|&seen| (view(seen, sending), Vec::new())));
            }
            for flows in own.iter().flat_map(|own| &own.flows).filter(|flows| flows.inbound != sending) {
                views.entry(view(flows.seen, sending)).or_default().push(flows);
            }
            let portless: Vec<_> = of_port(reports, NO_PORT).iter().flat_map(|own| &own.flows).collect();
            if members.len() == self.members.len() && !portless.is_empty() && own.is_empty() {
                views = [(View::BySite, portless)].into();
            }
            for (view, mut flows) in views {
                flows.sort_by_key(|flows| flows.window);
                let point = Point {
                    spot: Spot { view, port: port.to_string(), sending },
                    members: members.clone(),
                    rate: flows.last().and_then(|flows| flows.rate),
                    exporting: latest.exporting.clone(),
                    complete: reports.iter().filter_map(|report| report.complete).collect(),
                    windows: Vec::new(),
                };
                found.push(Found { point, flows });
            }
        }
        found
    }

    /// As the point's port counts them.
    fn framed(&self, point: &Point, is_tunnelled: bool, estimate: Estimate) -> Estimate {
        let Member { link, meters } = &self.members[point.members.start];
        let framing = meters[if point.spot.sending { self.from } else { 1 - self.from }].habits_on(link).framing;
        // A sample that shows a tunnel has its headers in its length.
        let per_frame = framing.per_frame - if is_tunnelled { link.encapsulation } else { 0 };
        let padded = estimate.bytes.max(if framing.padded { estimate.frames * SHORTEST } else { 0.0 });
        let bytes = (padded + estimate.frames * f64::from(per_frame)).max(0.0);
        Estimate {
            bytes,
            variance: estimate.variance * (bytes / estimate.bytes.max(f64::MIN_POSITIVE)).powi(2),
            ..estimate
        }
    }

    /// What `flows` shows of the link, and the sum of that.
    fn on_the_link(&self, point: &Point, flows: &Ranking<Conversation>) -> (Ranking<Conversation>, Estimate) {
        let is_by_site = point.spot.view == View::BySite;
        let own = flows.changed(|one, estimate| {
            let [source, destination] = one.tunnel.unwrap_or([one.source, one.destination]);
            let is_own = !is_by_site || (self.is_on_the_way)(source, destination);
            is_own.then(|| (*one, self.framed(point, one.tunnel.is_some(), estimate)))
        });
        let mut all = own.total();
        if !is_by_site {
            let is_tunnelled = own.ranked().first().is_some_and(|largest| largest.key.tunnel.is_some());
            all += self.framed(point, is_tunnelled, flows.rest);
        }
        (own, all)
    }

    pub fn sampling(&self, names: &Names) -> Sampling {
        let mut sampling = Sampling::default();
        let found: Vec<Found> =
            [true, false].into_iter().flat_map(|sending| self.find(sending, &mut sampling.discards)).collect();
        let mut minutes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (place, Found { point, flows }) in found.iter().enumerate() {
            for PortFlows { window, flows, .. } in flows {
                let (flows, all) = self.on_the_link(point, flows);
                minutes.entry(window.start.floor(MINUTE)).or_default().push((place, *window, flows, all));
            }
        }
        sampling.points = found.into_iter().map(|found| found.point).collect();
        let length = sampling.points.iter().map(|point| point.exporting.length).max().unwrap_or_default();
        for windows in minutes.into_values() {
            let sampled: Intervals = windows.iter().map(|(_, window, ..)| *window).collect();
            let mut sums: Vec<Ranking<Conversation>> = vec![Ranking::default(); sampling.points.len()];
            for (place, _, flows, all) in &windows {
                sums[*place].merge(flows, 1.0);
                sums[*place].rest.bytes += all.bytes - flows.total().bytes;
            }
            let claims = Claims::of(self, &sampled, length, &sums);
            let dividers: Vec<_> = sums.iter().map(|sum| claims.divider(sum)).collect();
            for (place, span, flows, all) in windows {
                let talkers = dividers[place](span, &flows);
                sampling.points[place].windows.push(Window { span, all, talkers });
            }
        }
        let talkers = sampling.points.iter().flat_map(|point| &point.windows).map(|window| &window.talkers);
        let unclaimed = talkers.flat_map(Ranking::keys).filter_map(Talker::unclaimed);
        let victims = sampling.discards.iter().flat_map(|one| one.victims.keys());
        sampling.names = names.of_all(unclaimed.chain(victims));
        sampling
    }
}

impl Talker {
    pub fn unclaimed(&self) -> Option<&Conversation> {
        if let Self::Unclaimed(conversation) = self { Some(conversation) } else { None }
    }
}
