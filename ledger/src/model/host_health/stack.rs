//! The stack's counters, by `nstat`'s names for them, to vitals.

use std::collections::BTreeMap;

use super::drops::KernelDrops;
use super::fault::FEWEST;
use super::{Rise, Signal, SocketDrops, Source, Vitals};
use crate::model::time::Span;
use crate::model::traffic::total;

/// How much each counter rose.
pub type Rises = BTreeMap<String, u64>;

const TCP: [(Signal, &str, &str); 3] = [
    (Signal::Retransmitted, "TcpRetransSegs", "RetransSegs"),
    (Signal::OutOfOrder, "TcpExtTCPOFOQueue", "TCPOFOQueue"),
    (Signal::TimedOut, "TcpExtTCPAbortOnTimeout", "TCPAbortOnTimeout"),
];
const PACKETS: [&str; 4] = ["IpInReceives", "IpOutRequests", "Ip6InReceives", "Ip6OutRequests"];
/// For a text that has only some of the counters.
const SEGMENTS: [&str; 4] = ["TcpInSegs", "TcpOutSegs", "UdpInDatagrams", "UdpOutDatagrams"];
const FULL_BUFFERS: [&str; 2] = ["UdpRcvbufErrors", "Udp6RcvbufErrors"];
const FULL_LISTENERS: [&str; 1] = ["TcpExtListenOverflows"];
/// A text that has these is the whole of the counters, and not a part that somebody picked.
const OF_THE_WHOLE: [&str; 4] = ["IpInReceives", "TcpInSegs", "UdpInDatagrams", "IpExtInOctets"];

const HEAVILY_RESENT: f64 = 0.03;

/// Whether [`pasted`] has a use for the counter.
pub fn is_read(name: &str) -> bool {
    let lists: [&[&str]; 5] = [&PACKETS, &SEGMENTS, &FULL_BUFFERS, &FULL_LISTENERS, &OF_THE_WHOLE];
    super::reasons::of_counter(name).is_some()
        || lists.iter().any(|list| list.contains(&name))
        || TCP.iter().any(|(_, counter, _)| *counter == name)
}

fn sum(rises: &Rises, names: &[&str]) -> u64 {
    total(names.iter().filter_map(|name| rises.get(*name).copied()))
}

pub fn packets(rises: &Rises) -> u64 {
    sum(rises, &PACKETS).max(sum(rises, &SEGMENTS))
}

/// The connections that netfilter had no room for. Two that clash are counted as dropped too.
pub fn untracked(rises: &Rises) -> u64 {
    sum(rises, &["conntrack drop"]).saturating_sub(sum(rises, &["conntrack insert_failed"]))
}

pub fn has_failed_lookups(rises: &Rises) -> bool {
    sum(rises, &["IpOutNoRoutes", "Ip6OutNoRoutes"]) >= super::drops::REPEATED
}

/// The datagrams that found a socket full, and the connections that found a listener so.
pub fn overflows(rises: &Rises) -> [u64; 2] {
    [sum(rises, &FULL_BUFFERS), sum(rises, &FULL_LISTENERS)]
}

/// TCP's repairs, and the connections that it gave up.
pub fn tcp(rises: &Rises, span: Span) -> Vec<Rise> {
    let rise = |&(signal, name, counter): &(Signal, &str, &str)| {
        let total = *rises.get(name).filter(|rise| **rise > 0)?;
        Some(Rise { signal, counter: counter.into(), place: None, span, total, worst: total, packets: 0 })
    };
    TCP.iter().filter_map(rise).collect()
}

/// TCP finds a path's rate by losing a little, so only a large part of what it sent counts.
fn is_heavy(resent: u64, rises: &Rises) -> bool {
    let is_much_of = |sent: &u64| resent as f64 >= sent.saturating_add(resent) as f64 * HEAVILY_RESENT;
    resent >= FEWEST && rises.get("TcpOutSegs").is_some_and(is_much_of)
}

/// What the counters of drops say of one namespace.
pub fn drops<'a>(rises: &'a Rises, span: Span) -> Vec<KernelDrops> {
    let own = |(name, &rise): (&'a String, &u64)| match name.as_str() {
        "conntrack drop" => (name, untracked(rises)),
        "TcpRetransSegs" if !is_heavy(rise, rises) => (name, 0),
        _ => (name, rise),
    };
    let counted = rises.iter().map(own).filter(|(name, rise)| *rise > 0 && super::reasons::of_counter(name).is_some());
    let drops = |(name, total): (&String, u64)| KernelDrops {
        span,
        reason: name.clone(),
        total,
        worst: total.div_ceil(span.duration().as_secs().max(1)),
        packets: packets(rises),
        ..KernelDrops::default()
    };
    counted.map(drops).collect()
}

/// All that `nstat` or `netstat -s` tells, as if it had happened in `span`.
pub fn pasted(rises: &Rises, span: Span) -> Vitals {
    let full = [false, true].into_iter().zip(overflows(rises)).filter(|(_, total)| *total > 0);
    let socket = |(listener, total)| SocketDrops { span, listener, total, worst: total, ..SocketDrops::default() };
    let is_whole = OF_THE_WHOLE.iter().all(|name| rises.contains_key(*name));
    Vitals {
        seen: [Source::Sockets, Source::StackCounters].into_iter().filter(|_| is_whole).collect(),
        rises: tcp(rises, span),
        sockets: full.map(socket).collect(),
        drops: drops(rises, span),
        ..Vitals::default()
    }
}
