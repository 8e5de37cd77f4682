//! Follows the host's interfaces, keeps the hooks on them, and closes windows.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::StreamExt;
use host_ebpf::{Accountant, Drops, Harvest, HookName, Peaks, Settings};
use ledger::collect::cardinality::Owners;
use ledger::collect::classify::Addresses;
use ledger::model::host_sample::{Hook, HookState, InterfaceReport, Peer};
use ledger::model::port_sample::{Field, PortSample};
use ledger::model::text;
use ledger::model::time::{Span, Time};
use nic_stats::ethtool::Ethtool;
use nic_stats::links::{self, Change, Changes, Kind, Link, Netlink};
use nic_stats::stacking;
use nic_stats::watch::Watched;
use terminal::{BadInput, now};

use crate::Counting;
use crate::inner::Inner;
use crate::interface::{Hooked, Interface, Reading};
use crate::rdma::{Rdma, Tracing};

/// A window that is closed later than this ends when it is closed, not when it was due.
const MAX_LAG: Duration = Duration::from_millis(500);

/// What a small peer becomes, if the server has said.
pub type Fold<'a> = &'a mut dyn FnMut(IpAddr) -> Option<Peer>;

/// All that was counted in one window, before folding.
pub struct Window {
    pub span: Span,
    pub lag: Duration,
    pub owners: Owners,
    pub interfaces: Vec<InterfaceReport>,
    pub hooks: Vec<Hook>,
    pub mounts: Vec<ledger::model::host_sample::Mount>,
}

pub struct Sampler {
    netlink: Netlink,
    ethtool: Ethtool,
    changes: Changes,
    /// Something has changed since the last survey.
    stale: bool,
    /// The names that were asked for, each with the device that last had it, which is followed through a rename.
    asked: BTreeMap<String, Option<u32>>,
    /// Every device at the last survey.
    links: Vec<Link>,
    addresses: Addresses,
    inner: Inner,
    rdma: Rdma,
    interfaces: BTreeMap<u32, Interface>,
    /// `Err` holds why there are no hooks: nothing if they are switched off.
    accountant: Result<Accountant, Option<String>>,
    opened: (Time, Instant),
    mounts: host_ebpf::Mounts,
}

/// The device with this name, or an error with the names that there are.
fn named<'a>(links: &'a [Link], name: &str) -> Result<&'a Link, BadInput> {
    links.iter().find(|link| link.name == name).ok_or_else(|| {
        let names = || links.iter().map(|link| link.name.clone());
        let near = text::near_matches(name, names());
        let known = if near.is_empty() { text::some_of(names()) } else { near.join(", ") };
        BadInput(format!("there is no interface named {name}; this host has {known}"))
    })
}

/// The devices with these names or, if there are none, those that `usual` accepts.
pub fn chosen<'a>(
    links: &'a [Link],
    names: &[String],
    usual: impl Fn(&Link) -> bool,
) -> Result<Vec<&'a Link>, BadInput> {
    if names.is_empty() {
        return Ok(links.iter().filter(|link| usual(link)).collect());
    }
    names.iter().map(|name| named(links, name)).collect()
}

