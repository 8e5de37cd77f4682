//! Why a watcher cannot see, with the fix. No fix asks for a capability that the agent has.

use std::io::{self, ErrorKind};

use ledger::model::host_sample::{Hook, HookState};

/// A source that was wanted and cannot be read.
pub struct Unseen {
    /// Among the hooks in the agent's status.
    name: &'static str,
    /// As a diagnosis calls it.
    what: &'static str,
    why: String,
}

impl Unseen {
    pub fn stacks(why: String) -> Self {
        Self { name: "stacks", what: "who held a core", why }
    }

    pub fn log(error: &io::Error, has_syslog: bool) -> Self {
        let why = if has_syslog {
            format!("neither /dev/kmsg nor syslog(2) can be read ({error}); allow one in the unit or the container")
        } else {
            "reading it needs root or CAP_SYSLOG".into()
        };
        Self { name: "log", what: "the kernel's log", why }
    }

    pub fn hook(&self) -> Hook {
        let detail = format!("{}; meanwhile {} is not known", self.why, self.what);
        Hook { name: self.name.into(), state: HookState::Failed, detail }
    }

    /// Puts the reason in a diagnosis's line "what: why", which could only guess at it.
    pub fn explain(&self, line: &mut String) {
        if line.split_once(": ").is_some_and(|(what, _)| what == self.what) {
            *line = format!("{}: {}", self.what, self.why);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Granted {
    pub sys_admin: bool,
    pub perfmon: bool,
}

pub fn why_no_stacks(error: &nic_stats::Error, paranoid: Option<i32>, granted: Granted) -> String {
    let is_refused = |cause: &io::Error| cause.kind() == ErrorKind::PermissionDenied;
    match (error, paranoid) {
        (nic_stats::Error::Map(cause), _) if is_refused(cause) => {
            "the samples do not fit in the memory that it may lock; raise LimitMEMLOCK, or `ulimit -l`".into()
        }
        (nic_stats::Error::Call { cause, .. }, Some(level @ 3..)) if is_refused(cause) && !granted.sys_admin => {
            format!(
                "kernel.perf_event_paranoid is {level}, at which sampling stacks needs root, or CAP_SYS_ADMIN as the agent starts"
            )
        }
        (nic_stats::Error::Call { cause, .. }, _) if is_refused(cause) && !granted.sys_admin && !granted.perfmon => {
            "sampling stacks needs root or CAP_PERFMON".into()
        }
        (nic_stats::Error::Call { cause, .. }, _) if is_refused(cause) => {
            "no capability is lacking; allow perf_event_open in the seccomp filter or the security module, and \
             run it in the host's user namespace"
                .into()
        }
        _ => format!("{error}; sampling stacks needs a kernel with CONFIG_PERF_EVENTS, and an open file for each core"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fix_for_stacks_names_what_is_lacking_and_never_what_is_granted() {
        let error =
            nic_stats::Error::Call { call: "perf_event_open".into(), cause: ErrorKind::PermissionDenied.into() };
        for (paranoid, sys_admin, perfmon, asked) in [
            (2, false, false, &["CAP_PERFMON"][..]),
            (2, false, true, &[]),
            (3, false, true, &["CAP_SYS_ADMIN"]),
            (4, false, false, &["CAP_SYS_ADMIN"]),
            (4, true, true, &[]),
        ] {
            let why = why_no_stacks(&error, Some(paranoid), Granted { sys_admin, perfmon });
            let named: Vec<&str> = why.split([' ', ',']).filter(|word| word.starts_with("CAP_")).collect();
            assert_eq!(named, asked, "{why}");
        }
    }
}
