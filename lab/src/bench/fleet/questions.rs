//! Times the command's answers while a large fleet reports, and checks them against what was simulated.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ledger::findings::{Finding, FindingKind};
use ledger::model::time::SLOT;
use ledger::model::time::Time;
use serde_json::Value;

use super::model::Model;
use crate::harness::served::Served;
use crate::harness::waiting::{now, pause};

const DAY: Duration = Duration::from_hours(24);

/// The questions come at uneven times, so that they meet every part of a window.
fn time(
    served: &Served,
    title: &str,
    count: u32,
    question: impl Fn(u32) -> String,
    is_right: impl Fn(&Value) -> bool,
) -> Result<()> {
    let mut times = Vec::new();
    for number in 0..count {
        pause(Duration::from_millis(fastrand::u64(100..700)))?;
        let (question, started) = (question(number), Instant::now());
        let printed = served.printed(&question)?;
        times.push(started.elapsed().as_millis());
        let answer: Value = serde_json::from_slice(&printed)?;
        ensure!(is_right(&answer), "`{question}` was answered wrongly: {:.3000}", answer.to_string());
    }
    times.sort_unstable();
    let [median, p95, worst] = [50, 95, 100].map(|share| times[(times.len() * share).div_ceil(100) - 1]);
    println!("  {title}: median {median} ms, p95 {p95}, worst {worst} of {count}");
    Ok(())
}

fn open_findings(served: &Served) -> Result<Vec<Finding>> {
    let mut open: Vec<Finding> = serde_json::from_value(served.json("findings --open")?["findings"].take())?;
    open.retain(|one| one.subject.kind != FindingKind::Blind);
    Ok(open)
}

/// The switches' backlog is there before the agents', which is a gap until theirs is summed up. Nothing later is one.
fn await_no_findings(served: &Served, backlog_end: Time) -> Result<()> {
    let started = Instant::now();
    while let Some(latest) = open_findings(served)?.into_iter().max_by_key(|one| one.end) {
        let can_wait = latest.end < backlog_end + SLOT && started.elapsed() < Duration::from_mins(15);
        ensure!(can_wait, "a healthy fleet has a finding: {}, until {}", latest.summary, latest.end);
        pause(Duration::from_secs(5))?;
    }
    Ok(())
}

/// From `since` on, all is as it was reported.
pub fn ask(served: &Served, model: &Model, since: Time, backlog_end: Time) -> Result<()> {
    let is_led = |answer: &Value| answer["directions"][0]["claims"][0]["user"] == model.leader().as_str();
    let is_in_detail = |answer: &Value| is_led(answer) && answer["from_rollups"] != true;
    let balances = |answer: &Value| is_in_detail(answer) && answer["directions"][0]["verdict"] == "balanced";
    let five = |number: u32| match since + Duration::from_secs(37) * number {
        start if number.is_multiple_of(2) && start + SLOT < now() => {
            format!("explain ny-chi {start}..{}", start + SLOT)
        }
        _ => "explain ny-chi now".into(),
    };
    time(served, "explain 5 min of the link (target p95 1,000)", 40, five, balances)?;
    let is_whole = |answer: &Value| answer["coverage"].as_f64() > Some(0.95);
    time(served, "a host's hour (1,000)", 40, |number| format!("host host-{} now --for 1h", number % 20), is_whole)?;
    let is_a_month =
        |answer: &Value| is_led(answer) && answer["directions"][0]["seconds"].as_f64() > Some(29.9 * 86_400.0);
    time(served, "the link's 30 days (1,000)", 40, |_| "explain ny-chi now --for 30d".into(), is_a_month)?;
    let is_used = |answer: &Value| {
        answer["measured_seconds"].as_f64() > Some(29.9 * 86_400.0) && answer["rows"][0]["p95_bps"].as_u64() > Some(0)
    };
    let is_led_for_a_month = |answer: &Value| is_used(answer) && answer["rows"][0]["name"] == model.leader().as_str();
    time(served, "30 days' usage by user (1,000)", 40, |_| "usage 30d".into(), is_led_for_a_month)?;
    let otherwise = |number: u32| format!("usage 30d --by {}", ["program", "job", "port"][number as usize % 3]);
    time(served, "the same by program, job or port (1,000)", 21, otherwise, is_used)?;
    let is_compared = |answer: &Value| answer["directions"][0]["rows"][0]["before_bytes"].as_u64() > Some(0);
    time(served, "diff of an hour against yesterday's (1,000)", 20, |_| "diff ny-chi --for 1h".into(), is_compared)?;
    let two = |number: u32| format!("diff ny-chi {} now", since + SLOT / 2 + Duration::from_secs(7) * number);
    time(served, "diff of two times 5 min (1,000)", 20, two, is_compared)?;
    time(served, "growth", 5, |_| "growth".into(), |answer| answer["directions"][0]["outlook"] == "no_trend")?;
    time(
        served,
        "a user's day (500)",
        40,
        |number| format!("who u{number} now --for 24h"),
        |answer| answer["host_count"] == 10,
    )?;
    let report = |_| format!("report {}..{}", now() - DAY, now());
    time(served, "a day's report (10,000)", 3, report, |answer| answer["blind"]["agents"] == model.hosts)?;
    time(served, "status", 3, |_| "status".into(), |answer| answer["agents_matched"] == model.hosts)?;
    let has_all = |answer: &Value| answer["links"].as_array().is_some_and(|links| links.len() == model.hosts + 1);
    time(served, "links (2,000)", 10, |_| "links".into(), has_all)?;
    let earlier = |number: u32| format!("links {}", since + SLOT / 2 + Duration::from_secs(37) * number);
    time(served, "links at earlier times (2,000)", 10, earlier, has_all)?;
    let is_balanced = |answer: &Value| answer["directions"][0]["verdict"] == "balanced";
    let of_a_host = |number: u32| format!("explain host-{}:eth0 now --for 50m", number % 20);
    time(served, "a host's link for 50 min (1,000)", 20, of_a_host, is_balanced)?;
    await_no_findings(served, backlog_end)?;

    let start = *model.gap.get_or_init(now);
    while open_findings(served)?.iter().all(|one| one.subject.kind != FindingKind::Gap) {
        ensure!(now().since(start) < SLOT, "the gap was not found");
        pause(Duration::from_secs(2))?;
    }
    println!("  a gap of 18% of the link is a finding after {} s", now().since(start).as_secs());
    let is_traced = |answer: &Value| {
        is_in_detail(answer) && answer["directions"][0]["suspects"][0]["port"] == model.culprit().as_str()
    };
    time(served, "explain 5 min with that gap, and its port (1,000)", 20, |_| "explain ny-chi now".into(), is_traced)
}
