//! The structs that `bpf/` shares with the loader.

use std::net::IpAddr;

use bytemuck::{Pod, Zeroable};
use ledger::collect::classify::{Ends, StandIn};
use ledger::model::owner::Role;
use ledger::model::service_port::{ServicePort, TCP, UDP};
use ledger::model::traffic::{Fare, Traffic};

pub const TUNNEL_PORTS: usize = 4;
pub const LANES: usize = 4;
pub const SLOTS: usize = 256;
pub const FLOWS_PER_SET: u32 = 4;
pub const RECENT_SUMS: usize = 256;
/// Set in the interface's index of a count of decrypted packets.
pub const DECRYPTED: u32 = 1 << 31;
/// The index of the counts that have those packets under their own addresses, without that bit.
pub const INSIDE_IPSEC: u32 = 1 << 30;
const PASSED_ON: u64 = 0x80;

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Control {
    pub salt: u64,
    pub epoch: u32,
    pub flow_mask: u32,
    pub vxlan_ports: [u16; TUNNEL_PORTS],
    pub geneve_ports: [u16; TUNNEL_PORTS],
    pub lanes: [u32; LANES],
    pub slot_shift: u8,
    pub sees_close: u8,
    pub follows_senders: u8,
    pub follows_waiters: u8,
    pub has_wireguard: u8,
    pub has_guest_ports: u8,
    pub has_ipsec: u8,
    pub unused: u8,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct RecentSum {
    wanted: u64,
    pub key: u64,
    pub rx: Tally,
    pub tx: Tally,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Vote {
    pub owner: u64,
    pub lead: u32,
    pub total: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub struct Slot {
    pub number: u64,
    /// In bytes, then in frames.
    pub votes: [Vote; 2],
}

/// Bytes, frames and padding.
pub type Tally = [u64; 3];

pub fn traffic([bytes, frames, padding]: Tally) -> Traffic {
    Traffic { bytes, frames, padding }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Count {
    pub rx: Tally,
    pub tx: Tally,
    pub owner: u64,
    local: [u64; 2],
    peer: [u64; 2],
    pub ifindex: u32,
    family: u8,
    protocol: u8,
    port: u16,
    retransmits: u32,
    rtt_samples: u32,
    rtt_micros: u64,
}

/// A bit for each port that has a usual service: TCP's, then UDP's.
pub fn usual_ports() -> [u8; 2 * 65_536 / 8] {
    let mut bits = [0; _];
    let all =
        [TCP, UDP].into_iter().flat_map(|protocol| (0..=u16::MAX).map(move |port| ServicePort { protocol, port }));
    for (bit, _) in all.enumerate().filter(|(_, port)| port.usual_service().is_some()) {
        bits[bit / 8] |= 1 << (bit % 8);
    }
    bits
}

/// `None` unless `family` is one of IP's.
pub fn address(family: u32, words: [u64; 2]) -> Option<IpAddr> {
    match family {
        1 => Some(u32::try_from(words[0]).unwrap_or(0).to_ne_bytes().into()),
        2 => Some(bytemuck::cast::<_, [u8; 16]>(words).into()),
        _ => None,
    }
}

impl Count {
    pub fn fare(&self) -> Fare {
        Fare { retransmits: self.retransmits.into(), rtt_micros: self.rtt_micros, samples: self.rtt_samples.into() }
    }

    pub fn port(&self) -> Option<ServicePort> {
        (self.protocol != 0).then_some(ServicePort { protocol: self.protocol, port: self.port })
    }

    pub fn ends(&self) -> Ends {
        match address(self.family.into(), self.local).zip(address(self.family.into(), self.peer)) {
            Some((local, peer)) => Ends::Ip { local, peer },
            None if self.family == 0 => Ends::NotIp,
            None => Ends::Unknown,
        }
    }
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Process {
    pub owner: u64,
    pub pid: u32,
    pub uid: u32,
    pub arguments_length: u32,
    pub cgroup_length: u32,
    pub comm: [u8; 16],
    pub parent_comm: [u8; 16],
    pub executable: [u8; 64],
    pub arguments: [u8; 384],
    pub cgroup: [u8; 512],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct DropSum {
    pub packets: u64,
    pub owner: u64,
    pub site: u64,
    pub source: [u64; 2],
    pub destination: [u64; 2],
    pub interface: [u8; 16],
    /// In jiffies.
    pub first: u64,
    pub last: u64,
    pub reason: u32,
    pub namespace: u32,
    pub source_port: [u8; 2],
    pub destination_port: [u8; 2],
    pub family: u8,
    pub protocol: u8,
    pub marks: u16,
}

/// Who an owner word stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Who {
    Nobody,
    /// By a number that the kernel announced or that the search of /proc gave out.
    Process(u64),
    User(u32),
    NfsClient,
    NfsServer,
}

pub fn decode_owner(word: u64) -> (Who, Role) {
    let who = match (word >> 2 & 3, word >> 4) {
        (1, number) => Who::Process(number),
        (2, uid) => Who::User(u32::try_from(uid).unwrap_or(u32::MAX)),
        (3, 1) => Who::NfsClient,
        (3, 2) => Who::NfsServer,
        _ => Who::Nobody,
    };
    let role = match word & 3 {
        1 => Role::Opened,
        2 => Role::Accepted,
        _ => Role::Unknown,
    };
    (who, role)
}

/// What the word stands in for, if it is [`Who::Nobody`]'s.
pub fn stand_in(word: u64) -> Option<StandIn> {
    let detail = u32::try_from(word >> 12).ok().filter(|_| word >> 2 & 3 == 3)?;
    match word >> 4 & (PASSED_ON - 1) {
        3 => Some(StandIn::Guest(detail)),
        4 => Some(StandIn::GuestAt(detail.to_ne_bytes().into())),
        5 => Some(StandIn::WireGuard(detail)),
        6 => Some(StandIn::Forwarded),
        7 => Some(StandIn::LocalQueuePair(detail)),
        8 => Some(StandIn::RemoteQueuePair(detail)),
        _ => None,
    }
}

pub fn is_passed_on(word: u64) -> bool {
    stand_in(word).is_some() && word >> 4 & PASSED_ON != 0
}

pub fn process_word(number: u64, role: Role) -> u64 {
    let role = match role {
        Role::Unknown => 0,
        Role::Opened => 1,
        Role::Accepted => 2,
    };
    number << 4 | 1 << 2 | role
}
