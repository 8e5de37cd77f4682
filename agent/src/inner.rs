//! Follows the devices inside the host that others' traffic comes by: guests' taps, tunnels, and containers' veths.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use host_ebpf::{Accountant, GuestPort, Harvest, Held, Holders, HookName, PortKind};
use ledger::collect::classify::{Addresses, StandIn};
use ledger::collect::guests;
use ledger::collect::tunnels::{Carrier, Divider, Tunnel, Window};
use ledger::model::host_sample::Hook;
use nic_stats::links::{Kind, Link, Netlink};
use nic_stats::{stacking, wireguard};

use crate::sampler::Fold;

/// How long a window waits for the process that holds a device.
const PATIENCE: Duration = Duration::from_secs(1);
/// A holder that was not found is looked for again after this many windows with traffic.
const SEARCH_AGAIN: u32 = 30;

/// A tap or a tunnel.
struct Device {
    link: Link,
    /// Its last window is the open one.
    is_gone: bool,
    /// The windows with traffic since a process last opened it. Whoever opens a device often hands it on, so its holder
    /// is looked for again in the first.
    windows_in_use: u32,
    wireguard: wireguard::Device,
    /// Why its bytes cannot be divided.
    failure: Option<String>,
}

pub struct Inner {
    names_guests: bool,
    divides_tunnels: bool,
    /// By index.
    devices: BTreeMap<u32, Device>,
    ports: Vec<GuestPort>,
    holders: Option<Holders>,
    divider: Divider,
}

fn is_a_tap(kind: Kind) -> bool {
    matches!(kind, Kind::Tap | Kind::MacVtap)
}

fn is_a_tunnel(kind: Kind) -> bool {
    matches!(kind, Kind::Tun | Kind::WireGuard | Kind::Ipsec)
}

fn is_a_containers(kind: Kind) -> bool {
    matches!(kind, Kind::Veth | Kind::Netkit)
}

/// `counted` are the interfaces that lead to the wire.
fn guest_ports(links: &[Link], counted: &BTreeSet<u32>) -> Vec<GuestPort> {
    let on_the_wire: BTreeSet<u32> = counted.iter().flat_map(|&index| stacking::with_uppers(links, index)).collect();
    let with_taps: BTreeSet<u32> =
        links.iter().filter(|link| link.kind == Kind::Tap).filter_map(|link| link.controller).collect();
    let port = |link: &Link| {
        let kind = match link.kind {
            Kind::Tap | Kind::MacVtap => PortKind::Tap,
            Kind::Bridge if with_taps.contains(&link.index) => PortKind::BridgeOfTaps,
            Kind::Bridge | Kind::Veth | Kind::Netkit => PortKind::Other,
            _ => return None,
        };
        let mac = link.mac.filter(|_| link.kind == Kind::MacVtap);
        Some(GuestPort { index: link.index, kind, is_routed: link.controller.is_none() && mac.is_none(), mac })
    };
    links.iter().filter(|link| !on_the_wire.contains(&link.index)).filter_map(port).collect()
}

impl Device {
    fn held(&self) -> Option<Held> {
        let Link { index, ref name, kind, .. } = self.link;
        (is_a_tap(kind) || kind == Kind::Tun).then(|| Held { index, name: name.clone(), is_a_guests: is_a_tap(kind) })
    }
}

impl Inner {
    pub fn new(off: &[HookName]) -> Self {
        Self {
            names_guests: !off.contains(&HookName::Guests),
            divides_tunnels: !off.contains(&HookName::Tunnels),
            devices: BTreeMap::new(),
            ports: Vec::new(),
            holders: None,
            divider: Divider::default(),
        }
    }

    /// Whether a change to a device must be surveyed before the window ends.
    pub fn must_see(link: &Link, before: Option<&Link>, accountant: &Accountant) -> bool {
        let has_changed =
            before.is_none_or(|before| (before.is_up(), before.controller) != (link.is_up(), link.controller));
        let is_the_first_container = is_a_containers(link.kind) && accountant.awaits_containers();
        has_changed && (is_a_tap(link.kind) || is_a_tunnel(link.kind) || is_the_first_container)
    }

