//! Silent switches and agents, by site.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::watch::AGENTS_RETURN;
use super::{FindingKind, Part, Severity, Sighting, Subject, Watch, silence};
use crate::model::intervals::Intervals;
use crate::model::text::{count, fit, some_of};
use crate::model::time::Span;
use crate::samples::books::Books;
use crate::summary::attendance::Attendance;

/// An agent that fell silent longer ago than this is more likely gone than broken, and adds to no page.
const GONE: Duration = Duration::from_secs(3600);

struct SilentAgent {
    part: Part,
    is_lately: bool,
    /// Its links are down, as when it is switched off.
    is_cut_off: bool,
}

#[derive(Default)]
struct Site {
    switches: Vec<Part>,
    silent: Vec<SilentAgent>,
    reporting: usize,
}

fn subject(site: Option<String>) -> Subject {
    Subject { kind: FindingKind::Blind, site, ..Subject::default() }
}

impl Site {
    fn parts(self, subject: &Subject, watch: &Watch) -> Vec<Part> {
        let Self { mut switches, mut silent, reporting } = self;
        let grave = watch.rules(subject).severity_or(FindingKind::Blind, Severity::Critical);
        switches.iter_mut().for_each(|part| part.severity = grave);
        for SilentAgent { part, .. } in &mut silent {
            part.follows = part.scopes.iter().find(|scope| switches.iter().any(|one| one.scope() == *scope)).cloned();
        }
        let is_silenced =
            |part: &Part| watch.silences.iter().any(|one| one.mutes(&part.scopes) && one.span().contains(watch.now));
        let lost =
            || silent.iter().filter(|one| one.is_lately && one.part.follows.is_none() && !is_silenced(&one.part));
        // Hosts come and go one by one. A tenth of a site at once, or all of it, is Reconcile's own trouble.
        let is_all = reporting == 0 && lost().any(|one| !one.is_cut_off);
        let is_many = is_all || lost().count() >= 3.max((lost().count() + reporting).div_ceil(10));
        let agent = |SilentAgent { part, is_lately, .. }| {
            let is_grave = is_many && is_lately && part.follows.is_none();
            Part { severity: if is_grave { grave } else { Severity::Info }, ..part }
        };
        switches.into_iter().chain(silent.into_iter().map(agent)).collect()
    }
}

/// The sightings of several sites make one headline, with the first's site first.
fn headline(together: &[&Sighting], cut_off: &BTreeSet<&str>, watch: &Watch) -> [String; 2] {
    let mut switches = Vec::new();
    let mut agents = Vec::new();
    let mut is_grave = false;
    for sighting in together {
        let leading = watch.leading(sighting);
        is_grave |= leading.iter().any(|part| part.is_a("switch") || part.severity > Severity::Info);
        switches.extend(leading.iter().filter(|part| part.is_a("switch")).map(|part| part.name()));
        let is_behind = |part: &&Part| leading.iter().any(|own| part.follows.as_deref() == Some(own.scope()));
        let behind = sighting.parts.iter().filter(|part| part.follows.is_some()).filter(is_behind);
        let own = leading.iter().copied().filter(|part| part.is_a("host")).chain(behind);
        agents.extend(own.map(Part::name).collect::<BTreeSet<_>>());
    }
    let of_switches = match &switches[..] {
        [] => None,
        [only] => Some(format!("switch {}", fit(only, 40))),
        several => Some(format!("switches {}", some_of(several.iter().map(|name| fit(name, 40))))),
    };
    let of_agents = match &agents[..] {
        [] => None,
        [only] => Some(format!("the agent on {}", fit(only, 32))),
        several => Some(count(several.len(), "agent")),
    };
    let who = [of_switches, of_agents].into_iter().flatten().collect::<Vec<_>>().join(" and ");
    let sites: Vec<String> = together.iter().filter_map(|one| Some(fit(one.subject.site.as_ref()?, 16))).collect();
    let place = if sites.is_empty() { String::new() } else { format!(" in {}", some_of(sites)) };
    let state = if is_grave { "is BLIND" } else { "has a blind spot" };
    let dead: Vec<_> = switches.iter().filter(|name| cut_off.contains(**name)).map(|name| fit(name, 40)).collect();
    let dead = if dead.is_empty() { String::new() } else { format!("; the links to {} are DOWN", some_of(dead)) };
    [format!("Reconcile {state}{place} for "), format!(": {who} silent{dead}")]
}

