//! The figures and owners of each direction of a link, in words.

use ledger::answer::Verdict;
use ledger::daily_report::{Share, TeamRow, WanWay, Whose};
use ledger::model::text::{self, count, fit, number, percent, printable};
use ledger::model::traffic::Rate;

use super::super::share;
use super::{Shown, length};

pub const COLUMNS: [&str; 8] = ["Capacity", "P95", "Last week", "Full", "Named", "Unclaimed", "Volume", "Measured"];
pub const KEY: &str = "P95 is the 95th percentile of five-minute rates, against the capacity, and Last week the same a week \
                       earlier. Named bytes have a known user; unclaimed ones were counted by the switch and by no agent. \
                       Measured is the share of the time whose bytes are known, which they can be across a hole in the samples.";

pub struct Section<'a> {
    pub title: &'static str,
    /// For the head of a column.
    pub short: &'static str,
    pub ways: &'a [WanWay],
}

impl<'a> Shown<'a> {
    /// The tables of links that have any.
    pub(super) fn sections(&self) -> Vec<Section<'a>> {
        let all = [
            Section { title: "Between sites", short: "WAN", ways: &self.report.links },
            Section { title: "Troubled uplinks", short: "Troubled uplinks", ways: &self.report.fabric },
        ];
        all.into_iter().filter(|section| self.report.has_data() && !section.ways.is_empty()).collect()
    }

    /// Under [`COLUMNS`].
    pub(super) fn figures(&self, way: &WanWay) -> [String; 8] {
        let load =
            |rate: Option<u64>| share(rate, way.capacity_bps).map(percent).or(rate.map(|rate| text::rate(Rate(rate))));
        let of_all = |bytes: Option<u64>| share(bytes, way.whole_bytes()).map(percent);
        let unclaimed = match way.verdict {
            Verdict::Gap => {
                of_all(way.unclaimed_bytes.map(|bytes| bytes.max(0).unsigned_abs())).map(|own| format!("GAP {own}"))
            }
            Verdict::Overclaimed => Some("OVERCLAIMED".into()),
            _ => of_all(way.unclaimed_bytes.map(|bytes| bytes.max(0).unsigned_abs())),
        };
        let due = self.end().since(self.report.start).as_secs_f64().max(1.0);
        [
            way.capacity_bps.map(|capacity| text::rate(Rate(capacity))),
            load(way.p95_bps),
            load(way.last_week_p95_bps),
            way.full_seconds.map(|seconds| if seconds > 0.0 { length(seconds.max(1.0)) } else { "never".into() }),
            of_all(way.named_bytes),
            unclaimed,
            way.measured_bytes.map(text::volume),
            Some(format!("{:.0}%", (way.measured_seconds / due * 100.0).min(100.0))),
        ]
        .map(|cell| cell.unwrap_or("-".into()))
    }
}

fn whose(row: &TeamRow) -> String {
    match row.whose {
        Whose::Team => return printable(row.team.as_deref().unwrap_or_default()),
        Whose::NoTeam => "Users in no team",
        Whose::NoUser => "No known user",
        Whose::SmallOwners => "Owners too small to list",
        Whose::Overhead => "Lost, or tunnel headers",
        Whose::Unclaimed if row.bytes < 0 => "Claimed beyond the counter",
        Whose::Unclaimed => "Unclaimed",
    }
    .into()
}

fn part(bytes: Option<i64>, whole: Option<u64>) -> String {
    share(bytes.and_then(|bytes| u64::try_from(bytes).ok()), whole).map_or("-".into(), percent)
}

/// In the unit that gives `sum` three to five digits, so that a column can be seen to add up.
fn in_unit_of(sum: u64, bytes: i64) -> String {
    let units =
        [("PB", 15), ("TB", 12), ("GB", 9), ("MB", 6), ("kB", 3)].map(|(unit, power)| (unit, 10_u64.pow(power)));
    let (unit, size) = units.into_iter().find(|(_, size)| sum / size >= 100).unwrap_or(("B", 1));
    match (bytes.unsigned_abs() + size / 2) / size {
        0 if bytes != 0 => format!("<1 {unit}"),
        units => format!("{}{} {unit}", if bytes < 0 { "-" } else { "" }, number(units)),
    }
}

/// A direction's bytes by team.
pub struct TeamTable {
    pub heading: Vec<String>,
    pub rows: Vec<Vec<String>>,
    pub total: Vec<String>,
}

pub fn teams(way: &WanWay) -> Option<TeamTable> {
    let sum = way.measured_bytes.or(way.claimed_bytes).filter(|_| !way.teams.is_empty())?;
    let while_full = way.bytes_while_full();
    let cells = |all: [String; 4]| all.into_iter().take(if while_full > 0 { 4 } else { 3 }).collect();
    let row = |row: &TeamRow| {
        cells([
            whose(row),
            in_unit_of(sum, row.bytes),
            part(Some(row.bytes), way.whole_bytes()),
            part(row.while_full_bytes, Some(while_full)),
        ])
    };
    let total = if way.measured_bytes.is_some() { "Measured" } else { "Claimed, and not measured" };
    Some(TeamTable {
        heading: cells(["Team", "Volume", "Share", "While full"].map(String::from)),
        rows: way.teams.iter().map(row).collect(),
        total: cells([
            total.into(),
            in_unit_of(sum, i64::try_from(sum).unwrap_or(i64::MAX)),
            String::new(),
            String::new(),
        ]),
    })
}

fn shares(all: &[Share], whole: Option<u64>) -> Option<String> {
    let words = |one: &Share| {
        let through = one.through.as_ref().map(|carrier| format!(" through {}", fit(carrier, 24))).unwrap_or_default();
        let guest = one.guest.as_ref().map(|guest| format!(" (guest {})", fit(guest, 24))).unwrap_or_default();
        format!("{}{guest}{through} {}", fit(&one.name, 24), share(Some(one.bytes), whole).map_or("-".into(), percent))
    };
    all.iter().map(words).reduce(|a, b| format!("{a}, {b}"))
}

/// The lines under a direction's teams, each with its label.
pub fn remarks(way: &WanWay) -> Vec<(&'static str, String)> {
    let whole = way.whole_bytes();
    let all = [
        // A report that an earlier release made has only these.
        ("Largest teams", shares(&way.top_teams, whole).filter(|_| way.teams.is_empty())),
        ("Largest users", shares(&way.top_users, whole)),
        ("While full", shares(way.top_user_while_full.as_slice(), Some(way.bytes_while_full()))),
        ("Through", shares(&way.top_services, whole)),
        ("Dropped", way.dropped_frames.filter(|&frames| frames > 0).map(|frames| count(frames, "frame"))),
    ];
    all.into_iter().filter_map(|(label, words)| Some((label, words?))).collect()
}
