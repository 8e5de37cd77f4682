//! Loads the programs, attaches them, and turns each window's sums into counts with owners.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use aya::maps::{MapData, MapInfo, RingBuf};
use aya::programs::ProgramInfo;
use aya::{Btf, Ebpf, EbpfLoader};
use ledger::collect::cardinality::Owners;
use ledger::collect::classify::{Count, Counts};
use ledger::collect::tunnels::Decrypted;
use ledger::model::host_sample::{Hook, HookState};
use ledger::model::owner::Owner;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::directory::lock;
use crate::drop_reasons::Reasons;
use crate::drops::{self, Drops};
use crate::guests::{GuestPort, Guests};
use crate::layout::{self, DECRYPTED, FLOWS_PER_SET, Who};
use crate::modules::Globals;
use crate::mounts::Exports;
use crate::names::Names;
use crate::nfs::Nfs;
use crate::peaks::{self, Peaks};
use crate::tables::{self, Tables};
use crate::{Error, Holders, HookName, cgroup, hooks, inherited, tc};

const OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/accounting.bpf.o"));
const MAX_INHERITED: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Settings {
    /// The processes to name. Default: all.
    pub cgroup: Option<PathBuf>,
    pub host: crate::HostRoot,
    pub off: Vec<HookName>,
    /// Flows whose owner is remembered for the receive direction.
    pub flow_entries: u32,
    /// Sums kept in one window. Those with a protocol have five eighths as many again.
    pub count_entries: u32,
    /// Attach by clsact even where the kernel has tcx.
    pub clsact: bool,
    /// Prepare for [`Accountant::trace_drops`].
    pub drops: bool,
}

/// One window's counts by interface index.
#[derive(Debug, Default)]
pub struct Harvest {
    pub owners: Owners,
    pub counts: Counts,
    /// It is no part of `counts`.
    pub decrypted: Decrypted,
}

/// The kernel's announcements of processes, and what has been learned from them.
pub(crate) struct Registry {
    ring: Mutex<RingBuf<MapData>>,
    pub names: Names,
    nfs: Mutex<Nfs>,
    globals: Globals,
}

impl Registry {
    pub fn catch_up(&self) {
        self.names.catch_up(&mut lock(&self.ring));
    }

    /// Starts tracing NFS when that is due, which takes too long for the end of a window.
    fn tend_nfs(&self) {
        if lock(&self.nfs).is_due() {
            let started = Nfs::start(self.globals);
            *lock(&self.nfs) = started;
        }
        if let Nfs::Tracing(tracer) = &mut *lock(&self.nfs) {
            tracer.catch_up(&self.names);
        }
    }

    /// Keeps the ring from filling between windows. Ends with the registry.
    fn listen(registry: &Weak<Self>, ring: &OwnedFd) {
        loop {
            // The kernel wakes us only when the ring is filling; the time-out lets names be looked up early.
            poll(&mut [PollFd::new(ring.as_fd(), PollFlags::POLLIN)], PollTimeout::from(1000u16)).ok();
            let Some(registry) = registry.upgrade() else { return };
            registry.catch_up();
            registry.tend_nfs();
        }
    }
}

/// Dropping it detaches everything.
pub struct Accountant {
    attachments: BTreeMap<u32, tc::Attachment>,
    ebpf: Ebpf,
    tables: Tables,
    registry: Arc<Registry>,
    guests: Guests,
    wireguard_ports: aya::maps::HashMap<MapData, [u8; 2], u32>,
    cgroup_hooks: Vec<Hook>,
    /// Where `senders` is to be attached, until it is.
    for_containers: Option<File>,
    clsact: bool,
    /// Until the tracing of drops begins: the names of their reasons, or why its programs were not loaded.
    drop_reasons: Option<Result<Reasons, Error>>,
}

fn flow_sets(settings: &Settings) -> u32 {
    (settings.flow_entries / FLOWS_PER_SET).max(1).next_power_of_two()
}

