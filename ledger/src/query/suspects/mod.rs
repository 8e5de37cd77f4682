//! Traces a gap to the ports where it came in and went out.
//!
//! A port's *unclaimed* traffic is its counter less what agents claim on it. [`rank`] compares that with the gap.

mod rank;
mod shape;

use crate::answer::{Confidence, Side, Suspect};
use crate::attribute::edge_ports::{self, Edge, edges};
use crate::attribute::link_claims::Crossing;
use crate::model::series::{Grid, Series, known, whole};
use crate::model::text::{count, percent};
use crate::model::time::Span;
use crate::samples::books::Books;
use crate::topology::routes::Way;
use crate::topology::{Bundle, End, Link};
use rank::{Fit, Standing};

pub struct Trace<'a> {
    pub books: &'a Books<'a>,
    pub bundle: &'a Bundle,
    pub way: &'a Way,
    pub grid: &'a Grid,
    pub gap: &'a [f64],
    pub span: Span,
    pub gap_bytes: u64,
    /// The claims on another link, from its end of that number.
    pub crossing_of: &'a dyn Fn(&Link, usize) -> Option<Crossing<'a>>,
}

fn words(fit: &Fit, standing: &Standing, others: usize, ties: usize) -> String {
    let timing = match (fit.turns_matched, fit.turns) {
        (_, 0) if fit.is_same_size => "it carried as much as the gap, which was steady throughout".into(),
        (_, 0) => "it carried enough for the gap, which was steady throughout".into(),
        (1, 1) => "it changed by as much as the gap, the one time that did".into(),
        (matched, turns) if matched == turns => format!("it rose and fell with the gap all {turns} times"),
        (matched, turns) => format!("it rose and fell with the gap {matched} of {}", count(turns, "time")),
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
    fn unclaimed(&self, edges: &[Edge], inbound: bool) -> Vec<Series> {
        let mut all = edge_ports::unclaimed(self.books, edges, inbound, self.grid);
        for (series, link) in all.iter_mut().zip(edges).filter_map(|(series, edge)| Some((series, edge.onward?))) {
            let from = usize::from(matches!(link.ends[0], End::Site(_)) != inbound);
            (self.crossing_of)(link, from)
                .iter()
                .flat_map(Crossing::counted)
                .for_each(|(window, bytes)| self.grid.subtract(series, window, bytes));
        }
        all
    }

    fn side(&self, side: Side) -> Vec<Suspect> {
        let (inbound, topology) = (side == Side::Sending, self.books.topology);
        let sites = if inbound { &self.way.senders } else { &self.way.receivers };
        let mut edges = edges(self.books, |site| sites.contains(site));
        let leads_to_this_side = |link: &Link| {
            !self.bundle.has(&link.name)
                && topology.sites_of(link).is_some_and(|both| both.iter().all(|site| sites.contains(*site)))
        };
        edges.retain(|edge| edge.onward.is_none_or(leads_to_this_side));
        let (series, asked) = (self.unclaimed(&edges, inbound), self.grid.place(self.span.start)..self.grid.len);
        let ranked = rank::rank(self.gap, &series, asked.clone());
        let suspect = |(fit, standing, ties): &(Fit, Standing, Vec<usize>)| {
            let carried = known(&series[fit.port][asked.clone()]).sum::<f64>() * self.grid.step.as_secs_f64();
            // The steps can end a little short of the span.
            let carried = carried * (self.span.seconds() / self.grid.span(asked.clone()).seconds()).max(1.0);
            Suspect {
                occupant: edges[fit.port].occupant.clone(),
                side,
                bytes: whole((fit.share * self.gap_bytes as f64).min(carried)),
                confidence: if *standing == Standing::Strong { Confidence::Strong } else { Confidence::Possible },
                tied_with: ties.iter().map(|&other| edges[other].occupant.port.clone()).collect(),
                evidence: words(fit, standing, edges.len() - 1, ties.len()),
            }
        };
        ranked.iter().map(suspect).collect()
    }

    /// The sending side's and then the receiving side's, best first on each.
    pub fn suspects(&self) -> Vec<Suspect> {
        [Side::Sending, Side::Receiving].into_iter().flat_map(|side| self.side(side)).collect()
    }
}
