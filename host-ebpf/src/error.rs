//! What can stop the hooks, each in one sentence with its fix.

use std::error::Error as StdError;
use std::io;
use std::path::PathBuf;

use aya::programs::ProgramError;
use caps::{CapSet, Capability};

/// Asks only for what this thread lacks.
fn remedy() -> String {
    let needed = [Capability::CAP_BPF, Capability::CAP_PERFMON, Capability::CAP_NET_ADMIN];
    let lacks = |one: &&Capability| !caps::has_cap(None, CapSet::Effective, **one).unwrap_or(false);
    let lacking: Vec<String> = needed.iter().filter(lacks).map(Capability::to_string).collect();
    match lacking.split_last() {
        None => "no capability is lacking, so allow it in the seccomp filter or the security module, and run it in \
                 the host's user namespace"
            .into(),
        Some((only, [])) => format!("grant {only}"),
        Some((last, rest)) => format!("run as root, or grant {} and {last}", rest.join(", ")),
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not permitted to use BPF; {}", remedy())]
    Privilege,
    #[error("this kernel has no BTF at /sys/kernel/btf/vmlinux; use one built with CONFIG_DEBUG_INFO_BTF")]
    NoBtf,
    #[error("cgroup v2 is not mounted; mount it with `mount -t cgroup2 none DIR` and pass --cgroup DIR")]
    NoCgroups,
    #[error("{0} is not a folder of cgroup v2; pass one such as /sys/fs/cgroup to --cgroup")]
    NotCgroup(PathBuf),
    #[error("the kernel would not {action} ({cause}); Reconcile needs the BPF features of Linux 6.1 or later")]
    Kernel { action: String, cause: String },
}

impl Error {
    pub(crate) fn kernel(action: impl Into<String>, error: &(dyn StdError + 'static)) -> Self {
        let causes = || std::iter::successors(Some(error), |&error| error.source());
        if let Some(ProgramError::LoadError { verifier_log, io_error }) = error.downcast_ref() {
            let log = verifier_log.to_string();
            tracing::debug!("verifier: {log}");
            let mut lines = log.lines().rev().filter(|line| !line.is_empty());
            let verdict = lines.find(|line| {
                !["processed ", "verification time", "stack depth", "subprog "].iter().any(|s| line.starts_with(s))
            });
            // The verifier refuses with EACCES; EPERM comes before it starts.
            if io_error.raw_os_error() != Some(libc::EPERM) {
                return Self::Kernel {
                    action: action.into(),
                    cause: verdict.map_or(io_error.to_string(), String::from),
                };
            }
        }
        if causes()
            .filter_map(|cause| cause.downcast_ref::<io::Error>())
            .any(|io| io.raw_os_error() == Some(libc::EPERM))
        {
            return Self::Privilege;
        }
        Self::Kernel { action: action.into(), cause: causes().last().map_or_else(String::new, ToString::to_string) }
    }
}
