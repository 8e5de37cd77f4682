//! Simulated days from agents' reports and switches' counters through a real server, and their usage against the truth.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use ledger::answer::Explanation;
use ledger::collect::cardinality::Owners;
use ledger::model::host_sample::HostReport;
use ledger::model::time::{DAY, HOUR, MINUTE, Span, Time};
use ledger::usage::Usage;
use ledger::usage::growth::Growth;

use super::curve::Curve;
use super::feed::{Feeder, Finish, psql};
use super::{CHI, Fleet, LINE, NY, owner};
use crate::harness::served::Served;
use crate::harness::waiting::{now, pause};

const DAY_SECONDS: f64 = 86_400.0;
/// For this long each day, this many of u1003's jobs run at once. Each lasts a minute.
const BATCH: f64 = 600.0;
const JOBS: usize = 300;

fn fleet(seed: u64, span: Span) -> Fleet {
    let random = &mut Rng::with_seed(seed);
    let time = 0.0..span.seconds();
    let mut fleet = Fleet { start: span.start, ..Fleet::new(seed, time.end) };
    let store = fleet.add("store", NY, true);
    let gpu = fleet.add("gpu", CHI, true);
    let filers = [("ny-nas", NY), ("chi-nas", CHI)].map(|(name, site)| fleet.add(name, site, false));
    let growing = |at: f64| {
        let by_day = 0.6 - 0.4 * (std::f64::consts::TAU * at / DAY_SECONDS).cos();
        (300.0, LINE * (0.15 + 0.006 * at / DAY_SECONDS) * by_day * (0.9 + 0.2 * random.f64()))
    };
    fleet.flow(store, Some(gpu), Curve::of(time.clone(), growing), owner("u1001", "rsync", Some("884213")));
    fleet.flow(store, Some(gpu), Curve::daily(random, time.clone(), LINE * 0.2), owner("svc-mirror", "mirrord", None));
    let bursts = Curve::bursty(random, time.clone(), LINE * 0.05, [120.0, 900.0], true);
    fleet.flow(gpu, Some(store), bursts, owner("u1002", "python3", None));
    let backups = Curve::cron(random, time.clone(), LINE * 0.1, DAY_SECONDS / 4.0, 1200.0);
    fleet.flow(filers[0], Some(filers[1]), backups, owner("nobody", "snapmirror", None));
    for job in 0..JOBS {
        let batch = Curve::cron(random, time.clone(), LINE * 0.001, DAY_SECONDS, BATCH);
        fleet.flow(store, Some(gpu), batch, owner("u1003", "train", Some(&job.to_string())));
    }
    fleet
}

/// Gives u1003's jobs new numbers each minute.
fn renumber<'a>() -> Finish<'a> {
    Box::new(|report: &mut HostReport| {
        let mut used = Owners::default();
        let minute = report.span.start.nanos() / 60_000_000_000 % 1_000_000;
        for claim in report.interfaces.iter_mut().flat_map(|interface| &mut interface.claims) {
            let mut own = report.owners[claim.owner].clone();
            own.job = own.job.map(|job| if job.len() < 4 { format!("{minute}{job:0>3}") } else { job });
            claim.owner = used.intern(&own);
        }
        report.owners = used.list().into();
    })
}

/// Each user's bytes by `explain`, under "" the unclaimed ones, and under "*" the measured.
fn explained(served: &Served, days: impl Iterator<Item = Span>) -> Result<BTreeMap<String, i128>> {
    let mut sums: BTreeMap<String, i128> = BTreeMap::new();
    for Span { start, end } in days {
        let answer: Explanation =
            serde_json::from_value(served.json(&format!("explain ny-chi {start}..{end} --by user"))?)?;
        for way in answer.directions {
            *sums.entry("*".into()).or_default() += i128::from(way.measured_bytes.context("a day was not measured")?);
            *sums.entry(String::new()).or_default() += i128::from(way.unclaimed_bytes.context("a day has no claims")?);
            way.claims.iter().for_each(|row| *sums.entry(row.owner.who().into()).or_default() += i128::from(row.bytes));
        }
    }
    Ok(sums)
}

