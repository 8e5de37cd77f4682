//! Sums links' records into their usage, a day at a time.

use std::cmp::Reverse;
use std::time::Duration;

use foldhash::HashMap;
use jiff::tz::TimeZone;

use super::cost::{self, Money, Price};
use super::names::{Amounts, By, Name, add_claims};
use super::percentile::{self, Percentiles};
use super::rates::{Part, Rates};
use super::{LinkUsage, Load, Row, Totals, Usage};
use crate::answer::Direction;
use crate::attribute::grouping::Teams;
use crate::model::intervals::Intervals;
use crate::model::owner::Kind;
use crate::model::text::some_of;
use crate::model::time::{SLOT, Span};
use crate::model::traffic::{add, known_sum, signed, total};
use crate::query::figures::{Asked, Options};
use crate::query::reasons;
use crate::summary::record::Record;

#[derive(Clone, Copy)]
pub struct Question<'a> {
    pub span: Span,
    pub by: By,
    pub teams: &'a Teams,
    /// Whose calendar months the costs are of.
    pub zone: &'a TimeZone,
}

/// One link, as far as it has been read.
struct Link<'a> {
    asked: Asked<'a>,
    price: Price,
    /// Without its owners, which are in `amounts`.
    record: Option<Record>,
    amounts: Amounts,
    percentiles: Percentiles,
}

pub struct Sums<'a> {
    question: Question<'a>,
    links: Vec<Link<'a>>,
    percentiles: Percentiles,
}

fn whole_seconds(length: Duration) -> u64 {
    (length + Duration::from_millis(500)).as_secs()
}

impl Question<'_> {
    /// With all their rows, and as yet no costs.
    fn totals(&self, amounts: Amounts, measured: Option<u64>, unmeasured: &Intervals, p95: &mut Percentiles) -> Totals {
        let row = |(name, bytes): (Name, u64)| Row {
            team: name.team(self.by, self.teams),
            share: bytes as f64 / measured.unwrap_or(0).max(1) as f64,
            p95_bps: p95.of_row(&name).filter(|_| name.kind != Kind::Other && !name.kind.is_the_links()),
            cost: None,
            name,
            bytes,
        };
        let unlisted_bytes = amounts.get(&Name::others()).copied().unwrap_or(0);
        let mut rows: Vec<Row> = amounts.into_iter().map(row).collect();
        let rank = |row: &Row| (row.name.kind == Kind::Other, Reverse(row.bytes));
        rows.sort_unstable_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| a.name.cmp(&b.name)));
        let claimed = total(rows.iter().map(|row| row.bytes));
        let unmeasured_seconds = whole_seconds(unmeasured.within(self.span));
        Totals {
            measured_bytes: measured,
            unclaimed_bytes: measured.map(|bytes| signed(i128::from(bytes) - i128::from(claimed))),
            measured_seconds: whole_seconds(self.span.duration()) - unmeasured_seconds,
            unmeasured_seconds,
            p95_bps: p95.measured(),
            rows,
            unlisted_bytes,
            ..Totals::default()
        }
    }
}

impl Totals {
    fn charge(&mut self, cost: Money, unmeasured: Money) {
        let rows: Vec<u64> = self.rows.iter().map(|row| row.bytes).collect();
        let unclaimed = self.unclaimed_bytes.and_then(|bytes| bytes.try_into().ok()).unwrap_or(0);
        let parts = cost::divide(Money(cost.0.saturating_sub(unmeasured.0)), &rows, unclaimed);
        self.rows.iter_mut().zip(parts.rows).for_each(|(row, part)| row.cost = Some(part));
        self.cost = Some(cost);
        self.unclaimed_cost = Some(parts.unclaimed);
        self.unmeasured_cost = Some(unmeasured);
    }

    /// Each row pays the sum of what it does on each of `links`.
    fn charge_as(&mut self, links: &[LinkUsage]) {
        let of_all = |part: fn(&Totals) -> Option<Money>| Money::sum(links.iter().map(|link| part(&link.totals)));
        self.cost = of_all(|own| own.cost);
        self.unclaimed_cost = of_all(|own| own.unclaimed_cost);
        self.unmeasured_cost = of_all(|own| own.unmeasured_cost);
        let mut costs: HashMap<&Name, Option<Money>> = HashMap::default();
        for row in links.iter().flat_map(|link| &link.totals.rows) {
            let own = costs.entry(&row.name).or_default();
            *own = Money::sum([*own, row.cost]);
        }
        self.rows.iter_mut().for_each(|row| row.cost = costs.get(&row.name).copied().flatten());
    }

    /// Keeps so many rows, and sums the others into a last one.
    fn shorten(&mut self, most: usize) {
        let named = self.rows.iter().filter(|row| row.name.kind != Kind::Other).count();
        if named <= most {
            return;
        }
        let rest = self.rows.split_off(most);
        let bytes = total(rest.iter().map(|row| row.bytes));
        self.more_rows = named - most;
        self.rows.push(Row {
            name: Name::others(),
            bytes,
            share: bytes as f64 / self.measured_bytes.unwrap_or(0).max(1) as f64,
            cost: Money::sum(rest.iter().map(|row| row.cost)),
            ..Row::default()
        });
    }
}

