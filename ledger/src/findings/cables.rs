//! A book's uplinks lead to different switches, so each of them fails by itself.

use std::collections::BTreeMap;

use super::links::Look;
use crate::answer::{Direction, Explanation, Member};
use crate::model::intervals::Intervals;
use crate::model::time::Span;
use crate::model::traffic::known_sum;
use crate::topology::{Bundle, Link, Topology};

/// As much of a direction as findings about cables read.
fn of_members(direction: &Direction, links: &[Link]) -> Direction {
    let is_own = |member: &&Member| links.iter().any(|link| link.name == member.link);
    let members: Vec<Member> = direction.members.iter().filter(is_own).cloned().collect();
    let each =
        |times: fn(&Member) -> &Vec<Span>| members.iter().map(move |one| Intervals::from_iter(times(one).clone()));
    let of_all = |times| each(times).reduce(|a, b| a.and(&b)).unwrap_or_default().spans().to_vec();
    let of_any = |times: fn(&Member) -> &Vec<Span>| {
        Intervals::from_iter(members.iter().flat_map(times).copied()).spans().to_vec()
    };
    let sum = |part: fn(&Member) -> Option<u64>| members.iter().map(part).reduce(known_sum).flatten();
    Direction {
        start: direction.start,
        end: direction.end,
        seconds: direction.seconds,
        measured_bytes: sum(|one| one.measured_bytes).or(direction.measured_bytes),
        measured_frames: sum(|one| one.measured_frames),
        dropped_frames: sum(|one| one.dropped_frames),
        down: of_all(|one| &one.down),
        shut_down: of_all(|one| &one.shut_down),
        full: of_any(|one| &one.full),
        lossy: of_any(|one| &one.lossy),
        members: if links.len() > 1 { members.clone() } else { Vec::new() },
        ..Direction::default()
    }
}

/// Each cable of a book's uplinks, or each bundle that is configured among them. `None` unless there are several.
pub fn apart(Look { bundle, answer }: Look, topology: &Topology) -> Option<Vec<(Bundle, Explanation)>> {
    topology.fabric.led_out_by(&bundle.members[0])?;
    let mut parts: BTreeMap<&String, Vec<Link>> = BTreeMap::new();
    for link in &bundle.members {
        parts.entry(link.bundle.as_ref().unwrap_or(&link.name)).or_default().push(link.clone());
    }
    let part = |(name, members): (&String, Vec<Link>)| {
        let own = Explanation {
            link: name.clone(),
            kind: answer.kind,
            directions: answer.directions.iter().map(|direction| of_members(direction, &members)).collect(),
            circuits: members.iter().filter_map(|link| link.circuit.clone()).collect(),
            ..Explanation::default()
        };
        (Bundle { name: name.clone(), members }, own)
    };
    (parts.len() > 1).then(|| parts.into_iter().map(part).collect())
}
