//! The kernel's drops that one rule has taken: whether they are a fault, how many, and whose.
//!
//! The tracepoint, a counter of the stack's, one of the NIC's and the log can all tell of one drop. The count is the
//! greatest of them, never their sum.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use super::super::losses::{SLACK, Taken, reading};
use super::super::{Case, Inquiry, describe, hull};
use crate::diagnose::diagnosis::{Cause, CauseKind, Hurt, Step};
use crate::model::host_health::drops::{REPEATED, SLIGHT};
use crate::model::host_health::fault::{Basis, FEWEST};
use crate::model::host_health::reasons::{Meaning, UNSORTED, UNSPECIFIED};
use crate::model::host_health::{Event, KernelDrops, LogLine, Signal};
use crate::model::intervals::Intervals;
use crate::model::owner::Owner;
use crate::model::service_port::UDP;
use crate::model::text::{count, some_of};
use crate::model::time::Span;
use crate::model::traffic::total;

const STEPS_SHOWN: usize = 4;
const PEERS_KEPT: usize = 8;
const VICTIMS_SHOWN: usize = 5;
/// Sockets that close and paths that learn their MTU drop in bursts. A fault goes on into a third second.
const PERSISTENT: Duration = Duration::from_millis(2200);
/// These count something else than packets.
const NOT_PACKETS: [&str; 4] =
    ["TcpRetransSegs", "neighbour res_failed", "TcpExtTCPMemoryPressures", "conntrack early_drop"];

fn is_fault_live(drops: &KernelDrops) -> bool {
    use Meaning::*;
    let is_persistent = drops.span.duration() >= PERSISTENT;
    drops.may_matter()
        && match drops.meaning() {
            Filtered | ReversePath | NoRoute | NoNeighbour | BadChecksum | Unanswered => drops.total >= REPEATED,
            // A veth drops in the same place for the second after its other end has gone.
            TooBig if drops.function.is_some() => is_persistent && drops.total >= FEWEST,
            TooBig => drops.total >= FEWEST * 10 || (is_persistent && drops.total >= FEWEST),
            Timeout => drops.total >= FEWEST,
            Resent => is_persistent && drops.total >= FEWEST * 10,
            SocketBusy => is_persistent && drops.share() >= SLIGHT * 10.0,
            // A function's name tells too little, unless a program here is missing the packets.
            Other if drops.reason == UNSPECIFIED => is_persistent && drops.wanted && drops.function.is_some(),
            NoRoom | Other => is_persistent && drops.reason != UNSORTED,
            _ => true,
        }
}

/// Whether they are a fault by themselves.
pub fn is_fault(drops: &KernelDrops, basis: Basis) -> bool {
    use Meaning::*;
    match (basis, drops.meaning()) {
        (Basis::Samples, _) => is_fault_live(drops),
        // Looking up a name probes for a route to each of its IPv6 addresses.
        (_, NoSocket) => false,
        _ if drops.reason == "Ip6OutNoRoutes" => false,
        (_, Pressure) => true,
        (_, Resent) => drops.total >= FEWEST * 10,
        (_, Timeout | NoRoom | SocketBusy | Other) => drops.total >= FEWEST && drops.share() >= SLIGHT,
        // Any host loses some of these as it starts, before its routes and neighbours are there.
        (Basis::Lifetime, NoRoute | NoNeighbour) => {
            drops.total >= FEWEST * 100 || (drops.total >= FEWEST * 10 && drops.share() >= SLIGHT)
        }
        (Basis::Lifetime, _) => drops.total >= FEWEST * 100 || (drops.total >= FEWEST && drops.share() >= 1e-5),
        _ => drops.total >= REPEATED,
    }
}

/// "UDP port 9000".
fn service(drops: &KernelDrops) -> Option<String> {
    let protocol = match drops.protocol {
        6 => "TCP",
        17 => "UDP",
        1 | 58 => return Some("ICMP".into()),
        _ => return None,
    };
    Some(drops.port.map_or(protocol.into(), |port| format!("{protocol} port {port}")))
}

/// The keys by the drops of each, the most first.
fn ranked<'a, K: Ord>(drops: &[&'a KernelDrops], key: impl Fn(&'a KernelDrops) -> Option<K>) -> Vec<(K, Dropped<'a>)> {
    let mut groups: BTreeMap<K, Dropped> = BTreeMap::new();
    for (key, one) in drops.iter().filter_map(|&one| Some((key(one)?, one))) {
        groups.entry(key).or_default().drops.push(one);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_cached_key(|(_, own)| Reverse(total(own.drops.iter().map(|one| one.total))));
    groups
}

#[derive(Debug, Default)]
pub struct Dropped<'a> {
    pub drops: Vec<&'a KernelDrops>,
    /// Of the interfaces' own counters, each with its interface.
    pub counted: Vec<(&'a str, Taken<'a>)>,
    pub lines: Vec<&'a LogLine>,
}

