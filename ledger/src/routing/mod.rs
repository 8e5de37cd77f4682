//! Which way the traffic between each two sites went, window by window.
//!
//! [`states`] reads which links were down and what the routers' tables held, and [`follow`] gives the path that those
//! and the configuration point to. Such news can be late or missing, so [`counters`] holds it against what the links carried.

mod counters;
mod follow;
mod states;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use counters::Traffic;
pub use follow::contradictions;
use follow::{Follower, Told};
use states::State;

use crate::answer::Detour;
use crate::attribute::address_map::Census;
use crate::attribute::between_sites::{Crosses, Way};
use crate::attribute::link_claims::Crossing;
use crate::attribute::notes::Note;
use crate::model::series::whole;
use crate::model::time::{Span, Time};
use crate::model::traffic::Rate;
use crate::samples::margins::Margins;
use crate::topology::routes::{Doubt, Hop, Map, NoRoute, Path};

/// How late news of a route can be. An SNMP agent may keep its table for a minute, and is then polled.
const LATE: Duration = Duration::from_mins(2);

/// The sending and the receiving site.
type Pair<'a> = (&'a str, &'a str);
/// Each course with the number of the window from which it holds.
type Courses<'a> = BTreeMap<Pair<'a>, Vec<(usize, Course)>>;

/// Where one pair's traffic went in one window.
#[derive(Clone, Debug, Default, PartialEq)]
struct Course {
    path: Path,
    /// Near a change, whose moment is not known: the other path, and the share that is thought to have taken it.
    moving: Option<(Vec<Hop>, f64)>,
}

impl Course {
    fn share(&self, hop: Hop) -> f64 {
        let on = |hops: &[Hop]| f64::from(u8::from(hops.contains(&hop)));
        let (other, share) = self.moving.as_ref().map_or((0.0, 0.0), |(hops, share)| (on(hops), *share));
        on(&self.path.sure) * (1.0 - share) + other * share
    }

    fn crosses(&self, hop: Hop) -> Crosses {
        let is_on = self.path.sure.contains(&hop);
        match (&self.moving, &self.path.doubt) {
            (Some((other, _)), _) if other.contains(&hop) != is_on => Crosses::Partly(whole(self.share(hop) * 1000.0)),
            _ if is_on => Crosses::Yes,
            _ if !self.path.maybe.contains(&hop) => Crosses::No,
            (_, Some(Doubt::Spread(why) | Doubt::Loop(why))) => Crosses::InDoubt(why.as_str().into()),
            _ => Crosses::Unrouted,
        }
    }
}

pub struct Routing<'a> {
    map: Map<'a>,
    with_switches: BTreeSet<&'a str>,
    windows: Vec<Span>,
    /// For each window.
    states: Vec<State<'a>>,
    courses: Courses<'a>,
    /// The windows in which a path changed, by what was told or by the counters.
    changes: BTreeSet<usize>,
    /// Only where traffic can move.
    traffic: Option<Traffic<'a>>,
}

/// Keeps each that differs from the one before, with its place.
fn changes_of<T: PartialEq>(all: impl IntoIterator<Item = T>) -> Vec<(usize, T)> {
    let mut all: Vec<(usize, T)> = all.into_iter().enumerate().collect();
    all.dedup_by(|next, last| next.1 == last.1);
    all
}

fn at<T>(changes: &[(usize, T)], window: usize) -> &T {
    &changes[changes.partition_point(|(since, _)| *since <= window).max(1) - 1].1
}

/// The windows in which traffic left one known path for another.
fn moves(courses: &[(usize, Course)]) -> impl Iterator<Item = usize> {
    let is_a_move = |old: &Path, new: &Path| old.doubt.is_none() && new.doubt.is_none() && old.sure != new.sure;
    courses.windows(2).filter(move |pair| is_a_move(&pair[0].1.path, &pair[1].1.path)).map(|pair| pair[1].0)
}

impl<'a> Routing<'a> {
    /// The books must have the margins of `span`.
    pub fn of(census: &Census<'a>, span: Span) -> Self {
        let books = census.books;
        let map = Map::of(books.topology);
        let read = Margins::of(books.topology, books.timing).hosts(span);
        let end = read.end.min(books.timing.horizon(books.now)).max(read.start + books.timing.window);
        let windows: Vec<Span> = Span::new(read.start, end).steps(books.timing.window).collect();
        let states = states::states(books, &map, &windows);
        let follower = Follower::new(books, &map);
        let told: BTreeMap<Pair, Vec<(usize, Told)>> =
            follower.pairs().into_iter().map(|pair| (pair, follower.over_time(pair, &states))).collect();
        let as_told = |(since, told): &(usize, Told)| (*since, Course { path: told.path.clone(), moving: None });
        let mut courses: Courses = told.iter().map(|(&pair, all)| (pair, all.iter().map(as_told).collect())).collect();
        let mut traffic = Traffic::of(census, &map, &windows, &states, &courses);
        traffic.iter_mut().for_each(|traffic| traffic.correct(&map, &states, &told, &mut courses));
        let changes = told.values().flat_map(|all| all.iter().skip(1).map(|(since, _)| *since));
        let changes = changes.chain(courses.values().flat_map(|all| moves(all))).collect();
        let with_switches = books.topology.switches.values().map(|switch| switch.site.as_str()).collect();
        Self { map, with_switches, windows, states, courses, changes, traffic }
    }

