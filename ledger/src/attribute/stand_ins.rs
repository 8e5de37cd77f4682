//! Finds the bytes that are left with the end that served them only because the asking end's agent was not running.
//!
//! The server did move them, so they keep its name. Somebody else caused them, so it is neither billed nor told off.

use foldhash::HashMap;

use super::address_map::{Census, Far};
use super::entries::{Entries, Entry, Part};
use crate::model::host_sample::Peer;
use crate::model::intervals::Intervals;
use crate::model::owner::Role;
use crate::model::time::Span;

/// Moves them to accounts of their own. `entries` must have been settled.
pub fn set_apart(entries: &mut Entries, census: &Census) {
    let mut reported: HashMap<&str, Intervals> = HashMap::default();
    let Entries { accounts, windows, amounts } = entries;
    for (account, window, _) in amounts {
        let entry = accounts.all[*account];
        let window: Span = windows.all[*window];
        let was_not_running = match entry.far {
            // A service says for itself who asked.
            _ if entry.role != Role::Accepted || entry.owner.is_served() => false,
            Far::Host(host) => {
                let times = || census.books.reports(host).map(|report| report.span).collect();
                reported.entry(host).or_insert_with(times).within(window) < window.duration()
            }
            Far::Peer(Peer::Address(address)) => census.has_lost_its_agent(*address, window),
            Far::Peer(_) => false,
        };
        if was_not_running {
            *account = accounts.place(Entry { part: Part::StandIn, ..entry });
        }
    }
}
