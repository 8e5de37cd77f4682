//! Adds to a simulated report what a healthy host's agent also says: its NIC's counters, its vitals and its facts.

use ledger::model::host_health::{Nic, Signal, Source, Vitals};
use ledger::model::host_sample::HostReport;
use ledger::model::port_sample::{Field, PortSample};

use super::EDGE_SPEED;

/// The driver counts just what the claims add up to.
pub fn counted() -> impl FnMut(&mut HostReport) {
    let mut counters = [1 << 40; 4];
    move |report| {
        let sample = |at, counters: [u64; 4]| {
            let fields =
                [Field::InOctets, Field::OutOctets, Field::InPackets, Field::OutPackets].into_iter().zip(counters);
            fields.fold(PortSample::new(at).with(Field::Speed, EDGE_SPEED), |sample, (field, value)| {
                sample.with(field, value)
            })
        };
        let Some(interface) = report.interfaces.first_mut() else { return };
        interface.samples.extend((report.sequence == 0).then(|| sample(report.span.start, counters)));
        for claim in &interface.claims {
            let moved = [claim.rx.bytes, claim.tx.bytes, claim.rx.frames, claim.tx.frames];
            counters.iter_mut().zip(moved).for_each(|(counter, more)| *counter += more);
        }
        interface.samples.push(sample(report.span.end, counters));
    }
}

pub fn healthy(image: &'static str) -> impl FnMut(&mut HostReport) {
    let mut count = counted();
    move |report| {
        count(report);
        well(report, image);
    }
}

/// Its vitals, and in a run's first report its facts.
pub fn well(report: &mut HostReport, image: &str) {
    let known = Signal::ALL.iter().copied().filter(|&signal| signal <= Signal::PauseSent).collect();
    let nic = Nic { name: "eth0".into(), driver: "mlx5_core".into(), mapped: true, known, ..Nic::default() };
    let (watched, seen) = (vec![report.span], Source::ALL.iter().copied().collect());
    report.vitals = Vitals { watched, seen, cores: 64, nics: vec![nic], ..Vitals::default() };
    let facts = [("data", "simulated"), ("image", image), ("kernel", "6.12.9"), ("driver", "mlx5_core")];
    report.facts.extend(facts.iter().filter(|_| report.sequence == 0).map(|&(key, value)| (key.into(), value.into())));
}