    /// The direction of the link of that name that starts in `site`.
    pub fn hop(&self, link: &str, site: &str) -> Option<Hop> {
        let edge = self.map.edge_of(link)?;
        Some(Hop { edge, from: self.map.edges[edge].sites.iter().position(|own| own == site)? })
    }

    /// The traffic that takes a hop.
    pub fn way(&self, hop: Hop) -> Result<Way, NoRoute> {
        let [near, far] = self.map.sites_of(hop);
        let mut way = Way::default();
        for (&(from, to), courses) in &self.courses {
            let since = |window: usize| if window == 0 { Time::MIN } else { self.windows[window].start };
            let mut all: Vec<_> =
                courses.iter().map(|(window, course)| (since(*window), course.crosses(hop))).collect();
            all.dedup_by(|next, last| next.1 == last.1);
            match &all[..] {
                [(_, Crosses::No)] => {}
                [(_, Crosses::Unrouted)] if (from, to) == (near, far) => {
                    return Err(NoRoute::Ambiguous(self.map.guess(near, far)));
                }
                _ => way.add(from, to, all),
            }
        }
        Ok(way)
    }

    /// The path that a pair's traffic takes when all is well, if anything says so. The shortest is taken for that
    /// only while a link of it is down, the way back takes it, or it has just been left.
    fn usual(&self, (from, to): Pair, shortest: Option<&Vec<Hop>>, window: usize) -> Option<Vec<Hop>> {
        let is_read_both_ways = self.with_switches.contains(from) && self.with_switches.contains(to);
        let is_usual = |hops: &&Vec<Hop>| {
            let back: Vec<Hop> = hops.iter().rev().map(|hop| Hop { from: 1 - hop.from, ..*hop }).collect();
            let mut earlier = self.courses[&(from, to)].iter().take_while(|(since, _)| *since <= window);
            hops.iter().any(|hop| self.states[window].closed[hop.edge])
                || self
                    .courses
                    .get(&(to, from))
                    .is_some_and(|all| is_read_both_ways && at(all, window).path.sure == back)
                || earlier.any(|(_, course)| course.path.sure == **hops)
        };
        self.map.configured(from, to).or_else(|| shortest.filter(is_usual).cloned())
    }

    fn note_detours(&self, hop: Hop, pair: Pair, demand: &[f64], crossing: &mut Crossing) {
        let shortest = self.map.shortest(pair.0, pair.1);
        let of_links =
            |hops: &[Hop]| Vec::from_iter(hops.iter().copied().filter(|one| self.map.edges[one.edge].bundle.is_some()));
        for (window, &bytes) in demand.iter().enumerate().filter(|(_, bytes)| **bytes > 0.0) {
            let Some(usual) = self.usual(pair, shortest.as_ref(), window).as_deref().map(of_links) else { continue };
            let Course { path, moving } = at(&self.courses[&pair], window);
            let own = (&path.sure, 1.0 - moving.as_ref().map_or(0.0, |(_, share)| *share));
            let taken = moving.iter().map(|(hops, share)| (hops, *share)).chain([own]).filter(|_| path.doubt.is_none());
            for (hops, share) in taken.filter(|(hops, share)| !hops.is_empty() && *share > 0.0) {
                if hops.contains(&hop) == usual.contains(&hop) {
                    continue;
                }
                // Its state is sampled a little before or after it failed.
                let near = &self.states[window.saturating_sub(1)..(window + 2).min(self.states.len())];
                let down = usual.iter().copied().find(|one| near.iter().any(|state| state.closed[one.edge]));
                let detour = Detour {
                    from_site: pair.0.into(),
                    to_site: pair.1.into(),
                    usual: self.map.names(&usual),
                    taken: self.map.names(hops),
                    down: self.map.names(down.as_slice()).pop(),
                    is_added: hops.contains(&hop),
                };
                crossing.note(Note::Detour(detour), (self.windows[window], whole(bytes * share)));
            }
        }
    }

    /// Adds what the other paths say of a hop. `line_rate` is what it can carry.
    pub fn note(&self, hop: Hop, line_rate: Rate, crossing: &mut Crossing) {
        for courses in self.courses.values() {
            for (place, (since, course)) in courses.iter().enumerate() {
                let Some(Doubt::Loop(why)) = course.path.doubt.as_ref().filter(|_| course.path.maybe.contains(&hop))
                else {
                    continue;
                };
                let until = courses.get(place + 1).map_or(self.windows.len(), |(next, _)| *next);
                // A table is that of its window's end.
                for &window in &self.windows[since.saturating_sub(2)..(until + 2).min(self.windows.len())] {
                    crossing.note(Note::Doubt(why.clone()), (window, line_rate.bytes_in(window.duration())));
                }
            }
        }
        let Some(traffic) = &self.traffic else { return };
        traffic.demands().for_each(|(pair, demand)| self.note_detours(hop, pair, demand, crossing));
        for (port, residue) in traffic.beside(hop, &self.courses) {
            for (&window, bytes) in self.windows.iter().zip(residue).filter(|(_, bytes)| bytes.abs() >= 1.0) {
                let note = if bytes < 0.0 { Note::Short } else { Note::Over };
                crossing.note(note(port.into()), (window, whole(bytes.abs())));
            }
        }
        for &window in &self.changes {
            crossing.note(Note::RouteChange, (self.windows[window], line_rate.bytes_in(LATE)));
        }
    }
}
