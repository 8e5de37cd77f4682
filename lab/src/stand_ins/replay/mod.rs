//! Plays a host that the lab cannot have, such as a cloud instance with ENA, to the agent's real readers.
//!
//! A script sets the counters and log lines of each second. The files are real files in the kernel's formats; the
//! driver's ioctl, netlink and the profiler's ring are answered from memory. Time is simulated.

mod machine;
pub mod zombie;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use ledger::model::host_health::journal::Journal;
use ledger::model::host_health::{Burst, Facts};
use ledger::model::host_sample::HostReport;
use ledger::model::time::{Span, Time};
use ledger::model::traffic::Rate;
use nic_stats::ethtool::{Driver, Values};
use nic_stats::watch::devices::{Devices, LinkStatistics};
use nic_stats::watch::stacks::{Sample, Stacks};
use nic_stats::watch::{self, Setup, Tick, Watched, Watcher, facts, lock};

pub use machine::{BUS, Machine, Second};

const WINDOW: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Device {
    link: Vec<(&'static str, u64)>,
    names: Vec<String>,
    values: Vec<[u8; 8]>,
    /// It is being reset, and gives zeros.
    blank: bool,
    bursts: Vec<Burst>,
    samples: Vec<Sample>,
}

struct Answers(Arc<Mutex<Device>>, Vec<[u8; 8]>);

impl Devices for Answers {
    fn link(&mut self, _: &Watched) -> Option<LinkStatistics> {
        let device = lock(&self.0);
        let values = device.link.iter().map(|&(name, value)| (name, if device.blank { 0 } else { value })).collect();
        Some(LinkStatistics { values, qdisc: "mq".into(), ..LinkStatistics::default() })
    }

    fn speed(&mut self, _: &Watched) -> Option<Rate> {
        Some(Rate(25_000_000_000))
    }

    fn names(&mut self, _: &Watched) -> Option<Vec<String>> {
        Some(lock(&self.0).names.clone())
    }

    fn values(&mut self, _: &Watched, count: usize) -> Option<Values<'_>> {
        let device = lock(&self.0);
        self.1.clone_from(&device.values);
        self.1.iter_mut().filter(|_| device.blank).for_each(|value| *value = [0; 8]);
        (count == self.1.len()).then_some(&self.1)
    }
}

impl Stacks for Answers {
    fn take(&mut self) -> Vec<Sample> {
        std::mem::take(&mut lock(&self.0).samples)
    }
}

pub struct Replay {
    pub machine: Machine,
    pub interface: Watched,
    pub now: Time,
    /// The time that the readers have taken.
    pub cost: Duration,
    pub reports: Vec<HostReport>,
    device: Arc<Mutex<Device>>,
    watchers: [Box<dyn Watcher>; 3],
    journal: Mutex<Journal>,
    opened: Time,
}

