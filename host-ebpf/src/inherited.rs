//! Finds the owners of the sockets that are older than the agent, in /proc.
//!
//! The sockets are known by inode and never touched: borrowing one's descriptor would change its traffic class.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use ledger::collect::naming::program::Seen;
use ledger::model::owner::Role;
use procfs_core::FromRead;
use procfs_core::process::Stat;

use crate::cgroup;
use crate::names::{Sketch, workload_in};

pub struct Holder {
    pub pid: u32,
    pub sketch: Sketch,
    /// By inode.
    pub sockets: Vec<(u64, Role)>,
}

/// The IP sockets of the network namespace that `process` is in.
fn roles(process: &Path) -> HashMap<u64, Role> {
    const LISTEN: &str = "0A";
    const CONNECTED: &str = "01";
    let mut roles = HashMap::new();
    for protocol in ["tcp", "udp", "raw", "icmp"] {
        let tables = ["", "6"]
            .map(|family| fs::read_to_string(process.join(format!("net/{protocol}{family}"))).unwrap_or_default());
        let rows = || {
            tables.iter().flat_map(|table| table.lines().skip(1)).filter_map(|line| {
                let mut fields = line.split_ascii_whitespace();
                Some((fields.nth(1)?.rsplit(':').next()?, fields.nth(1)?, fields.nth(5)?.parse::<u64>().ok()?))
            })
        };
        let listening: HashSet<&str> = rows().filter(|row| row.1 == LISTEN).map(|row| row.0).collect();
        let ephemeral = |port: &str| u16::from_str_radix(port, 16).is_ok_and(|port| port >= 32_768);
        roles.extend(rows().map(|(port, state, inode)| {
            let role = match protocol {
                "tcp" if listening.contains(port) => Role::Accepted,
                "tcp" | "udp" if state == CONNECTED && ephemeral(port) => Role::Opened,
                _ => Role::Unknown,
            };
            (inode, role)
        }));
    }
    roles
}

fn sockets(process: &Path) -> Vec<u64> {
    let inode = |target: PathBuf| target.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok();
    let descriptors = fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
    descriptors.filter_map(|descriptor| inode(fs::read_link(descriptor.path()).ok()?)).collect()
}

/// The process's start time and name.
pub fn describe(process: &Path) -> Option<(u64, Sketch)> {
    let read = |path: PathBuf| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).ok();
    let stat = Stat::from_file(process.join("stat")).ok()?;
    let status = read(process.join("status"))?;
    let uids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?.split_whitespace().take(2);
    let uid = uids.filter_map(|uid| uid.parse::<u32>().ok()).find(|&uid| uid != 0).unwrap_or(0);
    let executable = fs::read_link(process.join("exe")).unwrap_or_default();
    let parent = read(process.with_file_name(stat.ppid.to_string()).join("comm")).unwrap_or_default();
    let seen = Seen {
        comm: &stat.comm,
        parent_comm: parent.trim_end_matches('\n'),
        executable: &executable.file_name().unwrap_or_default().to_string_lossy(),
        arguments: &fs::read(process.join("cmdline")).unwrap_or_default(),
    };
    let workload = workload_in(&read(process.join("cgroup"))?);
    Some((stat.starttime, Sketch::new(uid, seen, workload)))
}

/// The holders of IP sockets under `cgroup`, oldest first: where several hold one, it was handed to the youngest.
pub fn search(cgroup: &Path) -> Vec<Holder> {
    let mut namespaces: HashMap<PathBuf, HashMap<u64, Role>> = HashMap::new();
    let mut holders = Vec::new();
    for pid in cgroup::processes(cgroup) {
        let process = PathBuf::from(format!("/proc/{pid}"));
        let inodes = sockets(&process);
        let Some(namespace) = fs::read_link(process.join("ns/net")).ok().filter(|_| !inodes.is_empty()) else {
            continue;
        };
        let roles = namespaces.entry(namespace).or_insert_with(|| roles(&process));
        let sockets: Vec<_> = inodes.into_iter().filter_map(|inode| Some((inode, *roles.get(&inode)?))).collect();
        if !sockets.is_empty()
            && let Some((started, sketch)) = describe(&process)
        {
            holders.push((started, Holder { pid, sketch, sockets }));
        }
    }
    holders.sort_by_key(|(started, holder)| (*started, holder.pid));
    holders.into_iter().map(|(_, holder)| holder).collect()
}
