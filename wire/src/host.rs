//! Host reports. Unpacking checks everything that the ledger relies on.

use std::time::Duration;

use ledger::collect::cardinality::MAX_CLAIMS;
use ledger::collect::classify::{MAX_ADDRESSES, MAX_GUESTS};
use ledger::model::host_health::Vitals;
use ledger::model::host_sample::KnownInterface;
use ledger::model::host_sample::{
    Claim, Hook, HookState, HostReport, InterfaceReport, MAX_MOUNTS, Mount, Operations, Peer, Rack,
};
use ledger::model::owner::{Kind, MAX_SHARERS, Owner, Role};
use ledger::model::port_sample::{Field, latest};
use ledger::model::service_port::ServicePort;
use ledger::model::text::bounded;
use ledger::model::time::Time;
use ledger::model::traffic::{Fare, Rate, Traffic};
use prost::Message;

use crate::fields::Value;
use crate::proto::claim::Peer as WirePeer;
use crate::switch::{decode_span, encode_samples, encode_span, read_sample};
use crate::vitals::{Carried, decode_facts, encode_facts};
use crate::{Error, addresses, each_field, proto};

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
    let Owner { kind, uid, user, program, via, unit, container, job, pod, through, dataset, .. } = owner.clone();
    let kind = KINDS.iter().find(|pair| pair.0 == kind).map_or(proto::Kind::Other, |pair| pair.1).into();
    proto::Owner {
        kind,
        uid,
        user,
        program,
        via,
        unit,
        container,
        job,
        pod,
        through,
        dataset,
        guest: owner.guest.as_deref().map(String::from),
        guest_address: owner.guest_address.map(addresses::encode),
        tunnel: owner.tunnel.as_deref().map(String::from),
        shared_by: owner.shared_by.to_vec(),
    }
}

fn read_owner(message: &[u8]) -> Result<Owner, Error> {
    let mut owner = Owner::of_kind(Kind::Process);
    let mut shared_by = Vec::new();
    each_field(message, |number, value| {
        let name = || value.text().map(|name| Some(bounded(name)));
        match number {
            1 => {
                let kind = value.small_number()?.cast_signed();
                owner.kind = KINDS.iter().find(|pair| i32::from(pair.1) == kind).map_or(Kind::Other, |pair| pair.0);
            }
            2 => owner.uid = Some(value.small_number()?),
            3 => owner.user = name()?,
            4 => owner.program = name()?,
            5 => owner.via = name()?,
            6 => owner.unit = name()?,
            7 => owner.container = name()?,
            8 => owner.job = name()?,
            9 => owner.pod = name()?,
            10 => owner.through = name()?,
            11 => owner.dataset = name()?,
            12 => owner.guest = name()?.map(Box::from),
            13 => owner.guest_address = Some(addresses::decode(value.bytes()?)?),
            14 => owner.tunnel = name()?.map(Box::from),
            15 if shared_by.len() < MAX_SHARERS => shared_by.extend(name()?),
            _ => {}
        }
        Ok(())
    })?;
    Ok(Owner { shared_by: shared_by.into(), ..owner })
}

pub(crate) fn decode_owner(owner: proto::Owner) -> Option<Owner> {
    read_owner(&owner.encode_to_vec()).ok()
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
    let rack = match &claim.peer {
        Peer::Folded { rack: Rack::Under(switch), .. } => Some(proto::claim::Rack::Under(switch.as_ref().into())),
        Peer::Folded { rack: Rack::Beyond(steps), .. } => Some(proto::claim::Rack::Beyond((*steps).into())),
        _ => None,
    };
    let owner = u32::try_from(claim.owner).unwrap_or(u32::MAX);
    let protocol = claim.port.map(|own| own.protocol.into());
    let port = claim.port.and_then(ServicePort::known_port).map(u32::from);
    proto::Claim { owner, role: role.into(), counts, peer, site, fare, rack, protocol, port }
}

