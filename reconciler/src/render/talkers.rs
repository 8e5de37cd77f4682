//! `reconcile who` for an address or a prefix.

use jiff::tz::TimeZone;
use ledger::diagnose::rules::describe;
use ledger::model::owner::Kind;
use ledger::model::service_port::ServicePort;
use ledger::model::text::{count, fit, percent, volume};
use ledger::model::time::Span;
use ledger::model::traffic::total;
use ledger::query::owner_usage::Who;
use ledger::query::talkers::{Talk, Talker};

use super::owners::{largest_of, listed};
use super::{device, labelled, sentence, share, span};

const LABEL: usize = 7;
const PORT_WIDTH: usize = 18;

fn bytes(talker: &Talker) -> u64 {
    total([talker.rx_bytes, talker.tx_bytes])
}

fn hosts(talker: &Talker) -> Option<String> {
    if talker.host_count > 1 { Some(count(talker.host_count, "host")) } else { talker.hosts.first().cloned() }
}

/// Its port, if that has nearly all its bytes.
fn only_port(talker: &Talker) -> Option<Option<ServicePort>> {
    talker.ports.first().filter(|first| first.bytes >= bytes(talker) - bytes(talker) / 20).map(|first| first.port)
}

/// What has the address, if that is an appliance.
fn about_it(talk: &Talk) -> impl Iterator<Item = String> {
    talk.on_port.iter().flat_map(|own| {
        let name = own.occupant.name.as_ref().map(|name| format!("{name}, ")).unwrap_or_default();
        let what = format!("It is {name}{}, on {}.", device::what(&own.occupant), own.occupant.port);
        [what].into_iter().chain(device::suspicions(own))
    })
}

pub fn opening(answer: &Who, talk: &Talk) -> Vec<String> {
    let name = &answer.name;
    let Some((rx, tx)) = talk.rx_bytes.zip(talk.tx_bytes) else {
        let first = format!("{name}  UNKNOWN: nothing is on record from any agent for this span.");
        return [first].into_iter().chain(about_it(talk)).collect();
    };
    let not_checked = format!("Not checked: {}.", answer.not_checked.join("; "));
    let Some(first) = talk.talkers.first() else {
        let first = format!("{name}  No agent reported traffic with it.");
        return [first].into_iter().chain(about_it(talk)).chain([not_checked]).collect();
    };
    let on = if answer.host_count > 0 { count(answer.host_count, "host") } else { "Hosts".into() };
    let mut lines = vec![format!("{name}  {on} received {} from it and sent it {}.", volume(rx), volume(tx))];
    if first.owner.kind != Kind::Other {
        let part = share(Some(bytes(first)), Some(total([rx, tx]))).map_or("-".into(), percent);
        let place = hosts(first).map(|hosts| format!(" on {hosts}")).unwrap_or_default();
        let port = only_port(first).flatten().map(|port| format!(", by {port}")).unwrap_or_default();
        let served = if first.served { ", and only answered" } else { "" };
        lines.push(format!("{}{place} had {part} of that{port}{served}.", describe(&first.owner)));
    }
    lines.extend(about_it(talk));
    // Where it could change the answer.
    lines.extend(
        (total(talk.folded_bytes.into_iter().chain(talk.unplaced_bytes)) > total([rx, tx]) / 10).then_some(not_checked),
    );
    lines
}

/// Without its usual service, if that would not fit.
fn brief(port: ServicePort) -> String {
    let whole = port.to_string();
    match whole.split_once(" (") {
        Some((bare, _)) if whole.len() > PORT_WIDTH => bare.into(),
        _ => whole,
    }
}

/// Its port, or the largest of several. An agent keeps only the protocol of small ports, as those of a scan are.
pub(super) fn ports(talker: &Talker) -> String {
    let is_folded = |port: &ServicePort| port.has_ports() && port.known_port().is_none();
    let largest = talker.ports.first().and_then(|share| share.port);
    match (only_port(talker), largest) {
        (Some(None), _) => "not recorded".into(),
        (Some(_), Some(port)) if is_folded(&port) => format!("{port}, not known"),
        (Some(_), Some(port)) => brief(port),
        (None, Some(port)) if !is_folded(&port) => {
            format!("{} and more", port.to_string().split(" (").next().unwrap_or_default())
        }
        _ => "several".into(),
    }
}

fn row(talker: &Talker) -> Vec<String> {
    let owner = &talker.owner;
    vec![
        fit(owner.who(), 11),
        fit(&owner.what(), 18),
        fit(&owner.workload().unwrap_or_default(), 13),
        fit(&hosts(talker).unwrap_or_default(), 12),
        fit(&ports(talker), PORT_WIDTH),
        volume(talker.rx_bytes),
        volume(talker.tx_bytes),
    ]
}

pub fn who(answer: &Who, talk: &Talk, zone: &TimeZone) -> String {
    let mut about = labelled("Span", LABEL, &span(Span::new(answer.start, answer.end), zone));
    let is: Vec<String> =
        talk.device.iter().cloned().chain(talk.site.iter().map(|site| format!("in site {site}"))).collect();
    about.extend((!is.is_empty()).then(|| labelled("Is", LABEL, &is.join(", "))));
    let ports = talk.ports.iter().map(|share| format!("{} {}", volume(share.bytes), ServicePort::label(share.port)));
    about.extend((!talk.ports.is_empty()).then(|| labelled("Ports", LABEL, &largest_of(ports))));
    if answer.name.contains('/') && !answer.peers.is_empty() {
        let peers = answer.peers.iter().map(|share| format!("{} ({})", share.peer, volume(share.bytes)));
        about += &labelled("Peers", LABEL, &largest_of(peers));
    }
    let heading = ["WHO", "PROGRAM", "JOB / UNIT", "HOST", "PORT", "FROM IT", "TO IT"];
    let section = |label: &str, lines: &[String]| -> String {
        lines.iter().enumerate().map(|(n, line)| labelled(if n == 0 { label } else { "" }, 10, line)).collect()
    };
    let mut parts = vec![
        opening(answer, talk).iter().map(|line| sentence(line)).collect(),
        about,
        listed(&heading, talk.talkers.iter().map(row), &[5, 6]),
        section("CHECKED", &answer.checked) + &section("NOT SEEN", &answer.blind),
    ];
    parts.retain(|part: &String| !part.is_empty());
    parts.join("\n")
}
