//! What the counters alone can say of one direction: load, drops, loss on the way, and each member's part.

use super::link::{Measurement, Meter};
use super::utilisation::{self, Load, condition};
use crate::answer::{Condition, Direction, Member, Transit};
use crate::balance::transit_loss;
use crate::model::port_sample::Field;
use crate::model::time::Span;
use crate::model::traffic::{Rate, total};
use crate::samples::books::Books;
use crate::topology::{Bundle, Link};

fn sum(values: impl Iterator<Item = Option<u64>>) -> Option<u64> {
    values.collect::<Option<Vec<u64>>>().map(total)
}

fn loss(dropped: Option<u64>, transit: Option<Transit>, seen: &Measurement) -> Option<f64> {
    let at_the_port =
        dropped.zip(seen.frames()).map(|(dropped, sent)| dropped as f64 / (dropped as f64 + sent as f64).max(1.0));
    let on_the_way = transit.map(|transit| transit.lost_bytes as f64 / (seen.bytes() as f64).max(1.0));
    at_the_port.into_iter().chain(on_the_way).reduce(|a, b| a + b)
}

/// One link, with its load and what was lost on it.
fn member(
    books: &Books,
    link: &Link,
    from: usize,
    seen: Option<&Measurement>,
    span: Span,
) -> (Member, Option<Load>, Option<Transit>) {
    let [sender, receiver] = [from, 1 - from].map(|end| Meter::at(books, &link.ends[end]));
    let capacity = link.capacity.or(seen.and_then(|seen| seen.parts[0].meter.speed));
    let load = seen.zip(capacity).map(|(seen, capacity)| Load::of(seen, capacity, books.timing.window));
    let dropped_frames = seen.and_then(|seen| sender.rise(Field::OutDiscards, &seen.spans()));
    let (down, transit) =
        (sender.was_down(span) || receiver.was_down(span), transit_loss::check(books, link, from, span));
    let unmeasured = if down { Condition::Down } else { Condition::Unknown };
    let member = Member {
        link: link.name.clone(),
        from: sender.end.to_string(),
        to: receiver.end.to_string(),
        condition: seen.map_or(unmeasured, |seen| {
            condition(down, load.as_ref(), seen.duration(), loss(dropped_frames, transit, seen))
        }),
        measured_bytes: seen.map(Measurement::bytes),
        capacity_bps: capacity.map(|rate| rate.0),
        utilisation: load.as_ref().map(|load| load.mean),
        dropped_frames,
    };
    (member, load, transit)
}

/// What the members that are up can carry.
pub fn capacity(members: &[Member]) -> Option<u64> {
    let any_is_up = members.iter().any(|member| member.condition != Condition::Down);
    sum(members
        .iter()
        .filter(|member| member.condition != Condition::Down || !any_is_up)
        .map(|member| member.capacity_bps))
}

pub fn weigh(books: &Books, bundle: &Bundle, from: usize, seen: Option<&Measurement>, direction: &mut Direction) {
    let span = Span::new(direction.start, direction.end);
    let (mut members, mut loads, mut transits) = (Vec::new(), Vec::new(), Vec::new());
    for (place, link) in bundle.members.iter().enumerate() {
        let alone =
            (bundle.members.len() > 1).then(|| Measurement::take(books, std::slice::from_ref(link), from, span));
        let (mut member, load, transit) = member(books, link, from, alone.as_ref().map_or(seen, Option::as_ref), span);
        // From the very readings that the bundle's figure is of, so that the members add up to it.
        if let Some(seen) = seen {
            member.measured_bytes = Some(total(
                seen.readings_of(&seen.parts[place]).iter().map(|[first, last]| last.raw.saturating_sub(first.raw)),
            ));
        }
        members.push(member);
        loads.push(load);
        transits.push(transit);
    }
    direction.capacity_bps = capacity(&members);
    direction.dropped_frames = sum(members.iter().map(|member| member.dropped_frames));
    direction.transit = transits.iter().flatten().copied().reduce(|a, b| Transit {
        lost_bytes: a.lost_bytes.saturating_add(b.lost_bytes),
        lost_frames: a.lost_frames.into_iter().chain(b.lost_frames).reduce(u64::saturating_add),
        during: a.during.into_iter().chain(b.during).reduce(Span::hull),
    });
    let mut whole = Condition::Unknown;
    if let Some(seen) = seen {
        direction.seconds = seen.duration().as_secs_f64();
        direction.measured_at =
            Some(seen.parts.iter().map(|part| part.meter.end.to_string()).collect::<Vec<_>>().join(" + "));
        (direction.measured_bytes, direction.measured_frames) = (Some(seen.bytes()), seen.frames());
        let load = match &mut loads[..] {
            [only] => only.take(),
            _ => direction.capacity_bps.map(|capacity| Load::of(seen, Rate(capacity), books.timing.window)),
        };
        whole =
            condition(false, load.as_ref(), seen.duration(), loss(direction.dropped_frames, direction.transit, seen));
        match load {
            Some(load) => {
                (direction.utilisation, direction.peak_utilisation, direction.full) =
                    (Some(load.mean), Some(load.peak), load.full)
            }
            None => direction
                .not_seen
                .push("the port gives no speed, so load is not judged; set the link's capacity".into()),
        }
    }
    if whole != Condition::Full {
        let full = members
            .iter()
            .zip(loads)
            .filter(|(member, _)| member.condition == Condition::Full)
            .filter_map(|(_, load)| load);
        direction.full = full.max_by_key(Load::time_full).map_or(std::mem::take(&mut direction.full), |load| load.full);
    }
    direction.condition =
        utilisation::of_bundle(whole, &members.iter().map(|member| member.condition).collect::<Vec<_>>());
    direction.members = if members.len() > 1 { members } else { Vec::new() };
}
