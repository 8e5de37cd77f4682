//! Keeps the tracer of queue pairs on the RDMA driver, which can be loaded after the agent, and loaded again.

use caps::Capability;
use host_ebpf::{HookName, QueuePairTracer};
use nic_stats::rdma;

use super::SYSFS;
use crate::{Counting, startup};

const TOO_LATE: &str = "the RDMA driver was loaded after the agent started, so restart the agent";

#[derive(Default)]
pub struct Tracing {
    is_wanted: bool,
    only_own_namespace: bool,
    /// Which loading of the driver the tracer is for. It sees nothing of a later one.
    loading: Option<u64>,
    tracer: Option<Result<QueuePairTracer, String>>,
}

impl Tracing {
    /// Call it while the agent has `CAP_SYS_ADMIN`.
    pub fn begin(options: &Counting) -> Self {
        let is_off = [HookName::Packets, HookName::Rdma].iter().any(|hook| options.without.contains(hook));
        let mut tracing = Self {
            is_wanted: !options.counters_only && !is_off,
            only_own_namespace: options.cgroup.is_some(),
            loading: rdma::loading(SYSFS.as_ref()),
            tracer: None,
        };
        tracing.start();
        tracing
    }

    fn start(&mut self) {
        let start = || QueuePairTracer::start(self.only_own_namespace).map_err(|why| why.to_string());
        self.tracer = (self.is_wanted && self.loading.is_some()).then(start);
    }

    /// Returns whether the driver has come or gone since the last call.
    pub(super) fn follow_the_driver(&mut self) -> bool {
        let loading = rdma::loading(SYSFS.as_ref());
        if std::mem::replace(&mut self.loading, loading) == loading {
            return false;
        }
        self.start();
        if let Some(Err(why)) = &mut self.tracer
            && !startup::has(Capability::CAP_SYS_ADMIN)
            && startup::has(Capability::CAP_PERFMON)
        {
            *why = TOO_LATE.into();
        }
        true
    }

    pub(super) fn has_driver(&self) -> bool {
        self.loading.is_some()
    }

    pub(super) fn tracer(&mut self) -> Option<&mut QueuePairTracer> {
        self.tracer.as_mut()?.as_mut().ok()
    }

    pub(super) fn failure(&self) -> Option<&String> {
        self.tracer.as_ref()?.as_ref().err()
    }
}
