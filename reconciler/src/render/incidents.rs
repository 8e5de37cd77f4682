//! `reconcile host`: its first lines, and the incidents that are on record.

use jiff::tz::TimeZone;
use ledger::diagnose::diagnosis::Diagnosis;
use ledger::diagnose::history::Incident;
use ledger::model::text::{count, duration, percent};
use terminal::diagnosis;

use super::{argument, labelled, stamp};
use crate::answers::hosts::HostAnswer;

const ROWS: usize = 20;

fn chain(incident: &Incident) -> String {
    let names: Vec<&str> = incident.chain.iter().map(|kind| kind.name()).collect();
    let mark = match incident {
        Incident { warning: true, .. } => " (at risk)",
        Incident { minor: true, .. } => " (minor)",
        _ => "",
    };
    names.join(" -> ") + mark
}

fn command(answer: &HostAnswer, incident: &Incident) -> String {
    let [start, end] = [incident.diagnose.start, incident.diagnose.end].map(|at| at.timestamp().as_second());
    format!("reconcile host {} {start}..{end}", argument(&answer.host))
}

fn told(incident: &Incident, zone: &TimeZone) -> String {
    format!("{}, {}: {}", stamp(incident.span.start, zone), chain(incident), incident.summary)
}

/// The first lines of a span for which the records have harm, and the samples were not read or show none.
fn from_records(answer: &HostAnswer, latest: &Incident, zone: &TimeZone) -> Vec<String> {
    let at_least = if answer.incidents_complete_from.is_some() { "At least " } else { "" };
    let how_many = count(answer.incident_count, "incident");
    let coverage = percent(answer.diagnosis.coverage.unwrap_or_default());
    let mut lines = vec![format!("{}  {at_least}{how_many} on record. Data for {coverage} of the span.", answer.host)];
    lines.push(format!("The latest: {}.", told(latest, zone)));
    let grave = answer.incidents.iter().find(|one| !one.warning && !one.minor).filter(|_| latest.minor);
    lines.extend(grave.map(|one| format!("Before that: {}.", told(one, zone))));
    lines.extend(warning(answer, zone));
    lines
}

fn warning(answer: &HostAnswer, zone: &TimeZone) -> Option<String> {
    let latest = answer.incidents.iter().find(|one| one.warning)?;
    Some(format!("Warning: {}, until {}: {}.", chain(latest), stamp(latest.span.end, zone), latest.summary))
}

/// The incident before a quiet span; and if that was slight, also the last that was not.
fn last(answer: &HostAnswer) -> impl Iterator<Item = &Incident> {
    let latest =
        answer.earlier_incidents.first().filter(|_| answer.incident_count == 0 && answer.diagnosis.causes.is_empty());
    let grave = answer.earlier_incidents.iter().find(|one| !one.minor).filter(|_| latest.is_some_and(|one| one.minor));
    latest.into_iter().chain(grave)
}

pub fn opening(answer: &HostAnswer, zone: &TimeZone) -> Vec<String> {
    let is_quiet = answer.diagnosis.causes.is_empty();
    let latest = answer.incidents.iter().find(|one| !one.warning);
    let mut lines = match latest {
        Some(latest) if answer.from_records || is_quiet => from_records(answer, latest, zone),
        _ if answer.from_records => {
            let bare = Diagnosis { warnings: Vec::new(), ..answer.diagnosis.clone() };
            diagnosis::opening(&answer.host, &bare, zone).into_iter().chain(warning(answer, zone)).collect()
        }
        _ => {
            let ended = warning(answer, zone).filter(|_| is_quiet && answer.diagnosis.warnings.is_empty());
            diagnosis::opening(&answer.host, &answer.diagnosis, zone).into_iter().chain(ended).collect()
        }
    };
    let end = answer.diagnosis.end.unwrap_or_default();
    let hints = last(answer).zip(["Its last incident was", "Before that, one was"]).map(|(incident, words)| {
        format!("{words} {} earlier: {}.", duration(end.since(incident.span.end)), told(incident, zone))
    });
    // Ahead of what was not checked, which can be long.
    lines.splice(1..1, hints);
    lines
}

fn entry(answer: &HostAnswer, incident: &Incident, zone: &TimeZone) -> String {
    let image = incident.facts.get("image").map(|image| format!(", on image {image}")).unwrap_or_default();
    let what = format!("{}, for {}{image}", chain(incident), duration(incident.span.duration()));
    labelled(&format!("  {}", stamp(incident.span.start, zone)), 23, &what)
        + &labelled("", 23, &incident.summary)
        + &labelled("", 23, &command(answer, incident))
}

/// Nothing if the chains above say as much.
pub fn list(answer: &HostAnswer, zone: &TimeZone) -> String {
    let Diagnosis { causes, warnings, .. } = &answer.diagnosis;
    let is_news = match causes.is_empty() {
        _ if answer.from_records => true,
        true => answer.incident_count > 0 || warnings.is_empty(),
        false => answer.incident_count > 1,
    };
    let mut text = String::new();
    if is_news && !answer.incidents.is_empty() {
        text += "INCIDENTS, the latest first\n";
        text.extend(answer.incidents.iter().take(ROWS).map(|incident| entry(answer, incident, zone)));
        let shown = answer.incidents.iter().take(ROWS).filter(|one| !one.warning).count();
        if answer.incident_count > shown {
            let more = count(answer.incident_count - shown, "earlier incident");
            text += &labelled("", 2, &format!("And {more}; ask for an earlier span."));
        }
        let unread = answer.incidents_complete_from.map(|from| stamp(from, zone));
        text.extend(unread.map(|from| labelled("", 2, &format!("The records before {from} were too many to read."))));
    }
    if last(answer).next().is_some() {
        text += "BEFORE THIS SPAN\n";
        text.extend(answer.earlier_incidents.iter().map(|incident| entry(answer, incident, zone)));
    }
    text
}
