//! Follows the host's RDMA ports, and makes claims of what they moved.
//!
//! Queue pairs come and go within a window, so they are traced as they are made ready. That leaves out the kernel's own, and
//! needs BPF, so a thread also looks at their number twice a second, and lists them when it changes.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use host_ebpf::{Harvest, HookName, HostRoot, Names, QueuePairTracer};
use ledger::collect::cardinality::Owners;
use ledger::collect::classify::Addresses;
use ledger::collect::kernel_bypass::between;
use ledger::collect::rdma::{self as books, Moved};
use ledger::model::host_sample::{Hook, InterfaceReport};
use ledger::model::owner::Owner;
use ledger::model::port_sample::{Field, PortSample};
use ledger::model::text::some_of;
use nic_stats::links::{Kind, Link};
use nic_stats::rdma::queue_pairs::{Device, Lister};
use nic_stats::rdma::{self, Attachment, Port};
use nic_stats::stacking;
use nic_stats::watch::lock;
use terminal::now;

use crate::Counting;
use crate::sampler::Fold;

const SYSFS: &str = "/sys";
const GLANCE: Duration = Duration::from_millis(500);
/// A queue pair is connected a moment after it is made, so a change is followed by this many listings.
const LISTINGS: u32 = 3;
/// The NIC is asked about each one, which takes it a fraction of a millisecond.
const MOST_QUEUE_PAIRS: u64 = 8192;
const UNTRACED: &str = "if the RDMA driver was loaded after the agent started, restart the agent; meanwhile queue pairs \
                        are only listed, so a job under half a second can be missed, and few peers are known";

/// The tracing of queue pairs as they are made ready.
#[derive(Default)]
pub enum Tracing {
    #[default]
    Off,
    /// For a first port.
    Waiting {
        only_own_namespace: bool,
    },
    On(Box<QueuePairTracer>),
    Failed(String),
}

#[derive(Default)]
struct Followed {
    books: books::Port,
    queue_pairs: u64,
    listings_due: u32,
    /// The owner of each thread that has a queue pair.
    owners: HashMap<u32, Option<Owner>>,
}

/// What the thread shares.
#[derive(Default)]
struct Listings {
    ports: BTreeMap<Port, Followed>,
    source: Option<(Lister, Names)>,
    tracing: Tracing,
    failure: Option<String>,
}

pub struct Rdma {
    /// `None` if no owners are wanted.
    host: Option<HostRoot>,
    /// Each port's counters when the window began, and when it ended.
    counters: BTreeMap<Port, [Option<PortSample>; 2]>,
    listings: Arc<Mutex<Listings>>,
}

impl Tracing {
    /// Call it while the agent has `CAP_SYS_ADMIN`.
    pub fn begin(options: &Counting) -> Self {
        if options.counters_only
            || [HookName::Packets, HookName::Rdma].iter().any(|hook| options.without.contains(hook))
        {
            return Self::Off;
        }
        let mut tracing = Self::Waiting { only_own_namespace: options.cgroup.is_some() };
        if rdma::is_loaded(SYSFS.as_ref()) {
            tracing.start();
        }
        tracing
    }

    fn start(&mut self) {
        if let Self::Waiting { only_own_namespace } = *self {
            *self = QueuePairTracer::start(only_own_namespace)
                .map_or_else(|why| Self::Failed(why.to_string()), |tracer| Self::On(tracer.into()));
        }
    }
}

impl Listings {
    fn take_traced(&mut self, devices: &HashMap<String, Device>) {
        let (Tracing::On(tracer), Some((_, names))) = (&mut self.tracing, &self.source) else { return };
        for readied in tracer.take(names) {
            let is_its_own = |port: &Port| {
                port.number == readied.port && devices.get(&port.device).is_some_and(|own| own.index == readied.device)
            };
            let Some((_, followed)) = self.ports.iter_mut().find(|(port, _)| is_its_own(port)) else { continue };
            let own = readied.queue_pair;
            followed.owners.extend(own.thread.zip(own.owner.clone().map(Some)));
            followed.books.ready(own);
            followed.listings_due = followed.listings_due.max(1);
        }
        if tracer.has_missed() {
            self.ports.values_mut().for_each(|followed| followed.books.glance(None));
        }
    }

    /// Lists the ports on which something has changed, or `all`.
    fn glance(&mut self, all: bool) {
        let Some(devices) = self.source.as_mut().map(|(lister, _)| lister.devices()) else { return };
        devices.iter().for_each(|devices| self.take_traced(devices));
        let Some((lister, names)) = &mut self.source else { return };
        for (port, followed) in &mut self.ports {
            let device = devices.as_ref().ok().and_then(|devices| devices.get(&port.device).copied());
            let count = device.map_or(0, |device| device.queue_pairs);
            if std::mem::replace(&mut followed.queue_pairs, count) != count {
                followed.listings_due = LISTINGS;
            }
            if !all && followed.listings_due == 0 {
                continue;
            }
            followed.listings_due = followed.listings_due.saturating_sub(1);
            let mut known = std::mem::take(&mut followed.owners);
            let mut owner_of = |thread| {
                let owner = || known.remove(&thread).unwrap_or_else(|| names.of_thread(thread));
                followed.owners.entry(thread).or_insert_with(owner).clone()
            };
            let listing = match (device, &devices) {
                _ if count > MOST_QUEUE_PAIRS => {
                    Err(format!("{} has more than {MOST_QUEUE_PAIRS} queue pairs", port.device))
                }
                (Some(device), _) => lister.list(device, port, &mut owner_of).map_err(|why| why.to_string()),
                (None, Err(why)) => Err(why.to_string()),
                (None, Ok(_)) => Err(format!("the kernel does not list {}", port.device)),
            };
            followed.books.glance(listing.inspect_err(|why| self.failure = Some(why.clone())).ok());
        }
    }

