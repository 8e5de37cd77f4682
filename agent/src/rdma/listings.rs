//! Learns each port's queue pairs.
//!
//! They come and go within a window, so they are traced as they are made ready. That leaves out the kernel's own, and
//! needs BPF, so a thread also looks at their number twice a second, and lists them when it changes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Mutex, Weak};
use std::time::Duration;

use host_ebpf::{Names, Readied};
use ledger::collect::rdma::{self as books, Listing};
use ledger::model::owner::Owner;
use nic_stats::rdma::queue_pairs::{Device, Lister};
use nic_stats::rdma::{self, Port};
use nic_stats::watch::lock;

use super::{SYSFS, Tracing};

const GLANCE: Duration = Duration::from_millis(500);
/// A queue pair is connected a moment after it is made, so a change is followed by this many listings.
const LISTINGS: u32 = 3;
/// The NIC is asked about each one, which takes it a fraction of a millisecond.
const MOST_QUEUE_PAIRS: u64 = 8192;

type Devices = HashMap<String, Device>;

#[derive(Default)]
pub struct Followed {
    pub books: books::Port,
    /// Its device's index at the last glance. One that is deleted and added again has another.
    device: Option<u32>,
    queue_pairs: u64,
    listings_due: u32,
    /// The owner of each thread that has a queue pair.
    owners: HashMap<u32, Option<Owner>>,
}

/// What the thread shares.
#[derive(Default)]
pub struct Listings {
    pub ports: BTreeMap<Port, Followed>,
    /// `None` until there is a port, and if no owners are wanted.
    pub names: Option<Names>,
    pub tracing: Tracing,
    pub failure: Option<String>,
    /// The devices' indexes at the last glance.
    devices: BTreeSet<u32>,
}

impl Followed {
    fn list(&mut self, lister: &mut Lister, device: Device, port: &Port, names: &Names) -> Result<Listing, String> {
        if device.queue_pairs > MOST_QUEUE_PAIRS {
            return Err(format!("{} has more than {MOST_QUEUE_PAIRS} queue pairs", port.device));
        }
        let mut known = std::mem::take(&mut self.owners);
        let mut owner_of = |thread| {
            let owner = || known.remove(&thread).unwrap_or_else(|| names.of_thread(thread));
            self.owners.entry(thread).or_insert_with(owner).clone()
        };
        lister.list(device, port, &mut owner_of).map_err(|why| why.to_string())
    }
}

impl Listings {
    pub fn new(tracing: Tracing) -> Self {
        Self { tracing, ..Self::default() }
    }

    pub fn follow(&mut self, ports: impl IntoIterator<Item = Port>) {
        ports.into_iter().for_each(|port| _ = self.ports.entry(port).or_default());
    }

    /// Some of this window's queue pairs are not known, on any port.
    fn miss_some(&mut self) {
        self.ports.values_mut().for_each(|followed| followed.books.glance(None));
    }

    fn take_traced(&mut self) -> Vec<Readied> {
        let Some((tracer, names)) = self.tracing.tracer().zip(self.names.as_ref()) else { return Vec::new() };
        let traced = tracer.take(names);
        if tracer.has_missed() {
            self.miss_some();
        }
        traced
    }

    fn place(&mut self, readied: &Readied, devices: &Devices) {
        if !self.devices.contains(&readied.device) && !devices.values().any(|own| own.index == readied.device) {
            // Its device came and went between two glances, so nothing tells which interface it used.
            return self.miss_some();
        }
        for (port, followed) in self.ports.iter_mut().filter(|(port, _)| port.number == readied.port) {
            if [followed.device, devices.get(&port.device).map(|own| own.index)].contains(&Some(readied.device)) {
                let own = readied.queue_pair.clone();
                followed.owners.extend(own.thread.zip(own.owner.clone().map(Some)));
                followed.books.ready(own);
                followed.listings_due = followed.listings_due.max(1);
            }
        }
    }

    /// Lists the ports on which something has changed, or `all`.
    pub fn glance(&mut self, all: bool) {
        let mut traced = self.take_traced();
        if self.tracing.follow_the_driver() {
            // The new driver numbers its devices afresh, and has been untraced for a moment.
            self.miss_some();
            traced.clear();
        }
        if self.names.is_none() || !self.tracing.has_driver() {
            return;
        }
        // Not kept open, since the driver cannot be unloaded while it is.
        match Lister::open().and_then(|mut lister| Ok((lister.devices()?, lister))) {
            Ok((devices, mut lister)) => {
                let indexes: BTreeSet<u32> = devices.values().map(|device| device.index).collect();
                if indexes != self.devices {
                    self.follow(rdma::ports(SYSFS.as_ref()));
                }
                traced.iter().for_each(|readied| self.place(readied, &devices));
                self.devices = indexes;
                self.list(&mut lister, &devices, all);
            }
            Err(why) => {
                self.failure = Some(why.to_string());
                self.miss_some();
            }
        }
    }

    fn list(&mut self, lister: &mut Lister, devices: &Devices, all: bool) {
        let Some(names) = &self.names else { return };
        for (port, followed) in &mut self.ports {
            let device = devices.get(&port.device).copied();
            followed.device = device.map(|device| device.index);
            let count = device.map_or(0, |device| device.queue_pairs);
            if std::mem::replace(&mut followed.queue_pairs, count) != count {
                followed.listings_due = LISTINGS;
            }
            if !all && followed.listings_due == 0 {
                continue;
            }
            followed.listings_due = followed.listings_due.saturating_sub(1);
            let listing = match device {
                Some(device) => followed.list(lister, device, port, names),
                None if port.is_gone() => Ok(Listing::default()),
                None => Err(format!("the kernel does not list {}", port.device)),
            };
            followed.books.glance(listing.inspect_err(|why| self.failure = Some(why.clone())).ok());
        }
    }

    /// Ends with the agent's sampling.
    pub fn keep_glancing(shared: &Weak<Mutex<Self>>) {
        loop {
            std::thread::sleep(GLANCE);
            let Some(shared) = shared.upgrade() else { return };
            lock(&shared).glance(false);
        }
    }
}
