//! Packets that found their socket full, and whose socket it was.
//!
//! A namespace's totals are cheap, so its sockets are listed only in a second in which they rose. The agent's own
//! namespace is read every second, and so is any that has just dropped; those of containers take turns.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ledger::model::host_health::{Rise, Signal, SocketDrops, Source, Vitals};
use ledger::model::owner::Owner;
use ledger::model::time::{Span, Time};

use super::cgroups::{self, Mounts, Trees};
use super::files::{self, Held, Root};
use super::socket_tables::{self as tables, Socket};
use super::{Namer, Tick};

const TURNS_A_SECOND: usize = 4;
const MAX_NAMESPACES: usize = 1024;
const MAX_HOLDERS: usize = 1024;
/// Looking through every process's descriptors takes at most one part in this many of the time.
const SEARCH_SHARE: u32 = 50;

const TCP: [(Signal, &str, &str); 3] = [
    (Signal::Retransmitted, "Tcp", "RetransSegs"),
    (Signal::OutOfOrder, "TcpExt", "TCPOFOQueue"),
    (Signal::TimedOut, "TcpExt", "TCPAbortOnTimeout"),
];

#[derive(Default)]
struct Namespace {
    /// The `net` folder of a process in it.
    folder: PathBuf,
    /// When it was last read, its full buffers and its full listeners.
    last: Option<(Time, [u64; 2])>,
    drops: HashMap<u64, u64>,
    is_dropping: bool,
}

#[derive(Clone)]
struct Holder {
    pid: u32,
    owner: Option<Owner>,
    cgroup: Option<String>,
}

pub struct Sockets {
    root: Root,
    namer: Namer,
    is_scoped: bool,
    cpu_is_v2: bool,
    /// `snmp`, `snmp6` and `netstat`, with their buffers.
    files: [(Held, Vec<u8>); 3],
    own: Namespace,
    others: BTreeMap<PathBuf, Namespace>,
    tcp: Option<(Time, [Option<u64>; 3])>,
    holders: HashMap<u64, Option<Holder>>,
    next_search: Instant,
}

/// Drops that are not yet named, each with its socket's inode.
type Found = Vec<(Option<u64>, SocketDrops)>;

impl Namespace {
    fn read(&mut self, at: Time, [snmp, snmp6, netstat]: [Option<&str>; 3], found: &mut Found) {
        let Some(buffers) = snmp.and_then(|snmp| tables::buffer_errors(snmp, snmp6)) else { return };
        let now = [buffers, netstat.and_then(|text| tables::counter(text, "TcpExt", "ListenOverflows")).unwrap_or(0)];
        let Some((then, before)) = self.last.replace((at, now)) else {
            let listed = if buffers > 0 { tables::dropping(&self.folder) } else { Vec::new() };
            self.drops = listed.iter().map(|socket| (socket.inode, socket.count)).collect();
            return;
        };
        let [mut datagrams, connections] = [0, 1].map(|n| now[n].saturating_sub(before[n]));
        self.is_dropping = datagrams + connections > 0;
        let mut add = |socket: Option<Socket>, listener, total: u64| {
            let (span, port) = (Span::new(then, at), socket.map(|socket| socket.port));
            let worst = total.div_ceil(span.duration().as_secs().max(1));
            let drops = SocketDrops { span, listener, total, worst, port, ..SocketDrops::default() };
            found.extend((total > 0).then(|| (socket.map(|socket| socket.inode), drops)));
        };
        if datagrams > 0 {
            // A socket that was not listed before had dropped nothing by then.
            let earlier = std::mem::take(&mut self.drops);
            for socket in tables::dropping(&self.folder) {
                self.drops.insert(socket.inode, socket.count);
                let rise = socket.count.saturating_sub(earlier.get(&socket.inode).copied().unwrap_or(0));
                datagrams = datagrams.saturating_sub(rise);
                add(Some(socket), false, rise);
            }
            add(None, false, datagrams);
        }
        if connections > 0 {
            let waiting = tables::backed_up(&self.folder);
            add(
                waiting.first().copied().filter(|first| waiting.iter().all(|other| other.port == first.port)),
                true,
                connections,
            );
        }
    }
}

impl Sockets {
    pub fn new(root: Root, mounts: &Mounts, namer: Namer) -> Self {
        Self {
            files: ["snmp", "snmp6", "netstat"].map(|name| (root.hold(&format!("proc/net/{name}")), Vec::new())),
            own: Namespace { folder: root.path("proc/net"), ..Namespace::default() },
            is_scoped: mounts.is_scoped,
            cpu_is_v2: mounts.cpu.as_ref().is_none_or(|cpu| cpu.is_v2),
            others: BTreeMap::new(),
            tcp: None,
            holders: HashMap::new(),
            next_search: Instant::now(),
            namer,
            root,
        }
    }

