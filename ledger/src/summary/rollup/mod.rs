//! The books of links between sites, five minutes at a time. They outlive the samples, and answer for long spans.
//!
//! A slot's ends both move *back* to a reading, so neighbouring slots share one and their bytes add up exactly.

pub mod tally;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::answer::Grouping;
use crate::answer::{ClaimRow, Condition, Direction, Explanation, Transit, Verdict};
use crate::attribute::grouping::{Teams, group};
use crate::attribute::initiator::shorten;
use crate::model::intervals::Intervals;
use crate::model::owner::Owner;
use crate::model::text;
use crate::model::time::{Span, Time};
use crate::model::traffic::{Rate, total};
use crate::query::explain::{Explainer, Options};
use crate::query::owner_usage::presence::{Gathering, Presence};
use crate::samples::books::Books;
use crate::topology::LinkKind;
use crate::topology::{Bundle, Topology};
use tally::Tally;

pub const SLOT: Duration = Duration::from_mins(5);
/// A longer span of a link between sites is answered from rollups.
pub const LONG: Duration = Duration::from_hours(3);
/// The owners that are kept of a slot or an hour. The rest are one row.
const OWNERS: usize = 50;

/// The end of the slot that holds the time just before `at`.
pub fn ceil(at: Time) -> Time {
    (at - Duration::from_nanos(1)).floor(SLOT) + SLOT
}

/// One direction's figures in one slot. These are stored as JSON: add fields with defaults, and rename none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Beat {
    pub slot: Time,
    pub span: Span,
    pub seconds: f64,
    pub measured: u64,
    pub frames: Option<u64>,
    pub claimed: Option<u64>,
    pub named: u64,
    pub uncertainty: u64,
    /// The most that drops and late or unplaced claims can account for.
    excused: u64,
    pub dropped: Option<u64>,
    lost: Option<u64>,
    pub capacity: Option<u64>,
    utilisation: Option<f64>,
    peak: Option<f64>,
    pub full: Vec<Span>,
    pub verdict: Verdict,
    pub condition: Condition,
    provisional: bool,
}

impl Beat {
    pub fn rate(&self) -> Rate {
        Rate::of(self.measured, Duration::try_from_secs_f64(self.seconds).unwrap_or_default())
    }
}

/// One direction. A slot in which nothing was measured has no beat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Way {
    pub beats: Vec<Beat>,
    pub owners: Vec<ClaimRow>,
}

/// The first way is from the site whose name sorts first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rollup {
    pub ways: [Way; 2],
}

/// What a bundle's rollups are kept under, which outlasts a change of its members, and whether its first end's site
/// sorts last. `None` unless it is between sites.
pub fn key(topology: &Topology, bundle: &Bundle) -> Option<(String, bool)> {
    let (first, [a, b]) = (&bundle.members[0], topology.sites_of(&bundle.members[0])?);
    Some((format!("{} {} {}", a.min(b), a.max(b), first.bundle.as_deref().unwrap_or_default()), a > b))
}

fn way(slot: Time, direction: Direction, provisional: bool) -> Way {
    let Some(measured) = direction.measured_bytes else { return Way::default() };
    let working = direction.working.unwrap_or_default();
    let beat = Beat {
        slot,
        span: Span::new(direction.start, direction.end),
        seconds: direction.seconds,
        measured,
        frames: direction.measured_frames,
        claimed: direction.claimed_bytes,
        named: direction.named_bytes.unwrap_or(0),
        uncertainty: direction.uncertainty_bytes.unwrap_or(measured),
        excused: total([working.dropped_after_bytes, working.dropped_before_bytes, working.doubtful_bytes]),
        dropped: direction.dropped_frames,
        lost: direction.transit.map(|transit| transit.lost_bytes),
        capacity: direction.capacity_bps,
        utilisation: direction.utilisation,
        peak: direction.peak_utilisation,
        full: direction.full,
        verdict: direction.verdict,
        condition: direction.condition,
        provisional,
    };
    Way { beats: vec![beat], owners: if direction.claimed_bytes.is_some() { direction.claims } else { Vec::new() } }
}

/// All that is kept of a slot.
#[derive(Debug, Default)]
pub struct Closed {
    pub links: Vec<(String, Rollup)>,
    pub tally: Tally,
    pub owners: Vec<Presence>,
    /// Some agent's reports may still come in time.
    pub is_awaiting: bool,
}

/// A slot that is being summed up, from all its samples at once or a lot at a time.
pub struct Closing {
    span: Span,
    links: Vec<(String, Rollup)>,
    tally: Tally,
    owners: Gathering,
}

impl Closing {
    pub fn of(slot: Time) -> Self {
        Self {
            span: Span::new(slot, slot + SLOT),
            links: Vec::new(),
            tally: Tally::default(),
            owners: Gathering::default(),
        }
    }

