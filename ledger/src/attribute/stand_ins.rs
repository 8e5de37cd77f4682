//! Finds the bytes that are left with the end that served them only because the asking end's agent was not running.
//!
//! The server did move them, so they keep its name. Somebody else caused them, so it is neither billed nor told off.

use foldhash::HashMap;

use super::address_map::{Census, Far};
use super::entries::{Entries, Entry, Part};
use super::link_claims::Crossing;
use super::notes::Note;
use crate::model::host_sample::Peer;
use crate::model::intervals::Intervals;
use crate::model::owner::Role;

/// Moves them to accounts of their own, and notes the hosts that asked. `crossing` must have been settled.
pub fn set_apart(crossing: &mut Crossing, census: &Census) {
    let mut reported: HashMap<&str, Intervals> = HashMap::default();
    let mut notes = Vec::new();
    let Entries { accounts, windows, amounts } = &mut crossing.entries;
    for (account, window, bytes) in amounts {
        let entry = accounts.all[*account];
        let window = windows.all[*window];
        let asker = match entry.far {
            // A service says for itself who asked.
            _ if entry.role != Role::Accepted || entry.owner.is_served() => None,
            Far::Host(host) => {
                let times = || census.books.reports(host).map(|report| report.span).collect();
                (reported.entry(host).or_insert_with(times).within(window) < window.duration()).then(|| host.into())
            }
            Far::Peer(Peer::Address(address)) => census.without_its_agent(*address, window),
            Far::Peer(_) => None,
        };
        if let Some(asker) = asker {
            *account = accounts.place(Entry { part: Part::StandIn, ..entry });
            notes.push((Note::AgentNotRunning(asker), (window, *bytes)));
        }
    }
    notes.into_iter().for_each(|(note, amount)| crossing.note(note, amount));
}
