//! What passed each port at the edge of a site and no agent claims, window by window: the evidence for suspects and
//! for coverage.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::answer::Occupant;
use crate::attribute::edge_ports::Edge;
use crate::model::port_sample::Field;
use crate::model::series::{Grid, Series, known, mean};
use crate::model::time::Span;
use crate::model::traffic::{Traffic, add, total};
use crate::samples::books::Books;
use crate::topology::{Link, Port, Topology};

/// The ports that are kept of a minute: those with the most unclaimed traffic.
pub const PORTS: usize = 4000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PortRate {
    pub occupant: Occupant,
    pub site: String,
    /// The link to a site whose own switches cannot be read, if it is on one.
    pub onward: Option<String>,
    /// Bytes a second in each window, into the switch and out of it. NaN where the port was not read.
    pub unclaimed: [Vec<f32>; 2],
}

/// The edge ports that were measured, and what they carried both ways in each window.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PortTotals {
    pub ports: usize,
    pub bytes: Vec<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PortRates {
    /// It has the windows that start in this.
    pub span: Span,
    pub window: Duration,
    pub ports: Vec<PortRate>,
    /// The highest mean rate of any port that was left out, in bytes a second.
    pub left_out: Option<f64>,
    pub all: PortTotals,
    pub with_agents: PortTotals,
}

#[allow(clippy::cast_possible_truncation)]
fn narrow(series: &[f64]) -> Vec<f32> {
    series.iter().map(|&rate| rate as f32).collect()
}

fn widen(rates: &[f32]) -> Series {
    rates.iter().copied().map(f64::from).collect()
}

fn weight(both: [&[f64]; 2]) -> f64 {
    both.map(mean).into_iter().fold(0.0, f64::max)
}

impl PortTotals {
    fn add(&mut self, ports: usize, bytes: impl ExactSizeIterator<Item = u64>) {
        self.ports += ports;
        self.bytes.resize(self.bytes.len().max(bytes.len()), 0);
        self.bytes.iter_mut().zip(bytes).for_each(|(sum, more)| add(sum, more));
    }
}

impl PortRates {
    pub fn grid(&self) -> Grid {
        Grid::of_steps(self.span, self.window)
    }

    /// Keeps at most `most` of the ports.
    pub fn of(books: &Books, edges: &[Edge], span: Span, most: usize) -> Self {
        let mut rates = Self { span, window: books.timing.window, ..Self::default() };
        let grid = rates.grid();
        let mut measured = Vec::new();
        for edge in edges {
            let both = [true, false].map(|inbound| edge.unclaimed(books, inbound, &grid));
            if both.iter().all(|series| known(series).next().is_none()) {
                continue;
            }
            measured.push((weight([&both[0], &both[1]]), edge, both));
            let stretches =
                || [Field::InOctets, Field::OutOctets].into_iter().flat_map(|field| edge.meter.stretches(field));
            let bytes = (0..grid.len).map(|step| total(stretches().map(|one| one.estimate(grid.span(step..step + 1)))));
            if edge.onward.is_none() {
                rates.all.add(1, bytes.clone());
                rates
                    .with_agents
                    .add(edge.occupant.has_agent.into(), bytes.map(|all| all * u64::from(edge.occupant.has_agent)));
            }
        }
        measured.sort_by(|a, b| b.0.total_cmp(&a.0));
        rates.left_out = measured.get(most).map(|(weight, ..)| *weight);
        let rate = |(_, edge, both): (f64, &Edge, [Series; 2])| PortRate {
            occupant: edge.occupant.clone(),
            site: books.topology.switches.get(&edge.port.device).map(|switch| switch.site.clone()).unwrap_or_default(),
            onward: edge.onward.map(|link| link.name.clone()),
            unclaimed: both.map(|series| narrow(&series)),
        };
        rates.ports = measured.into_iter().take(most).map(rate).collect();
        rates
    }

    /// `other` is of other ports at the same time.
    pub fn merge(&mut self, other: Self) {
        self.ports.extend(other.ports);
        self.left_out = self.left_out.into_iter().chain(other.left_out).reduce(f64::max);
        self.all.add(other.all.ports, other.all.bytes.into_iter());
        self.with_agents.add(other.with_agents.ports, other.with_agents.bytes.into_iter());
    }

