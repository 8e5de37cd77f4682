//! Which of a switch's links lead out of it, within its site.

use super::{Link, PortRole, Topology};

impl Topology {
    /// Its links to other switches of its site, each with that switch.
    fn neighbours<'a>(&'a self, switch: &'a str) -> impl Iterator<Item = (&'a Link, &'a str)> {
        let inside = self.links_of(switch).filter(|link| self.sites_of(link).is_none());
        inside.filter_map(move |link| Some((link, &*link.switch_ports().find(|port| port.device != switch)?.device)))
    }

    pub fn has_hosts(&self, switch: &str) -> bool {
        self.links_of(switch).any(|link| link.host().is_some())
    }

    /// Those on ports with the role `uplink`; or else all to other switches, but for those to an MLAG peer, which has
    /// hosts and the same spine.
    pub fn uplinks<'a>(&'a self, switch: &'a str) -> Vec<&'a Link> {
        let is_declared = |link: &Link| {
            link.switch_ports().any(|port| port.device == switch && self.role(port) == Some(PortRole::Uplink))
        };
        let has_declared = self.neighbours(switch).any(|(link, _)| is_declared(link));
        let is_its_spine = |spine: &str| !self.has_hosts(spine) && self.neighbours(switch).any(|(_, own)| own == spine);
        let is_a_peer = |other: &str| {
            self.has_hosts(switch) && self.has_hosts(other) && self.neighbours(other).any(|(_, far)| is_its_spine(far))
        };
        let leads_out =
            |(link, other): &(&Link, &str)| if has_declared { is_declared(link) } else { !is_a_peer(other) };
        self.neighbours(switch).filter(leads_out).map(|(link, _)| link).collect()
    }
}
