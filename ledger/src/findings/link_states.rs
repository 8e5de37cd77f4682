//! When each cable or circuit was down in a look, and how much of that nobody asked for.

use std::collections::{BTreeMap, BTreeSet};

use super::link_headlines::dropped_share;
use super::links::{HARMFUL, Look};
use super::{Finding, FindingKind, Watch};
use crate::answer::Direction;
use crate::model::intervals::Intervals;
use crate::model::time::Span;
use crate::summary::attendance::Attendance;
use crate::topology::Link;

/// One cable or circuit, in the look that it is a member of.
pub struct State<'a> {
    pub look: Look<'a>,
    pub link: &'a Link,
    pub down: Intervals,
    /// The part of that which nobody asked for.
    pub failed: Intervals,
}

/// The times when one end could not say that it was shut down, of each spell that was not seen to begin as a failure.
fn maybe_shut_down(
    link: &Link,
    [down, shut_down]: [&Intervals; 2],
    attendance: &Attendance,
    watch: &Watch,
) -> Intervals {
    let is_an_outage = |one: &Finding| matches!(one.subject.kind, FindingKind::Down | FindingKind::Degraded);
    let has_failed = |one: &Finding| one.state.is_live() && is_an_outage(one) && one.links.contains(&link.name);
    let ends = link.switch_ports().filter_map(|port| attendance.silent_switches.get(&port.device));
    let silent: Intervals = ends.flat_map(Intervals::spans).copied().collect();
    if silent.is_empty() || watch.findings.iter().any(has_failed) {
        return Intervals::default();
    }
    let earliest = watch.now - watch.pace.look + watch.pace.window * 2;
    let is_old = |span: &&Span| span.start <= earliest || shut_down.overlaps(**span);
    down.spans().iter().filter(is_old).copied().collect::<Intervals>().and(&silent.widen(watch.pace.fresh))
}

pub fn states<'a>(look: Look<'a>, attendance: &Attendance, watch: &Watch) -> Vec<State<'a>> {
    let Some(direction) = look.answer.directions.first() else { return Vec::new() };
    let state = |link: &'a Link| {
        let member = direction.members.iter().find(|member| member.link == link.name);
        let [down, shut_down] = match member {
            Some(member) => [&member.down, &member.shut_down],
            None => [&direction.down, &direction.shut_down],
        }
        .map(|spans| spans.iter().copied().collect::<Intervals>());
        let mut failed = down.without(&shut_down);
        if !failed.is_empty() {
            failed = failed.without(&maybe_shut_down(link, [&down, &shut_down], attendance, watch));
        }
        State { look, link, down, failed }
    };
    look.bundle.members.iter().map(state).collect()
}

pub fn all_down<'a>(states: impl Iterator<Item = &'a State<'a>>) -> Intervals {
    states.map(|state| state.down.clone()).reduce(|a, b| a.and(&b)).unwrap_or_default()
}

/// The share that it is dropping, if that is enough to harm those who use it.
pub fn harm(look: Look, watch: &Watch) -> Option<f64> {
    let is_hurting = |way: &&Direction| {
        let is_current = way.lossy.last().is_some_and(|span| watch.now.since(span.end) <= watch.pace.fresh);
        is_current && (dropped_share(way) >= HARMFUL || !way.full.is_empty())
    };
    look.answer.directions.iter().filter(is_hurting).map(dropped_share).reduce(f64::max)
}

/// The hosts whose links are all down at the end of the look, and the switches whose links to other switches are.
pub fn devices_cut_off<'a>(looks: &[Look<'a>], watch: &Watch) -> BTreeSet<&'a str> {
    let mut is_off: BTreeMap<&str, bool> = BTreeMap::new();
    for look in looks {
        let Some(way) = look.answer.directions.first() else { continue };
        for link in &look.bundle.members {
            let down = way.members.iter().find(|one| one.link == link.name).map_or(&way.down, |one| &one.down);
            let is_down = down.last().is_some_and(|span| watch.now.since(span.end) <= watch.pace.fresh);
            for port in link.host().into_iter().chain(link.switch_ports().filter(|_| link.host().is_none())) {
                *is_off.entry(&port.device).or_insert(true) &= is_down;
            }
        }
    }
    is_off.into_iter().filter(|(_, is_off)| *is_off).map(|(device, _)| device).collect()
}
