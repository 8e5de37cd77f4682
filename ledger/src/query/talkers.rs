//! One address or prefix: which users and programs talked to it, and what may have been missed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::owner_usage::{HostUse, Who};
use crate::answer::PeerShare;
use crate::answer::device::Device;
use crate::attribute::grouping::largest;
use crate::model::owner::{Kind, Owner};
use crate::model::prefixes::{Prefixes, is_routable};
use crate::model::service_port::{PortFields, ServicePort, as_fields};
use crate::model::text::{bounded, count, duration, some_of, verb, volume};
use crate::model::time::{DAY, Span};
use crate::model::traffic::{add, total};
use crate::samples::books::{Books, Enrolment};
use crate::summary::contacts::{Contact, Contacts, is_one_address};
use crate::summary::presence::{Directory, HOSTS_EXAMINED, PEERS};

const TALKERS: usize = 200;
const PORTS: usize = 20;
/// Hosts, ports and peers that are listed under one talker.
const LISTED: usize = 5;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PortShare {
    #[serde(flatten, with = "as_fields")]
    #[schemars(with = "PortFields")]
    pub port: Option<ServicePort>,
    /// Both ways.
    pub bytes: u64,
}

/// One owner, over all its hosts.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Talker {
    #[serde(flatten)]
    pub owner: Owner,
    /// What it received from the address, and sent to it.
    pub rx_bytes: u64,
    pub tx_bytes: u64,
    /// Mostly on connections that the address opened: this owner only answered.
    pub served: bool,
    /// The largest of each.
    pub hosts: Vec<String>,
    pub host_count: usize,
    pub ports: Vec<PortShare>,
    pub peers: Vec<PeerShare>,
}

/// What agents exchanged with an address or a prefix.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Talk {
    /// The host or appliance that has this address.
    pub device: Option<String>,
    /// The same, if it has no agent and a `[[port]]` gives it this address.
    #[serde(default)]
    pub on_port: Option<Device>,
    pub site: Option<String>,
    /// What they received from it and sent to it; `None` if no agent reported. The talkers add up to these.
    pub rx_bytes: Option<u64>,
    pub tx_bytes: Option<u64>,
    /// Largest first. A last one of kind `other` holds what the list leaves out.
    pub talkers: Vec<Talker>,
    /// The largest.
    pub ports: Vec<PortShare>,
    /// Bytes that are not among the above, and may have been with it: with peers that were folded into a prefix which
    /// holds it, and with peers that are not known at all. `None` if no agent reported.
    pub folded_bytes: Option<u64>,
    pub unplaced_bytes: Option<u64>,
}

/// As one with a port, a number that is too large, or a colon too many does.
fn looks_like_an_address(text: &str) -> bool {
    let is_v4 = text.split('.').count() == 4 && text.chars().all(|c| c.is_ascii_digit() || ".:".contains(c));
    is_v4 || (text.split(':').count() > 3 && text.chars().all(|c| c.is_ascii_hexdigit() || "[]:".contains(c)))
}

/// The address or prefix that a name stands for; `None` if it is neither, and an error if it is a mistake for one.
pub fn parse(name: &str) -> Option<Result<IpNet, String>> {
    let said = name
        .split_once([':', ' '])
        .filter(|(kind, _)| ["address", "prefix"].iter().any(|own| own.eq_ignore_ascii_case(kind)));
    let text = said.map_or(name, |(_, text)| text.trim());
    let (address, length) = text.split_once('/').map_or((text, None), |(address, length)| (address, Some(length)));
    let mistake = || {
        format!("\"{}\" is no address or prefix; write it like 192.0.2.7, 192.0.2.0/24 or 2001:db8::/32", bounded(text))
    };
    let Ok(address) = address.trim_matches(['[', ']']).parse::<IpAddr>() else {
        return (said.is_some() || looks_like_an_address(address)).then(|| Err(mistake()));
    };
    let Some(length) = length else { return Some(Ok(address.to_canonical().into())) };
    let net = length.parse().ok().and_then(|length: u8| match length.checked_sub(96) {
        Some(length) if address != address.to_canonical() => IpNet::new(address.to_canonical(), length).ok(),
        _ => IpNet::new(address, length).ok(),
    });
    Some(net.map(|net| net.trunc()).ok_or_else(mistake))
}