fn compare(served: &Served, fleet: &Fleet, span: Span, midnight: Duration) -> Result<()> {
    let usage: Usage = serde_json::from_value(served.json(&format!("usage {}..{}", span.start, span.end))?)?;
    let totals = &usage.totals;
    let mut found: BTreeMap<String, i128> =
        totals.rows.iter().map(|row| (row.name.name.clone(), row.bytes.into())).collect();
    found.insert("*".into(), totals.measured_bytes.unwrap_or(0).into());
    found.insert(String::new(), totals.unclaimed_bytes.unwrap_or(0).into());
    let days = Span::new(span.start - midnight, span.end - midnight).steps(DAY);
    let days =
        explained(served, days.filter_map(|day| Span::new(day.start + midnight, day.end + midnight).overlap(span)))?;
    ensure!(found == days, "usage has {found:?}, and its days add up to {days:?}");
    println!("  with days from {:02}:00 UTC, usage is the sum of explain to the byte", midnight.as_secs() / 3600);

    // A span's ends move back to the counter samples before them.
    let whole: Explanation =
        serde_json::from_value(served.json(&format!("explain ny-chi {}..{}", span.start, span.end))?)?;
    let mut truth: BTreeMap<&str, f64> = BTreeMap::new();
    for flow in fleet.flows.iter().filter(|flow| fleet.devices[flow.from].has_agent) {
        let way = &whole.directions[fleet.devices[flow.from].site];
        ensure!(way.start.distance(span.start).max(way.end.distance(span.end)) < MINUTE / 2, "not all was measured");
        let [from, to] = [way.start, way.end].map(|at| flow.curve.sent_by(at.since(fleet.start).as_secs_f64()));
        *truth.entry(flow.owner.who()).or_default() += to - from;
    }
    for (user, bytes) in truth {
        let off = (found.get(user).copied().unwrap_or(0) as f64 / bytes - 1.0).abs() * 100.0;
        println!("  {user} moved {:.1} GB, and usage is off by {off:.4}% (target 0.5)", bytes / 1e9);
        ensure!(off <= 0.5, "{user}'s usage is off by {off}%");
    }
    Ok(())
}

/// Loads `span`, which starts at a midnight of UTC, and checks it.
pub fn check(seed: u64, span: Span) -> Result<()> {
    let fleet = fleet(seed, span);
    let served = Served::start(&format!("retention = '90d'\n{}", fleet.configuration()?))?;
    let data_dir = served.data_dir();
    let mut feeder = Feeder::new(&fleet, |_| renumber());
    let jobs = span.steps(DAY).count() * JOBS * 10;
    println!(
        "{:.1} simulated days, in which u1003 has about {jobs} jobs; the server is at {}",
        span.seconds() / DAY_SECONDS,
        served.url
    );
    span.steps(DAY).try_for_each(|day| feeder.feed(&served.agents_url, &data_dir, day.end.min(span.end)))?;
    let is_done = format!(
        "SELECT NOT EXISTS (SELECT FROM minutes_due WHERE minute < '{0}')
            AND NOT EXISTS (SELECT FROM folds_due WHERE start + seconds * interval '1 s' <= '{0}')",
        span.end
    );
    while psql(&data_dir, &is_done)?.trim() != "t" {
        pause(Duration::from_secs(1))?;
    }
    compare(&served, &fleet, span, Duration::ZERO)?;
    compare(
        &served,
        &fleet,
        Span::new(span.start + Duration::from_secs(97), span.end - Duration::from_secs(611)),
        HOUR * 6,
    )?;
    let growth: Growth = serde_json::from_value(served.json(&format!("growth {}..{}", span.start, span.end))?)?;
    for way in &growth.directions {
        let owners: Vec<&String> = way.owners.iter().map(|one| &one.name.name).collect();
        println!("  {}: {}; that of {owners:?}", way.way, way.reason);
    }
    Ok(())
}

/// So many whole days, up to the last midnight.
pub fn days(count: u32) -> Span {
    let end: Time = (now() - HOUR).floor(DAY);
    Span::new(end - DAY * count, end)
}