impl Sampler {
    /// If BPF cannot be had, fails when `need_hooks`, and otherwise runs on the NICs' counters.
    pub async fn start(options: &Counting, need_hooks: bool, rdma: Tracing) -> Result<Self> {
        let (changes, netlink) = (links::changes()?, Netlink::open()?);
        let links = netlink.links(now()).await?;
        for name in &options.interfaces {
            named(&links, name)?;
        }
        let settings = Settings {
            cgroup: options.cgroup.clone(),
            host: options.host(),
            off: options.without.clone(),
            flow_entries: options.flow_entries,
            count_entries: options.count_entries,
            clsact: options.clsact,
            // Only `top` needs the hooks, and it shows no drops.
            drops: !need_hooks && !options.no_drop_reasons,
        };
        let wanted = !options.counters_only && !options.without.contains(&HookName::Packets);
        let accountant = match wanted.then(|| Accountant::start(&settings)) {
            None => Err(None),
            Some(Ok(accountant)) => Ok(accountant),
            Some(Err(error)) if need_hooks || matches!(error, host_ebpf::Error::NotCgroup(_)) => {
                return Err(error.into());
            }
            Some(Err(error)) => Err(Some(error.to_string())),
        };
        let mut sampler = Self {
            netlink,
            ethtool: Ethtool::open()?,
            changes,
            stale: true,
            asked: options.interfaces.iter().map(|name| (name.clone(), None)).collect(),
            links: Vec::new(),
            addresses: Addresses::default(),
            inner: Inner::new(&options.without),
            rdma: Rdma::new(options, rdma),
            interfaces: BTreeMap::new(),
            accountant,
            mounts: Default::default(),
            opened: (now(), Instant::now()),
        };
        sampler.survey().await?;
        sampler.mounts.take();
        sampler.rdma.start();
        sampler.opened = (now(), Instant::now());
        if need_hooks && sampler.interfaces.is_empty() {
            return Err(BadInput("there is no physical interface here; name one with --interface".into()).into());
        }
        let failure =
            |interface: &Interface| if let Hooked::Failed(why) = &interface.hooked { Some(why.clone()) } else { None };
        let failures: Option<Vec<String>> = sampler.interfaces.values().map(failure).collect();
        match failures.filter(|_| need_hooks).and_then(|all| all.into_iter().next()) {
            Some(why) => anyhow::bail!(why),
            None => Ok(sampler),
        }
    }

    pub fn accountant(&self) -> Option<&Accountant> {
        self.accountant.as_ref().ok()
    }

    pub fn take_peaks(&mut self) -> Option<Peaks> {
        self.accountant.as_mut().ok()?.take_peaks().ok()
    }

    pub fn trace_drops(&mut self) -> Option<Drops> {
        let started = self.accountant.as_mut().ok()?.trace_drops()?;
        started.inspect_err(|error| tracing::warn!("the kernel's drops are not traced: {error}")).ok()
    }

    /// The interfaces that are counted on, under their present names.
    pub fn watched(&self) -> Vec<Watched> {
        let watched = |(&index, interface): (&u32, &Interface)| Watched {
            index,
            name: interface.name.clone(),
            driver: interface.driver.clone(),
        };
        self.interfaces.iter().map(watched).collect()
    }

    /// When the open window began.
    pub fn opened(&self) -> Time {
        self.opened.0
    }

    /// Each interface's name and latest counters.
    pub fn samples(&self) -> impl Iterator<Item = (&str, PortSample)> {
        self.interfaces.values().map(|interface| (interface.name.as_str(), interface.last_sample()))
    }

    pub fn addresses(&self, name: &str) -> Vec<IpAddr> {
        self.interfaces.values().filter(|interface| interface.name == name).flat_map(Interface::own_addresses).collect()
    }

    /// Ends when a device that may need counting has appeared; then call [`Self::survey`]. Safe to cancel.
    pub async fn new_device(&mut self) {
        while let Some(change) = self.changes.next().await {
            self.stale = true;
            let Change::Link(link) = change else { continue };
            let before = self.links.iter().find(|known| known.index == link.index);
            let is_news =
                before.is_none_or(|before| (&before.name, before.controller) != (&link.name, link.controller));
            let may_be_wanted = link.kind == Kind::Physical
                || self.asked.contains_key(&link.name)
                || self.asked.values().any(|index| index.is_some() && *index == link.controller)
                || (self.asked.is_empty() && self.links.len() < 16);
            let is_within = self.accountant.as_ref().is_ok_and(|accountant| Inner::must_see(&link, before, accountant));
            if (is_news && may_be_wanted) || is_within {
                return;
            }
        }
        std::future::pending().await
    }

