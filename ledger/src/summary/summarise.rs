//! The one function from a link's samples to its record, for any span.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use super::link_samples::{Carries, LinkSamples};
use super::owners::Owners;
use super::record::{Allowances, Claimed, Full, MemberRecord, Noted, Record, Rise, Slot, Unmeasured, Unplaced, Way};
use crate::answer::{ClaimRow, Grouping};
use crate::attribute::grouping::Teams;
use crate::attribute::notes::Note;
use crate::attribute::rows::Rows;
use crate::balance::bounds::{Balance, Evidence};
use crate::balance::evidence;
use crate::balance::host_link::driver_bytes;
use crate::balance::transit_loss::BothEnds;
use crate::flows::recorder::Recorder;
use crate::measure::link::{Measurement, Measuring, share};
use crate::measure::utilisation::{Direction, Usage};
use crate::model::intervals::Intervals;
use crate::model::owner::NFS;
use crate::model::time::{SLOT, Span, share_within};
use crate::model::traffic::{Traffic, add, signed, total};
use crate::topology::End;

/// One direction, with all that does not depend on the span.
struct Prepared<'a> {
    samples: &'a LinkSamples<'a>,
    from: usize,
    measuring: Measuring<'a>,
    /// For each of its counters.
    evidence: [OnceCell<Evidence>; 2],
    /// The receiving switches alone.
    far: Option<(Measuring<'a>, Evidence)>,
    /// Each member of a bundle by itself.
    members: Vec<Measuring<'a>>,
    transit: Vec<Option<BothEnds<'a>>>,
    flows: Recorder<'a>,
}

impl<'a> Prepared<'a> {
    fn of(samples: &'a LinkSamples<'a>, from: usize) -> Self {
        let LinkSamples { timing, horizon, ref members, .. } = *samples;
        let transit: Vec<_> = members.iter().map(|member| BothEnds::of(member, from, timing, horizon)).collect();
        let has_claims = matches!(samples.ways[from].carries, Carries::Sites { .. } | Carries::Group { .. });
        let far = (has_claims && transit.iter().all(Option::is_some)).then(|| {
            let far = Measuring::at_one_end(members, from, false, timing, horizon);
            let evidence = Self::claims(samples, from).against(&far.counters[0]);
            (far, evidence)
        });
        let each = members.chunks(1).filter(|_| members.len() > 1).map(|one| Measuring::of(one, from, timing, horizon));
        let measuring = Measuring::of(members, from, timing, horizon);
        let flows = Recorder::of(&samples.ways[from].sampling, members, from, timing, horizon);
        Self { samples, from, measuring, evidence: Default::default(), far, members: each.collect(), transit, flows }
    }

