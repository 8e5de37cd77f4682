//! The claims on one direction of a link: each account and each window once, and the bytes of each pair.

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::fast::RandomState;
use hashbrown::HashTable;
use serde::{Deserialize, Serialize};

use super::address_map::Far;
use crate::model::host_sample::Peer;
use crate::model::owner::{Owner, Role};
use crate::model::service_port::ServicePort;
use crate::model::time::Span;
use crate::model::traffic::add;

/// How a claim takes part in the books of one direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Part {
    /// Counted, and charged to its own owner.
    Own,
    /// Counted, but accepted from an agent: charged to the sender if one says that it opened the connection.
    Pooled,
    /// Not counted, since the receiver's agent counts it; it says who opened.
    Bid,
    /// Counted under the end that accepted, since the agent of the end that opened was not running.
    StandIn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entry<'a> {
    pub part: Part,
    /// Empty for an owner's small claims on any number of hosts.
    pub host: &'a str,
    pub owner: &'a Owner,
    pub received: bool,
    pub role: Role,
    pub far: Far<'a>,
    pub port: Option<ServicePort>,
    /// The sending and the receiving site.
    pub sites: (&'a str, &'a str),
}

impl Entry<'_> {
    pub fn on_any_port(self) -> Self {
        Self { port: None, ..self }
    }
}

/// Things, each once, numbered as they came.
#[derive(Debug)]
pub struct Numbered<T> {
    pub all: Vec<T>,
    /// Each one's hash and place. The table grows without reading the things again, whose owners lie all over the memory.
    places: HashTable<(u64, usize)>,
    hasher: RandomState,
}

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self { all: Vec::new(), places: HashTable::new(), hasher: RandomState::default() }
    }
}

impl<T: Eq + Hash> Numbered<T> {
    pub fn place(&mut self, thing: T) -> usize {
        let hash = self.hasher.hash_one(&thing);
        let found = self.places.entry(hash, |&(own, place)| own == hash && self.all[place] == thing, |&(own, _)| own);
        let found = found.or_insert_with(|| {
            self.all.push(thing);
            (hash, self.all.len() - 1)
        });
        found.get().1
    }
}

#[derive(Debug, Default)]
pub struct Entries<'a> {
    pub accounts: Numbered<Entry<'a>>,
    pub windows: Numbered<Span>,
    /// An account, a window and bytes.
    pub amounts: Vec<(usize, usize, u64)>,
}

impl<'a> Entries<'a> {
    pub fn push(&mut self, entry: Entry<'a>, window: Span, bytes: u64) {
        self.amounts.push((self.accounts.place(entry), self.windows.place(window), bytes));
    }

    /// Joins each owner's accounts that have less than `least` in every window, whatever their hosts and far ends.
    /// An account's size is that of all its ports.
    pub fn join_the_small(&mut self, least: u64) {
        let mut wholes = Numbered::default();
        let whole: Vec<usize> = self.accounts.all.iter().map(|entry| wholes.place(entry.on_any_port())).collect();
        let mut sizes = HashMap::<(usize, usize), u64>::default();
        for &(account, window, bytes) in &self.amounts {
            add(sizes.entry((whole[account], window)).or_default(), bytes);
        }
        let mut is_large = vec![false; wholes.all.len()];
        sizes.into_iter().for_each(|((whole, _), bytes)| is_large[whole] |= bytes >= least);
        let is_large = whole.iter().map(|&whole| is_large[whole]);
        let (mut accounts, mut sums) = (Numbered::default(), HashMap::<(usize, usize), u64>::default());
        let place = |(&entry, is_large): (&Entry<'a>, bool)| {
            accounts.place(if is_large { entry } else { Entry { host: "", far: Far::Peer(&Peer::Unknown), ..entry } })
        };
        let places: Vec<usize> = self.accounts.all.iter().zip(is_large).map(place).collect();
        for &(account, window, bytes) in &self.amounts {
            add(sums.entry((places[account], window)).or_default(), bytes);
        }
        self.amounts = sums.into_iter().map(|((account, window), bytes)| (account, window, bytes)).collect();
        self.amounts.sort_unstable();
        self.accounts = accounts;
    }

    /// The bytes of the accounts that are `wanted`, in each window that has any.
    pub fn by_window(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<(Span, u64)> {
        let wanted: Vec<bool> = self.accounts.all.iter().map(wanted).collect();
        let mut sums = vec![0u64; self.windows.all.len()];
        for &(_, window, bytes) in self.amounts.iter().filter(|(account, ..)| wanted[*account]) {
            sums[window] = sums[window].saturating_add(bytes);
        }
        self.windows.all.iter().copied().zip(sums).filter(|(_, bytes)| *bytes > 0).collect()
    }

    /// Each account's bytes, of which `share` says how much in each window counts.
    pub fn by_account(&self, share: impl Fn(Span, u64) -> u64) -> impl Iterator<Item = (Entry<'a>, u64)> {
        const PROBE: u64 = 1 << 60;
        // Nearly all windows count wholly or not at all.
        let probed: Vec<u64> = self.windows.all.iter().map(|&window| share(window, PROBE)).collect();
        let mut sums = vec![0u64; self.accounts.all.len()];
        for &(account, window, bytes) in self.amounts.iter().filter(|(_, window, _)| probed[*window] > 0) {
            let part = if probed[window] == PROBE { bytes } else { share(self.windows.all[window], bytes) };
            sums[account] = sums[account].saturating_add(part);
        }
        self.accounts.all.iter().copied().zip(sums).filter(|(_, bytes)| *bytes > 0)
    }
}
