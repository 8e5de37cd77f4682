//! Which host an address was, in which site, and whether an agent answered for it at the time.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use foldhash::HashMap;

use super::black_holes::{self, BlackHole};
use crate::model::host_sample::Peer;
use crate::model::intervals::Intervals;
use crate::model::owner::{Kind, Owner};
use crate::model::time::Span;
use crate::samples::books::Books;
use crate::samples::margins::Margins;
use crate::samples::missing_reports::{Absence, absences};
use crate::topology::Port;

/// A host that has been silent for longer than this may have passed its address on.
const KEEPS_ITS_ADDRESS: Duration = Duration::from_hours(7 * 24);

/// Where some bytes came from or went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Far<'a> {
    /// A host with an agent.
    Host(&'a str),
    /// Any other peer.
    Peer(&'a Peer),
}

/// An address that an agent answers for.
#[derive(Debug)]
struct Resident<'a> {
    host: &'a str,
    site: Option<&'a str>,
    /// The address is that of one of the host's guests.
    is_guest: bool,
    /// When it did, or is still expected to say that it did; in order, with neighbours joined.
    spans: Vec<Span>,
}

impl Resident<'_> {
    fn answered(&self, within: Span) -> Duration {
        self.spans.iter().filter_map(|span| span.overlap(within)).map(Span::duration).sum()
    }
}

