//! A record as an answer: its figures, verdicts and conditions, without any comparison with other times.

use std::collections::BTreeMap;
use std::time::Duration;

use super::verdict::{self, Judge, Judgement, Reason};
use super::{flows, reasons};
use crate::answer::{
    ClaimRow, Condition, CounterRise, Direction, Explanation, Grouping, Member, Rerouted, Steps, Suggestion, Verdict,
    WhileFull, Working,
};
use crate::attribute::grouping::Teams;
use crate::attribute::initiator::shorten;
use crate::attribute::notes::Note;
use crate::balance::encapsulation;
use crate::balance::evidence::tolerance;
use crate::balance::host_link::Step;
use crate::balance::transit_loss::TransitLoss;
use crate::measure::utilisation::{self, Usage};
use crate::model::intervals::Intervals;
use crate::model::owner::{Kind, Owner};
use crate::model::time::{Span, Time};
use crate::model::traffic::{Rate, clamp, signed, total};
use crate::samples::books::{Distrust, Timing};
use crate::summary::owners::Owners;
use crate::summary::record::{MemberRecord, Noted, Record, Way};
use crate::topology::routes::NoRoute;
use crate::topology::{Bundle, Topology};

#[derive(Clone, Debug)]
pub struct Options {
    /// Claims to list each way.
    pub rows: usize,
    pub by: Option<Grouping>,
    pub teams: Teams,
    /// Leave out all that compares the span with another time: suspects, the squeezed and usual rates.
    pub brief: bool,
    /// In the answer from one record alone, leave the claims out unless something is wrong with the link.
    pub claims_only_in_trouble: bool,
    pub working: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { rows: 50, by: None, teams: Teams::new(), brief: false, claims_only_in_trouble: false, working: false }
    }
}

/// The link that a question is about, under the names that it was asked by.
#[derive(Clone, Copy)]
pub struct Asked<'a> {
    pub topology: &'a Topology,
    pub bundle: &'a Bundle,
    pub timing: Timing,
    pub now: Time,
}

/// The share that was lost in transit: of all the time, or of the time of its proof if that lasted.
fn lost_share<'a>(usage: &Usage, losses: impl Iterator<Item = &'a TransitLoss>) -> f64 {
    let rate = usage.bytes.max(1) as f64 / usage.time.as_secs_f64();
    let share = |loss: &TransitLoss| {
        let (transit, proof) = loss.verdict();
        let lasting = proof.filter(|proof| usage.is_lasting(proof.span.duration()));
        let while_proven = lasting.map_or(0.0, |proof| proof.bytes as f64 / proof.span.seconds() / rate);
        while_proven.max(transit.lost_bytes as f64 / usage.bytes.max(1) as f64)
    };
    losses.map(share).sum()
}

/// The far end sees a link go down a little before it is known to be shut down, and it takes a while to come up.
fn shut_down(usage: &Usage, window: Duration) -> Intervals {
    usage.down.and(&usage.shut_down.widen(window * 3))
}

/// The two ends are sampled at different moments of a window, and either may be the one that gives its state.
fn lasts_to_the_end(down: &[Span], usage: &Usage, window: Duration) -> bool {
    down.last().is_some_and(|last| usage.span().is_none_or(|span| span.end.since(last.end) < window * 9 / 10))
}

fn member(record: &MemberRecord, window: Duration) -> Member {
    let usage = &record.usage;
    Member {
        link: record.link.clone(),
        from: record.ends[0].clone(),
        to: record.ends[1].clone(),
        condition: usage.condition(lost_share(usage, record.transit.iter())),
        measured_bytes: record.bytes.or(usage.span().map(|_| usage.bytes)),
        capacity_bps: usage.capacity,
        utilisation: usage.utilisation(),
        dropped_frames: usage.dropped,
        down: usage.down.spans().into(),
        ends_down: lasts_to_the_end(usage.down.spans(), usage, window),
        shut_down: shut_down(usage, window).spans().into(),
        full: usage.full_spans(),
        lossy: usage.lossy.spans().into(),
        measured_frames: usage.frames,
        transit: record.transit.as_ref().map(|loss| loss.verdict().0),
        idle: false,
        while_full: Vec::new(),
    }
}

