//! Attaches the counting programs to an interface: by tcx where the kernel has it, or else as clsact filters.
//!
//! They go first, because another program's verdict would end the chain, and always pass the packet on. A tcx link
//! ends with the process. A filter outlives a crash, so filters with our programs' names are removed before
//! attaching; no other filter, and no qdisc, is ever removed.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use aya::Ebpf;
use aya::programs::tc::{self, NlOptions, SchedClassifierLink, TcAttachOptions};
use aya::programs::{LinkOrder, ProgramError, SchedClassifier, TcAttachType};

use crate::Error;

/// The programs for receiving and for sending: on a NIC, and on a tunnel's device.
pub(crate) type Pair = [&'static str; 2];
pub(crate) const ON_A_NIC: Pair = ["reconcile_rx", "reconcile_tx"];
pub(crate) const ON_A_TUNNEL: Pair = ["reconcile_peel", "reconcile_seal"];
const SIDES: [TcAttachType; 2] = [TcAttachType::Ingress, TcAttachType::Egress];

/// Both directions of one interface. Dropping it detaches them.
pub(crate) struct Attachment {
    _links: Vec<SchedClassifierLink>,
    /// Held while we have filters on the interface. Dropped after them.
    lease: Option<UnixDatagram>,
}

impl Attachment {
    pub fn method(&self) -> &'static str {
        if self.lease.is_some() { "clsact" } else { "tcx" }
    }
}

pub(crate) fn load(ebpf: &mut Ebpf, pair: Pair) -> Result<(), Error> {
    let mut load = |name| match program(ebpf, name)?.load() {
        Err(ProgramError::AlreadyLoaded) => Ok(()),
        outcome => outcome,
    };
    pair.into_iter().try_for_each(&mut load).map_err(|error| Error::kernel("load the counting programs", &error))
}

fn program<'a>(ebpf: &'a mut Ebpf, name: &str) -> Result<&'a mut SchedClassifier, ProgramError> {
    ebpf.program_mut(name).ok_or(ProgramError::UnexpectedProgramType)?.try_into()
}

/// A name in this network namespace that the kernel frees when its holder dies. Nothing is ever read from it. With
/// one for each live user of an interface, a stale filter can be told from that of a `top` running beside the agent.
fn lease(index: u32, slot: u32) -> Option<UnixDatagram> {
    let socket =
        UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("reconcile-agent/{index}/{slot}")).ok()?)
            .ok()?;
    socket.shutdown(std::net::Shutdown::Both).ok();
    Some(socket)
}

const LEASES: u32 = 8;

pub fn is_ours(filter: &str) -> bool {
    ON_A_NIC.contains(&filter) || ON_A_TUNNEL.contains(&filter)
}

/// Removes our filters from an interface, unless a running agent has some there. Says whether none has.
pub fn remove_stale(index: u32, interface: &str) -> bool {
    let unused: Option<Vec<UnixDatagram>> = (0..LEASES).map(|slot| lease(index, slot)).collect();
    let all = [ON_A_NIC, ON_A_TUNNEL].into_iter().flat_map(|pair| pair.into_iter().zip(SIDES));
    for (name, side) in all.filter(|_| unused.is_some()) {
        // Having none to remove is an error too.
        tc::qdisc_detach_program(interface, side, name).ok();
    }
    unused.is_some()
}

fn link_both(
    ebpf: &mut Ebpf,
    pair: Pair,
    interface: &str,
    how: impl Fn() -> TcAttachOptions,
) -> Result<Vec<SchedClassifierLink>, ProgramError> {
    let link = |(name, side): (&str, TcAttachType)| {
        let program = program(ebpf, name)?;
        let id = program.attach_with_options(interface, side, how())?;
        program.take_link(id)
    };
    pair.into_iter().zip(SIDES).map(link).collect()
}

pub(crate) fn attach(
    ebpf: &mut Ebpf,
    pair: Pair,
    index: u32,
    interface: &str,
    try_tcx: bool,
) -> Result<Attachment, Error> {
    remove_stale(index, interface);
    if try_tcx && let Ok(links) = link_both(ebpf, pair, interface, || TcAttachOptions::TcxOrder(LinkOrder::first())) {
        return Ok(Attachment { _links: links, lease: None });
    }
    let failed = |error: &(dyn std::error::Error + 'static)| Error::kernel(format!("attach to {interface}"), error);
    let lease = (0..LEASES).find_map(|slot| lease(index, slot));
    let lease = lease.ok_or_else(|| failed(&std::io::Error::other("eight agents are attached already")))?;
    // This fails if there is a clsact already, which is then shared; any other failure shows in the next step.
    tc::qdisc_add_clsact(interface).ok();
    // Within one priority the newest filter runs first. Another kind of filter may hold a priority, so try the next.
    let mut refusal = ProgramError::NotAttached;
    for priority in 1..=4 {
        match link_both(ebpf, pair, interface, || {
            TcAttachOptions::Netlink(NlOptions { priority, ..NlOptions::default() })
        }) {
            Ok(links) => return Ok(Attachment { _links: links, lease: Some(lease) }),
            Err(error) => refusal = error,
        }
    }
    Err(failed(&refusal))
}

/// Whether our programs still run first, or after none but another agent's. `filters` are the interface's clsact
/// filters by name, for receiving and sending. `None` if the kernel will not say.
pub(crate) fn leads(attachment: &Attachment, interface: &str, filters: Option<&[Vec<String>; 2]>) -> Option<bool> {
    let first = |side: usize| match attachment.lease {
        Some(_) => Some(filters?[side].first().cloned()),
        None => {
            let (_, programs) = SchedClassifier::query_tcx(interface, SIDES[side]).ok()?;
            Some(programs.first().map(|program| program.name_as_str().unwrap_or_default().to_owned()))
        }
    };
    Some(first(0)?.as_deref() == Some(ON_A_NIC[0]) && first(1)?.as_deref() == Some(ON_A_NIC[1]))
}
