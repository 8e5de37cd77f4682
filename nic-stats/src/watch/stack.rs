//! What the kernel's stack dropped, in the agent's network namespace and in those of the host's containers.
//!
//! The agent's own namespace is read every second, and so is any that has just dropped; the others take turns.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use ledger::collect::drops::Asked;
use ledger::model::host_health::reasons::LOOKUP_FAILED;
use ledger::model::host_health::{Set, Source, Vitals, stack};
use ledger::model::time::Span;

use super::cgroups::{self, Mounts, Trees};
use super::files::{self, Held, Root};
use super::holders::Holders;
use super::namespace::{Conntrack, FILES, Namespace};
use super::shared_tables::{Around, SharedTables};
use super::sockets::{self, Found};
use super::tracer::Tracer;
use super::{DropReader, Every, Namer, Tick, routes};

const TURNS_A_SECOND: usize = 4;
const MAX_NAMESPACES: usize = 1024;

pub struct Stack {
    root: Root,
    namer: Namer,
    is_scoped: bool,
    /// The agent's own [`FILES`], with their buffers.
    files: [(Held, Vec<u8>); 3],
    /// By inode, the agent's own among them.
    namespaces: BTreeMap<u32, Namespace>,
    own: u32,
    shared: SharedTables,
    tracer: Option<Tracer>,
    holders: Holders,
    route_survey: Every,
    has_rejecting_route: bool,
}

/// The inode of a process's network namespace.
fn namespace_of(root: &Root, process: &str) -> Option<u32> {
    let link = fs::read_link(root.path(&format!("proc/{process}/ns/net"))).ok()?;
    link.to_str()?.strip_prefix("net:[")?.strip_suffix(']')?.parse().ok()
}

impl Stack {
    pub fn new(root: Root, mounts: &Mounts, namer: Namer, drops: Option<DropReader>) -> Self {
        let own = namespace_of(&root, "self").unwrap_or(0);
        Self {
            files: FILES.map(|name| (root.hold(&format!("proc/net/{name}")), Vec::new())),
            namespaces: [(own, Namespace::at(root.path("proc/net")))].into(),
            own,
            is_scoped: mounts.is_scoped,
            shared: SharedTables::new(root.clone()),
            tracer: drops.map(|reader| Tracer::new(root.clone(), reader)),
            holders: Holders::new(root.clone(), mounts, namer.clone()),
            route_survey: Every::seconds(5),
            has_rejecting_route: false,
            namer,
            root,
        }
    }

    fn find_namespaces(&mut self, trees: &Trees) {
        let mut before = std::mem::take(&mut self.namespaces);
        self.namespaces.extend(before.remove_entry(&self.own));
        for pid in trees.any.iter().filter_map(|(folder, _)| cgroups::first_process(folder)) {
            let Some(inode) = namespace_of(&self.root, &pid.to_string()) else { continue };
            if self.namespaces.len() < MAX_NAMESPACES && !self.namespaces.contains_key(&inode) {
                let mut known = before.remove(&inode).unwrap_or_default();
                known.pid = pid;
                known.folder = self.root.path(&format!("proc/{pid}/net"));
                known.is_gone = false;
                self.namespaces.insert(inode, known);
            }
        }
        // Its last drops are still to be read, and need its name.
        for (inode, mut ended) in before.into_iter().filter(|(_, known)| !known.is_gone) {
            ended.is_gone = true;
            ended.lacks_routes = false;
            ended.is_dropping = false;
            self.namespaces.insert(inode, ended);
        }
    }

    /// The pod, container or program whose namespace it is. `None` for the agent's own.
    fn name(&mut self, inode: u32) -> Option<String> {
        let namespace = self.namespaces.get_mut(&inode).filter(|_| inode != self.own)?;
        let name = namespace.name.get_or_insert_with(|| match (self.namer)(namespace.pid) {
            Some(owner) => owner.workload().unwrap_or_else(|| format!("the namespace of {}", owner.what())),
            None => format!("the namespace of process {}", namespace.pid),
        });
        Some(name.clone())
    }

    /// The containers' namespaces that are to be read now.
    fn turns(&self, tick: Tick, traced: &BTreeSet<u32>) -> Vec<u32> {
        let is_dropping = |(inode, other): &(&u32, &Namespace)| other.is_dropping || traced.contains(inode);
        let mut turns: Vec<_> =
            self.namespaces.iter().filter(|(inode, other)| **inode != self.own && !other.is_gone).collect();
        turns.sort_by_key(|turn| (!is_dropping(turn), turn.1.read_at()));
        let due = turns.iter().filter(|turn| is_dropping(turn)).count().min(4 * TURNS_A_SECOND) + TURNS_A_SECOND;
        let is_due = |(place, (_, other)): &(usize, (&u32, &Namespace))| {
            tick.urgent || other.read_at().is_none() || *place < due
        };
        turns.into_iter().enumerate().filter(is_due).map(|(_, (inode, _))| *inode).collect()
    }

