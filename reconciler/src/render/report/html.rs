//! One file that loads nothing and runs nothing.

use ledger::daily_report::{Report, Trend, WanWay};
use ledger::model::text::{self, printable};
use ledger::model::traffic::Rate;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{COLUMNS, extent, figures, notes, sections, standfirst, subject, top, trend, zone};

const WIDE: f64 = 400.0;
const HIGH: f64 = 90.0;

/// The steps that have a value, as a shape that stands on the axis.
fn area(values: impl Iterator<Item = u64>, step: f64, most: f64) -> String {
    let tops = values
        .zip(1..)
        .map(|(value, n)| format!("V{:.1}H{:.1}", HIGH - value as f64 / most * HIGH, f64::from(n) * step));
    format!("M0 {HIGH}{}V{HIGH}Z", tops.collect::<String>())
}

fn chart(report: &Report, way: &WanWay) -> Markup {
    let (values, step) = (&way.chart_bps, WIDE / way.chart_bps.len().max(1) as f64);
    let most = values.iter().flatten().copied().chain(way.capacity_bps).max().unwrap_or(0).max(1);
    let length = way.chart_step_seconds * values.len() as f64;
    let label = |quarter: u32| {
        let at = way.chart_start + std::time::Duration::from_secs_f64(length * f64::from(quarter) / 4.0);
        at.timestamp()
            .to_zoned(zone(report))
            .strftime(if length > 26.0 * 3600.0 { "%a %-d" } else { "%H:%M" })
            .to_string()
    };
    let missing = values.iter().map(|value| if value.is_none() { most } else { 0 });
    html! {
        svg viewBox=(format!("0 -16 {WIDE} {}", HIGH + 32.0)) role="img" aria-label={ "Load of " (way.way) } {
            path .missing d=(area(missing, step, most as f64)) {}
            path .load d=(area(values.iter().map(|value| value.unwrap_or(0)), step, most as f64)) {}
            path .gap d=(area(way.chart_gap_bps.iter().copied(), step, most as f64)) {}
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

pub fn html(report: &Report) -> String {
    let title = subject(report);
    let (name, summary) = title.split_once(": ").unwrap_or((&title, ""));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body { main {
                p .name { (name) }
                h1 { (summary) }
                p .dim { (standfirst(report)) }
                @if !report.exceptions.is_empty() {
                    h2 { "Exceptions" }
                    table .exceptions { @for one in report.exceptions.iter().take(100) { tr {
                        td { span .tag.(if one.trend == Trend::Cleared { "cleared" } else { one.severity.name() }) { (trend(report, one)) } }
                        td { (printable(&one.summary)) br; span .dim { (one.finding) ", " (one.severity.name()) "; " (extent(report, one)) } }
                    } } }
                }
                @for (place, (title, ways)) in sections(report).enumerate() {
                    h2 { (if title == "WAN" { "Between sites" } else { title }) }
                    div .scroll { table .figures {
                        tr { th { "Link" } @for column in COLUMNS { th { (column) } } }
                        @for way in ways { tr {
                            td { b { (way.way) } " " span .dim { (printable(&way.link)) } }
                            @for cell in figures(report, way) { td { (cell) } }
                        } }
                    } }
                    @if place == 0 {
                        p .dim { "P95 is of five-minute rates. Measured is the share of the time that has counters. In the charts, "
                            span .key.load {} " is load, " span .key.gap {} " is a gap, and " span .key.missing {} " was not measured." }
                        svg width="0" height="0" aria-hidden="true" { defs {
                            pattern #hatch width="5" height="5" patternUnits="userSpaceOnUse" patternTransform="rotate(45)" { rect width="1.5" height="5" fill="#b9bfc7" {} }
                        } }
                    }
                    div .charts { @for way in ways { section {
                        h3 { (way.way) }
                        (chart(report, way))
                        @if !way.top_users.is_empty() { p { span .dim { "Users " } (top(way, &way.top_users)) } }
                        @if !way.top_teams.is_empty() { p { span .dim { "Teams " } (top(way, &way.top_teams)) } }
                        @if !way.top_services.is_empty() { p { span .dim { "Through " } (top(way, &way.top_services)) } }
                    } } }
                }
                h2 { "Hosts, books and blind spots" }
                table .notes { @for (label, note) in notes(report) { tr { th { (label) } td { (printable(&note)) } } } }
            } }
        }
    };
    page.into_string()
}