    fn wanted(&mut self, links: &[Link]) -> BTreeSet<u32> {
        if self.asked.is_empty() {
            return stacking::physical(links);
        }
        let mut wanted = BTreeSet::new();
        for (name, index) in &mut self.asked {
            let link = links
                .iter()
                .find(|link| Some(link.index) == *index)
                .or_else(|| links.iter().find(|link| link.name == *name));
            *index = link.map(|link| link.index);
            wanted.extend(link.map(|link| stacking::lowest(links, link)).unwrap_or_default());
        }
        wanted
    }

    fn hook(&mut self, link: &Link) -> Hooked {
        match &mut self.accountant {
            Err(None) => Hooked::Off,
            Err(Some(why)) => Hooked::Failed(why.clone()),
            Ok(_) if !link.ethernet => Hooked::Failed("it is not an Ethernet interface".into()),
            Ok(accountant) => accountant
                .attach(link.index, &link.name)
                .map_or_else(|why| Hooked::Failed(why.to_string()), Hooked::Yes),
        }
    }

    /// Looks at every device and address, and starts counting on those that are new.
    pub async fn survey(&mut self) -> Result<()> {
        self.stale = false;
        let first_survey = self.links.is_empty();
        let (links, addresses) = (self.netlink.links(now()).await?, self.netlink.addresses().await?);
        self.addresses.own = addresses.iter().map(|&(_, address)| address).collect();
        if let Ok(accountant) = &mut self.accountant {
            let ports = |port: fn(Kind) -> Option<u16>| {
                links.iter().filter_map(|link| port(link.kind)).collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>()
            };
            let vxlan = ports(|kind| if let Kind::Vxlan(port) = kind { Some(port) } else { None });
            let geneve = ports(|kind| if let Kind::Geneve(port) = kind { Some(port) } else { None });
            accountant.set_tunnel_ports(&vxlan, &geneve)?;
        }
        let wanted = self.wanted(&links);
        for link in links.iter().filter(|link| wanted.contains(&link.index)) {
            if !self.interfaces.contains_key(&link.index) && self.interfaces.len() < wire::host::MAX_INTERFACES {
                let hooked = self.hook(link);
                if !first_survey {
                    tracing::info!("now also counting on {}", text::printable(&link.name));
                }
                if let Some((_, first)) = self.read(link.index).await? {
                    let mut interface = Interface::new(link.name.clone(), hooked, first);
                    interface.driver = self.ethtool.driver(&link.name).unwrap_or_default();
                    self.interfaces.insert(link.index, interface);
                }
            }
        }
        for (&index, interface) in &mut self.interfaces {
            let stack = stacking::with_uppers(&links, index);
            let own = addresses.iter().filter(|(device, _)| stack.contains(device));
            interface.addresses = own.map(|(_, address)| address.addr()).collect();
            interface.mac = links.iter().find(|link| link.index == index).and_then(|link| link.mac);
            interface.wanted = wanted.contains(&index);
        }
        if let Ok(accountant) = &mut self.accountant {
            self.inner.survey(&links, &wanted, accountant)?;
        }
        self.links = links;
        Ok(())
    }

    async fn read(&self, index: u32) -> Result<Option<(Link, Reading)>> {
        let at = now();
        let Some(link) = self.netlink.link(index, at).await? else { return Ok(None) };
        let sample =
            self.ethtool.speed(&link.name).map_or(link.sample, |speed| link.sample.with(Field::Speed, speed.0));
        let reading = Reading { sample, xdp: link.xdp, functions: link.functions.clone() };
        Ok(Some((link, reading)))
    }

    fn hooks(&self) -> Vec<Hook> {
        let packets = self.interfaces.values().map(|Interface { name, hooked, .. }| match hooked {
            Hooked::Yes(method) => HookName::Packets.active(&format!("{name}: {method}")),
            Hooked::Interrupted(why) => HookName::Packets.failed(format!("{name}: {why}, so it is attached again")),
            Hooked::Failed(why) => HookName::Packets.failed(format!("{name}: {why}")),
            Hooked::Off => HookName::Packets.off(),
        });
        let mut hooks: Vec<Hook> = packets.collect();
        hooks.dedup();
        match &self.accountant {
            Ok(accountant) => hooks.extend(accountant.naming_hooks().into_iter().chain(self.inner.hooks())),
            Err(_) => hooks.extend(HookName::OF_SOCKETS.map(HookName::off)),
        }
        hooks.extend(self.rdma.hook());
        hooks
    }

