//! Does the things that need `CAP_SYS_ADMIN`, and gives it up for good.
//!
//! Debian's and Ubuntu's kernels have a patch by which `perf_event_open` demands it, and not `CAP_PERFMON`, while
//! `perf_event_paranoid` is at their default of 3 or 4. Only the opening is checked. And a container has a cgroup namespace
//! of its own, in which the kernel gives other processes' cgroups by paths that lead nowhere.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;

use anyhow::{Context, Result, ensure};
use caps::{CapSet, Capability};
use nic_stats::watch::stacks::Profiler;
use nix::sched::{CloneFlags, setns};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use terminal::BadInput;

use crate::Counting;
use crate::rdma::Tracing;
use crate::unseen::{self, Granted};

/// `Err` says why there are no samples, and what to do: nothing if they are switched off.
pub type Stacks = Result<Profiler, Option<String>>;

/// What only the agent's start can open.
pub struct Begun {
    pub stacks: Stacks,
    pub rdma: Tracing,
}

pub fn has(capability: Capability) -> bool {
    caps::has_cap(None, CapSet::Effective, capability).unwrap_or(false)
}

fn check_host_root(options: &Counting) -> Result<(), BadInput> {
    let host = options.host();
    let folder = host.folder().display();
    match host.open("etc") {
        Err(error) if host.is_elsewhere() && error.kind() == ErrorKind::PermissionDenied => {
            tracing::warn!(
                "cannot read {folder} ({error}), so the host's image, users and pods have no names; mount the host's / \
                 in the container, and name that folder with --host-root"
            );
            Ok(())
        }
        Err(error) if host.is_elsewhere() => Err(BadInput(format!(
            "--host-root {folder} is not a host's root: its etc cannot be opened ({error}); mount the host's / there"
        ))),
        _ => Ok(()),
    }
}

fn join_the_hosts_cgroups() -> std::io::Result<()> {
    let hosts = File::open("/proc/1/ns/cgroup")?;
    if hosts.metadata()?.ino() != fs::metadata("/proc/self/ns/cgroup")?.ino() {
        setns(hosts, CloneFlags::CLONE_NEWCGROUP)?;
    }
    Ok(())
}

fn sample_stacks() -> Stacks {
    Profiler::start().map_err(|error| {
        let paranoid = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default();
        let granted = Granted { sys_admin: has(Capability::CAP_SYS_ADMIN), perfmon: has(Capability::CAP_PERFMON) };
        Some(unseen::why_no_stacks(&error, paranoid.trim().parse().ok(), granted))
    })
}

/// Capabilities belong to a thread, so there must be no other yet.
fn give_up_sys_admin() -> Result<()> {
    ensure!(fs::read_dir("/proc/self/task")?.count() == 1, "a thread has started already");
    // With this no program that it runs could get one back, even where the bounding set cannot be changed.
    nix::sys::prctl::set_no_new_privs()?;
    // The second is granted only to shrink the bounding set.
    for capability in [Capability::CAP_SYS_ADMIN, Capability::CAP_SETPCAP] {
        if has(Capability::CAP_SETPCAP) {
            caps::drop(None, CapSet::Bounding, capability)?;
        }
        for set in [CapSet::Ambient, CapSet::Inheritable, CapSet::Effective, CapSet::Permitted] {
            caps::drop(None, set, capability)?;
        }
    }
    Ok(())
}

/// Call it before any thread starts, and before anything is read from the network.
pub fn begin(options: &Counting, wants_stacks: bool) -> Result<Begun> {
    check_host_root(options)?;
    // A few files are held open for each core.
    getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(Resource::RLIMIT_NOFILE, most, most)).ok();
    if options.host().is_elsewhere()
        && let Err(error) = join_the_hosts_cgroups()
    {
        let fix = match (has(Capability::CAP_SYS_ADMIN), has(Capability::CAP_SYS_PTRACE)) {
            (false, _) => "start the agent with CAP_SYS_ADMIN, which it then gives up",
            (_, false) => "grant CAP_SYS_PTRACE",
            _ => "allow it in the container's seccomp and AppArmor profiles",
        };
        tracing::warn!("cannot join the host's cgroup namespace ({error}), so some pods may have no names; {fix}");
    }
    let stacks = if wants_stacks && !options.no_stacks { sample_stacks() } else { Err(None) };
    let rdma = Tracing::begin(options);
    // One that may load a module is plain root, from whom nothing can be kept.
    if has(Capability::CAP_SYS_ADMIN) && !has(Capability::CAP_SYS_MODULE) && !options.keep_sys_admin {
        give_up_sys_admin()
            .context("cannot give up CAP_SYS_ADMIN; start the agent without it, or pass --keep-sys-admin")?;
    }
    Ok(Begun { stacks, rdma })
}
