//! One host's incidents are kept apart, in its diagnosis and on record.

use std::time::Duration;

use ledger::diagnose::diagnosis::{CauseKind, Diagnosis};
use ledger::diagnose::{history, incidents};
use ledger::model::host_health::{Nic, Rise, Signal, Vitals};
use ledger::model::host_sample::HostReport;
use ledger::model::time::{SLOT, Span, Time};
use ledger::samples::books::{Books, Timing};

const START: i64 = 1_800_000_000;

fn span(from: i64, to: i64) -> Span {
    Span::new(Time::from_secs(START + from), Time::from_secs(START + to))
}

/// Four hours, in which each counter rises by so much in each of those seconds.
fn with_books<T>(rises: &[(i64, Signal, u64)], work: impl FnOnce(&Books) -> T) -> T {
    let topology = Default::default();
    let mut books = Books::new(&topology, Timing::default(), span(0, 20_000).end);
    for (window, sequence) in span(0, 14_400).steps(Duration::from_secs(10)).zip(0..) {
        let rise = |&(at, signal, total): &(i64, Signal, u64)| Rise {
            signal,
            counter: "n".into(),
            place: None,
            span: span(at, at + 1),
            total,
            worst: total,
            packets: 0,
        };
        let rises = rises.iter().map(rise).filter(|rise| window.holds(rise.span)).collect();
        let nics = vec![Nic { name: "eth0".into(), rises, ..Nic::default() }];
        let vitals = Vitals { watched: vec![window], nics, ..Vitals::default() };
        books.add_host("h", HostReport { span: window, sequence, vitals, ..HostReport::default() });
    }
    work(&books)
}

fn diagnose(rises: &[(i64, Signal, u64)]) -> Diagnosis {
    with_books(rises, |books| incidents::diagnose(books, "h", span(0, 14_400), Default::default()))
}

fn dropped(diagnosis: &Diagnosis, kind: CauseKind) -> Vec<u64> {
    diagnosis.causes.iter().filter(|cause| cause.cause == kind).filter_map(|cause| cause.dropped).collect()
}

#[test]
fn a_harm_that_never_stops_does_not_hold_other_incidents_together() {
    let mut rises: Vec<_> = (0..1440).map(|n| (n * 10, Signal::RingFull, 100)).collect();
    rises.extend([(100, Signal::LinkLocalExceeded, 1), (130, Signal::LinkLocalExceeded, 2)]);
    rises.push((9000, Signal::LinkLocalExceeded, 7));
    let diagnosis = diagnose(&rises);
    assert_eq!(dropped(&diagnosis, CauseKind::LinklocalAllowance), [7, 3]);
    assert_eq!(dropped(&diagnosis, CauseKind::RingOverflow), [144_000]);
}

#[test]
fn each_reset_has_its_own_reason_and_a_frequent_harm_hides_none() {
    let mut rises = vec![(100, Signal::ResetForKeepAlive, 1), (500, Signal::ResetByDevice, 1)];
    rises.extend((1..=50).map(|n| (1000 + n * 200, Signal::LinkLocalExceeded, 1)));
    let diagnosis = diagnose(&rises);
    assert!(diagnosis.causes[0].summary.contains("asked to be reset"), "{:?}", diagnosis.causes[0]);
    assert!(diagnosis.causes[1].summary.contains("no keep-alive"), "{:?}", diagnosis.causes[1]);
    assert_eq!(diagnosis.causes.len(), incidents::MOST);
    assert!(diagnosis.notes[0].contains("32 earlier incidents"), "{:?}", diagnosis.notes);
}

#[test]
fn damage_that_is_a_fault_only_in_sum_is_still_named() {
    let diagnosis = diagnose(&[(100, Signal::Corrupted, 6), (9000, Signal::Corrupted, 6)]);
    assert_eq!(dropped(&diagnosis, CauseKind::PhysicalErrors), [12]);
}

#[test]
fn an_incident_that_is_on_record_in_several_slots_is_listed_once() {
    let mut rises: Vec<_> = (25..100).map(|n| (n * 10, Signal::RingFull, 100)).collect();
    rises.extend([(1199, Signal::Reset, 1), (1400, Signal::Reset, 1)]);
    let records: Vec<_> = with_books(&rises, |books| {
        span(0, 1800).steps(SLOT).flat_map(|slot| incidents::occurrences(books, "h", slot)).collect()
    });
    let listed = history::incidents(&records, |_| Default::default());
    assert_eq!(
        listed.iter().map(|one| (one.chain[0], one.span)).collect::<Vec<_>>(),
        [
            (CauseKind::DeviceReset, span(1400, 1401)),
            (CauseKind::DeviceReset, span(1199, 1200)),
            (CauseKind::RingOverflow, span(250, 991))
        ]
    );
}
