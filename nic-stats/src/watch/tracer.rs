//! Completes what the kernel's tracepoints saw: the functions that dropped, and the listeners that missed a packet.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use ledger::collect::drops::{Asked, Sorter, Traced, Way};
use ledger::model::host_health::KernelDrops;
use ledger::model::host_health::fault::FEWEST;
use ledger::model::host_health::reasons::CONNTRACK_HOOK;
use ledger::model::service_port::TCP;
use ledger::model::time::{Span, Time};

use super::files::Root;
use super::holders::Holders;
use super::namespace::Namespace;
use super::socket_tables::{self, Socket};
use super::symbols::Symbols;
use super::{DropReader, Every};

/// While few packets are dropped, a list of listeners is used for this long.
const LISTENERS_LAST: Duration = Duration::from_secs(5);
const MAX_SITES: usize = 4096;

pub struct Tracer {
    root: Root,
    reader: DropReader,
    last: Option<Time>,
    sorter: Sorter,
    /// The kernel's symbols take megabytes and a tenth of a second to load, and few functions ever drop.
    functions: HashMap<u64, String>,
    loading: Every,
    /// By namespace and protocol, with when they were listed.
    listeners: HashMap<(u32, u8), (Time, Vec<Socket>)>,
}

impl Tracer {
    pub fn new(root: Root, reader: DropReader) -> Self {
        let (last, sorter, functions, listeners) = Default::default();
        Self { root, reader, last, sorter, functions, loading: Every::seconds(10), listeners }
    }

    /// The drops since the last call, and that time. `None` if they could not be read.
    pub fn take(&mut self, at: Time, asked: &Asked) -> Option<(Vec<Traced>, Span)> {
        let traced = (self.reader)(asked)?;
        Some((traced, Span::new(self.last.replace(at).unwrap_or(at), at)))
    }

    fn name_functions(&mut self, traced: &mut [Traced], at: Time) {
        let is_new = |one: &&Traced| one.site != 0 && !self.functions.contains_key(&one.site);
        let new: Vec<&Traced> = traced.iter().filter(is_new).collect();
        let is_urgent = new.iter().any(|one| one.packets >= FEWEST);
        if !new.is_empty() && self.functions.len() < MAX_SITES && self.loading.is_due(at, is_urgent) {
            let symbols = Symbols::load(&self.root);
            // It is a return address, which can lie just past the end of its function.
            self.functions.extend(new.iter().map(|one| (one.site, symbols.name(one.site - 1).to_owned())));
        }
        for one in traced {
            one.function = self.functions.get(&one.site).filter(|name| !name.starts_with("0x")).cloned();
        }
    }

    fn listener(&mut self, one: &Traced, namespaces: &BTreeMap<u32, Namespace>, at: Time) -> Option<u64> {
        let port = one.local_port()?;
        let (inode, Namespace { folder, .. }) = match one.way {
            Way::Passing => {
                namespaces.iter().find(|(inode, other)| **inode != one.namespace && other.has_address(port.ip()))?
            }
            _ => namespaces.get_key_value(&one.namespace)?,
        };
        let key = (*inode, one.protocol);
        if one.packets >= FEWEST && self.listeners.get(&key).is_some_and(|(listed, _)| *listed != at) {
            self.listeners.remove(&key);
        }
        let (_, sockets) = self.listeners.entry(key).or_insert_with(|| match one.protocol {
            TCP => (at, socket_tables::tcp_listeners(folder).collect()),
            _ => (at, socket_tables::udp(folder).collect()),
        });
        sockets.iter().find(|socket| socket.takes(port)).map(|socket| socket.inode)
    }

    pub fn sort(
        &mut self,
        mut traced: Vec<Traced>,
        span: Span,
        namespaces: &BTreeMap<u32, Namespace>,
        holders: &mut Holders,
    ) -> Vec<(u32, KernelDrops)> {
        self.name_functions(&mut traced, span.end);
        self.listeners.retain(|_, (listed, _)| listed.distance(span.end) < LISTENERS_LAST);
        let mut inodes = Vec::new();
        for one in &mut traced {
            let namespace = namespaces.get(&one.namespace);
            // Netfilter gives one reason for its rules and for its table. A rule sees a connection that is already tracked.
            if one.reason == "NETFILTER_DROP" && !one.tracked && namespace.is_some_and(Namespace::has_full_conntrack) {
                one.function = Some(CONNTRACK_HOOK.into());
            }
            inodes.push(self.listener(one, namespaces, span.end));
        }
        holders.learn(inodes.iter().flatten().copied());
        for (one, inode) in traced.iter_mut().zip(inodes).filter_map(|(one, inode)| Some((one, inode?))) {
            one.has_listener = true;
            one.owner = holders.of(inode).and_then(|holder| holder.owner.clone());
        }
        self.sorter.sort(traced, span)
    }
}