    /// Notes where the owners that are `wanted`, each with its host, were during this part of the slot.
    pub fn gather(&mut self, books: &Books, part: Span, wanted: impl Fn(&str, &Owner) -> bool) {
        part.overlap(self.span).into_iter().for_each(|part| self.owners.take(books, part, &wanted));
    }

    /// The books must be [`Books::tiled`].
    pub fn judge(&mut self, books: &Books, bundles: &[Bundle]) {
        let (explainer, slot) = (Explainer::new(books, self.span), self.span.start);
        for bundle in bundles {
            let key = key(books.topology, bundle);
            let (by, working) = (Some(Grouping::Job), key.is_some());
            let options = Options { rows: OWNERS, by, brief: true, working, nameless: true, ..Options::default() };
            let answer = explainer.explain(bundle, &options);
            self.tally.add_link(&answer);
            if let Some((key, is_turned)) = key {
                let mut ways = answer.directions.into_iter().map(|direction| way(slot, direction, answer.provisional));
                let mut ways = [(); 2].map(|()| ways.next().unwrap_or_default());
                ways.rotate_left(is_turned.into());
                self.links.push((key, Rollup { ways }));
            }
        }
    }

    /// `books` must show when each of the fleet's sources reported.
    pub fn finish(mut self, books: &Books) -> Closed {
        let is_awaiting = self.tally.add_sources(books, self.span);
        Closed { links: self.links, tally: self.tally, owners: self.owners.finish(books), is_awaiting }
    }
}

pub fn close(books: &Books, slot: Time) -> Closed {
    let mut closing = Closing::of(slot);
    closing.judge(books, &books.topology.watched().collect::<Vec<_>>());
    closing.gather(books, closing.span, |_, _| true);
    closing.finish(books)
}

fn regroup(mut rows: Vec<ClaimRow>, by: Grouping, teams: &Teams) -> Vec<ClaimRow> {
    rows.sort_by_key(|row| std::cmp::Reverse(row.bytes));
    group(rows, Some(by), teams).into_iter().map(|(_, row)| row).collect()
}

impl Rollup {
    /// `parts` are in order of time.
    pub fn join(parts: impl IntoIterator<Item = Self>) -> Self {
        let mut whole = Self::default();
        for part in parts {
            for (all, more) in whole.ways.iter_mut().zip(part.ways) {
                all.beats.extend(more.beats);
                all.owners.extend(more.owners);
            }
        }
        whole
    }

    /// As it is kept of an hour.
    pub fn condensed(mut self) -> Self {
        for way in &mut self.ways {
            way.owners = shorten(regroup(std::mem::take(&mut way.owners), Grouping::Job, &Teams::new()), OWNERS);
        }
        self
    }

    /// In the order of the bundle's own ends.
    pub fn ways_of(&self, topology: &Topology, bundle: &Bundle) -> [&Way; 2] {
        let is_turned = usize::from(key(topology, bundle).is_some_and(|(_, is_turned)| is_turned));
        [&self.ways[is_turned], &self.ways[1 - is_turned]]
    }

    /// The answer for `span`, of which this is the rollup.
    pub fn explain(&self, topology: &Topology, bundle: &Bundle, span: Span, options: &Options) -> Explanation {
        let ways = self.ways_of(topology, bundle);
        let directions = [0, 1].map(|from| {
            let ends = [from, 1 - from].map(|end| &bundle.members[0].ends[end]);
            let [from_site, to_site] = ends.map(|end| topology.site_of_end(end).map(String::from));
            Direction {
                from: ends[0].to_string(),
                to: ends[1].to_string(),
                from_site,
                to_site,
                ..ways[from].direction(span, options)
            }
        });
        let Span { start, end } =
            Span::new(directions[0].start, directions[0].end).hull(Span::new(directions[1].start, directions[1].end));
        Explanation {
            link: bundle.name.clone(),
            kind: LinkKind::Wan,
            start,
            end,
            provisional: ways.iter().any(|way| way.beats.last().is_some_and(|beat| beat.provisional)),
            directions: directions.into(),
            circuits: bundle.members.iter().filter_map(|link| link.circuit.clone()).collect(),
            by: options.by,
            from_rollups: true,
            ..Explanation::default()
        }
    }
}

impl Way {
    fn time_with(&self, test: impl Fn(&Beat) -> bool) -> Duration {
        self.beats.iter().filter(|beat| test(beat)).map(|beat| beat.span.duration()).sum()
    }

