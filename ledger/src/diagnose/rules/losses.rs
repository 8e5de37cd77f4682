//! Counts each lost packet once.
//!
//! Drivers copy their own drop counters into the link's, so the two are never added.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Case, hull};
use crate::diagnose::diagnosis::Step;
use crate::model::host_health::fault::Basis;
use crate::model::host_health::fault::{FEWEST, is_context, is_fault};
use crate::model::host_health::{Nic, Rise, Signal};
use crate::model::text::{count, number, percent, some_of};
use crate::model::time::Span;
use crate::model::traffic::total;

/// Counters that rise this close together rose together: drivers refresh theirs every second or two.
pub const SLACK: Duration = Duration::from_secs(2);

pub fn near(a: Span, b: Span) -> bool {
    a.widen(SLACK).overlap(b).is_some() || a.widen(SLACK).contains(b.end)
}

/// Rises of one kind are added up.
pub fn kind(rise: &Rise) -> (Signal, &str) {
    (rise.signal, if rise.signal.is_by_name() { &rise.counter } else { "" })
}

/// Some rises that one rule has taken.
#[derive(Debug, Default)]
pub struct Taken<'a>(pub Vec<&'a Rise>);

impl Taken<'_> {
    pub fn total(&self) -> u64 {
        total(self.0.iter().map(|rise| rise.total))
    }

    pub fn spans(&self) -> impl Iterator<Item = Span> {
        self.0.iter().map(|rise| rise.span)
    }

    pub fn span(&self) -> Span {
        hull(self.spans())
    }

    pub fn is_near(&self, span: Span) -> bool {
        self.0.iter().any(|rise| near(rise.span, span))
    }

    pub fn of(&self, signal: Signal) -> Self {
        Self(self.0.iter().copied().filter(|rise| rise.signal == signal).collect())
    }

    pub fn worst(&self) -> Option<&Rise> {
        self.0.iter().copied().max_by_key(|rise| rise.worst)
    }

    /// "1,200 packets (3.1%)", the share being of those seconds' packets.
    pub fn packets(&self) -> String {
        let (lost, passed) =
            (self.total(), self.0.iter().map(|rise| rise.signal).map(|signal| self.of(signal).passed()).max());
        match passed.filter(|&passed| passed > 0) {
            Some(passed) => {
                format!("{} ({})", count(lost, "packet"), percent(lost as f64 / (passed as f64 + lost as f64)))
            }
            None => count(lost, "packet"),
        }
    }

    fn passed(&self) -> u64 {
        total(self.0.iter().map(|rise| rise.packets))
    }

    /// A step for each counter: what `words` says of its signal, and the count.
    pub fn steps(&self, basis: Basis, words: impl Fn(Signal) -> String) -> Vec<Step> {
        let mut kinds: Vec<(Signal, &str)> = self.0.iter().map(|rise| kind(rise)).collect();
        kinds.sort();
        kinds.dedup();
        let step = |(signal, name): (Signal, &str)| {
            let own = Taken(self.0.iter().copied().filter(|rise| kind(rise) == (signal, name)).collect());
            let (worst, value) = (own.worst()?, own.total());
            let text = format!("{}: {}", words(signal), reading(basis, &worst.counter, value));
            let queue = worst.place.filter(|_| signal != Signal::BacklogDropped);
            Some(Step {
                counter: Some(worst.counter.clone()),
                value: Some(value),
                queue,
                ..Step::seen(own.span().start, text)
            })
        };
        kinds.into_iter().filter_map(step).collect()
    }
}

/// "rx_out_of_buffer +1,200".
pub fn reading(basis: Basis, counter: &str, value: u64) -> String {
    match basis {
        Basis::Lifetime => format!("{counter} is {}, a lifetime total", number(value)),
        _ => format!("{counter} +{}", number(value)),
    }
}

/// Each with its interface, or with none if it is the host's.
pub struct Losses<'a>(Vec<(Option<&'a str>, &'a Rise)>);

/// Whether at least half of `rise` is what `others` counted at the same time.
fn repeats<'a>(rise: &Rise, others: impl Iterator<Item = &'a Rise>) -> bool {
    total(others.filter(|other| near(other.span, rise.span)).map(|other| other.total)) >= rise.total.div_ceil(2)
}

/// The signals that say why a received packet was lost.
const REASONS: [Signal; 6] = [
    Signal::RingFull,
    Signal::NicBufferFull,
    Signal::NoMemory,
    Signal::Corrupted,
    Signal::Oversized,
    Signal::BadChecksum,
];

