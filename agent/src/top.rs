//! `reconcile-agent top`: the claims of one host, live, with no server.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use ledger::model::host_sample::{Hook, HookState};
use ledger::model::owner::{Kind, Owner};
use ledger::model::service_port::{PortFields, ServicePort};
use ledger::model::text::{self, fit};
use ledger::model::time::Time;
use ledger::model::traffic::{Rate, Traffic};
use serde::Serialize;
use terminal::{print, print_json, units};
use tokio::time::{Instant, sleep_until};

use crate::Counting;
use crate::sampler::{Sampler, Window};

const REFRESH: Duration = Duration::from_secs(1);
const LIVE_ROWS: usize = 20;
/// Owners beyond this many in one run are added up as `other`.
const MAX_OWNERS: usize = 10_000;
/// Rows with a port in one run. Past them, an owner's further ports are one row.
const MAX_PORTS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum By {
    Port,
}

#[derive(Args)]
pub struct Options {
    /// Stop after this long [default: at Ctrl-C]
    #[arg(long = "for", value_name = "DURATION", value_parser = units::duration)]
    duration: Option<Duration>,
    /// Divide each owner's row by protocol and listening port
    #[arg(long, value_name = "WHAT")]
    by: Option<By>,
    #[command(flatten)]
    counting: Counting,
}

#[derive(Clone, Copy, Default, Serialize)]
struct Amounts {
    rx_bytes: u64,
    tx_bytes: u64,
    rx_frames: u64,
    tx_frames: u64,
}

impl Amounts {
    fn add(&mut self, rx: Traffic, tx: Traffic) {
        self.rx_bytes += rx.bytes;
        self.tx_bytes += tx.bytes;
        self.rx_frames += rx.frames;
        self.tx_frames += tx.frames;
    }

    fn bytes(self) -> u64 {
        self.rx_bytes + self.tx_bytes
    }
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    owner: &'a Owner,
    #[serde(skip)]
    port: Option<ServicePort>,
    #[serde(flatten)]
    port_fields: Option<PortFields>,
    #[serde(flatten)]
    total: Amounts,
    #[serde(skip)]
    latest: Amounts,
}

#[derive(Serialize)]
struct Summary<'a> {
    start: Time,
    end: Time,
    claims: Vec<Row<'a>>,
    /// The sum of the claims on each interface.
    interfaces: &'a BTreeMap<String, Amounts>,
    hooks: &'a [Hook],
}

#[derive(Default)]
struct Totals {
    start: Time,
    end: Time,
    is_by_port: bool,
    /// The table has no column for a guest's address, and so one row for all of them.
    keeps_addresses: bool,
    /// Each owner's amounts by port: in all, and in the latest window.
    owners: HashMap<Owner, BTreeMap<Option<ServicePort>, (Amounts, Amounts)>>,
    rows_with_ports: usize,
    latest: Duration,
    interfaces: BTreeMap<String, Amounts>,
    /// Their latest state, and every failure before.
    hooks: Vec<Hook>,
}

impl Totals {
    fn add(&mut self, window: Window) {
        (self.end, self.latest) = (window.span.end, window.span.duration());
        self.hooks.retain(|hook| hook.state == HookState::Failed && !window.hooks.contains(hook));
        self.hooks.extend(window.hooks);
        self.owners.values_mut().flat_map(BTreeMap::values_mut).for_each(|(_, latest)| *latest = Amounts::default());
        let mut by_owner = vec![BTreeMap::<_, [Traffic; 2]>::new(); window.owners.list().len()];
        for interface in window.interfaces {
            let sum = self.interfaces.entry(interface.name).or_default();
            for claim in interface.claims {
                sum.add(claim.rx, claim.tx);
                let [rx, tx] = by_owner[claim.owner].entry(claim.port.filter(|_| self.is_by_port)).or_default();
                *rx += claim.rx;
                *tx += claim.tx;
            }
        }
        for (owner, by_port) in window.owners.list().iter().zip(by_owner) {
            let owner = &Owner { guest_address: owner.guest_address.filter(|_| self.keeps_addresses), ..owner.clone() };
            let listed = self.owners.len() < MAX_OWNERS || self.owners.contains_key(owner);
            let rows = self.owners.entry(if listed { owner.clone() } else { Owner::of_kind(Kind::Other) }).or_default();
            let mut by_port: Vec<_> = by_port.into_iter().collect();
            by_port.sort_by_key(|(_, [rx, tx])| Reverse(rx.bytes + tx.bytes));
            for (port, [rx, tx]) in by_port {
                let port = port.filter(|_| self.rows_with_ports < MAX_PORTS || rows.contains_key(&port));
                self.rows_with_ports += usize::from(port.is_some() && !rows.contains_key(&port));
                let (total, latest) = rows.entry(port).or_default();
                total.add(rx, tx);
                latest.add(rx, tx);
            }
        }
    }

