//! Each interface's link and driver statistics, second by second.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ledger::model::host_health::fault::may_matter;
use ledger::model::host_health::journal::Journal;
use ledger::model::host_health::nic::Meter;
use ledger::model::host_health::{Nic, Set, Signal, Source, Vitals};
use ledger::model::time::Time;
use ledger::model::traffic::Rate;

use super::devices::{Devices, LinkStatistics};
use super::files::Root;
use super::interrupts::Interrupts;
use super::{Every, PeakReader, Tick, Watched, Watcher, lock};
use crate::drivers::{LINK, TABLE};
use crate::rdma::health::Health;

/// An interface is followed by its index, so it keeps its history through a rename.
struct Followed {
    meter: Meter,
    /// The names of the link's statistics, and how many the driver has. Together they are numbered from 0.
    link_names: Vec<&'static str>,
    count: Option<usize>,
    /// The number of each counter that the meter has.
    places: Vec<usize>,
    /// The signals that this version of the driver may never raise.
    unproven: Set,
    speed: Option<Rate>,
    survey: Every,
    interrupts: Interrupts,
    rdma: Health,
    rdma_survey: Every,
}

pub struct Nics {
    root: Root,
    devices: Box<dyn Devices>,
    peaks: Option<PeakReader>,
    followed: BTreeMap<u32, Followed>,
}

impl Followed {
    fn new() -> Self {
        Self {
            meter: Meter::default(),
            link_names: Vec::new(),
            count: None,
            places: Vec::new(),
            unproven: Set::default(),
            speed: None,
            survey: Every::seconds(60),
            interrupts: Interrupts::new(),
            rdma: Health::default(),
            rdma_survey: Every::seconds(10),
        }
    }

    /// Names are read only when they may have changed: a large NIC has 20,000.
    fn choose(&mut self, devices: &mut dyn Devices, device: &Watched, link: &LinkStatistics) {
        let driver = TABLE.driver(&device.driver.name);
        let own = devices.names(device);
        if own.is_none() && self.count.is_some() && self.link_names.len() == link.values.len() {
            return;
        }
        self.count = own.as_ref().map(Vec::len);
        self.link_names = link.values.iter().map(|(name, _)| *name).collect();
        let mut names: Vec<String> = self.link_names.iter().map(|name| format!("{LINK}{name}")).collect();
        names.extend(TABLE.qualify(own.unwrap_or_default()));
        let (places, counters): (Vec<usize>, Vec<_>) = TABLE.select(driver, &names).into_iter().unzip();
        self.places = places;
        self.unproven = driver.map(|driver| driver.unproven(&names)).unwrap_or_default();
        self.meter.watch(counters);
    }

    fn values(&self, devices: &mut dyn Devices, device: &Watched, link: &LinkStatistics) -> Option<Vec<Option<u64>>> {
        let own = match self.count? {
            0 => &[],
            count => devices.values(device, count)?,
        };
        // Zeros are what ENA gives while it is reset. Taken as a first reading, they would book its lifetime totals.
        // A driver that counts only faults is all zeros when well, but then the link's packets are not.
        let is_blank =
            own.iter().all(|value| *value == [0; 8]) && link.values.iter().take(2).all(|(_, packets)| *packets == 0);
        if is_blank && !own.is_empty() {
            return Some(vec![None; self.places.len()]);
        }
        let value = |&place: &usize| match place.checked_sub(link.values.len()) {
            None => Some(link.values[place].1),
            Some(place) => own.get(place).copied().map(u64::from_ne_bytes),
        };
        Some(self.places.iter().map(value).collect())
    }

    fn read(&mut self, devices: &mut dyn Devices, device: &Watched, at: Time) -> Option<Nic> {
        let link = devices.link(device)?;
        if self.survey.is_due(at, false) {
            self.speed = devices.speed(device);
        }
        let same_names = link.values.iter().map(|(name, _)| name).eq(&self.link_names);
        let values = same_names.then(|| self.values(devices, device, &link)).flatten().or_else(|| {
            self.choose(devices, device, &link);
            self.values(devices, device, &link)
        });
        let of_link = || self.places.iter().map(|&place| link.values.get(place).map(|(_, value)| *value)).collect();
        let mut nic = self.meter.read(at, self.speed, values.unwrap_or_else(of_link));
        nic.known.remove(self.unproven);
        let qdisc = nic.rises.iter_mut().filter(|rise| rise.signal == Signal::QdiscDropped);
        qdisc.for_each(|rise| rise.counter = format!("{} drops", link.qdisc));
        if !nic.rises.is_empty() {
            nic.mtu = link.mtu;
            nic.far_mtu = link.far_mtu;
        }
        let (name, driver) = (device.name.clone(), device.driver.name.clone());
        Some(Nic { name, mapped: TABLE.driver(&driver).is_some(), driver, ..nic })
    }
}

impl Nics {
    pub fn new(root: Root, devices: Box<dyn Devices>, peaks: Option<PeakReader>) -> Self {
        Self { root, devices, peaks, followed: BTreeMap::new() }
    }
}

impl Watcher for Nics {
    fn tick(&mut self, tick: Tick, journal: &Mutex<Journal>) -> bool {
        self.followed.retain(|index, _| tick.interfaces.iter().any(|device| device.index == *index));
        let mut vitals = Vitals { seen: self.peaks.iter().map(|_| Source::Peaks).collect(), ..Vitals::default() };
        for device in tick.interfaces {
            let followed = self.followed.entry(device.index).or_insert_with(Followed::new);
            let Some(mut nic) = followed.read(self.devices.as_mut(), device, tick.at) else { continue };
            let was_reset = nic.rises.iter().any(|rise| rise.signal.means_reset() || rise.signal == Signal::BroughtUp);
            nic.serving = followed.interrupts.serving(&self.root, device, tick.at, was_reset);
            // The rings of a large host are megabytes, so they are read only for a second in which something rose.
            if let Some((peaks, rise)) = self.peaks.as_mut().zip(nic.rises.iter().find(|rise| may_matter(rise))) {
                nic.bursts = peaks(device.index, rise.span).unwrap_or_default();
            }
            if followed.rdma_survey.is_due(tick.at, false) {
                followed.rdma.choose(&self.root.path("sys"), &device.name, tick.interfaces.first() == Some(device));
            }
            followed.rdma.add_to(&mut nic, tick.at);
            vitals.nics.push(nic);
        }
        let reset = vitals.has_reset();
        lock(journal).add(vitals);
        reset
    }
}