/// `address` or `prefix`, and how it is written.
pub fn written(wanted: IpNet) -> (&'static str, String) {
    if is_one_address(wanted) { ("address", wanted.addr().to_string()) } else { ("prefix", wanted.to_string()) }
}

/// Whether a peer is in `wanted`, or is a prefix that holds it. Received multicast is under its source too, so only a
/// question about groups has groups.
pub fn bears_on(wanted: IpNet, peer: IpNet) -> bool {
    peer.addr().is_multicast() == wanted.addr().is_multicast() && (wanted.contains(&peer) || peer.contains(&wanted))
}

pub struct Question<'a> {
    pub wanted: IpNet,
    pub span: Span,
    /// For their roster, topology and present. They need no samples.
    pub books: &'a Books<'a>,
    /// The sites' prefixes as they were when the span began.
    pub earlier: &'a Prefixes,
    /// The contacts are stored ones.
    pub from_rollups: bool,
}

type Amount = (Contact, [u64; 2]);

fn sums(amounts: &[Amount]) -> [u64; 2] {
    [0, 1].map(|way| total(amounts.iter().map(|(_, both)| both[way])))
}

fn ports(amounts: &[Amount], most: usize) -> Vec<PortShare> {
    let all = largest(amounts.iter().map(|(contact, both)| (contact.port, total(*both))));
    all.into_iter().take(most).map(|(port, bytes)| PortShare { port, bytes }).collect()
}

/// The busiest first.
fn hosts(contacts: &Contacts, amounts: &[Amount]) -> Vec<HostUse> {
    let mut all: BTreeMap<&String, [u64; 2]> = BTreeMap::new();
    for (host, both) in amounts.iter().filter_map(|(contact, both)| Some((contact.host?, both))) {
        all.entry(&contacts.hosts[host as usize])
            .or_default()
            .iter_mut()
            .zip(both)
            .for_each(|(sum, more)| add(sum, *more));
    }
    let host = |(host, [rx_bytes, tx_bytes]): (&String, [u64; 2])| HostUse {
        host: host.clone(),
        rx_bytes,
        tx_bytes,
        ..HostUse::default()
    };
    let mut all: Vec<HostUse> = all.into_iter().map(host).collect();
    all.sort_by_key(|host| Reverse(total([host.rx_bytes, host.tx_bytes])));
    all
}

fn peers(directory: &Directory, amounts: &[Amount], most: usize) -> Vec<PeerShare> {
    let name = |peer: IpNet| {
        let known = directory.name(peer.addr()).filter(|_| is_one_address(peer));
        known.map_or_else(|| written(peer).1, String::from)
    };
    let by_address = largest(amounts.iter().map(|(contact, both)| (contact.peer, total(*both))));
    let by_name = largest(by_address.into_iter().map(|(peer, bytes)| (name(peer), bytes)));
    by_name.into_iter().take(most).map(|(peer, bytes)| PeerShare { peer, bytes }).collect()
}

