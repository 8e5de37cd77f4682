//! The findings of a report, in words.

use ledger::daily_report::{Exception, Trend};
use ledger::findings::State;
use ledger::model::text::{count, number};
use ledger::model::time::SLOT;

use super::{Shown, length};

/// The most under one heading.
const LISTED: usize = 100;

pub struct List<'a> {
    pub title: &'static str,
    pub listed: Vec<&'a Exception>,
    /// What stands in for those that are not listed.
    pub rest: Option<String>,
}

fn list<'a>(title: &'static str, mut listed: Vec<&'a Exception>) -> List<'a> {
    let more = listed.len().saturating_sub(LISTED);
    listed.truncate(LISTED);
    List { title, listed, rest: (more > 0).then(|| format!("And {} more, in the JSON.", number(more as u64))) }
}

/// Its severity while it is open.
pub fn tag(one: &Exception) -> &'static str {
    if one.is_open() { one.severity.name() } else { "resolved" }
}

impl<'a> Shown<'a> {
    /// Those that have any.
    pub(super) fn exception_lists(&self) -> Vec<List<'a>> {
        let (before, within) = self.report.resolved().partition(|one| one.episodes == 0);
        let lists = [
            list("To act on", self.report.to_act_on().collect()),
            list("Resolved", within),
            list("Resolved, and last seen before this span", before),
        ];
        lists.into_iter().filter(|list| !list.listed.is_empty()).collect()
    }

    fn trend(&self, one: &Exception) -> Option<String> {
        match (one.trend, one.day(self.end())) {
            (Trend::New, _) => Some("new".into()),
            (Trend::Worse, _) => Some("worse".into()),
            (Trend::Ongoing, _) if one.since >= self.report.start => Some("again".into()),
            (Trend::Ongoing, day @ 2..) => Some(format!("day {day}")),
            (Trend::Ongoing | Trend::Cleared, _) => None,
        }
    }

    /// "F-12, new: began 2026-12-15 02:51, still open".
    pub(super) fn standing(&self, one: &Exception) -> String {
        let severity = (!one.is_open()).then(|| one.severity.name().to_owned());
        let labels: Vec<String> =
            [Some(one.finding.clone()), severity, self.trend(one)].into_iter().flatten().collect();
        let quiet_since = one.last_seen.filter(|&last| self.report.made_at.since(last) > SLOT);
        let last_seen = quiet_since.map(|last| format!(", last seen {}", self.minute(last))).unwrap_or_default();
        let state = match (one.state, one.resolved_at) {
            (Some(State::Open), _) => format!("{last_seen}, still open"),
            (Some(State::Acknowledged), _) => format!("{last_seen}, acknowledged and still open"),
            (_, Some(at)) => format!(", resolved {}", self.minute(at)),
            (_, None) => String::new(),
        };
        format!("{}: began {}{state}.", labels.join(", "), self.minute(one.since))
    }

    /// How long it held in the span, and against the time before if that tells anything.
    pub(super) fn extent(&self, one: &Exception) -> String {
        let earlier = format!("in the {} before", length(self.report.end.since(self.report.start).as_secs_f64()));
        let size = |seconds: f64, hosts: usize| match hosts {
            0 | 1 => length(seconds),
            _ => format!("{} on {}", length(seconds), count(hosts, "host")),
        };
        let before = format!("{} {earlier}", size(one.seconds_before, one.hosts_before));
        if one.episodes == 0 {
            let when = if one.seconds_before > 0.0 { before } else { "its figures are of another time".into() };
            return format!("Not seen in this span; {when}.");
        }
        let episodes = if one.episodes > 1 { format!(", in {} episodes", one.episodes) } else { String::new() };
        let is_a_repeat = one.seconds_before > 0.0 && (one.trend == Trend::Worse || one.since >= self.report.start);
        let against = if is_a_repeat { format!("; {before}") } else { String::new() };
        let later = one.last_seen.filter(|last| last.since(self.report.end) > SLOT);
        let later = later.map(|_| " It went on afterwards, and its other figures are the latest.").unwrap_or_default();
        let in_all = if one.hosts > 1 { " in all" } else { "" };
        format!("In this span: {}{in_all}{episodes}{against}.{later}", size(one.seconds, one.hosts))
    }
}