    /// `counted` are the interfaces that lead to the wire.
    pub fn survey(&mut self, links: &[Link], counted: &BTreeSet<u32>, accountant: &mut Accountant) -> Result<()> {
        let veths: Vec<&Link> = links.iter().filter(|link| is_a_containers(link.kind)).collect();
        if veths.len() > 1 || veths.iter().any(|veth| !counted.contains(&veth.index)) {
            accountant.name_containers();
        }
        self.devices.values_mut().for_each(|device| device.is_gone = true);
        let mut opened = Vec::new();
        for link in links
            .iter()
            .filter(|link| !counted.contains(&link.index) && (is_a_tap(link.kind) || is_a_tunnel(link.kind)))
        {
            let is_wanted = if is_a_tap(link.kind) { self.names_guests } else { self.divides_tunnels };
            let device = self.devices.entry(link.index).or_insert_with(|| {
                let attached =
                    (is_wanted && is_a_tunnel(link.kind)).then(|| accountant.attach_to_tunnel(link.index, &link.name));
                let failure = attached.and_then(Result::err).map(|why| why.to_string());
                Device {
                    link: Link::default(),
                    is_gone: false,
                    windows_in_use: 0,
                    wireguard: Default::default(),
                    failure,
                }
            });
            let was_up = std::mem::replace(&mut device.link, link.clone()).is_up();
            device.is_gone = false;
            if is_wanted && link.is_up() && !was_up {
                device.windows_in_use = 0;
                opened.extend(device.held());
            }
        }
        if !opened.is_empty() {
            self.holders.get_or_insert_with(|| accountant.holders()).search(opened, Duration::ZERO);
        }
        self.read_wireguard(accountant)?;
        if self.names_guests {
            // A port that has gone keeps its guest's addresses until its last window is named.
            let gone =
                self.ports.iter().filter(|port| self.devices.get(&port.index).is_some_and(|device| device.is_gone));
            let ports = gone.copied().chain(guest_ports(links, counted)).collect();
            self.set_ports(ports, accountant)?;
        }
        Ok(())
    }

    fn set_ports(&mut self, ports: Vec<GuestPort>, accountant: &mut Accountant) -> Result<()> {
        if ports != self.ports {
            accountant.set_guest_ports(&ports)?;
            self.ports = ports;
        }
        Ok(())
    }

    /// Nothing tells of a change to a device's port or peers.
    fn read_wireguard(&mut self, accountant: &mut Accountant) -> Result<()> {
        let (mut ports, mut has_any) = (BTreeMap::new(), false);
        let all =
            self.devices.iter_mut().filter(|(_, device)| device.link.kind == Kind::WireGuard && self.divides_tunnels);
        for (&index, device) in all {
            has_any = true;
            match wireguard::read(index) {
                Ok(now) => device.wireguard = now,
                Err(_) if device.is_gone || device.wireguard.port != 0 => {}
                Err(why) => device.failure = Some(format!("cannot read {}'s port and peers: {why}", device.link.name)),
            }
            ports.extend((device.link.is_up() && !device.is_gone).then_some((device.wireguard.port, index)));
        }
        if has_any {
            accountant.set_wireguard_ports(&ports)?;
        }
        Ok(())
    }

    /// Each guest's address, with its tap. One that came in by a bridge is found in the bridge's table.
    async fn find_guests(&self, host: &mut Addresses, accountant: &Accountant, netlink: &Netlink) {
        let noted = accountant.guest_addresses();
        let kinds: BTreeMap<u32, PortKind> = self.ports.iter().map(|port| (port.index, port.kind)).collect();
        let is_bridged = noted.iter().any(|(_, port)| kinds.get(port) == Some(&PortKind::BridgeOfTaps));
        let bridged = if is_bridged { netlink.bridge_ports().await.unwrap_or_default() } else { Default::default() };
        let is_a_tap = |port: &u32| kinds.get(port) == Some(&PortKind::Tap);
        let before = std::mem::take(&mut host.guests);
        for (address, port) in noted {
            // A bridge forgets a tap's addresses as soon as its guest ends.
            let last_known = || {
                before.get(&address).copied().flatten().filter(|_| kinds.get(&port) == Some(&PortKind::BridgeOfTaps))
            };
            let tap = Some(port).filter(is_a_tap).or(bridged.get(&(port, address)).copied()).or_else(last_known);
            host.guests.insert(address, tap.filter(is_a_tap));
        }
    }

