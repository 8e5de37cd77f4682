//! What the agent itself costs.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use host_ebpf::Accountant;
use nix::time::{ClockId, clock_gettime};
use wire::proto::Cost;

/// Timing BPF programs slows all of them on the host, so it is done for only one window in this many.
const TIMED_ONE_IN: u64 = 60;

pub struct Meter {
    since: (Instant, Duration),
    windows: u64,
    /// While the kernel is timing: the switch, and the start in both clocks.
    timing: Option<(OwnedFd, Instant, Duration)>,
    bpf_cpu: Option<f64>,
    map_bytes: Option<u64>,
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}

fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB"))?;
    kilobytes.parse::<u64>().ok().map(|kilobytes| kilobytes * 1024)
}

impl Meter {
    pub fn start() -> Self {
        Self { since: (Instant::now(), cpu_time()), windows: 0, timing: None, bpf_cpu: None, map_bytes: None }
    }

    /// Call at the end of each window.
    pub fn read(&mut self, accountant: Option<&Accountant>) -> Cost {
        if let Some(accountant) = accountant {
            if let Some((_switch, since, before)) = self.timing.take() {
                self.bpf_cpu = Some(accountant.run_time().saturating_sub(before).div_duration_f64(since.elapsed()));
            }
            if self.windows.is_multiple_of(TIMED_ONE_IN) {
                self.map_bytes = accountant.map_memory();
                self.timing = Accountant::time_programs().map(|switch| (switch, Instant::now(), accountant.run_time()));
            }
        }
        self.windows += 1;
        let (since, before) = std::mem::replace(&mut self.since, (Instant::now(), cpu_time()));
        let process_cpu = Some(self.since.1.saturating_sub(before).div_duration_f64(since.elapsed()));
        Cost { process_cpu, bpf_cpu: self.bpf_cpu, resident_bytes: resident_bytes(), map_bytes: self.map_bytes }
    }
}
