//! Puts a link's measurement, claims, balance and condition together.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::balance::{Balance, Evidence, Proof};
use crate::books::Books;
use crate::charge::{charge, shorten};
use crate::condition::{Load, condition};
use crate::crossing::{Census, Crossing, Scope};
use crate::envelope::Envelope;
use crate::explanation::{Direction, Explanation, LinkKind, Verdict};
use crate::measure::{Measurement, Meter, reach, share_by_time};
use crate::ports::{Field, Habits};
use crate::routes::{self, NoRoute};
use crate::text;
use crate::time::{Span, Time};
use crate::topology::{End, Link};
use crate::traffic::{Framing, Rate, clamp, total};

/// The span that a point in time stands for when there is no incident around it.
pub const AROUND: Duration = Duration::from_secs(300);
/// Tolerated when the capacity is unknown, for the chatter of the switches themselves.
const CHATTER: Rate = Rate(50_000);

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

/// The time within `search` during which `link` was full, either way, at or just before `at`.
pub fn incident_around(books: &Books, link: &Link, at: Time, search: Span) -> Option<Span> {
    let window = books.timing.window;
    let mut full: Vec<Span> = Vec::new();
    for measurement in (0..2).filter_map(|from| Measurement::take(books, link, from, search)) {
        if let Some(capacity) = link.capacity.or(measurement.meter.speed) {
            full.extend(Load::of(&measurement, capacity, window).full);
        }
    }
    full.sort();
    let mut incidents: Vec<Span> = Vec::new();
    for span in full {
        match incidents.last_mut() {
            Some(last) if span.start <= last.end + 3 * window => *last = last.hull(span),
            _ => incidents.push(span),
        }
    }
    let lasting = incidents.into_iter().filter(|span| span.duration() >= 3 * window);
    let near = lasting.filter(|span| span.widen(reach(books) + 4 * window).contains(at));
    // One window more each way takes in the start and the end of the traffic that filled it.
    near.max_by_key(|span| span.duration()).map(|span| span.widen(window))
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
            return Ok(self.census.on_host_link(port, link.ends[from].port() != Some(port), scope));
        }
        let sides = routes::sides(self.books.topology, link)?;
        Ok(self.census.between(&sides[from], &sides[1 - from], scope))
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
            direction.reason = self.why_unmeasured(link);
            return (direction, crossing);
        };
        self.weigh(&mut direction, measurement, ends);
        match (no_route, direction.claimed_bytes) {
            (Some(reason), _) => direction.reason = reason.to_string(),
            (None, None) if crossing.absent.is_empty() => direction.reason = no_agent(link),
            (None, None) => direction.reason = late(&crossing),
            (None, Some(claimed)) => {
                let evidence = self.evidence(link, from, measurement, &crossing, direction.capacity_bps);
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

    fn why_unmeasured(&self, link: &Link) -> String {
        let timing = self.books.timing;
        if self.asked.start >= timing.horizon(self.books.now) - timing.clock_error - timing.window {
            return "the samples for this time are not in yet".into();
        }
        let misnamed = link.ends.iter().find_map(|end| {
            let End::Switch(port) = end else { return None };
            let known: Vec<String> = self.books.ports(&port.device).map(|(name, _)| name.into()).collect();
            (!known.is_empty() && !known.contains(&port.name)).then(|| {
                let near = text::near_matches(&port.name, known);
                let hint = if near.is_empty() { String::new() } else { format!("; it has {}", text::some_of(near)) };
                format!("{} reports no port named {}{hint}", port.device, port.name)
            })
        });
        misnamed.unwrap_or_else(|| match &link.ends {
            [End::Switch(_), End::Switch(_)] => "neither switch reported".into(),
            ends => {
                let devices: Vec<&str> = ends.iter().filter_map(End::port).map(|port| port.device.as_str()).collect();
                format!("no counters from {}", devices.join(" or "))
            }
        })
    }

    /// The most bytes that the switches in `sites` can have dropped, other than at `link`.
    fn dropped_within(&self, sites: &BTreeSet<&str>, link: &Link) -> Vec<(Span, u64)> {
        let mut dropped = Vec::new();
        for (name, switch) in self.books.topology.switches.iter().filter(|(_, s)| sites.contains(s.site.as_str())) {
            let on_link =
                |port: &str| link.ends.iter().filter_map(End::port).any(|p| p.device == *name && p.name == port);
            for (_, samples) in self.books.ports(name).filter(|(port, _)| !on_link(port)) {
                dropped
                    .extend(Meter::new(&End::Unknown, switch.habits, samples.to_vec()).dropped(&[Field::OutDiscards]));
            }
        }
        dropped
    }

    fn evidence(
        &self,
        link: &Link,
        from: usize,
        seen: &Measurement,
        crossing: &Crossing,
        capacity: Option<u64>,
    ) -> Evidence {
        let [sender, receiver] = [from, 1 - from].map(|end| Meter::at(self.books, &link.ends[end]));
        let mut after = receiver.dropped(&[Field::InDiscards, Field::InErrors]);
        let mut before = sender.dropped(&[Field::OutDiscards, Field::OutErrors]);
        if !seen.sending {
            before.extend(receiver.dropped(&[Field::InErrors]));
        }
        if let Ok(sides) = routes::sides(self.books.topology, link) {
            before.extend(self.dropped_within(&sides[from], link));
            after.extend(self.dropped_within(&sides[1 - from], link));
        }
        // A drop after the link hides bytes only from a receiver's agent, and one before it only misleads a sender's.
        let counted = crossing.entries.iter().filter(|(entry, ..)| entry.part != crate::crossing::Part::Bid);
        let by_end = |received: bool| counted.clone().any(|(entry, ..)| entry.received == received);
        let mean = Rate::of(seen.bytes(), seen.duration());
        Evidence {
            claims: Envelope::new(crossing.counted(), Some(seen.meter.ceiling())),
            dropped_after: Envelope::new(after.into_iter().filter(|_| by_end(true)), None),
            dropped_before: Envelope::new(before.into_iter().filter(|_| by_end(false)), None),
            doubtful: Envelope::new(crossing.late.iter().chain(&crossing.unplaced).copied(), None),
            cache_age: seen.meter.habits.cache_age,
            clock_error: self.books.timing.clock_error + crossing.lag,
            tolerance: capacity.map_or(mean.scaled(1, 200).max(CHATTER), |capacity| Rate(capacity / 200)),
        }
    }
}

fn no_agent(link: &Link) -> String {
    link.host().map_or_else(|| "no agent reported".into(), |port| format!("no agent reported for {port}"))
}

fn late(crossing: &Crossing) -> String {
    format!("reports are missing from {}", text::some_of(crossing.absent.keys()))
}

fn verdict(balance: &Balance, crossing: &Crossing, link: &Link) -> (Verdict, String) {
    let size = |proof: Proof| format!("{} in {}", text::volume(proof.bytes), text::duration(proof.span.duration()));
    let gap = balance.gap.filter(|_| balance.overclaim.is_none() || balance.highest >= 0);
    let overclaim = balance.overclaim.filter(|_| balance.gap.is_none() || balance.lowest <= 0);
    match (gap, balance.certain_gap, overclaim) {
        (Some(_), _, Some(_)) => {
            let reason =
                "claims run ahead of the counter and then behind it; check the switch's profile and the clocks";
            (Verdict::Unknown, reason.into())
        }
        (Some(_), Some(proof), None) => (Verdict::Gap, format!("no agent claims at least {}", size(proof))),
        (Some(proof), None, None) => {
            let cause = match link.host() {
                _ if !crossing.late.is_empty() && !crossing.absent.is_empty() => late(crossing),
                None if !crossing.unplaced.is_empty() => {
                    "agents moved enough bytes whose peers they did not see".into()
                }
                _ => "the last reports are not in yet".into(),
            };
            (Verdict::Unknown, format!("at least {} is unclaimed, but {cause}", size(proof)))
        }
        (None, _, Some(proof)) => {
            (Verdict::Overclaimed, format!("agents claim at least {} more than the port counted", size(proof)))
        }
        (None, _, None) => (Verdict::Balanced, "claims match the counter, within what timing and drops explain".into()),
    }
}

fn not_seen(crossing: &Crossing, share: impl Fn(Span, u64) -> u64) -> Vec<String> {
    let amounts = [
        (&crossing.unplaced, "that agents counted without both ends known"),
        (&crossing.outside, "exchanged with addresses in no site"),
        (&crossing.bypassed, "that bypassed hosts' kernels"),
    ];
    let mut notes = Vec::new();
    for (amounts, what) in amounts {
        let bytes = total(amounts.iter().map(|&(window, bytes)| share(window, bytes)));
        if bytes > 0 {
            notes.push(format!("whether {} {what} crossed this link", text::volume(bytes)));
        }
    }
    let hooks = crossing.blind.iter();
    notes.extend(hooks.map(|(hook, hosts)| format!("the {hook} hook was not active on {}", text::some_of(hosts))));
    notes
}
