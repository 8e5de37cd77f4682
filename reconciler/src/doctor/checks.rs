//! What a few seconds of a switch's samples say of how it is set up.

use std::time::Duration;

use ledger::model::counters::refresh_period;
use ledger::model::port_sample::Field;
use ledger::samples::books::Timing;
use serde::Serialize;
use switch_clients::failure::Failure;
use switch_clients::observe::Observed;
use switch_clients::profile::Stream;

use crate::config::SwitchSource;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    Ok,
    Warning,
    Failed,
}

impl Level {
    pub fn word(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Failed => "FAILED",
        }
    }
}

#[derive(Clone, Serialize)]
pub struct Note {
    pub check: &'static str,
    pub level: Level,
    /// With the fix.
    pub text: String,
}

#[derive(Clone, Default, Serialize)]
pub struct Checkup {
    pub name: String,
    address: String,
    pub profile: String,
    pub ports: Option<usize>,
    pub neighbours: Option<usize>,
    /// Of the counter that changed most often. The cache's period is no longer.
    pub refresh_seconds: Option<f64>,
    /// How far its clock is behind this one.
    pub clock_offset_seconds: Option<f64>,
    pub notes: Vec<Note>,
}

impl Checkup {
    pub fn level(&self) -> Level {
        self.notes.iter().map(|note| note.level).max().unwrap_or(Level::Ok)
    }
}

fn refresh(period: Option<Duration>, seen: &Observed) -> Option<(Level, String)> {
    let assumed = seen.habits.cache_age;
    let asked = seen.habits.shortest_interval.max(seen.health.interval.unwrap_or_default()).max(Duration::from_secs(1));
    let Some(period) = period else {
        let why = if seen.has_one_sample() {
            "only one sample came, so it may sample every 30 or 60 s; to see that, try --for 3m"
        } else {
            "it was idle, or no counter changed three times, so its refresh period is unknown; try a longer --for while it \
             carries traffic"
        };
        return Some((Level::Ok, why.into()));
    };
    let safe = (period + asked).as_secs() + 1;
    if period > assumed + asked * 3 / 2 {
        let text = format!(
            "its counters change only about every {} s, and are taken to be at most {} s old; unless its traffic comes in such bursts, set cache_age = \"{safe}s\", or there may be false gaps",
            period.as_secs_f64().round(),
            assumed.as_secs()
        );
        return Some((Level::Warning, text));
    }
    (safe * 3 <= assumed.as_secs()).then(|| {
        (Level::Ok, format!("its counters are fresher than the {} s that are allowed for; cache_age = \"{safe}s\" would find gaps sooner", assumed.as_secs()))
    })
}

fn loss(stream: Stream) -> (Level, &'static str) {
    match stream {
        Stream::Lldp => (Level::Warning, "enable LLDP and its model, or configure its links"),
        Stream::Speed => (Level::Warning, "give its links a capacity"),
        Stream::Index => (Level::Warning, "its flow samples cannot be placed on its ports without them"),
        Stream::Queues => (Level::Ok, "drops are then those that the port counts"),
        _ => (Level::Ok, "the books do without"),
    }
}

/// For a switch that was not tried.
pub fn unchecked(switch: &SwitchSource, text: String) -> Checkup {
    Checkup {
        name: switch.name.clone(),
        address: switch.target.address.clone(),
        profile: switch.target.profile.map_or("unknown", |profile| &profile.name).into(),
        notes: vec![Note { check: "login", level: Level::Warning, text }],
        ..Checkup::default()
    }
}

pub fn check(switch: &SwitchSource, seen: &Observed, timing: Timing) -> Checkup {
    let (target, health, mut notes) = (&switch.target, &seen.health, Vec::new());
    let mut note = |check, (level, text): (Level, String)| notes.push(Note { check, level, text });
    let works = health.streaming_since.is_some();
    let stretches = seen
        .samples
        .keys()
        .flat_map(|port| [Field::InOctets, Field::OutOctets].map(|field| seen.stretches(port, field)));
    let period = stretches.flatten().filter_map(|stretch| refresh_period(&stretch)).min();
    let (offset, neighbours) = (health.clock_offset.map(|nanos| nanos as f64 / 1e9), seen.ports.neighbour_count());
    if works {
        seen.failures
            .iter()
            .for_each(|failure| note("login", (Level::Warning, format!("it had to be connected to again: {failure}"))));
        let (crowded_out, refused): (Vec<_>, Vec<_>) =
            health.missing.iter().partition(|(_, failure)| matches!(failure, Failure::Busy(_)));
        if let Some((_, failure)) = crowded_out.first() {
            let streams: Vec<&str> = crowded_out.iter().map(|(stream, _)| stream.words()).collect();
            note("paths", (Level::Warning, format!("it gives no {}, since {failure}", streams.join(", "))));
        }
        for (stream, failure) in refused {
            let ((level, fix), said) = (loss(*stream), failure.cause());
            note("paths", (level, format!("it gives no {} ({said}); {fix}", stream.words())));
        }
        for warning in health.warnings.iter().cloned().chain(seen.ports.warning()) {
            note("ports", (Level::Warning, warning));
        }
        if let Some(interval) = health.interval.filter(|&interval| interval > timing.window) {
            let text = format!("it samples only every {} s, so its links' figures come no finer", interval.as_secs());
            note("interval", (Level::Ok, text));
        }
        refresh(period, seen).into_iter().for_each(|found| note("refresh", found));
        if let Some(offset) = offset.map(f64::abs).filter(|&offset| offset > timing.clock_error.as_secs_f64()) {
            note(
                "clock",
                (
                    Level::Warning,
                    format!("its clock is {offset:.0} s off, which is corrected for only roughly; set it by NTP"),
                ),
            );
        }
        if neighbours == 0 && !health.missing.contains_key(&Stream::Lldp) {
            note(
                "lldp",
                (
                    Level::Warning,
                    "it has no LLDP neighbour; enable LLDP on it and run lldpd on its hosts, or configure its links"
                        .into(),
                ),
            );
        }
    } else {
        note("login", (Level::Failed, seen.failure().to_string()));
    }
    let detected = health.detected.filter(|own| *own != switch_clients::profile::Profile::standard());
    if let Some((set, detected)) = target.profile.zip(detected).filter(|(set, detected)| set != detected) {
        note(
            "profile",
            (
                Level::Warning,
                format!("its profile is set to {}, but it answers like {}; remove the key", set.name, detected.name),
            ),
        );
    }
    Checkup {
        name: switch.name.clone(),
        address: target.address.clone(),
        profile: target.profile_or(health.detected).name.clone(),
        ports: works.then_some(seen.samples.len()),
        neighbours: works.then_some(neighbours),
        refresh_seconds: period.map(|period| period.as_secs_f64()),
        clock_offset_seconds: offset,
        notes,
    }
}