    /// Each slot's verdict stands, and a difference that is too small for any one of them can show in their sum.
    fn verdict(&self, unclaimed: i64, doubt: u64) -> (Verdict, String) {
        let allowed = |beat: &Beat| Rate(beat.capacity.unwrap_or(beat.rate().0) / 200).bytes_in(beat.span.duration());
        let beyond = unclaimed.unsigned_abs().saturating_sub(doubt);
        let shows = beyond > total(self.beats.iter().map(allowed));
        let time = |verdict| {
            Some(self.time_with(|beat| beat.verdict == verdict)).filter(|time| !time.is_zero()).map(text::duration)
        };
        match [Verdict::Gap, Verdict::Overclaimed, Verdict::Unknown].map(time) {
            [Some(time), ..] => (Verdict::Gap, format!("there is a gap in {time} of it")),
            _ if shows && unclaimed > 0 => (Verdict::Gap, format!("no agent claims at least {}", text::volume(beyond))),
            [_, Some(time), _] => {
                (Verdict::Overclaimed, format!("agents claim more than the port counted in {time} of it"))
            }
            _ if shows => (
                Verdict::Overclaimed,
                format!("agents claim at least {} more than the port counted", text::volume(beyond)),
            ),
            [.., Some(time)] => (Verdict::Unknown, format!("{time} of it could not be judged, and the rest balances")),
            _ => (Verdict::Balanced, "claims match the counter, within what timing and drops explain".into()),
        }
    }

    fn direction(&self, asked: Span, options: &Options) -> Direction {
        let covered: Intervals = self.beats.iter().map(|beat| beat.span).collect();
        let Some(Span { start, end }) = covered.spans().iter().copied().reduce(Span::hull) else {
            let reason = "nothing was measured".into();
            return Direction {
                start: asked.start,
                end: asked.end,
                seconds: asked.seconds(),
                reason,
                unmeasured: vec![asked],
                ..Direction::default()
            };
        };
        let known = |part: fn(&Beat) -> Option<u64>| self.beats.iter().filter_map(part).reduce(u64::saturating_add);
        let (measured, claimed) = (total(self.beats.iter().map(|beat| beat.measured)), known(|beat| beat.claimed));
        let (unclaimed, seconds) = (
            claimed.and_then(|claimed| measured.checked_signed_diff(claimed)),
            self.beats.iter().map(|beat| beat.seconds).sum(),
        );
        // Timing errors cancel where slots meet. Only those at the ends of a run remain, and cannot pass those slots' bytes.
        let is_outer = |beat: &&Beat| {
            covered.spans().iter().any(|run| run.start == beat.span.start || run.end == beat.span.end)
                || beat.seconds + 1.0 < beat.span.seconds()
        };
        let edges = total(self.beats.iter().filter(is_outer).map(|beat| beat.measured.max(beat.claimed.unwrap_or(0))));
        let excused = total(
            self.beats.iter().map(|beat| if beat.verdict == Verdict::Unknown { beat.measured } else { beat.excused }),
        );
        let doubt = edges.saturating_add(excused);
        let (verdict, reason) = self.verdict(unclaimed.unwrap_or(0), doubt);
        let worst = [Condition::Down, Condition::Full, Condition::Degraded, Condition::Lossy];
        let loads = self.beats.iter().map(|beat| Some(beat.utilisation? * beat.seconds)).sum::<Option<f64>>();
        let mut unmeasured = asked.without(covered.spans().iter().copied());
        unmeasured.retain(|hole| hole.duration() >= SLOT / 2);
        Direction {
            start,
            end,
            seconds,
            verdict,
            reason,
            condition: worst
                .into_iter()
                .find(|&worst| self.beats.iter().any(|beat| beat.condition == worst))
                .unwrap_or(Condition::Ok),
            measured_bytes: Some(measured),
            measured_frames: self.beats.iter().map(|beat| beat.frames).collect::<Option<Vec<_>>>().map(total),
            claimed_bytes: claimed,
            named_bytes: claimed.and(known(|beat| Some(beat.named))),
            unclaimed_bytes: unclaimed,
            uncertainty_bytes: claimed.and(known(|beat| Some(beat.uncertainty))).map(|sum| sum.min(doubt)),
            capacity_bps: self.beats.iter().rev().find_map(|beat| beat.capacity),
            utilisation: loads.map(|sum| sum / seconds),
            peak_utilisation: self.beats.iter().filter_map(|beat| beat.peak).reduce(f64::max),
            full: self.beats.iter().flat_map(|beat| &beat.full).copied().collect::<Intervals>().spans().into(),
            dropped_frames: known(|beat| beat.dropped),
            transit: known(|beat| beat.lost).map(|lost_bytes| Transit { lost_bytes, ..Transit::default() }),
            unmeasured,
            claims: shorten(
                regroup(self.owners.clone(), options.by.unwrap_or(Grouping::Job), &options.teams),
                options.rows,
            ),
            not_seen: vec![
                "suspects and the squeezed, which need a span of at most 3 h that still has its samples".into(),
            ],
            ..Direction::default()
        }
    }
}