    fn claims(samples: &'a LinkSamples<'a>, from: usize) -> evidence::Claimed<'a> {
        let way = &samples.ways[from];
        let clock_error = samples.timing.clock_error;
        evidence::Claimed {
            members: &samples.members,
            from,
            crossing: &way.crossing,
            framing: way.framing,
            clock_error,
            horizon: samples.horizon,
            are_uplinks: matches!(way.carries, Carries::Group { .. }),
        }
    }

    fn direction(&self, span: Span) -> Direction<'a> {
        let window = self.samples.timing.window;
        Direction { members: &self.samples.members, from: self.from, span, window, reach: self.measuring.reach }
    }

    fn member(&self, place: usize, span: Span, of_bundle: &[Measurement]) -> MemberRecord {
        let members = &self.samples.members[place..=place];
        let rise = |part: &Measurement| {
            let [first, last] = part.readings_of(&part.counter.parts[place]);
            last.raw.saturating_sub(first.raw)
        };
        MemberRecord {
            link: members[0].link.name.clone(),
            ends: [self.from, 1 - self.from].map(|end| members[0].link.ends[end].to_string()),
            usage: Usage::of(&Direction { members, ..self.direction(span) }, &self.members[place].over(span), &[]),
            bytes: (!of_bundle.is_empty()).then(|| total(of_bundle.iter().map(rise))),
            transit: self.transit[place].as_ref().and_then(|ends| ends.over(span)),
        }
    }

    fn why_unmeasured(&self, span: Span, members: &[MemberRecord]) -> Unmeasured {
        let timing = self.samples.timing;
        let silent: Vec<_> = members.iter().filter(|member| member.usage.measured.is_empty()).collect();
        if span.start >= self.samples.horizon - timing.clock_error - timing.window {
            Unmeasured::NotInYet
        } else if self.measuring.reaches(span) {
            Unmeasured::TooShort
        } else if silent.len() == members.len() {
            self.samples.misnamed.clone().map_or(Unmeasured::NoSamples, Unmeasured::Misnamed)
        } else {
            let member =
                |member: &&MemberRecord| Unmeasured::Member(member.link.clone(), self.samples.misnamed.clone());
            silent.first().map_or(Unmeasured::MembersApart, member)
        }
    }

    fn owners(&self, rows: Vec<ClaimRow>, span: Span, share: impl Fn(Span, u64) -> u64) -> Owners {
        let crossing = &self.samples.ways[self.from].crossing;
        Owners::from(rows)
            .with_ports(Rows { crossing, by: Some(Grouping::Port), teams: &Teams::new() }.each(span, share))
    }

    /// `share` says how much of a window's bytes fall within `span`.
    fn claimed(&self, span: Span, share: impl Fn(Span, u64) -> u64 + Copy) -> Claimed {
        let crossing = &self.samples.ways[self.from].crossing;
        let sum = |amounts: &[(Span, u64)]| total(amounts.iter().map(|&(window, bytes)| share(window, bytes)));
        let rows = Rows { crossing, by: None, teams: &Teams::new() }.each(span, share);
        let unrouted = crossing.unrouted.iter().map(|(&(from, to), amounts)| ((from.into(), to.into()), sum(amounts)));
        let mut claimed = Claimed {
            reported: crossing.reported.clipped(span).into_iter().collect(),
            bytes: total(rows.iter().map(|row| row.bytes)),
            named: total(
                rows.iter()
                    .filter(|row| row.owner.is_named())
                    .map(|row| row.bytes.saturating_sub(row.for_unknown_bytes)),
            ),
            by_senders: sum(&crossing.by_senders),
            unplaced: Unplaced {
                unknown_peer: sum(&crossing.unplaced),
                unrouted: unrouted.filter(|(_, bytes)| *bytes > 0).collect(),
                outside: sum(&crossing.outside),
                bypassed: sum(&crossing.bypassed),
            },
            ..Claimed::default()
        };
        claimed.is_known = !claimed.reported.is_empty();
        for (&window, raw) in crossing.raw.iter().filter(|(window, _)| window.overlap(span).is_some()) {
            let [bytes, frames, padding] = [raw.bytes, raw.frames, raw.padding].map(|amount| share(window, amount));
            claimed.raw += Traffic { bytes, frames, padding };
        }
        for row in &rows {
            let is_traced = row.owner.through.as_deref() == Some(NFS);
            if let Some(host) = row.host.as_ref().filter(|_| is_traced || row.owner.is_kernel_nfs()) {
                add(&mut claimed.nfs.entry(host.clone()).or_default()[usize::from(is_traced)], row.bytes);
            }
        }
        Claimed { owners: self.owners(rows, span, share), ..claimed }
    }

    fn notes(&self, span: Span) -> BTreeMap<Note, Noted> {
        let mut notes = BTreeMap::new();
        for (note, amounts) in &self.samples.ways[self.from].crossing.notes {
            let own = || {
                amounts
                    .iter()
                    .filter_map(|&(window, bytes)| Some((window.overlap(span)?, share_within(span, window, bytes))))
            };
            let is_timed =
                matches!(note, Note::Detour(_) | Note::RouteChange | Note::LostAfter(_) | Note::LostBefore(_));
            let during = own().filter(|_| is_timed).map(|(during, _)| during).collect();
            let noted = Noted { bytes: total(own().map(|(_, bytes)| bytes)), during };
            notes.extend(own().next().map(|_| (note.clone(), noted)));
        }
        notes.retain(|note, noted| noted.bytes > 0 || matches!(note, Note::Stranger(_)));
        notes
    }

    fn full(&self, way: &Way, span: Span) -> Full {
        let usages = way.members.iter().map(|member| &member.usage).chain([&way.usage]);
        let full: Intervals = usages.flat_map(|usage| usage.full.clipped(span)).collect();
        let parts: Vec<Measurement> = full.spans().iter().flat_map(|&span| self.measuring.exactly(span)).collect();
        let Some(span) = full.hull() else { return Full::default() };
        let rows = Rows { crossing: &self.samples.ways[self.from].crossing, by: None, teams: &Teams::new() };
        let share = |window, bytes| share(&parts, window, bytes);
        Full {
            time: parts.iter().map(|part| part.span.duration()).sum(),
            bytes: total(parts.iter().map(Measurement::bytes)),
            owners: self.owners(rows.each(span, share), span, share),
        }
    }

    fn add_part(&self, way: &mut Way, part: &Measurement) {
        for member in &part.counter.parts {
            let [first, last] = part.readings_of(member);
            let port = member.meter.end.to_string();
            let span = Span::new(first.at, last.at);
            way.add_rise(Rise { port, sending: member.sending, span, shown: [first.raw, last.raw] });
            way.at_a_host |= !matches!(member.meter.end, End::Switch(_));
        }
        add(&mut way.at_senders, if part.counter.is_at_senders() { part.bytes() } else { 0 });
        if let Some(bytes) = driver_bytes(&self.samples.members, self.from, part, self.samples.timing.window) {
            add(&mut way.by_driver.0, bytes);
            way.by_driver.1 += part.span.duration();
        }
        if way.no_route.is_some() {
            return way.bounds.merge(&Balance { highest: signed(part.bytes().into()), ..Balance::default() }.into());
        }
        let evidence =
            self.evidence[part.choice].get_or_init(|| Self::claims(self.samples, self.from).against(part.counter));
        way.bounds.merge(&evidence::bounds(evidence, part, way.usage.capacity));
        way.allowances.merge(Allowances {
            cache_age: evidence.cache_age,
            clock_error: evidence.clock_error,
            dropped_after: evidence.dropped_after.most_in(part.span),
            dropped_before: evidence.dropped_before.most_in(part.span),
            doubtful: evidence.doubtful.most_in(part.span),
        });
    }

    fn way(&self, span: Span) -> Way {
        let claims = &self.samples.ways[self.from];
        let parts = self.measuring.over(span);
        let members: Vec<_> = (0..self.members.len()).map(|place| self.member(place, span, &parts)).collect();
        let usage =
            Usage::of(&self.direction(span), &parts, &Vec::from_iter(members.iter().map(|member| &member.usage)));
        let own = usage.span().unwrap_or(span);
        let mut way = Way {
            transit: self.transit[0].as_ref().filter(|_| members.is_empty()).and_then(|ends| ends.over(span)),
            framing: (claims.framing.per_frame, claims.framing.padded),
            is_awaiting: claims.crossing.late.iter().any(|(window, _)| window.overlap(own).is_some()),
            notes: self.notes(own),
            usage,
            members,
            ..Way::default()
        };
        for (&(hook, host), _) in claims.crossing.blind.iter().filter(|(_, during)| during.overlap(own).is_some()) {
            way.blind.entry(hook.into()).or_default().insert(host.into());
        }
        if parts.is_empty() {
            way.unmeasured = self.why_unmeasured(span, &way.members);
            // The claims of a time between two samples belong to the span that has the second.
            if !self.measuring.reaches(span) {
                way.claimed = self.claimed(span, |window, bytes| share_within(span, window, bytes));
            }
            return way;
        }
        way.claimed = self.claimed(own, |window, bytes| share(&parts, window, bytes));
        way.full = self.full(&way, own);
        let full: Vec<&Intervals> = way.members.iter().map(|member| &member.usage.full).collect();
        way.flows = self.flows.record(&self.measuring, span, &full);
        match &claims.carries {
            Carries::Unknown(why) => way.no_route = Some(why.clone()),
            // Having no agents at all is a fact about a link that many hosts share. On a host's link it is no information.
            Carries::Sites { .. } | Carries::Group { .. } => way.claimed.is_known |= !way.is_awaiting,
            Carries::Host => {}
        }
        parts.iter().for_each(|part| self.add_part(&mut way, part));
        if let Some((far, evidence)) = &self.far {
            for part in far.over(span) {
                way.far_bounds.merge(&evidence::bounds(evidence, &part, way.usage.capacity));
                way.far_time += part.span.duration();
            }
        }
        way
    }
}

