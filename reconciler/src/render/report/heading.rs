//! What a report is called, and what it is of.

use std::time::Duration;

use jiff::Zoned;
use jiff::tz::TimeZone;
use ledger::model::text::{percent, printable};
use ledger::model::time::{Span, Time};
use terminal::layout::span;

use super::{Format, Shown, own_zone};

pub const NO_DATA: &str = "No switch or agent has data for this span, so it is not known whether anything went wrong.";

fn local(at: Time, zone: &TimeZone) -> Zoned {
    at.timestamp().to_zoned(zone.clone())
}

impl Shown<'_> {
    fn is_of_dates(&self) -> bool {
        self.report.date.is_some() || self.report.whole_days
    }

    /// The first and the last. A report that was asked for by its dates has those, wherever it is read.
    fn days(&self) -> [jiff::civil::Date; 2] {
        let report = self.report;
        if let Some(date) = report.date.as_ref().and_then(|date| date.parse().ok()) {
            return [date; 2];
        }
        let zone = if self.is_of_dates() { own_zone(report) } else { self.zone.clone() };
        [report.start, report.end - Duration::from_nanos(1)].map(|at| local(at, &zone).date())
    }

    /// "Reconcile Tue 15 Dec".
    pub(super) fn name(&self) -> String {
        let [first, last] = self.days();
        let form = if first.year() == last.year() { "%a %-d %b" } else { "%a %-d %b %Y" };
        let until = if first == last { String::new() } else { format!(" to {}", last.strftime(form)) };
        format!("Reconcile {}{until}{}", first.strftime(form), if self.report.simulated { " (simulated)" } else { "" })
    }

    /// "Reconcile Tue 15 Dec: 3 to act on (1 critical); ny-chi full 47 min; 93% of WAN bytes named".
    pub fn subject(&self) -> String {
        printable(&format!("{}: {}", self.name(), self.report.summary))
    }

    /// Another span, or another revision, has another.
    pub fn file_name(&self, format: Format) -> String {
        let report = self.report;
        let time = match self.days() {
            _ if !self.is_of_dates() => {
                let [start, end] = [report.start, report.end].map(|at| local(at, &self.zone));
                format!("{}-to-{}", start.strftime("%FT%H%M%S"), end.strftime("%FT%H%M%S-%Z"))
            }
            [first, last] if first == last => first.to_string(),
            [first, last] => format!("{first}-to-{last}"),
        };
        let edition = match report.revision {
            Some(number @ 2..) => format!("-revision-{number}"),
            _ if self.is_of_dates() && report.made_at < report.end => "-so-far".into(),
            _ => String::new(),
        };
        format!("reconcile-{time}{edition}.{}", format.ending())
    }

    /// The span, the edition and how much of the data there is.
    pub(super) fn standfirst(&self) -> String {
        let report = self.report;
        let whole = span(Span::new(report.start, report.end), &self.zone);
        let is_elsewhere = local(report.start, &self.zone).offset() != local(report.start, &own_zone(report)).offset();
        let days = if self.is_of_dates() && is_elsewhere {
            format!(" Days begin at midnight in {}.", report.zone)
        } else {
            String::new()
        };
        let made = super::super::stamp(report.made_at, &self.zone);
        let edition = match report.revision {
            Some(number) => format!("Revision {number}, made {made}"),
            None => format!("Made on request, {made}"),
        };
        let so_far = if report.made_at < report.end { " so far" } else { "" };
        format!("{whole}.{days} {edition}. Data {} complete{so_far}.", percent(report.completeness))
    }
}
