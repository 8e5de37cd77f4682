//! Holds the paths that were told against what the links carried.
//!
//! Traffic is moved to another path only where its own cannot have carried it and that one can. A real gap leaves no
//! link short, and so moves nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::follow::{Told, spread};
use super::states::State;
use super::{Course, Courses, Pair, at, changes_of};
use crate::answer::Proof;
use crate::attribute::address_map::Census;
use crate::attribute::between_sites::{Way, between};
use crate::attribute::link_claims::Scope;
use crate::balance::bounds::{Bounds, Evidence};
use crate::balance::envelope::Envelope;
use crate::balance::evidence;
use crate::measure::link::{Measurement, Measuring, Member};
use crate::model::series::{Grid, whole};
use crate::model::time::Span;
use crate::model::traffic::{Framing, total};
use crate::samples::books::Books;
use crate::topology::routes::{Hop, Map};

/// A path can have carried some traffic if each of its links has this share of it to spare.
const ENOUGH: f64 = 0.75;
/// Less than this share on a path is the noise of its counters.
const NOISE: f64 = 0.1;

/// Each pair's bytes in each window.
type Demands<'a> = BTreeMap<Pair<'a>, Vec<f64>>;

/// One direction of a link that traffic can move to or from.
struct Gauge {
    /// Its sending port.
    port: String,
    ring: Option<usize>,
    /// The place of the demands that are in its framing.
    framing: usize,
    /// In each window: its counter less the claims on it. NaN where it was not read.
    residue: Vec<f64>,
    /// How many windows its counter can be off by.
    slack: usize,
    /// That the claims are more than it carried.
    proof: Option<Proof>,
}

pub struct Traffic<'a> {
    windows: Vec<Span>,
    demands: Vec<(Framing, Demands<'a>)>,
    gauges: BTreeMap<Hop, Gauge>,
}

/// One window's verdict: a path by its number, and in a change another with its share.
#[derive(Clone, Copy, PartialEq)]
struct Pick {
    path: usize,
    other: Option<(usize, f64)>,
}

fn demands<'a>(census: &Census<'a>, windows: &[Span], courses: &Courses<'a>, scope: Scope) -> Demands<'a> {
    let entries = between(census, &Way::everything(courses.keys().copied()), scope).entries;
    let grid = Grid::of_steps(windows[0].hull(windows[windows.len() - 1]), windows[0].duration());
    let shares: Vec<Vec<_>> = entries.windows.all.iter().map(|&window| grid.shares(window).collect()).collect();
    let mut all = Demands::new();
    for &(account, window, bytes) in &entries.amounts {
        let Some((&pair, _)) = courses.get_key_value(&entries.accounts.all[account].sites) else { continue };
        let series = all.entry(pair).or_insert_with(|| vec![0.0; windows.len()]);
        shares[window].iter().for_each(|&(step, share)| series[step] += bytes as f64 * share);
    }
    all
}

fn overclaim(books: &Books, measuring: &Measuring, windows: &[Span], claims: &[f64]) -> Option<Proof> {
    let counter = &measuring.counters[0];
    let evidence = Evidence {
        claims: Envelope::new(
            windows.iter().zip(claims).map(|(&one, &bytes)| (one, whole(bytes))),
            Some(counter.ceiling()),
        ),
        cache_age: counter.habits().cache_age,
        clock_error: books.timing.clock_error + counter.skew,
        ..Evidence::default()
    };
    let mut bounds = Bounds::default();
    for part in measuring.over(windows[0].hull(windows[windows.len() - 1])) {
        bounds.merge(&evidence::bounds(&evidence, &part, None));
    }
    bounds.balance().overclaim
}

