//! The times between two changes of the topology.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use ledger::model::time::{Span, Time};
use ledger::topology::Topology;
use ledger::topology::history::History;

/// With the topologies of the few that were last asked for.
pub struct Eras {
    turns: Vec<Time>,
    built: Mutex<BTreeMap<usize, Arc<Topology>>>,
}

impl Eras {
    pub fn of(history: &History, last: &Arc<Topology>) -> Self {
        let turns: Vec<Time> = history.turns(Span::ALWAYS).into_iter().collect();
        Self { built: Mutex::new([(turns.len(), Arc::clone(last))].into()), turns }
    }

    fn number(&self, at: Time) -> usize {
        self.turns.partition_point(|&turn| turn <= at)
    }

    /// When the era of `at` began.
    pub fn start(&self, at: Time) -> Time {
        self.turns[..self.number(at)].last().copied().unwrap_or(Time::MIN)
    }

    /// The parts of `span` that no change cuts through.
    pub fn parts(&self, span: Span) -> Vec<Span> {
        let turns = self.turns[self.number(span.start)..].iter().copied().take_while(|&turn| turn < span.end);
        let edges: Vec<Time> = [span.start].into_iter().chain(turns).chain([span.end]).collect();
        edges.windows(2).map(|pair| Span::new(pair[0], pair[1])).collect()
    }

    pub fn topology(&self, history: &History, at: Time) -> Arc<Topology> {
        let era = self.number(at);
        let mut built = self.built.lock().unwrap_or_else(PoisonError::into_inner);
        if built.len() >= 4 && !built.contains_key(&era) {
            built.pop_first();
        }
        Arc::clone(built.entry(era).or_insert_with(|| Arc::new(history.at(at))))
    }
}