/// Marks those with under a fiftieth of the others' mean, where the others' load is worth spreading.
fn mark_the_idle(members: &mut [Member]) {
    let loads: Vec<f64> = members.iter().filter(|one| one.down.is_empty()).filter_map(|one| one.utilisation).collect();
    for member in members.iter_mut().filter(|one| one.down.is_empty() && loads.len() > 1) {
        member.idle = member.utilisation.is_some_and(|own| {
            let others = (loads.iter().sum::<f64>() - own) / (loads.len() - 1) as f64;
            others >= 0.1 && own < others / 50.0
        });
    }
}

fn rerouted(way: &Way) -> Vec<Rerouted> {
    let least = |noted: &Noted| tolerance(Rate(0), way.usage.capacity).bytes_in(noted.during.length());
    let detours = way.notes.iter().filter(|(_, noted)| noted.bytes > least(noted)).filter_map(|(note, noted)| {
        let Note::Detour(detour) = note else { return None };
        let during = noted.during.spans().into();
        Some(Rerouted { detour: detour.clone(), bytes: noted.bytes, during, ..Rerouted::default() })
    });
    let mut all: Vec<Rerouted> = detours.collect();
    all.sort_by_key(|one| std::cmp::Reverse(one.bytes));
    all
}

fn set_load(direction: &mut Direction, way: &Way, window: Duration) {
    let usage = &way.usage;
    let losses = way.members.iter().flat_map(|member| &member.transit).chain(&way.transit);
    let whole = usage.condition(lost_share(usage, losses));
    direction.members = way.members.iter().map(|record| member(record, window)).collect();
    mark_the_idle(&mut direction.members);
    let conditions: Vec<Condition> = direction.members.iter().map(|member| member.condition).collect();
    let of_all = |times: &dyn Fn(&Usage) -> Intervals| {
        let each = way.members.iter().map(|member| times(&member.usage));
        let mut all = each.reduce(|a, b| a.and(&b)).unwrap_or_default();
        all.merge(&times(usage));
        all.spans().to_vec()
    };
    direction.down = of_all(&|usage| usage.down.clone());
    direction.ends_down = lasts_to_the_end(&direction.down, usage, window);
    direction.shut_down = of_all(&|usage| shut_down(usage, window));
    direction.condition = if conditions.is_empty() {
        whole
    } else {
        utilisation::of_bundle(whole, &conditions, !direction.down.is_empty())
    };
    direction.capacity_bps = verdict::capacity(way);
    direction.dropped_frames = usage.dropped;
    direction.transit = verdict::transit(way);
    direction.utilisation = usage.utilisation();
    // A step's load can be known only over a time that begins before the span, and so can be under the span's mean.
    direction.peak_utilisation = usage.utilisation().map(|mean| usage.peak.max(mean));
    let members = way.members.iter().map(|member| &member.usage);
    let full_members = members.filter(|own| whole != Condition::Full && own.is_lasting(own.time_full()));
    direction.full = full_members.max_by_key(|own| own.time_full()).unwrap_or(usage).full_spans();
    direction.lossy = usage.lossy.spans().into();
    direction.unsampled = usage.holes.spans().into();
}

fn steps(way: &Way, direction: &Direction) -> Steps {
    let (by_driver, time) = way.by_driver;
    let padding = if way.framing.1 { way.claimed.raw.padding } else { 0 };
    Steps {
        switch_bytes: direction.measured_bytes.filter(|_| !way.at_a_host),
        driver_bytes: (time == way.usage.time).then(|| by_driver.saturating_add(padding)),
        ebpf_bytes: direction.claimed_bytes,
        differs_at: None,
    }
}