/// Makes the records of one link.
pub struct Summariser<'a> {
    pub samples: &'a LinkSamples<'a>,
    ports: [BTreeSet<String>; 2],
    ways: [Prepared<'a>; 2],
}

impl<'a> Summariser<'a> {
    pub fn of(samples: &'a LinkSamples<'a>) -> Self {
        let ports = samples.port_keys();
        Self { samples, ports, ways: [0, 1].map(|from| Prepared::of(samples, from)) }
    }

    pub fn record(&self, span: Span) -> Record {
        let ways = self.ways.each_ref().map(|way| way.way(span));
        let mut record = Record { ports: self.ports.clone(), ways, ..Record::default() };
        for (claims, way) in self.samples.ways.iter().zip(&record.ways) {
            let own = way.usage.span().unwrap_or(span);
            let agents = claims.crossing.agents.iter().filter(|(during, _)| during.overlap(own).is_some());
            record.agents = record.agents.max(agents.map(|(_, count)| count).sum());
            for (&host, absences) in &claims.crossing.absent {
                for absence in absences.iter().filter(|absence| absence.span.overlap(own).is_some()) {
                    match absence.distrust {
                        Some(why) => drop(record.distrusted.insert(host.into(), why)),
                        None => drop(record.late.insert(host.into())),
                    }
                }
            }
        }
        record
    }

    /// The same with its rates, for a span within one slot. A hole of over a slot says nothing of any slot's rate.
    pub fn record_with_rates(&self, span: Span) -> Record {
        let mut record = self.record(span);
        let has_rate =
            |way: &&mut Way| way.is_measured() && way.usage.holes.spans().iter().all(|hole| hole.duration() <= SLOT);
        for way in record.ways.iter_mut().filter(has_rate) {
            way.slots.insert(span.start.floor(SLOT), Slot { time: way.usage.time, bytes: way.usage.bytes, gap: 0 });
        }
        record
    }
}
