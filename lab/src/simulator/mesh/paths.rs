//! Where each flow goes at each moment.

use std::ops::Range;

use fastrand::Rng;

use super::{Flow, Mesh};

/// A cable, and the end that it is entered at.
pub type Step = (usize, usize);

/// Times in which nothing about the routes changes.
pub struct Epoch {
    pub time: Range<f64>,
    /// From each node to each, as the routers see it.
    costs: Vec<Vec<u32>>,
}

/// What one flow did in one epoch.
pub struct Leg {
    pub time: Range<f64>,
    pub steps: Vec<Step>,
    pub arrives: bool,
}

const NO_WAY: u32 = u32::MAX / 4;

fn holds(times: &[Range<f64>], at: f64) -> bool {
    times.iter().any(|time| time.contains(&at))
}

impl Mesh {
    pub(super) fn is_down(&self, cable: usize, at: f64) -> bool {
        holds(&self.cables[cable].down, at)
    }

    /// How often it had gone down or come up by `at`.
    pub(super) fn transitions(&self, cable: usize, at: f64) -> u64 {
        let moments = self.cables[cable].down.iter().flat_map(|time| [time.start, time.end]);
        moments.filter(|&moment| moment <= at).count() as u64
    }

    fn believed_down(&self, cable: usize) -> Vec<Range<f64>> {
        let [failed, back] = self.convergence;
        self.cables[cable].down.iter().map(|time| time.start + failed..time.end + back).collect()
    }

    fn cost(&self, (cable, from): Step, at: f64) -> u32 {
        match &self.cables[cable] {
            _ if holds(&self.believed_down(cable), at) => NO_WAY,
            own if holds(&own.avoided[from], at) => 1000,
            own if self.is_between_sites(own) => 100,
            _ => 1,
        }
    }

    fn steps(&self) -> impl Iterator<Item = (Step, [usize; 2])> {
        let both = |(number, cable): (usize, &super::Cable)| {
            [0, 1].map(|from| ((number, from), [cable.ends[from], cable.ends[1 - from]]))
        };
        self.cables.iter().enumerate().flat_map(both)
    }

    pub(super) fn epochs(&self) -> Vec<Epoch> {
        let of_cable = |(number, cable): (usize, &super::Cable)| {
            [cable.down.clone(), cable.avoided.concat(), self.believed_down(number)].concat()
        };
        let times = self.cables.iter().enumerate().flat_map(of_cable).flat_map(|time| [time.start, time.end]);
        let mut edges: Vec<f64> = times.chain([f64::MIN, f64::MAX]).collect();
        edges.sort_by(f64::total_cmp);
        edges.dedup();
        let epoch = |pair: &[f64]| {
            let count = self.nodes.len();
            let mut costs = vec![vec![NO_WAY; count]; count];
            (0..count).for_each(|node| costs[node][node] = 0);
            self.steps()
                .for_each(|(step, [near, far])| costs[near][far] = costs[near][far].min(self.cost(step, pair[0])));
            for by in (0..count).filter(|&node| !self.nodes[node].is_host) {
                for (from, to) in (0..count).flat_map(|from| (0..count).map(move |to| (from, to))) {
                    costs[from][to] = costs[from][to].min(costs[from][by] + costs[by][to]);
                }
            }
            Epoch { time: pair[0]..pair[1], costs }
        };
        edges.windows(2).map(epoch).collect()
    }

    /// The steps out of `node` that begin a cheapest way to `to`, each with where it leads.
    pub(super) fn next_steps(&self, epoch: &Epoch, node: usize, to: usize) -> Vec<(Step, usize)> {
        let is_best = |&(step, [near, far]): &(Step, [usize; 2])| {
            near == node
                && (far == to || !self.nodes[far].is_host)
                && epoch.costs[node][to] < NO_WAY
                && self.cost(step, epoch.time.start) + epoch.costs[far][to] == epoch.costs[node][to]
        };
        self.steps().filter(is_best).map(|(step, [_, far])| (step, far)).collect()
    }

    /// A hash of the flow picks among equal ways, as ECMP does.
    pub(super) fn leg(&self, epoch: &Epoch, number: usize) -> Leg {
        let Flow { from: mut at, to, .. } = self.flows[number];
        let mut steps = Vec::new();
        while at != to {
            let hash = &mut Rng::with_seed(self.seed ^ ((number * 1024 + at) as u64) << 32);
            match hash.choice(self.next_steps(epoch, at, to)) {
                Some((step, next)) if !self.is_down(step.0, epoch.time.start) => {
                    steps.push(step);
                    at = next;
                }
                _ => break,
            }
        }
        steps.retain(|_| at == to || self.sends_blindly);
        Leg { time: epoch.time.clone(), steps, arrives: at == to }
    }
}
