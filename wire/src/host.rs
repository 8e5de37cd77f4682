//! Host reports. Unpacking checks everything that the ledger relies on.

use std::time::Duration;

use ledger::collect::cardinality::MAX_CLAIMS;
use ledger::collect::classify::MAX_ADDRESSES;
use ledger::model::host_health::Vitals;
use ledger::model::host_sample::KnownInterface;
use ledger::model::host_sample::{
    Claim, Hook, HookState, HostReport, InterfaceReport, MAX_MOUNTS, Mount, Operations, Peer,
};
use ledger::model::owner::{Kind, Owner, Role};
use ledger::model::port_sample::{Field, latest};
use ledger::model::text::bounded;
use ledger::model::time::Time;
use ledger::model::traffic::{Fare, Rate, Traffic};

use crate::proto::claim::Peer as WirePeer;
use crate::switch::{decode_samples, decode_span, encode_samples, encode_span};
use crate::vitals::{Carried, decode_facts, encode_facts};
use crate::{Error, addresses, proto};

pub const MAX_INTERFACES: usize = 64;
/// More than any interface moves in a report; it keeps sums over a fleet far from overflowing.
const MAX_COUNT: u64 = 1 << 56;

const KINDS: [(Kind, proto::Kind); 7] = [
    (Kind::Process, proto::Kind::Process),
    (Kind::Kernel, proto::Kind::Kernel),
    (Kind::Forwarded, proto::Kind::Forwarded),
    (Kind::Overflow, proto::Kind::Overflow),
    (Kind::Bypass, proto::Kind::Bypass),
    (Kind::Unseen, proto::Kind::Unseen),
    (Kind::Other, proto::Kind::Other),
];

pub(crate) fn encode_owner(owner: &Owner) -> proto::Owner {
    let Owner { kind, uid, user, program, via, unit, container, job, pod, through, dataset, self_reported: _ } =
        owner.clone();
    let kind = KINDS.iter().find(|pair| pair.0 == kind).map_or(proto::Kind::Other, |pair| pair.1).into();
    proto::Owner { kind, uid, user, program, via, unit, container, job, pod, through, dataset }
}

pub(crate) fn decode_owner(owner: proto::Owner) -> Owner {
    let name = |name: Option<String>| name.as_deref().map(bounded);
    Owner {
        kind: KINDS.iter().find(|pair| i32::from(pair.1) == owner.kind).map_or(Kind::Other, |pair| pair.0),
        uid: owner.uid,
        user: name(owner.user),
        program: name(owner.program),
        via: name(owner.via),
        unit: name(owner.unit),
        container: name(owner.container),
        job: name(owner.job),
        pod: name(owner.pod),
        through: name(owner.through),
        dataset: name(owner.dataset),
        self_reported: false,
    }
}

fn encode_claim(claim: &Claim) -> proto::Claim {
    let Claim { rx, tx, .. } = claim;
    let mut counts = vec![rx.bytes, rx.frames, tx.bytes, tx.frames, rx.padding, tx.padding];
    while counts.pop_if(|count| *count == 0).is_some() {}
    let Fare { retransmits, rtt_micros, samples } = claim.fare;
    let mut fare = vec![rtt_micros.checked_div(samples).unwrap_or(0), samples, retransmits];
    while fare.pop_if(|count| *count == 0).is_some() {}
    let role = match claim.role {
        Role::Unknown => proto::Role::Unknown,
        Role::Opened => proto::Role::Opened,
        Role::Accepted => proto::Role::Accepted,
    };
    let peer = match claim.peer {
        Peer::Local => Some(WirePeer::Local(true)),
        Peer::Address(address) => Some(WirePeer::Address(addresses::encode(address))),
        Peer::Folded { prefix, has_agent: true, .. } => {
            Some(WirePeer::PrefixWithAgents(addresses::encode_prefix(prefix)))
        }
        Peer::Folded { prefix, .. } => Some(WirePeer::PrefixWithoutAgents(addresses::encode_prefix(prefix))),
        Peer::Group { group, source } => {
            Some(WirePeer::Group([group].into_iter().chain(source).flat_map(addresses::encode).collect()))
        }
        Peer::Unknown => None,
    };
    let site = if let Peer::Folded { site, .. } = &claim.peer { site.clone() } else { None };
    proto::Claim { owner: u32::try_from(claim.owner).unwrap_or(u32::MAX), role: role.into(), counts, peer, site, fare }
}

