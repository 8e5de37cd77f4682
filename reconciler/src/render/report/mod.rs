//! A report as text, HTML and CSV.

mod exceptions;
mod heading;
mod html;
mod links;
mod notes;
mod plain;
pub mod sheet;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::tz::TimeZone;
use ledger::daily_report::Report;
use ledger::model::text;
use ledger::model::time::Time;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Html,
    Csv,
}

impl Format {
    pub fn ending(self) -> &'static str {
        ["txt", "html", "csv"][self as usize]
    }

    pub fn media_type(self) -> &'static str {
        ["text/plain; charset=utf-8", "text/html; charset=utf-8", "text/csv; charset=utf-8"][self as usize]
    }
}

/// A report for a reader in some zone.
pub struct Shown<'a> {
    report: &'a Report,
    zone: TimeZone,
}

fn own_zone(report: &Report) -> TimeZone {
    TimeZone::get(&report.zone).unwrap_or(TimeZone::UTC)
}

fn length(seconds: f64) -> String {
    text::duration(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

impl<'a> Shown<'a> {
    /// With no `zone`, in the report's own.
    pub fn new(report: &'a Report, zone: Option<TimeZone>) -> Self {
        Self { report, zone: zone.unwrap_or_else(|| own_zone(report)) }
    }

    pub fn render(&self, format: Format) -> anyhow::Result<String> {
        match format {
            Format::Text => Ok(self.text()),
            Format::Html => Ok(self.html()),
            Format::Csv => sheet::csv(self.report),
        }
    }

    /// "2026-12-15 02:51".
    fn minute(&self, at: Time) -> String {
        at.timestamp().to_zoned(self.zone.clone()).strftime("%F %R").to_string()
    }

    /// Of the part of the span that had passed.
    fn end(&self) -> Time {
        self.report.end.min(self.report.made_at)
    }
}