/// Sites that go blind together likely have one cause, so whichever pages first names them all.
fn with_words(all: &[Sighting], cut_off: &BTreeSet<&str>, watch: &Watch) -> Vec<Sighting> {
    let onsets: Vec<_> = all.iter().map(|sighting| watch.onset(sighting)).collect();
    let told = |sighting: &Sighting| watch.finding(sighting).filter(|one| one.memory.told_at.is_some());
    let worded = |(place, own): (usize, &Sighting)| {
        let is_with_it = |(other, sighting): &(usize, &Sighting)| {
            let Some(site) = sighting.subject.site.as_ref().filter(|_| sighting.subject.site != own.subject.site)
            else {
                return false;
            };
            let is_in_its_page = |one: &super::Finding| one.memory.stands_for.contains(&format!("site:{site}"));
            told(own).map_or(told(sighting).is_none(), is_in_its_page)
                && onsets[place].zip(onsets[*other]).is_some_and(|(a, b)| a.distance(b) <= watch.pace.fresh)
        };
        let others: Vec<&Sighting> = all.iter().enumerate().filter(is_with_it).map(|(_, other)| other).collect();
        let switches = others.iter().flat_map(|other| watch.leading(other)).filter(|part| part.is_a("switch"));
        let sites = others.iter().filter_map(|other| Some(format!("site:{}", other.subject.site.as_ref()?)));
        let mentions = switches.map(|part| part.scope().to_owned()).chain(sites).collect();
        Sighting { headline: Some(headline(&[&[own], &others[..]].concat(), cut_off, watch)), mentions, ..own.clone() }
    };
    all.iter().enumerate().map(worded).collect()
}

/// `cut_off` are the hosts and switches whose links are all down.
pub fn sightings(books: &Books, attendance: &Attendance, cut_off: &BTreeSet<&str>, watch: &Watch) -> Vec<Sighting> {
    let horizon = books.timing.horizon(books.now).min(attendance.span.end);
    let span = Span::new(watch.pace.span(books).start, horizon);
    let shortest = watch.pace.window * 3 + books.timing.clock_error;
    // Nothing can report to a server that is not running, and it takes `to_return` to find one that is back.
    let hole = |silent: Option<&Intervals>, to_return: Duration| {
        let hole = silent?.without(watch.downtime).spans().last()?.overlap(span)?;
        let is_returning = |down: &Span| down.end <= horizon && horizon < down.end + to_return + shortest;
        let is_awaited = watch.downtime.spans().iter().any(is_returning);
        (hole.end >= horizon && hole.duration() >= shortest && !is_awaited).then_some(hole)
    };
    let mut sites: BTreeMap<Option<String>, Site> = BTreeMap::new();
    for (name, switch) in &books.topology.switches {
        let scopes = vec![format!("switch:{name}"), format!("site:{}", switch.site)];
        let hole = hole(attendance.silent_switches.get(name), Duration::ZERO);
        let site = sites.entry(Some(switch.site.clone())).or_default();
        site.switches.extend(hole.map(|span| Part { scopes, span, ..Part::default() }));
    }
    for (host, known) in &books.roster {
        let scopes = silence::of_host(books, host);
        let place = silence::named(&scopes, "site").next().map(String::from);
        let Some(hole) = hole(attendance.silent_agents.get(host), AGENTS_RETURN) else {
            sites.entry(place).or_default().reporting += usize::from(known.reported.overlap(span).is_some());
            continue;
        };
        let holds_it = |one: &&super::Finding| one.state.is_live() && one.hosts.contains(host);
        let paged_at = watch.about(&subject(place.clone())).filter(holds_it).find_map(|one| one.paged_at);
        sites.entry(place).or_default().silent.push(SilentAgent {
            part: Part { scopes, span: hole, ..Part::default() },
            is_lately: known.reported.end + GONE >= paged_at.unwrap_or(watch.now),
            is_cut_off: cut_off.contains(host.as_str()),
        });
    }
    let mut all = Vec::new();
    for (place, site) in sites {
        let subject = subject(place);
        all.extend(watch.divide(&subject, site.parts(&subject, watch)));
    }
    with_words(&all, cut_off, watch)
}
