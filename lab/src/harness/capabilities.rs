//! What a running agent has kept of its privileges.

use std::fs;

use anyhow::{Context, Result, ensure};

const SYS_ADMIN: u64 = 1 << 21;
const SETPCAP: u64 = 1 << 8;

/// Fails if any thread has, in any set, a capability that the agent needs only to start.
pub fn check_given_up(pid: u32) -> Result<()> {
    for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
        let status = fs::read_to_string(thread?.path().join("status"))?;
        let field = |name: &str| status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(":\t"));
        for set in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
            let held = u64::from_str_radix(field(set).context("the kernel shows no capabilities")?, 16)?;
            ensure!(held & (SYS_ADMIN | SETPCAP) == 0, "a thread's {set} is {held:x}");
        }
        ensure!(field("NoNewPrivs") == Some("1"), "a thread may gain privileges");
    }
    Ok(())
}
