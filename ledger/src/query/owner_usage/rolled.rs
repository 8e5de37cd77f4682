//! The same answer from five-minute sums, where the samples are too many to read.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{EVERY_CAUSE, HostUse, STEPS, Who, link_use, mark_the_odd};
use crate::answer::{Condition, Explanation, PeerShare};
use crate::attribute::grouping::largest;
use crate::diagnose::diagnosis::Cause;
use crate::diagnose::fleet_correlation::Occurrence;
use crate::diagnose::watched::{self, Watched};
use crate::model::series::{Grid, in_bits};
use crate::model::text::{count, some_of};
use crate::model::time::{SLOT, Span, Time};
use crate::model::traffic::{add, total};
use crate::summary::presence::{HOSTS_EXAMINED, PEERS, Presence};

/// `slots` are those of `wanted`, and `links` the answers for the links that many hosts share. `None` if it moved nothing.
pub fn from_rollups(
    wanted: &str,
    (span, now): (Span, Time),
    slots: &[(Time, Presence)],
    mut on_record: impl FnMut(&str) -> (Vec<Occurrence>, Watched),
    links: Vec<Explanation>,
) -> Option<Who> {
    let span = Span::new(span.start.floor(SLOT), span.end.ceil(SLOT).min(now));
    let grid = Grid::aligned(span, SLOT, SLOT, STEPS);
    // A name can be both a user's and a program's, and then the same bytes are under each.
    let mut moved: BTreeMap<&str, BTreeMap<Time, [u64; 2]>> = BTreeMap::new();
    for (slot, presence) in slots {
        for (host, both) in &presence.hosts {
            let known = moved.entry(host).or_default().entry(*slot).or_default();
            *known = [0, 1].map(|way| known[way].max(both[way]));
        }
    }
    let host = |(name, by_slot): (&str, BTreeMap<Time, [u64; 2]>)| {
        let (mut sums, mut series) = ([0; 2], vec![f64::NAN; grid.len]);
        for (slot, both) in by_slot {
            sums.iter_mut().zip(both).for_each(|(sum, more)| add(sum, more));
            let step = grid.place(slot).min(grid.len - 1);
            let seconds = grid.span(step..step + 1).overlap(span).map_or(f64::NAN, Span::seconds);
            series[step] = series[step].max(0.0) + total(both) as f64 / seconds;
        }
        HostUse { host: name.into(), rx_bytes: sums[0], tx_bytes: sums[1], bps: in_bits(&series), ..HostUse::default() }
    };
    let mut hosts: Vec<HostUse> = moved.into_iter().map(host).collect();
    let host_count = slots.iter().map(|(_, presence)| presence.host_count).max()?.max(hosts.len());
    hosts.sort_by_key(|host| Reverse(total([host.rx_bytes, host.tx_bytes])));
    hosts.truncate(HOSTS_EXAMINED);
    let is_whole = host_count == hosts.len();
    if is_whole {
        mark_the_odd(&mut hosts);
    }
    let mut watches = Vec::new();
    for host in &mut hosts {
        let (causes, watched) = on_record(&host.host);
        for Occurrence { cause, loss, warning, start, end, summary, minor, .. } in causes {
            let list = if warning { &mut host.warnings } else { &mut host.causes };
            list.push(Cause { summary, loss, minor, ..Cause::new(cause, Span::new(start, end)) });
        }
        host.coverage = Some(watched.coverage());
        watches.push(watched);
    }
    let watches = || hosts.iter().map(|host| host.host.as_str()).zip(watches.iter().copied());
    let unwatched: Vec<&str> = watches().filter(|(_, watched)| watched.is_none()).map(|(name, _)| name).collect();
    let examined = hosts.len() - unwatched.len();
    let unwatched = (!unwatched.is_empty()).then(|| (EVERY_CAUSE.into(), unwatched));
    let on_hosts = [watched::on_hosts(unwatched.into_iter().collect()), watched::not_checked(watches())].concat();

    let ways = links
        .into_iter()
        .flat_map(|Explanation { link, directions, .. }| directions.into_iter().map(move |way| (link.clone(), way)));
    let mut links: Vec<_> = ways.filter_map(|(link, way)| link_use(&link, way, wanted)).collect();
    links.sort_by_key(|used| (used.condition == Condition::Ok, Reverse(used.bytes)));

    let matched: BTreeSet<&String> = slots.iter().map(|(_, presence)| &presence.kind).collect();
    let of_one_kind = slots.iter().map(|(_, presence)| presence).filter(|one| Some(&&one.kind) == matched.first());
    let peers = largest(of_one_kind.flat_map(|one| &one.peers).map(|share| (share.peer.clone(), share.bytes)));
    let mut seen = BTreeSet::new();
    let owners = slots.iter().rev().flat_map(|(_, presence)| &presence.owners).filter(|owner| seen.insert(*owner));
    let used: BTreeSet<&String> = links.iter().map(|used| &used.link).collect();
    let of_links = (!used.is_empty()).then(|| format!("load, loss and squeezing on {}", some_of(used)));
    let unseen = [
        Some("its hosts' own links".into()),
        (!is_whole).then(|| format!("all but its {HOSTS_EXAMINED} busiest hosts")),
    ];
    let blind: Vec<String> = unseen.into_iter().flatten().chain(on_hosts).collect();
    Some(Who {
        name: wanted.into(),
        matched: matched.iter().map(|&kind| kind.clone()).collect(),
        start: span.start,
        end: span.end,
        owners: owners.take(20).cloned().collect(),
        host_count,
        chart_start: grid.span(0..0).start,
        chart_step_seconds: grid.step.as_secs_f64(),
        peers: peers.into_iter().take(PEERS).map(|(peer, bytes)| PeerShare { peer, bytes }).collect(),
        from_rollups: true,
        mounts: Vec::new(),
        checked: of_links
            .into_iter()
            .chain((examined > 0).then(|| format!("the causes on record for {}", count(examined, "host"))))
            .collect(),
        not_checked: blind.clone(),
        blind,
        hosts,
        links,
        traffic: None,
    })
}
