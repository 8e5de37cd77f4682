//! Traffic that a gateway put into a tunnel for other hosts, whose own agents may count it under its inner addresses.

use std::net::IpAddr;

use super::shares::Inside;
use super::{Window, itself};
use crate::model::host_sample::Peer;
use crate::model::owner::Kind;

/// What the server has said of an address.
#[derive(Clone, Copy, Default)]
struct Known {
    has_agent: bool,
    is_in_a_site: bool,
}

impl Window<'_> {
    fn known(&mut self, address: IpAddr) -> Option<Known> {
        let Peer::Folded { prefix, has_agent, site, .. } = (self.fold)(address)? else { return None };
        Some(Known { has_agent, is_in_a_site: prefix.prefix_len() > 0 || site.is_some() })
    }

    /// Whether an agent that is not at an end of the tunnel claims these bytes between sites. `None` if that is not known.
    fn is_counted_elsewhere(&mut self, inside: &Inside, far_end: IpAddr) -> Option<bool> {
        let (local, peer) = inside.local.zip(inside.peer)?;
        let (near, far) = (self.known(local)?, self.known(peer)?);
        let by_the_near_host = inside.owner.kind == Kind::Forwarded && near.has_agent && far.is_in_a_site;
        let by_the_far_host = peer != far_end && far.has_agent && near.is_in_a_site;
        Some(by_the_near_host || by_the_far_host)
    }

    /// Marks what another agent counts. What a gateway forwards and no other agent counts is the tunnel's own, and so
    /// is claimed; the program that sent it from the other end can then take it.
    pub(super) fn settle(&mut self, mut inside: Inside, far_end: IpAddr) -> Inside {
        match (self.is_counted_elsewhere(&inside, far_end), inside.owner.tunnel.as_deref()) {
            (Some(true), _) => inside.is_counted_elsewhere = true,
            (Some(false), Some(tunnel)) if inside.owner.kind == Kind::Forwarded && inside.owner.guest.is_none() => {
                inside.owner = itself(tunnel);
            }
            _ => {}
        }
        inside
    }
}
