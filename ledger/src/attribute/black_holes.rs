//! When a link between switches fails, traffic is sent into it until the routers have learnt of that, and no drop
//! counter need show it. Links before it then carry more than the receivers claim, and links after it less than the senders do.

use std::collections::BTreeSet;
use std::time::Duration;

use super::address_map::Census;
use super::entries::{Entry, Part};
use super::link_claims::Crossing;
use super::notes::Note;
use crate::measure::meter::Meter;
use crate::model::port_sample::{Field, PortSample};
use crate::model::time::Span;
use crate::samples::books::Books;
use crate::topology::fabric::GroupId;
use crate::topology::{Link, Topology};

/// How long after a port is seen to have changed its state the routes may still be changing.
const CONVERGENCE: Duration = Duration::from_secs(15);
/// What was lost is at most this many times what the same agents claimed in their busiest window.
const BURST: u64 = 3;

/// A link that went down or came up.
#[derive(Debug)]
pub struct BlackHole<'a> {
    link: &'a Link,
    /// In which traffic may have been lost.
    windows: BTreeSet<Span>,
}

/// The times between two samples whose values of `field` show a change.
fn changes(samples: &[PortSample], field: Field, is_one: fn(u64, u64) -> bool) -> impl Iterator<Item = Span> {
    let values = samples.iter().filter_map(move |one| Some((one.at, one.get(field)?)));
    let pairs = values.clone().zip(values.skip(1));
    pairs.filter(move |(old, new)| is_one(old.1, new.1)).map(|(old, new)| Span::new(old.0, new.0))
}

pub fn all<'a>(books: &Books<'a>) -> Vec<BlackHole<'a>> {
    let of_link = |link: &'a Link| {
        let mut windows = BTreeSet::new();
        for end in &link.ends {
            let (samples, habits) = (books.samples(end), Meter::habits_at(books, end));
            let seen = changes(&samples, Field::Up, |old, new| (old == 1) != (new == 1));
            let counted = changes(&samples, Field::Transitions, |old, new| new > old);
            let all = seen.map(|span| (span, Duration::ZERO)).chain(counted.map(|span| (span, habits.cache_age)));
            for (between, age) in all {
                let earliest = between.start.max(between.end - books.timing.reach(habits.shortest_interval)) - age;
                windows.extend(Span::new(earliest, between.end + CONVERGENCE).steps(books.timing.window));
            }
        }
        (!windows.is_empty()).then_some(BlackHole { link, windows })
    };
    books.topology.links().iter().filter(|link| link.host().is_none()).filter_map(of_link).collect()
}

impl BlackHole<'_> {
    /// Whether it can lie between the agent of `entry` and the link that is judged. If that is a group's uplinks,
    /// `uplinks` has the group, and whether the direction is inward.
    fn is_on_the_way(&self, topology: &Topology, entry: &Entry, uplinks: Option<(GroupId, bool)>) -> bool {
        let fabric = &topology.fabric;
        let own = uplinks.map(|(group, _)| group);
        let is_inside = uplinks.is_some_and(|(_, inward)| inward == entry.received);
        let Some(failed) = fabric.led_out_by(self.link) else {
            return !is_inside && topology.sites_of(self.link).is_some();
        };
        let homes =
            topology.links_of(entry.host).filter_map(|link| fabric.group_of(&link.switch_ports().next()?.device));
        let homes = Vec::from_iter(homes);
        let is_above_the_agent = homes.is_empty() || homes.iter().any(|&home| fabric.holds(failed, home));
        if is_inside {
            is_above_the_agent && own.is_some_and(|own| fabric.holds(own, failed))
        } else {
            is_above_the_agent || own.is_some_and(|own| fabric.holds(failed, own))
        }
    }
}

/// The claims must still be under the agents that made them.
pub(super) fn note(crossing: &mut Crossing, census: &Census, uplinks: Option<(GroupId, bool)>) {
    for (hole, received) in census.black_holes().iter().flat_map(|hole| [(hole, true), (hole, false)]) {
        let is_at_risk = |entry: &Entry| {
            entry.part != Part::Bid
                && entry.received == received
                && hole.is_on_the_way(census.books.topology, entry, uplinks)
        };
        let Some(busiest) = crossing.entries.by_window(is_at_risk).into_iter().map(|(_, bytes)| bytes).max() else {
            continue;
        };
        let note = if received { Note::LostAfter } else { Note::LostBefore };
        for &window in &hole.windows {
            crossing.note(note(hole.link.name.clone()), (window, busiest.saturating_mul(BURST)));
        }
    }
}