    /// Says what cannot be seen.
    pub fn warn(&self) {
        for hook in self.hooks().iter().filter(|hook| hook.state == HookState::Failed) {
            tracing::warn!("the {} hook is not running: {}", hook.name, text::printable(&hook.detail));
        }
    }

    /// Ends the open window, which was due at `edge`, and opens the next.
    pub async fn close(&mut self, edge: Option<Time>, fold: Fold<'_>) -> Result<Window> {
        self.rdma.end();
        // The NICs first, so that their counters are never ahead of the hooks'.
        let mut readings = BTreeMap::new();
        for &index in self.interfaces.keys() {
            readings.extend(self.read(index).await?.map(|reading| (index, reading)));
        }
        self.rdma.read_counters();
        if let Ok(accountant) = &mut self.accountant {
            accountant.close_window()?;
        }
        let closed = now();
        let end = edge.filter(|&edge| edge <= closed && closed.since(edge) <= MAX_LAG).unwrap_or(closed);
        let (start, began) = std::mem::replace(&mut self.opened, (end, Instant::now()));
        // If the clock was set back, the window still has its true length.
        let start = if start < end { start } else { end - began.elapsed() };
        self.rdma.list();
        let mut harvest = self.accountant.as_mut().map_or(Ok(Harvest::default()), Accountant::harvest)?;
        if self.stale {
            self.survey().await?;
        }
        if let Ok(accountant) = &mut self.accountant {
            self.inner.name(&mut harvest, &mut self.addresses, accountant, &self.netlink, fold).await?;
        }
        self.rdma.name_packets(&mut harvest, &self.links, &self.addresses);
        let Harvest { mut owners, counts, .. } = harvest;

        let mut reports = Vec::new();
        for (index, interface) in &mut self.interfaces {
            let reading = readings.get(index);
            if let (Some((link, _)), Ok(accountant), Hooked::Yes(method)) =
                (reading, &self.accountant, &interface.hooked)
            {
                let filters = if *method == "clsact" { self.netlink.filters(*index).await.ok() } else { None };
                if accountant.is_displaced(*index, &link.name, filters.as_ref()) {
                    interface.hooked = Hooked::Interrupted("it was removed, or another program was put before it");
                }
            }
            interface.name = reading.map_or(&interface.name, |(link, _)| &link.name).clone();
            let counts = counts.get(index).map_or(&[][..], Vec::as_slice);
            reports.push(interface.close(
                reading.map(|(_, reading)| reading.clone()),
                counts,
                &self.addresses,
                &mut owners,
            ));
        }
        self.rdma.close(&mut reports, &self.links, &mut owners, fold);
        let hooks = self.hooks();
        self.repair(&readings);
        Ok(Window {
            span: Span::new(start, end),
            lag: closed.since(end),
            owners,
            interfaces: reports,
            hooks,
            mounts: self.mounts.take(),
        })
    }

    /// Lets go of the interfaces that are gone or no longer wanted, and hooks again those that lost their hooks.
    fn repair(&mut self, readings: &BTreeMap<u32, (Link, Reading)>) {
        for (index, mut interface) in std::mem::take(&mut self.interfaces) {
            if !interface.wanted {
                self.accountant.iter_mut().for_each(|accountant| accountant.detach(index));
                continue;
            }
            if let Some((link, _)) = readings.get(&index).filter(|_| !matches!(interface.hooked, Hooked::Yes(_))) {
                let before = std::mem::replace(&mut interface.hooked, self.hook(link));
                if let (Hooked::Interrupted(why), Hooked::Yes(_)) = (before, &interface.hooked) {
                    tracing::warn!("attached to {} again: {why}", text::printable(&interface.name));
                }
                interface.catching_up = true;
            }
            self.interfaces.insert(index, interface);
        }
    }
}
