//! The steps of the zombie-host incident.

use std::fs;

use anyhow::Result;

use super::{BUS, Replay, Second};

pub const WALK: [&str; 5] =
    ["mem_cgroup_nr_lru_pages", "memcg_numa_stat_show", "seq_read", "vfs_read", "do_syscall_64"];
pub const STARVED: [&str; 3] = ["total_resets", "tx_timeout", "suspected_poll_starvation"];
const KUBELET: u32 = 2210;

/// ecs-agent.service crashes every 9 s, and each time leaves a memory cgroup behind.
pub fn leak(host: &mut Replay, seconds: u32) -> Result<()> {
    let unit = "sys/fs/cgroup/memory/system.slice/ecs-agent.service";
    host.machine.process(3000, "amazon-ecs-init", "ecs-agent.service")?;
    for _ in 0..seconds / 9 {
        fs::remove_dir_all(host.machine.root.join(unit)).ok();
        host.machine.write(&format!("{unit}/cgroup.procs"), "3000\n")?;
        host.machine.memory_cgroups += 1;
        host.pass(9)?;
    }
    Ok(())
}

pub fn with_pods(host: &mut Replay, tracked: u64) -> Result<()> {
    host.machine.memory_cgroups = tracked;
    (0..236).try_for_each(|n| host.machine.write(&format!("sys/fs/cgroup/memory/kubepods/pod{n}/tasks"), ""))
}

/// kubelet keeps `core` inside `functions` for six seconds, and nothing else runs there.
pub fn stall(host: &mut Replay, core: u32, functions: &[&str]) -> Result<()> {
    host.machine.process(KUBELET, "kubelet", "kubelet.service")?;
    let usual = std::mem::replace(&mut host.machine.cores[core as usize], Second { system: 100, ..Second::default() });
    host.machine.softirq_thread(core, 'R')?;
    for _ in 0..6 {
        host.sample(core, KUBELET, functions, 6)?;
        host.sample(core, KUBELET, &functions[1..], 1)?;
        host.pass(1)?;
    }
    host.machine.cores[core as usize] = usual;
    host.machine.end_wait(core, 6596)
}

/// The driver's two complaints, a reset during which it gives zeros, its last word, and the counters that rise.
pub fn reset(host: &mut Replay, lines: [&str; 3], counters: &[&str]) -> Result<()> {
    lines[..2].iter().try_for_each(|line| host.machine.log(line))?;
    host.machine.log(&format!("ena {BUS} eth0: Trigger reset is on"))?;
    host.blank(true);
    host.pass(2)?;
    host.blank(false);
    host.machine.log(lines[2])?;
    ["queue_0_rx_cnt", "queue_1_rx_cnt", "link.rx_packets", "link.tx_packets"]
        .iter()
        .try_for_each(|name| host.change(name, |_| 0))?;
    counters.iter().chain(&["interface_up", "interface_down"]).try_for_each(|name| host.add(name, 1))?;
    host.pass(1)
}
