//! A service's figures as claims of their own, for the bytes that no agent saw at either end.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use super::divide::share_of;
use super::rows::Row;
use crate::model::host_sample::Peer;
use crate::model::owner::Owner;
use crate::model::pro_rata::Segments;
use crate::model::time::Span;
use crate::model::time::share_within;
use crate::model::traffic::{scale, total};
use crate::samples::books::{Books, Said};
use crate::topology::Service;
use crate::topology::{Port, Topology};

fn site<'a>(topology: &'a Topology, service: &'a Service, host: &str) -> Option<&'a str> {
    let declared = topology.ports.values().find(|port| port.name.as_deref() == Some(host)).map(|port| &port.at);
    let cabled = || {
        topology.links().iter().find(|link| link.host().is_some_and(|end| end.device == host))?.switch_ports().next()
    };
    declared
        .or_else(cabled)
        .and_then(|port| Some(topology.switches.get(&port.device)?.site.as_str()))
        .or(service.site.as_deref())
}

/// The payload that the agents in `far` exchanged, during `span`, with hosts in `near` that have none.
fn seen_by_agents(
    books: &Books,
    agents: &HashSet<IpAddr>,
    [near, far]: [&str; 2],
    they_receive: bool,
    span: Span,
) -> u64 {
    let (topology, mut seen) = (books.topology, Vec::new());
    for (host, report) in books.hosts().flat_map(|host| books.reports(host).map(move |report| (host, report))) {
        let is_far = |own: &&crate::model::host_sample::InterfaceReport| {
            topology.site_of_interface(&Port { device: host.into(), name: own.name.clone() }, &own.addresses)
                == Some(far)
        };
        for claim in report.interfaces.iter().filter(is_far).flat_map(|own| &own.claims) {
            let site = match &claim.peer {
                Peer::Address(address) if !agents.contains(address) => topology.prefixes.site(*address),
                Peer::Folded { prefix, has_agent: false, .. } => topology.prefixes.site(*prefix),
                _ => None,
            };
            let payload = Segments::to(&claim.peer, None).payload(if they_receive { claim.rx } else { claim.tx });
            seen.extend((site == Some(near)).then(|| share_within(span, report.span, payload)));
        }
    }
    total(seen)
}

/// `rows` are from hosts without an agent.
pub(super) fn claims(books: &Books, rows: &[(&Service, Row)]) -> Vec<Said> {
    let interfaces = books
        .hosts()
        .filter(|_| !rows.is_empty())
        .flat_map(|host| books.reports(host))
        .flat_map(|report| &report.interfaces);
    let (topology, agents): (_, HashSet<IpAddr>) =
        (books.topology, interfaces.flat_map(|own| own.addresses.iter().copied()).collect());
    let at_hand = books.hosts().flat_map(|host| books.reports(host)).map(|report| report.span).reduce(Span::hull);
    let (mut ways, mut sites) = (BTreeMap::<[&str; 2], [Vec<&(&Service, Row)>; 2]>::new(), BTreeMap::new());
    for both @ (service, Row { labels, .. }) in
        rows.iter().filter(|(_, row)| row.bytes > 0 && !row.labels.peer.is_some_and(|peer| agents.contains(&peer)))
    {
        let near = *sites.entry((&service.name, &labels.host)).or_insert_with(|| site(topology, service, &labels.host));
        if let Some((near, far)) =
            near.zip(labels.peer_site.as_deref().or_else(|| topology.prefixes.site(labels.peer?)))
        {
            ways.entry(if labels.received { [far, near] } else { [near, far] }).or_default()
                [usize::from(labels.received)]
            .push(both);
        }
    }
    let mut claims = Vec::new();
    for ([from, to], ends) in ways {
        // Both ends may report the same bytes, so only one is believed.
        let Some(rows) = ends.into_iter().max_by_key(|rows| total(rows.iter().map(|(_, row)| row.bytes))) else {
            continue;
        };
        let (received, unsure) =
            (rows[0].1.labels.received, || rows.iter().map(|(_, row)| row).filter(|row| row.labels.peer.is_none()));
        // A figure that names only a site may hold what that site's agents claim already.
        let span = unsure()
            .map(|row| row.span)
            .reduce(Span::hull)
            .zip(at_hand)
            .and_then(|(own, at_hand)| own.overlap(at_hand));
        let all = span.map_or(0, |span| total(unsure().map(|row| share_within(span, row.span, row.bytes))));
        let seen = span
            .map_or(0, |span| {
                seen_by_agents(books, &agents, if received { [to, from] } else { [from, to] }, !received, span)
            })
            .min(all);
        for (service, Row { labels, span, bytes }) in rows {
            let is_rough = labels.peer.is_none() && seen > 0;
            let (user, payload) = (
                [&labels.user, &labels.job, &labels.dataset].map(Clone::clone),
                if is_rough { scale(*bytes, all - seen, all) } else { *bytes },
            );
            claims.push(Said {
                host: labels.host.clone(),
                owner: Owner { self_reported: true, ..share_of(service, service.program.as_ref(), user) },
                received,
                sites: (from.into(), to.into()),
                span: *span,
                traffic: Segments::of(labels.peer.is_some_and(|peer| peer.is_ipv6()), None).wrap(payload),
                is_rough: is_rough && seen > all / 50,
            });
        }
    }
    claims
}