fn load(
    settings: &Settings,
    btf: &Btf,
    inherited: usize,
    reasons: &Reasons,
    Globals { seed, namespace, .. }: Globals,
) -> Result<Ebpf, Error> {
    let with_peer = settings.count_entries / 4 * 3;
    let owned_services = settings.count_entries / 2;
    let unowned_services = settings.count_entries / 8;
    let count_entries = settings.count_entries + owned_services + unowned_services;
    let drop_entries = if settings.drops { drops::ENTRIES } else { 1 };
    EbpfLoader::new()
        .btf(Some(btf))
        .override_global("seed", &seed, true)
        .override_global("counts_with_peer", &with_peer, true)
        .override_global("owned_services", &owned_services, true)
        .override_global("unowned_services", &unowned_services, true)
        .override_global("usual_ports", &layout::usual_ports(), true)
        .override_global("own_netns", &namespace, true)
        .override_global("drop_rules", &reasons.rules(), true)
        .map_max_entries("drops_even", drop_entries)
        .map_max_entries("drops_odd", drop_entries)
        .map_max_entries("flows", flow_sets(settings))
        .map_max_entries("counts_even", count_entries)
        .map_max_entries("counts_odd", count_entries)
        .map_max_entries("inherited", u32::try_from(inherited).unwrap_or(u32::MAX))
        .load(OBJECT)
        .map_err(|error| Error::kernel("make the agent's tables", &error))
}

/// Room for twice the files that are open now, sockets among them.
fn inherited_capacity() -> usize {
    let counts = fs::read_to_string("/proc/sys/fs/file-nr").unwrap_or_default();
    let files = counts.split_whitespace().next().and_then(|count| count.parse::<usize>().ok());
    files.map_or(MAX_INHERITED, |files| (files * 2).clamp(4096, MAX_INHERITED))
}

impl Accountant {
    /// Starts naming sockets. Nothing is counted until an interface is attached.
    pub fn start(settings: &Settings) -> Result<Self, Error> {
        let folder = settings.cgroup.clone().map_or_else(cgroup::root, Ok);
        let cgroup = match folder.as_deref().map(cgroup::open) {
            Ok(opened) => Ok(opened?),
            Err(missing) => Err(missing),
        };
        let btf = Btf::from_sys_fs().map_err(|_| Error::NoBtf)?;
        let globals = Globals::new(settings.cgroup.is_some());
        let reasons = if settings.drops { Reasons::of_this_kernel() } else { Reasons::default() };
        let mut ebpf = load(settings, &btf, inherited_capacity(), &reasons, globals)?;
        tc::load(&mut ebpf, tc::ON_A_NIC)?;
        let mut tables = Tables::take(&mut ebpf)?;
        tables.control.salt = fastrand::u64(..);
        tables.control.flow_mask = flow_sets(settings) - 1;
        tables.control.slot_shift = peaks::slot().0;
        tables.set_tunnel_ports(&[], &[])?;
        let attach = |hook: HookName, ebpf: &mut Ebpf| match &cgroup {
            _ if settings.off.contains(&hook) => hook.off(),
            Ok(_) if hook == HookName::Senders => hooks::prepare_senders(ebpf),
            Ok(cgroup) => hook.attach(ebpf, cgroup),
            Err(missing) => hook.failed(missing),
        };
        // New sockets are tagged from here on, and the older ones are listed before any packet asks about them.
        let mut cgroup_hooks = vec![attach(HookName::Sockets, &mut ebpf)];
        let names = Names::of(settings.host.clone());
        if let Ok(folder) = &folder {
            inherit(&mut ebpf, &names, folder);
        }
        cgroup_hooks.extend([HookName::Senders, HookName::Receivers].map(|hook| attach(hook, &mut ebpf)));
        let for_readers = cgroup.as_ref().ok().filter(|_| !settings.off.contains(&HookName::Readers));
        let every_read = for_readers.and_then(|cgroup| hooks::on_every_read(&mut ebpf, &btf, cgroup, &settings.host));
        tables.control.follows_waiters = every_read.is_none().into();
        cgroup_hooks.push(every_read.unwrap_or_else(|| attach(HookName::Readers, &mut ebpf)));

        let is_active =
            |hook: HookName| cgroup_hooks.iter().any(|own| own.name == hook.name() && own.state == HookState::Active);
        tables.control.sees_close = is_active(HookName::Sockets).into();
        tables.control.follows_senders = (!settings.off.contains(&HookName::Senders)).into();
        tables.write_control()?;
        let for_containers = cgroup.ok().filter(|_| is_active(HookName::Senders));
        let ring: RingBuf<MapData> = tables::take(&mut ebpf, "processes")?;
        let readable = ring.as_fd().try_clone_to_owned().map_err(|error| Error::kernel("share the ring", &error))?;
        let nfs = Mutex::new(if settings.off.contains(&HookName::Nfs) { Nfs::Off } else { Nfs::Waiting(false) });
        let registry = Arc::new(Registry { ring: Mutex::new(ring), names, nfs, globals });
        let drop_reasons = settings.drops.then(|| drops::load(&mut ebpf, &btf).map(|()| reasons));
        // Reading the kernel's BTF took more than the agent will ever need again.
        drop(btf);
        crate::syscalls::release_memory();
        registry.tend_nfs();
        let weak = Arc::downgrade(&registry);
        std::thread::spawn(move || Registry::listen(&weak, &readable));
        Ok(Self {
            attachments: BTreeMap::new(),
            guests: Guests::take(&mut ebpf)?,
            wireguard_ports: tables::take(&mut ebpf, "wireguard_ports")?,
            for_containers,
            ebpf,
            tables,
            registry,
            cgroup_hooks,
            clsact: settings.clsact,
            drop_reasons,
        })
    }

