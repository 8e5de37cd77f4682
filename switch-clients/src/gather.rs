//! Folds a stream of samples into one report a window, within fixed limits.

use std::collections::BTreeMap;
use std::time::Duration;

use ledger::ports::{Field, Labels, PortSample, PortSamples, SwitchReport};
use ledger::time::{Span, Time};

pub const MAX_PORTS: usize = 4096;
/// For one port in one window. Counters are cumulative, so keeping only the newest of the rest loses no bytes.
const MAX_SAMPLES: usize = 64;
/// A port that is not heard of for this many windows is forgotten.
const MEMORY: u32 = 360;
/// Labels are stored this often, and when they change. Every question reads at least this much time.
const LABEL_EVERY: Duration = ledger::books::MAX_WINDOW;

#[derive(Debug, Default)]
struct Port {
    samples: Vec<PortSample>,
    /// Speed, state and MTU as last heard. They come apart from the counters, and are stored with them.
    state: PortSample,
    quiet_windows: u32,
    labels: Labels,
    /// When they were last in a report.
    labelled: Option<Time>,
}

#[derive(Debug, Default)]
pub struct Gatherer(BTreeMap<String, Port>);

impl Gatherer {
    /// Says whether there was a counter among them.
    pub fn add(&mut self, ports: Vec<(String, PortSample)>) -> bool {
        let mut counted = false;
        for (name, sample) in ports {
            if self.0.len() >= MAX_PORTS && !self.0.contains_key(&name) {
                continue;
            }
            let port = self.0.entry(name).or_default();
            port.quiet_windows = 0;
            let (state, counters): (Vec<_>, Vec<_>) = sample.fields().partition(|(field, _)| !field.is_counter());
            let went_down = sample.get(Field::Up) == Some(0) && port.state.get(Field::Up) == Some(1);
            state.into_iter().for_each(|(field, value)| port.state.set(field, value));
            counted |= !counters.is_empty();
            if counters.is_empty() && !went_down {
                continue;
            }
            if port.samples.len() < MAX_SAMPLES && port.samples.last().is_none_or(|last| last.at != sample.at) {
                port.samples.push(PortSample::new(sample.at));
            }
            let Some(last) = port.samples.last_mut() else { continue };
            if last.at != sample.at {
                *last = PortSample::new(sample.at);
            }
            sample.fields().for_each(|(field, value)| last.set(field, value));
        }
        counted
    }

    pub fn label(&mut self, ports: Vec<(String, Labels)>) {
        for (name, Labels { neighbour, description }) in ports {
            if self.0.len() < MAX_PORTS || self.0.contains_key(&name) {
                let port = self.0.entry(name).or_default();
                let latest =
                    |new: Option<String>, old: &Option<String>| new.or(old.clone()).filter(|text| !text.is_empty());
                let labels = Labels {
                    neighbour: latest(neighbour, &port.labels.neighbour),
                    description: latest(description, &port.labels.description),
                };
                port.labelled = port.labelled.filter(|_| labels == port.labels);
                port.labels = labels;
            }
        }
    }

    /// All that was added since the last call.
    pub fn take(&mut self, span: Span) -> SwitchReport {
        let mut ports = Vec::new();
        self.0.retain(|name, port| {
            let mut samples = std::mem::take(&mut port.samples);
            if let Some(last) = samples.last_mut() {
                *last = port
                    .state
                    .fields()
                    .chain(last.fields())
                    .fold(PortSample::new(last.at), |all, (f, value)| all.with(f, value));
                let is_due = port.labelled.is_none_or(|at| span.start.distance(at) >= LABEL_EVERY);
                port.labelled = if is_due { Some(span.start) } else { port.labelled };
                let labels = if is_due { port.labels.clone() } else { Labels::default() };
                ports.push(PortSamples { name: name.clone(), samples, labels });
            }
            port.quiet_windows += 1;
            port.quiet_windows < MEMORY
        });
        SwitchReport { span, ports }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaf(second: i64, field: Field, value: u64) -> Vec<(String, PortSample)> {
        vec![("Et1".into(), PortSample::new(Time::from_secs(second)).with(field, value))]
    }

    #[test]
    fn leaves_of_one_instant_make_one_sample_which_carries_the_speed_heard_earlier() {
        let mut gatherer = Gatherer::default();
        assert!(!gatherer.add(leaf(1, Field::Speed, 1000)));
        assert_eq!(gatherer.take(Span::default()).ports, []);
        assert!(gatherer.add(leaf(12, Field::InOctets, 5)) && gatherer.add(leaf(12, Field::OutOctets, 6)));
        let expected = leaf(12, Field::InOctets, 5)[0].1.with(Field::OutOctets, 6).with(Field::Speed, 1000);
        assert_eq!(gatherer.take(Span::default()).ports[0].samples, [expected]);
    }

    #[test]
    fn a_flood_of_samples_is_bounded_and_keeps_the_newest() {
        let mut gatherer = Gatherer::default();
        assert!((1..=1000).all(|n| gatherer.add(leaf(n, Field::InOctets, n.cast_unsigned()))));
        let samples = gatherer.take(Span::default()).ports.remove(0).samples;
        assert_eq!((samples.len(), ledger::ports::latest(&samples, Field::InOctets)), (MAX_SAMPLES, Some(1000)));
    }
}
