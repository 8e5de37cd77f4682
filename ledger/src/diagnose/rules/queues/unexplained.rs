//! What an interface lost that no rule explains.

use std::collections::BTreeMap;

use super::super::Inquiry;
use super::super::losses::{Taken, kind};
use super::words;
use crate::diagnose::diagnosis::{Cause, CauseKind, Loss};
use crate::model::host_health::{Nic, Signal};
use crate::model::text::{count, some_of};

/// The greatest counter of one direction. Counters that are not understood may count the same packets.
fn greatest<'a>(lost: &Taken<'a>, outbound: bool) -> Taken<'a> {
    let mut counters: BTreeMap<_, Taken> = BTreeMap::new();
    for &rise in lost.0.iter().filter(|rise| rise.is_outbound() == outbound) {
        counters.entry(kind(rise)).or_default().0.push(rise);
    }
    counters.into_values().rev().max_by_key(Taken::total).unwrap_or_default()
}

fn remedy(nic: &Nic, lost: &Taken) -> String {
    let typed = nic.typed_name();
    let has = |signal| !lost.of(signal).0.is_empty();
    if has(Signal::DroppedIn) && nic.driver == "ena" && !nic.known.has(Signal::RingFull) {
        format!("This ENA driver counts a full ring so, with XDP's drops. Try `ethtool -G {typed} rx 4096`.")
    } else if has(Signal::ErrorsIn) {
        format!("`ip -s -s link show {typed}` and `ethtool -S {typed}` divide the errors by kind: give both.")
    } else if has(Signal::Unmapped) {
        format!("Look these counters up in the driver's manual; `ethtool -i {typed}` names the driver.")
    } else {
        "Frames of a protocol or VLAN that the host does not use, and frames above its MTU, are counted so. Capture \
         some, or compare two runs of `reconcile-agent nics`."
            .into()
    }
}

fn cause(inquiry: &Inquiry, nic: &Nic, lost: &Taken) -> Cause {
    let name = &nic.name;
    let counted = Taken([false, true].into_iter().flat_map(|outbound| greatest(lost, outbound).0).collect());
    let named = lost.of(Signal::Unmapped);
    let is_only_named = named.0.len() == lost.0.len();
    let errors = lost.of(Signal::ErrorsIn).total();
    let effect = if !counted.of(Signal::Unmapped).0.is_empty() {
        format!("{name} counted DROPS OR ERRORS for {}", counted.packets())
    } else if errors > 0 && counted.of(Signal::ErrorsIn).0.is_empty() {
        format!("{name} DROPPED {} and counted {}", counted.packets(), count(errors, "error"))
    } else {
        format!("{name} DROPPED {}", counted.packets())
    };
    let mut names: Vec<&str> = Vec::new();
    for rise in &named.0 {
        if !names.contains(&rise.counter.as_str()) {
            names.push(&rise.counter);
        }
    }
    let summary = match named.total() < counted.total().div_ceil(2) {
        true => "unknown; no counter that says why rose with them".into(),
        false => format!("unknown; see {}", some_of(names)),
    };
    Cause {
        summary,
        effect,
        interface: Some(name.clone()),
        loss: if is_only_named { Loss::Possible } else { Loss::Seen },
        dropped: Some(counted.total()),
        minor: is_only_named,
        evidence: lost.steps(inquiry.case.basis, |signal| words(nic, signal)),
        remedy: remedy(nic, lost),
        ..Cause::during(CauseKind::Unexplained, lost.spans())
    }
}

/// Takes whatever is left, so that no loss goes unsaid.
pub fn unexplained(inquiry: &mut Inquiry) {
    for nic in &inquiry.case.vitals.nics {
        let lost = inquiry.losses.take(Some(&nic.name), |_| true);
        if !lost.0.is_empty() {
            inquiry.chains.push(vec![cause(inquiry, nic, &lost)]);
        }
    }
}