    /// Ends with the agent's sampling.
    fn keep_glancing(shared: &Weak<Mutex<Self>>) {
        loop {
            std::thread::sleep(GLANCE);
            let Some(shared) = shared.upgrade() else { return };
            lock(&shared).glance(false);
        }
    }
}

impl Rdma {
    pub fn new(options: &Counting, tracing: Tracing) -> Self {
        let host = (!options.without.contains(&HookName::Rdma)).then(|| options.host());
        Self { host, counters: BTreeMap::new(), listings: Arc::new(Listings { tracing, ..Listings::default() }.into()) }
    }

    /// Opens the first window.
    pub fn start(&mut self) {
        self.read_counters();
        self.list();
        self.open();
    }

    /// Just before a window ends.
    pub fn end(&self) {
        let mut listings = lock(&self.listings);
        listings.glance(false);
        listings.ports.values_mut().for_each(|followed| followed.books.end());
    }

    /// At the instant that it does.
    pub fn read_counters(&mut self) {
        let mut before = std::mem::take(&mut self.counters);
        for port in rdma::ports(SYSFS.as_ref()) {
            let began = before.remove(&port).and_then(|[_, ended]| ended);
            let ended = port.sample(now());
            self.counters.insert(port, [began, ended]);
        }
    }

    /// Right after that.
    pub fn list(&mut self) {
        let mut listings = lock(&self.listings);
        listings.ports.retain(|port, _| self.counters.contains_key(port));
        self.counters.keys().for_each(|port| _ = listings.ports.entry(port.clone()).or_default());
        if let Some(host) = self.host.as_ref().filter(|_| listings.source.is_none() && !self.counters.is_empty()) {
            listings.tracing.start();
            match Lister::open() {
                Ok(lister) => {
                    listings.source = Some((lister, Names::of(host.clone())));
                    let shared = Arc::downgrade(&self.listings);
                    std::thread::spawn(move || Listings::keep_glancing(&shared));
                }
                Err(why) => listings.failure = Some(why.to_string()),
            }
        }
        listings.glance(true);
    }

    fn open(&self) {
        lock(&self.listings).ports.values_mut().for_each(|followed| followed.books.open());
    }

    /// Names the packets of soft RoCE, which the hooks have counted.
    pub fn name_packets(&self, harvest: &mut Harvest, links: &[Link], host: &Addresses) {
        for (port, followed) in &mut lock(&self.listings).ports {
            let Attachment::Soft(name) = &port.attachment else { continue };
            for index in links.iter().filter(|link| link.name == *name).flat_map(|link| stacking::lowest(links, link)) {
                if let Some(counts) = harvest.counts.get_mut(&index) {
                    followed.books.name_packets(counts, host, &mut harvest.owners);
                }
            }
        }
    }

    /// Adds what the NICs' own counters have to their interfaces' reports, and opens the next window. A port with no
    /// interface gets a report under its device's name.
    pub fn close(&self, reports: &mut Vec<InterfaceReport>, links: &[Link], owners: &mut Owners, fold: Fold) {
        for (port, followed) in &mut lock(&self.listings).ports {
            let Some(&[Some(began), Some(ended)]) = self.counters.get(port) else { continue };
            let (name, mtu) = match &port.attachment {
                Attachment::Nic(name) => {
                    let Some(link) = links.iter().find(|link| link.name == *name && link.kind == Kind::Physical) else {
                        continue;
                    };
                    (name, link.sample.get(Field::Mtu))
                }
                Attachment::Alone if reports.len() < wire::host::MAX_INTERFACES => {
                    reports.push(InterfaceReport {
                        name: port.device.clone(),
                        samples: vec![ended],
                        ..Default::default()
                    });
                    (&port.device, None)
                }
                _ => continue,
            };
            if let (Some(report), Some(traffic)) =
                (reports.iter_mut().find(|own| own.name == *name), between(&began, &ended))
            {
                report.claims.extend(followed.books.claims(Moved { traffic, mtu, fold }, owners));
            }
        }
        self.open();
    }

    /// On a host that has RDMA. A failure is told once.
    pub fn hook(&self) -> Option<Hook> {
        let mut listings = lock(&self.listings);
        let state = match (listings.failure.take(), &listings.tracing) {
            _ if self.host.is_none() => HookName::Rdma.off(),
            (Some(why), _) => HookName::Rdma.failed(format!("cannot list the queue pairs: {why}")),
            (_, Tracing::Failed(why)) => Hook { detail: format!("{why}; {UNTRACED}"), ..HookName::Rdma.failed(why) },
            _ => HookName::Rdma.active(&some_of(self.counters.keys().map(|port| &port.device))),
        };
        (!self.counters.is_empty()).then_some(state)
    }
}
