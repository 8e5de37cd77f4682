//! What changed on a link, as text.

use jiff::tz::TimeZone;
use ledger::model::text;
use ledger::usage::diff::{Compared, Diff, How, Row};
use ledger::usage::names::{By, Name};

use super::usage::{SIMULATED, rate, signed, subject, whose};
use super::{labelled, sentence, span, stamp, under};

fn change(bps: i64) -> String {
    format!("{}{}", if bps > 0 { "+" } else { "" }, signed(bps, rate))
}

/// The larger change first.
fn in_order(answer: &Diff) -> Vec<&Compared> {
    let size = |way: &Compared| {
        let all = way.before.measured_bps.zip(way.after.measured_bps).map(|(old, new)| old.abs_diff(new));
        all.max(way.rows.first().map(|row| row.change_bps.unsigned_abs()))
    };
    let mut ways: Vec<&Compared> = answer.directions.iter().collect();
    ways.sort_by_key(|way| std::cmp::Reverse(size(way)));
    ways
}

fn clause(row: &Row, by: By) -> Option<String> {
    let who = subject(&row.name, row.team.as_ref(), by);
    let who = if who.starts_with("users ") { format!("traffic of {who}") } else { who };
    let amount = rate(row.change_bps.unsigned_abs());
    match row.change {
        _ if row.name == Name::unknown_asker() => {
            let verb = if row.change_bps > 0 { "grew" } else { "shrank" };
            Some(format!("traffic of hosts whose agents were not running {verb} by {amount}"))
        }
        How::New => Some(format!("{who} is new ({})", rate(row.after_bps))),
        How::Grew => Some(format!("{who} grew by {amount}")),
        How::Shrank => Some(format!("{who} shrank by {amount}")),
        How::Left => Some(format!("{who} left ({} before)", rate(row.before_bps))),
        How::Unsure | How::Rest => None,
    }
}

fn headline(way: &Compared, answer: &Diff) -> String {
    let place = format!("{} {}", answer.link, way.way);
    let Some((old, new)) = way.before.measured_bps.zip(way.after.measured_bps) else {
        return format!("{place} cannot be compared: {}.", way.unknown.as_deref().unwrap_or_default());
    };
    let load = if rate(old) == rate(new) {
        format!("{place} stayed at {}", rate(new))
    } else {
        format!("{place} went from {} to {}", rate(old), rate(new))
    };
    if let Some(why) = &way.unknown {
        return format!("{load}. Who changed is unknown: {why}.");
    }
    let mut clauses: Vec<(u64, String)> =
        way.rows.iter().filter_map(|row| Some((row.change_bps.unsigned_abs(), clause(row, answer.by)?))).collect();
    let unclaimed = way.before.unclaimed_bps.zip(way.after.unclaimed_bps);
    if let Some((before, after)) = unclaimed.filter(|(before, after)| before.abs_diff(*after) > old.max(new) / 20) {
        let verb = if after > before { "grew" } else { "shrank" };
        let size = before.abs_diff(after);
        clauses.push((size, format!("traffic with no known owner {verb} by {}", rate(size))));
    }
    let unsure = way.rows.iter().filter(|row| row.change == How::Unsure && row.name != Name::unknown_asker());
    let unsure: Vec<String> = unsure.map(|row| subject(&row.name, row.team.as_ref(), answer.by)).collect();
    let unsure = (!unsure.is_empty())
        .then(|| format!("{} cannot be compared, as an agent may have been missing", text::some_of(unsure)));
    clauses.sort_by_key(|(size, _)| std::cmp::Reverse(*size));
    let largest: Vec<String> = clauses.into_iter().take(3).map(|(_, words)| words).collect();
    let parts: Vec<String> = (!largest.is_empty()).then(|| largest.join(", ")).into_iter().chain(unsure).collect();
    if parts.is_empty() {
        format!("{load}, and no {} changed by much.", answer.by.name())
    } else {
        format!("{load}: {}.", parts.join("; "))
    }
}

pub fn opening(answer: &Diff) -> Vec<String> {
    in_order(answer).into_iter().map(|way| headline(way, answer)).collect()
}

fn table(way: &Compared, by: By) -> String {
    let width = whose(None, by).len();
    let line = |mut cells: Vec<String>, figures: [String; 4]| {
        cells.resize(width, String::new());
        cells.extend(figures);
        cells
    };
    let mut lines = vec![line(whose(None, by), ["", "BEFORE", "AFTER", "CHANGE"].map(String::from))];
    for row in &way.rows {
        let how = ["new", "grew", "shrank", "left", "unsure", ""][row.change as usize].into();
        let figures = [how, rate(row.before_bps), rate(row.after_bps), change(row.change_bps)];
        lines.push(line(whose(Some((&row.name, row.team.as_ref())), by), figures));
    }
    let measured = [&way.before, &way.after].map(|side| side.measured_bps.and_then(|bps| i64::try_from(bps).ok()));
    for (label, both) in [("Unclaimed", [way.before.unclaimed_bps, way.after.unclaimed_bps]), ("Measured", measured)] {
        let [old, new] = both.map(|bps| bps.map_or("unknown".into(), |own| signed(own, rate)));
        let difference = both[0].zip(both[1]).map(|(old, new)| change(new.saturating_sub(old))).unwrap_or_default();
        lines.push(line(vec![label.into()], [String::new(), old, new, difference]));
    }
    text::table(&lines, &[width + 1, width + 2, width + 3])
}

/// For when nothing is listed of routes and configuration.
pub fn no_change(answer: &Diff) -> &'static str {
    if answer.directions.iter().any(|way| way.unknown.is_some()) {
        "The configuration did not change. The routes cannot be compared."
    } else {
        "No change was seen."
    }
}

pub fn text(answer: &Diff, zone: &TimeZone) -> String {
    let mut out: String = opening(answer).iter().map(|line| sentence(line)).collect();
    out += &format!("\n{}", labelled("Before", 8, &span(answer.before, zone)));
    out += &labelled("After", 8, &span(answer.after, zone));
    for way in in_order(answer).into_iter().filter(|way| way.before.measured_bps.or(way.after.measured_bps).is_some()) {
        let doubts: String = way.doubts.iter().map(|line| sentence(line)).collect();
        out += &format!("\n{}{}{doubts}", sentence(&way.way), table(way, answer.by));
    }
    let routes = answer.directions.iter().flat_map(|way| way.routes.iter().map(|line| format!("{}: {line}", way.way)));
    let changes = answer.changes.iter().map(|one| format!("{}  {}", stamp(one.at, zone), one.what));
    let lines: Vec<String> = routes.chain(changes).collect();
    let lines = if lines.is_empty() { vec![no_change(answer).into()] } else { lines };
    out += &format!("\n{}", under("ROUTES AND CONFIGURATION", lines));
    if answer.simulated { format!("{out}\n{SIMULATED}\n") } else { out }
}
