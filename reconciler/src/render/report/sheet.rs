//! One row for each direction of each link between sites. What is not known is empty.

use ledger::daily_report::{Report, Share};
use ledger::model::text::printable;

const HEADING: &str = "start,end,link,from,to,verdict,capacity_bps,measured_seconds,measured_bytes,claimed_bytes,named_bytes,\
                       unclaimed_bytes,dropped_frames,full_seconds,p95_bps,last_week_p95_bps,top_user,top_user_bytes,top_team,top_team_bytes,\
                       down_seconds";

/// A spreadsheet would run a name that starts like a formula, so that gets an apostrophe before it.
pub fn name(text: &str) -> String {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@']) { format!("'{text}") } else { text }
}

fn known(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn csv(report: &Report) -> anyhow::Result<String> {
    let mut sheet = csv::Writer::from_writer(Vec::new());
    sheet.write_record(HEADING.split(','))?;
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
        sheet.write_record(row)?;
    }
    Ok(String::from_utf8(sheet.into_inner()?)?)
}
