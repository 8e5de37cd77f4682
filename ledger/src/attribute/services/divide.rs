//! Divides services' claims by what they report.
//!
//! A figure is spread over its span as the kernel saw the bytes move. What does not fit a window goes to the ones
//! before, since a service often counts a transfer when it ends. What fits nowhere is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::rows::{Row, rows};
use super::{Batch, alone};
use crate::model::host_sample::{Claim, HostReport, InterfaceReport, Peer};
use crate::model::owner::{Kind, Owner};
use crate::model::port_sample::{Field, latest};
use crate::model::pro_rata::{self, Segments};
use crate::model::time::share_within;
use crate::model::time::{Span, Time};
use crate::model::traffic::{Traffic, apportion, scale, total};
use crate::samples::books::Books;
use crate::samples::books::Reckoning;
use crate::samples::margins::COUNTED_LATE;
use crate::topology::Service;
use crate::topology::discovery::Names;
use crate::topology::{Port, Topology};

/// A service may count a byte this long before it is on the wire.
const COUNTED_EARLY: Duration = Duration::from_secs(5);
/// On one host, one way, to one site. The rest are one row.
const NAMED_USERS: usize = 100;

/// A user, a job and a dataset.
type User = [Option<String>; 3];

/// A service, by its place among them, on a host, one way, with the peers of a site. Those in none are in "".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Lane {
    service: usize,
    host: String,
    received: bool,
    site: String,
}

#[derive(Default)]
struct Window {
    payload: u64,
    /// What nobody has been given yet.
    spare: u64,
    users: BTreeMap<User, u64>,
}

impl Window {
    /// Takes in as much of `wanted` as there is room for, from all alike.
    fn take(&mut self, wanted: &mut BTreeMap<User, u64>) {
        let amounts: Vec<u64> = wanted.values().copied().collect();
        let given = apportion(total(amounts.iter().copied()).min(self.spare), &amounts);
        for ((user, left), given) in wanted.iter_mut().zip(given).filter(|(_, given)| *given > 0) {
            *self.users.entry(user.clone()).or_default() += given;
            (*left, self.spare) = (left.saturating_sub(given), self.spare - given);
        }
        wanted.retain(|_, left| *left > 0);
    }
}

type Lanes = BTreeMap<Lane, BTreeMap<Span, Window>>;

fn site_of(topology: &Topology, peer: &Peer) -> Option<String> {
    let site = match peer {
        Peer::Address(address) => topology.prefixes.site(*address),
        Peer::Folded { prefix, site, .. } => site.as_deref().or(topology.prefixes.site(*prefix)),
        _ => return None,
    };
    Some(site.unwrap_or_default().into())
}

/// A claim's lanes, received and sent, if it is a service's.
fn lanes_of(topology: &Topology, host: &str, owner: &Owner, claim: &Claim) -> Option<[Lane; 2]> {
    let (service, site) =
        (topology.services.iter().position(|service| service.is(owner))?, site_of(topology, &claim.peer)?);
    Some([true, false].map(|received| Lane { service, host: host.into(), received, site: site.clone() }))
}

fn segments(interface: &InterfaceReport, claim: &Claim) -> Segments {
    Segments::to(&claim.peer, latest(&interface.samples, Field::Mtu))
}

fn seen_by_the_kernel(books: &Books) -> Lanes {
    let mut lanes = Lanes::new();
    for (host, report) in books.hosts().flat_map(|host| books.reports(host).map(move |report| (host, report))) {
        for (interface, claim) in
            report.interfaces.iter().flat_map(|own| own.claims.iter().map(move |claim| (own, claim)))
        {
            for (lane, traffic) in lanes_of(books.topology, host, &report.owners[claim.owner], claim)
                .into_iter()
                .flatten()
                .zip([claim.rx, claim.tx])
            {
                let window = lanes.entry(lane).or_default().entry(report.span).or_default();
                window.payload = window.payload.saturating_add(segments(interface, claim).payload(traffic));
                window.spare = window.payload;
            }
        }
    }
    lanes
}

fn payload(windows: &BTreeMap<Span, Window>) -> u64 {
    total(windows.values().map(|window| window.payload))
}

