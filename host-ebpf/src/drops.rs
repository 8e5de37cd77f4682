//! Attaches the programs of `bpf/drops.h`, and reads their sums.

use std::collections::BTreeSet;
use std::error::Error as StdError;
use std::net::SocketAddr;
use std::os::fd::AsFd;
use std::sync::Arc;

use aya::maps::{Array, HashMap, IterableMap, MapData};
use aya::programs::tp_btf::BtfTracePointLinkId;
use aya::programs::{BtfTracePoint, ProgramError};
use aya::{Btf, Ebpf};
use ledger::collect::drops::{Asked, Stage, Traced, Way};
use ledger::model::host_health::reasons;

use crate::accountant::Registry;
use crate::drop_reasons::Reasons;
use crate::layout::{self, DropSum, Who};
use crate::{Error, peaks, syscalls, tables};

pub const ENTRIES: u32 = 4096;
/// Each program, and its tracepoint.
const ALWAYS: [(&str, &str); 2] = [("reconcile_drop", "kfree_skb"), ("reconcile_stall", "tcp_retransmit_skb")];
const LOOKUPS: [(&str, &str); 2] =
    [("reconcile_route4", "fib_table_lookup"), ("reconcile_route6", "fib6_table_lookup")];

// The keys of `drop_state`, and a sum's marks.
const EPOCH: u32 = 2;
const UNSORTED: u32 = 3;
const SENT: u16 = 1;
const PASSING: u16 = 2;
const TO_ALL: u16 = 4;
const OPENING: u16 = 8;
const CLOSING: u16 = 16;
const TRACKED: u16 = 32;
const NO_SOURCE: u16 = 64;
const NO_DESTINATION: u16 = 128;
const GATEWAY: u16 = 256;

