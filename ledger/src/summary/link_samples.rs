//! All that bears on one link for some time: the counters at its ends, and the claims that cross it each way.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::fabric_claims::FabricClaims;
use crate::answer::Occupant;
use crate::attribute::address_map::Census;
use crate::attribute::between_sites::between;
use crate::attribute::edge_ports::edges;
use crate::attribute::link_claims::{self, Crossing, Scope};
use crate::balance::evidence::dropped_within;
use crate::flows::names::Names;
use crate::flows::points::{Claimers, Sampling, Sought};
use crate::measure::link::{Measuring, Member};
use crate::model::text;
use crate::model::time::{Span, Time};
use crate::model::traffic::Framing;
use crate::routing::Routing;
use crate::samples::books::{Books, Timing};
use crate::topology::routes::NoRoute;
use crate::topology::{Bundle, End, Link, Port};

/// What one direction carries.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Carries {
    /// All on a host's interface.
    Host,
    /// What some sites send to some others.
    Sites {
        senders: BTreeSet<String>,
        receivers: BTreeSet<String>,
    },
    Unknown(NoRoute),
    /// What goes out of a group of switches, or into it.
    Group {
        switches: BTreeSet<String>,
        inward: bool,
    },
}

pub struct Claims<'a> {
    pub carries: Carries,
    pub crossing: Crossing<'a>,
    pub framing: Framing,
    pub sampling: Cow<'a, Sampling>,
}

/// A port of the link that its switch does not report, and those of the switch that are like it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Misnamed {
    pub port: Port,
    pub near: Vec<String>,
}

pub struct LinkSamples<'a> {
    pub timing: Timing,
    /// The end of the last window that had been reported.
    pub horizon: Time,
    pub members: Vec<Member<'a>>,
    /// From the first end, and from the second.
    pub ways: [Claims<'a>; 2],
    pub misnamed: Option<Misnamed>,
}

impl LinkSamples<'_> {
    pub fn port_keys(&self) -> [BTreeSet<String>; 2] {
        Bundle { name: String::new(), members: self.members.iter().map(|member| member.link.clone()).collect() }
            .port_keys()
    }
}

fn misnamed(books: &Books, port: &Port) -> Option<Misnamed> {
    let known =
        books.switches.get(&port.device).filter(|known| !known.is_empty() && !known.contains_key(&port.name))?;
    Some(Misnamed { port: port.clone(), near: text::near_matches(&port.name, known.keys().cloned()) })
}

/// Finds the samples of any number of links among the same books.
pub struct Links<'a> {
    pub books: &'a Books<'a>,
    census: Census<'a>,
    span: Span,
    routing: OnceCell<Routing<'a>>,
    fabric: OnceCell<FabricClaims<'a>>,
    /// What is on the edge ports of switches whose samples are not in the books.
    pub occupants: Vec<Occupant>,
    names: OnceCell<Names>,
}

impl<'a> Links<'a> {
    /// The books must have the [margins](crate::samples::margins::Margins) of `span`.
    pub fn of(books: &'a Books<'a>, span: Span) -> Self {
        let (routing, fabric, occupants, names) = Default::default();
        Self { books, census: Census::take(books, span), span, routing, fabric, occupants, names }
    }

    fn names(&self) -> &Names {
        self.names.get_or_init(|| {
            let edges = edges(self.books, |_| true);
            let own = edges.iter().filter(|edge| edge.onward.is_none()).map(|edge| &edge.occupant);
            Names::of(self.books, own.chain(&self.occupants))
        })
    }

