//! What is on a switch's ports that have no agent: all that a fabric's books need of its other samples.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::model::time::Span;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EdgeTraffic {
    /// Those that its tables show on any edge port.
    pub addresses: Vec<IpAddr>,
    /// The hosts with agents that LLDP shows on a port, without their interfaces.
    pub hosts: Vec<String>,
    /// By the minute: the bytes into the switch and out of it, on the ports that have no agent.
    pub without_agents: Vec<(Span, [u64; 2])>,
    /// One of those is busy and has no known address, or the switch was not read. Any address may then be there.
    pub is_open: bool,
    /// One of those is busy, and so may have more addresses than are known.
    pub is_busy: bool,
    /// What was on the ports that were down for a time, and so may have moved: addresses, and hosts with agents.
    pub unplugged_addresses: Vec<IpAddr>,
    pub unplugged_hosts: Vec<String>,
    /// The busy ports that are in no link and are declared uplinks or lead to another switch, with that one.
    pub unlinked: Vec<(String, Option<String>)>,
    /// The busy ports that are in no link and have an LLDP neighbour that is not known.
    pub strangers: Vec<String>,
}
