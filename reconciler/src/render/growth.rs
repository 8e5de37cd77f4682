//! The links' growth, as text.

use jiff::tz::TimeZone;
use ledger::model::text::{count, percent};
use ledger::model::time::Span;
use ledger::usage::growth::{Forecast, Growth, Outlook};
use ledger::usage::names::By;

use super::usage::{SIMULATED, rate, subject};
use super::{labelled, sentence, span};

const METHOD: &str = "A link is full when the busiest hour of a usual busy day is at 90% of its capacity. \
                      A date holds only if the trend does.";

pub fn opening(answer: &Growth) -> Vec<String> {
    let with = |outlook| answer.directions.iter().filter(move |way| way.outlook == outlook);
    let pressing = with(Outlook::Full).chain(with(Outlook::Filling)).take(3);
    let mut lines: Vec<String> = pressing.map(|way| format!("{} {}: {}.", way.link, way.way, way.reason)).collect();
    let unknown = with(Outlook::TooLittleData).count();
    if lines.is_empty() {
        lines.push(match answer.directions.len() {
            0 => "There is no link between sites.".into(),
            all if all == unknown => "There is too little data for a trend, which needs two weeks.".into(),
            _ if unknown > 0 => {
                format!("No link has a date by which it would be full, but {} too little data.", has(unknown))
            }
            _ => "No link has a date by which it would be full.".into(),
        });
    }
    lines
}

fn has(directions: usize) -> String {
    format!("{} {}", count(directions, "direction"), if directions == 1 { "has" } else { "have" })
}

/// Its load and outlook, and then whose its growth is.
pub fn about(way: &Forecast, by: By) -> Vec<String> {
    let of_capacity =
        |bps: u64| way.capacity_bps.map(|all| format!(", {} of {}", percent(bps as f64 / all as f64), rate(all)));
    let load = way.busy_hour_bps.map(|bps| format!("Busy hour {}{}", rate(bps), of_capacity(bps).unwrap_or_default()));
    let mut lines = vec![format!("{}: {}.", load.unwrap_or_else(|| "No date".into()), way.reason)];
    lines.extend(way.owners.iter().map(|one| {
        let who = subject(&one.name, one.team.as_ref(), by);
        let team =
            one.team.as_ref().filter(|_| by != By::Team).map(|team| format!(" (team {team})")).unwrap_or_default();
        let rates = format!("{} to {}", rate(one.before_bps), rate(one.after_bps));
        format!("{} of the growth: {who}{team}, from {rates}.", percent(one.share))
    }));
    if way.owners.is_empty() && way.monthly_change_bps > Some(0) {
        lines.push(format!("No one {} stands out in the growth.", by.name()));
    }
    lines
}

pub fn text(answer: &Growth, zone: &TimeZone) -> String {
    let mut out: String = opening(answer).iter().map(|line| sentence(line)).collect();
    out += &format!("\n{}", labelled("Span", 6, &span(Span::new(answer.start, answer.end), zone)));
    for way in &answer.directions {
        let about: String = about(way, answer.by).iter().map(|line| labelled("", 2, line)).collect();
        out += &format!("\n{}{about}", sentence(&format!("{} {}", way.link, way.way)));
    }
    out += &format!("\n{}", sentence(METHOD));
    if answer.simulated { format!("{out}{SIMULATED}\n") } else { out }
}
