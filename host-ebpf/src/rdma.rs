//! Traces the RDMA queue pairs that programs make ready, however soon they end.

use std::net::Ipv6Addr;

use aya::Ebpf;
use aya::maps::{Array, MapData, RingBuf};
use aya::programs::{KProbe, ProgramError};
use bytemuck::{Pod, Zeroable};
use ledger::collect::rdma::{QueuePair, carries_data};
use ledger::model::prefixes::is_routable;

use crate::layout::{self, Who};
use crate::modules::{self, Globals};
use crate::{Error, Names, syscalls, tables};

const OBJECT: &[u8] = aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/rdma.bpf.o"));

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Record {
    owner: u64,
    device: u32,
    port: u32,
    number: u32,
    kind: u32,
    thread: u32,
    remote: u32,
    peer: [u8; 16],
}

#[derive(Debug)]
pub struct Readied {
    /// The index by which netlink knows it.
    pub device: u32,
    pub port: u32,
    pub queue_pair: QueuePair,
}

pub struct QueuePairTracer {
    _programs: Ebpf,
    readied: RingBuf<MapData>,
    processes: RingBuf<MapData>,
    missed: Array<MapData, u64>,
    missed_before: u64,
}

impl QueuePairTracer {
    /// This opens a perf event, and starts no thread.
    pub fn start(only_own_namespace: bool) -> Result<Self, Error> {
        let loaded = modules::load(OBJECT, "ib_core", Globals::new(only_own_namespace));
        syscalls::release_memory();
        let mut ebpf = loaded?;
        let mut attach = || {
            let program: &mut KProbe =
                ebpf.program_mut("reconcile_rdma").ok_or(ProgramError::UnexpectedProgramType)?.try_into()?;
            program.load()?;
            program.attach("ib_modify_qp_with_udata", 0)
        };
        attach().map_err(|error: ProgramError| Error::kernel("trace RDMA's queue pairs", &error))?;
        Ok(Self {
            readied: tables::take(&mut ebpf, "readied")?,
            processes: tables::take(&mut ebpf, "processes")?,
            missed: tables::take(&mut ebpf, "missed")?,
            missed_before: 0,
            _programs: ebpf,
        })
    }

    /// Those since the last call, in order.
    pub fn take(&mut self, names: &Names) -> Vec<Readied> {
        let mut records: Vec<Record> = Vec::new();
        while let Some(record) = self.readied.next() {
            records
                .extend(bytemuck::try_pod_read_unaligned(&record).ok().filter(|own: &Record| carries_data(own.kind)));
        }
        // Only now, since each process is announced before its queue pairs.
        names.catch_up(&mut self.processes);
        let makers: Vec<Who> = records.iter().map(|record| layout::decode_owner(record.owner).0).collect();
        let mut owners = Vec::new();
        names.resolve(&makers, |owner| owners.push(Some(owner).filter(|owner| owner.uid.is_some())));
        let readied = |(record, owner): (Record, _)| {
            let queue_pair = QueuePair {
                number: record.number,
                thread: Some(record.thread),
                remote: Some(record.remote).filter(|&number| number != 0),
                owner,
                // A link-local one can stand for a MAC address, and tells of no host.
                peer: Some(Ipv6Addr::from(record.peer).to_canonical()).filter(|&peer| is_routable(peer)),
                sequence: None,
            };
            Readied { device: record.device, port: record.port, queue_pair }
        };
        records.into_iter().zip(owners).map(readied).collect()
    }

    /// Whether any found no room since the last call.
    pub fn has_missed(&mut self) -> bool {
        let missed = self.missed.get(&0, 0).unwrap_or(self.missed_before);
        std::mem::replace(&mut self.missed_before, missed) != missed
    }
}
