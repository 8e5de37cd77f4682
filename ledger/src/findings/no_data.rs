//! Silent switches and agents: one finding for each site.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{FindingKind, Part, Severity, Sighting, Subject, Watch, silence};
use crate::model::intervals::Intervals;
use crate::model::text::{count, fit};
use crate::model::time::Span;
use crate::samples::books::Books;
use crate::summary::attendance::Attendance;

/// An agent that fell silent longer ago than this is more likely gone than broken, and adds to no page.
const GONE: Duration = Duration::from_secs(3600);

#[derive(Default)]
struct Site {
    switches: Vec<Part>,
    /// Each with whether it fell silent lately.
    silent: Vec<(Part, bool)>,
    reporting: usize,
}

fn name(part: &Part) -> String {
    fit(part.scopes[0].split_once(':').unwrap_or_default().1, 32)
}

pub fn sightings(books: &Books, attendance: &Attendance, watch: &Watch) -> Vec<Sighting> {
    let horizon = books.timing.horizon(books.now).min(attendance.span.end);
    let span = Span::new(watch.pace.span(books).start, horizon);
    let holes = |silent: Option<&Intervals>| silent.map(|silent| silent.clipped(span)).unwrap_or_default().into_iter();
    let still =
        |hole: &Span| hole.end >= horizon && hole.duration() >= watch.pace.window * 3 + books.timing.clock_error;
    let subject =
        |site: &Option<String>| Subject { kind: FindingKind::Blind, site: site.clone(), ..Subject::default() };
    let has_just_started =
        (watch.started..watch.started + watch.pace.window * 3 + books.timing.clock_error).contains(&watch.now);
    let mut sites: BTreeMap<Option<String>, Site> = BTreeMap::new();
    for (name, switch) in &books.topology.switches {
        let scopes = vec![format!("switch:{name}"), format!("site:{}", switch.site)];
        // A server that has just started gives a switch that it has not heard at all the time to be heard.
        let is_awaited = |hole: &Span| {
            has_just_started
                && hole.start <= span.start.max(attendance.span.start)
                && watch.live(&subject(&Some(switch.site.clone()))).is_none()
        };
        let hole = holes(attendance.silent_switches.get(name)).find(|hole| still(hole) && !is_awaited(hole));
        sites.entry(Some(switch.site.clone())).or_default().switches.extend(hole.map(|span| Part {
            scopes,
            span,
            ..Part::default()
        }));
    }
    for (host, known) in &books.roster {
        let scopes = silence::of_host(books, host);
        let hole = holes(attendance.silent_agents.get(host)).find(still);
        let place = silence::named(&scopes, "site").next().map(String::from);
        let paged_at = hole.and_then(|_| watch.live(&subject(&place))?.paged_at);
        let site = sites.entry(place).or_default();
        match hole {
            Some(span) => site.silent.push((
                Part { scopes, span, ..Part::default() },
                known.reported.end + GONE >= paged_at.unwrap_or(watch.now),
            )),
            None => site.reporting += usize::from(known.reported.overlap(span).is_some()),
        }
    }
    let sighting = |(place, Site { mut switches, mut silent, reporting }): (Option<String>, Site)| {
        let (subject, dead): (_, BTreeSet<String>) =
            (subject(&place), switches.iter().map(|part| part.scopes[0].clone()).collect());
        let grave = watch.rules(&subject).severity(FindingKind::Blind, false);
        let is_explained = |part: &Part| {
            part.scopes.iter().any(|scope| dead.contains(scope))
                || watch
                    .silences
                    .iter()
                    .any(|silence| silence.mutes(&part.scopes) && silence.span().contains(watch.now))
        };
        let lost = silent.iter().filter(|(part, lately)| *lately && !is_explained(part)).count();
        // Hosts come and go one by one. A tenth of a site at once, or all of it, is Reconcile's own trouble.
        let is_many = lost > 0 && (reporting == 0 || lost >= 3.max((lost + reporting).div_ceil(10)));
        switches.iter_mut().for_each(|part| part.severity = grave);
        silent
            .iter_mut()
            .for_each(|(part, lately)| part.severity = if is_many && *lately { grave } else { Severity::Info });
        let agents: Vec<Part> = silent.into_iter().map(|(part, _)| part).collect();
        let of_switches = match &switches[..] {
            [] => None,
            [only] => Some(format!("switch {}", name(only))),
            several => Some(format!("{} switches", several.len())),
        };
        let of_agents = agents.first().map(|first| {
            if agents.len() == 1 { format!("the agent on {}", name(first)) } else { count(agents.len(), "agent") }
        });
        let who = [of_switches, of_agents].into_iter().flatten().reduce(|a, b| format!("{a} and {b}"))?;
        let state = if switches.is_empty() && !is_many { "has a blind spot" } else { "is BLIND" };
        let place = place.map(|site| format!(" in {site}")).unwrap_or_default();
        let headline = Some([format!("Reconcile {state}{place} for "), format!(": {who} silent")]);
        Some(Sighting { subject, parts: [switches, agents].concat(), headline, ..Sighting::default() })
    };
    sites.into_iter().filter_map(sighting).collect()
}
