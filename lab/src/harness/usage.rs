//! What a process costs, read from outside it.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

use procfs_core::FromRead;
use procfs_core::process::Stat;

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next()?.parse().ok())
}

fn files(folder: String, name: &str) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(move |entry| {
        fs::read_to_string(if name.is_empty() { entry.path() } else { entry.path().join(name) }).ok()
    })
}

/// The time that its threads have run.
pub fn cpu(pid: u32) -> Duration {
    Duration::from_nanos(
        files(format!("/proc/{pid}/task"), "schedstat")
            .filter_map(|stat| stat.split(' ').next()?.parse::<u64>().ok())
            .sum(),
    )
}

/// The same for the threads that have this name.
pub fn cpu_of_threads(pid: u32, name: &str) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten().map(|thread| thread.path());
    let named =
        threads.filter(|thread| fs::read_to_string(thread.join("comm")).is_ok_and(|comm| comm.trim_end() == name));
    Duration::from_nanos(
        named
            .filter_map(|thread| {
                fs::read_to_string(thread.join("schedstat")).ok()?.split(' ').next()?.parse::<u64>().ok()
            })
            .sum(),
    )
}

/// The most bytes that it has had resident, and what it has now.
pub fn resident(pid: u32) -> Option<(u64, u64)> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some((field(&status, "VmHWM")? * 1024, field(&status, "VmRSS")? * 1024))
}

/// The kernel's memory in the BPF maps that it holds.
pub fn map_memory(pid: u32) -> u64 {
    let maps =
        files(format!("/proc/{pid}/fdinfo"), "").filter_map(|info| field(&info, "map_id").zip(field(&info, "memlock")));
    maps.collect::<BTreeMap<_, _>>().values().sum()
}

/// The attachments of BPF programs that it holds.
pub fn links(pid: u32) -> usize {
    files(format!("/proc/{pid}/fdinfo"), "").filter(|info| field(info, "link_id").is_some()).count()
}

/// One BPF program's runs and nanoseconds while the kernel was timing it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Program {
    pub at_tc: bool,
    pub at_tracepoint: bool,
    /// At a tracepoint, with the kernel's types.
    pub traces: bool,
    pub runs: u64,
    pub nanos: u64,
}

/// The BPF programs that it holds, by id.
pub fn programs(pid: u32) -> BTreeMap<u64, Program> {
    let program = |info: String| {
        let at_tc = field(&info, "prog_type")? == 3;
        Some((
            field(&info, "prog_id")?,
            Program {
                at_tc,
                at_tracepoint: field(&info, "prog_type")? == 17,
                traces: field(&info, "prog_type")? == 26,
                runs: field(&info, "run_cnt")?,
                nanos: field(&info, "run_time_ns")?,
            },
        ))
    };
    files(format!("/proc/{pid}/fdinfo"), "").filter_map(program).collect()
}

/// Of all that have run in a cgroup.
pub fn cpu_of_cgroup(folder: &std::path::Path) -> anyhow::Result<Duration> {
    let stat = std::fs::read_to_string(folder.join("cpu.stat"))?;
    let micros = stat.lines().find_map(|line| line.strip_prefix("usage_usec ")?.parse().ok());
    micros.map(Duration::from_micros).ok_or_else(|| anyhow::anyhow!("{} gives no CPU time", folder.display()))
}

/// The time that a process, its children and theirs have run, those that have ended too.
pub fn cpu_of_family(pid: u32) -> Duration {
    let ticks = Stat::from_file(format!("/proc/{pid}/stat"))
        .map_or(0, |stat| (stat.utime + stat.stime).saturating_add_signed(stat.cutime + stat.cstime));
    let children: Vec<String> = files(format!("/proc/{pid}/task"), "children").collect();
    let children = children.iter().flat_map(|all| all.split_whitespace()).flat_map(str::parse).map(cpu_of_family);
    Duration::from_millis(ticks * 10) + children.sum::<Duration>()
}

/// Each switch and each agent takes a socket, and the usual soft limit is 1,024.
pub fn allow_many_files() -> nix::Result<()> {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard))
}

/// The time that a process's threads have run since some moment, by their names. A thread that ends takes its figure with it,
/// so they are sampled more often than an idle one lasts.
pub struct Threads {
    pid: u32,
    /// By the thread's id: its name, and its nanoseconds at the start and as last seen.
    seen: BTreeMap<String, (String, u64, u64)>,
}

impl Threads {
    pub fn of(pid: u32) -> Self {
        let mut threads = Self { pid, seen: BTreeMap::new() };
        threads.sample();
        threads.seen.values_mut().for_each(|(_, start, latest)| *start = *latest);
        threads
    }

    pub fn sample(&mut self) {
        for thread in fs::read_dir(format!("/proc/{}/task", self.pid)).into_iter().flatten().flatten() {
            let read = |name| fs::read_to_string(thread.path().join(name)).ok();
            let nanos = read("schedstat").and_then(|stat| stat.split(' ').next()?.parse().ok());
            if let Some((name, nanos)) = read("comm").zip(nanos) {
                let own = self.seen.entry(thread.file_name().to_string_lossy().into()).or_default();
                *own = (name.trim_end().into(), own.1, nanos);
            }
        }
    }

    pub fn named(&self, name: &str) -> Duration {
        let those = self.seen.values().filter(|(own, ..)| own == name);
        Duration::from_nanos(those.map(|(_, start, latest)| latest - start).sum())
    }

    pub fn total(&self) -> Duration {
        Duration::from_nanos(self.seen.values().map(|(_, start, latest)| latest - start).sum())
    }
}