    fn find_namespaces(&mut self, trees: &Trees) {
        let namespace = |process: &str| fs::read_link(self.root.path(&format!("proc/{process}/ns/net"))).ok();
        let own = namespace("self");
        let mut before = std::mem::take(&mut self.others);
        for pid in trees.any.iter().filter_map(|(folder, _)| cgroups::first_process(folder)) {
            let Some(id) = namespace(&pid.to_string()).filter(|id| Some(id) != own.as_ref()) else { continue };
            if self.others.len() < MAX_NAMESPACES && !self.others.contains_key(&id) {
                let known = before.remove(&id).unwrap_or_default();
                self.others.insert(id, Namespace { folder: self.root.path(&format!("proc/{pid}/net")), ..known });
            }
        }
    }

    fn describe(&self, pid: u32) -> Holder {
        let cgroups = self.root.read(&format!("proc/{pid}/cgroup")).unwrap_or_default();
        let cgroup = cgroups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let limits_cpu =
                if self.cpu_is_v2 { controllers.is_empty() } else { controllers.split(',').any(|one| one == "cpu") };
            limits_cpu.then(|| path.to_owned())
        });
        Holder { pid, owner: (self.namer)(pid), cgroup }
    }

    /// Where several processes hold a socket, it was handed to the youngest.
    fn search(&mut self, inodes: &[u64]) {
        let (began, mut youngest) = (Instant::now(), HashMap::<u64, (Option<u64>, u32)>::new());
        for pid in self.root.processes() {
            let descriptors = fs::read_dir(self.root.path(&format!("proc/{pid}/fd"))).into_iter().flatten().flatten();
            let inode =
                |target: PathBuf| target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse::<u64>().ok();
            for held in descriptors
                .filter_map(|one| inode(fs::read_link(one.path()).ok()?))
                .filter(|held| inodes.contains(held))
            {
                let started = self.root.stat(pid).map(|stat| stat.starttime);
                let known = youngest.entry(held).or_default();
                *known = (*known).max((started, pid));
            }
        }
        self.next_search = Instant::now() + (began.elapsed() * SEARCH_SHARE).min(Duration::from_secs(60));
        if self.holders.len() > MAX_HOLDERS {
            self.holders.clear();
        }
        for inode in inodes {
            self.holders.insert(*inode, youngest.get(inode).map(|&(_, pid)| self.describe(pid)));
        }
    }

    fn name(&mut self, found: Found) -> Vec<SocketDrops> {
        let is_gone = |holder: &Holder| !self.root.path(&format!("proc/{}", holder.pid)).exists();
        let is_unknown =
            |inode: &u64| self.holders.get(inode).is_none_or(|holder| holder.as_ref().is_some_and(is_gone));
        let unknown: Vec<u64> = found.iter().filter_map(|(inode, _)| *inode).filter(is_unknown).collect();
        unknown.iter().for_each(|inode| drop(self.holders.remove(inode)));
        if !unknown.is_empty() && Instant::now() >= self.next_search {
            self.search(&unknown);
        }
        let named = |(inode, drops): (Option<u64>, SocketDrops)| match inode
            .and_then(|inode| self.holders.get(&inode)?.clone())
        {
            Some(Holder { pid, owner, cgroup }) => SocketDrops { pid: Some(pid), owner, cgroup, ..drops },
            None => drops,
        };
        found.into_iter().map(named).collect()
    }

    pub fn read(&mut self, tick: Tick, trees: Option<&Trees>) -> Vitals {
        // An agent that has only veths is itself in a container, and the other namespaces are not its host's.
        if let Some(trees) =
            trees.filter(|_| self.is_scoped || tick.interfaces.iter().any(|nic| nic.driver.name != "veth"))
        {
            self.find_namespaces(trees);
        }
        let texts = self.files.each_mut().map(|(file, buffer)| file.read(buffer));
        let (mut found, mut vitals) = (Found::new(), Vitals::default());
        self.own.read(tick.at, texts, &mut found);
        vitals.seen = texts[0].iter().map(|_| Source::Sockets).collect();
        let now = TCP.map(|(_, group, name)| {
            [texts[0], texts[2]].into_iter().flatten().find_map(|text| tables::counter(text, group, name))
        });
        if let Some((then, before)) = self.tcp.replace((tick.at, now)) {
            let rise = |n: usize| {
                let (total, (signal, _, name)) = (now[n]?.checked_sub(before[n]?).filter(|&rise| rise > 0)?, TCP[n]);
                Some(Rise {
                    signal,
                    counter: name.into(),
                    place: None,
                    span: Span::new(then, tick.at),
                    total,
                    worst: total,
                    packets: 0,
                })
            };
            vitals.rises.extend((0..TCP.len()).filter_map(rise));
        }
        let mut turns: Vec<&mut Namespace> = self.others.values_mut().collect();
        turns.sort_by_key(|other| (!other.is_dropping, other.last.map(|(at, _)| at)));
        let dropping = turns.iter().filter(|other| other.is_dropping).count().min(4 * TURNS_A_SECOND);
        let is_first = |other: &Namespace| other.last.is_none();
        for (place, other) in turns.into_iter().enumerate() {
            if tick.urgent || is_first(other) || place < dropping + TURNS_A_SECOND {
                let texts = ["snmp", "snmp6", "netstat"].map(|name| files::read(other.folder.join(name)));
                other.read(tick.at, texts.each_ref().map(Option::as_deref), &mut found);
            }
        }
        vitals.sockets = self.name(found);
        vitals
    }
}
