//! Traffic that took another path than its usual one.

use std::collections::BTreeSet;

use ledger::answer::{Direction, Explanation, Rerouted};
use ledger::model::text::{self, some_of};
use ledger::model::time::Time;

use super::{Tense, claims, harm};

fn why(Rerouted { detour, .. }: &Rerouted, tense: Tense) -> String {
    match &detour.down {
        Some(link) => format!("{link}, which {} down", tense.verb("is", "was")),
        None => detour.usual.join(" then "),
    }
}

fn amount(one: &Rerouted) -> String {
    let length = one.during.iter().map(|span| span.duration()).sum();
    let (volume, rate) = (text::volume(one.bytes), text::rate(one.rate()));
    format!("{volume} of {} ({rate} for {})", one.detour.way(), text::duration(length))
}

fn words(one: &Rerouted, tense: Tense) -> String {
    if one.detour.is_added {
        return format!("{} was REROUTED here from {}.", amount(one), why(one, tense));
    }
    let overloaded = (!one.overloaded.is_empty()).then(|| format!(" That overloaded {}", some_of(&one.overloaded)));
    let squeezed = one.squeezed.iter().map(|one| claims::subject(&one.row));
    let squeezed =
        if one.squeezed.is_empty() { String::new() } else { format!(", and squeezed {}", some_of(squeezed)) };
    let harm = overloaded.map(|words| format!("{words}{squeezed}.")).unwrap_or_default();
    format!("{} was REROUTED by {}.{harm}", amount(one), one.detour.path())
}

/// For the opening lines: the largest of each direction, unless it is slight beside the other's.
pub fn sentences(both: [&Direction; 2], now: Time) -> Vec<String> {
    let largest = both.iter().filter_map(|way| way.rerouted.first()).map(|one| one.bytes).max().unwrap_or(0);
    let firsts = both.into_iter().flat_map(|way| way.rerouted.iter().take(2).map(move |one| (way, one)));
    let told = |(way, one): (&Direction, &Rerouted)| {
        let goes_on = one.during.last().is_some_and(|last| last.end >= way.end);
        words(one, Tense::of(way.end, now).only_if(goes_on))
    };
    firsts.filter(|(_, one)| one.bytes >= largest / 20 || !one.overloaded.is_empty()).map(told).collect()
}

pub fn squeezed(answer: &Explanation) -> impl Iterator<Item = String> {
    answer
        .moved_away()
        .map(|one| harm::squeezed_table(&format!("SQUEEZED on {}", some_of(&one.overloaded)), &one.squeezed))
}

/// Each with the link to ask about.
pub fn steps<'a>(answer: &'a Explanation, main: &'a Direction) -> Vec<(String, &'a String)> {
    let cause = main.failover().and_then(|one| one.detour.down.as_ref());
    let cause = cause.map(|link| (format!("Restore {link}: its traffic is what overloads this link."), link));
    let left = main.burdens().find_map(|one| one.detour.usual.first());
    let cause = cause.or(left
        .map(|link| (format!("See why the routes have left {link}: its traffic is what overloads this link."), link)));
    let overloaded: BTreeSet<&String> = answer.moved_away().flat_map(|one| &one.overloaded).collect();
    cause.into_iter().chain(overloaded.into_iter().map(|link| (format!("See who is on {link} now."), link))).collect()
}