impl Usage {
    /// Its lists must be whole.
    pub fn shorten(&mut self, rows: usize) {
        self.totals.shorten(rows);
        self.links.iter_mut().for_each(|link| link.totals.shorten(rows));
    }
}

impl Link<'_> {
    fn add(&mut self, mut record: Record, question: &Question) {
        // Claims of a time that was not measured cannot be set against the counter.
        for way in record.ways.iter().filter(|way| way.is_measured()) {
            add_claims(&mut self.amounts, way, question.by, question.teams);
        }
        record.drop_owners();
        match &mut self.record {
            Some(whole) => whole.merge(record),
            None => self.record = Some(record),
        }
    }

    fn finish(mut self, question: &Question) -> LinkUsage {
        let span = question.span;
        let record = self.record.unwrap_or_default();
        let directions = [0, 1].map(|from| self.asked.totals(&record, from, span, &Options::default()));
        for row in directions.iter().flat_map(|way| &way.claims) {
            add(self.amounts.entry(Name::of(row, question.by)).or_default(), row.bytes);
        }
        let holes = directions.iter().flat_map(|way| &way.unmeasured);
        let unmeasured: Intervals = holes.filter_map(|hole| hole.overlap(span)).collect();
        let measured = known_sum(directions[0].measured_bytes, directions[1].measured_bytes);
        let mut totals = question.totals(self.amounts, measured, &unmeasured, &mut self.percentiles);
        if self.price.latest().is_some() {
            totals.charge(self.price.of(&[span], question.zone), self.price.of(unmeasured.spans(), question.zone));
        }
        let has_gap = totals.unclaimed_bytes.zip(measured).is_some_and(|(own, all)| own > signed((all / 100).into()));
        let absent = (has_gap && !record.late.is_empty())
            .then(|| format!("Some reports of {} are missing, so their users may have more.", some_of(&record.late)));
        let unknown_askers = reasons::unknown_askers(&record.ways.each_ref()).map(|words| words + ".");
        let load = |(direction, way): (Direction, _)| Load {
            way: direction.way(),
            from: direction.from,
            to: direction.to,
            verdict: direction.verdict,
            reason: direction.reason,
            capacity_bps: direction.capacity_bps,
            measured_bytes: direction.measured_bytes,
            p95_bps: percentile::of_way(way),
        };
        LinkUsage {
            link: self.asked.bundle.name.clone(),
            circuits: self.asked.bundle.members.iter().filter_map(|link| link.circuit.clone()).collect(),
            monthly_cost: self.price.latest(),
            doubts: unknown_askers.into_iter().chain(absent).collect(),
            totals,
            directions: directions.into_iter().zip(&record.ways).map(load).collect(),
            unmeasured: unmeasured.spans().into(),
        }
    }
}

impl<'a> Sums<'a> {
    pub fn new(question: Question<'a>, links: impl IntoIterator<Item = (Asked<'a>, Price)>) -> Self {
        let steps = question.span.steps(SLOT).count();
        let link = |(asked, price)| Link {
            asked,
            price,
            record: None,
            amounts: Amounts::default(),
            percentiles: Percentiles::new(steps),
        };
        Self { question, links: links.into_iter().map(link).collect(), percentiles: Percentiles::new(steps) }
    }

    /// Each link's records of `day`, which is the next part of the span and ends on a five-minute step or with the span.
    pub fn add(&mut self, day: Span, parts: Vec<Vec<Part>>) {
        let mut all = Vec::new();
        for (link, parts) in self.links.iter_mut().zip(parts) {
            let rates = Rates::of(day, &parts, self.question.by, self.question.teams);
            link.percentiles.add(&rates);
            all.push(rates);
            parts.into_iter().for_each(|part| link.add(part.record, &self.question));
        }
        if let Some(sum) = Rates::sum(all).filter(|_| self.links.len() > 1) {
            self.percentiles.add(&sum);
        }
    }

    /// How many all the links have so far.
    pub fn rows(&self) -> usize {
        self.links.iter().map(|link| link.amounts.len()).sum()
    }

    /// With at most `rows` in each list, and a last one for the rest.
    pub fn finish(mut self, rows: usize) -> Usage {
        let question = self.question;
        let links: Vec<LinkUsage> = self.links.into_iter().map(|link| link.finish(&question)).collect();
        let totals = if let [only] = &links[..] {
            only.totals.clone()
        } else {
            let mut amounts = Amounts::default();
            for row in links.iter().flat_map(|link| &link.totals.rows) {
                add(amounts.entry(row.name.clone()).or_default(), row.bytes);
            }
            let measured = links.iter().map(|link| link.totals.measured_bytes).fold(None, known_sum);
            let holes = links.iter().flat_map(|link| link.unmeasured.iter().copied());
            let unmeasured: Intervals = holes.chain(links.is_empty().then_some(question.span)).collect();
            let mut totals = question.totals(amounts, measured, &unmeasured, &mut self.percentiles);
            totals.charge_as(&links);
            totals
        };
        let Span { start, end } = question.span;
        let mut usage = Usage { start, end, by: question.by, totals, links, ..Usage::default() };
        usage.shorten(rows);
        usage
    }
}
