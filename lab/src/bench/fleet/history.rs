//! A month of samples would not fit a run, so the time before it gets copies of what the server derived for one slot.

use std::fmt::Write as _;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use ledger::model::time::{DAY, HOUR, SLOT, Span, Time};
use ledger::summary::owners::{Keep, Rest};
use ledger::summary::record::Record;
use ledger::summary::tally::Tally;
use serde_json::Value;

use crate::simulator::feed::psql;

fn moved_back(value: &Value, by: Duration) -> Value {
    let moved = |text: &String| {
        serde_json::from_value(text.as_str().into()).map_or(text.clone(), |at: Time| (at - by).to_string())
    };
    match value {
        Value::String(text) => moved(text).into(),
        Value::Array(all) => all.iter().map(|one| moved_back(one, by)).collect(),
        Value::Object(all) => all.iter().map(|(key, one)| (moved(key), moved_back(one, by))).collect(),
        _ => value.clone(),
    }
}

fn unpack<T: serde::de::DeserializeOwned>(text: &str) -> Result<T> {
    Ok(rmp_serde::from_slice(&zstd::decode_all(&hex::decode(text.trim_start_matches("\\x"))?[..])?)?)
}

fn pack(value: &impl serde::Serialize) -> Result<String> {
    Ok(format!("'\\x{}'::bytea", hex::encode(zstd::bulk::compress(&rmp_serde::to_vec(value)?, 1)?)))
}

/// A record that starts at `start`, to be copied to earlier times.
struct Template {
    start: Time,
    figures: Value,
    rests: Vec<Vec<Rest>>,
}

impl Template {
    fn of(mut record: Record, start: Time) -> Result<Self> {
        record.fold(Keep::ByEachGrouping);
        let rests = (0..Rest::COUNT).map(|place| record.take_rest(place)).collect();
        Ok(Self { start, figures: serde_json::to_value(record)?, rests })
    }

    /// Without its smaller owners.
    fn at(&self, start: Time) -> Result<Record> {
        Ok(serde_json::from_value(moved_back(&self.figures, self.start.since(start)))?)
    }

    /// Of copies that fill `span`.
    fn repeated(&self, span: Span, step: Duration) -> Result<Self> {
        let copy = |part: Span| {
            let mut record = self.at(part.start)?;
            self.rests.iter().cloned().enumerate().for_each(|(place, rest)| record.put_rest(place, rest));
            Ok(record)
        };
        Self::of(Record::of_all(span.steps(step).map(copy).collect::<Result<Vec<_>>>()?), span.start)
    }

    fn insert(&self, script: &mut String, step: Duration, starts: impl Iterator<Item = Span>) -> Result<()> {
        let rests = self.rests.iter().map(pack).collect::<Result<Vec<_>>>()?.join(", ");
        let row = |part: Span| Ok(format!("('{}'::timestamptz, {})", part.start, pack(&self.at(part.start)?)?));
        let rows = starts.map(row).collect::<Result<Vec<_>>>()?.join(",\n");
        let copies =
            format!("(VALUES {rows}) AS copies (start, body), (SELECT link, ports FROM link_records LIMIT 1) AS own");
        let seconds = step.as_secs();
        Ok(writeln!(
            script,
            "INSERT INTO link_records (start, seconds, link, ports, body, rest_1, rest_2, rest_3, rest_4, rest_5, rest_6, rest_7)
            SELECT start, {seconds}, link, ports, body, {rests} FROM {copies};"
        )?)
    }
}

/// Records and tallies for 31 days before `slot`, and for a day the presences of the users u0 to u99 and their jobs.
pub fn fill(data_dir: &Path, slot: Time) -> Result<()> {
    let of_slot = format!("WHERE seconds = 300 AND start = '{slot}'");
    let columns = psql(
        data_dir,
        &format!("SELECT body, rest_1, rest_2, rest_3, rest_4, rest_5, rest_6, rest_7 FROM link_records {of_slot}"),
    )?;
    let columns: Vec<&str> = columns.trim().split('|').collect();
    let mut record: Record = unpack(columns[0])?;
    for (place, rest) in columns[1..].iter().enumerate().filter(|(_, rest)| !rest.is_empty()) {
        record.put_rest(place, unpack(rest)?);
    }
    let today = slot.floor(DAY);
    let this_hour = slot.floor(HOUR);
    let first = today - DAY * 31;
    let slots = Template::of(record, slot)?;
    let hours = slots.repeated(Span::new(this_hour - HOUR, this_hour), SLOT)?;
    let days = hours.repeated(Span::new(today - DAY, today), HOUR)?;

    let mut script = format!(
        "BEGIN; DELETE FROM link_records WHERE start < '{slot}'; DELETE FROM tallies WHERE start < '{slot}';\n"
    );
    // The questions' spans start a day or thirty before now, and only there are five minutes read.
    let starts = [1, 30].map(|back| Span::new(this_hour - DAY * back, this_hour - DAY * back + HOUR * 3));
    slots.insert(
        &mut script,
        SLOT,
        starts.into_iter().chain([Span::new(this_hour, slot)]).flat_map(|span| span.steps(SLOT)),
    )?;
    hours.insert(&mut script, HOUR, Span::new(first, this_hour).steps(HOUR))?;
    days.insert(&mut script, DAY, Span::new(first, today).steps(DAY))?;
    writeln!(script, "DELETE FROM folds_due WHERE start < '{slot}';")?;
    writeln!(script, "INSERT INTO folds_due VALUES (3600, '{this_hour}'), (86400, '{today}') ON CONFLICT DO NOTHING;")?;

    let tally: Tally = serde_json::from_str(&psql(data_dir, &format!("SELECT body FROM tallies {of_slot}"))?)?;
    for (step, end, tally) in [(SLOT, slot, tally.clone()), (HOUR, this_hour + HOUR, Tally::join(vec![tally; 12]))] {
        let seconds = step.as_secs();
        let starts = format!("generate_series('{first}'::timestamptz, '{}', '{seconds} s') AS start", end - step);
        let body = serde_json::to_string(&tally)?;
        writeln!(
            script,
            "INSERT INTO tallies SELECT {seconds}, start, now(), '{body}' FROM {starts} ON CONFLICT DO NOTHING;"
        )?;
    }
    writeln!(script, "DELETE FROM owner_slots WHERE slot < '{slot}';")?;
    writeln!(
        script,
        "INSERT INTO owner_slots SELECT name, slot - n * interval '5 min', kind, body FROM owner_slots, generate_series(1, 288) AS n
        WHERE slot = '{slot}' AND name ~ '^(u|8000)[0-9][0-9]?$';"
    )?;
    psql(data_dir, &(script + "COMMIT; ANALYZE link_records, tallies, owner_slots;")).map(drop)
}