/// From the field of that number.
fn read_peer(number: u64, value: Value, site: Option<&str>, rack: Rack) -> Result<Peer, Error> {
    if number == 8 {
        return Ok(Peer::Local);
    }
    let bytes = value.bytes()?;
    Ok(match number {
        4 => Peer::Address(addresses::decode(bytes)?),
        5 | 6 => Peer::Folded {
            prefix: addresses::decode_prefix(bytes)?,
            has_agent: number == 6,
            site: site.map(String::from),
            rack,
        },
        _ if matches!(bytes.len(), 8 | 32) => {
            let (group, source) = bytes.split_at(bytes.len() / 2);
            Peer::Group { group: addresses::decode(group)?, source: Some(addresses::decode(source)?) }
        }
        _ => Peer::Group { group: addresses::decode(bytes)?, source: None },
    })
}

fn read_claim(message: &[u8], owners: usize) -> Result<Claim, Error> {
    let (mut owner, mut role, mut peer, mut site) = (0, 0, None, None);
    let mut rack = Rack::Unknown;
    let mut protocol = None;
    let mut port = 0;
    let (mut counts, mut fare, mut lengths) = ([0; 6], [0; 3], [0; 2]);
    each_field(message, |number, value| {
        match number {
            1 => owner = value.small_number()? as usize,
            2 => role = value.small_number()?.cast_signed(),
            3 => value.add_numbers(&mut counts, &mut lengths[0])?,
            4..=8 => peer = Some((number, value)),
            9 => site = Some(value.text()?),
            10 => value.add_numbers(&mut fare, &mut lengths[1])?,
            11 => rack = Rack::Under(value.text()?.into()),
            12 => rack = Rack::Beyond(value.number()?.try_into().unwrap_or(u8::MAX)),
            // A number that is out of range is not known, and costs no bytes.
            13 => protocol = value.number()?.try_into().ok(),
            14 => port = value.number()?.try_into().unwrap_or(0),
            _ => {}
        }
        Ok(())
    })?;
    if owner >= owners {
        return Err(Error::Invalid("a claim names an owner that the report does not list"));
    }
    if counts.iter().any(|&count| count > MAX_COUNT) {
        return Err(Error::Invalid("a claim is impossibly large"));
    }
    let peer = peer.map_or(Ok(Peer::Unknown), |(number, value)| read_peer(number, value, site, rack))?;
    let role = match proto::Role::try_from(role).unwrap_or_default() {
        proto::Role::Unknown => Role::Unknown,
        proto::Role::Opened => Role::Opened,
        proto::Role::Accepted => Role::Accepted,
    };
    let traffic = |bytes: usize, padding: usize| Traffic {
        bytes: counts[bytes],
        frames: counts[bytes + 1],
        padding: counts[padding],
    };
    let [rtt, samples, retransmits] = fare;
    let fare = Fare { retransmits, rtt_micros: rtt.saturating_mul(samples), samples };
    let port = protocol.map(|protocol| ServicePort { protocol, port });
    Ok(Claim { owner, role, peer, port, rx: traffic(0, 4), tx: traffic(2, 5), fare })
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
        guests: interface.guests.iter().copied().map(addresses::encode).collect(),
        samples: encode_samples(&interface.samples, start),
        claims: interface.claims.iter().map(encode_claim).collect(),
        mac: interface.mac.map(Vec::from).unwrap_or_default(),
    }
}