    /// The reader of the peak counters, which another thread can have. There is only one.
    pub fn take_peaks(&mut self) -> Result<Peaks, Error> {
        Ok(Peaks::new(tables::take(&mut self.ebpf, "peaks")?, self.tables.lanes(), Arc::clone(&self.registry)))
    }

    /// Starts tracing the kernel's drops, for a reader that another thread can have. `None` if that is off, or has begun.
    pub fn trace_drops(&mut self) -> Option<Result<Drops, Error>> {
        let reasons = self.drop_reasons.take()?;
        Some(reasons.and_then(|reasons| Drops::start(&mut self.ebpf, reasons, Arc::clone(&self.registry))))
    }

    /// The state of every hook but `packets`, which is per interface.
    pub fn naming_hooks(&self) -> Vec<Hook> {
        self.cgroup_hooks.iter().cloned().chain(lock(&self.registry.nfs).hook()).collect()
    }

    fn divide_nfs(&self, harvest: &mut Harvest) {
        let mut nfs = lock(&self.registry.nfs);
        let accounts = match &mut *nfs {
            Nfs::Tracing(tracer) => tracer.accounts(&self.registry.names),
            Nfs::Waiting(seen) => return *seen |= harvest.owners.list().iter().any(Owner::is_kernel_nfs),
            Nfs::Off | Nfs::Failed(..) => return,
        };
        let (exports, mut owners) =
            (if accounts.is_empty() { Exports::default() } else { Exports::of_this_host() }, Vec::new());
        let callers: Vec<_> = accounts.iter().map(|(caller, _)| caller.who()).collect();
        self.registry.names.resolve(&callers, |owner| owners.push(owner));
        let mut calls = Vec::new();
        for ((caller, account), owner) in accounts.into_iter().zip(owners) {
            let owner = owner.is_named().then(|| Owner { dataset: exports.of(caller.device), ..owner });
            calls.push(ledger::collect::nfs::Calls { owner, server: caller.server(), account });
        }
        ledger::collect::nfs::divide(&mut harvest.counts, &mut harvest.owners, &mut calls, |server| {
            exports.only(server)
        });
    }

