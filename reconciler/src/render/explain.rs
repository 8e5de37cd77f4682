//! `reconcile explain`.

use std::time::Duration;

use jiff::tz::TimeZone;
use ledger::answer::{Baseline, ClaimRow, Condition, Direction, Explanation, Verdict, WhileFull};
use ledger::measure::utilisation::FULL;
use ledger::model::text::{self, percent};
use ledger::model::time::{Span, Time};
use ledger::model::traffic::{Rate, total};

use super::{
    Tense, claims, clock, condition, detours, device, flows, gap, harm, labelled, next, rate, sentence, share, span,
    verdict, working,
};

const LABEL: usize = 9;

fn loss(direction: &Direction) -> Option<f64> {
    share(direction.dropped_frames, direction.measured_frames?.checked_add(direction.dropped_frames?))
}

/// With its date, if the direction's span is so long that a time of day could mean two.
fn moment(at: Time, direction: &Direction, zone: &TimeZone) -> String {
    let is_long = direction.end.since(direction.start) > Duration::from_hours(23);
    if is_long { super::stamp(at, zone)[..16].into() } else { clock(at, zone) }
}

fn in_all(spans: &[Span]) -> Duration {
    spans.iter().map(|span| span.duration()).sum()
}

/// Of the last of `spans`, which goes on only if it lasts to the direction's end.
fn tense_of(spans: &[Span], direction: &Direction, now: Time) -> Tense {
    Tense::of(direction.end, now).only_if(spans.last().is_none_or(|last| last.end >= direction.end))
}

/// For a link that has not come back. Nothing before the span was read.
fn still_down(direction: &Direction, zone: &TimeZone) -> Option<String> {
    let last = direction.down.last()?;
    let since = moment(last.start.max(direction.start), direction, zone);
    let length = text::duration(last.end.since(last.start.max(direction.start)));
    Some(match direction.down.len() {
        _ if last.start <= direction.start => format!(", since {since} or earlier (at least {length}, ongoing)"),
        1 => format!(", since {since} ({length}, ongoing)"),
        _ => format!(", since {since} ({length}, ongoing; {} in all)", text::duration(in_all(&direction.down))),
    })
}

/// What is wrong with a direction, if anything is.
fn trouble(direction: &Direction, zone: &TimeZone, now: Time) -> Option<String> {
    let dropping = if direction.dropped_frames > Some(0) { " and dropping" } else { "" };
    let for_a_time = |spans: &[Span]| {
        let Some(Span { start, end }) = spans.iter().copied().reduce(Span::hull) else { return String::new() };
        let [start, end] = [start, end].map(|at| moment(at, direction, zone));
        format!(" for {}, {start} to {end}", text::duration(in_all(spans)))
    };
    let is_meant = in_all(&direction.shut_down) * 2 > in_all(&direction.down);
    let how = if is_meant { "administratively DOWN" } else { "DOWN" };
    let tense = Tense::of(direction.end, now);
    let down = (direction.condition == Condition::Down).then(|| {
        match still_down(direction, zone).filter(|_| tense.only_if(direction.ends_down) == Tense::Present) {
            Some(since) => format!("is {how}{since}"),
            None => format!("was {how}{}", for_a_time(&direction.down)),
        }
    });
    let losing = tense_of(&direction.lossy, direction, now).verb("is", "was");
    let harm = match (direction.condition, direction.full.first().zip(direction.full.last())) {
        (Condition::Full | Condition::Down, Some((first, last))) => {
            let (since, length) = (
                moment(direction.full_since.unwrap_or(first.start), direction, zone),
                text::duration(
                    direction.start.since(direction.full_since.unwrap_or(direction.start)) + in_all(&direction.full),
                ),
            );
            Some(if tense_of(&direction.full, direction, now) == Tense::Present {
                format!("is FULL{dropping}, since {since} ({length}, ongoing)")
            } else {
                format!("was FULL{dropping} for {length}, {since} to {}", moment(last.end, direction, zone))
            })
        }
        (Condition::Lossy, _) if loss(direction) < Some(0.001) && !direction.lossy.is_empty() => {
            Some(format!("{losing} LOSING over 0.1% of its frames{}", for_a_time(&direction.lossy)))
        }
        (Condition::Lossy, _) if harm::in_transit(direction) > loss(direction) => None,
        (Condition::Lossy, _) => {
            Some(format!("{losing} LOSING {} of its frames", percent(loss(direction).unwrap_or(0.0))))
        }
        (Condition::Unknown, _) if direction.utilisation >= Some(FULL) => {
            Some("may have been FULL: the counter is refreshed too seldom to tell in so short a span".into())
        }
        _ => None,
    };
    let unclaimed = direction.unclaimed_bytes.unwrap_or(0);
    let part = share(Some(unclaimed.unsigned_abs()), direction.measured_bytes)
        .map_or(String::new(), |part| format!(" ({})", percent(part)));
    let books = match direction.verdict {
        Verdict::Gap if unclaimed > 0 => {
            Some(format!("has a GAP: {} unclaimed{part}", text::volume(unclaimed.unsigned_abs())))
        }
        Verdict::Gap => Some(format!("has a GAP: {}", direction.reason)),
        Verdict::Overclaimed => Some(format!("is OVERCLAIMED: {}", direction.reason)),
        _ => None,
    };
    let all: Vec<String> =
        [down, harm, harm::members_in_trouble(direction, tense), harm::transit_clause(direction, tense), books]
            .into_iter()
            .flatten()
            .collect();
    (!all.is_empty()).then(|| format!("{} {}", direction.way(), all.join(", and ")))
}

