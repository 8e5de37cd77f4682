//! The kernel's own drops as marks on a chart, each drop once.

use std::collections::BTreeMap;
use std::time::Duration;

use super::vitals_chart::CounterMark;
use crate::model::host_health::reasons::Meaning;
use crate::model::host_health::{KernelDrops, Rise, Signal};
use crate::model::intervals::Intervals;
use crate::model::time::Span;
use crate::model::traffic::total;

/// The tracepoint and the counters are not read at the same instant.
const SLACK: Duration = Duration::from_secs(2);

/// The signal that counts the same drops, and has marks of its own.
fn twin(meaning: Meaning) -> Option<Signal> {
    match meaning {
        Meaning::QueueFull => Some(Signal::QdiscDropped),
        Meaning::BadChecksum => Some(Signal::BadChecksum),
        Meaning::TooBig => Some(Signal::Oversized),
        Meaning::NoMemory => Some(Signal::NoMemory),
        Meaning::Stalled => Some(Signal::TimedOut),
        _ => None,
    }
}

fn mark(drops: &KernelDrops) -> CounterMark {
    let place = drops.namespace.as_deref().unwrap_or("kernel");
    CounterMark { counter: format!("{place} {}", drops.name()), span: drops.span, total: drops.total }
}

/// Of drops that were both traced and counted, the greater tally is drawn. `drawn` are the rises that have marks.
pub fn marks<'a>(all: impl Iterator<Item = &'a KernelDrops>, drawn: &[&Rise]) -> Vec<CounterMark> {
    let mut kinds: BTreeMap<(&Option<String>, Meaning), Vec<&KernelDrops>> = BTreeMap::new();
    for drops in all.filter(|drops| drops.may_matter()) {
        kinds.entry((&drops.namespace, drops.meaning())).or_default().push(drops);
    }
    let mut marks = Vec::new();
    for ((namespace, meaning), mut drops) in kinds {
        let twins = drawn.iter().filter(|rise| namespace.is_none() && Some(rise.signal) == twin(meaning));
        let shown: Intervals = twins.map(|rise| rise.span.widen(SLACK)).collect();
        drops.retain(|one| !shown.overlaps(one.span));
        drops.sort_by_key(|one| one.span);
        let mut runs: Vec<(Span, Vec<&KernelDrops>)> = Vec::new();
        for one in drops {
            match runs.last_mut().filter(|(span, _)| one.span.start <= span.end + SLACK) {
                Some((span, run)) => {
                    *span = span.hull(one.span);
                    run.push(one);
                }
                None => runs.push((one.span, vec![one])),
            }
        }
        for (_, run) in runs {
            let tally = |traced: bool| total(run.iter().filter(|one| one.traced == traced).map(|one| one.total));
            let traced = tally(true) >= tally(false);
            marks.extend(run.iter().filter(|one| one.traced == traced).map(|one| mark(one)));
        }
    }
    marks
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::Time;

    fn drops(second: i64, reason: &str, traced: bool, total: u64) -> KernelDrops {
        let span = Span::new(Time::from_secs(second), Time::from_secs(second + 1));
        KernelDrops { span, reason: reason.into(), traced, total, worst: total, ..KernelDrops::default() }
    }

    #[test]
    fn a_drop_is_drawn_once_and_only_if_it_may_matter() {
        let all = [
            drops(10, "IP_RPFILTER", true, 50),
            drops(11, "TcpExtIPReversePathFilter", false, 50),
            drops(90, "TcpExtIPReversePathFilter", false, 70),
            drops(10, "NETFILTER_DROP", true, 900),
            drops(10, "QDISC_DROP", true, 40),
        ];
        let qdisc = Rise {
            signal: Signal::QdiscDropped,
            counter: "qdisc".into(),
            place: None,
            span: all[4].span,
            total: 40,
            worst: 40,
            packets: 0,
        };
        let drawn: Vec<_> = marks(all.iter(), &[&qdisc]).into_iter().map(|mark| (mark.counter, mark.total)).collect();
        assert_eq!(drawn, [("kernel IP_RPFILTER".into(), 50), ("kernel TcpExtIPReversePathFilter".into(), 70)]);
    }
}