    /// Returns the packets that each namespace that was read had moved.
    fn read_counters(&mut self, tick: Tick, traced: &BTreeSet<u32>, vitals: &mut Vitals) -> BTreeMap<u32, u64> {
        let setting = |name: &str| self.root.read(&format!("proc/sys/net/netfilter/{name}"))?.trim().parse().ok();
        let limit = setting("nf_conntrack_max");
        let entries = limit.and_then(|_| setting("nf_conntrack_count"));
        let mut packets = BTreeMap::new();
        let mut found = Found::new();
        for inode in [self.own].into_iter().chain(self.turns(tick, traced)) {
            let Some(namespace) = self.namespaces.get_mut(&inode) else { continue };
            let last = namespace.read_at().unwrap_or(tick.at);
            let read = if inode == self.own {
                let texts = self.files.each_mut().map(|(file, buffer)| file.read(buffer));
                let sources = [Source::Sockets, Source::StackCounters, Source::Conntrack];
                vitals.seen.add(sources.into_iter().filter(|_| texts[0].is_some()).collect::<Set>());
                namespace.read(tick.at, texts, Conntrack { limit, entries })
            } else {
                let texts = FILES.map(|name| files::read(namespace.folder.join(name)));
                namespace.read(tick.at, texts.each_ref().map(Option::as_deref), Conntrack { limit, entries: None })
            };
            let Some((mut own, rises, at_sockets)) = read else { continue };
            let name = (!own.drops.is_empty() || !own.levels.is_empty()).then(|| self.name(inode)).flatten();
            own.drops.iter_mut().for_each(|drops| drops.namespace.clone_from(&name));
            own.levels.iter_mut().for_each(|level| level.namespace.clone_from(&name));
            if inode == self.own {
                own.rises = stack::tcp(&rises, Span::new(last, tick.at));
            }
            vitals.join(own);
            found.extend(at_sockets);
            packets.insert(inode, stack::packets(&rises));
        }
        vitals.sockets = sockets::name(found, &mut self.holders);
        packets
    }

    pub fn read(&mut self, tick: Tick, trees: Option<&Trees>) -> Vitals {
        // An agent that has only veths is itself in a container, and the other namespaces are not its host's.
        let is_in_a_container = tick.interfaces.iter().all(|nic| nic.driver.name == "veth");
        if let Some(trees) = trees.filter(|_| self.is_scoped || !is_in_a_container) {
            self.find_namespaces(trees);
        }
        if self.tracer.is_some() && self.route_survey.is_due(tick.at, false) {
            self.has_rejecting_route = routes::has_rejecting_route(&self.root.path("proc/net"));
        }
        let asked = Asked {
            namespaces: self.namespaces.iter().filter(|(_, known)| !known.is_gone).map(|(inode, _)| *inode).collect(),
            failed_lookups: self.has_rejecting_route
                || self.namespaces.values().any(|namespace| namespace.lacks_routes),
        };
        // Before the counters, so that they hold all that was traced.
        let traced = self.tracer.as_mut().and_then(|tracer| tracer.take(tick.at, &asked));
        let mut vitals = self.shared.read(tick, Around { is_tracing: traced.is_some(), is_in_a_container });
        let dropping = traced.iter().flat_map(|(all, _)| all).map(|one| one.namespace).collect();
        let packets = self.read_counters(tick, &dropping, &mut vitals);
        if let Some((tracer, (mut traced, span))) = self.tracer.as_mut().zip(traced) {
            // A later table can have the route that the main one lacks.
            let lacks_routes = |inode| self.namespaces.get(&inode).is_some_and(|known| known.lacks_routes);
            traced.retain(|one| one.reason != LOOKUP_FAILED || lacks_routes(one.namespace));
            vitals.seen.add(Source::DropReasons);
            for (inode, mut drops) in tracer.sort(traced, span, &self.namespaces, &mut self.holders) {
                drops.namespace = self.name(inode);
                drops.packets = packets.get(&inode).copied().unwrap_or(0);
                vitals.drops.push(drops);
            }
        }
        vitals.bound_drops();
        vitals
    }
}