    fn find_holders(&mut self, harvest: &Harvest, host: &Addresses, accountant: &Accountant) {
        let tap_of = |stand_in| if let Some(StandIn::Guest(tap)) = stand_in { Some(tap) } else { None };
        let mut in_use: BTreeSet<u32> =
            harvest.counts.values().flatten().filter_map(|count| tap_of(count.stand_in)).collect();
        in_use.extend(harvest.counts.keys().chain(host.guests.values().flatten()));
        // Another can have opened the device too soon for it to be seen down.
        for index in self.holders.iter().flat_map(Holders::take_ended) {
            self.devices.entry(index).and_modify(|device| device.windows_in_use = 0);
        }
        let found = self.holders.as_ref().map(Holders::found).unwrap_or_default();
        let mut wanted = Vec::new();
        for (index, device) in
            self.devices.iter_mut().filter(|(index, device)| in_use.contains(index) && device.link.is_up())
        {
            // A program that holds a tun can also give up its privileges, and then is another owner.
            let is_known = found
                .get(index)
                .is_some_and(|holder| is_a_tap(device.link.kind) || harvest.owners.list().contains(holder));
            let is_due = device.windows_in_use == 0 || (!is_known && device.windows_in_use % SEARCH_AGAIN == 1);
            device.windows_in_use = device.windows_in_use.wrapping_add(1);
            wanted.extend(device.held().filter(|_| is_due));
        }
        if !wanted.is_empty() {
            self.holders.get_or_insert_with(|| accountant.holders()).search(wanted, PATIENCE);
        }
    }

    /// Gives the window's bytes to the guests and the tunnels' users, and notes the guests' addresses in `host`.
    pub async fn name(
        &mut self,
        harvest: &mut Harvest,
        host: &mut Addresses,
        accountant: &mut Accountant,
        netlink: &Netlink,
        fold: Fold<'_>,
    ) -> Result<()> {
        self.read_wireguard(accountant)?;
        self.find_guests(host, accountant, netlink).await;
        self.find_holders(harvest, host, accountant);
        let holders = self.holders.as_ref().map(Holders::found).unwrap_or_default();
        let Harvest { owners, counts, decrypted } = harvest;
        guests::name(&mut decrypted.by_far_end, &holders, host, owners);
        guests::name(counts, &holders, host, owners);
        let tunnel = |(&index, device): (&u32, &Device)| {
            let carrier = match device.link.kind {
                _ if !self.divides_tunnels => return None,
                Kind::WireGuard => Carrier::WireGuard(device.wireguard.allowed.clone()),
                Kind::Tun => Carrier::Program(holders.get(&index)?.clone().into()),
                _ => return None,
            };
            Some(Tunnel { index, name: device.link.name.clone(), carrier })
        };
        let tunnels: Vec<Tunnel> = self.devices.iter().filter_map(tunnel).collect();
        self.divider.divide(Window { counts, owners, host, fold }, &tunnels, std::mem::take(decrypted));

        let mut ports = self.ports.clone();
        for (index, _) in self.devices.extract_if(.., |_, device| device.is_gone) {
            accountant.detach(index);
            self.holders.iter().for_each(|holders| holders.forget(index));
            ports.retain(|port| port.index != index);
        }
        self.set_ports(ports, accountant)
    }

    /// The state of `guests` and `tunnels`, on a host that has any.
    pub fn hooks(&self) -> Vec<Hook> {
        let hook = |name: HookName, is_on: bool, is_its_own: fn(Kind) -> bool| {
            let own: Vec<&Device> = self.devices.values().filter(|device| is_its_own(device.link.kind)).collect();
            let state = match own.iter().find_map(|device| device.failure.as_ref()) {
                _ if !is_on => name.off(),
                Some(why) => name.failed(why),
                None => name.active(&ledger::model::text::some_of(own.iter().map(|device| &device.link.name))),
            };
            (!own.is_empty()).then_some(state)
        };
        let both = [
            hook(HookName::Guests, self.names_guests, is_a_tap),
            hook(HookName::Tunnels, self.divides_tunnels, is_a_tunnel),
        ];
        both.into_iter().flatten().collect()
    }
}