fn talkers(contacts: &Contacts, directory: &Directory, amounts: &[Amount]) -> Vec<Talker> {
    let others = Owner::of_kind(Kind::Other);
    let mut by_owner: BTreeMap<&Owner, Vec<Amount>> = BTreeMap::new();
    for &amount in amounts {
        by_owner.entry(amount.0.owner.map_or(&others, |at| &contacts.owners[at as usize].0)).or_default().push(amount);
    }
    let mut rest = by_owner.remove(&others).unwrap_or_default();
    let mut all: Vec<_> = by_owner.into_iter().collect();
    all.sort_by_cached_key(|(_, own)| Reverse(total(sums(own))));
    rest.extend(all.split_off(TALKERS.min(all.len())).into_iter().flat_map(|(_, own)| own));
    all.extend((!rest.is_empty()).then_some((&others, rest)));
    let talker = |(owner, own): (&Owner, Vec<Amount>)| {
        let both @ [rx_bytes, tx_bytes] = sums(&own);
        let served = total(own.iter().filter(|(contact, _)| contact.served).flat_map(|(_, both)| *both));
        let hosts = hosts(contacts, &own);
        Talker {
            owner: owner.clone(),
            rx_bytes,
            tx_bytes,
            served: served > total(both) / 2,
            host_count: hosts.len(),
            hosts: hosts.into_iter().take(LISTED).map(|used| used.host).collect(),
            ports: ports(&own, LISTED),
            peers: peers(directory, &own, LISTED),
        }
    };
    all.into_iter().map(talker).collect()
}

