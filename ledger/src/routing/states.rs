//! Which links between sites were down in each window, and what the routers' tables held.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::model::port_sample::{Field, RouteTable};
use crate::model::time::{Span, Time};
use crate::samples::books::Books;
use crate::topology::routes::{Edge, Map};
use crate::topology::{End, Link};

/// A table stands for this many windows beside its own, where no other was stored.
const TABLE_LASTS: u32 = 3;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State<'a> {
    /// By edge.
    pub closed: Vec<bool>,
    /// By router.
    pub tables: BTreeMap<&'a str, &'a RouteTable>,
}

/// Whether each sample that gives a port's state shows it down.
fn said_down(books: &Books, end: &End) -> Vec<(Time, bool)> {
    books.samples(end).iter().filter_map(|sample| Some((sample.at, sample.get(Field::Up)? != 1))).collect()
}

/// By the nearest sample at either end. One that is far off counts only if the other end has none nearer.
fn is_down(ends: &[Vec<(Time, bool)>; 2], at: Time, reach: Duration) -> bool {
    let nearest = ends.each_ref().map(|all| {
        let next = all.partition_point(|(own, _)| *own < at);
        all[next.saturating_sub(1)..(next + 1).min(all.len())].iter().map(|&(own, down)| (own.distance(at), down)).min()
    });
    let limit = nearest.iter().flatten().map(|(distance, _)| *distance).min().unwrap_or_default().max(reach);
    nearest.into_iter().flatten().any(|(distance, down)| down && distance <= limit)
}

fn table(tables: &BTreeMap<Span, RouteTable>, window: Span) -> Option<&RouteTable> {
    let near = window.widen(window.duration() * TABLE_LASTS);
    let from = Span::new(window.end, window.end);
    let mut candidates = tables.range(..from).next_back().into_iter().chain(tables.range(from..).next());
    candidates.find(|(span, _)| span.overlap(near).is_some()).map(|(_, table)| table)
}

pub fn states<'a>(books: &'a Books, map: &Map, windows: &[Span]) -> Vec<State<'a>> {
    let of_link = |link: &Link| link.ends.each_ref().map(|end| said_down(books, end));
    let of_edge = |edge: &Edge| Vec::from_iter(edge.bundle.iter().flat_map(|bundle| &bundle.members).map(of_link));
    let edges: Vec<_> = map.edges.iter().map(of_edge).collect();
    let state = |&window: &Span| {
        let middle = window.start + window.duration() / 2;
        let is_closed = |members: &Vec<_>| {
            !members.is_empty() && members.iter().all(|ends| is_down(ends, middle, window.duration()))
        };
        let tables = books.routes.iter().filter_map(|(router, all)| Some((router.as_str(), table(all, window)?)));
        State { closed: edges.iter().map(is_closed).collect(), tables: tables.collect() }
    };
    windows.iter().map(state).collect()
}