impl<'a> Dropped<'a> {
    /// Removes from the inquiry all the drops that are `wanted`, whether or not they are a fault.
    pub fn all(inquiry: &mut Inquiry<'a>, wanted: impl Fn(&KernelDrops) -> bool) -> Self {
        Self { drops: inquiry.drops.extract_if(.., |one| wanted(one)).collect(), ..Self::default() }
    }

    /// Removes those of the `wanted` that are a fault, and with them the others of the same seconds.
    pub fn faults(inquiry: &mut Inquiry<'a>, wanted: impl Fn(&KernelDrops) -> bool) -> Self {
        let basis = inquiry.case.basis;
        let mut faults = Self::all(inquiry, |one| wanted(one) && is_fault(one, basis));
        let times = faults.times().widen(SLACK);
        faults.drops.extend(Self::all(inquiry, |one| wanted(one) && times.overlaps(one.span)).drops);
        faults
    }

    /// Also removes what the interfaces counted as `signal`.
    pub fn and_counted(mut self, inquiry: &mut Inquiry<'a>, signal: Signal) -> Self {
        for nic in &inquiry.case.vitals.nics {
            let own = inquiry.losses.take(Some(&nic.name), |rise| rise.signal == signal);
            self.counted.extend((!own.0.is_empty()).then_some((nic.name.as_str(), own)));
        }
        self
    }

    /// Adds the log's lines. The log is the whole machine's, so in a container they only bear out what was counted.
    pub fn and_logged(mut self, case: &'a Case, event: Event) -> Self {
        if !self.is_empty() || !case.is_in_a_container() {
            self.lines.extend(case.vitals.log.iter().filter(|line| line.event == event));
        }
        self
    }

    pub fn is_empty(&self) -> bool {
        self.drops.is_empty() && self.counted.is_empty() && self.lines.is_empty()
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        let lines = self.lines.iter().map(|line| Span::new(line.at - Duration::from_secs(1), line.at));
        self.drops.iter().map(|one| one.span).chain(self.counted.iter().flat_map(|(_, own)| own.spans())).chain(lines)
    }

    pub fn times(&self) -> Intervals {
        self.spans().collect()
    }

    /// `None` if nothing counted them.
    pub fn total(&self) -> Option<u64> {
        let mut sums: BTreeMap<&Option<String>, [u64; 2]> = BTreeMap::new();
        for one in self.drops.iter().filter(|one| !NOT_PACKETS.contains(&one.reason.as_str())) {
            let sum = &mut sums.entry(&one.namespace).or_default()[usize::from(one.traced)];
            *sum = sum.saturating_add(one.total);
        }
        let by_the_stack = total(sums.into_values().map(|[counted, traced]| counted.max(traced)));
        Some(by_the_stack.max(total(self.counted.iter().map(|(_, own)| own.total())))).filter(|total| *total > 0)
    }

    /// "1,200 packets".
    pub fn packets(&self) -> String {
        self.total().map_or("packets".into(), |total| count(total, "packet"))
    }

    /// Whether it is enough, and a large enough part of the traffic, to page anyone.
    pub fn is_grave(&self) -> bool {
        !self.counted.is_empty()
            || self.drops.iter().any(|one| one.worst >= FEWEST && (one.wanted || one.share() >= SLIGHT))
    }

    /// Whether all that the tracer saw of them is UDP.
    fn spares_tcp(&self) -> bool {
        let mut traced = self.drops.iter().filter(|one| one.traced).peekable();
        self.counted.is_empty() && traced.peek().is_some() && traced.all(|one| one.protocol == u32::from(UDP))
    }

    pub fn peers(&self) -> Vec<IpAddr> {
        ranked(&self.drops, |one| one.peer).into_iter().map(|(peer, _)| peer).take(PEERS_KEPT).collect()
    }

    /// "198.18.1.7, 198.18.1.9", if any peer is known.
    pub fn addresses(&self) -> Option<String> {
        let peers = ranked(&self.drops, |one| one.peer);
        (!peers.is_empty()).then(|| some_of(peers.iter().map(|(peer, _)| peer.to_string())))
    }

    /// A listener's program is not always found in time. Its port's other drops then tell whose it is.
    pub fn by_owner(&self) -> Vec<Self> {
        let port = |one: &'a KernelDrops| (&one.namespace, one.protocol, one.port);
        let known: BTreeMap<_, &Owner> =
            self.drops.iter().filter_map(|one| Some((port(one), one.owner.as_ref()?))).collect();
        let owner = |one: &'a KernelDrops| Some(one.owner.as_ref().or_else(|| known.get(&port(one)).copied()));
        ranked(&self.drops, owner).into_iter().map(|(_, own)| own).collect()
    }

    pub fn victims(&self) -> Vec<(&'a Owner, Self)> {
        ranked(&self.drops, |one| one.owner.as_ref())
    }

