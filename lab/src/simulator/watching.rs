//! The ledger's watch for findings, kept over a simulated fleet as a server would keep it.

use std::ops::Range;

use fastrand::Rng;
use ledger::diagnose::fleet_correlation::Host;
use ledger::findings::evaluate::Survey;
use ledger::findings::lifecycle::{self, Action};
use ledger::findings::links::Look;
use ledger::findings::policy::Policy;
use ledger::findings::silence::Silence;
use ledger::findings::{Finding, Pace, Watch};
use ledger::model::time::{MINUTE, Span};
use ledger::query::figures::Options;
use ledger::query::in_memory::{Pipeline, explain};
use ledger::samples::books::Timing;

use super::curve::{Curve, between};
use super::{CHI, Fleet, LINE, Loss, NY, Stage, owner};

#[derive(Default)]
pub struct Watcher {
    pub policy: Policy,
    pub silences: Vec<Silence>,
    /// Hosts' causes, each known from its end on.
    pub hosts: Vec<Host>,
    pub findings: Vec<Finding>,
    /// When, what, and the finding as it then was.
    pub sent: Vec<(f64, Action, Finding)>,
}

impl Watcher {
    /// Looks every `step` seconds.
    pub fn watch(mut self, fleet: &Fleet, step: f64) -> Self {
        let (topology, record) = (fleet.topology(), fleet.record());
        let pace = Pace::of(&topology, Timing::default());
        for at in (1..).map(|n| f64::from(n) * step + 1.0).take_while(|&at| at < fleet.length) {
            let books = record.books(&topology, at - pace.look.as_secs_f64() - 60.0..at);
            let watch = Watch {
                now: books.now,
                started: fleet.start,
                pace,
                policy: &self.policy,
                silences: &self.silences,
                findings: &self.findings,
            };
            let mut hosts = self.hosts.clone();
            hosts.iter_mut().for_each(|host| host.causes.retain(|had| had.end <= books.now));
            let pipeline = Pipeline::new(&books, 1);
            let look = |bundle| (pipeline.explain(&bundle, pace.span(&books), &Survey::options()), bundle);
            let links: Vec<_> = topology.watched().map(look).map(|(answer, bundle)| (bundle, answer)).collect();
            // A new server has records only from about when it started.
            let known = Span::new(pace.span(&books).start.max(fleet.start - MINUTE), books.now);
            let survey = Survey::of(&books, &pipeline.attendance(known), &hosts, &watch, &links);
            let mut sightings: Vec<_> =
                survey.hosts.into_iter().map(|(sighting, ..)| sighting).chain(survey.others).collect();
            for (bundle, answer) in &links {
                let look = Look { topology: &topology, bundle, answer };
                let in_full =
                    |span| explain(&record.books(&topology, at - 1800.0..at), bundle, span, &Options::default());
                sightings.extend(look.sightings(&watch, look.to_examine(&watch).map(in_full).as_ref()));
            }
            let mut ids = (self.findings.len() + 1..).map(|number| format!("F-{number}"));
            let (findings, actions) =
                lifecycle::advance(&watch, sightings, &survey.unseen, || ids.next().unwrap_or_default());
            self.sent.extend(actions.into_iter().map(|(place, action)| (at, action, findings[place].clone())));
            self.findings = findings;
        }
        self
    }

    pub fn pages(&self) -> Vec<&Finding> {
        self.sent.iter().filter(|(_, action, _)| *action == Action::Trigger).map(|(.., finding)| finding).collect()
    }
}

/// Busy days and nightly copies that fill the link for a minute or two, with the small troubles of any week: brief
/// drops, cleared counters, a switch that reloads quickly, and agents that are late or restarted.
pub fn healthy_week(seed: u64) -> Fleet {
    let (random, mut fleet) = (&mut Rng::with_seed(seed), Fleet::new(seed, 7.0 * 86_400.0));
    let (all, anytime) = (0.0..fleet.length, |random: &mut Rng, lengths: Range<f64>| {
        let start = between(random, 600.0..6.9 * 86_400.0);
        start..start + between(random, lengths)
    });
    fleet.cache = [2.0, 5.0, 30.0][random.usize(..3)];
    let [store, gpu, cache] =
        [("store", NY), ("gpu", CHI), ("cache", CHI)].map(|(name, site)| fleet.add(name, site, true));
    fleet.devices.iter_mut().for_each(|device| device.monitored = false);
    fleet.flow(store, Some(cache), Curve::daily(random, all.clone(), LINE * 0.4), owner("svc-mirror", "mirrord", None));
    fleet.flow(
        store,
        Some(gpu),
        Curve::heavy_tailed(random, all.clone(), LINE * 0.1, 15.0),
        owner("u1002", "train", None),
    );
    fleet.flow(store, Some(gpu), Curve::cron(random, all, LINE * 0.5, 3600.0, 100.0), owner("u1001", "rsync", None));
    for _ in 0..7 {
        let before = [Stage::OnTheLink, Stage::Received][random.usize(..2)];
        fleet.losses.push(Loss { before, share: between(random, 0.001..0.05), time: anytime(random, 10.0..120.0) });
        fleet.devices[random.usize(..3)].late.push(anytime(random, 20.0..150.0));
    }
    fleet.devices[gpu].missing.push(anytime(random, 20.0..200.0));
    fleet.reload(CHI, anytime(random, 60.0..200.0));
    fleet
}