impl Question<'_> {
    /// An address folds into the longest of the sites' prefixes that holds it, and so into no wider one.
    fn may_be_in(&self, folded: IpNet) -> bool {
        let is_narrower =
            |all: &Prefixes| all.find(self.wanted).is_some_and(|(own, _)| own.prefix_len() > folded.prefix_len());
        !(is_narrower(self.earlier) && is_narrower(&self.books.topology.prefixes))
    }

    /// Each in a sentence, and in a few words.
    fn not_seen(&self, contacts: &Contacts, folded: &[Amount]) -> Vec<(String, String)> {
        let Books { timing, now, .. } = *self.books;
        let mut all = Vec::new();
        if !folded.is_empty() {
            let bytes = volume(total(sums(folded)));
            let name = |peer: IpNet| if peer.prefix_len() == 0 { "no site".into() } else { peer.to_string() };
            let prefixes: BTreeSet<String> = folded.iter().map(|(contact, _)| name(contact.peer)).collect();
            let hosts = hosts(contacts, folded);
            let place = if hosts.is_empty() {
                String::new()
            } else {
                format!(", as on {}", some_of(hosts.iter().map(|used| &used.host)))
            };
            all.push((
                format!(
                    "{bytes} with small peers in {} whose addresses were not kept{place}; some may have been with it",
                    some_of(prefixes)
                ),
                format!("{bytes} with small peers that may include it"),
            ));
        }
        if contacts.unplaced > 0 {
            let bytes = volume(contacts.unplaced);
            all.push((
                format!("{bytes} whose peer is not known: they bypassed the kernel, or an agent was down or had no room for them"),
                format!("{bytes} with unknown peers"),
            ));
        }
        if !is_routable(self.wanted.addr()) && self.wanted.prefix_len() > 0 {
            all.push((
                "agents keep no address that routers do not carry, such as this one".into(),
                "addresses that are not routed".into(),
            ));
        }
        let due = Span::new(self.span.start, self.span.end.min(timing.horizon(now)).max(self.span.start));
        let missing = due.duration().saturating_sub(contacts.reported.within(due));
        if missing > timing.window {
            let why = if self.from_rollups {
                "no agent reported, or its peers were not summed up"
            } else {
                "no agent reported, or its reports have expired"
            };
            all.push((
                format!("{} of the span, in which {why}", duration(missing)),
                format!("{} of the span", duration(missing)),
            ));
        }
        if !contacts.absent.is_empty() {
            let hosts = some_of(&contacts.absent);
            all.push((format!("some or all reports of {hosts}"), format!("missing reports of {hosts}")));
        }
        let has_stopped = |known: &Enrolment| {
            known.stopped && Span::new(due.start - DAY, due.end - timing.window).contains(known.reported.end)
        };
        let stopped: Vec<&String> =
            self.books.roster.iter().filter(|(_, known)| has_stopped(known)).map(|(host, _)| host).collect();
        if !stopped.is_empty() {
            let agents = verb(stopped.len(), "its agent was", "their agents were");
            let hosts = some_of(stopped);
            all.push((format!("the traffic of {hosts} since {agents} stopped"), format!("stopped agents on {hosts}")));
        }
        let sampled = "hosts that have no agent; where a link is sampled, `reconcile explain LINK` lists their flows";
        all.push((sampled.into(), "hosts without an agent".into()));
        all
    }

    /// `contacts` may be of other peers too.
    pub fn answer(&self, contacts: &Contacts) -> Who {
        let wanted = self.wanted;
        let near = contacts.amounts.iter().copied().filter(|(contact, _)| bears_on(wanted, contact.peer));
        let (sure, mut folded): (Vec<Amount>, Vec<Amount>) =
            near.partition(|(contact, _)| wanted.contains(&contact.peer));
        folded.retain(|(contact, _)| self.may_be_in(contact.peer));
        let directory = Directory::of(self.books);
        let known = |bytes: u64| (!contacts.reported.is_empty()).then_some(bytes);
        let [rx_bytes, tx_bytes] = sums(&sure).map(known);
        let talk = Talk {
            device: directory.name(wanted.addr()).filter(|_| is_one_address(wanted)).map(String::from),
            on_port: None,
            site: self.books.topology.prefixes.site(wanted).map(String::from),
            rx_bytes,
            tx_bytes,
            talkers: talkers(contacts, &directory, &sure),
            ports: ports(&sure, PORTS),
            folded_bytes: known(total(sums(&folded))),
            unplaced_bytes: known(contacts.unplaced),
        };
        let (kind, name) = written(wanted);
        let (blind, not_checked) = self.not_seen(contacts, &folded).into_iter().unzip();
        let mut hosts = hosts(contacts, &sure);
        let host_count = hosts.len();
        hosts.truncate(HOSTS_EXAMINED);
        let agents = self.books.roster.values().filter(|known| known.reported.overlap(self.span).is_some()).count();
        let named = talk.talkers.iter().filter(|one| one.owner.kind != Kind::Other);
        Who {
            name,
            matched: vec![kind.into()],
            start: self.span.start,
            end: self.span.end,
            chart_start: self.span.start,
            chart_step_seconds: self.span.seconds(),
            owners: named.take(20).map(|one| one.owner.clone()).collect(),
            hosts,
            host_count,
            peers: peers(&directory, &sure, PEERS),
            from_rollups: self.from_rollups,
            checked: Vec::from_iter(rx_bytes.map(|_| format!("the claims of {}", count(agents, "agent")))),
            blind,
            not_checked,
            traffic: Some(talk),
            ..Who::default()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_told_from_a_name_and_a_mistake_from_both() {
        let read = |name| parse(name).map(|net| net.map(|net| written(net).1).ok());
        for (name, expected) in [
            ("198.18.0.7", "198.18.0.7"),
            ("198.18.0.7/32", "198.18.0.7"),
            ("prefix:198.18.3.7/23", "198.18.2.0/23"),
            ("address:2001:DB8:0::1", "2001:db8::1"),
            ("[2001:db8::1]", "2001:db8::1"),
            ("::ffff:198.18.0.7", "198.18.0.7"),
            ("::ffff:198.18.0.7/120", "198.18.0.0/24"),
        ] {
            assert_eq!(read(name), Some(Some(expected.into())));
        }
        assert_eq!(["198.18.0.0/33", "198.18.0.0/", "address:filer"].map(read), [const { Some(None) }; 3]);
        let mistyped = ["198.18.0.7:22", "198.018.000.007", "198.18.0.300", "2001:db8:::7"];
        assert_eq!(mistyped.map(read), [const { Some(None) }; 4]);
        assert_eq!(["1001", "research/train", "job:7", "program:198.18.0.7"].map(read), [const { None }; 4]);
    }
}