impl<'a> Traffic<'a> {
    /// `None` if there is no ring and no link was down.
    pub fn of(
        census: &Census<'a>,
        map: &Map,
        windows: &[Span],
        states: &[State],
        courses: &Courses<'a>,
    ) -> Option<Self> {
        let books = census.books;
        let was_closed = (0..map.edges.len()).filter(|&edge| states.iter().any(|state| state.closed[edge]));
        let mut hops: BTreeMap<Hop, Option<usize>> =
            was_closed.flat_map(|edge| [0, 1].map(|from| (Hop { edge, from }, None))).collect();
        for (number, ring) in map.rings().into_iter().enumerate() {
            hops.extend(ring.into_iter().map(|hop| (hop, Some(number))));
        }
        let mut traffic = Self { windows: windows.into(), demands: Vec::new(), gauges: BTreeMap::new() };
        for (hop, ring) in hops {
            let Some(bundle) = &map.edges[hop.edge].bundle else { continue };
            let members: Vec<Member> = bundle.members.iter().map(|link| Member::of(books, link)).collect();
            let measuring = Measuring::of(&members, hop.from, books.timing, books.timing.horizon(books.now));
            let counter = &measuring.counters[0];
            let scope = Scope { framing: counter.habits().framing, line_rate: counter.ceiling(), with_peers: true };
            let framing = traffic.demands.iter().position(|(own, _)| *own == scope.framing).unwrap_or_else(|| {
                traffic.demands.push((scope.framing, demands(census, windows, courses, scope)));
                traffic.demands.len() - 1
            });
            let claimed = |window: usize| {
                let each = traffic.demands[framing].1.iter();
                each.map(|(pair, bytes)| bytes[window] * at(&courses[pair], window).share(hop)).sum::<f64>()
            };
            let claims: Vec<f64> = (0..windows.len()).map(claimed).collect();
            let residue = |(&window, claimed): (&Span, &f64)| {
                let parts = measuring.exactly(window);
                let is_read =
                    parts.iter().map(|part| part.span.duration()).sum::<std::time::Duration>() == window.duration();
                if is_read { total(parts.iter().map(Measurement::bytes)) as f64 - claimed } else { f64::NAN }
            };
            let lag = counter.habits().cache_age + counter.skew + books.timing.clock_error;
            let gauge = Gauge {
                port: bundle.members[0].ends[hop.from].to_string(),
                residue: windows.iter().zip(&claims).map(residue).collect(),
                slack: usize::try_from(lag.as_millis().div_ceil(books.timing.window.as_millis().max(1)))
                    .unwrap_or(1)
                    .max(1),
                proof: ring.and_then(|_| overclaim(books, &measuring, windows, &claims)),
                ring,
                framing,
            };
            traffic.gauges.insert(hop, gauge);
        }
        Some(traffic).filter(|traffic| !traffic.gauges.is_empty())
    }

    pub fn demands(&self) -> impl Iterator<Item = (Pair<'a>, &[f64])> {
        self.demands[0].1.iter().map(|(&pair, series)| (pair, series.as_slice()))
    }

    /// A link's residue, less any excess that traffic whose path is in doubt accounts for.
    fn unexplained(&self, hop: Hop, gauge: &Gauge, courses: &Courses) -> Vec<f64> {
        let of_window = |(window, &residue): (usize, &f64)| {
            let may_cross = |(pair, _): &(&Pair, &Vec<f64>)| at(&courses[*pair], window).path.maybe.contains(&hop);
            let in_doubt = || self.demands[gauge.framing].1.iter().filter(may_cross).map(|(_, bytes)| bytes[window]);
            if residue > 0.0 { (residue - in_doubt().sum::<f64>()).max(0.0) } else { residue }
        };
        gauge.residue.iter().enumerate().map(of_window).collect()
    }

    /// The other links of its ring, each with its port and what it carried beyond the claims in each window.
    pub fn beside(&self, hop: Hop, courses: &Courses) -> impl Iterator<Item = (&str, Vec<f64>)> {
        let ring = self.gauges.get(&hop).and_then(|gauge| gauge.ring);
        let others = self
            .gauges
            .iter()
            .filter(move |(other, gauge)| other.edge != hop.edge && ring.is_some() && gauge.ring == ring);
        others.map(|(&other, gauge)| (gauge.port.as_str(), self.unexplained(other, gauge, courses)))
    }