    /// Starts counting on an interface, in place of any earlier attachment to it, and says how.
    pub fn attach(&mut self, index: u32, name: &str) -> Result<&'static str, Error> {
        self.detach(index);
        self.tables.add_interface(index)?;
        let attachment = tc::attach(&mut self.ebpf, tc::ON_A_NIC, index, name, !self.clsact)?;
        Ok(self.attachments.entry(index).or_insert(attachment).method())
    }

    /// The same on a tunnel's device, whose counts are of what goes through it.
    pub fn attach_to_tunnel(&mut self, index: u32, name: &str) -> Result<(), Error> {
        self.detach(index);
        tc::load(&mut self.ebpf, tc::ON_A_TUNNEL)?;
        self.attachments.insert(index, tc::attach(&mut self.ebpf, tc::ON_A_TUNNEL, index, name, !self.clsact)?);
        Ok(())
    }

    /// Whether what a routed container sends would have no name, until [`Self::name_containers`].
    pub fn awaits_containers(&self) -> bool {
        self.for_containers.is_some()
    }

    /// Attaches `senders` to the cgroup for good. Each packet that any socket sends then passes it.
    pub fn name_containers(&mut self) {
        let Some(cgroup) = self.for_containers.take() else { return };
        let attached = HookName::Senders.attach(&mut self.ebpf, &cgroup);
        self.cgroup_hooks
            .iter_mut()
            .filter(|hook| hook.name == attached.name)
            .for_each(|hook| hook.clone_from(&attached));
    }

    pub fn set_guest_ports(&mut self, ports: &[GuestPort]) -> Result<(), Error> {
        self.guests.set_ports(ports);
        self.tables.control.has_guest_ports = (!ports.is_empty()).into();
        self.tables.write_control()
    }

    /// The addresses that guests have shown to be their own, each with the index of its port.
    pub fn guest_addresses(&self) -> Vec<(IpAddr, u32)> {
        if self.tables.control.has_guest_ports == 0 { Vec::new() } else { self.guests.addresses() }
    }

    /// The index of the kernel's WireGuard device that listens on each port.
    pub fn set_wireguard_ports(&mut self, ports: &BTreeMap<u16, u32>) -> Result<(), Error> {
        let ports = ports.iter().map(|(port, &index)| (port.to_be_bytes(), index)).collect();
        tables::replace(&mut self.wireguard_ports, &ports);
        self.tables.control.has_wireguard = (!ports.is_empty()).into();
        self.tables.write_control()
    }

    /// Finds the processes that hold taps and tuns, and names them as the sockets' are.
    pub fn holders(&self) -> Holders {
        Holders::new(Arc::clone(&self.registry))
    }

    /// Whether somebody has removed our programs from an interface, or put another in front of them.
    pub fn is_displaced(&self, index: u32, name: &str, filters: Option<&[Vec<String>; 2]>) -> bool {
        self.attachments.get(&index).and_then(|attachment| tc::leads(attachment, name, filters)) == Some(false)
    }

    /// What was counted on it so far comes with the next harvest.
    pub fn detach(&mut self, index: u32) {
        self.attachments.remove(&index);
    }

    pub fn set_tunnel_ports(&mut self, vxlan: &[u16], geneve: &[u16]) -> Result<(), Error> {
        self.tables.set_tunnel_ports(vxlan, geneve)
    }

    /// Ends the window at this instant. [`Self::harvest`] must follow before the next call.
    pub fn close_window(&mut self) -> Result<(), Error> {
        if let Nfs::Tracing(tracer) = &mut *lock(&self.registry.nfs) {
            tracer.cut();
        }
        self.tables.close_window()
    }

    pub fn harvest(&mut self) -> Result<Harvest, Error> {
        let mut harvest = Harvest::default();
        let (mut all, mut places) = (Vec::new(), foldhash::HashMap::default());
        self.tables.drain(|count| {
            let (who, role) = layout::decode_owner(count.owner);
            let mut place = || {
                *places.entry(who).or_insert_with(|| {
                    all.push(who);
                    all.len() - 1
                })
            };
            let (rx, tx) = (layout::traffic(count.rx), layout::traffic(count.tx));
            if !(rx.is_empty() && tx.is_empty()) {
                let owner = (who != Who::Nobody).then(&mut place);
                let counts = if count.ifindex & DECRYPTED == 0 {
                    &mut harvest.counts
                } else {
                    &mut harvest.decrypted.by_far_end
                };
                counts.entry(count.ifindex & !DECRYPTED).or_default().push(Count {
                    owner,
                    stand_in: layout::stand_in(count.owner),
                    is_passed_on: layout::is_passed_on(count.owner),
                    role,
                    ends: count.ends(),
                    port: count.port(),
                    fare: count.fare(),
                    rx,
                    tx,
                });
            }
        })?;
        self.registry.catch_up();
        let mut owners = Vec::with_capacity(all.len());
        self.registry.names.resolve(&all, |owner| owners.push(harvest.owners.intern(&owner)));
        for count in harvest.counts.values_mut().chain(harvest.decrypted.by_far_end.values_mut()).flatten() {
            count.owner = count.owner.map(|place| owners[place]);
        }
        harvest.decrypted.inner = harvest.decrypted.by_far_end.remove(&layout::INSIDE_IPSEC).unwrap_or_default();
        self.divide_nfs(&mut harvest);
        for (index, rx, tx) in self.tables.overflowed()? {
            let (rx, tx) = (layout::traffic(rx), layout::traffic(tx));
            harvest.counts.entry(index).or_default().push(Count { rx, tx, ..Count::default() });
        }
        self.tables.forget_interfaces(|index| self.attachments.contains_key(&index))?;
        Ok(harvest)
    }

    /// Makes the kernel time all BPF programs, at some cost to each, until the result is dropped.
    pub fn time_programs() -> Option<OwnedFd> {
        aya::sys::enable_stats(aya::sys::Stats::RunTime).ok()
    }

    /// The time that our programs took while they were being timed.
    pub fn run_time(&self) -> Duration {
        self.programs().iter().map(ProgramInfo::run_time).sum()
    }

    fn programs(&self) -> Vec<ProgramInfo> {
        let nfs = lock(&self.registry.nfs);
        let tracing = if let Nfs::Tracing(tracer) = &*nfs { Some(&tracer.ebpf) } else { None };
        [&self.ebpf]
            .into_iter()
            .chain(tracing)
            .flat_map(Ebpf::programs)
            .filter_map(|(_, program)| program.info().ok())
            .collect()
    }

    /// The kernel's memory in our maps, as it reports it. Before Linux 6.4 that is their size when full.
    pub fn map_memory(&self) -> Option<u64> {
        let programs = self.programs().into_iter();
        let ids: std::collections::BTreeSet<u32> = programs.filter_map(|info| info.map_ids().ok()?).flatten().collect();
        let memory = |&id: &u32| {
            let map = MapInfo::from_id(id).ok()?.fd().ok()?;
            let info = fs::read_to_string(format!("/proc/self/fdinfo/{}", map.as_fd().as_raw_fd())).ok()?;
            info.lines().find_map(|line| line.strip_prefix("memlock:")?.trim().parse::<u64>().ok())
        };
        ids.iter().map(memory).sum()
    }
}

fn inherit(ebpf: &mut Ebpf, names: &Names, cgroup: &Path) {
    let Some(Ok(mut map)) = ebpf.map_mut("inherited").map(aya::maps::HashMap::<_, u64, u64>::try_from) else { return };
    for (holder, number) in inherited::search(cgroup).into_iter().zip(1..) {
        names.learn(number, holder.pid, holder.sketch);
        for (inode, role) in holder.sockets {
            // A socket that finds no room is named by its user until it is next used.
            map.insert(inode, layout::process_word(number, role), 0).ok();
        }
    }
}