/// "u1001's rsync is new and takes".
fn takes(row: &ClaimRow, tense: Tense) -> String {
    let new = if row.new { tense.verb(" is new and", " was new and") } else { "" };
    format!("{}{new} {}", claims::subject(row), tense.verb("takes", "took"))
}

/// Who filled the link while it was full, if anybody is worth a sentence.
fn filler(direction: &Direction, full: &WhileFull, tense: Tense) -> Option<String> {
    let row = direction.culprit().filter(|row| full.share(row.bytes) >= 0.1)?;
    let caveat = if direction.verdict == Verdict::Unknown { ", by the agents that reported" } else { "" };
    let when =
        if full.seconds < direction.seconds * 0.8 { tense.verb(" while it is full", " while it was full") } else { "" };
    Some(format!("{} {} of the traffic{when}{caveat}.", takes(row, tense), percent(full.share(row.bytes))))
}

/// The largest owner, if it is worth a sentence.
fn leader(direction: &Direction, tense: Tense) -> Option<String> {
    if matches!(direction.condition, Condition::Full | Condition::Down) {
        return filler(direction, direction.while_full.as_ref()?, tense);
    }
    let row = direction.claims.first().filter(|row| {
        row.owner.is_named() || (row.owners > 1 && row.owner.kind == ledger::model::owner::Kind::Process)
    })?;
    let part =
        share(Some(row.bytes), direction.measured_bytes.max(direction.claimed_bytes)).filter(|&part| part >= 0.1)?;
    let caveat = if direction.verdict == Verdict::Unknown { ", by the agents that reported" } else { "" };
    Some(format!("{} {} of the traffic{caveat}.", takes(row, tense), percent(part)))
}

fn all_is_well(both: [&Direction; 2]) -> String {
    let sum = |part: &dyn Fn(&Direction) -> Option<u64>| {
        both.iter().map(|direction| part(direction)).collect::<Option<Vec<u64>>>().map(total)
    };
    let peak = both
        .iter()
        .filter_map(|direction| direction.peak_utilisation)
        .reduce(f64::max)
        .map(|peak| format!("Peak {}", percent(peak)));
    let drops = sum(&|direction| direction.dropped_frames)
        .map(|drops| if drops == 0 { "no drops".into() } else { text::count(drops, "drop") });
    let load = peak
        .map_or(String::new(), |peak| format!(" {}.", [peak].into_iter().chain(drops).collect::<Vec<_>>().join(", ")));
    let measured = sum(&|direction| direction.measured_bytes);
    let out_by = share(sum(&|direction| direction.unclaimed_bytes.map(i64::unsigned_abs)), measured);
    let named = share(sum(&|direction| direction.named_bytes), measured.max(sum(&|direction| direction.claimed_bytes)));
    let books = match out_by.zip(named) {
        None => "It carried nothing.".into(),
        Some((0.0, named)) => format!("Books balance exactly; {} of bytes have a name.", percent(named)),
        Some((out_by, named)) if out_by < 0.05 => {
            format!(
                "Books balance within {}; {} of bytes have a name.",
                percent(out_by).trim_start_matches('<'),
                percent(named)
            )
        }
        Some((_, named)) => format!("No gap beyond timing and tolerance; {} of bytes have a name.", percent(named)),
    };
    format!("OK both ways.{load} {books}")
}