fn decode_claim(claim: &proto::Claim, owners: usize) -> Result<Claim, Error> {
    if claim.owner as usize >= owners {
        return Err(Error::Invalid("a claim names an owner that the report does not list"));
    }
    if claim.counts.iter().any(|&count| count > MAX_COUNT) {
        return Err(Error::Invalid("a claim is impossibly large"));
    }
    let folded = |prefix: &[u8], has_agent| {
        addresses::decode_prefix(prefix).map(|prefix| Peer::Folded { prefix, has_agent, site: claim.site.clone() })
    };
    let peer = match &claim.peer {
        None => Peer::Unknown,
        Some(WirePeer::Local(_)) => Peer::Local,
        Some(WirePeer::Address(address)) => Peer::Address(addresses::decode(address)?),
        Some(WirePeer::PrefixWithAgents(prefix)) => folded(prefix, true)?,
        Some(WirePeer::PrefixWithoutAgents(prefix)) => folded(prefix, false)?,
        Some(WirePeer::Group(both)) if matches!(both.len(), 8 | 32) => {
            let (group, source) = both.split_at(both.len() / 2);
            Peer::Group { group: addresses::decode(group)?, source: Some(addresses::decode(source)?) }
        }
        Some(WirePeer::Group(group)) => Peer::Group { group: addresses::decode(group)?, source: None },
    };
    let role = match claim.role() {
        proto::Role::Unknown => Role::Unknown,
        proto::Role::Opened => Role::Opened,
        proto::Role::Accepted => Role::Accepted,
    };
    let count = |index: usize| claim.counts.get(index).copied().unwrap_or(0);
    let traffic = |bytes, padding| Traffic { bytes: count(bytes), frames: count(bytes + 1), padding: count(padding) };
    let [rtt, samples, retransmits] = [0, 1, 2].map(|index| claim.fare.get(index).copied().unwrap_or(0));
    let fare = Fare { retransmits, rtt_micros: rtt.saturating_mul(samples), samples };
    Ok(Claim { owner: claim.owner as usize, role, peer, rx: traffic(0, 4), tx: traffic(2, 5), fare })
}

fn encode_mount(mount: &Mount) -> proto::Mount {
    let (server, operations) =
        (mount.server.map(addresses::encode).unwrap_or_default(), mount.operations.map(Operations::all).concat());
    proto::Mount { export: mount.export.clone(), server, operations }
}

fn decode_mount(mount: &proto::Mount) -> Mount {
    let operations = [0, 4, 8]
        .map(|first| Operations::of(std::array::from_fn(|n| mount.operations.get(first + n).copied().unwrap_or(0))));
    Mount { export: bounded(&mount.export), server: addresses::decode(&mount.server).ok(), operations }
}

pub fn encode_hook(hook: &Hook) -> proto::Hook {
    let state = match hook.state {
        HookState::Active => proto::hook::State::Active,
        HookState::Off => proto::hook::State::Off,
        HookState::Failed => proto::hook::State::Failed,
    };
    proto::Hook { name: hook.name.clone(), state: state.into(), detail: hook.detail.clone() }
}

pub fn decode_hook(hook: &proto::Hook) -> Hook {
    let state = match hook.state() {
        proto::hook::State::Active => HookState::Active,
        proto::hook::State::Off => HookState::Off,
        proto::hook::State::Failed => HookState::Failed,
    };
    Hook { name: bounded(&hook.name), state, detail: hook.detail[..hook.detail.floor_char_boundary(400)].into() }
}

fn encode_interface(interface: &InterfaceReport, start: Time) -> proto::Interface {
    proto::Interface {
        name: interface.name.clone(),
        addresses: interface.addresses.iter().copied().map(addresses::encode).collect(),
        samples: encode_samples(&interface.samples, start),
        claims: interface.claims.iter().map(encode_claim).collect(),
        mac: interface.mac.map(Vec::from).unwrap_or_default(),
    }
}

