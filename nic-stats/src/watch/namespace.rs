//! One network namespace's counters, from one reading to the next.

use std::cell::OnceCell;
use std::net::IpAddr;
use std::path::PathBuf;

use ledger::model::host_health::stack::{self, Rises};
use ledger::model::host_health::{Level, Table, Vitals};
use ledger::model::time::{Span, Time};

use super::counters::Counters;
use super::sockets::{Found, Sockets};
use super::{files, routes};

pub const FILES: [&str; 3] = ["snmp", "snmp6", "netstat"];

#[derive(Default)]
pub struct Namespace {
    /// A process in it, and its `net` folder.
    pub pid: u32,
    pub folder: PathBuf,
    /// Whose it is, once that has been asked. The agent's own has no name.
    pub name: Option<String>,
    last: Option<(Time, Counters)>,
    sockets: Sockets,
    /// No process was found in it at the last survey.
    pub is_gone: bool,
    pub is_dropping: bool,
    /// Programs were told that there is no route.
    pub lacks_routes: bool,
    /// Its table of tracked connections was full at the last reading, and at the one before.
    conntrack_full: [bool; 2],
    addresses: OnceCell<Vec<IpAddr>>,
}

/// What the kernel says of netfilter's table, which each namespace can fill by itself.
#[derive(Clone, Copy, Default)]
pub struct Conntrack {
    pub limit: Option<u64>,
    /// Where the kernel has no `stat/nf_conntrack`, only the agent's own namespace tells this.
    pub entries: Option<u64>,
}

impl Namespace {
    pub fn at(folder: PathBuf) -> Self {
        Self { folder, ..Self::default() }
    }

    pub fn read_at(&self) -> Option<Time> {
        self.last.as_ref().map(|(at, _)| *at)
    }

    /// For a container's, which keeps the addresses that it starts with.
    pub fn has_address(&self, address: IpAddr) -> bool {
        self.addresses.get_or_init(|| routes::own_addresses(&self.folder)).contains(&address)
    }

    /// Whether netfilter's drops of new connections are for lack of room, just now.
    pub fn has_full_conntrack(&self) -> bool {
        self.conntrack_full.contains(&true)
    }

    /// Every lookup of a name with an IPv6 address probes for a route, which a host without IPv6 is right not to have.
    fn has_global_ipv6(&self) -> bool {
        files::read(self.folder.join("if_inet6"))
            .is_some_and(|all| all.lines().any(|line| line.starts_with(['2', '3'])))
    }

    /// `texts` are those of [`FILES`]. Returns what rose too, and the drops at sockets, which are still to be named.
    pub fn read(&mut self, at: Time, texts: [Option<&str>; 3], conntrack: Conntrack) -> Option<(Vitals, Rises, Found)> {
        let [snmp, snmp6, netstat] = texts;
        let mut now = Counters::default();
        now.add_groups(snmp?);
        now.add_groups(netstat.unwrap_or_default());
        now.add_lines(snmp6.unwrap_or_default());
        let table = conntrack.limit.and_then(|_| files::read(self.folder.join("stat/nf_conntrack")));
        let entries = table.and_then(|table| now.add_rows("conntrack ", &table)).or(conntrack.entries);
        let mut rises = now.since(self.last.as_ref().map_or(&Counters::default(), |(_, last)| last));
        let span = self.last.replace((at, now)).map(|(then, _)| Span::new(then, at));
        let found = self.sockets.read(&self.folder, &rises, span);

        let level = entries.zip(conntrack.limit).filter(|(used, limit)| *limit > 0 && *used > limit / 2);
        let level = level.map(|(used, limit)| Level { table: Table::Conntrack, at, used, limit, namespace: None });
        let has_dropped = span.is_some() && stack::untracked(&rises) > 0;
        let is_full = level.as_ref().is_some_and(|level| level.is_full() || (has_dropped && level.is_high()));
        self.conntrack_full = [is_full, self.conntrack_full[0]];
        let mut vitals = Vitals { levels: level.into_iter().collect(), ..Vitals::default() };
        let Some(span) = span else { return Some((vitals, Rises::new(), found)) };
        if rises.contains_key("Ip6OutNoRoutes") && !self.has_global_ipv6() {
            rises.remove("Ip6OutNoRoutes");
        }
        vitals.drops = stack::drops(&rises, span);
        self.lacks_routes = stack::has_failed_lookups(&rises);
        self.is_dropping = !found.is_empty() || is_full || vitals.drops.iter().any(|drops| drops.may_matter());
        Some((vitals, rises, found))
    }
}