fn thread_time() -> Duration {
    nix::time::clock_gettime(nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}

impl Replay {
    /// A host with 96 cores whose eth0 has this driver and version, and these statistics, at `start`.
    pub fn new(
        root: PathBuf,
        (name, version): (&str, &str),
        statistics: Vec<(String, u64)>,
        start: Time,
    ) -> Result<Self> {
        let queues: Vec<u32> = (36..68).collect();
        let mut machine = Machine::new(root.clone(), 96, &queues)?;
        machine.memory_cgroups = 2;
        machine.advance()?;
        let link =
            ["rx_packets", "tx_packets", "rx_dropped", "tx_dropped", "rx_missed_errors", "rx_over_errors", "qdisc"];
        let link = link.map(|name| (name, if name.ends_with("packets") { 9_000_000 } else { 4000 })).into();
        let (names, values) = statistics.into_iter().map(|(name, value)| (name, value.to_ne_bytes())).unzip();
        let device = Arc::new(Mutex::new(Device { link, names, values, ..Device::default() }));
        let (peaks, names) = (Arc::clone(&device), host_ebpf::Names::under(root.clone()));
        let watchers = watch::watchers(Setup {
            root,
            cgroup: None,
            devices: Box::new(Answers(Arc::clone(&device), Vec::new())),
            stacks: Some(Box::new(Answers(Arc::clone(&device), Vec::new()))),
            peaks: Some(Box::new(move |_, span| {
                Some(lock(&peaks).bursts.drain(..).map(|burst| Burst { span, ..burst }).collect())
            })),
            drops: None,
            namer: Arc::new(move |pid| names.of_process(pid)),
        });
        let driver = Driver { name: name.into(), version: version.into(), bus: BUS.into(), ..Driver::default() };
        let interface = Watched { index: 2, name: "eth0".into(), driver };
        let (cost, reports, journal) = Default::default();
        Ok(Self { machine, interface, now: start, cost, reports, device, watchers, journal, opened: start })
    }

    /// Changes one of the driver's statistics, or with `link.` in front one of the link's.
    pub fn change(&mut self, name: &str, change: impl Fn(u64) -> u64) -> Result<()> {
        let mut device = lock(&self.device);
        if let Some((_, value)) = device.link.iter_mut().find(|(own, _)| name.strip_prefix("link.") == Some(own)) {
            *value = change(*value);
            return Ok(());
        }
        let place =
            device.names.iter().position(|own| own == name).with_context(|| format!("the driver has no {name}"))?;
        device.values[place] = change(u64::from_ne_bytes(device.values[place])).to_ne_bytes();
        Ok(())
    }

    pub fn add(&mut self, name: &str, amount: u64) -> Result<()> {
        self.change(name, |value| value + amount)
    }

    /// Keeps only some of the driver's statistics, as when queues are removed.
    pub fn keep(&mut self, wanted: impl Fn(&str) -> bool) {
        let device = &mut *lock(&self.device);
        (device.names, device.values) =
            device.names.drain(..).zip(device.values.drain(..)).filter(|(name, _)| wanted(name)).unzip();
    }

    pub fn blank(&mut self, blank: bool) {
        lock(&self.device).blank = blank;
    }

    /// What the BPF counters will show for the coming second.
    pub fn burst(&mut self, burst: Burst) {
        lock(&self.device).bursts.push(burst);
    }

    /// Has a process found on `core`, `times` times in the coming second, in these functions.
    pub fn sample(&mut self, core: u32, pid: u32, functions: &[&str], times: u32) -> Result<()> {
        let addresses = functions.iter().map(|function| self.machine.address(function)).collect::<Result<Vec<_>>>()?;
        let samples = (1..=times).map(|n| Sample {
            at: self.now + Duration::from_millis(120) * n,
            core,
            pid,
            addresses: addresses.clone(),
        });
        lock(&self.device).samples.extend(samples);
        Ok(())
    }

    /// Lets seconds pass, with 100,000 packets each way in each.
    pub fn pass(&mut self, seconds: u32) -> Result<()> {
        for _ in 0..seconds {
            self.machine.advance()?;
            ["link.rx_packets", "link.tx_packets"].iter().try_for_each(|name| self.add(name, 100_000))?;
            self.now = self.now + Duration::from_secs(1);
            let (tick, began) = (
                Tick { at: self.now, interfaces: std::slice::from_ref(&self.interface), urgent: false },
                thread_time(),
            );
            let resets = self.watchers.each_mut().map(|watcher| watcher.tick(tick, &self.journal));
            let vitals = (resets.contains(&true) || self.now == self.now.floor(WINDOW))
                .then(|| lock(&self.journal).take(self.now));
            self.cost += thread_time() - began;
            if let Some(vitals) = vitals {
                let (span, sequence) =
                    (Span::new(std::mem::replace(&mut self.opened, self.now), self.now), self.reports.len() as u64);
                self.reports.push(HostReport { span, sequence, vitals, ..HostReport::default() });
            }
        }
        Ok(())
    }

    /// All its reports, as those of a host that was then shut down.
    pub fn finish(mut self, labels: &[(&str, &str)]) -> Result<Vec<HostReport>> {
        let mut facts: Facts = facts::read(&self.machine.root, std::slice::from_ref(&self.interface));
        facts.extend([("data", "simulated")].iter().chain(labels).map(|&(key, value)| (key.into(), value.into())));
        self.reports.first_mut().context("no window has passed")?.facts = facts;
        self.reports.iter_mut().next_back().into_iter().for_each(|report| report.last = true);
        Ok(self.reports)
    }
}
