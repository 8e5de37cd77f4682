//! The tour's simulated cloud hosts that have a past: each had trouble hours ago, and has been reporting ever since.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use ledger::model::host_health::reasons::CONNTRACK_HOOK;
use ledger::model::host_health::{Burst, KernelDrops, Level, Table, Vitals};
use ledger::model::host_sample::HostReport;
use ledger::model::owner::Owner;
use ledger::model::time::{Span, Time};

use super::cloud;
use crate::harness::product::upload;
use crate::simulator::owner;
use crate::stand_ins::replay::{Replay, zombie};

const WINDOW: Duration = Duration::from_secs(10);

/// A few minutes that are played to the real readers.
struct Episode {
    minutes_ago: u64,
    image: &'static str,
    script: fn(&mut Replay) -> Result<()>,
}

fn quiet(host: &mut Replay) -> Result<()> {
    zombie::with_pods(host, 400)?;
    host.pass(20)
}

fn leaks(host: &mut Replay) -> Result<()> {
    zombie::with_pods(host, 21_000)?;
    zombie::leak(host, 135)
}

fn asks_too_often(host: &mut Replay) -> Result<()> {
    quiet(host)?;
    (0..8).try_for_each(|_| host.add("linklocal_allowance_exceeded", 140).and_then(|()| host.pass(1)))
}

fn bursts(host: &mut Replay, owner: &Owner) -> Result<()> {
    quiet(host)?;
    for _ in 0..12 {
        host.burst(Burst {
            slot: Duration::from_millis(8),
            peak: 24_000_000_000,
            mean: 1_250_000_000,
            owner: Some(owner.clone()),
            share: 960,
            ..Burst::default()
        });
        host.add("bw_in_allowance_exceeded", 4200)?;
        host.pass(1)?;
    }
    Ok(())
}

/// Its table of connections is full for half a minute. The kernel's drops are invented, and not played to the readers.
fn fills_conntrack(host: &mut Replay) -> Result<()> {
    quiet(host)?;
    let first = host.reports.len();
    host.pass(30)?;
    let peer = Some("2001:db8:9::7".parse()?);
    for HostReport { span, vitals, .. } in &mut host.reports[first..] {
        let counted = KernelDrops {
            span: *span,
            reason: "conntrack drop".into(),
            total: 3100,
            worst: 340,
            packets: 2_000_000,
            ..KernelDrops::default()
        };
        let traced = KernelDrops {
            reason: "NETFILTER_DROP".into(),
            function: Some(CONNTRACK_HOOK.into()),
            traced: true,
            outbound: true,
            wanted: true,
            peer,
            protocol: 6,
            port: Some(443),
            owner: Some(owner("u1004", "crawler", None)),
            ..counted.clone()
        };
        vitals.drops = vec![counted, traced];
        vitals.levels =
            vec![Level { table: Table::Conntrack, at: span.end, used: 262_144, limit: 262_144, namespace: None }];
    }
    Ok(())
}

/// Each with the number in its address.
fn pasts() -> [(&'static str, u32, Vec<Episode>); 3] {
    let at = |minutes_ago, image, script| Episode { minutes_ago, image, script };
    let reset = at(245, "gpu-2026.11", |host| cloud::zombie(host, 64_000));
    let first_burst = at(1270, "base-2026.09", |host| bursts(host, &owner("u1002", "s5cmd", None)));
    let second_burst = at(70, "base-2026.09", |host| bursts(host, &owner("u1004", "rclone", None)));
    let leak = at(200, "gpu-2026.11", leaks);
    [
        ("aws-gpu9", 9, vec![reset, at(245, "gpu-2026.12", quiet)]),
        ("aws-gpu12", 12, vec![leak, at(200, "gpu-2026.12", quiet), at(50, "gpu-2026.12", asks_too_often)]),
        ("aws-etl5", 5, vec![first_burst, at(130, "base-2026.09", fills_conntrack), second_burst]),
    ]
}

pub struct Veteran {
    name: &'static str,
    /// The reports of its episodes that have not been sent.
    played: VecDeque<HostReport>,
    /// What it says between them.
    idle: Vitals,
    until: Time,
    sequence: u64,
    at_work: Box<dyn FnMut(&mut HostReport)>,
}

impl Veteran {
    /// Episodes that would come before `since` are played from then on.
    pub fn all(folder: &Path, since: Time, now: Time) -> Result<Vec<Self>> {
        let one = |(name, number, episodes): (&'static str, u32, Vec<Episode>)| {
            let mut played: VecDeque<HostReport> = VecDeque::new();
            for (place, Episode { minutes_ago, image, script }) in episodes.into_iter().enumerate() {
                let earliest = played.back().map_or(since, |last| last.span.end);
                let start = (now - Duration::from_mins(minutes_ago)).floor(WINDOW).max(earliest);
                let mut host = cloud::instance(&folder.join(format!("{name}-{place}")), start)?;
                script(&mut host)?;
                host.pass(10)?;
                played.extend(cloud::reports(host, image)?);
            }
            let last = &played.back().context("no episode was played")?.vitals;
            let mut idle = Vitals { seen: last.seen, cores: last.cores, nics: last.nics.clone(), ..Vitals::default() };
            idle.clip(Span::default());
            let until = played[0].span.start;
            Ok(Self { name, played, idle, until, sequence: 0, at_work: Box::new(cloud::at_work(number)?) })
        };
        pasts().into_iter().map(one).collect()
    }

    fn next(&mut self) -> HostReport {
        let span = Span::new(self.until, self.until + WINDOW);
        let is_played = self.played.front().is_some_and(|report| report.span.start <= self.until);
        let played = is_played.then(|| self.played.pop_front()).flatten();
        let vitals = Vitals { watched: vec![span], ..self.idle.clone() };
        let mut report = played.unwrap_or(HostReport { span, vitals, ..HostReport::default() });
        report.last = false;
        report.sequence = self.sequence;
        self.sequence += 1;
        self.until = report.span.end;
        (self.at_work)(&mut report);
        report
    }

    /// All that had been reported by `until`, and has not been fed yet.
    pub fn feed(&mut self, agents_url: &str, until: Time) -> Result<()> {
        let name = self.name;
        upload(agents_url, name, std::iter::from_fn(|| (self.until + WINDOW <= until).then(|| self.next())))
    }
}
