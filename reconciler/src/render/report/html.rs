//! One file that loads nothing and runs nothing.

use jiff::tz::TimeZone;
use ledger::daily_report::WanWay;
use ledger::model::text::{self, printable};
use ledger::model::traffic::Rate;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Shown;
use super::exceptions::{List, tag};
use super::heading::NO_DATA;
use super::links::{COLUMNS, KEY, Section, remarks, teams};

const WIDE: f64 = 400.0;
const HIGH: f64 = 90.0;

/// The steps that have a value, as a shape that stands on the axis.
fn area(values: impl Iterator<Item = u64>, step: f64, most: f64) -> String {
    let tops = values
        .zip(1..)
        .map(|(value, n)| format!("V{:.1}H{:.1}", HIGH - value as f64 / most * HIGH, f64::from(n) * step));
    format!("M0 {HIGH}{}V{HIGH}Z", tops.collect::<String>())
}

fn chart(way: &WanWay, zone: &TimeZone) -> Markup {
    let values = &way.chart_bps;
    let step = WIDE / values.len().max(1) as f64;
    let most = values.iter().flatten().copied().chain(way.capacity_bps).max().unwrap_or(0).max(1);
    let length = way.chart_step_seconds * values.len() as f64;
    let form = match length / 3600.0 {
        ..=26.0 => "%R",
        ..=144.0 => "%a %R",
        _ => "%-d %b",
    };
    let label = |quarter: u32| {
        let at = way.chart_start + std::time::Duration::from_secs_f64(length * f64::from(quarter) / 4.0);
        at.timestamp().to_zoned(zone.clone()).strftime(form).to_string()
    };
    let missing = values.iter().map(|value| if value.is_none() { most } else { 0 });
    // A gap is the top of its step: all of the step is drawn as one, and the rest of the load over that.
    let steps = || values.iter().map(|value| value.unwrap_or(0)).zip(&way.chart_gap_bps);
    let gaps = steps().map(|(all, &gap)| if gap > 0 { all } else { 0 });
    let claimed = steps().map(|(all, &gap)| all.saturating_sub(gap));
    html! {
        svg viewBox=(format!("0 -16 {WIDE} {}", HIGH + 32.0)) role="img" aria-label={ "Load of " (printable(&way.way)) } {
            path .missing d=(area(missing, step, most as f64)) {}
            path .gap d=(area(gaps, step, most as f64)) {}
            path .load d=(area(claimed, step, most as f64)) {}
            @let line = HIGH - way.capacity_bps.unwrap_or(most) as f64 / most as f64 * HIGH;
            path .limit d=(format!("M0 {line:.1}H{WIDE}")) {}
            path .axis d=(format!("M0 {HIGH}H{WIDE}")) {}
            text x="0" y=(line - 4.0) { (text::rate(Rate(way.capacity_bps.unwrap_or(most)))) @if way.capacity_bps.is_some() { " capacity" } }
            @for (quarter, anchor) in (0..).zip(["start", "middle", "middle", "middle", "end"]) {
                text x=(WIDE * f64::from(quarter) / 4.0) y=(HIGH + 13.0) text-anchor=(anchor) { (label(quarter)) }
            }
        }
    }
}

/// Its keys are drawn, since a printer leaves backgrounds out.
fn legend() -> Markup {
    html! {
        p .legend.dim { @for (class, words) in [("load", "load"), ("gap", "gap"), ("missing", "not measured")] {
            span { svg .key viewBox="0 0 12 12" aria-hidden="true" { rect .(class) width="12" height="12" {} } " " (words) } " "
        } }
    }
}

fn direction(way: &WanWay, zone: &TimeZone) -> Markup {
    html! {
        section {
            h3 { (printable(&way.way)) " " span .dim { (printable(&way.link)) } }
            (chart(way, zone))
            (legend())
            @if let Some(teams) = teams(way) {
                table .figures.teams {
                    thead { tr { @for cell in &teams.heading { th { (cell) } } } }
                    @for row in &teams.rows { tr { @for cell in row { td { (cell) } } } }
                    tr .total { @for cell in &teams.total { td { (cell) } } }
                }
            }
            @for (label, words) in remarks(way) { p { span .dim { (label) ": " } (words) } }
        }
    }
}

impl Shown<'_> {
    fn list_as_html(&self, list: &List) -> Markup {
        html! {
            h2 { (list.title) }
            table .exceptions { @for one in &list.listed { tr {
                td { span .tag.(tag(one)) { (tag(one).to_uppercase()) } }
                td { (printable(&one.summary)) br; span .dim { (self.standing(one)) " " (self.extent(one)) } }
            } } }
            @if let Some(rest) = &list.rest { p { (rest) } }
        }
    }

    fn section_as_html(&self, section: &Section) -> Markup {
        html! {
            h2 { (section.title) }
            div .scroll { table .figures {
                thead { tr { th { "Link" } @for column in COLUMNS { th { (column) } } } }
                @for way in section.ways { tr {
                    td { b { (printable(&way.way)) } br; span .dim { (printable(&way.link)) } }
                    @for cell in self.figures(way) { td { (cell) } }
                } }
            } }
            p .dim { (KEY) }
            div .charts { @for way in section.ways { (direction(way, &self.zone)) } }
        }
    }

    pub fn html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.subject()) }
                    style { (PreEscaped(include_str!("report.css"))) }
                }
                body { main {
                    p .name { (self.name()) }
                    h1 { (printable(&self.report.summary)) }
                    p .dim { (self.standfirst()) }
                    @if !self.report.has_data() { p { b { (NO_DATA) } } }
                    @for list in self.exception_lists() { (self.list_as_html(&list)) }
                    @for section in self.sections() { (self.section_as_html(&section)) }
                    h2 { "Hosts, books and blind spots" }
                    table .notes { @for (label, lines) in self.notes() { tr {
                        th { (label) }
                        td { @for line in lines { div { (printable(&line)) } } }
                    } } }
                    svg .defs width="0" height="0" aria-hidden="true" { defs {
                        pattern #hatch width="5" height="5" patternUnits="userSpaceOnUse" patternTransform="rotate(45)" {
                            rect width="1.5" height="5" fill="#8a929c" {}
                        }
                    } }
                } }
            }
        };
        page.into_string()
    }
}
