//! What an address is called: by its agent, by the inventory, or by the port on which the switches' tables show it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use foldhash::HashMap;

use crate::answer::Occupant;
use crate::model::flow_sample::Conversation;
use crate::samples::books::Books;

/// A port with more addresses leads to several devices, and its name is that of none of them.
const OF_ONE_DEVICE: usize = 4;

/// `None` for an address that has several.
#[derive(Debug, Default)]
pub struct Names(HashMap<IpAddr, Option<String>>);

impl Names {
    pub fn of<'a>(books: &Books, occupants: impl Iterator<Item = &'a Occupant>) -> Self {
        let mut names = Self::default();
        let shown = occupants.filter(|one| one.addresses.len() <= OF_ONE_DEVICE);
        names.prefer(shown.filter_map(|one| Some((&one.addresses, one.name.as_ref()?))));
        names.prefer(books.topology.ports.values().filter_map(|port| Some((&port.addresses, port.name.as_ref()?))));
        names.prefer(
            books
                .roster
                .iter()
                .flat_map(|(host, known)| known.interfaces.iter().map(move |own| (&own.addresses, host))),
        );
        names
    }

    fn prefer<'a>(&mut self, devices: impl Iterator<Item = (&'a Vec<IpAddr>, &'a String)>) {
        let mut all: HashMap<IpAddr, BTreeSet<&String>> = HashMap::default();
        for (addresses, name) in devices {
            addresses.iter().for_each(|&address| _ = all.entry(address).or_default().insert(name));
        }
        self.0.extend(all.into_iter().map(|(address, names)| (address, crate::only(names).cloned())));
    }

    pub fn of_all<'a>(&self, conversations: impl Iterator<Item = &'a Conversation>) -> BTreeMap<IpAddr, String> {
        let addresses = conversations.flat_map(|one| [one.source, one.destination]);
        addresses.filter_map(|address| Some((address, self.0.get(&address)?.clone()?))).collect()
    }
}
