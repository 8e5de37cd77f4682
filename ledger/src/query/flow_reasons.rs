//! How a port's flow samples compare with its counter, in words.

use std::collections::BTreeSet;

use crate::answer::flows::{FlowCheck, Mismatch};
use crate::flows::check::Comparison;
use crate::flows::points::{Spot, View};
use crate::flows::record::{FlowRecord, PointRecord};
use crate::model::series::whole;
use crate::model::text::{brief, count, number, percent, some_of};
use crate::model::time::MINUTE;

fn of_the_counter(ratio: f64) -> String {
    match ratio {
        ..1.0 => format!("{} of", percent(ratio)),
        ..1.5 => format!("{:.0}% of", ratio * 100.0),
        _ => format!("{ratio:.1} times"),
    }
}

/// The rate that would make the samples fit. Most switches sample one in a power of two.
fn fitting_rate(rate: u32, shown: &Comparison, ratio: f64) -> u64 {
    let fitting = f64::from(rate) / ratio.max(f64::MIN_POSITIVE);
    let noise = 0.1 + 2.0 / shown.sampled.samples.max(1.0).sqrt();
    let [binary, decimal] = [2.0_f64, 10.0].map(|base| base.powf(fitting.log(base).round()));
    let near = |round: &f64| (round / fitting - 1.0).abs();
    let nearest = if near(&binary) <= near(&decimal) { binary } else { decimal };
    whole(if near(&nearest) <= noise { nearest } else { fitting }).max(1)
}

const ALL_PORTS: &str = "that all its ports are sampled, for IPv4 and IPv6";
const SAME_INDEXES: &str = "that it exports the ifIndexes that it gives by gNMI or SNMP";

/// A rate that merely makes the sums fit would give wrong names, so it is advised only if it is the switch's real one.
fn cause(spot: &Spot, point: &PointRecord, shown: &Comparison, ratio: f64) -> String {
    let fitting = fitting_rate(point.rate.unwrap_or(1), shown, ratio);
    let set = format!("only if it is really set to that, set flow_sampling = {fitting} in its [[switch]]");
    let lost = point.exporting.lost;
    let otherwise = match () {
        () if (1.7..2.3).contains(&ratio) => "that it does not sample each packet twice, in and out",
        () if ratio > 1.0 => "that it exports here only once",
        () if point.exporting.delay > MINUTE * 2 => "that its active timeout is 10 s",
        () => ALL_PORTS,
    };
    let given = match point.rate {
        _ if ratio < 1.0 && lost >= (1.0 - ratio) / 2.0 => {
            let fix = "check the path and its limit on exports, or sample less often";
            return format!("{} of what it exports is lost on the way; {fix}", percent(lost));
        }
        _ if spot.view == View::BySite && (0.5..1.5).contains(&ratio) => {
            return "its records name no ports, and their addresses do not place them; have it export its ifIndexes"
                .into();
        }
        None if fitting == 1 => return format!("it gives no sampling rate; see {otherwise}, and {SAME_INDEXES}"),
        None => "it gives no sampling rate, as it should in its sampler options".into(),
        Some(rate) => format!("the sampling rate is given as 1 in {}", number(rate.into())),
    };
    format!(
        "{given}, and the counter fits 1 in {}; {set}. Otherwise see {otherwise}, and {SAME_INDEXES}",
        number(fitting)
    )
}

/// `shown` is the time in which they differed, and `new_rate` one that has come into force since.
pub(super) fn mismatch(spot: &Spot, point: &PointRecord, shown: &Comparison, new_rate: Option<u32>) -> String {
    let way = if spot.sending { "out" } else { "in" };
    let Some(ratio) = shown.ratio().filter(|&ratio| ratio < 1e6) else {
        return format!(
            "flow samples show traffic {way} at {} and its counter shows none; see {SAME_INDEXES}",
            spot.port
        );
    };
    let changed = |rate: u32| {
        format!("they are from before its sampling rate became 1 in {}; ask about the time since", number(rate.into()))
    };
    let cause = new_rate.map_or_else(|| cause(spot, point, shown, ratio), changed);
    format!("flow samples come to {} the bytes {way} at {}: {cause}", of_the_counter(ratio), spot.port)
}

/// What is wrong with one switch's samples, by the checks of any links. A wrong rate would show alike on all its ports.
pub fn of_switch<'a>(switch: &str, checks: impl Iterator<Item = &'a FlowCheck> + Clone) -> Option<String> {
    let is_own = |port: &str| port.split(':').next() == Some(switch);
    let all = checks.clone().flat_map(|check| &check.mismatches).filter(|one| is_own(&one.port) && !one.is_past);
    let all: Vec<&Mismatch> = all.collect();
    let first = all.first()?;
    let is_over = |one: &Mismatch| one.ratio.is_none_or(|ratio| ratio > 1.0);
    if let Some(other) = all.iter().find(|one| is_over(one) != is_over(first)) {
        let [over, under] = if is_over(first) { [first, other] } else { [other, first] }.map(|one| &one.port);
        return Some(format!(
            "flow samples show more than the counter at {over} and less at {under}, so its rate is not the cause; see {SAME_INDEXES}"
        ));
    }
    let others: BTreeSet<&str> = all.iter().map(|one| one.port.as_str()).filter(|port| *port != first.port).collect();
    let also = (!others.is_empty()).then(|| format!(". They also differ at {}", some_of(others)));
    let agreeing = checks.flat_map(|check| &check.sampled_at).find(|port| is_own(port));
    let but = agreeing.map(|port| format!(". Some agree, at {port}, so a wrong rate is unlikely"));
    Some([Some(first.reason.clone()), also, but].into_iter().flatten().collect())
}

pub(super) fn agreement(check: &FlowCheck, ratio: f64, point: &PointRecord) -> String {
    let rate = match point.rate.filter(|&rate| rate > 1) {
        Some(rate) => format!(", 1 in {},", number(rate.into())),
        None => ", which needed no scaling,".into(),
    };
    let part = check
        .is_partial()
        .then(|| format!("; they cover only {} of the bytes, which widens the errors", percent(check.covered)));
    format!(
        "flow samples at {}{rate} come to {} the counter{}",
        some_of(&check.sampled_at),
        of_the_counter(ratio),
        part.unwrap_or_default()
    )
}

pub(super) fn too_few(record: &FlowRecord) -> String {
    let points = || record.points.values();
    let delay = points().map(|one| one.exporting.delay).max().unwrap_or_default();
    let checked = points().map(|one| one.agreeing.sampled.samples).fold(0.0, f64::max);
    if points().any(|one| one.agreeing.seconds < one.covered.seconds / 2.0) {
        let fix = if delay > MINUTE / 2 { ", or set the switch's active timeout to 10 s" } else { "" };
        format!("its flow records are not all in, since they take up to {}; ask again later{fix}", brief(delay))
    } else {
        format!(
            "{} in so short a time cannot be checked against the counter; ask about a longer span",
            count(whole(checked), "flow sample")
        )
    }
}
