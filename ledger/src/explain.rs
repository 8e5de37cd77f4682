//! Puts a link's measurement, claims, balance and condition together.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::books::Books;
use crate::census::Census;
use crate::charge::{charge, shorten};
use crate::condition::{Load, condition};
use crate::crossing::{self, Crossing, Scope};
use crate::evidence::evidence;
use crate::explanation::{Direction, Explanation, LinkKind};
use crate::measure::{Measurement, Meter, reach, share_by_time};
use crate::ports::{Field, Habits};
use crate::reasons::{late, no_agent, not_seen, verdict, why_unmeasured};
use crate::routes::{self, NoRoute};
use crate::time::Span;
use crate::topology::{End, Link};
use crate::traffic::{Framing, Rate, clamp, total};

/// The span that a point in time stands for when there is no incident around it.
pub const AROUND: Duration = Duration::from_secs(300);

/// Answers for any number of links over one span.
pub struct Explainer<'a> {
    books: &'a Books<'a>,
    census: Census<'a>,
    asked: Span,
}

/// The books of one link over `span`, with at most `rows` claims listed each way.
pub fn explain(books: &Books, link: &Link, span: Span, rows: usize) -> Explanation {
    Explainer::new(books, span).explain(link, rows)
}

impl<'a> Explainer<'a> {
    pub fn new(books: &'a Books<'a>, asked: Span) -> Self {
        Self { books, census: Census::take(books, asked), asked }
    }

    pub fn explain(&self, link: &'a Link, rows: usize) -> Explanation {
        let (mut late, mut agents) = (BTreeSet::new(), BTreeSet::new());
        let directions = [0, 1].map(|from| {
            let (mut direction, crossing) = self.direction(link, from);
            direction.claims = shorten(direction.claims, rows);
            late.extend(crossing.absent.keys().copied());
            agents.extend(crossing.reporting.iter().chain(crossing.absent.keys()).copied());
            direction
        });
        let measured = directions.iter().filter(|direction| direction.measured_bytes.is_some());
        let span = measured.map(|direction| Span::new(direction.start, direction.end)).reduce(Span::hull);
        let Span { start, end } = span.unwrap_or(self.asked);
        let kind = match link.host() {
            Some(_) => LinkKind::Host,
            None if routes::is_wan(self.books.topology, link) => LinkKind::Wan,
            None => LinkKind::Other,
        };
        Explanation {
            link: link.name.clone(),
            kind,
            start,
            end,
            provisional: !late.is_empty(),
            late_agents: late.into_iter().map(String::from).collect(),
            agents: agents.len(),
            directions: directions.into(),
            ..Explanation::default()
        }
    }

