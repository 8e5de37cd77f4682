//! Links that are down or flapping, bundles that have lost members, and switches that have lost their uplinks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::link_headlines::next_step;
use super::link_states::{State, all_down, harm, states};
use super::links::{Look, size_of_loss};
use super::paging::RECURRING;
use super::{Finding, FindingKind, Part, Severity, Sighting, Subject, Watch, failovers, silence};
use crate::answer::Direction;
use crate::model::intervals::Intervals;
use crate::model::text::{all_of, fit, some_of, verb};
use crate::model::time::{Span, Time};
use crate::samples::books::Books;
use crate::summary::attendance::Attendance;
use crate::topology::{Link, LinkKind};

struct Outages<'a> {
    watch: &'a Watch<'a>,
    /// By the link's name. Of hosts' links, only those of bundles with a member down.
    states: BTreeMap<&'a str, State<'a>>,
    blind: &'a [Sighting],
    attendance: &'a Attendance,
}

impl<'a> Outages<'a> {
    /// When it last failed, which may be before the look.
    fn failed_at(&self, state: &State) -> Option<Time> {
        let last = *state.failed.spans().last()?;
        let scope = format!("link:{}", state.link.name);
        let start = |one: &Finding| Some(one.memory.members.get(&scope)?.start_of(last, self.watch.pace.fresh));
        let subject = state.look.subject(self.watch, FindingKind::Down, None);
        Some(self.watch.about(&subject).filter_map(start).min().unwrap_or(last.start))
    }

    /// Whether links from `switch` to other sites went down together with this one, as when it dies.
    fn has_lost_others(&self, switch: &str, state: &State) -> bool {
        let others = self.watch.topology.links_of(switch).filter_map(|link| self.states.get(link.name.as_str()));
        let is_another =
            |one: &&State| one.look.answer.kind == LinkKind::Wan && one.look.bundle.name != state.look.bundle.name;
        let mut both = others.filter(is_another).filter_map(|other| self.failed_at(other).zip(self.failed_at(state)));
        both.any(|(a, b)| a.distance(b) <= self.watch.pace.fresh)
    }

    fn parts(&self, state: &State, times: &Intervals, subject: &Subject, usual: Severity) -> Vec<Part> {
        let watch = self.watch;
        let rules = watch.rules(subject);
        let mut all = Part::behind_switches(silence::of_member(watch.topology, state.look.bundle, state.link));
        // A cut between sites is the likelier cause of the far switch's silence, and not the other way round.
        if subject.kind == FindingKind::Down && state.look.answer.kind == LinkKind::Wan {
            all.yields_to.retain(|scope| self.has_lost_others(scope.trim_start_matches("switch:"), state));
        }
        let failed_at = self.failed_at(state);
        let part = |span: &Span| Part {
            // Its first evidence is the sample that ends its first window.
            span: Span::new((span.start + watch.pace.window).min(span.end - Duration::from_millis(1)), span.end),
            severity: rules.severity_or(subject.kind, usual),
            pause: rules.clear_after.max(rules.after),
            since: failed_at.filter(|_| state.failed.end() == Some(span.end)),
            is_joint: subject.kind == FindingKind::Down,
            ..all.clone()
        };
        state.failed.and(times).spans().iter().map(part).collect()
    }

    /// How often it has gone down, if that is flapping.
    fn flaps(&self, sighting: &Sighting) -> Option<usize> {
        let finding = self.watch.finding(sighting);
        let mut spells = finding.map(|finding| finding.spells.clone()).unwrap_or_default();
        spells.extend(sighting.parts.iter().map(|part| part.span));
        let flaps = spells.spans().len().saturating_sub(finding.map_or(0, |finding| finding.memory.holes));
        (flaps >= RECURRING).then_some(flaps)
    }