    /// The one that all of them were on, if so.
    pub fn interface(&self) -> Option<String> {
        let traced = self.drops.iter().filter(|one| one.namespace.is_none()).filter_map(|one| one.interface.as_deref());
        let logged = self.lines.iter().map(|line| line.interface.as_str()).filter(|name| !name.is_empty());
        let mut names = traced.chain(self.counted.iter().map(|(name, _)| *name)).chain(logged);
        names.next().filter(|first| names.all(|name| name == *first)).map(String::from)
    }

    /// " in pod shop/web", if all of them were in one container's namespace.
    pub fn place(&self) -> String {
        let first = self.drops.first().and_then(|one| one.namespace.as_ref());
        let only = first.filter(|first| self.drops.iter().all(|one| one.namespace.as_ref() == Some(first)));
        only.map(|name| format!(" in {name}")).unwrap_or_default()
    }

    /// " from 198.18.1.7 (UDP port 9000)", for the most of them.
    pub fn route(&self) -> String {
        let Some((outbound, most)) =
            ranked(&self.drops, |one| Some(one.outbound).filter(|_| one.traced || one.peer.is_some()))
                .into_iter()
                .next()
        else {
            return String::new();
        };
        let peers = most.addresses().map(|peers| format!(" {} {peers}", if outbound { "to" } else { "from" }));
        let services = ranked(&most.drops, service);
        let services = (!services.is_empty()).then(|| format!(" ({})", some_of(services.iter().map(|(name, _)| name))));
        peers.unwrap_or_default() + &services.unwrap_or_default()
    }

    /// For drops of one reason, place and owner.
    fn step(&self, basis: Basis, verb: &str, unit: &str) -> Step {
        let first = self.drops[0];
        let (name, value) = (first.name(), total(self.drops.iter().map(|one| one.total)));
        let on = first.interface.as_ref().map(|name| format!(" on {name}")).unwrap_or_default();
        let whose = first.owner.as_ref().map(|owner| format!(" of {}", describe(owner))).unwrap_or_default();
        let text = match first.traced {
            true => format!("{verb} {}{whose}{}{on}{}: {name}", count(value, unit), self.route(), self.place()),
            false => format!("{}{}", reading(basis, &name, value), self.place()),
        };
        Step {
            counter: Some(name),
            value: Some(value),
            process: first.owner.as_ref().map(Owner::what),
            function: first.function.clone(),
            ..Step::seen(hull(self.spans()).start, text)
        }
    }

    /// `unit` is what the tracer counted, such as "packet".
    pub fn steps(&self, basis: Basis, verb: &str, unit: &str) -> Vec<Step> {
        let groups =
            ranked(&self.drops, |one| Some((one.traced, one.name(), &one.namespace, &one.interface, &one.owner)));
        let (traced, counted): (Vec<_>, Vec<_>) = groups.into_iter().partition(|((traced, ..), _)| *traced);
        let shown = traced.into_iter().take(STEPS_SHOWN).chain(counted.into_iter().take(STEPS_SHOWN));
        let mut steps: Vec<Step> = shown.map(|(_, own)| own.step(basis, verb, unit)).collect();
        steps.extend(self.counted.iter().flat_map(|(name, own)| own.steps(basis, |_| format!("{name} counted them"))));
        steps.extend(self.lines.first().map(|line| {
            let lines = total(self.lines.iter().map(|line| line.lines.into()));
            let more = if lines > 1 { format!(", the first of {}", count(lines, "line")) } else { String::new() };
            Step { value: Some(lines), ..Step::seen(line.at, format!("\"{}\"{more}", line.text)) }
        }));
        steps
    }

    /// `what` is made from each victim's own drops.
    pub fn hurt(&self, what: impl Fn(&Self) -> String) -> Vec<Hurt> {
        let hurt = |(owner, own): (&Owner, Self)| Hurt { owner: Some(owner.clone()), text: what(&own) + &own.route() };
        self.victims().into_iter().take(VICTIMS_SHOWN).map(hurt).collect()
    }

    pub fn lost(&self) -> Vec<Hurt> {
        let named = total(self.drops.iter().filter(|one| one.owner.is_some()).map(|one| one.total));
        let bound = if self.total() > Some(named) { "at least " } else { "" };
        self.hurt(|own| format!("lost {bound}{}", own.packets()))
    }

    /// All of a cause but its words.
    pub fn cause(&self, kind: CauseKind, basis: Basis) -> Cause {
        let whose = self.victims().first().map(|(owner, _)| *owner);
        let place = self.place();
        Cause {
            effect: format!("the kernel DROPPED {}{}{place}", self.packets(), self.route()),
            interface: self.interface(),
            dropped: self.total(),
            peers: self.peers(),
            minor: !self.is_grave(),
            spares_tcp: self.spares_tcp(),
            owner: whose.cloned(),
            evidence: self.steps(basis, "the kernel dropped", "packet"),
            ..Cause::during(kind, self.spans())
        }
    }

    /// Enters a cause, and its victims.
    pub fn report(&self, inquiry: &mut Inquiry, cause: Cause) {
        inquiry.hurt.extend(self.lost());
        inquiry.chains.push(vec![cause]);
    }
}