    fn summary(&self, live: bool) -> Summary<'_> {
        let mut claims = Vec::new();
        for (owner, rows) in &self.owners {
            for (&port, &(total, latest)) in rows {
                claims.push(Row { owner, port, port_fields: self.is_by_port.then(|| port.into()), total, latest });
            }
        }
        claims.sort_by_key(|row| (Reverse((if live { row.latest.bytes() } else { 0 }, row.total.bytes())), row.owner));
        Summary { start: self.start, end: self.end, claims, interfaces: &self.interfaces, hooks: &self.hooks }
    }

    /// With the latest window's rates if `live`, or else the mean rates.
    fn render(&self, live: bool) -> String {
        let (summary, elapsed) = (self.summary(live), self.end.since(self.start));
        let line = |names: [String; 3], rows: &[Row]| {
            let sum = |part: fn(&Row) -> u64| rows.iter().map(part).sum::<u64>();
            let (rx, tx) = (sum(|row| row.total.rx_bytes), sum(|row| row.total.tx_bytes));
            let latest = [sum(|row| row.latest.rx_bytes), sum(|row| row.latest.tx_bytes)]
                .map(|bytes| Rate::of(bytes, self.latest));
            let rates = if live { latest } else { [rx, tx].map(|bytes| Rate::of(bytes, elapsed)) };
            [&names[..], &rates.map(text::rate), &[rx, tx].map(text::volume)].concat()
        };
        let label = |label: String| [label, String::new(), String::new()];
        let (listed, rest) =
            summary.claims.split_at(summary.claims.len().min(if live { LIVE_ROWS } else { usize::MAX }));
        let third = if self.is_by_port { "PORT" } else { "JOB / UNIT" };
        let mut rows = vec![["WHO", "PROGRAM", third, "IN", "OUT", "RECEIVED", "SENT"].map(String::from).to_vec()];
        rows.extend(listed.chunks(1).map(|row| {
            let owner = row[0].owner;
            let third = if self.is_by_port {
                fit(&ServicePort::label(row[0].port), 22)
            } else {
                fit(&owner.workload().unwrap_or_default(), 18)
            };
            line([fit(owner.who(), 12), fit(&owner.what(), 22), third], row)
        }));
        rows.extend((!rest.is_empty()).then(|| line(label(text::count(rest.len(), "other")), rest)));
        rows.push(line(label("Total".into()), &summary.claims));
        let interfaces = fit(&text::some_of(self.interfaces.keys()), 40);
        let rates = if live { "the last second's" } else { "means" };
        let mut out = format!("{interfaces}  {} counted at the wire; rates are {rates}\n\n", text::duration(elapsed));
        out += &text::table(&rows, &[3, 4, 5, 6]);
        for hook in self.hooks.iter().filter(|hook| hook.state != HookState::Active) {
            out += &format!("NOT SEEN  {} hook: {}\n", hook.name, text::printable(&hook.detail));
        }
        out
    }
}

pub async fn top(options: Options, json: bool) -> Result<()> {
    const CLEAR: &str = "\x1b[H\x1b[2J";
    let mut stop = std::pin::pin!(terminal::stop_signal()?);
    let begun = crate::startup::begin(&options.counting, false)?;
    let mut sampler = Sampler::start(&options.counting, true, begun.rdma).await?;
    let live = !json && std::io::stdout().is_terminal();
    if !live {
        terminal::remark!("ready");
    }
    let mut totals = Totals {
        start: sampler.opened(),
        is_by_port: options.by == Some(By::Port),
        keeps_addresses: json,
        ..Totals::default()
    };
    let (end, mut tick) = (options.duration.map(|duration| Instant::now() + duration), Instant::now() + REFRESH);
    loop {
        let last = tokio::select! {
            () = sleep_until(end.map_or(tick, |end| end.min(tick))) => end.is_some_and(|end| end <= Instant::now()),
            () = &mut stop => true,
            () = sampler.new_device() => {
                sampler.survey().await?;
                continue;
            }
        };
        tick = Instant::now() + REFRESH;
        totals.add(sampler.close(None, &mut |_| None).await?);
        if live {
            print(&format!("{CLEAR}{}", totals.render(!last)))?;
        }
        match last {
            false => {}
            true if json => return print_json(&totals.summary(false)),
            true if live => return Ok(()),
            true => return print(&totals.render(false)),
        }
    }
}
