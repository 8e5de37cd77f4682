//! One row for each direction of each link between sites. What is not known is empty.

use std::collections::BTreeSet;

use ledger::daily_report::{Report, Share, WanWay, Whose};
use ledger::model::text::printable;

const HEADING: &str = "start,end,link,from,to,verdict,capacity_bps,measured_seconds,measured_bytes,claimed_bytes,named_bytes,\
                       unclaimed_bytes,dropped_frames,full_seconds,p95_bps,last_week_p95_bps,top_user,top_user_bytes,top_team,top_team_bytes,\
                       down_seconds";

/// With the teams' columns, which follow them, and `unclaimed_bytes`, these add up to `measured_bytes`.
const NO_TEAMS: [(Whose, &str); 4] = [
    (Whose::NoTeam, "no_team_bytes"),
    (Whose::NoUser, "no_user_bytes"),
    (Whose::SmallOwners, "small_owners_bytes"),
    (Whose::Overhead, "overhead_bytes"),
];

/// A spreadsheet would run a name that starts like a formula, so that gets an apostrophe before it.
pub fn name(text: &str) -> String {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

fn known(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn bytes_of(way: &WanWay, whose: Whose, team: Option<&String>) -> String {
    let row = way.teams.iter().find(|row| row.whose == whose && row.team.as_ref() == team);
    let is_known = !way.teams.is_empty() || way.claimed_bytes == Some(0);
    known(is_known.then(|| row.map_or(0, |row| row.bytes)))
}

pub fn csv(report: &Report) -> anyhow::Result<String> {
    let mut sheet = csv::Writer::from_writer(Vec::new());
    let teams: BTreeSet<&String> =
        report.links.iter().flat_map(|way| &way.teams).filter_map(|row| row.team.as_ref()).collect();
    let fixed = HEADING.split(',').chain(NO_TEAMS.map(|(_, column)| column)).map(String::from);
    sheet.write_record(fixed.chain(teams.iter().map(|team| format!("team_bytes:{}", printable(team)))))?;
    for way in &report.links {
        let mut row =
            vec![report.start.to_string(), report.end.to_string(), name(&way.link), name(&way.from), name(&way.to)];
        row.extend([
            super::super::verdict(way.verdict).to_lowercase(),
            known(way.capacity_bps),
            format!("{:.0}", way.measured_seconds),
        ]);
        row.extend([way.measured_bytes, way.claimed_bytes, way.named_bytes].map(known));
        row.extend([known(way.unclaimed_bytes), known(way.dropped_frames), known(way.full_seconds.map(f64::round))]);
        row.extend([way.p95_bps, way.last_week_p95_bps].map(known));
        for first in [way.top_users.first(), way.top_teams.first()] {
            row.extend([known(first.map(|Share { name: own, .. }| name(own))), known(first.map(|one| one.bytes))]);
        }
        row.push(known(way.down_seconds.map(f64::round)));
        row.extend(NO_TEAMS.map(|(whose, _)| bytes_of(way, whose, None)));
        row.extend(teams.iter().map(|&team| bytes_of(way, Whose::Team, Some(team))));
        sheet.write_record(row)?;
    }
    Ok(String::from_utf8(sheet.into_inner()?)?)
}