pub fn opening(answer: &Explanation, both: [&Direction; 2], zone: &TimeZone, now: Time) -> Vec<String> {
    let mut lines: Vec<String> = both.iter().filter_map(|direction| trouble(direction, zone, now)).collect();
    let unknown: Vec<&Direction> = both.into_iter().filter(|direction| direction.verdict == Verdict::Unknown).collect();
    match unknown[..] {
        [main, other] if main.reason == other.reason => {
            let unchecked = main.claimed_bytes.filter(|_| main.measured_bytes.is_none());
            let unchecked =
                unchecked.map_or(String::new(), |bytes| format!(" Agents claim {}, unchecked.", rate(bytes, main)));
            lines.push(format!(
                "UNKNOWN {} to {}: {}.{unchecked}",
                moment(answer.start, main, zone),
                moment(answer.end, main, zone),
                main.reason
            ));
        }
        _ => lines
            .extend(unknown.iter().map(|direction| format!("{} is UNKNOWN: {}.", direction.way(), direction.reason))),
    }
    let stopped = |direction: &&Direction| {
        let hole = direction.unmeasured.last().filter(|hole| hole.start >= direction.end)?;
        let [start, end] = [hole.start, hole.end].map(|at| moment(at, direction, zone));
        direction.measured_bytes.map(|_| format!("NOT MEASURED from {start} to {end}."))
    };
    match both.iter().find_map(stopped) {
        Some(stopped) if lines.is_empty() => lines.push(format!("{stopped} Before that, {}", all_is_well(both))),
        None if lines.is_empty() => lines.push(all_is_well(both)),
        stopped => lines.extend(stopped),
    }
    if let Some(on_it) = &answer.device {
        // That an appliance's books cannot be judged is no news, and comes after what it is.
        let place =
            if unknown.len() == 2 && lines.len() == 1 && both[0].measured_bytes.is_some() { 0 } else { lines.len() };
        lines.splice(place..place, device::sentence(&on_it.occupant).into_iter().chain(device::suspicions(on_it)));
    }
    if !answer.held_up_agents.is_empty() {
        let hosts = text::some_of(&answer.held_up_agents);
        let doubt = format!(
            "NAMES IN DOUBT: a database worker was down, so the reports of {hosts} are missing. What they asked for may be \
             shown under the other end's user."
        );
        lines.insert(usize::from(both.iter().any(|way| trouble(way, zone, now).is_some())), doubt);
    }
    lines[0] = format!("{}  {}", answer.link, lines[0]);
    lines.extend(detours::sentences(both, now));
    let full = if both[0].condition == Condition::Full { &both[0].full[..] } else { &[] };
    let tense = tense_of(full, both[0], now);
    let more = [
        harm::idle_members(both, Tense::of(answer.end, now)),
        leader(both[0], tense),
        harm::squeezed_sentence(both[0], tense),
        flows::largest(both[0]).or_else(|| gap::sentence(both[0])),
    ];
    let more: Vec<String> = more.into_iter().flatten().collect();
    lines.extend((!more.is_empty()).then(|| more.join(" ")));
    lines
}