fn read_interface(message: &[u8], start: Time, owners: usize) -> Result<InterfaceReport, Error> {
    let mut counts = [0; 3];
    each_field(message, |number, _| {
        counts.iter_mut().zip(2..).for_each(|(count, own)| *count += usize::from(number == own));
        Ok(())
    })?;
    let [addresses, samples, claims] = counts;
    if claims > MAX_CLAIMS || addresses > MAX_ADDRESSES {
        return Err(Error::Invalid("an interface has more than 2048 claims or 1024 addresses"));
    }
    let mut interface = InterfaceReport {
        addresses: Vec::with_capacity(addresses),
        samples: Vec::with_capacity(samples),
        claims: Vec::with_capacity(claims),
        ..InterfaceReport::default()
    };
    each_field(message, |number, value| {
        match number {
            1 => interface.name = bounded(value.text()?),
            2 => interface.addresses.push(addresses::decode(value.bytes()?)?),
            3 => interface.samples.push(read_sample(value.bytes()?, start)?),
            4 => interface.claims.push(read_claim(value.bytes()?, owners)?),
            5 => interface.mac = value.bytes()?.try_into().ok(),
            6 if interface.guests.len() < MAX_GUESTS => interface.guests.push(addresses::decode(value.bytes()?)?),
            _ => {}
        }
        Ok(())
    })?;
    Ok(interface)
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
    let mut report = proto::HostReport::default();
    let (mut owners, mut interfaces) = (Vec::new(), Vec::new());
    each_field(crate::message(packed)?, |number, value| {
        match number {
            1 => report.start = value.fixed()?.cast_signed(),
            2 => report.duration = value.number()?,
            3 => report.run = value.fixed()?,
            4 => report.sequence = value.number()?,
            5 => report.last = value.number()? != 0,
            6 => report.lag_us = value.number()?,
            7 => owners.push(value.bytes()?),
            8 => interfaces.push(value.bytes()?),
            9 => report.blind.push(Message::decode(value.bytes()?)?),
            10 => report.vitals.get_or_insert_default().merge(value.bytes()?)?,
            11 => report.facts.push(Message::decode(value.bytes()?)?),
            12 => report.mounts.push(Message::decode(value.bytes()?)?),
            _ => {}
        }
        Ok(())
    })?;
    let span = decode_span(report.start, report.duration);
    if span.is_empty() {
        return Err(Error::Invalid("it covers no time"));
    }
    if interfaces.len() > MAX_INTERFACES {
        return Err(Error::Invalid("it has more than 64 interfaces"));
    }
    Ok(HostReport {
        span,
        run: report.run,
        sequence: report.sequence,
        last: report.last,
        lag: Duration::from_micros(report.lag_us).min(span.duration().max(ledger::samples::books::MAX_WINDOW)),
        interfaces: read_all(&interfaces, |interface| read_interface(interface, span.start, owners.len()))?,
        owners: read_all(&owners, read_owner)?,
        blind: report.blind.iter().map(decode_hook).collect(),
        vitals: Vitals::decode(report.vitals, span.start).unwrap_or_default(),
        facts: decode_facts(&report.facts),
        mounts: report.mounts.iter().take(MAX_MOUNTS).map(decode_mount).collect(),
    })
}

/// Into a list with no room to spare, since thousands of reports are held at once.
fn read_all<T>(messages: &[&[u8]], read: impl Fn(&[u8]) -> Result<T, Error>) -> Result<Vec<T>, Error> {
    let mut all = Vec::with_capacity(messages.len());
    for message in messages {
        all.push(read(message)?);
    }
    Ok(all)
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
            mac: interface.mac,
            ..InterfaceReport::default()
        };
        encode_interface(&bare, Time::default())
    };
    crate::pack(&proto::AgentRecord { interfaces: report.interfaces.iter().map(bare).collect() })
}

pub fn unpack_interfaces(packed: &[u8]) -> Result<Vec<KnownInterface>, Error> {
    let mut interfaces = Vec::new();
    each_field(crate::message(packed)?, |number, value| {
        interfaces.extend((number == 1).then(|| value.bytes()).transpose()?);
        Ok(())
    })?;
    read_all(&interfaces, |interface| {
        let InterfaceReport { name, addresses, samples, mac, .. } = read_interface(interface, Time::default(), 0)?;
        Ok(KnownInterface { name, addresses, speed: latest(&samples, Field::Speed).map(Rate), mac })
    })
}
