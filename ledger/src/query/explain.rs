//! Puts a link's measurement, claims, balance and condition together.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use super::baseline::{self, Past};
use super::reasons::{not_seen, why_unmeasured};
use super::squeezed::Crowding;
use super::suspects::Trace;
use crate::answer::Grouping;
use crate::answer::{ClaimRow, Condition, Direction, Explanation, Verdict};
use crate::attribute::address_map::Census;
use crate::attribute::grouping::{Key, Teams, group};
use crate::attribute::initiator::shorten;
use crate::attribute::link_claims::{self, Crossing, Scope};
use crate::attribute::rows::Rows;
use crate::balance::evidence::dropped_within;
use crate::balance::verdict::Judge;
use crate::measure::link::{Measurement, reach, share_within};
use crate::measure::utilisation::Load;
use crate::measure::weighing::weigh;
use crate::model::port_sample::Habits;
use crate::model::series::{Grid, mean, whole};
use crate::model::time::Span;
use crate::model::traffic::{Rate, total};
use crate::samples::books::Books;
use crate::topology::routes::{Map, NoRoute, Way};
use crate::topology::{Bundle, End, Link, Port};

/// The span that a point in time stands for when there is no incident around it.
pub const AROUND: Duration = Duration::from_secs(300);
/// How much of the time before a span is wanted in the books, for suspects, the squeezed and usual rates.
pub const HISTORY: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct Options {
    /// Claims to list each way.
    pub rows: usize,
    pub by: Option<Grouping>,
    pub teams: Teams,
    /// Leave out all that compares the span with another time: suspects, the squeezed and usual rates.
    pub brief: bool,
    pub working: bool,
    /// On a host's link, list no claims, which is several times quicker.
    pub nameless: bool,
    /// Each direction at the same time on earlier days.
    pub days: [Vec<Past>; 2],
}

impl Default for Options {
    fn default() -> Self {
        Self {
            rows: 50,
            by: None,
            teams: Teams::new(),
            brief: false,
            working: false,
            nameless: false,
            days: Default::default(),
        }
    }
}

/// Answers for any number of links over one span.
pub struct Explainer<'a> {
    pub(crate) books: &'a Books<'a>,
    census: Census<'a>,
    pub(crate) map: Map<'a>,
    appliances: BTreeMap<IpAddr, &'a str>,
    pub(crate) asked: Span,
}

pub fn explain(books: &Books, bundle: &Bundle, span: Span, options: &Options) -> Explanation {
    Explainer::new(books, span).explain(bundle, options)
}

/// The claims on one direction, and for a link between sites whose they can be.
type Claims<'a> = (Crossing<'a>, Option<Way>);

impl<'a> Explainer<'a> {
    pub fn new(books: &'a Books<'a>, asked: Span) -> Self {
        let named = books.topology.ports.values().filter_map(|port| Some((&port.addresses, port.name.as_deref()?)));
        let appliances = named.flat_map(|(all, name)| all.iter().map(move |&address| (address, name))).collect();
        Self { books, census: Census::take(books, asked), map: Map::of(books.topology), appliances, asked }
    }

    pub fn explain(&self, bundle: &Bundle, options: &Options) -> Explanation {
        let (mut late, mut agents) = (BTreeSet::new(), BTreeSet::new());
        let directions = [0, 1].map(|from| {
            let (mut direction, crossing) = self.direction(bundle, from, options);
            direction.claims = shorten(direction.claims, options.rows);
            for share in direction.claims.iter_mut().flat_map(|row| &mut row.peers) {
                let name = share.peer.parse().ok().and_then(|address| self.appliances.get(&address));
                name.into_iter().for_each(|&name| share.peer = name.into());
            }
            direction.squeezed.truncate(options.rows.max(10));
            late.extend(crossing.absent.keys().copied());
            agents.extend(crossing.reporting.iter().chain(crossing.absent.keys()).copied());
            direction
        });
        let measured = directions.iter().filter(|direction| direction.measured_bytes.is_some());
        let span = measured.map(|direction| Span::new(direction.start, direction.end)).reduce(Span::hull);
        let Span { start, end } = span.unwrap_or(self.asked);
        Explanation {
            link: bundle.name.clone(),
            kind: self.books.topology.kind(bundle),
            start,
            end,
            provisional: !late.is_empty(),
            late_agents: late.into_iter().map(String::from).collect(),
            agents: agents.len(),
            directions: directions.into(),
            circuits: bundle.members.iter().filter_map(|link| link.circuit.clone()).collect(),
            by: options.by,
            ..Explanation::default()
        }
    }

