//! The tour's simulated network: two sites, a mirror, a training job, and a copy that fills the link between them.

use std::ops::Range;

use fastrand::Rng;
use ledger::model::host_sample::HostReport;
use ledger::model::owner::Owner;
use ledger::model::time::Time;
use ledger::model::traffic::Fare;

use crate::simulator::curve::{Curve, between};
use crate::simulator::feed::Finish;
use crate::simulator::{CHI, Fleet, LINE, Loss, NY, Stage, dress, owner};

/// The seconds for which a rate holds.
const PIECE: f64 = 20.0;
pub const MARKUP: &str = "<img src=x onerror=alert(1)>";

pub struct Story {
    pub fleet: Fleet,
    /// When the link is full; the last has begun and goes on.
    incidents: Vec<Range<f64>>,
}

fn service(user: &str, program: &str, unit: &str) -> Owner {
    Owner { unit: Some(unit.into()), ..owner(user, program, None) }
}

impl Story {
    /// It is `past` seconds old at `start + past`, and has `future` more. `markup` adds names that look like HTML.
    pub fn new(start: Time, past: f64, future: f64, markup: bool) -> Self {
        let mut fleet = Fleet { start, cache: 0.0, framing: 0, cabled: true, ..Fleet::new(1, past + future) };
        let ago = |minutes: f64| ((past - minutes * 60.0) / 60.0).floor() * 60.0;
        let (earlier, latest) = (ago(4500.0)..ago(4476.0), ago(14.0)..ago(-30.0));
        let incidents: Vec<_> = [earlier.clone(), latest.clone()].into_iter().filter(|time| time.start > 0.0).collect();
        let [store, mirror, cache] = [("ny-store1", NY), ("ny-mirror1", NY), ("chi-cache1", CHI)]
            .map(|(name, site)| fleet.add(name, site, true));
        let gpus: Vec<usize> = (1..=5).map(|n| fleet.add(&format!("chi-gpu{n}"), CHI, true)).collect();
        let [busy, source, sink] =
            [("ny-nas2", NY), ("ny-nas3", NY), ("chi-nas1", CHI)].map(|(name, site)| fleet.add(name, site, false));
        [busy, source, sink].into_iter().for_each(|filer| fleet.devices[filer].appliance = true);
        let camera = fleet.add(if markup { MARKUP } else { "ny-build7" }, NY, false);

        // Shares of the link. What each would like is anew in each piece, and higher by day.
        let wish = |who: u64, most: f64, at: f64| {
            let (random, hour) = (
                &mut Rng::with_seed(who << 32 ^ (at / PIECE).to_bits() >> 20),
                (at + start.nanos() as f64 / 1e9) / 3600.0,
            );
            most * (0.8 - 0.2 * (hour / 24.0 * std::f64::consts::TAU).cos())
                * (1.0 + 0.07 * (hour * 9.0 + who as f64).sin())
                * between(random, 0.94..1.0)
        };
        let is_full = |at: f64| incidents.iter().any(|time| time.contains(&at));
        let squeezed = |who: u64, most: f64, at: f64| wish(who, most, at) * if is_full(at) { 0.4 } else { 1.0 };
        let task = |n: usize, at: f64| squeezed(10 + n as u64, if n == 3 { 0.008 } else { 0.032 }, at);
        let replication = |at: f64| {
            let minutes = (at - latest.start) / 60.0;
            let pauses = (6.0..7.0).contains(&minutes);
            if (2.0..43.0).contains(&minutes) && !pauses {
                0.19 * wish(4, 1.0, at) / wish(4, 1.0, latest.start)
            } else {
                0.0
            }
        };
        let others = |at: f64| {
            squeezed(1, 0.36, at) + wish(2, 0.035, at) + (0..5).map(|n| task(n, at)).sum::<f64>() + replication(at)
        };
        let all = 0.0..fleet.length;
        let curve =
            |time: &Range<f64>, share: &dyn Fn(f64) -> f64| Curve::of(time.clone(), |at| (PIECE, LINE * share(at)));
        let rest = |at: f64| 0.992 - others(at);
        fleet.flow(
            mirror,
            Some(cache),
            curve(&all, &|at| squeezed(1, 0.36, at)),
            service("svc-mirror", "mirrord", "mirror.service"),
        );
        fleet.flow(
            store,
            Some(gpus[1]),
            curve(&all, &|at| wish(2, 0.035, at)),
            owner("u1004", if markup { MARKUP } else { "git" }, None),
        );
        for (n, &gpu) in gpus.iter().enumerate() {
            fleet.flow(
                busy,
                Some(gpu),
                curve(&all, &|at| task(n, at)),
                owner("u1002", "python3 train.py", Some("883970")),
            );
        }
        fleet.flow(store, Some(gpus[0]), curve(&latest, &rest), owner("u1001", "rsync", Some("884213")));
        fleet.flow(source, Some(sink), curve(&latest, &replication), Owner::default());
        if earlier.start > 0.0 {
            fleet.flow(store, Some(gpus[2]), curve(&earlier, &rest), owner("u1003", "scp", None));
        }
        let random = &mut Rng::with_seed(7);
        fleet.flow(
            cache,
            Some(store),
            Curve::cron(random, all.clone(), LINE * 0.14, 1800.0, 420.0),
            service("svc-backup", "restic", "backup.service"),
        );
        fleet.flow(
            cache,
            Some(mirror),
            curve(&all, &|at| wish(5, 0.04, at)),
            service("svc-logs", "vector", "vector.service"),
        );
        fleet.flow(camera, None, Curve::noisy(random, all.clone(), LINE * 0.05), Owner::default());
        fleet.losses.extend(incidents.iter().map(|time| Loss {
            before: Stage::OnTheLink,
            share: 0.003,
            time: time.clone(),
        }));
        fleet.silent = [NY, CHI].map(|_| [ago(100.0)..ago(92.0)].into());
        for (flow, uid) in fleet.flows.iter_mut().zip(900..) {
            flow.owner.uid = flow.owner.user.as_ref().map(|name| name.trim_start_matches('u').parse().unwrap_or(uid));
        }
        Self { fleet, incidents }
    }

    /// A healthy host, whose round trips grow while the link is full.
    pub fn finish(&self, device: usize) -> Finish<'_> {
        let mut healthy = dress::healthy(if self.fleet.devices[device].name.contains("gpu") {
            "gpu-2026.10"
        } else {
            "base-2026.09"
        });
        Box::new(move |report: &mut HostReport| {
            healthy(report);
            let is_full =
                self.incidents.iter().any(|time| self.fleet.span(time.clone()).overlap(report.span).is_some());
            for claim in report.interfaces.iter_mut().flat_map(|own| &mut own.claims) {
                let (rtt_micros, resent) = if is_full { (71_000, 3) } else { (19_000, 0) };
                claim.fare = Fare { rtt_micros, samples: 1, retransmits: claim.tx.frames * resent / 1000 };
            }
        })
    }
}
