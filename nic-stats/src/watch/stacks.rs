//! Samples what each core is running, by the kernel's own profiler. It needs no BPF and no hardware counter.

use ledger::model::time::Time;
use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, SampleFlag, Sampler};

use crate::Error;

/// A stall of one second still has several samples, and this rate keeps step with nothing that runs by the clock.
const HERTZ: u64 = 7;
const DEPTH: u16 = 24;
/// Twenty seconds of a core's samples, in case the agent itself is held up.
const RING_BYTES: usize = 32_768;
/// Entries of a call chain from here up mark where the kernel's or the user's part begins.
const CONTEXT_MARKS: u64 = u64::MAX - 4095;

#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub at: Time,
    pub core: u32,
    pub pid: u32,
    /// In the kernel, innermost first.
    pub addresses: Vec<u64>,
}

pub trait Stacks: Send {
    /// The samples that were taken since the last call.
    fn take(&mut self) -> Vec<Sample>;
}

pub struct Profiler(Vec<(u32, Sampler)>);

impl Profiler {
    /// On the cores that are online now. An idle core gives no samples.
    pub fn start() -> Result<Self, Error> {
        let cores = super::cores::parse_stat(&super::files::read("/proc/stat").unwrap_or_default());
        let on = |core: u32| {
            let mut builder = Builder::new(Software::CPU_CLOCK);
            builder.one_cpu(core as usize).any_pid().include_kernel().exclude_idle(true).exclude_callchain_user(true);
            // The parser fails on a record that ends with an empty call chain, as that of a task in its own code would.
            // The weight is asked for only because it comes after.
            builder
                .sample(SampleFlag::TID | SampleFlag::TIME | SampleFlag::CALLCHAIN | SampleFlag::WEIGHT)
                .sample_max_stack(DEPTH);
            builder.sample_period(1_000_000_000 / HERTZ).clockid(Clock::REALTIME).enabled(true);
            let counter = builder.build().map_err(|cause| Error::Call { call: "perf_event_open".into(), cause })?;
            Ok((core, counter.sampled(RING_BYTES).map_err(Error::Map)?))
        };
        cores.into_keys().map(on).collect::<Result<_, _>>().map(Self)
    }
}

impl Stacks for Profiler {
    fn take(&mut self) -> Vec<Sample> {
        let mut samples = Vec::new();
        for (core, sampler) in &mut self.0 {
            while let Some(record) = sampler.next_record() {
                if let Ok(Record::Sample(sample)) = record.parse_record()
                    && let Some((pid, time)) = sample.pid().zip(sample.time())
                {
                    let chain = sample.callchain().unwrap_or_default().iter().copied();
                    let addresses = chain.filter(|&address| address < CONTEXT_MARKS).collect();
                    samples.push(Sample { at: Time::from_nanos(time.cast_signed()), core: *core, pid, addresses });
                }
            }
        }
        samples
    }
}