/// Whether a counter that is not understood rose by what one that is did, or by what all of those did together.
fn mirrors(nic: &Nic, rise: &Rise) -> bool {
    let rose = |signal| {
        let beside = nic.rises.iter().filter(|other| other.signal == signal && near(other.span, rise.span));
        total(beside.map(|other| other.total))
    };
    let counts = if rise.is_outbound() { vec![rose(Signal::QdiscDropped)] } else { REASONS.map(rose).to_vec() };
    let together = total(counts.iter().copied());
    // Two counters are not read at one instant.
    counts.into_iter().chain([together]).any(|count| count.abs_diff(rise.total) <= rise.total / 20)
}

fn is_repeat(case: &Case, nic: &Nic, rise: &Rise) -> bool {
    let any_of = |signals: &[Signal]| {
        repeats(rise, nic.rises.iter().chain(&case.vitals.rises).filter(|other| signals.contains(&other.signal)))
    };
    let link_was_down =
        || nic.rises.iter().any(|other| other.signal == Signal::LinkLost && near(other.span, rise.span));
    match rise.signal {
        Signal::DroppedIn => {
            any_of(&[Signal::RingFull, Signal::NicBufferFull, Signal::NoMemory, Signal::BacklogDropped])
                || mirrors(nic, rise)
        }
        Signal::DroppedOut => any_of(&[Signal::QdiscDropped]),
        Signal::PeerDropped => {
            repeats(rise, nic.rises.iter().filter(|other| other.signal == Signal::DroppedIn)) || link_was_down()
        }
        Signal::ErrorsIn => any_of(&[Signal::Corrupted, Signal::Oversized]) || mirrors(nic, rise),
        Signal::Unmapped => mirrors(nic, rise),
        _ => false,
    }
}

/// The backlog is the kernel's, and an agent that has only veths shares it with namespaces that are not its own.
fn is_another_namespaces(case: &Case, rise: &Rise) -> bool {
    let nics = &case.vitals.nics;
    let dropped_here = |own: &Rise| own.signal == Signal::DroppedIn && own.worst >= FEWEST && near(own.span, rise.span);
    rise.signal == Signal::BacklogDropped
        && case.basis == Basis::Samples
        && nics.iter().all(|nic| nic.driver == "veth")
        && !nics.iter().flat_map(|nic| &nic.rises).any(dropped_here)
}

impl<'a> Losses<'a> {
    pub fn of(case: &'a Case, notes: &mut Vec<String>) -> Self {
        let mut losses = Vec::new();
        for nic in &case.vitals.nics {
            let own = nic.rises.iter().filter(|rise| !is_context(rise.signal) && !is_repeat(case, nic, rise));
            let (faults, slight): (Vec<_>, Vec<_>) = own.partition(|rise| is_fault(rise, case.basis));
            losses.extend(faults.into_iter().map(|rise| (Some(nic.name.as_str()), rise)));
            let pauses = |rise: &&Rise| matches!(rise.signal, Signal::PauseReceived | Signal::PauseSent);
            let (named, slight): (Vec<&Rise>, Vec<&Rise>) = slight
                .into_iter()
                .filter(|rise| !pauses(rise) && !rise.signal.is_rdma())
                .partition(|rise| matches!(rise.signal, Signal::Unmapped | Signal::ErrorsIn | Signal::BadChecksum));
            let slight = Taken(slight);
            if let Some(worst) = slight.worst() {
                let dropped = count(slight.total(), "packet");
                notes.push(format!(
                    "{} dropped {dropped} ({}), too few at a time to be a fault",
                    nic.name, worst.counter
                ));
            }
            let names: BTreeSet<&str> = named.iter().map(|rise| rise.counter.as_str()).collect();
            if !names.is_empty() {
                notes.push(format!("{} counted too few errors to be a fault, in {}", nic.name, some_of(names)));
            }
        }
        let of_host = case.vitals.rises.iter().filter(|rise| is_fault(rise, case.basis));
        losses.extend(of_host.filter(|rise| !is_another_namespaces(case, rise)).map(|rise| (None, rise)));
        Self(losses)
    }

    /// Removes those of an interface, or of the host, that are `wanted`.
    pub fn take(&mut self, interface: Option<&str>, mut wanted: impl FnMut(&Rise) -> bool) -> Taken<'a> {
        Taken(self.0.extract_if(.., |(own, rise)| *own == interface && wanted(rise)).map(|(_, rise)| rise).collect())
    }

    /// Those that an interface could have had a part in: its own and the host's.
    pub fn open(&self, interface: &str) -> impl Iterator<Item = &'a Rise> {
        self.0.iter().filter(move |(own, _)| own.is_none_or(|own| own == interface)).map(|(_, rise)| *rise)
    }
}