fn failed(error: impl StdError + 'static) -> Error {
    Error::kernel("trace its drops", &error)
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut BtfTracePoint, ProgramError> {
    ebpf.program_mut(name).ok_or(ProgramError::UnexpectedProgramType)?.try_into()
}

pub(crate) fn load(ebpf: &mut Ebpf, btf: &Btf) -> Result<(), Error> {
    let mut load = |(name, tracepoint): (&str, &str)| program(ebpf, name)?.load(tracepoint, btf).map_err(Box::new);
    ALWAYS.into_iter().try_for_each(&mut load).map_err(|error| failed(*error))?;
    // A kernel can be without IPv6, and these only add the address to what a counter tells.
    for error in LOOKUPS.into_iter().filter_map(|one| load(one).err()) {
        tracing::debug!("cannot trace failed route lookups: {}", failed(*error));
    }
    Ok(())
}

pub struct Drops {
    sums: [HashMap<MapData, u64, [u8; size_of::<DropSum>()]>; 2],
    state: Array<MapData, u64>,
    epoch: u32,
    unsorted: u64,
    namespaces: HashMap<MapData, u32, u8>,
    watched: BTreeSet<u32>,
    lookups: Vec<(BtfTracePoint, Option<BtfTracePointLinkId>)>,
    reasons: Reasons,
    registry: Arc<Registry>,
}

impl Drops {
    pub(crate) fn start(ebpf: &mut Ebpf, reasons: Reasons, registry: Arc<Registry>) -> Result<Self, Error> {
        for (name, _) in ALWAYS {
            program(ebpf, name).and_then(BtfTracePoint::attach).map_err(failed)?;
        }
        let shared = |(name, _)| Some((syscalls::share(program(ebpf, name).ok()?).ok()?, None));
        Ok(Self {
            lookups: LOOKUPS.into_iter().filter_map(shared).collect(),
            sums: [tables::take(ebpf, "drops_even")?, tables::take(ebpf, "drops_odd")?],
            state: tables::take(ebpf, "drop_state")?,
            namespaces: tables::take(ebpf, "drop_namespaces")?,
            epoch: 0,
            unsorted: 0,
            watched: BTreeSet::new(),
            reasons,
            registry,
        })
    }

    fn follow(&mut self, asked: &Asked) {
        for gone in self.watched.difference(&asked.namespaces) {
            self.namespaces.remove(gone).ok();
        }
        for new in asked.namespaces.difference(&self.watched) {
            self.namespaces.insert(new, 1, 0).ok();
        }
        self.watched.clone_from(&asked.namespaces);
        for (program, link) in &mut self.lookups {
            match (link.take(), asked.failed_lookups) {
                (Some(attached), false) => drop(program.detach(attached)),
                (None, true) => *link = program.attach().ok(),
                (same, _) => *link = same,
            }
        }
    }

    fn drain(&mut self) -> Result<Vec<DropSum>, Error> {
        let (table, mut sums) = (self.epoch, Vec::new());
        if self.state.get(&table, 0).map_err(failed)? > 0 {
            self.epoch ^= 1;
            self.state.set(EPOCH, u64::from(self.epoch), 0).map_err(failed)?;
            syscalls::wait_for_programs();
            syscalls::drain(self.sums[table as usize].map().fd().as_fd(), |_, sum| sums.push(*sum)).map_err(failed)?;
            self.state.set(table, 0, 0).map_err(failed)?;
        }
        Ok(sums)
    }

    fn describe(&self, sum: &DropSum) -> Traced {
        let has = |mark: u16| sum.marks & mark != 0;
        let end = |missing, words, port| {
            let address = layout::address(sum.family.into(), words).filter(|_| !has(missing))?;
            Some((address.to_canonical(), u16::from_be_bytes(port)).into())
        };
        let source: Option<SocketAddr> = end(NO_SOURCE, sum.source, sum.source_port);
        let since_boot = |jiffies: u64| peaks::jiffy().mul_f64(jiffies as f64);
        let name = sum.interface.split(|&byte| byte == 0).next().filter(|name| !name.is_empty());
        Traced {
            reason: self.reasons.name(sum.reason),
            site: sum.site,
            packets: sum.packets,
            namespace: sum.namespace,
            interface: name.map(|name| String::from_utf8_lossy(name).into_owned()),
            source: source.filter(|_| !has(GATEWAY)),
            gateway: source.filter(|_| has(GATEWAY)).map(|gateway| gateway.ip()),
            destination: end(NO_DESTINATION, sum.destination, sum.destination_port),
            protocol: sum.protocol,
            way: [(SENT, Way::Sent), (PASSING, Way::Passing)]
                .into_iter()
                .find(|way| has(way.0))
                .map_or(Way::Received, |way| way.1),
            stage: [(OPENING, Stage::Opening), (CLOSING, Stage::Closing)]
                .into_iter()
                .find(|stage| has(stage.0))
                .map_or(Stage::Open, |stage| stage.1),
            to_all: has(TO_ALL),
            tracked: has(TRACKED),
            first: since_boot(sum.first),
            last: since_boot(sum.last),
            ..Traced::default()
        }
    }

    /// What was dropped since the last call. From now on the tracing is as `asked`.
    pub fn read(&mut self, asked: &Asked) -> Result<Vec<Traced>, Error> {
        self.follow(asked);
        let sums = self.drain()?;
        let mut traced: Vec<Traced> = sums.iter().map(|sum| self.describe(sum)).collect();
        let owned = sums.iter().map(|sum| layout::decode_owner(sum.owner).0).zip(&mut traced);
        let (owners, places): (Vec<Who>, Vec<&mut Traced>) = owned.filter(|(who, _)| *who != Who::Nobody).unzip();
        if !owners.is_empty() {
            let mut places = places.into_iter();
            self.registry.catch_up();
            self.registry.names.resolve(&owners, |owner| {
                places.next().into_iter().for_each(|place| place.owner = Some(owner.clone()))
            });
        }
        let unsorted = self.state.get(&UNSORTED, 0).map_err(failed)?;
        let packets = unsorted.wrapping_sub(std::mem::replace(&mut self.unsorted, unsorted));
        traced.extend((packets > 0).then(|| Traced { reason: reasons::UNSORTED.into(), packets, ..Traced::default() }));
        Ok(traced)
    }
}