fn allot(windows: &mut BTreeMap<Span, Window>, rows: &[Row]) {
    let user = |row: &Row| [&row.labels.user, &row.labels.job, &row.labels.dataset].map(Clone::clone);
    let mut sizes: BTreeMap<User, u64> = BTreeMap::new();
    rows.iter().for_each(|row| {
        _ = sizes.entry(user(row)).and_modify(|sum| *sum = sum.saturating_add(row.bytes)).or_insert(row.bytes)
    });
    let mut sizes: Vec<_> = sizes.into_iter().collect();
    sizes.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    let named: BTreeSet<User> = sizes.into_iter().take(NAMED_USERS).map(|(user, _)| user).collect();
    let (spans, mut windows): (Vec<Span>, Vec<&mut Window>) =
        windows.iter_mut().map(|(span, window)| (*span, window)).unzip();
    let around = |span: Span| {
        spans.partition_point(|own| own.end <= span.start)..spans.partition_point(|own| own.start < span.end)
    };
    let mut wanted: Vec<BTreeMap<User, u64>> = vec![BTreeMap::new(); spans.len()];
    for row in rows.iter().filter(|row| row.bytes > 0) {
        let shape = |span: Span| {
            around(span)
                .map(|at| (at, share_within(span, spans[at], windows[at].payload)))
                .unzip::<_, _, Vec<_>, Vec<_>>()
        };
        let (places, weights) = Some(shape(row.span))
            .filter(|(_, weights)| weights.iter().any(|&weight| weight > 0))
            .unwrap_or_else(|| shape(Span::new(row.span.start - COUNTED_LATE, row.span.end + COUNTED_EARLY)));
        let user = Some(user(row)).filter(|user| named.contains(user)).unwrap_or_default();
        for (at, bytes) in places.into_iter().zip(apportion(row.bytes, &weights)).filter(|(_, bytes)| *bytes > 0) {
            let sum = wanted[at].entry(user.clone()).or_default();
            *sum = sum.saturating_add(bytes);
        }
    }
    windows.iter_mut().zip(&mut wanted).for_each(|(window, wanted)| window.take(wanted));
    for (at, left) in wanted.iter_mut().enumerate().filter(|(_, left)| !left.is_empty()) {
        let near = around(Span::new(spans[at].start - COUNTED_LATE, spans[at].end + COUNTED_EARLY));
        (near.start..at).rev().chain(at + 1..near.end).for_each(|other| windows[other].take(left));
    }
}

pub(super) fn share_of(service: &Service, program: Option<&String>, [user, job, dataset]: User) -> Owner {
    Owner {
        user,
        job,
        dataset,
        program: program.cloned(),
        through: Some(service.name.clone()),
        ..Owner::of_kind(Kind::Process)
    }
}

fn rewrite(topology: &Topology, lanes: &Lanes, host: &str, report: &mut HostReport) {
    let mut added: BTreeMap<Owner, usize> = BTreeMap::new();
    for interface in &mut report.interfaces {
        for place in 0..interface.claims.len() {
            let claim = interface.claims[place].clone();
            let Some(both) = lanes_of(topology, host, &report.owners[claim.owner], &claim) else { continue };
            let (segments, mut users) = (segments(interface, &claim), BTreeMap::<&User, [u64; 2]>::new());
            for (way, (lane, traffic)) in both.iter().zip([claim.rx, claim.tx]).enumerate() {
                let window = &lanes[lane][&report.span];
                window.users.iter().for_each(|(user, &bytes)| {
                    users.entry(user).or_default()[way] = scale(bytes, segments.payload(traffic), window.payload)
                });
            }
            let parts = pro_rata::divide([claim.rx, claim.tx], &users.values().copied().collect::<Vec<_>>(), segments);
            let part = |owner, [rx, tx]: [Traffic; 2]| Claim {
                owner,
                rx,
                tx,
                fare: pro_rata::fare(claim.fare, claim.tx, tx),
                ..claim.clone()
            };
            interface.claims[place] = part(claim.owner, parts[users.len()]);
            for (user, both_ways) in users.into_keys().zip(parts) {
                let owner = share_of(
                    &topology.services[both[0].service],
                    report.owners[claim.owner].program.as_ref(),
                    user.clone(),
                );
                let owner = *added.entry(owner.clone()).or_insert_with(|| {
                    report.owners.push(owner);
                    report.owners.len() - 1
                });
                interface.claims.push(part(owner, both_ways));
            }
        }
    }
}

