//! A month of samples would not fit a run, so the time before it gets copies of what the server derived for one slot.

use std::fmt::Write as _;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use ledger::answer::ClaimRow;
use ledger::attribute::grouping::Teams;
use ledger::model::time::{DAY, HOUR, SLOT, Span, Time};
use ledger::summary::owners::{Keep, Owners, Rest};
use ledger::summary::record::Record;
use ledger::summary::tally::Tally;
use ledger::usage::names::By;
use ledger::usage::rates::{Part, Rates, StoredRates};
use serde_json::Value;

use crate::simulator::feed::psql;
use crate::simulator::past::packed;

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
    Ok(format!("'{}'::bytea", packed(value)?))
}

/// A record that starts at `start`, to be copied to earlier times.
struct Template {
    start: Time,
    figures: Value,
    rests: Vec<Vec<Rest>>,
    /// By each of `By::STORED`, unless it is of five minutes.
    rates: Vec<StoredRates>,
}

impl Template {
    fn of(mut record: Record, start: Time) -> Result<Self> {
        record.fold(Keep::ByEachGrouping);
        let rests = (0..Rest::COUNT).map(|place| record.take_rest(place)).collect();
        Ok(Self { start, figures: serde_json::to_value(record)?, rests, rates: Vec::new() })
    }

    /// Without its smaller owners.
    fn at(&self, start: Time) -> Result<Record> {
        Ok(serde_json::from_value(moved_back(&self.figures, self.start.since(start)))?)
    }

    fn with_all_owners(&self, start: Time) -> Result<Record> {
        let mut record = self.at(start)?;
        self.rests.iter().cloned().enumerate().for_each(|(place, rest)| record.put_rest(place, rest));
        Ok(record)
    }

    /// Of copies of five minutes that fill `span`. Each row's rate varies, since equal ones would compress to nothing.
    fn rates(&self, span: Span, by: By) -> Result<StoredRates> {
        let whole = self.with_all_owners(self.start)?;
        let part = |step: Span| {
            let mut record = self.at(step.start)?;
            for (way, own) in record.ways.iter_mut().zip(&whole.ways) {
                let vary = |row: &ClaimRow| ClaimRow { bytes: fastrand::u64(0..=row.bytes * 2), ..row.clone() };
                let rows: Vec<ClaimRow> = own.claimed.owners.ungrouped(Some(by.grouping())).map(vary).collect();
                way.claimed.owners = if by == By::Port { Owners::default().with_ports(rows) } else { rows.into() };
            }
            Ok(Part { start: step.start, record, rates: None })
        };
        let parts = span.steps(SLOT).map(part).collect::<Result<Vec<_>>>()?;
        Ok(Rates::of(span, &parts, by, &Teams::new()).stored_with(&whole, by))
    }

    /// Of copies that fill `span`, with the rates of as many of `slots`.
    fn repeated(&self, span: Span, step: Duration, slots: &Self) -> Result<Self> {
        let copies = span.steps(step).map(|part| self.with_all_owners(part.start)).collect::<Result<Vec<_>>>()?;
        let rates = By::STORED.into_iter().map(|by| slots.rates(span, by)).collect::<Result<_>>()?;
        Ok(Self { rates, ..Self::of(Record::of_all(copies), span.start)? })
    }

    fn insert(&self, script: &mut String, step: Duration, starts: impl Iterator<Item = Span>) -> Result<()> {
        let rests = self.rests.iter().map(pack).collect::<Result<Vec<_>>>()?.join(", ");
        let row = |part: Span| {
            let moved = |place: usize| {
                let Some(mut rates) = self.rates.get(place).cloned() else { return Ok("NULL::bytea".into()) };
                rates.start = part.start;
                pack(&rates)
            };
            let rates = (0..By::STORED.len()).map(moved).collect::<Result<Vec<_>>>()?.join(", ");
            Ok(format!("('{}'::timestamptz, {}, {rates})", part.start, pack(&self.at(part.start)?)?))
        };
        let rows = starts.map(row).collect::<Result<Vec<_>>>()?.join(",\n");
        let rates = By::STORED.map(|by| format!("rates_{}", by.name())).join(", ");
        let copies = format!(
            "(VALUES {rows}) AS copies (start, body, {rates}), (SELECT link, ports FROM link_records LIMIT 1) AS own"
        );
        let seconds = step.as_secs();
        Ok(writeln!(
            script,
            "INSERT INTO link_records (start, seconds, link, ports, body, rest_1, rest_2, rest_3, rest_4, rest_5, rest_6, rest_7, {rates})
            SELECT start, {seconds}, link, ports, body, {rests}, {rates} FROM {copies};"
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
    let hours = slots.repeated(Span::new(this_hour - HOUR, this_hour), SLOT, &slots)?;
    let days = hours.repeated(Span::new(today - DAY, today), HOUR, &slots)?;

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