fn working(way: &Way, judgement: &Judgement) -> Working {
    let counters = way.rises.iter().map(|rise| CounterRise {
        port: rise.port.clone(),
        counter: if rise.sending { "out-octets" } else { "in-octets" }.into(),
        start: rise.span.start,
        end: rise.span.end,
        first: rise.shown[0].to_string(),
        last: rise.shown[1].to_string(),
        bytes: rise.shown[1].saturating_sub(rise.shown[0]),
    });
    let counters = counters.collect();
    let Some(balance) = judgement.balance else { return Working { counters, ..Working::default() } };
    let (per_frame, is_padded) = way.framing;
    let raw = way.claimed.raw;
    let added = i128::from(raw.frames) * i128::from(per_frame) + i128::from(if is_padded { raw.padding } else { 0 });
    Working {
        counters,
        // The rounding of split windows goes to the agents' figure, so that the sum is exact.
        agent_bytes: clamp(i128::from(way.claimed.bytes) - added),
        agent_frames: raw.frames,
        framing_bytes: signed(added),
        cache_age_seconds: way.allowances.cache_age.as_secs_f64(),
        clock_error_seconds: way.allowances.clock_error.as_secs_f64(),
        tolerance_bps: judgement.tolerance.0,
        dropped_after_bytes: way.allowances.dropped_after,
        dropped_before_bytes: way.allowances.dropped_before,
        doubtful_bytes: way.allowances.doubtful,
        lowest_bytes: balance.lowest,
        highest_bytes: balance.highest,
    }
}

/// Gives the unclaimed bytes and their uncertainty.
fn set_balance(direction: &mut Direction, way: &Way, judgement: &Judgement) {
    if matches!(judgement.reason, Reason::AgentExpected(_) | Reason::Idle) {
        direction.claimed_bytes = Some(0);
        direction.named_bytes = Some(0);
        direction.uncertainty_bytes = Some(0);
    }
    let Some(claimed) =
        direction.claimed_bytes.map(|bytes| total([bytes, judgement.lost_bytes, judgement.header_bytes]))
    else {
        return;
    };
    let unclaimed = i128::from(way.usage.bytes) - i128::from(claimed);
    direction.claimed_bytes = Some(claimed);
    direction.unclaimed_bytes = i64::try_from(unclaimed).ok();
    if let Some(balance) = judgement.balance {
        let bound = if unclaimed >= 0 {
            unclaimed - i128::from(balance.lowest)
        } else {
            i128::from(balance.highest) - unclaimed
        };
        direction.uncertainty_bytes = Some(clamp(bound));
    }
    let of_the_link = [(Kind::LostInTransit, judgement.lost_bytes), (Kind::Encapsulation, judgement.header_bytes)];
    for (kind, bytes) in of_the_link.into_iter().filter(|(_, bytes)| *bytes > 0) {
        direction.claims.push(ClaimRow { owner: Owner::of_kind(kind), bytes, ..ClaimRow::default() });
    }
}

