//! Every decision that Reconcile makes, as functions of their arguments: no I/O, no clock, no async.
//!
//! Each module imports only those before it here:
//!
//! [`model`], [`access`], [`topology`], [`answer`], [`samples`], [`collect`], [`measure`], [`attribute`], [`flows`],
//! [`balance`], [`routing`], [`diagnose`], [`summary`], [`leases`], [`query`], [`usage`], [`findings`], [`daily_report`].

#![forbid(unsafe_code)]

pub mod access;
pub mod answer;
pub mod attribute;
pub mod balance;
pub mod clocks;
pub mod collect;
pub mod daily_report;
pub mod diagnose;
pub mod findings;
pub mod flows;
pub mod leases;
pub mod measure;
pub mod model;
pub mod query;
pub mod routing;
pub mod samples;
pub mod summary;
pub mod topology;
pub mod usage;

/// The item, if there is exactly one.
pub fn only<T>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut items = items.into_iter();
    items.next().filter(|_| items.next().is_none())
}
