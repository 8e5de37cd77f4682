//! The monthly report: usage by team and by user, and growth.

use jiff::tz::TimeZone;
use ledger::model::text::{fit, printable};
use ledger::model::time::Span;
use ledger::usage::growth::Growth;
use ledger::usage::names::By;
use ledger::usage::{Totals, Usage};
use maud::{DOCTYPE, Markup, html};

use super::{growth, span, usage};

pub struct Monthly<'a> {
    /// Such as "December 2026".
    pub title: String,
    /// By team if there are teams, and then by user.
    pub usage: &'a [Usage],
    pub growth: &'a Growth,
    pub zone: &'a TimeZone,
    /// Of the same month on the dashboard.
    pub address: String,
}

/// Mail programs drop style sheets, so each cell has its own style.
fn table(totals: &Totals, by: By, is_of_several: bool) -> Markup {
    let lines = usage::cells(totals, by, is_of_several);
    let names = usage::whose(None, by).len();
    let style = |column: usize| {
        let side = if column < names { "left" } else { "right" };
        format!("text-align:{side};padding:3px 10px;border-bottom:1px solid #ddd")
    };
    html! {
        table style="border-collapse:collapse;margin-bottom:12px" {
            tr { @for (column, cell) in lines[0].iter().enumerate() { th style=(style(column)) { (cell) } } }
            @for line in &lines[1..] {
                tr { @for (column, cell) in line.iter().enumerate() { td style=(style(column)) { (cell) } } }
            }
        }
    }
}

fn paragraph(lines: &[String]) -> Markup {
    html! { p { @for line in lines { (printable(line)) br; } } }
}

impl Monthly<'_> {
    pub fn subject(&self) -> String {
        let first = self.usage.iter().flat_map(usage::opening).next().unwrap_or_default();
        fit(&printable(&format!("Reconcile usage, {}: {}", self.title, first.trim_end_matches('.'))), 160)
    }

    pub fn text(&self) -> String {
        let usage = self
            .usage
            .iter()
            .map(|own| format!("BY {}\n{}", own.by.name().to_uppercase(), usage::text(own, self.zone)));
        let parts: Vec<String> = usage.chain([format!("GROWTH\n{}", growth::text(self.growth, self.zone))]).collect();
        format!("Usage in {}\n\n{}\n{}\n", self.title, parts.join("\n"), self.address)
    }

    pub fn html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head { meta charset="utf-8"; title { "Usage in " (self.title) } }
                body style="font:14px/1.45 system-ui,sans-serif;max-width:760px" {
                    h1 { "Usage in " (self.title) }
                    @if let Some(first) = self.usage.first() {
                        p { (span(Span::new(first.start, first.end), self.zone)) }
                        (paragraph(&[usage::opening(first), growth::opening(self.growth)].concat()))
                    }
                    @for (place, answer) in self.usage.iter().enumerate() {
                        h2 { "By " (answer.by.name()) }
                        @if answer.links.len() > 1 { h3 { "All links" } (table(&answer.totals, answer.by, true)) }
                        @for link in &answer.links {
                            h3 { (printable(&link.link)) }
                            @if place == 0 { (paragraph(&usage::about(link, answer))) }
                            (table(&link.totals, answer.by, false))
                        }
                        @if place == 0 { (paragraph(&usage::notes(answer))) }
                    }
                    h2 { "Growth" }
                    @for way in &self.growth.directions {
                        h3 { (printable(&way.link)) " " (printable(&way.way)) }
                        (paragraph(&growth::about(way, self.growth.by)))
                    }
                    p { a href=(self.address) { "This month on the dashboard" } ". The attached files have every row." }
                }
            }
        };
        page.into_string()
    }
}