impl Asked<'_> {
    /// How far a span's end can have moved back to meet a counter sample.
    pub fn reach(&self) -> Duration {
        let switches = self.bundle.devices().filter_map(|name| self.topology.switches.get(name));
        self.timing.reach(switches.map(|switch| switch.habits.shortest_interval).max().unwrap_or_default())
    }

    /// Of the first of the measuring `ports` whose framing is in doubt.
    fn framing_range(&self, ports: &[&str], per_frame: i32) -> Option<[i32; 2]> {
        let ends = self.bundle.members.iter().flat_map(|link| link.switch_ports().map(move |port| (link, port)));
        ends.filter(|(_, port)| ports.contains(&port.to_string().as_str())).find_map(|(link, port)| {
            link.as_counted_with(self.topology.switches.get(&port.device)?.habits).framing_doubt.around(per_frame)
        })
    }

    fn unmeasured(&self, usage: &Usage, asked: Span) -> Vec<Span> {
        let Some(inside) = usage.span() else { return vec![asked] };
        let latest = self.timing.horizon(self.now) - self.timing.clock_error;
        let mut holes = Span::new(asked.start, asked.end.min(latest)).without(usage.measured.spans().iter().copied());
        holes.retain(|hole| inside.overlap(*hole).is_some() || hole.duration() > self.reach());
        holes
    }

    fn suggestion(&self, direction: &Direction, way: &Way, judgement: &Judgement) -> Option<Suggestion> {
        match &judgement.reason {
            Reason::NoRoute(NoRoute::Ambiguous(route)) => Some(Suggestion {
                why: format!(
                    "nothing says which way traffic goes from {} to {}; this is the shortest",
                    route.from, route.to
                ),
                add: route.lines(),
            }),
            Reason::Gap(_) | Reason::Overclaimed(_) if judgement.lost_bytes == 0 => {
                let timing = direction.uncertainty_bytes.unwrap_or(0) as f64 / way.usage.bytes.max(1) as f64;
                encapsulation::suggest(direction, &self.bundle.members[0].name, way.claimed.raw, timing)
            }
            _ => None,
        }
    }

    pub fn judge(&self, record: &Record, from: usize) -> Judgement {
        Judge {
            topology: self.topology,
            bundle: self.bundle,
            record,
            way: &record.ways[from],
            back: &record.ways[1 - from],
        }
        .judge()
    }

    /// With every row of its claims.
    pub fn direction(&self, record: &Record, from: usize, asked: Span, options: &Options) -> Direction {
        let rows = |owners: &Owners| owners.rows(options.by, &options.teams).into_iter().map(|(_, row)| row).collect();
        self.direction_with(rows, record, from, asked, options)
    }

    /// With none.
    pub fn totals(&self, record: &Record, from: usize, asked: Span, options: &Options) -> Direction {
        self.direction_with(|_| Vec::new(), record, from, asked, options)
    }

    fn direction_with(
        &self,
        rows: impl Fn(&Owners) -> Vec<ClaimRow>,
        record: &Record,
        from: usize,
        asked: Span,
        options: &Options,
    ) -> Direction {
        let way = &record.ways[from];
        let span = way.usage.span().unwrap_or(asked);
        let ends = [from, 1 - from].map(|end| &self.bundle.members[0].ends[end]);
        let [from_site, to_site] = ends.map(|end| self.topology.site_of_end(end).map(String::from));
        let judgement = self.judge(record, from);
        let mut direction = Direction {
            from: self.topology.end_name(self.bundle, from),
            to: self.topology.end_name(self.bundle, 1 - from),
            rerouted: rerouted(way),
            from_site,
            to_site,
            start: span.start,
            end: span.end,
            seconds: span.seconds(),
            verdict: judgement.reason.verdict(),
            proof: judgement.reason.proof(),
            claimed_bytes: way.claimed.is_known.then_some(way.claimed.bytes),
            named_bytes: way.claimed.is_known.then_some(way.claimed.named),
            claims: rows(&way.claimed.owners),
            unmeasured: self.unmeasured(&way.usage, asked),
            not_seen: reasons::not_seen(record, way),
            ..Direction::default()
        };
        set_load(&mut direction, way, self.timing.window);
        let mut step = None;
        if way.is_measured() {
            let mut ports: Vec<&str> = Vec::new();
            for rise in &way.rises {
                ports.extend((!ports.contains(&rise.port.as_str())).then_some(rise.port.as_str()));
            }
            direction.measured_at = (!ports.is_empty()).then(|| ports.join(" + "));
            direction.seconds = way.usage.time.as_secs_f64();
            direction.measured_bytes = Some(way.usage.bytes);
            direction.measured_frames = way.usage.frames;
            direction.framing_bytes = way.framing.0;
            direction.framing_range = self.framing_range(&ports, way.framing.0);
            direction.not_seen.extend(direction.utilisation.is_none().then(|| reasons::NO_CAPACITY.into()));
            set_balance(&mut direction, way, &judgement);
            direction.suggestion = self.suggestion(&direction, way, &judgement);
            flows::add(&mut direction, way, self.timing.window);
            direction.working = options.working.then(|| working(way, &judgement));
        }
        if self.bundle.is_a_hosts() && judgement.balance.is_some() {
            let steps = steps(way, &direction);
            step = Step::widest(&steps).filter(|_| matches!(direction.verdict, Verdict::Gap | Verdict::Overclaimed));
            direction.steps = Some(Steps { differs_at: step.map(|step| step.name().into()), ..steps });
        }
        direction.reason = reasons::reason(&judgement.reason, step, self.bundle);
        // A record of format 1 does not say who used the link while it was full.
        direction.while_full = (!way.full.time.is_zero() && way.claimed.is_known).then(|| {
            let claims: Vec<ClaimRow> = rows(&way.full.owners);
            let claimed_bytes = total(claims.iter().map(|row| row.bytes));
            let users = way.full.owners.rows(Some(Grouping::User), &options.teams).into_iter();
            let largest_user = users.map(|(_, row)| row).find(|row| row.owner.is_named());
            WhileFull {
                seconds: way.full.time.as_secs_f64(),
                measured_bytes: way.full.bytes,
                claimed_bytes,
                claims,
                largest_user,
            }
        });
        direction
    }

    /// Puts the directions together, and cuts their lists to length.
    pub fn finish(
        &self,
        record: &Record,
        mut directions: [Direction; 2],
        asked: Span,
        options: &Options,
    ) -> Explanation {
        let named = self.topology.ports.values().filter_map(|port| Some((&port.addresses, port.name.as_ref()?)));
        let appliances = std::cell::LazyCell::new(|| -> BTreeMap<String, &String> {
            named.flat_map(|(all, name)| all.iter().map(move |address| (address.to_string(), name))).collect()
        });
        let cut = |rows: &mut Vec<ClaimRow>, most: usize| {
            *rows = shorten(std::mem::take(rows), most);
            for share in rows.iter_mut().flat_map(|row| &mut row.peers) {
                appliances.get(&share.peer).into_iter().for_each(|&name| share.peer.clone_from(name));
            }
        };
        for direction in &mut directions {
            cut(&mut direction.claims, options.rows);
            direction.squeezed.truncate(options.rows.max(10));
            direction.squeezed_groups.truncate(options.rows.max(10));
            let most = options.rows.max(direction.squeezed.len().max(direction.squeezed_groups.len()) + 1);
            direction.while_full.iter_mut().for_each(|full| cut(&mut full.claims, most));
        }
        let held_up = record.distrusted.iter().filter(|(_, why)| **why == Distrust::WorkerDown);
        let held_up_agents: Vec<String> = held_up.map(|(host, _)| host.clone()).collect();
        // An owner may seem new only because it has their bytes.
        for direction in directions.iter_mut().filter(|_| !held_up_agents.is_empty()) {
            let while_full = direction.while_full.iter_mut().flat_map(|full| &mut full.claims);
            direction.claims.iter_mut().chain(while_full).for_each(|row| row.new = false);
        }
        let measured = record.ways.iter().filter_map(|way| way.usage.span());
        let Span { start, end } = measured.reduce(Span::hull).unwrap_or(asked);
        Explanation {
            link: self.bundle.name.clone(),
            kind: self.topology.kind(self.bundle),
            uplinks_of: self.topology.switches_under(self.bundle).into(),
            start,
            end,
            provisional: !record.late.is_empty() || !held_up_agents.is_empty(),
            held_up_agents,
            late_agents: record.late.iter().cloned().collect(),
            agents: record.agents.max(record.late.len()),
            directions: directions.into(),
            circuits: self.bundle.members.iter().filter_map(|link| link.circuit.clone()).collect(),
            by: options.by,
            ..Explanation::default()
        }
    }

    /// The answer from one record alone.
    pub fn brief(&self, record: &Record, asked: Span, options: &Options) -> Explanation {
        if options.claims_only_in_trouble {
            let bare = [0, 1].map(|from| self.totals(record, from, asked, options));
            let is_calm = |way: &Direction| {
                way.concern() == 0
                    && way.rerouted.is_empty()
                    && way.full.is_empty()
                    && way.transit.is_none_or(|transit| transit.during.is_none())
            };
            if bare.iter().all(is_calm) {
                return self.finish(record, bare, asked, options);
            }
        }
        self.finish(record, [0, 1].map(|from| self.direction(record, from, asked, options)), asked, options)
    }

    /// Notes in the record of one slot how much of it was a gap, for charts.
    pub fn mark_gaps(&self, record: &mut Record) {
        for from in 0..2 {
            let judgement = self.judge(record, from);
            let way = &mut record.ways[from];
            let unclaimed = way.usage.bytes.saturating_sub(way.claimed.bytes).saturating_sub(judgement.lost_bytes);
            let gap = if judgement.reason.verdict() == Verdict::Gap { unclaimed } else { 0 };
            way.slots.values_mut().for_each(|slot| slot.gap = gap);
        }
    }
}