/// Where a service runs on both ends and only one reports, that one's figures serve the other too.
fn mirror<'a>(books: &Books, lanes: &Lanes, reported: &mut BTreeMap<Lane, Vec<Row<'a>>>) {
    let home = |host: &str| {
        let mut interfaces = books.reports(host).next_back()?.interfaces.iter();
        interfaces.find_map(|own| {
            books.topology.site_of_interface(&Port { device: host.into(), name: own.name.clone() }, &own.addresses)
        })
    };
    let mut ways: BTreeMap<_, [Vec<&Lane>; 2]> = BTreeMap::new();
    for (lane, own) in
        lanes.iter().filter(|(_, windows)| payload(windows) > 0).filter_map(|(lane, _)| Some((lane, home(&lane.host)?)))
    {
        let sites = if lane.received { (lane.site.as_str(), own) } else { (own, lane.site.as_str()) };
        ways.entry((lane.service, sites)).or_default()[usize::from(lane.received)].push(lane);
    }
    for [senders, receivers] in ways.into_values() {
        let ([sender], [receiver]) = (&senders[..], &receivers[..]) else { continue };
        let is_alike = payload(&lanes[*sender]).abs_diff(payload(&lanes[*receiver])) <= payload(&lanes[*receiver]) / 10;
        if let Some(rows) = reported.get(*sender).xor(reported.get(*receiver)).filter(|_| is_alike).cloned() {
            reported.extend([sender, receiver].map(|lane| ((*lane).clone(), rows.clone())));
        }
    }
}

impl Books<'_> {
    /// Once all hosts' reports are in. `batches` are each with its service, oldest first, and hold every point from
    /// `since` on.
    pub fn divide_services(&mut self, batches: &[(String, Batch)], since: Time) {
        if batches.is_empty() {
            return;
        }
        let (topology, mut lanes, mut reckonings) =
            (self.topology, seen_by_the_kernel(self), BTreeMap::<_, Reckoning>::new());
        let (names, mut reported, mut unwatched) =
            (Names::of(self.roster.keys().map(String::as_str)), BTreeMap::<Lane, Vec<Row>>::new(), Vec::new());
        let sizes: BTreeMap<Lane, u64> = lanes.iter().map(|(lane, windows)| (lane.clone(), payload(windows))).collect();
        let of_way = |way: &Lane| {
            let (way, all) = (way.clone(), sizes.range(way.clone()..));
            all.take_while(move |(lane, _)| {
                (lane.service, &lane.host, lane.received) == (way.service, &way.host, way.received)
            })
        };
        for (service, known) in topology.services.iter().enumerate() {
            for row in rows(batches.iter().filter(|(name, _)| *name == known.name).map(|(_, batch)| batch), since) {
                let agent = names.find(&row.labels.host).map(|host| (host, &self.roster[host]));
                let awaited = |own: &crate::samples::books::Enrolment| {
                    Span::new(
                        own.reported.start,
                        own.reported.end + if own.stopped { Duration::ZERO } else { self.timing.grace },
                    )
                };
                let Some((host, enrolment)) = agent.filter(|(_, own)| awaited(own).overlap(row.span).is_some()) else {
                    unwatched.push((known, row));
                    continue;
                };
                let way = Lane { service, host: host.into(), received: row.labels.received, site: String::new() };
                reckonings.entry(way.clone()).or_default().reported.push((row.span, row.bytes));
                // Without a peer, a figure can be placed only if nearly all the bytes have the same one.
                let nearly_all = || {
                    let all = total(of_way(&way).map(|(_, bytes)| *bytes));
                    of_way(&way).find(|(_, bytes)| **bytes >= all - all / 20).map(|(lane, _)| lane.site.clone())
                };
                let said = row.labels.peer_site.clone().or_else(|| site_of(topology, &Peer::Address(row.labels.peer?)));
                let at_hand = self
                    .reports(host)
                    .next()
                    .zip(self.reports(host).next_back())
                    .map(|(first, last)| first.span.hull(last.span));
                if let (Some(site), Some(at_hand)) = (said.or_else(nearly_all), at_hand) {
                    // Of a figure that began before the reports at hand, or goes on after them, only a part belongs here.
                    let whole = row.span.overlap(enrolment.reported.hull(at_hand)).unwrap_or(row.span);
                    reported
                        .entry(Lane { site, ..way })
                        .or_default()
                        .push(Row { bytes: share_within(at_hand, whole, row.bytes), ..row });
                }
            }
        }
        mirror(self, &lanes, &mut reported);
        for (lane, windows) in &mut lanes {
            let kernel = windows.iter().map(|(span, window)| (*span, window.payload));
            reckonings
                .get_mut(&Lane { site: String::new(), ..lane.clone() })
                .into_iter()
                .for_each(|own| own.kernel.extend(kernel.clone()));
            reported.get(lane).into_iter().for_each(|rows| allot(windows, rows));
        }
        self.self_reported = alone::claims(self, &unwatched);
        self.reckonings = reckonings
            .into_iter()
            .map(|(way, own)| ((topology.services[way.service].name.clone(), way.host, way.received), own))
            .collect();
        let hosts: BTreeSet<&String> = reported.keys().map(|lane| &lane.host).collect();
        for (host, report) in self.all_reports_mut().filter(|(host, _)| hosts.contains(host)) {
            rewrite(topology, &lanes, host, report);
        }
    }
}