    fn sampling(&self, members: &[Member], from: usize, carries: &Carries, crossing: &Crossing) -> Sampling {
        let mut ports = members.iter().flat_map(|member| member.link.switch_ports());
        if !ports.any(|port| self.books.flows.contains_key(&port.device)) {
            return Sampling::default();
        }
        let claimers = match (carries, members[0].link.host()) {
            (Carries::Unknown(_), _) => Claimers::Nobody,
            (_, Some(port)) => Claimers::Host(&port.device),
            _ => Claimers::Any,
        };
        let is_in = |sites: &BTreeSet<String>, address: IpAddr| {
            self.books.topology.prefixes.site(address).is_some_and(|site| sites.contains(site))
        };
        let is_on_the_way = |source, destination| matches!(carries, Carries::Sites { senders, receivers } if is_in(senders, source) && is_in(receivers, destination));
        Sought { census: &self.census, members, from, crossing, claimers, is_on_the_way: &is_on_the_way }
            .sampling(self.names())
    }

    fn between_sites(&self, bundle: &Bundle, site: &str, scope: Scope) -> Result<(Carries, Crossing<'a>), NoRoute> {
        let routing = self.routing.get_or_init(|| Routing::of(&self.census, self.span));
        let hop = routing.hop(&bundle.members[0].name, site).ok_or(NoRoute::Loose)?;
        let way = routing.way(hop)?;
        let mut crossing = between(&self.census, &way, scope);
        routing.note(hop, scope.line_rate, &mut crossing);
        let dropped = |sites: &BTreeSet<String>| {
            let is_there =
                |name: &str| self.books.topology.switches.get(name).is_some_and(|own| sites.contains(&own.site));
            dropped_within(self.books, is_there, bundle)
        };
        crossing.dropped_by_senders.extend(dropped(&way.senders));
        crossing.dropped_by_receivers.extend(dropped(&way.receivers));
        Ok((Carries::Sites { senders: way.senders, receivers: way.receivers }, crossing))
    }

    fn crossing(&self, bundle: &Bundle, from: usize, scope: Scope) -> Result<(Carries, Crossing<'a>), NoRoute> {
        let (topology, first) = (self.books.topology, &bundle.members[0]);
        let ports: Vec<&Port> = bundle.members.iter().filter_map(Link::host).collect();
        if !ports.is_empty() {
            let received = !matches!(first.ends[from], End::Host(_));
            Ok((Carries::Host, link_claims::on_host_link(&self.census, &ports, received, scope)))
        } else if let Some(sites) = topology.sites_of(first) {
            self.between_sites(bundle, sites[from], scope)
        } else if let Some(why) = topology.fault_of(bundle) {
            Err(why)
        } else if let Some(group) = topology.fabric.led_out_by(first) {
            let fabric = self.fabric.get_or_init(|| FabricClaims::of(&self.census, self.span));
            fabric.crossing(&self.census, group, bundle, from, scope)
        } else if first.switch_ports().count() == 2 {
            Err(NoRoute::Fault(
                "it is on a port that manages a switch or is a mirror, so no host's traffic is placed on it".into(),
            ))
        } else {
            Err(NoRoute::Loose)
        }
    }

    /// `with_peers` is for a host's link. Any other always has them.
    pub fn samples<'b>(&'b self, bundle: &'b Bundle, with_peers: bool) -> LinkSamples<'b> {
        let books = self.books;
        let horizon = books.timing.horizon(books.now);
        let members: Vec<Member> = bundle.members.iter().map(|link| Member::of(books, link)).collect();
        let ways = [0, 1].map(|from| {
            let measuring = Measuring::of(&members, from, books.timing, horizon);
            let framing = measuring.counters[0].habits().framing;
            let scope = Scope { framing, line_rate: measuring.counters[0].ceiling(), with_peers };
            let (carries, crossing) =
                self.crossing(bundle, from, scope).unwrap_or_else(|why| (Carries::Unknown(why), Crossing::default()));
            let sampling = Cow::Owned(self.sampling(&members, from, &carries, &crossing));
            Claims { carries, crossing, framing, sampling }
        });
        let misnamed = bundle.members.iter().flat_map(Link::switch_ports).find_map(|port| misnamed(books, port));
        LinkSamples { timing: books.timing, horizon, members, ways, misnamed }
    }
}
