//! Every decision that Reconcile makes, as functions of their arguments: no I/O, no clock, no async.
//!
//! Samples ([`report`], [`ports`]) and a [`topology`] go into [`books::Books`]; [`explain::explain`] turns them
//! into the one [`explanation::Explanation`] that every screen shows.

#![forbid(unsafe_code)]

mod attendance;
mod balance;
pub mod books;
pub mod causes;
mod census;
mod charge;
mod condition;
pub mod counters;
pub mod coverage;
mod crossing;
pub mod daybook;
pub mod diagnosis;
pub mod digest;
mod edges;
pub mod encapsulation;
pub mod enrolment;
mod entries;
mod envelope;
mod evidence;
pub mod explain;
pub mod explanation;
pub mod findings;
pub mod fleet;
pub mod fold;
pub mod glance;
pub mod grouping;
pub mod incident;
mod judging;
pub mod lots;
mod measure;
pub mod naming;
pub mod nfs;
pub mod owner;
pub mod peers;
pub mod port_names;
pub mod ports;
mod reasons;
pub mod report;
pub mod residue;
pub mod rollup;
pub mod routes;
mod rows;
mod series;
pub mod services;
pub mod shares;
pub mod sorting;
pub mod spells;
mod squeeze;
mod steps;
mod suspects;
pub mod text;
pub mod time;
pub mod timeline;
pub mod topology;
pub mod traffic;
mod transit;
mod translation;
pub mod usual;
pub mod validity;
pub mod vitals;
mod weighing;
pub mod who;
mod working;

/// The item, if there is exactly one.
pub fn only<T>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut items = items.into_iter();
    items.next().filter(|_| items.next().is_none())
}
