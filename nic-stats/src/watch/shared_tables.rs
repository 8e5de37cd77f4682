//! What all network namespaces share: the tables of neighbours, and TCP's memory.

use std::net::IpAddr;

use ledger::model::host_health::{Level, Table, Vitals, stack};
use ledger::model::time::{Span, Time};

use super::counters::Counters;
use super::files::{Held, Root};
use super::{Every, Tick};

pub struct SharedTables {
    root: Root,
    protocols: Held,
    buffer: Vec<u8>,
    /// These files have a row for each core.
    every: Every,
    neighbours: Option<(Time, Counters)>,
}

/// What else the agent knows.
#[derive(Clone, Copy)]
pub struct Around {
    pub is_tracing: bool,
    /// Other namespaces than this host's use the tables too.
    pub is_in_a_container: bool,
}

impl SharedTables {
    pub fn new(root: Root) -> Self {
        let protocols = root.hold("proc/net/protocols");
        Self { root, protocols, buffer: Vec::new(), every: Every::seconds(2), neighbours: None }
    }

    fn number(&self, path: &str, place: usize) -> Option<u64> {
        self.root.read(path)?.split_ascii_whitespace().nth(place)?.parse().ok()
    }

    /// Only while TCP is under pressure.
    fn tcp_memory(&mut self, at: Time) -> Option<Level> {
        let row = self.protocols.read(&mut self.buffer)?.lines().find(|row| row.starts_with("TCP "))?;
        let mut columns = row.split_ascii_whitespace();
        let used = columns.nth(3)?.parse().ok().filter(|_| columns.next() == Some("yes"))?;
        let limit = self.number("proc/sys/net/ipv4/tcp_mem", 1).unwrap_or(0);
        Some(Level { table: Table::TcpMemory, at, used, limit, namespace: None })
    }

    /// The addresses that ARP has asked for in this namespace, and had no answer from.
    fn unanswered(&self) -> Vec<IpAddr> {
        let address = |row: &str| {
            let mut columns = row.split_ascii_whitespace();
            columns.next()?.parse().ok().filter(|_| columns.nth(1) == Some("0x0"))
        };
        self.root.read("proc/net/arp").unwrap_or_default().lines().filter_map(address).collect()
    }

    fn read_neighbours(&mut self, at: Time, around: Around) -> Option<Vitals> {
        let mut now = Counters::default();
        // Only the machine's first namespace has these files.
        let [arp, ndisc] = ["arp_cache", "ndisc_cache"].map(|name| {
            let text =
                ["proc/net", "proc/1/net"].iter().find_map(|folder| self.root.read(&format!("{folder}/stat/{name}")));
            now.add_rows("neighbour ", &text?)
        });
        let used = arp?.max(ndisc.unwrap_or(0));
        let (then, before) = self.neighbours.replace((at, now.clone()))?;
        let mut drops = stack::drops(&now.since(&before), Span::new(then, at));
        let is_full = |reason: &str| reason == "neighbour table_fulls";
        let unanswered = if drops.is_empty() { Vec::new() } else { self.unanswered() };
        // The tracer counts the packets themselves, and knows whose they were.
        let is_ours = !around.is_tracing && (!around.is_in_a_container || !unanswered.is_empty());
        drops.retain(|drops| is_full(&drops.reason) || is_ours);
        for drops in drops.iter_mut().filter(|drops| !is_full(&drops.reason)) {
            drops.outbound = true;
            drops.wanted = !unanswered.is_empty();
            drops.peer = unanswered.first().copied().filter(|_| unanswered.len() == 1);
        }
        let level = drops.iter().any(|drops| is_full(&drops.reason)).then(|| {
            let family = if arp >= ndisc { "ipv4" } else { "ipv6" };
            let limit = self.number(&format!("proc/sys/net/{family}/neigh/default/gc_thresh3"), 0).unwrap_or(0);
            Level { table: Table::Neighbours, at, used, limit, namespace: None }
        });
        Some(Vitals { drops, levels: level.into_iter().collect(), ..Vitals::default() })
    }

    pub fn read(&mut self, tick: Tick, around: Around) -> Vitals {
        let is_due = self.every.is_due(tick.at, tick.urgent);
        let mut vitals = is_due.then(|| self.read_neighbours(tick.at, around)).flatten().unwrap_or_default();
        vitals.levels.extend(self.tcp_memory(tick.at));
        vitals
    }
}