fn decode_interface(interface: &proto::Interface, start: Time, owners: usize) -> Result<InterfaceReport, Error> {
    if interface.claims.len() > MAX_CLAIMS || interface.addresses.len() > MAX_ADDRESSES {
        return Err(Error::Invalid("an interface has more than 2048 claims or 1024 addresses"));
    }
    Ok(InterfaceReport {
        name: bounded(&interface.name),
        mac: interface.mac[..].try_into().ok(),
        addresses: interface.addresses.iter().map(|address| addresses::decode(address)).collect::<Result<_, _>>()?,
        samples: decode_samples(&interface.samples, start)?,
        claims: interface.claims.iter().map(|claim| decode_claim(claim, owners)).collect::<Result<_, _>>()?,
    })
}

pub fn pack(report: &HostReport) -> Vec<u8> {
    let (start, duration) = encode_span(report.span);
    crate::pack(&proto::HostReport {
        start,
        duration,
        run: report.run,
        sequence: report.sequence,
        last: report.last,
        lag_us: u64::try_from(report.lag.as_micros()).unwrap_or(u64::MAX),
        owners: report.owners.iter().map(encode_owner).collect(),
        interfaces: report.interfaces.iter().map(|interface| encode_interface(interface, report.span.start)).collect(),
        blind: report.blind.iter().map(encode_hook).collect(),
        vitals: report.vitals.encode(report.span.start).filter(|_| report.vitals != Vitals::default()),
        facts: encode_facts(&report.facts),
        mounts: report.mounts.iter().map(encode_mount).collect(),
    })
}

pub fn unpack(packed: &[u8]) -> Result<HostReport, Error> {
    let report: proto::HostReport = crate::unpack(packed)?;
    let span = decode_span(report.start, report.duration);
    if span.is_empty() {
        return Err(Error::Invalid("it covers no time"));
    }
    if report.interfaces.len() > MAX_INTERFACES {
        return Err(Error::Invalid("it has more than 64 interfaces"));
    }
    let interfaces =
        report.interfaces.iter().map(|interface| decode_interface(interface, span.start, report.owners.len()));
    Ok(HostReport {
        span,
        run: report.run,
        sequence: report.sequence,
        last: report.last,
        lag: Duration::from_micros(report.lag_us).min(span.duration().max(ledger::samples::books::MAX_WINDOW)),
        interfaces: interfaces.collect::<Result<_, _>>()?,
        owners: report.owners.into_iter().map(decode_owner).collect(),
        blind: report.blind.iter().map(decode_hook).collect(),
        vitals: Vitals::decode(report.vitals, span.start).unwrap_or_default(),
        facts: decode_facts(&report.facts),
        mounts: report.mounts.iter().take(MAX_MOUNTS).map(decode_mount).collect(),
    })
}

/// The interfaces of `report` without their traffic, so the bytes change only when the host does.
pub fn pack_interfaces(report: &HostReport) -> Vec<u8> {
    let bare = |interface: &InterfaceReport| {
        let speed = latest(&interface.samples, Field::Speed);
        let samples = speed.map(|speed| ledger::model::port_sample::PortSample::default().with(Field::Speed, speed));
        let (name, addresses) = (interface.name.clone(), interface.addresses.clone());
        let bare = InterfaceReport {
            name,
            addresses,
            samples: samples.into_iter().collect(),
            claims: Vec::new(),
            mac: interface.mac,
        };
        encode_interface(&bare, Time::default())
    };
    crate::pack(&proto::AgentRecord { interfaces: report.interfaces.iter().map(bare).collect() })
}

pub fn unpack_interfaces(packed: &[u8]) -> Result<Vec<KnownInterface>, Error> {
    let known = |interface: &proto::Interface| {
        let InterfaceReport { name, addresses, samples, mac, .. } = decode_interface(interface, Time::default(), 0)?;
        Ok(KnownInterface { name, addresses, speed: latest(&samples, Field::Speed).map(Rate), mac })
    };
    crate::unpack::<proto::AgentRecord>(packed)?.interfaces.iter().map(known).collect()
}
