//! The ledger's watch for findings, kept over a simulated fleet as a server would keep it.

use std::ops::Range;

use fastrand::Rng;
use ledger::attribute::grouping::Teams;
use ledger::diagnose::fleet_correlation::Host;
use ledger::findings::delivery::{Action, Fate, Target};
use ledger::findings::evaluate::{Seen, Survey};
use ledger::findings::links::Look;
use ledger::findings::policy::Policy;
use ledger::findings::shares::Holding;
use ledger::findings::silence::Silence;
use ledger::findings::{Finding, Pace, Watch, lifecycle};
use ledger::model::intervals::Intervals;
use ledger::model::time::{MINUTE, Span, Time};
use ledger::query::figures::Options;
use ledger::query::in_memory::{Pipeline, explain};
use ledger::samples::books::Timing;
use ledger::summary::link_samples::Links;

use super::curve::{Curve, between};
use super::{CHI, Fleet, LINE, Loss, NY, Stage, owner};

#[derive(Default)]
pub struct Watcher {
    pub policy: Policy,
    pub silences: Vec<Silence>,
    /// Hosts' causes, each known from its end on.
    pub hosts: Vec<Host>,
    pub teams: Teams,
    pub findings: Vec<Finding>,
    /// When, what, and the finding as it then was.
    pub sent: Vec<(f64, Action, Finding)>,
}

impl Watcher {
    /// Looks every `step` seconds.
    pub fn watch(mut self, fleet: &Fleet, step: f64) -> Self {
        let (topology, record) = (fleet.topology(), fleet.record());
        let pace = Pace::of(&topology, Timing::default());
        let stops = fleet.downtime.iter().map(|time| fleet.span(time.clone()));
        let downtime: Intervals = stops.chain([Span::new(Time::default(), fleet.start)]).collect();
        for at in (1..).map(|n| f64::from(n) * step + 1.0).take_while(|&at| at < fleet.length) {
            let books = record.books(&topology, at - pace.look.as_secs_f64() - 60.0..at);
            let watch = Watch {
                now: books.now,
                // The time that no server ran is looked at by the next.
                started: downtime
                    .spans()
                    .iter()
                    .rfind(|down| down.start <= books.now)
                    .map_or(fleet.start, |down| down.end),
                downtime: &downtime,
                topology: &topology,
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
            let attendance = pipeline.attendance(known);
            let seen =
                Seen { books: &books, attendance: &attendance, fleet: &hosts, teams: &self.teams, links: &links };
            let survey = Survey::of(seen, &watch);
            let mut sightings: Vec<_> = survey.hosts.into_iter().map(|one| one.sighting).chain(survey.others).collect();
            let mut unseen = survey.unseen;
            for (bundle, answer) in &links {
                let look = Look { bundle, answer };
                let in_full =
                    |span| explain(&record.books(&topology, at - 1800.0..at), bundle, span, &Options::default());
                sightings.extend(look.sightings(&watch, look.to_examine(&watch).map(in_full).as_ref()));
                let holding = Holding { look, teams: &self.teams, watch: &watch };
                if holding.is_worth_reading() {
                    let span = pace.span(&books);
                    let all = Links::of(&books, span);
                    let samples = all.samples(bundle, true);
                    sightings.extend(holding.sightings(&samples, span));
                    unseen.extend(holding.unseen(&samples, span));
                }
            }
            let mut ids = (self.findings.len() + 1..).map(|number| format!("F-{number}"));
            let (mut findings, actions) =
                lifecycle::advance(&watch, sightings, &unseen, || ids.next().unwrap_or_default());
            for (place, action) in actions {
                let finding = &mut findings[place];
                for target in finding.post(action, &[Target::PagerDuty], books.now) {
                    finding.settle(target, Fate::Delivered, None, books.now);
                }
                self.sent.push((at, action, finding.clone()));
            }
            self.findings = findings;
        }
        self
    }

    pub fn pages(&self) -> Vec<&Finding> {
        self.sent.iter().filter(|(_, action, _)| *action == Action::Trigger).map(|(.., finding)| finding).collect()
    }
}

/// Busy days and nightly copies that fill the link for a minute or two, with the small troubles of any week: brief
/// drops, cleared counters, a switch that reloads quickly, agents that are late or restarted, hosts that reboot, a port
/// that is shut down for maintenance, and a server that is restarted or away for a while.
pub fn healthy(seed: u64, days: u32) -> Fleet {
    let random = &mut Rng::with_seed(seed);
    let length = f64::from(days) * 86_400.0;
    let mut fleet = Fleet::new(seed, length);
    let all = 0.0..length;
    let anytime = |random: &mut Rng, lengths: Range<f64>| {
        let start = between(random, 600.0..length - 8640.0);
        start..start + between(random, lengths)
    };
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
    // It carries nothing, so that its reboots leave the others' traffic as it is.
    let spare = fleet.add("spare", CHI, true);
    fleet.cabled = true;
    for _ in 0..days {
        let before = [Stage::OnTheLink, Stage::Received][random.usize(..2)];
        fleet.losses.push(Loss { before, share: between(random, 0.001..0.05), time: anytime(random, 10.0..120.0) });
        fleet.devices[random.usize(..3)].late.push(anytime(random, 20.0..150.0));
    }
    for _ in 0..days.div_ceil(7) {
        fleet.devices[gpu].missing.push(anytime(random, 20.0..200.0));
        fleet.reload(CHI, anytime(random, 60.0..200.0));
        fleet.reboot(spare, anytime(random, 120.0..1800.0));
        fleet.restart_server(anytime(random, 5.0..60.0));
        fleet.restart_server(anytime(random, 400.0..3600.0));
        fleet.cut(anytime(random, 400.0..3600.0), true);
    }
    fleet
}
