//! Traces a gap to the ports where it came in and went out.
//!
//! A port's *unclaimed* traffic is its counter less what agents claim on it. [`rank`] compares that with the gap.

mod rank;
mod shape;

use super::reasons;
use super::windows::Windows;
use crate::answer::{Confidence, Direction, Side, Suspect};
use crate::model::series::{Grid, Series, known, whole};
use crate::model::text::{all_of, out_of, percent};
use crate::model::time::Span;
use crate::model::traffic::Rate;
use crate::summary::link_samples::{Carries, LinkSamples};
use crate::summary::port_rates::{self, PortRate, PortRates};
use crate::topology::{Bundle, Port, Topology};
use rank::{Fit, Standing};

pub struct Trace<'a> {
    pub topology: &'a Topology,
    pub bundle: &'a Bundle,
    pub from: usize,
    /// The part of the span that is looked at, and the ports' rates then and before.
    pub focus: Span,
    pub ports: &'a [PortRates],
}

/// The unclaimed traffic of the link.
struct Gap<'a> {
    grid: &'a Grid,
    rates: &'a [f64],
    /// In the whole span, and its share of that in the focus.
    bytes: u64,
    share: f64,
}

fn words(fit: &Fit, standing: &Standing, others: usize, ties: usize) -> String {
    let timing = match (fit.turns_matched, fit.turns) {
        (_, 0) if fit.is_same_size => "it carried as much as the gap, which was steady throughout".into(),
        (_, 0) => "it carried enough for the gap, which was steady throughout".into(),
        (1, 1) => "it changed by as much as the gap, the one time that the gap changed".into(),
        (0, _) => "it carried enough for the gap, but did not rise and fall with it".into(),
        (matched, turns) if matched == turns => format!("it rose and fell with the gap {}", all_of(turns, "time")),
        (matched, turns) => format!("it rose and fell with the gap {}", out_of(matched, turns, "time")),
    };
    let part = if fit.share < 0.9 { format!(", for about {} of it", percent(fit.share)) } else { String::new() };
    let rest = match standing {
        Standing::Strong if others == 0 => "it is the only port that could have",
        Standing::Strong => "no other port fits in its place",
        _ if ties > 0 => "other ports fit about as well",
        Standing::Possible => "chance could explain that",
    };
    format!("{timing}{part}; {rest}")
}

impl Trace<'_> {
    /// Whether a port is on that side of a link that `carries` this.
    fn is_on(&self, side: Side, carries: &Carries, port: &PortRate) -> bool {
        let sites = match (carries, side) {
            (Carries::Sites { senders, .. }, Side::Sending) => senders,
            (Carries::Sites { receivers, .. }, Side::Receiving) => receivers,
            (Carries::Group { switches, inward }, _) => {
                let is_inside = Port::parse(&port.occupant.port).is_some_and(|own| switches.contains(&own.device));
                return is_inside == (*inward == (side == Side::Receiving));
            }
            (Carries::Host | Carries::Unknown(_), _) => return false,
        };
        let leads_to_this_side = |name: &String| {
            let ends = self.topology.find(name).and_then(|link| self.topology.sites_of(link));
            !self.bundle.has(name) && ends.is_some_and(|both| both.iter().all(|site| sites.contains(*site)))
        };
        sites.contains(&port.site) && port.onward.as_ref().is_none_or(leads_to_this_side)
    }

    fn side(&self, side: Side, carries: &Carries, gap: &Gap) -> Vec<Suspect> {
        let is_wanted = |port: &PortRate| self.is_on(side, carries, port);
        let (ports, series): (Vec<&PortRate>, Vec<Series>) =
            port_rates::series(self.ports, side == Side::Sending, gap.grid, is_wanted).into_iter().unzip();
        let asked = gap.grid.place(self.focus.start)..gap.grid.len;
        let suspect = |(fit, standing, ties): (Fit, Standing, Vec<usize>)| {
            let carried = known(&series[fit.port][asked.clone()]).sum::<f64>() * gap.grid.step.as_secs_f64();
            // The steps can end a little short of the span.
            let carried = carried * (self.focus.seconds() / gap.grid.span(asked.clone()).seconds()).max(1.0);
            Suspect {
                occupant: ports[fit.port].occupant.clone(),
                side,
                bytes: whole((fit.share * gap.bytes as f64 * gap.share).min(carried)),
                confidence: if standing == Standing::Strong { Confidence::Strong } else { Confidence::Possible },
                tied_with: ties.iter().map(|&other| ports[other].occupant.port.clone()).collect(),
                evidence: words(&fit, &standing, ports.len() - 1, ties.len()),
            }
        };
        rank::rank(gap.rates, &series, asked.clone()).into_iter().map(suspect).collect()
    }

    /// No suspect is strong if a port that was not kept may have carried as much.
    fn qualify(&self, direction: &mut Direction) {
        let Some(left_out) = self.ports.iter().filter_map(|minute| minute.left_out).reduce(f64::max) else { return };
        for suspect in direction.suspects.iter_mut().filter(|one| one.bytes as f64 <= left_out * self.focus.seconds()) {
            suspect.confidence = Confidence::Possible;
            suspect.evidence += ", among the ports that were looked at";
        }
        direction.not_seen.push(reasons::ports_left_out(Rate(whole(left_out * 8.0))));
    }

    /// Sets the sending side's suspects and then the receiving side's, best first on each.
    pub fn find(&self, samples: &LinkSamples, direction: &mut Direction) {
        let carries = &samples.ways[self.from].carries;
        let windows = Windows::of(samples, self.from, direction.transit.is_some_and(|transit| transit.lost_bytes > 0));
        let Some(history) = windows.with_history(self.focus) else { return };
        let grid = Grid::over(history, samples.timing.window, windows.coarseness().min(history.duration() / 16), 240);
        let rates = windows.unclaimed(&grid);
        let bytes = direction.unclaimed_bytes.unwrap_or(0).max(0).unsigned_abs();
        let in_focus = known(&rates[grid.place(self.focus.start)..]).sum::<f64>() * grid.step.as_secs_f64();
        let is_whole = self.focus == Span::new(direction.start, direction.end);
        let share = if is_whole { 1.0 } else { (in_focus / bytes.max(1) as f64).clamp(0.0, 1.0) };
        let gap = Gap { grid: &grid, rates: &rates, bytes, share };
        let sides = [Side::Sending, Side::Receiving];
        direction.suspects = sides.into_iter().flat_map(|side| self.side(side, carries, &gap)).collect();
        self.qualify(direction);
        direction.not_seen.extend((share < 0.9).then(|| reasons::suspects_only_in(self.focus.duration())));
    }
}
