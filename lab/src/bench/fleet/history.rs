//! A month of samples would not fit a run, so the time before it gets copies of what the server derived for one slot.

use std::fmt::Write as _;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use ledger::model::time::Time;
use ledger::summary::rollup::tally::Tally;
use ledger::summary::rollup::{Rollup, SLOT};
use serde_json::Value;

use crate::simulator::feed::psql;

const HOUR: Duration = Duration::from_secs(3600);

fn moved_back(value: &Value, by: Duration) -> Value {
    match value {
        Value::String(_) => {
            serde_json::from_value(value.clone()).map_or(value.clone(), |at: Time| (at - by).to_string().into())
        }
        Value::Array(all) => all.iter().map(|one| moved_back(one, by)).collect(),
        Value::Object(all) => all.iter().map(|(key, one)| (key.clone(), moved_back(one, by))).collect(),
        _ => value.clone(),
    }
}

/// Rollups for 31 days before `slot`, and for a day the presences of the users u0 to u99 and their jobs.
pub fn fill(data_dir: &Path, slot: Time) -> Result<()> {
    let read = |link: &str| -> Result<Value> {
        let select = format!("SELECT body FROM rollups WHERE link = '{link}' AND NOT hourly AND start = '{slot}'");
        Ok(serde_json::from_str(&psql(data_dir, &select)?)?)
    };
    let (link, tally, hours) = (read("chi ny ")?, read("")?, 31 * 24);
    let mut script = format!(
        "BEGIN; DELETE FROM rollups WHERE start < '{slot}' AND (NOT hourly OR start < '{}');\n",
        slot.floor(HOUR)
    );
    let mut put = |link: &str, hourly: bool, start: Time, body: String| {
        writeln!(
            script,
            "INSERT INTO rollups VALUES ('{link}', {hourly}, '{start}', now(), '{body}') ON CONFLICT DO NOTHING;"
        )
    };
    for hour in (0..=hours).map(|n| slot.floor(HOUR) - HOUR * n) {
        let (mut parts, mut tallies) = (Vec::new(), Vec::new());
        for start in (0..12).map(|n| hour + SLOT * n).filter(|&start| start < slot) {
            let part = moved_back(&link, slot.since(start));
            put("chi ny ", false, start, part.to_string())?;
            put("", false, start, tally.to_string())?;
            parts.push(serde_json::from_value(part)?);
            tallies.push(serde_json::from_value(tally.clone())?);
        }
        put("chi ny ", true, hour, serde_json::to_string(&Rollup::join(parts).condensed())?)?;
        put("", true, hour, serde_json::to_string(&Tally::join(tallies))?)?;
    }
    writeln!(script, "DELETE FROM owner_slots WHERE slot < '{slot}';")?;
    writeln!(
        script,
        "INSERT INTO owner_slots SELECT name, slot - n * interval '5 min', kind, body FROM owner_slots, generate_series(1, 288) AS n
         WHERE slot = '{slot}' AND name ~ '^(u|8000)[0-9][0-9]?$';"
    )?;
    psql(data_dir, &(script + "COMMIT; ANALYZE rollups, owner_slots;")).map(drop)
}