fn facts(answer: &Explanation, [main, reverse]: [&Direction; 2], zone: &TimeZone) -> String {
    let findings = if answer.findings.is_empty() {
        String::new()
    } else {
        format!("; findings {}", text::some_of(&answer.findings))
    };
    let incident = format!("{}{findings}", if answer.incident { ", the incident" } else { "" });
    let mut out = labelled("Span", LABEL, &format!("{}{incident}", span(Span::new(answer.start, answer.end), zone)));
    let capacity = main.capacity_bps.map_or(String::new(), |capacity| format!(", {}", text::rate(Rate(capacity))));
    let meter = main
        .measured_at
        .as_ref()
        .filter(|&at| *at != main.from)
        .map_or(String::new(), |at| format!("; measured at {at}"));
    let circuits =
        if answer.circuits.is_empty() { String::new() } else { format!(", circuit {}", answer.circuits.join(" and ")) };
    out += &match main.members.len() {
        0 => labelled("Link", LABEL, &format!("{} -> {}{capacity}{circuits}{meter}", main.from, main.to)),
        members => {
            let what = match &answer.uplinks_of[..] {
                [] => format!("a bundle of {members}"),
                switches => format!("the {members} uplinks of {}", text::some_of(switches)),
            };
            labelled("Link", LABEL, &format!("{what}{capacity}{circuits}")) + &harm::members(main, LABEL)
        }
    };
    if let Some(bytes) = main.measured_bytes {
        let of_wire = main.utilisation.zip(main.peak_utilisation);
        let of_wire = of_wire
            .map_or(String::new(), |(mean, peak)| format!(", {} of the wire, peak {}", percent(mean), percent(peak)));
        let back = reverse.measured_bytes.map_or("not measured".into(), |bytes| {
            let state = match (reverse.condition, reverse.verdict) {
                (Condition::Unknown, Verdict::Unknown) => "state and books unknown".into(),
                (Condition::Unknown, books) => format!("state unknown, {}", verdict(books)),
                (state, Verdict::Unknown) => format!("{}, books unknown", condition(state)),
                (state, books) => format!("{}, {}", condition(state), verdict(books)),
            };
            format!("{}, {state}", rate(bytes, reverse))
        });
        let usual = main.usual_bps.zip(main.baseline).map(|(usual, baseline)| match baseline {
            Baseline::EarlierDays => format!("; usually {} at this time of day", text::rate(Rate(usual))),
            Baseline::JustBefore => format!("; {} just before", text::rate(Rate(usual))),
        });
        let of_wire = of_wire + &usual.unwrap_or_default();
        out += &labelled("Load", LABEL, &format!("{}{of_wire}. Reverse: {back}", rate(bytes, main)));
    }
    for direction in [main, reverse].into_iter().filter(|direction| direction.dropped_frames > Some(0)) {
        let part = loss(direction).map_or(String::new(), |loss| format!(" ({})", percent(loss)));
        let place = if direction.members.is_empty() { &direction.from } else { "the sending ports" };
        let on_the_way = if direction.transit == Some(Default::default()) { "; none shows in transit" } else { "" };
        out += &labelled(
            "Loss",
            LABEL,
            &format!(
                "{}{part} dropped at {place}{on_the_way}",
                text::count(direction.dropped_frames.unwrap_or(0), "packet")
            ),
        );
    }
    out.extend(gap::steps(main).map(|steps| labelled("Steps", LABEL, &steps)));
    let changes =
        answer.changes.iter().rev().map(|change| {
            format!("{} at {}", change.what, change.at.timestamp().to_zoned(zone.clone()).strftime("%a %T"))
        });
    if !answer.changes.is_empty() {
        out += &labelled("Changes", LABEL, &text::some_of(changes));
    } else if main.concern() > 0 {
        out += &labelled("Changes", LABEL, "none to the configuration of links and routes in the 24 h before");
    }
    out
}

