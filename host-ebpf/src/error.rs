//! What can stop the hooks, each in one sentence with its fix.

use std::error::Error as StdError;
use std::io;
use std::path::PathBuf;

use aya::programs::ProgramError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not permitted to use BPF; run as root, or grant CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN")]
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
