//! A verdict with its reason, and what could not be seen, in words.

use crate::answer::{Proof, Verdict};
use crate::attribute::link_claims::Crossing;
use crate::balance::bounds::Balance;
use crate::measure::link::Measurement;
use crate::model::text;
use crate::model::time::Span;
use crate::model::traffic::total;
use crate::samples::books::Books;
use crate::topology::{Bundle, End, Link};

pub fn why_unmeasured(books: &Books, bundle: &Bundle, from: usize, asked: Span) -> String {
    let timing = books.timing;
    if asked.start >= timing.horizon(books.now) - timing.clock_error - timing.window {
        return "the samples for this time are not in yet".into();
    }
    let is_silent = |link: &&Link| Measurement::take(books, std::slice::from_ref(link), from, asked).is_none();
    let silent: Vec<&Link> = bundle.members.iter().filter(is_silent).collect();
    match silent[..] {
        [] => "the members' counters were never read at the same time".into(),
        [link, ..] if silent.len() == bundle.members.len() => why_silent(books, link),
        [link, ..] => format!("the member {} is not measured: {}", link.name, why_silent(books, link)),
    }
}

fn why_silent(books: &Books, link: &Link) -> String {
    let misnamed = link.ends.iter().find_map(|end| {
        let End::Switch(port) = end else { return None };
        let known: Vec<String> = books.ports(&port.device).map(|(name, _)| name.into()).collect();
        (!known.is_empty() && !known.contains(&port.name)).then(|| {
            let near = text::near_matches(&port.name, known);
            let hint = if near.is_empty() { String::new() } else { format!("; it has {}", text::some_of(near)) };
            format!("{} reports no port named {}{hint}", port.device, port.name)
        })
    });
    misnamed.unwrap_or_else(|| match &link.ends {
        [End::Switch(_), End::Switch(_)] => "neither switch reported".into(),
        ends => {
            let devices: Vec<&str> = ends.iter().filter_map(End::port).map(|port| port.device.as_str()).collect();
            format!("no counters from {}", devices.join(" or "))
        }
    })
}

pub fn no_agent(link: &Link) -> String {
    link.host().map_or_else(|| "no agent reported".into(), |port| format!("no agent reported for {port}"))
}

pub fn late(crossing: &Crossing) -> String {
    format!("reports are missing from {}", text::some_of(crossing.absent.keys()))
}

pub fn verdict(balance: &Balance, crossing: &Crossing, link: &Link) -> (Verdict, String) {
    let size = |proof: Proof| format!("{} in {}", text::volume(proof.bytes), text::duration(proof.span.duration()));
    let gap = balance.gap.filter(|_| balance.overclaim.is_none() || balance.highest >= 0);
    let overclaim = balance.overclaim.filter(|_| balance.gap.is_none() || balance.lowest <= 0);
    match (gap, balance.certain_gap, overclaim) {
        (Some(_), _, Some(_)) => {
            let reason =
                "claims run ahead of the counter and then behind it; check the switch's profile and the clocks";
            (Verdict::Unknown, reason.into())
        }
        (Some(_), Some(proof), None) => (Verdict::Gap, format!("no agent claims at least {}", size(proof))),
        (Some(proof), None, None) => {
            let cause = match link.host() {
                _ if !crossing.late.is_empty() && !crossing.absent.is_empty() => late(crossing),
                None if !crossing.unplaced.is_empty() || !crossing.unrouted.is_empty() => {
                    "agents moved enough bytes whose other end cannot be placed".into()
                }
                _ => "the last reports are not in yet".into(),
            };
            (Verdict::Unknown, format!("at least {} is unclaimed, but {cause}", size(proof)))
        }
        (None, _, Some(proof)) => {
            (Verdict::Overclaimed, format!("agents claim at least {} more than the port counted", size(proof)))
        }
        (None, _, None) => (Verdict::Balanced, "claims match the counter, within what timing and drops explain".into()),
    }
}

pub fn not_seen(crossing: &Crossing, share: impl Fn(Span, u64) -> u64) -> Vec<String> {
    let unrouted: Vec<(Span, u64)> = crossing.unrouted.values().flatten().copied().collect();
    let amounts = [
        (&crossing.unplaced, "that agents counted without both ends known"),
        (&unrouted, "between sites that have several paths and no route"),
        (&crossing.outside, "exchanged with addresses in no site"),
        (&crossing.bypassed, "that bypassed hosts' kernels"),
    ];
    let mut notes = Vec::new();
    for (amounts, what) in amounts {
        let bytes = total(amounts.iter().map(|&(window, bytes)| share(window, bytes)));
        if bytes > 0 {
            notes.push(format!("whether {} {what} crossed this link", text::volume(bytes)));
        }
    }
    let mut by_host: std::collections::BTreeMap<&str, [u64; 2]> = Default::default();
    for (entry, bytes) in crossing.entries.by_account(&share) {
        let is_traced = entry.owner.through.as_deref() == Some(crate::model::owner::NFS);
        if is_traced || entry.owner.is_kernel_nfs() {
            let sum = &mut by_host.entry(entry.host).or_default()[usize::from(is_traced)];
            *sum = sum.saturating_add(bytes);
        }
    }
    // A mount that is idle still says a few words.
    by_host.retain(|_, [untraced, traced]| *untraced > (*traced).max(100_000));
    notes.extend((!by_host.is_empty()).then(|| {
        format!(
            "who used NFS on {}: its calls were not traced there; `reconcile status` says why",
            text::some_of(by_host.keys())
        )
    }));
    let hooks = crossing.blind.iter().filter(|(hook, _)| **hook != "nfs");
    notes.extend(hooks.map(|(hook, hosts)| format!("the {hook} hook was not active on {}", text::some_of(hosts))));
    notes
}