/// Where the hosts are and which agents are missing: what all links over one span have in common.
#[derive(Debug)]
pub struct Census<'a> {
    pub books: &'a Books<'a>,
    residents: HashMap<IpAddr, Vec<Resident<'a>>>,
    /// The hosts that counted bytes of each guest's address, in the order of their names, and when.
    hypervisors: HashMap<IpAddr, Vec<(&'a str, Intervals)>>,
    /// By host, for every host.
    pub absences: BTreeMap<&'a str, Vec<Absence>>,
    /// When any host's reports are awaited.
    pub awaited: Intervals,
    black_holes: OnceCell<Vec<BlackHole<'a>>>,
    /// The hosts that each address was last known to be of, and from when to when they reported.
    enrolled: OnceCell<HashMap<IpAddr, Vec<(&'a str, Span)>>>,
}

impl<'a> Census<'a> {
    pub fn take(books: &'a Books<'a>, span: Span) -> Self {
        let span = Margins::of(books.topology, books.timing).hosts(span);
        let hosts: BTreeSet<&str> = books.hosts().chain(books.roster.keys().map(String::as_str)).collect();
        let mut census = Self {
            books,
            residents: HashMap::default(),
            hypervisors: HashMap::default(),
            absences: BTreeMap::new(),
            awaited: Intervals::default(),
            black_holes: OnceCell::new(),
            enrolled: OnceCell::new(),
        };
        for host in hosts {
            let missing = absences(books, host, span);
            for report in books.reports(host) {
                for interface in &report.interfaces {
                    // With its packet hook off an agent knows no peers, and senders' figures must serve.
                    let unseen = interface.claims.iter().any(|claim| report.owners[claim.owner].kind == Kind::Unseen);
                    if !unseen || interface.claims.iter().any(|claim| claim.peer != Peer::Unknown) {
                        census.settle(host, &interface.name, &interface.addresses, &interface.guests, report.span);
                    }
                }
                for owner in &report.owners {
                    let Some(address) = owner.guest_address.filter(|_| !census.is_behind_nat(host, owner)) else {
                        continue;
                    };
                    let hypervisors = census.hypervisors.entry(address).or_default();
                    match hypervisors.last_mut().filter(|(last, _)| *last == host) {
                        Some((_, counted)) => counted.add(report.span),
                        None => hypervisors.push((host, [report.span].into_iter().collect())),
                    }
                }
            }
            for absence in missing.iter().filter(|absence| absence.awaited) {
                census.awaited.add(absence.span);
                for interface in books.roster.get(host).iter().flat_map(|known| &known.interfaces) {
                    census.settle(host, &interface.name, &interface.addresses, &[], absence.span);
                }
            }
            census.absences.insert(host, missing);
        }
        census
    }

    pub(super) fn black_holes(&self) -> &[BlackHole<'a>] {
        self.black_holes.get_or_init(|| black_holes::all(self.books))
    }

    pub fn site(&self, host: &str, interface: &str, addresses: &[IpAddr]) -> Option<&'a str> {
        self.books.topology.site_of_interface(&Port { device: host.into(), name: interface.into() }, addresses)
    }

    fn settle(&mut self, host: &'a str, interface: &str, addresses: &[IpAddr], guests: &[IpAddr], span: Span) {
        let site = self.site(host, interface, addresses);
        for &address in addresses {
            let residents = self.residents.entry(address).or_default();
            let is_guest = guests.contains(&address);
            match residents.iter_mut().find(|one| (one.host, one.site, one.is_guest) == (host, site, is_guest)) {
                None => residents.push(Resident { host, site, is_guest, spans: vec![span] }),
                Some(resident) => match resident.spans.last_mut() {
                    Some(last) if last.contains(span.start) => *last = last.hull(span),
                    _ => resident.spans.push(span),
                },
            }
        }
    }

    /// The hosts whose agents answered for an address within `span`, each with for how long.
    pub fn hosts_at(&self, address: IpAddr, span: Span) -> impl Iterator<Item = (&'a str, Duration)> {
        let residents = self.residents.get(&address).into_iter().flatten();
        residents.map(move |one| (one.host, one.answered(span))).filter(|(_, time)| !time.is_zero())
    }

    /// What to call an address that had an agent before `window`, if none answered for it then.
    pub(super) fn without_its_agent(&self, address: IpAddr, window: Span) -> Option<String> {
        let enrolled = self.enrolled.get_or_init(|| {
            let mut all: HashMap<IpAddr, Vec<_>> = HashMap::default();
            for (host, known) in self.books.roster.iter().chain(&self.books.retired) {
                for &address in known.interfaces.iter().flat_map(|own| &own.addresses) {
                    all.entry(address).or_default().push((host.as_str(), known.reported));
                }
            }
            all
        });
        let earlier = enrolled.get(&address)?.iter().filter(|(_, reported)| reported.start < window.end);
        let (host, reported) = earlier.max_by_key(|(_, reported)| reported.end)?;
        let name =
            || if window.start.since(reported.end) < KEEPS_ITS_ADDRESS { (*host).into() } else { address.to_string() };
        self.hosts_at(address, window).next().is_none().then(name)
    }

    /// Whether these are bytes of a guest that had its host's address on the wire.
    fn is_behind_nat(&self, host: &str, owner: &Owner) -> bool {
        let answers_for = |address| self.residents.get(&address).into_iter().flatten().any(|one| one.host == host);
        owner.tunnel.is_none() && owner.guest_address.is_some_and(|address| !answers_for(address))
    }

    /// The address of a guest behind NAT, if an agent within it has a site and so claims these bytes too.
    pub fn agent_behind_nat(&self, host: &str, owner: &Owner, window: Span) -> Option<IpAddr> {
        let address = owner.guest_address.filter(|_| self.is_behind_nat(host, owner))?;
        let mut residents = self.residents.get(&address)?.iter();
        residents.any(|one| !one.is_guest && one.site.is_some() && !one.answered(window).is_zero()).then_some(address)
    }

    /// Whether `host` only passed on these bytes, so that another agent may count them too. That is so of a router's,
    /// and of a guest's that has an agent of its own or is within another guest.
    pub fn only_passes_on(&self, host: &str, owner: &Owner, window: Span) -> bool {
        let Some(address) = owner.guest_address else { return owner.kind == Kind::Forwarded };
        if self.is_behind_nat(host, owner) {
            return false;
        }
        let mut residents = self.residents.get(&address).into_iter().flatten();
        let mut hypervisors = self.hypervisors.get(&address).into_iter().flatten();
        let first = hypervisors.find(|(_, counted)| counted.within(window) * 2 >= window.duration());
        residents.any(|one| !one.is_guest && one.host != host && !one.answered(window).is_zero())
            || first.is_some_and(|(first, _)| *first != host)
    }

    /// Whether a peer is an address of NAT or a load balancer, behind which agents may count the same bytes.
    pub fn is_translated(&self, peer: &Peer) -> bool {
        let translated = &self.books.topology.translated;
        match peer {
            Peer::Address(address) => translated.find(*address).is_some(),
            Peer::Folded { prefix, .. } => translated.find(*prefix).is_some(),
            _ => false,
        }
    }

    /// A peer's site, what to call it, and for how much of `window` an agent answered for it.
    pub fn place(&self, peer: &'a Peer, window: Span) -> (Option<&'a str>, Far<'a>, Duration) {
        let prefixes = &self.books.topology.prefixes;
        let (site, answered) = match peer {
            Peer::Address(address) | Peer::Group { source: Some(address), .. } => {
                let residents = self.residents.get(address).into_iter().flatten();
                let mut present: Vec<_> =
                    residents.map(|r| (r.answered(window), r)).filter(|(time, _)| !time.is_zero()).collect();
                if present.len() > 1 && present.iter().any(|(_, one)| !one.is_guest) {
                    present.retain(|(_, one)| !one.is_guest);
                }
                match present.as_slice() {
                    [] => (prefixes.site(*address), Duration::ZERO),
                    [(time, only)] => return (only.site.or(prefixes.site(*address)), Far::Host(only.host), *time),
                    // A shared or moving address: agents count it, but no one host can be named.
                    [(_, first), ..] => {
                        let agreed = first.site.filter(|_| present.iter().all(|(_, other)| other.site == first.site));
                        (agreed.or(prefixes.site(*address)), window.duration())
                    }
                }
            }
            Peer::Folded { prefix, has_agent, site, .. } => (
                site.as_deref().or(prefixes.site(*prefix)),
                if *has_agent { window.duration() } else { Duration::ZERO },
            ),
            Peer::Local | Peer::Unknown | Peer::Group { source: None, .. } => (None, Duration::ZERO),
        };
        (site, Far::Peer(peer), answered)
    }
}
