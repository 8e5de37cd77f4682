//! The benchmark of a large fleet: a day's report and every page, with 10,000 simulated hosts and 50,000 ports.

use std::fmt::Write as _;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use fastrand::Rng;
use ledger::rollup::tally::Tally;
use ledger::rollup::{Rollup, SLOT};
use ledger::time::Time;
use serde_json::Value;

use crate::fleet::curve::Curve;
use crate::fleet::feed::{Feeder, psql, rewind};
use crate::fleet::{Fleet, LINE, dress, owner};
use crate::served::Served;
use crate::usage;
use crate::waiting::{now, pause};

const HOSTS: usize = 10_000;
const PORTS: usize = 50_000;
const HOUR: Duration = Duration::from_secs(3600);
/// A server takes reports from up to ten minutes ahead, so the fleet stays alive while it is measured.
const AHEAD: Duration = Duration::from_secs(590);

/// Each host pulls from three others, one of them across the link, as one of 1,000 users in jobs of ten hosts.
fn fleet(start: Time, length: f64) -> Fleet {
    let (mut fleet, random) = (
        Fleet { start, cache: 0.0, framing: 0, cabled: true, rack: 100, ..Fleet::new(1, length) },
        &mut Rng::with_seed(1),
    );
    for number in 0..PORTS {
        fleet.add(
            &format!("{}-{number}", if number < HOSTS { "host" } else { "box" }),
            number / 100 % 2,
            number < HOSTS,
        );
    }
    for (host, across) in (0..HOSTS).flat_map(|host| [0, 0, 1].map(|across| (host, across))) {
        let peer = (random.usize(..HOSTS / 200) * 2 + (host / 100 + across) % 2) * 100 + random.usize(..100);
        let who = owner(&format!("u{}", host / 10), "train", Some(&(800_000 + host / 10).to_string()));
        let uid = u32::try_from(2000 + host / 10).ok();
        let curve = Curve::noisy(random, 0.0..length, LINE * 0.7 / HOSTS as f64 * if host < 30 { 200.0 } else { 1.0 });
        fleet.flow(if peer == host { host ^ 1 } else { peer }, Some(host), curve, ledger::owner::Owner { uid, ..who });
    }
    // A gap, so that there is a finding.
    fleet.flow(HOSTS, Some(HOSTS + 100), Curve::constant(0.0..length, LINE * 0.2), Default::default());
    fleet
}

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

/// A day of samples would not fit the run, so the day before `slot` gets copies of what the server derived for it.
fn fill_the_day(served: &Served, slot: Time) -> Result<()> {
    let read = |link: &str| -> Result<Value> {
        let select = format!("SELECT body FROM rollups WHERE link = '{link}' AND NOT hourly AND start = '{slot}'");
        Ok(serde_json::from_str(&psql(&served.data_dir(), &select)?)?)
    };
    let (link, tally, first) = (read("chi ny ")?, read("")?, (slot - HOUR * 24).floor(HOUR));
    let mut script =
        format!("DELETE FROM rollups WHERE start < '{slot}' AND (NOT hourly OR start < '{}');\n", slot.floor(HOUR));
    let mut put = |link: &str, hourly: bool, start: Time, body: String| {
        writeln!(
            script,
            "INSERT INTO rollups VALUES ('{link}', {hourly}, '{start}', now(), '{body}') ON CONFLICT DO NOTHING;"
        )
    };
    for hour in (0..=24).map(|n| first + HOUR * n) {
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
        "INSERT INTO owner_slots SELECT name, slot - n * interval '5 min', kind, body FROM owner_slots, generate_series(1, 12) AS n WHERE slot = '{slot}';"
    )?;
    psql(&served.data_dir(), &(script + "ANALYZE;")).map(drop)
}

pub fn bench() -> Result<()> {
    let slot = (now() - SLOT).floor(SLOT);
    let start = slot - Duration::from_secs(60);
    let fleet = fleet(start, (now() + AHEAD).since(start).as_secs_f64());
    let served = Served::start(&fleet.configuration()?)?;
    println!("\n10,000 simulated hosts and 50,000 ports on 502 switches, in windows of 10 s; server at {}", served.url);
    let mut feeder = Feeder::new(&fleet, |device| Box::new(dress::healthy(["a", "b", "c"][device % 3])));
    feeder.feed(&served.agents_url, &served.data_dir(), fleet.time(fleet.length))?;
    drop(feeder);
    let (fed, data_dir) = (now(), served.data_dir());
    psql(&data_dir, &rewind(fed))?;
    let is_derived = format!(
        "SELECT looked_at > '{fed}' AND EXISTS (SELECT FROM rollups WHERE start = '{slot}' AND link <> '' AND derived_at > '{fed}') FROM watch"
    );
    while psql(&data_dir, &is_derived)?.trim() != "t" {
        pause(Duration::from_secs(2))?;
    }
    fill_the_day(&served, slot)?;

    let end = slot + SLOT;
    for _ in 0..3 {
        let (started, report) = (Instant::now(), served.json(&format!("report {}..{end}", end - HOUR * 24))?);
        let (hosts, complete) = (&report["blind"]["agents"], report["completeness"].as_f64().unwrap_or(0.0) * 100.0);
        println!(
            "  a day's report on {hosts} hosts, {complete:.0}% complete: {:.2} s (target 10)",
            started.elapsed().as_secs_f64()
        );
    }
    let outcome = served.run_node("scripts/measure.js");
    let (peak, _) = usage::resident(served.pid()).context("the server ended")?;
    println!(
        "  the server's memory peaked at {:.1} GB; its data had {} s left",
        peak as f64 / 1e9,
        fleet.time(fleet.length).since(now()).as_secs()
    );
    outcome
}
