//! The stall recorder: keeps a short history of what ran on each core, and gives up only the part around a stall.

use std::collections::{HashMap, VecDeque};
use std::sync::Mutex;
use std::time::Duration;

use ledger::model::host_health::journal::{Journal, MEMORY};
use ledger::model::host_health::{Profile, Source, Vitals};
use ledger::model::owner::Owner;
use ledger::model::time::Time;

use super::files::Root;
use super::stacks::{Sample, Stacks};
use super::symbols::Symbols;
use super::{Namer, lock};

/// So that a host that starts thousands of processes a second cannot make naming them a load of its own.
const NAMES_A_SECOND: usize = 32;
const KEEP_SYMBOLS: Duration = Duration::from_secs(120);

pub struct Recorder {
    root: Root,
    stacks: Box<dyn Stacks>,
    namer: Namer,
    history: VecDeque<Sample>,
    /// With when each was found.
    owners: HashMap<u32, (Option<Owner>, Time)>,
    symbols: Option<(Symbols, Time)>,
}

impl Recorder {
    pub fn new(root: Root, stacks: Box<dyn Stacks>, namer: Namer) -> Self {
        Self { root, stacks, namer, history: VecDeque::new(), owners: HashMap::new(), symbols: None }
    }

    /// Names the processes that had the most of the `wanted` samples.
    fn name(&mut self, at: Time, wanted: impl Fn(&Sample) -> bool) {
        let mut counts: HashMap<u32, usize> = HashMap::new();
        let unnamed = self.history.iter().filter(|sample| wanted(sample) && !self.owners.contains_key(&sample.pid));
        unnamed.for_each(|sample| *counts.entry(sample.pid).or_default() += 1);
        let mut ranked: Vec<(usize, u32)> = counts.into_iter().map(|(pid, count)| (count, pid)).collect();
        ranked.sort_unstable();
        for (_, pid) in ranked.into_iter().rev().take(NAMES_A_SECOND) {
            self.owners.insert(pid, ((self.namer)(pid), at));
        }
    }

    pub fn record(&mut self, at: Time, journal: &Mutex<Journal>) {
        while self.history.pop_front_if(|sample| sample.at.distance(at) > MEMORY).is_some() {}
        self.history.extend(self.stacks.take());
        self.owners.retain(|_, (_, found)| found.distance(at) <= MEMORY);
        self.symbols.take_if(|(_, used)| used.distance(at) > KEEP_SYMBOLS);
        let (strained, wanted) = {
            let mut journal = lock(journal);
            (journal.strained_cores(), journal.stacks_wanted())
        };
        let is_wanted =
            |sample: &Sample| wanted.iter().position(|(core, span)| *core == sample.core && span.contains(sample.at));
        if !strained.is_empty() || !wanted.is_empty() {
            let is_recent =
                |sample: &Sample| sample.at.distance(at) <= Duration::from_secs(3) && strained.contains(&sample.core);
            self.name(at, |sample| is_recent(sample) || is_wanted(sample).is_some());
        }
        let mut profiles: Vec<Profile> =
            wanted.iter().map(|&(core, span)| Profile { core, span, ..Profile::default() }).collect();
        if !wanted.is_empty() {
            let (symbols, used) = self.symbols.get_or_insert_with(|| (Symbols::load(&self.root), at));
            *used = at;
            // A sample is given up once, so none is counted twice.
            self.history.retain(|sample| {
                let Some(place) = is_wanted(sample) else { return true };
                let owner = self.owners.get(&sample.pid).and_then(|(owner, _)| owner.clone());
                // All but the innermost are return addresses, which can lie just past the end of their function.
                let frames =
                    sample.addresses.iter().enumerate().map(|(depth, address)| {
                        symbols.name(address - u64::from(depth > 0 && *address > 0)).to_owned()
                    });
                profiles[place].add(sample.pid, owner, frames.collect());
                false
            });
        }
        profiles.retain(|profile| profile.samples > 0);
        lock(journal).add(Vitals { seen: Source::Stacks.into(), profiles, ..Vitals::default() });
    }
}
