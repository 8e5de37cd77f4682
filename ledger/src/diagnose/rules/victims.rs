//! Who was using an interface when it lost packets.

use std::collections::BTreeMap;

use super::losses::{Taken, near};
use super::{Case, Usage, kernel};
use crate::diagnose::diagnosis::{Cause, Hurt, Loss};
use crate::model::host_health::Signal;
use crate::model::owner::Owner;
use crate::model::text::{count, volume};
use crate::model::time::Span;
use crate::model::traffic::total;

const USERS_SHOWN: usize = 3;
/// Whoever moved less than one part in this many of the bytes is left out.
const LEAST_PART: u64 = 20;
/// Windows are longer than most drops, so an owner must have this much of them to be named for one.
const DOMINANT: f64 = 0.8;

/// Each owner's bytes, largest first, and the total.
fn ranked<'a>(usage: impl Iterator<Item = &'a Usage>, bytes: fn(&Usage) -> u64) -> (Vec<(&'a Owner, u64)>, u64) {
    let mut sums: BTreeMap<&Owner, u64> = BTreeMap::new();
    for used in usage {
        let sum = sums.entry(&used.owner).or_default();
        *sum = sum.saturating_add(bytes(used));
    }
    let all = total(sums.values().copied());
    let mut named: Vec<_> = sums.into_iter().filter(|(owner, bytes)| owner.is_named() && *bytes > 0).collect();
    named.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    (named, all)
}

fn main_user<'a>(case: &'a Case, interface: &str, lost: &Taken, bytes: fn(&Usage) -> u64) -> Option<(&'a Owner, f64)> {
    let during =
        |used: &&Usage| used.interface == interface && lost.0.iter().any(|rise| rise.span.overlap(used.span).is_some());
    let (named, all) = ranked(case.usage.iter().filter(during), bytes);
    named.first().map(|&(owner, bytes)| (owner, bytes as f64 / all as f64)).filter(|(_, share)| *share >= DOMINANT)
}

pub fn main_sender<'a>(case: &'a Case, interface: &str, lost: &Taken) -> Option<(&'a Owner, f64)> {
    main_user(case, interface, lost, |used| used.tx.bytes)
}

pub fn main_receiver<'a>(case: &'a Case, interface: &str, lost: &Taken) -> Option<(&'a Owner, f64)> {
    main_user(case, interface, lost, |used| used.rx.bytes)
}

/// Adds to those who are `known` to have lost packets.
pub fn find(case: &Case, causes: &[Cause], known: Vec<Hurt>) -> Vec<Hurt> {
    let losing = || causes.iter().filter(|cause| cause.loss == Loss::Seen);
    let harmed = |used: &&Usage| {
        losing().filter(|cause| cause.peers.is_empty() && !kernel::knows_its_victims(cause.cause)).any(|cause| {
            cause.interface.as_ref() == Some(&used.interface) && cause.span().is_some_and(|span| near(span, used.span))
        })
    };
    let (named, all) = ranked(case.usage.iter().filter(harmed), |used| used.rx.bytes.saturating_add(used.tx.bytes));
    let users = named.into_iter().filter(|(_, bytes)| *bytes >= all / LEAST_PART).take(USERS_SHOWN);
    let using = |(owner, bytes): (&Owner, u64)| Hurt {
        owner: Some(owner.clone()),
        text: format!("moved {} around that time", volume(bytes)),
    };
    let others: Vec<Hurt> = users.map(using).filter(|user| !known.iter().any(|one| one.owner == user.owner)).collect();
    let mut hurt = [known, others].concat();
    // TCP gives up only some time after the loss.
    let after = losing().filter_map(Cause::span).map(|span| Span::new(span.start, case.span.end)).reduce(Span::hull);
    let given_up = case
        .vitals
        .rises
        .iter()
        .filter(|rise| rise.signal == Signal::TimedOut && after.is_some_and(|after| near(after, rise.span)));
    let given_up = total(given_up.map(|rise| rise.total));
    hurt.extend(
        (given_up > 0).then(|| Hurt { owner: None, text: format!("{} timed out", count(given_up, "TCP connection")) }),
    );
    hurt
}