    /// Takes off the claims that only the whole fleet shows: those on devices without agents, which are what agents received from
    /// and sent to each address; and those on a link to an unread site, which `onward` gives for the end of that number.
    pub fn subtract(
        &mut self,
        topology: &Topology,
        appliances: &BTreeMap<IpAddr, BTreeMap<Span, [Traffic; 2]>>,
        onward: impl Fn(&Link, bool) -> Vec<(Span, u64)>,
    ) {
        let grid = self.grid();
        let without_agents = self.ports.iter().filter(|port| !port.occupant.has_agent);
        let mut ports_of: BTreeMap<IpAddr, u64> = BTreeMap::new();
        without_agents
            .flat_map(|port| &port.occupant.addresses)
            .for_each(|&own| *ports_of.entry(own).or_default() += 1);
        for port in &mut self.ports {
            let addresses = if port.occupant.has_agent { &[][..] } else { &port.occupant.addresses };
            let link = port.onward.as_ref().and_then(|name| topology.find(name));
            let switch = Port::parse(&port.occupant.port).and_then(|own| topology.switches.get(&own.device));
            let framing = switch.map(|switch| switch.habits.framing).unwrap_or_default();
            for (way, rates) in
                port.unclaimed.iter_mut().enumerate().filter(|_| !addresses.is_empty() || link.is_some())
            {
                let mut claims = link.map(|link| onward(link, way == 0)).unwrap_or_default();
                for address in addresses.iter().filter(|_| link.is_none()) {
                    // A device on several ports is taken to use them evenly.
                    let windows = appliances.get(address).into_iter().flatten();
                    claims
                        .extend(windows.map(|(window, both)| (*window, framing.bytes(both[way]) / ports_of[address])));
                }
                let mut series = widen(rates);
                claims.into_iter().for_each(|(window, bytes)| grid.subtract(&mut series, window, bytes));
                *rates = narrow(&series);
            }
        }
    }

    /// Keeps the [`PORTS`] with the most unclaimed traffic.
    pub fn fold(&mut self) {
        let with_weight = |port: PortRate| (weight([&widen(&port.unclaimed[0]), &widen(&port.unclaimed[1])]), port);
        let mut ports: Vec<(f64, PortRate)> = self.ports.drain(..).map(with_weight).collect();
        ports.sort_by(|a, b| b.0.total_cmp(&a.0).then_with(|| a.1.occupant.port.cmp(&b.1.occupant.port)));
        self.left_out = self.left_out.into_iter().chain(ports.get(PORTS).map(|(weight, _)| *weight)).reduce(f64::max);
        self.ports = ports.into_iter().take(PORTS).map(|(_, port)| port).collect();
    }
}

/// The ports of several minutes that are `wanted`, each with its unclaimed rate one way in the steps of `grid`.
pub fn series<'a>(
    minutes: &'a [PortRates],
    inbound: bool,
    grid: &Grid,
    wanted: impl Fn(&PortRate) -> bool,
) -> Vec<(&'a PortRate, Series)> {
    // For each step, the bytes and the seconds in which the port was read.
    let mut sums: BTreeMap<&str, (&PortRate, Vec<[f64; 2]>)> = BTreeMap::new();
    let mut folded = vec![0.0; grid.len];
    for minute in minutes {
        let windows = minute.grid();
        let seconds = minute.window.as_secs_f64();
        let shares: Vec<Vec<_>> =
            (0..windows.len).map(|one| grid.shares(windows.span(one..one + 1)).collect()).collect();
        for &(step, share) in shares.iter().flatten().filter(|_| minute.left_out.is_some()) {
            folded[step] += share * seconds;
        }
        for port in minute.ports.iter().filter(|port| wanted(port)) {
            let (latest, sums) = sums.entry(&port.occupant.port).or_insert_with(|| (port, vec![[0.0; 2]; grid.len]));
            *latest = port;
            for (&rate, shares) in
                port.unclaimed[usize::from(!inbound)].iter().zip(&shares).filter(|(rate, _)| !rate.is_nan())
            {
                for &(step, share) in shares {
                    sums[step][0] += f64::from(rate) * share * seconds;
                    sums[step][1] += share * seconds;
                }
            }
        }
    }
    // A port that a minute left out carried little then.
    let rate = |([bytes, seconds], folded): ([f64; 2], &f64)| match seconds.max(*folded) {
        seconds if seconds * 2.0 >= grid.step.as_secs_f64() => bytes / seconds,
        _ => f64::NAN,
    };
    sums.into_values().map(|(port, sums)| (port, sums.into_iter().zip(&folded).map(rate).collect())).collect()
}
