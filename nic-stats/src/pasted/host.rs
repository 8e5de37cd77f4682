//! The counters that are the whole host's, to vitals. What two tools both show is taken once.

use std::collections::{BTreeMap, BTreeSet};

use ledger::model::host_health::fault::FEWEST;
use ledger::model::host_health::stack::{self, Rises};
use ledger::model::host_health::{Source, Vitals};
use ledger::model::text::number;
use ledger::model::traffic::total;

use super::readings::{Series, Tool};
use super::{DUMPED, Unread, softnet};

/// Counters that hold others, with those.
const SUMS: [(&str, &[&str]); 8] = [
    ("UdpInErrors", &["UdpRcvbufErrors", "UdpInCsumErrors", "UdpMemErrors"]),
    ("Udp6InErrors", &["Udp6RcvbufErrors", "Udp6InCsumErrors", "Udp6MemErrors"]),
    ("TcpInErrs", &["TcpInCsumErrors"]),
    ("TcpExtListenDrops", &["TcpExtListenOverflows", "TcpExtTCPReqQFullDrop"]),
    ("TcpExtPruneCalled", &["TcpExtTCPRcvQDrop", "TcpExtTCPOFODrop"]),
    ("TcpExtRcvPruned", &["TcpExtTCPRcvQDrop", "TcpExtTCPOFODrop"]),
    ("IpReasmTimeout", &["IpReasmFails"]),
    ("Ip6ReasmTimeout", &["Ip6ReasmFails"]),
];

/// Whether a counter of the stack's counts drops that a sound host does not have.
pub fn is_of_drops(name: &str) -> bool {
    let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
    has(&["Drop", "Discards", "Err", "Prune", "ReasmTimeout"]) && !has(&["Icmp", "MPTcp", "DeferAccept", "AddrErrors"])
}

fn rises(all: &[&Series], unread: &mut Vec<Unread>) -> Rises {
    let mut by_tool: BTreeMap<(&String, Tool), u64> = BTreeMap::new();
    let mut doubtful = BTreeSet::new();
    for series in all {
        for (name, rise) in series.rises() {
            // Only conntrack has a name in several series, one for each core.
            match rise {
                Some(rise) => drop(
                    by_tool
                        .entry((name, series.tool))
                        .and_modify(|sum| *sum = sum.saturating_add(rise))
                        .or_insert(rise),
                ),
                None => drop(doubtful.insert(series.tool.name())),
            }
        }
    }
    unread.extend(doubtful.into_iter().map(|tool| Unread {
        what: format!("some counters of {tool}"),
        why: "they fell, or are in only one of the two readings".into(),
    }));
    let mut rises = Rises::new();
    for ((name, _), rise) in by_tool.into_iter().filter(|((_, tool), _)| *tool != Tool::Softnet) {
        rises.entry(name.clone()).and_modify(|most| *most = rise.max(*most)).or_insert(rise);
    }
    rises
}

/// The drops that no rule has a use for.
fn unused(rises: &Rises) -> impl Iterator<Item = Unread> {
    let packets = stack::packets(rises);
    rises.iter().filter(|(name, _)| is_of_drops(name) && !stack::is_read(name)).filter_map(move |(name, &rise)| {
        let parts = SUMS.iter().find(|(sum, _)| sum == name).map_or(&[][..], |(_, parts)| parts);
        let left = rise.saturating_sub(total(parts.iter().filter_map(|part| rises.get(*part).copied())));
        (left >= FEWEST.max(packets / 100_000).max(rise / 20)).then(|| Unread {
            what: format!("{} in {name}", number(left)),
            why: "it counts drops or errors, and nothing in this text says why".into(),
        })
    })
}

pub fn vitals(all: &[&Series], unread: &mut Vec<Unread>) -> Vitals {
    let rises = rises(all, unread);
    unread.extend(unused(&rises));
    let mut vitals = stack::pasted(&rises, DUMPED);
    if rises.contains_key("conntrack drop") {
        vitals.seen.add(Source::Conntrack);
    }
    for series in all.iter().filter(|series| series.tool == Tool::Softnet) {
        vitals.seen.add(Source::Softnet);
        vitals.rises.extend(softnet::rise(series, DUMPED));
    }
    vitals
}
