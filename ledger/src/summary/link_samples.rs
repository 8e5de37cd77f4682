//! All that bears on one link for some time: the counters at its ends, and the claims that cross it each way.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::attribute::address_map::Census;
use crate::attribute::link_claims::{self, Crossing, Scope};
use crate::balance::evidence::dropped_within;
use crate::measure::link::{Measuring, Member};
use crate::measure::meter::Meter;
use crate::model::text;
use crate::model::time::{Span, Time};
use crate::model::traffic::Framing;
use crate::samples::books::{Books, Timing};
use crate::topology::routes::{Map, NoRoute};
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
}

pub struct Claims<'a> {
    pub carries: Carries,
    pub crossing: Crossing<'a>,
    pub framing: Framing,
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
    map: Map<'a>,
}

impl<'a> Links<'a> {
    /// The books must have the [margins](crate::samples::margins::Margins) of `span`.
    pub fn of(books: &'a Books<'a>, span: Span) -> Self {
        Self { books, census: Census::take(books, span), map: Map::of(books.topology) }
    }

    fn crossing(&self, bundle: &Bundle, from: usize, scope: Scope) -> (Carries, Crossing<'a>) {
        let ports: Vec<&Port> = bundle.members.iter().filter_map(Link::host).collect();
        if !ports.is_empty() {
            let received = !matches!(bundle.members[0].ends[from], End::Host(_));
            return (Carries::Host, link_claims::on_host_link(&self.census, &ports, received, scope));
        }
        match self.map.way(self.books.topology, bundle, from) {
            Err(why) => (Carries::Unknown(why), Crossing::default()),
            Ok(way) => {
                let mut crossing = link_claims::between(&self.census, &way, scope);
                crossing.dropped_by_senders.extend(dropped_within(self.books, &way.senders, bundle));
                crossing.dropped_by_receivers.extend(dropped_within(self.books, &way.receivers, bundle));
                (Carries::Sites { senders: way.senders, receivers: way.receivers }, crossing)
            }
        }
    }

    /// `with_peers` is for a host's link. One between sites always has them.
    pub fn samples<'b>(&'b self, bundle: &'b Bundle, with_peers: bool) -> LinkSamples<'b> {
        let books = self.books;
        let horizon = books.timing.horizon(books.now);
        let member = |link: &'b Link| Member { link, meters: link.ends.each_ref().map(|end| Meter::at(books, end)) };
        let members: Vec<Member> = bundle.members.iter().map(member).collect();
        let ways = [0, 1].map(|from| {
            let measuring = Measuring::of(&members, from, books.timing, horizon);
            let framing = measuring.counters[0].habits().framing;
            let scope = Scope { framing, line_rate: measuring.counters[0].ceiling(), with_peers };
            let (carries, crossing) = self.crossing(bundle, from, scope);
            Claims { carries, crossing, framing }
        });
        let misnamed = bundle.members.iter().flat_map(Link::switch_ports).find_map(|port| misnamed(books, port));
        LinkSamples { timing: books.timing, horizon, members, ways, misnamed }
    }
}