fn caveats(answer: &Explanation, both: [&Direction; 2], zone: &TimeZone) -> String {
    let mut unseen = Vec::new();
    for direction in both.into_iter().filter(|direction| direction.measured_bytes.is_some()) {
        let holes = direction
            .unmeasured
            .iter()
            .map(|hole| format!("{} to {}", moment(hole.start, direction, zone), moment(hole.end, direction, zone)));
        // The two ends are read at slightly different times, and their holes are not worth listing twice.
        if !direction.unmeasured.is_empty()
            && (unseen.is_empty() || direction.unmeasured.len() != both[0].unmeasured.len())
        {
            unseen.push(format!("{}: no usable counters, so that time is left out", text::some_of(holes)));
        }
    }
    let holes = both[0].unsampled.iter().filter(|hole| hole.duration() > Duration::from_secs(30));
    let holes: Vec<String> = holes
        .map(|hole| format!("{} to {}", moment(hole.start, both[0], zone), moment(hole.end, both[0], zone)))
        .collect();
    if !holes.is_empty() {
        unseen.push(format!(
            "{}: the counter was not read. The bytes are counted, but not when they moved",
            text::some_of(holes)
        ));
    }
    for note in both
        .into_iter()
        .flat_map(|direction| direction.not_seen.clone())
        .chain(both.into_iter().find_map(flows::not_seen))
    {
        if !unseen.contains(&note) {
            unseen.push(note);
        }
    }
    let mut out: String = unseen
        .iter()
        .enumerate()
        .map(|(at, note)| labelled(if at == 0 { "NOT SEEN" } else { "" }, LABEL + 1, note))
        .collect();
    if answer.provisional && answer.late_agents.is_empty() {
        out += &sentence("Provisional: the latest reports are not all summed up yet.");
    } else if answer.provisional {
        let late = &answer.late_agents;
        out += &sentence(&format!(
            "Provisional: reports are missing from {}: {}.",
            text::out_of(late.len(), answer.agents, "agent"),
            text::some_of(late)
        ));
    }
    if both[0].baseline == Some(Baseline::JustBefore) && !both[0].claims.is_empty() {
        out += &sentence("USUAL is the minutes just before: there is no earlier day to compare with.");
    }
    if let Some((way, [least, most])) = both.iter().find_map(|way| Some((way, way.framing_range?))) {
        out += &sentence(&format!(
            "Claims include {:+} B a frame. This kind of switch counts from {least:+} to {most:+}, so a difference within that \
             is no gap and no overclaim. If you know which, set framing in its [[switch]].",
            way.framing_bytes
        ));
    } else if both[0].framing_bytes != 0 {
        out += &sentence(&format!("Claims include {:+} B a frame, as the port counts.", both[0].framing_bytes));
    }
    out
}

fn weight(direction: &Direction) -> (u8, Option<u64>) {
    (direction.concern(), direction.measured_bytes.or(direction.claimed_bytes))
}

/// The one that matters more first.
pub fn in_order(answer: &Explanation) -> Option<[&Direction; 2]> {
    let [first, second] = &answer.directions[..] else { return None };
    Some(if weight(second) > weight(first) { [second, first] } else { [first, second] })
}

pub fn explain(answer: &Explanation, zone: &TimeZone, now: Time) -> String {
    let Some(both @ [main, reverse]) = in_order(answer) else { return sentence("The answer has no directions.") };
    let mut parts =
        vec![opening(answer, both, zone, now).iter().map(|line| sentence(line)).collect(), facts(answer, both, zone)];
    // The reverse of a transfer is its acknowledgements, which need no table.
    let back_matters = reverse.concern() > 0 || weight(reverse).1 > weight(main).1.map(|bytes| bytes / 10);
    for direction in both.into_iter().take(if back_matters { 2 } else { 1 }) {
        if direction.claimed_bytes.is_some() && direction.claimed_bytes.max(direction.measured_bytes) > Some(0) {
            parts.push(
                if back_matters { sentence(&direction.way()) } else { String::new() }
                    + &claims::table(direction, answer.by),
            );
        }
    }
    parts.extend(both.into_iter().flat_map(|direction| {
        let is_shown = back_matters || std::ptr::eq(direction, main);
        [
            if is_shown { flows::unclaimed(direction, back_matters) } else { String::new() },
            gap::traced(direction, answer.from_rollups, back_matters),
            flows::on_full_members(direction),
            harm::squeezed(direction, back_matters),
            flows::discards(direction, back_matters || !is_shown),
        ]
    }));
    parts.extend(detours::squeezed(answer));
    parts.push(super::under("NEXT", next::steps(answer, both)));
    parts.extend(both.map(|direction| working::show(direction, zone)));
    parts.push(caveats(answer, both, zone));
    parts.retain(|part: &String| !part.is_empty());
    parts.join("\n")
}
