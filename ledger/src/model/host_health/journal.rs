//! Gathers each second's vitals into a window's, and decides which stacks may leave the host.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Strain, Vitals};
use crate::model::time::{Span, Time};

/// How long stack samples are kept, and so how long after a stall its harm can come.
pub const MEMORY: Duration = Duration::from_secs(30);
/// A driver resets after five or ten seconds without progress.
const BEFORE_A_RESET: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub struct Journal {
    open: Vitals,
    /// Strained seconds whose stacks have not been asked for.
    unprofiled: Vec<Strain>,
    /// When anything was last lost that a stall could explain.
    harmed: Option<Time>,
    /// Queues that the kernel's log has complained of, with their interface and the time.
    blamed: Vec<(String, u32, Time)>,
}

impl Journal {
    pub fn add(&mut self, second: Vitals) {
        self.unprofiled.extend(second.strains.iter().cloned());
        let losses = second.all_rises().filter(|rise| rise.signal.follows_a_stall()).map(|rise| rise.span.end);
        self.harmed = self.harmed.max(losses.chain(second.log.iter().map(|line| line.at)).max());
        let resets = second.log.iter().filter(|line| line.event.means_reset());
        self.blamed.extend(resets.filter_map(|line| Some((line.interface.clone(), line.queue?, line.at))));
        let latest = second.watched.last().map_or(Time::default(), |span| span.end);
        self.unprofiled.retain(|strain| latest.since(strain.span.end) <= MEMORY);
        self.blamed.retain(|(.., at)| latest.since(*at) <= MEMORY);
        self.open.join(second);
    }

    /// The cores whose tasks should be named now, while they live, in case their stacks are wanted later.
    pub fn strained_cores(&self) -> BTreeSet<u32> {
        self.unprofiled.iter().map(|strain| strain.core).collect()
    }

    /// The cores and times whose stacks should now be sent: stalls, strain near harm, and the queue of a reset.
    pub fn stacks_wanted(&mut self) -> Vec<(u32, Span)> {
        let near_harm =
            |strain: &Strain| self.harmed.is_some_and(|at| strain.span.start <= at + Duration::from_secs(2));
        let due = self.unprofiled.extract_if(.., |strain| strain.is_stall() || near_harm(strain));
        let mut wanted: Vec<(u32, Span)> = due.map(|strain| (strain.core, strain.reach())).collect();
        self.blamed.retain(|(interface, queue, at)| {
            let nic = self.open.nics.iter().find(|nic| nic.name == *interface);
            let cores = nic.into_iter().flat_map(|nic| &nic.serving).filter(|serving| serving.queue == *queue);
            let before = wanted.len();
            wanted.extend(cores.map(|serving| (serving.core, Span::new(*at - BEFORE_A_RESET, *at))));
            wanted.len() == before
        });
        wanted
    }

    /// Ends the window. The time after `read_by_all` is not watched yet, and is left for a later one.
    pub fn take(&mut self, read_by_all: Time) -> Vitals {
        let mut window = std::mem::take(&mut self.open);
        let watched = std::mem::take(&mut window.watched);
        for Span { start, end } in watched {
            window.watched.extend((start < read_by_all).then(|| Span::new(start, end.min(read_by_all))));
            self.open.watched.extend((end > read_by_all).then(|| Span::new(start.max(read_by_all), end)));
        }
        window.bound();
        window
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_counts_as_watched_only_once_every_watcher_has_read_it() {
        let span = |start, end| Span::new(Time::from_secs(start), Time::from_secs(end));
        let mut journal = Journal::default();
        let mut window = |watched: Span, read_by_all| {
            journal.add(Vitals { watched: vec![watched], ..Vitals::default() });
            journal.take(Time::from_secs(read_by_all)).watched
        };
        assert_eq!(window(span(0, 10), 4), [span(0, 4)]);
        assert_eq!(window(span(10, 20), 4), []);
        assert_eq!(window(span(20, 30), 31), [span(4, 30)]);
    }
}