    pub(crate) fn scope(&self, seen: Option<&Measurement>) -> Scope {
        Scope {
            asked: seen.map_or(self.asked, Measurement::span),
            framing: seen.map_or(Habits::LINUX, Measurement::habits).framing,
            line_rate: seen.map_or(Habits::LINUX.ceiling(None), Measurement::ceiling),
            strict: false,
            nameless: false,
        }
    }

    pub(crate) fn claims(&self, bundle: &Bundle, from: usize, scope: Scope) -> Result<Claims<'a>, NoRoute> {
        let (books, ports): (_, Vec<&Port>) = (self.books, bundle.members.iter().filter_map(Link::host).collect());
        if !ports.is_empty() {
            let received = !matches!(bundle.members[0].ends[from], End::Host(_));
            return Ok((link_claims::on_host_link(&self.census, &ports, received, scope), None));
        }
        let way = self.map.way(books.topology, bundle, from)?;
        if let Some(crossing) = books.digested.crossing(books.topology, bundle, from, scope) {
            return Ok((crossing, Some(way)));
        }
        let mut crossing = link_claims::between(&self.census, &way, scope);
        crossing.dropped_by_senders.extend(dropped_within(books, &way.senders, bundle));
        crossing.dropped_by_receivers.extend(dropped_within(books, &way.receivers, bundle));
        Ok((crossing, Some(way)))
    }

    pub(crate) fn direction(&self, bundle: &Bundle, from: usize, options: &Options) -> (Direction, Crossing<'a>) {
        let (books, ends) = (self.books, [from, 1 - from].map(|end| &bundle.members[0].ends[end]));
        let measurement = Measurement::take(books, &bundle.members, from, self.asked);
        let (seen, span) = (measurement.as_ref(), measurement.as_ref().map_or(self.asked, Measurement::span));
        let scope = Scope { nameless: options.nameless && bundle.is_a_hosts(), ..self.scope(seen) };
        let ((crossing, way), no_route) = match self.claims(bundle, from, scope) {
            Ok(claims) => (claims, None),
            Err(reason) => (Claims::default(), Some(reason)),
        };
        let share = |window: Span, bytes: u64| {
            seen.map_or_else(|| share_within(span, window, bytes), |seen| seen.share(window, bytes))
        };
        let rows = Rows { crossing: &crossing, by: options.by, teams: &options.teams };
        let each = rows.each(span, share);
        // Between sites, having no agents at all is a fact about the books. On a host's link it is no information.
        let claimable = !crossing.reporting.is_empty() || (way.is_some() && seen.is_some() && crossing.late.is_empty());
        let sum = |named_only: bool| {
            claimable.then(|| total(each.iter().filter(|row| !named_only || row.owner.is_named()).map(|row| row.bytes)))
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
            framing_bytes: seen.map_or(0, |seen| seen.habits().framing.per_frame),
            unmeasured: self.unmeasured(seen),
            not_seen: not_seen(&crossing, share),
            ..Direction::default()
        };
        weigh(books, bundle, from, seen, &mut direction);
        let mut claims = if scope.nameless { Vec::new() } else { group(each, options.by, &options.teams) };
        let Some(seen) = seen else {
            direction.reason = why_unmeasured(books, bundle, from, self.asked);
            direction.claims = claims.into_iter().map(|(_, row)| row).collect();
            return (direction, crossing);
        };
        let judge = Judge { books, map: &self.map, bundle, from, seen, crossing: &crossing, way: way.as_ref() };
        let lost = judge.judge(no_route, options.working, &mut direction);
        let mut just_before = None;
        if !options.brief && direction.claimed_bytes.is_some() {
            just_before = self.look_back(&judge, rows, &mut claims, &mut direction);
        }
        direction.claims = claims.into_iter().map(|(_, row)| row).chain(lost).collect();
        baseline::mark(&mut direction, &options.days[from], just_before.as_ref(), options.by);
        (direction, crossing)
    }

    /// Sets the span against the minutes before it: finds suspects and the squeezed, and returns those minutes.
    fn look_back(
        &self,
        judge: &Judge,
        rows: Rows,
        claims: &mut [(Key, ClaimRow)],
        direction: &mut Direction,
    ) -> Option<Past> {
        let (books, window, Judge { bundle, from, crossing, .. }) = (self.books, self.books.timing.window, *judge);
        let span = judge.seen.span();
        // Before any agent reported, everything would look unclaimed and everyone new.
        let first_report = crossing.reported.spans().first().map(|span| span.start);
        let history = Span::new((span.start - HISTORY).max(first_report.unwrap_or_default()).min(span.start), span.end);
        let lost = direction.transit.is_some_and(|transit| transit.lost_bytes > 0);
        let whole_time =
            if lost { Measurement::received } else { Measurement::take }(books, &bundle.members, from, history)?;
        let history = Span::new(history.start.max(whole_time.span().start), history.end);
        let unclaimed = |grid: &Grid| {
            let mut series = grid.of_counter(&whole_time.context);
            crossing.counted().into_iter().for_each(|(window, bytes)| grid.subtract(&mut series, window, bytes));
            series
        };
        if let Some(way) = judge.way.filter(|_| direction.verdict == Verdict::Gap && direction.suggestion.is_none()) {
            // A counter that is refreshed seldom moves in steps of its own, which are no turns of the gap.
            let grid = Grid::over(
                history,
                window,
                (whole_time.habits().cache_age + whole_time.skew).min(history.duration() / 16),
                240,
            );
            let crossing_of =
                |link: &Link, from| Some(self.claims(&books.topology.bundle_of(link), from, self.scope(None)).ok()?.0);
            let gap_bytes = direction.unclaimed_bytes.unwrap_or(0).max(0).unsigned_abs();
            direction.suspects = Trace {
                books,
                bundle,
                way,
                grid: &grid,
                gap: &unclaimed(&grid),
                span,
                gap_bytes,
                crossing_of: &crossing_of,
            }
            .suspects();
            books.digested.qualify(direction);
        }
        let grid = Grid::over(history, window, window, 240);
        let mut calm = 0..grid.place(span.start);
        if let Some(capacity) = direction.capacity_bps.filter(|_| direction.condition == Condition::Full) {
            let full = [Load::of(&whole_time, Rate(capacity), window).full, direction.full.clone()].concat();
            let (owners, unclaimed) = (rows.series(&grid), &unclaimed(&grid));
            let crowding =
                Crowding { grid: &grid, full: &full, span, capacity: capacity as f64 / 8.0, owners, unclaimed };
            match crowding.steps() {
                Some(steps) => (direction.squeezed, calm) = (crowding.find(&steps, rows, claims), 0..steps.start - 1),
                None => {
                    direction.not_seen.push("who was squeezed: the link was already full when the record begins".into())
                }
            }
        }
        let (before, measured) = (grid.span(calm.clone()), mean(&grid.of_counter(&whole_time.context)[calm.clone()]));
        let then = (calm.len() >= 2 && !measured.is_nan()).then(|| rows.volumes(before))?;
        Some(Past::of(Rate(whole(measured * 8.0)), then.iter().map(|(_, row)| row), before.duration(), rows.by))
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
