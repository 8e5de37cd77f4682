//! Packets that found their socket full, and whose socket it was.
//!
//! A namespace's totals are cheap, so its sockets are listed only in a second in which they rose.

use std::collections::HashMap;
use std::path::Path;

use ledger::model::host_health::SocketDrops;
use ledger::model::host_health::stack::{self, Rises};
use ledger::model::time::Span;

use super::holders::{Holder, Holders};
use super::socket_tables::{self as tables, Socket};

/// A socket's own count of drops holds these too.
const OTHER_DROPS: [&str; 4] = ["UdpInCsumErrors", "Udp6InCsumErrors", "UdpMemErrors", "Udp6MemErrors"];

/// Drops that are not yet named, each with its socket's inode.
pub type Found = Vec<(Option<u64>, SocketDrops)>;

/// What each UDP socket of one namespace had dropped when they were last listed, by inode.
#[derive(Default)]
pub struct Sockets(HashMap<u64, u64>);

impl Sockets {
    /// Those that dropped since the last listing, with how many. One that was not listed had dropped nothing by then.
    fn list(&mut self, folder: &Path) -> Vec<(Socket, u64)> {
        let listed = tables::dropping(folder);
        let earlier =
            std::mem::replace(&mut self.0, listed.iter().map(|socket| (socket.inode, socket.count)).collect());
        let rise =
            |socket: Socket| (socket, socket.count.saturating_sub(earlier.get(&socket.inode).copied().unwrap_or(0)));
        listed.into_iter().map(rise).collect()
    }

    /// `span` is `None` for the first reading, whose `rises` are the namespace's totals.
    pub fn read(&mut self, folder: &Path, rises: &Rises, span: Option<Span>) -> Found {
        let [mut datagrams, connections] = stack::overflows(rises);
        let has_dropped = datagrams > 0 || OTHER_DROPS.iter().any(|name| rises.contains_key(*name));
        let dropping = if has_dropped { self.list(folder) } else { Vec::new() };
        let Some(span) = span else { return Found::new() };
        let mut found = Found::new();
        let mut add = |socket: Option<Socket>, listener, total: u64| {
            let port = socket.map(|socket| socket.local.port().into());
            let worst = total.div_ceil(span.duration().as_secs().max(1));
            let drops = SocketDrops { span, listener, total, worst, port, ..SocketDrops::default() };
            found.extend((total > 0).then(|| (socket.map(|socket| socket.inode), drops)));
        };
        if datagrams > 0 {
            for (socket, rise) in dropping {
                datagrams = datagrams.saturating_sub(rise);
                add(Some(socket), false, rise);
            }
            add(None, false, datagrams);
        }
        if connections > 0 {
            let waiting = tables::backed_up(folder);
            let is_the_only = |first: &Socket| waiting.iter().all(|other| other.local.port() == first.local.port());
            add(waiting.first().copied().filter(is_the_only), true, connections);
        }
        found
    }
}

pub fn name(found: Found, holders: &mut Holders) -> Vec<SocketDrops> {
    holders.learn(found.iter().filter_map(|(inode, _)| *inode));
    let named = |(inode, drops): (Option<u64>, SocketDrops)| match inode.and_then(|inode| holders.of(inode).cloned()) {
        Some(Holder { pid, owner, cgroup }) => SocketDrops { pid: Some(pid), owner, cgroup, ..drops },
        None => drops,
    };
    found.into_iter().map(named).collect()
}