    /// Adds a pair's claims to the links of its courses, or with a `sign` of -1 takes them off.
    fn book(&mut self, pair: Pair, courses: &[(usize, Course)], sign: f64) {
        for (&hop, gauge) in &mut self.gauges {
            for (window, bytes) in self.demands[gauge.framing].1.get(&pair).into_iter().flatten().enumerate() {
                gauge.residue[window] -= sign * bytes * at(courses, window).share(hop);
            }
        }
    }

    /// The share of a pair's traffic, once it is taken off, that the tightest link of a path has to spare. `None` if
    /// none was read, or the pair sent nothing.
    fn room(&self, pair: Pair, hops: &[Hop], windows: Range<usize>) -> Option<f64> {
        let of_link = |gauge: &Gauge| {
            let demand = self.demands[gauge.framing].1.get(&pair)?;
            let read = windows.clone().filter(|&window| !gauge.residue[window].is_nan());
            let [spare, sent] = read.fold([0.0; 2], |[spare, sent], at| [spare + gauge.residue[at], sent + demand[at]]);
            (sent > 0.0).then(|| (spare / sent).max(0.0))
        };
        hops.iter().filter_map(|hop| of_link(self.gauges.get(hop)?)).reduce(f64::min)
    }

    /// The paths whose links have what is proven to be missing on one of `told`'s.
    fn ways_round(&self, map: &Map, pair: Pair, told: &[Hop], states: &[State]) -> Vec<Vec<Hop>> {
        let mut found = Vec::new();
        for (short, proof) in told.iter().filter_map(|hop| Some((hop, self.gauges.get(hop)?.proof?))) {
            let during = || (0..self.windows.len()).filter(|&at| self.windows[at].overlap(proof.span).is_some());
            let has_it = |hop: &Hop| {
                let spare =
                    |gauge: &Gauge| during().map(|at| gauge.residue[at]).filter(|bytes| !bytes.is_nan()).sum::<f64>();
                let is_open = during().any(|at| !states[at].closed[hop.edge]);
                told.contains(hop)
                    || (is_open && self.gauges.get(hop).is_none_or(|own| spare(own) >= proof.bytes as f64 / 2.0))
            };
            let others = map.all_paths(pair.0, pair.1).into_iter();
            found.extend(others.filter(|hops| !hops.contains(short) && hops.iter().all(has_it)));
        }
        found
    }

    /// `None` where the counters say nothing, or nothing against what was told.
    fn pick(&self, pair: Pair, paths: &[Vec<Hop>], told: &Told, window: usize, slack: usize) -> Option<Pick> {
        let near = window.saturating_sub(slack)..(window + slack + 1).min(self.windows.len());
        let rooms = |windows: Range<usize>| {
            let each =
                paths.iter().enumerate().filter_map(|(at, hops)| Some((at, self.room(pair, hops, windows.clone())?)));
            let mut rooms: Vec<(usize, f64)> = each.collect();
            rooms.sort_by(|a, b| b.1.min(1.0).total_cmp(&a.1.min(1.0)));
            rooms
        };
        let around = rooms(near);
        let own = paths.iter().position(|hops| told.path.doubt.is_none() && *hops == told.path.sure);
        if told.path.leads_nowhere() {
            let &(best, _) = around.iter().find(|(at, _)| !paths[*at].is_empty())?;
            let carried = self.room(pair, &paths[best], window..window + 1).unwrap_or(0.0).min(1.0);
            return Some(Pick { path: best, other: Some((own?, 1.0 - carried)) });
        }
        let able: Vec<usize> = around.iter().filter(|(_, room)| *room >= ENOUGH).map(|(at, _)| *at).collect();
        if own.is_some_and(|own| able.contains(&own) || around.iter().all(|(at, _)| *at != own)) {
            return None;
        } else if let [only] = able[..] {
            return Some(Pick { path: only, other: None });
        } else if !able.is_empty() || own.is_none() {
            return None;
        }
        // A fresh counter shows how this very window was divided.
        let exact = Some(rooms(window..window + 1)).filter(|exact| slack == 1 && exact.len() > 1);
        let [(path, most), (other, next), ..] = exact.unwrap_or(around)[..] else { return None };
        let share = next / (most + next);
        (most > NOISE).then_some(Pick { path, other: (share >= NOISE).then_some((other, share.min(0.5))) })
    }

