//! Follows the host's RDMA ports, and makes claims of what they moved.

mod listings;
mod tracer;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use host_ebpf::{Harvest, HookName, HostRoot, Names};
use ledger::collect::cardinality::Owners;
use ledger::collect::classify::Addresses;
use ledger::collect::kernel_bypass::between;
use ledger::collect::rdma::{Moved, name_packets};
use ledger::model::host_sample::{Hook, InterfaceReport};
use ledger::model::port_sample::{Field, PortSample};
use ledger::model::text::some_of;
use nic_stats::links::{Kind, Link};
use nic_stats::rdma::{self, Attachment, Port};
use nic_stats::stacking;
use nic_stats::watch::lock;
use terminal::now;

use crate::Counting;
use crate::sampler::Fold;
use listings::Listings;
pub use tracer::Tracing;

const SYSFS: &str = "/sys";
const UNTRACED: &str =
    "meanwhile queue pairs are only listed, so a job under half a second can be missed, and few peers are known";

pub struct Rdma {
    /// `None` if no owners are wanted.
    host: Option<HostRoot>,
    /// Each port's counters when the window began, and when it ended.
    counters: BTreeMap<Port, [Option<PortSample>; 2]>,
    listings: Arc<Mutex<Listings>>,
}

impl Rdma {
    pub fn new(options: &Counting, tracing: Tracing) -> Self {
        let host = (!options.without.contains(&HookName::Rdma)).then(|| options.host());
        Self { host, counters: BTreeMap::new(), listings: Arc::new(Listings::new(tracing).into()) }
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
        listings.follow(self.counters.keys().cloned());
        if let Some(host) = self.host.as_ref().filter(|_| listings.names.is_none() && !self.counters.is_empty()) {
            listings.names = Some(Names::of(host.clone()));
            let shared = Arc::downgrade(&self.listings);
            std::thread::spawn(move || Listings::keep_glancing(&shared));
        }
        listings.glance(true);
    }

    fn open(&self) {
        let mut listings = lock(&self.listings);
        listings.ports.retain(|port, _| !port.is_gone());
        listings.ports.values_mut().for_each(|followed| followed.books.open());
    }

    /// Names the packets of soft RoCE, which the hooks have counted.
    pub fn name_packets(&self, harvest: &mut Harvest, links: &[Link], host: &Addresses) {
        let mut listings = lock(&self.listings);
        for (index, counts) in &mut harvest.counts {
            let passes_it = |port: &Port| {
                let Attachment::Soft(name) = &port.attachment else { return false };
                let own = links.iter().filter(|link| link.name == *name);
                own.flat_map(|link| stacking::lowest(links, link)).any(|lowest| lowest == *index)
            };
            let ports = listings.ports.iter_mut().filter(|(port, _)| passes_it(port));
            name_packets(ports.map(|(_, followed)| &mut followed.books).collect(), counts, host, &mut harvest.owners);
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
        let state = match (listings.failure.take(), listings.tracing.failure()) {
            _ if self.host.is_none() => HookName::Rdma.off(),
            (Some(why), _) => HookName::Rdma.failed(format!("cannot list the queue pairs: {why}")),
            (_, Some(why)) => Hook { detail: format!("{why}; {UNTRACED}"), ..HookName::Rdma.failed(why) },
            _ => HookName::Rdma.active(&some_of(self.counters.keys().map(|port| &port.device))),
        };
        (!self.counters.is_empty()).then_some(state)
    }
}