    /// The switches at its ends that fell silent as it went down, with all the scopes that naming them accounts for.
    fn silenced_with(&self, sighting: &Sighting) -> (Vec<&'a str>, BTreeSet<String>) {
        let watch = self.watch;
        let onset = watch.onset(sighting);
        let mut names = Vec::new();
        let mut scopes = BTreeSet::new();
        for blind in self.blind {
            let is_at_once = onset.zip(watch.onset(blind)).is_some_and(|(a, b)| a.distance(b) <= watch.pace.fresh);
            let switches = || blind.parts.iter().filter(|part| part.is_a("switch"));
            if is_at_once && switches().any(|switch| sighting.parts[0].scopes.iter().any(|own| own == switch.scope())) {
                names.extend(switches().map(Part::name));
                scopes.extend(switches().map(|switch| switch.scope().to_owned()));
                scopes.extend(blind.subject.site.as_ref().map(|site| format!("site:{site}")));
            }
        }
        (names, scopes)
    }

    fn down(&self, look: Look, overloaded: Option<&Link>, sighting: Sighting) -> Sighting {
        let name = fit(&look.bundle.name, 64);
        let flaps = self.flaps(&sighting);
        let is_wan = look.answer.kind == LinkKind::Wan;
        let (silent, mut mentions) = if is_wan { self.silenced_with(&sighting) } else { Default::default() };
        let what = match &look.bundle.members[..] {
            [only] => format!("{} to {}", fit(&only.ends[0].to_string(), 40), fit(&only.ends[1].to_string(), 40)),
            members => all_of(members.len(), "member"),
        };
        let state = if flaps.is_some() { "FLAPPING, DOWN" } else { "DOWN" };
        let times = flaps.map(|flaps| format!(", {flaps} times")).unwrap_or_default();
        let silent = if silent.is_empty() { String::new() } else { format!(", and {} silent", some_of(silent)) };
        let step = next_step(look.answer.kind, look.answer.circuits.first());
        let harm = overloaded.map(|other| format!(", and {} is dropping", fit(&other.name, 40))).unwrap_or_default();
        mentions.extend(overloaded.map(|other| format!("link:{}", other.name)));
        let is_missing =
            |link: &&Link| link.switch_ports().any(|port| self.attendance.missing_ports.contains_key(port));
        let missing: Vec<&Link> = look.bundle.members.iter().filter(is_missing).collect();
        mentions.extend(missing.iter().map(|link| format!("link:{}", link.name)));
        let step = if missing.is_empty() { step } else { "a port of it is gone; check the line card".into() };
        let moved = failovers::words(look.answer).map(|words| words + "; ").unwrap_or_default();
        mentions.extend(failovers::mentions(look.answer, self.states.values().map(|state| state.look.answer)));
        let rest = if moved.is_empty() { format!("{what}; {step}") } else { format!("{moved}{step}; {what}") };
        let headline = [format!("{name} {state} "), format!("{times}{silent}{harm}: {rest}")];
        // The last seconds of a failover, as it leaves the look, say less of it than its finding already does.
        let is_over =
            sighting.parts.iter().all(|part| self.watch.now.since(part.span.end) > self.watch.pace.window * 3);
        let is_known =
            is_over && self.watch.finding(&sighting).is_some_and(|one| one.summary.contains(failovers::MOVED));
        Sighting { headline: (!is_known).then_some(headline), mentions, ..sighting }
    }

    fn degraded(&self, look: Look, sighting: Sighting) -> Sighting {
        let leading: BTreeSet<&str> = self.watch.leading(&sighting).into_iter().map(Part::name).collect();
        let state = self.flaps(&sighting).map_or("down".into(), |flaps| format!("flapping, {flaps} times"));
        let harm = if harm(look, self.watch).is_some() { "; the rest is dropping" } else { "" };
        let own = look.bundle.members.iter().find(|link| leading.contains(link.name.as_str()));
        let step = next_step(look.answer.kind, own.and_then(|link| link.circuit.as_ref()));
        let names = some_of(leading.iter().map(|name| fit(name, 40)));
        let is_down = |link: &&Link| {
            let last = self.states.get(link.name.as_str()).and_then(|state| state.down.end());
            last.is_some_and(|last| self.watch.now.since(last) <= self.watch.pace.fresh)
        };
        let down = look.bundle.members.iter().filter(is_down).count();
        let all = look.bundle.members.len();
        let after = if down > leading.len() {
            format!(": {down} of {all} members down, now also {names}{harm}; {step}")
        } else {
            format!(": {} {names} of {all} {state}{harm}; {step}", verb(leading.len(), "member", "members"))
        };
        Sighting { headline: Some([format!("{} DEGRADED ", fit(&look.bundle.name, 64)), after]), ..sighting }
    }

