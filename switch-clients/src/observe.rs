//! Watches one switch for a while, and keeps all its samples.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use ledger::model::counters::{self, Limit, Stretch};
use ledger::model::port_sample::{Field, Habits, PortSample};
use ledger::model::time::Span;
use ledger::model::traffic::Rate;

use crate::failure::Failure;
use crate::feed::{Feed, Health};
use crate::gather::Gatherer;
use crate::target::Target;

/// Over all ports.
pub const MAX_SAMPLES: usize = 2_000_000;

pub struct Observed {
    pub health: Health,
    pub habits: Habits,
    /// Each that differed from the one before.
    pub failures: Vec<Failure>,
    pub ports: Gatherer,
    /// Each port's, in order of time.
    pub samples: BTreeMap<String, Vec<PortSample>>,
    pub is_full: bool,
    /// The failure if nothing at all came.
    silence: Failure,
}

impl Observed {
    /// Why nothing came.
    pub fn failure(&self) -> Failure {
        self.failures.last().or(self.health.suspicion.as_ref()).unwrap_or(&self.silence).clone()
    }

    /// Whether counters came, but none of them twice.
    pub fn has_one_sample(&self) -> bool {
        let count = |samples: &Vec<PortSample>, field| samples.iter().filter(|one| one.get(field).is_some()).count();
        let each =
            self.samples.values().flat_map(|own| [Field::InOctets, Field::OutOctets].map(|field| count(own, field)));
        each.max() == Some(1)
    }

    pub fn stretches(&self, port: &str, field: Field) -> Vec<Stretch> {
        let speed = self.ports.details(port).0.get(Field::Speed).map(Rate);
        let limit = Limit { rate: self.habits.ceiling(speed), cache_age: self.habits.cache_age };
        self.samples.get(port).map(|samples| counters::of_field(samples, field, limit)).unwrap_or_default()
    }
}

/// Until `end`, or a failure that would only come again.
pub async fn observe(target: &Target, feed: Feed, end: impl Future<Output = ()>) -> Observed {
    let (started, mut samples, mut failures) = (Instant::now(), BTreeMap::<_, Vec<_>>::new(), Vec::new());
    let (mut following, mut end, mut kept) = (std::pin::pin!(target.follow(&feed)), std::pin::pin!(end), 0);
    loop {
        let is_over = tokio::select! {
            () = &mut end => true,
            () = tokio::time::sleep(Duration::from_millis(50)) => false,
            never = &mut following => match never {},
        };
        let mut received = feed.lock();
        for port in received.ports.take(Span::default()).ports {
            kept += port.samples.len();
            samples.entry(port.name).or_default().extend(port.samples);
        }
        let failure = received.health.failure.clone().filter(|failure| failures.last() != Some(failure));
        let is_hopeless = samples.is_empty() && failure.as_ref().is_some_and(Failure::is_lasting);
        failures.extend(failure);
        if is_over || is_hopeless || kept >= MAX_SAMPLES {
            samples.values_mut().for_each(|samples| samples.sort_by_key(|sample| sample.at));
            let (health, ports) = (received.health.clone(), std::mem::take(&mut received.ports));
            let (habits, is_full) = (target.habits(health.detected), kept >= MAX_SAMPLES);
            let seconds = started.elapsed().as_secs();
            let silence =
                if target.is_snmp() { Failure::NoAnswer(format!("in {seconds} s")) } else { Failure::Silent(seconds) };
            return Observed { health, habits, failures, ports, samples, is_full, silence };
        }
    }
}
