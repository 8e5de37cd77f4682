//! Each core's time and backlog, second by second.

use std::collections::BTreeMap;

use ledger::model::host_health::strain::Ticks;
use ledger::model::host_health::{Rise, Signal, Source, Strain, Vitals};
use ledger::model::time::{Span, Time};

use super::Tick;
use super::files::{Held, Root};
use super::pollers::Pollers;

/// One core's row of `/proc/net/softnet_stat`. The counters have 32 bits, and wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Softnet {
    pub processed: u32,
    pub dropped: u32,
    pub squeezed: u32,
}

/// By the cores' own numbers, which have gaps where one is offline.
pub fn parse_stat(text: &str) -> BTreeMap<u32, Ticks> {
    let core = |line: &str| {
        let mut words = line.split_ascii_whitespace();
        let core = words.next()?.strip_prefix("cpu")?.parse().ok()?;
        let mut next = || words.next().and_then(|word| word.parse::<u64>().ok()).unwrap_or(0);
        let [user, nice, system, idle, iowait, irq, softirq, steal] = std::array::from_fn(|_| next());
        Some((core, Ticks { user: user + nice, system, idle: idle + iowait, softirq: irq + softirq, steal }))
    };
    text.lines().take_while(|line| line.starts_with("cpu")).filter_map(core).collect()
}

/// Only from Linux 5.10 does a row say whose it is. Before that there is one for each of the `online` cores.
pub fn parse_softnet(text: &str, online: impl Iterator<Item = u32>) -> BTreeMap<u32, Softnet> {
    let mut online = online.map(Some).chain(std::iter::repeat(None));
    let row = |line: &str| {
        let mut columns = line.split_ascii_whitespace();
        let mut column = |skipped| u32::from_str_radix(columns.nth(skipped)?, 16).ok();
        let (in_order, row) =
            (online.next()?, Softnet { processed: column(0)?, dropped: column(0)?, squeezed: column(0)? });
        Some((column(9).or(in_order)?, row))
    };
    text.lines().filter_map(row).collect()
}

#[derive(Default)]
struct Reading {
    ticks: BTreeMap<u32, Ticks>,
    softnet: BTreeMap<u32, Softnet>,
}

pub(super) struct Cores {
    stat: Held,
    softnet: Held,
    buffer: Vec<u8>,
    pollers: Pollers,
    last: Option<(Time, Reading)>,
}

fn backlog_drops(spent: &Reading, span: Span) -> Option<Rise> {
    let (&core, worst) = spent.softnet.iter().max_by_key(|(_, row)| row.dropped).filter(|(_, row)| row.dropped > 0)?;
    let dropping = || spent.softnet.values().filter(|row| row.dropped > 0);
    let total: u64 = dropping().map(|row| u64::from(row.dropped)).sum();
    let packets = dropping().map(|row| u64::from(row.processed)).sum();
    let place = (u64::from(worst.dropped) > total / 2).then_some(core);
    Some(Rise {
        signal: Signal::BacklogDropped,
        counter: "softnet dropped".into(),
        place,
        span,
        total,
        worst: total,
        packets,
    })
}

impl Reading {
    /// Of the cores that are in both.
    fn since(&self, earlier: &Self) -> Self {
        let softnet = self.softnet.iter().filter_map(|(&core, now)| {
            let then = earlier.softnet.get(&core)?;
            // More than half the way round is a core that came online again, and not a wrap.
            let rise = |now: u32, then| Some(now.wrapping_sub(then)).filter(|&rise| rise < u32::MAX / 2);
            let (processed, dropped) = (rise(now.processed, then.processed)?, rise(now.dropped, then.dropped)?);
            Some((core, Softnet { processed, dropped, squeezed: rise(now.squeezed, then.squeezed)? }))
        });
        let ticks = self.ticks.iter().filter_map(|(&core, now)| Some((core, now.since(*earlier.ticks.get(&core)?))));
        Self { ticks: ticks.collect(), softnet: softnet.collect() }
    }
}

impl Cores {
    pub fn new(root: &Root) -> Self {
        let (stat, softnet) = (root.hold("proc/stat"), root.hold("proc/net/softnet_stat"));
        Self { stat, softnet, buffer: Vec::new(), pollers: Pollers::new(root.clone()), last: None }
    }

    pub fn read(&mut self, tick: Tick) -> Vitals {
        let ticks = self.stat.read(&mut self.buffer).map(parse_stat).unwrap_or_default();
        let softnet = self.softnet.read(&mut self.buffer).map(|text| parse_softnet(text, ticks.keys().copied()));
        let now = Reading { softnet: softnet.unwrap_or_default(), ticks };
        let (start, spent) =
            self.last.as_ref().map_or((tick.at, Reading::default()), |(at, last)| (*at, now.since(last)));
        let span = Span::new(start, tick.at);
        let waits = self.pollers.waits(span, &spent.ticks);
        let sources = [
            (Source::Cores, now.ticks.is_empty()),
            (Source::Softnet, now.softnet.is_empty()),
            (Source::PollWait, self.pollers.is_empty()),
        ];
        let mut vitals = Vitals {
            watched: Some(span).filter(|span| !span.is_empty()).into_iter().collect(),
            seen: sources.into_iter().filter(|(_, missing)| !missing).map(|(source, _)| source).collect(),
            cores: u32::try_from(now.ticks.len()).unwrap_or(u32::MAX),
            nics: self.pollers.threaded(tick.interfaces),
            rises: backlog_drops(&spent, span).into_iter().collect(),
            ..Vitals::default()
        };
        let host_busy = spent.ticks.values().map(|ticks| ticks.busy()).sum::<u32>() / vitals.cores.max(1);
        for (&core, &ticks) in &spent.ticks {
            let row = spent.softnet.get(&core).copied().unwrap_or_default();
            let strain = Strain {
                processed: row.processed.into(),
                squeezed: row.squeezed.into(),
                host_busy,
                ..Strain::of(core, span, ticks)
            };
            // One for each thread that waited, since each polls another interface.
            let before = vitals.strains.len();
            let waiting = waits.iter().filter(|wait| wait.core == core);
            vitals.strains.extend(waiting.map(|wait| Strain {
                waited: wait.length,
                waiter: wait.thread.clone(),
                ..strain.clone()
            }));
            if vitals.strains.len() == before && strain.stands_out() {
                vitals.strains.push(strain);
            }
        }
        self.last = Some((tick.at, now));
        vitals
    }
}