    fn uplinks(&self, switch: &'a str) -> Vec<&State<'a>> {
        self.watch.topology.uplinks(switch).into_iter().filter_map(|link| self.states.get(link.name.as_str())).collect()
    }

    /// Another of the uplinks that it is among, if that is dropping, and what share.
    fn overloaded(&self, state: &State<'a>) -> Option<(&'a Link, f64)> {
        let groups = state.link.switch_ports().map(|port| self.uplinks(&port.device));
        let own = groups.filter(|group| group.iter().any(|one| one.link.name == state.link.name));
        let smallest = own.min_by_key(|group| (group.len() == 1, group.len())).unwrap_or_default();
        let mut others = smallest.iter().filter(|one| one.look.bundle.name != state.look.bundle.name);
        others.find_map(|one| Some((one.link, harm(one.look, self.watch)?)))
    }

    /// The switches that had no uplink for a time, each with those links. A link is in one group at most.
    fn cut_off(&self) -> Vec<(&'a str, Vec<&State<'a>>)> {
        let topology = self.watch.topology;
        let failed =
            self.states.values().filter(|one| one.look.answer.kind == LinkKind::Other && !one.failed.is_empty());
        let switches: BTreeSet<&str> =
            failed.flat_map(|one| one.link.switch_ports()).map(|port| &*port.device).collect();
        let mut groups: Vec<_> = switches.into_iter().map(|switch| (switch, self.uplinks(switch))).collect();
        groups.retain(|(switch, group)| {
            // With one link and nothing behind it, it is more likely a spine of which the rest is not configured.
            let far_links =
                |one: &&State| one.link.switch_ports().all(|port| topology.links_of(&port.device).count() == 1);
            let matters = topology.links_of(switch).count() > 1 || group.iter().all(far_links);
            matters && !all_down(group.iter().copied()).is_empty()
        });
        groups.sort_by_key(|(_, group)| std::cmp::Reverse(group.len()));
        let mut taken = BTreeSet::new();
        groups.retain(|(_, group)| group.iter().filter(|one| taken.insert(&one.link.name)).count() > 0);
        groups
    }

    fn of_switch(&self, switch: &str, group: &[&State]) -> Vec<Sighting> {
        let subject =
            Subject { switch: Some(switch.into()), ..group[0].look.subject(self.watch, FindingKind::Down, None) };
        let times = all_down(group.iter().copied());
        let parts = group.iter().flat_map(|state| self.parts(state, &times, &subject, Severity::Critical));
        let names = some_of(group.iter().map(|state| fit(&state.link.name, 40)));
        let sort = if self.watch.topology.has_hosts(switch) { "uplink" } else { "fabric link" };
        let lost = if group.len() == 1 { format!("its only {sort}") } else { all_of(group.len(), sort) };
        let with_words = |sighting: Sighting| {
            let state = if self.flaps(&sighting).is_some() { "FLAPPING, DOWN" } else { "DOWN" };
            let headline = [format!("{names} {state} "), format!(": {} has lost {lost}", fit(switch, 32))];
            Sighting { headline: Some(headline), ..sighting }
        };
        self.watch.divide(&subject, parts.collect()).into_iter().map(with_words).collect()
    }

    /// `told` are the times for which a switch's own finding speaks of it.
    fn of_bundle(&self, look: Look, told: &Intervals) -> Vec<Sighting> {
        let watch = self.watch;
        let members = look.bundle.members.iter().filter_map(|link| self.states.get(link.name.as_str()));
        let members: Vec<&State> = members.collect();
        let whole = all_down(members.iter().copied());
        let kind = look.answer.kind;
        let overloaded = members.iter().filter(|_| kind == LinkKind::Other).find_map(|state| self.overloaded(state));
        let is_missed = overloaded.is_some();
        let is_a_group = kind == LinkKind::Other && members.len() > 1;
        let usual = if kind == LinkKind::Wan || is_a_group || is_missed { Severity::Critical } else { Severity::Info };
        let subject = look.subject(watch, FindingKind::Down, None);
        let times = whole.without(&told.widen(watch.pace.window));
        let size = overloaded.map_or(0.0, |(_, share)| size_of_loss(share));
        let parts = members.iter().flat_map(|state| self.parts(state, &times, &subject, usual));
        let all = watch.divide(&subject, parts.map(|part| Part { size, ..part }).collect());
        let mut all: Vec<_> =
            all.into_iter().map(|one| self.down(look, overloaded.map(|(link, _)| link), one)).collect();
        if members.len() > 1 {
            let usual = match kind {
                LinkKind::Wan => Severity::Warning,
                _ if harm(look, watch).is_some() => Severity::Critical,
                _ => Severity::Info,
            };
            let subject = look.subject(watch, FindingKind::Degraded, None);
            let times = Intervals::from_iter([Span::ALWAYS]).without(&whole.widen(watch.pace.window * 2));
            let parts = members.iter().flat_map(|state| self.parts(state, &times, &subject, usual));
            all.extend(watch.divide(&subject, parts.collect()).into_iter().map(|one| self.degraded(look, one)));
        }
        all
    }
}

/// With the keys of the links for which a switch's finding speaks just now, so that theirs neither end nor begin anew.
/// Only the roster of `books` is read. `blind` are this look's sightings of silent sources.
pub fn sightings(
    books: &Books,
    attendance: &Attendance,
    looks: &[Look],
    blind: &[Sighting],
    watch: &Watch,
) -> (Vec<Sighting>, Vec<String>) {
    let is_troubled = |look: &&Look| {
        let has_down = |way: &Direction| !way.down.is_empty() || way.members.iter().any(|one| !one.down.is_empty());
        look.answer.directions.first().is_some_and(has_down)
    };
    let troubled: Vec<Look> = looks.iter().filter(is_troubled).copied().collect();
    if troubled.is_empty() {
        return Default::default();
    }
    let of_note = looks.iter().filter(|look| look.answer.kind != LinkKind::Host || is_troubled(look));
    let mut all: Vec<State> = of_note.flat_map(|&look| states(look, attendance, watch)).collect();
    // A host's link has failed only if it is still down while the host reports, by another.
    for state in &mut all {
        if let Some(port) = state.link.host() {
            let heard = books.roster.get(&port.device).map(|known| known.reported.end).unwrap_or_default();
            let latest = state.look.answer.directions[0].end;
            let is_alive = |span: &&Span| heard >= span.start + watch.pace.fresh && span.end >= latest;
            let silent = attendance.silent_agents.get(&port.device).map(|times| times.widen(watch.pace.fresh));
            let failed = state.failed.without(&silent.unwrap_or_default());
            state.failed = failed.spans().iter().filter(is_alive).copied().collect();
        }
    }
    let outages =
        Outages { watch, states: all.into_iter().map(|state| (&*state.link.name, state)).collect(), blind, attendance };
    let mut told: BTreeMap<&str, Intervals> = BTreeMap::new();
    let mut sightings = Vec::new();
    for (switch, group) in outages.cut_off() {
        let times = all_down(group.iter().copied());
        group.iter().for_each(|state| told.entry(&state.look.bundle.name).or_default().merge(&times));
        sightings.extend(outages.of_switch(switch, &group));
    }
    let mut unseen = Vec::new();
    for look in troubled {
        let told = told.remove(&*look.bundle.name).unwrap_or_default();
        let is_told = told.end().is_some_and(|end| watch.now.since(end) <= watch.pace.fresh);
        unseen.extend(is_told.then(|| look.subject(watch, FindingKind::Down, None).key()));
        sightings.extend(outages.of_bundle(look, &told));
    }
    (sightings, unseen)
}