    /// The share of a window near a change that is missing on `own` and shows on `other`. Counters are not read at the
    /// windows' ends, so a change shows in two of them. It is measured where the paths part, since one router reads both at once.
    fn moved_share(&self, pair: Pair, own: &[Hop], other: &[Hop], window: usize) -> Option<f64> {
        let (own, other) = own.iter().zip(other).find(|(own, other)| own != other)?;
        let room = |hop: &Hop| self.room(pair, &[*hop], window..window + 1);
        Some(room(other)?.min(1.0 - room(own)?).max(0.0))
    }

    fn courses(&self, map: &Map, pair: Pair, paths: &[Vec<Hop>], told: &[(usize, Told)]) -> Vec<(usize, Course)> {
        let slack = paths.iter().flatten().filter_map(|hop| Some(self.gauges.get(hop)?.slack)).max().unwrap_or(1);
        let count = self.windows.len();
        let picks: Vec<Option<Pick>> =
            (0..count).map(|one| self.pick(pair, paths, at(told, one), one, slack)).collect();
        let is_divided =
            |pick: &Option<Pick>| pick.and_then(|pick| pick.other).is_some_and(|(other, _)| !paths[other].is_empty());
        let mut all: Vec<Course> = Vec::new();
        for run in picks.chunk_by(|a, b| is_divided(a) == is_divided(b)) {
            for pick in run {
                all.push(match *pick {
                    None => Course { path: at(told, all.len()).path.clone(), moving: None },
                    // That is no moment of change. Dividing each owner between the paths would be a guess.
                    Some(Pick { path, other: Some((other, _)) }) if is_divided(pick) && run.len() > slack * 2 + 2 => {
                        let both = [path.min(other), path.max(other)].map(|at| paths[at].clone());
                        Course { path: spread(map, pair, &both), moving: None }
                    }
                    Some(Pick { path, other }) => Course {
                        path: paths[path].clone().into(),
                        moving: other.map(|(other, share)| (paths[other].clone(), share)),
                    },
                });
            }
        }
        let with_its_doubt = |(window, course): (usize, &Course)| {
            let near = &all[window.saturating_sub(slack + 1)..(window + slack + 2).min(count)];
            let hops = near.iter().flat_map(|one| one.moving.iter().map(|(hops, _)| hops).chain([&one.path.sure]));
            let other = hops.filter(|_| course.path.doubt.is_none()).find(|hops| **hops != course.path.sure);
            let mut moving = course.moving.clone().or_else(|| other.map(|hops| (hops.clone(), 0.0)));
            if let Some((hops, share)) = moving.as_mut().filter(|_| slack == 1) {
                *share = self.moved_share(pair, &course.path.sure, hops, window).unwrap_or(*share);
            }
            Course { path: course.path.clone(), moving }
        };
        changes_of(all.iter().enumerate().map(with_its_doubt))
    }

    /// The largest pair first.
    pub fn correct(
        &mut self,
        map: &Map,
        states: &[State],
        told: &BTreeMap<Pair, Vec<(usize, Told)>>,
        courses: &mut Courses<'a>,
    ) {
        let mut pairs: Vec<(Pair, f64)> = self.demands().map(|(pair, bytes)| (pair, bytes.iter().sum())).collect();
        pairs.sort_by(|a, b| b.1.total_cmp(&a.1));
        for (pair, _) in pairs {
            let mut paths: BTreeSet<Vec<Hop>> = BTreeSet::new();
            for (_, one) in &told[&pair] {
                paths.extend(one.options.iter().cloned());
                if one.path.doubt.is_none() {
                    paths.extend(self.ways_round(map, pair, &one.path.sure, states));
                    paths.insert(one.path.sure.clone());
                }
            }
            if paths.len() > 1 {
                self.book(pair, &courses[&pair], -1.0);
                let corrected = self.courses(map, pair, &Vec::from_iter(paths), &told[&pair]);
                self.book(pair, &corrected, 1.0);
                courses.insert(pair, corrected);
            }
        }
    }
}