    fn crossing(&self, link: &'a Link, from: usize, scope: Scope) -> Result<Crossing<'a>, NoRoute> {
        if let Some(port) = link.host() {
            return Ok(crossing::on_host_link(&self.census, port, link.ends[from].port() != Some(port), scope));
        }
        let sides = routes::sides(self.books.topology, link)?;
        Ok(crossing::between(&self.census, &sides[from], &sides[1 - from], scope))
    }

    fn direction(&self, link: &'a Link, from: usize) -> (Direction, Crossing<'a>) {
        let (books, ends) = (self.books, [&link.ends[from], &link.ends[1 - from]]);
        let measurement = Measurement::take(books, link, from, self.asked);
        let meter = measurement.as_ref().map(|measurement| &measurement.meter);
        let habits = meter.map_or(Habits::LINUX, |meter| meter.habits);
        let at_switch = meter.is_some_and(|meter| matches!(meter.end, End::Switch(_)));
        let per_frame = link.framing.filter(|_| at_switch).unwrap_or(habits.framing.per_frame);
        let span = measurement.as_ref().map_or(self.asked, Measurement::span);
        let scope = Scope {
            asked: span,
            framing: Framing { per_frame, ..habits.framing },
            line_rate: meter.map_or(habits.ceiling(None), Meter::ceiling),
        };
        let (crossing, no_route) = match self.crossing(link, from, scope) {
            Ok(crossing) => (crossing, None),
            Err(reason) => (Crossing::default(), Some(reason)),
        };
        let share = |window: Span, bytes: u64| match &measurement {
            Some(measurement) => measurement.share(window, bytes),
            None => share_by_time(window.overlap(span).unwrap_or_default().duration(), window, bytes),
        };
        let claims = charge(crossing.entries.iter().map(|&(entry, window, bytes)| (entry, share(window, bytes))));
        // Between sites, having no agents at all is a fact about the books. On a host's link it is no information.
        let claimable = !crossing.reporting.is_empty()
            || (no_route.is_none() && link.host().is_none() && measurement.is_some() && crossing.late.is_empty());
        let sum = |named_only: bool| {
            let rows = claims.iter().filter(|row| !named_only || row.owner.is_named());
            claimable.then(|| total(rows.map(|row| row.bytes)))
        };
        let site = |end: &End| books.topology.site_of_end(end).map(String::from);
        let mut direction = Direction {
            from: ends[0].to_string(),
            to: ends[1].to_string(),
            from_site: site(ends[0]),
            to_site: site(ends[1]),
            start: span.start,
            end: span.end,
            seconds: span.seconds(),
            claimed_bytes: sum(false),
            named_bytes: sum(true),
            framing_bytes: per_frame,
            capacity_bps: link.capacity.or(meter.and_then(|meter| meter.speed)).map(|rate| rate.0),
            unmeasured: self.unmeasured(measurement.as_ref()),
            not_seen: not_seen(&crossing, share),
            claims,
            ..Direction::default()
        };
        let Some(measurement) = &measurement else {
            direction.reason = why_unmeasured(books, link, self.asked);
            return (direction, crossing);
        };
        self.weigh(&mut direction, measurement, ends);
        match (no_route, direction.claimed_bytes) {
            (Some(reason), _) => direction.reason = reason.to_string(),
            (None, None) if crossing.absent.is_empty() => direction.reason = no_agent(link),
            (None, None) => direction.reason = late(&crossing),
            (None, Some(claimed)) => {
                let evidence = evidence(books, link, from, measurement, &crossing, direction.capacity_bps);
                let balance = evidence.balance(&measurement.stretches);
                let unclaimed = i128::from(measurement.bytes()) - i128::from(claimed);
                let bound = if unclaimed >= 0 { unclaimed - balance.lowest } else { balance.highest - unclaimed };
                direction.unclaimed_bytes = i64::try_from(unclaimed).ok();
                direction.uncertainty_bytes = Some(clamp(bound));
                (direction.verdict, direction.reason) = verdict(&balance, &crossing, link);
            }
        }
        (direction, crossing)
    }

    /// Fills in what the counters alone can say.
    fn weigh(&self, direction: &mut Direction, measurement: &Measurement, ends: [&End; 2]) {
        let [sender, receiver] = ends.map(|end| Meter::at(self.books, end));
        let capacity = direction.capacity_bps.map(Rate);
        let load = capacity.map(|capacity| Load::of(measurement, capacity, self.books.timing.window));
        direction.seconds = measurement.duration().as_secs_f64();
        direction.measured_at = Some(measurement.meter.end.to_string());
        direction.measured_bytes = Some(measurement.bytes());
        direction.measured_frames = measurement.frames();
        direction.dropped_frames = sender.rise(Field::OutDiscards, &measurement.spans());
        let loss = direction.dropped_frames.zip(direction.measured_frames);
        let loss = loss.map(|(dropped, sent)| dropped as f64 / (dropped as f64 + sent as f64).max(1.0));
        let down = sender.was_down(measurement.span()) || receiver.was_down(measurement.span());
        direction.condition = condition(down, load.as_ref(), measurement.duration(), loss);
        if let Some(load) = load {
            direction.utilisation = Some(load.mean);
            direction.peak_utilisation = Some(load.peak);
            direction.full = load.full;
        } else {
            direction.not_seen.push("the port gives no speed, so load is not judged; set the link's capacity".into());
        }
    }

    fn unmeasured(&self, measurement: Option<&Measurement>) -> Vec<Span> {
        let Some(measurement) = measurement else { return vec![self.asked] };
        let due = Span::new(self.asked.start, self.asked.end.min(self.books.timing.horizon(self.books.now)));
        let inside = measurement.span();
        let mut holes = due.without(measurement.spans());
        holes.retain(|hole| inside.overlap(*hole).is_some() || hole.duration() > reach(self.books));
        holes
    }
}
