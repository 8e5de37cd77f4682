//! How a port's flow samples compare with its counter, in words.

use crate::answer::flows::FlowCheck;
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
    let noise = 0.03 + 2.0 / shown.sampled.samples.max(1.0).sqrt();
    let [binary, decimal] = [2.0_f64, 10.0].map(|base| base.powf(fitting.log(base).round()));
    let near = |round: &f64| (round / fitting - 1.0).abs();
    let nearest = if near(&binary) <= near(&decimal) { binary } else { decimal };
    whole(if near(&nearest) <= noise { nearest } else { fitting }).max(1)
}

fn cause(spot: &Spot, point: &PointRecord, shown: &Comparison, ratio: f64) -> String {
    let fitting = fitting_rate(point.rate.unwrap_or(1), shown, ratio);
    let set = format!("set flow_sampling = {fitting} in its [[switch]]");
    let lost = point.exporting.lost;
    let is_twice = (1.7..2.3).contains(&ratio);
    let some_ports = "only some of its ports may be sampled: enable sampling on all of them";
    match point.rate {
        _ if ratio < 1.0 && lost >= (1.0 - ratio) / 2.0 => format!(
            "{} of what it exports is lost on the way; check the path and its limit on exports, or sample less often",
            percent(lost)
        ),
        _ if spot.view == View::BySite && ratio > 0.5 => {
            "its records name no ports, and their addresses do not place them; have it export its ifIndexes".into()
        }
        None if ratio < 0.6 => format!(
            "it gives no sampling rate, and the counter fits 1 in {}; have it export its sampler options, or {set}",
            number(fitting)
        ),
        _ if is_twice => {
            format!("it may sample each packet twice, or twice as often as it says; sample on ingress only, or {set}")
        }
        None if ratio < 1.0 => {
            format!("it gives no sampling rate, and leaves some traffic out; {some_ports}, for IPv4 and IPv6")
        }
        None => {
            "it gives no sampling rate, and tells of more than the port carried; check that it is exported only once"
                .into()
        }
        Some(rate) => {
            let also = match spot.view {
                _ if ratio > 1.0 => String::new(),
                _ if point.exporting.delay > MINUTE * 2 => {
                    ". Or its records come late: set its active timeout to 10 s".into()
                }
                View::Here => String::new(),
                _ => format!(". Or {some_ports}"),
            };
            format!(
                "the sampling rate is given as 1 in {}, and the counter fits 1 in {}; correct it on the switch, or {set}{also}",
                number(rate.into()),
                number(fitting)
            )
        }
    }
}

/// `shown` is the time in which they differed.
pub fn mismatch(spot: &Spot, point: &PointRecord, shown: &Comparison) -> String {
    let way = if spot.sending { "out" } else { "in" };
    let Some(ratio) = shown.ratio().filter(|&ratio| ratio < 1e6) else {
        return format!(
            "flow samples show traffic {way} at {} and its counter shows none; the switch may export other ifIndexes than it \
             gives by gNMI or SNMP: have it use the same, and keep them over restarts",
            spot.port
        );
    };
    let cause = cause(spot, point, shown, ratio);
    format!("flow samples come to {} the bytes {way} at {}: {cause}", of_the_counter(ratio), spot.port)
}

pub fn agreement(check: &FlowCheck, ratio: f64, point: &PointRecord) -> String {
    let rate = match point.rate.filter(|&rate| rate > 1) {
        Some(rate) => format!(", 1 in {},", number(rate.into())),
        None => ", which needed no scaling,".into(),
    };
    let part = check.is_partial().then(|| {
        format!("; they cover only {} of the bytes, and the figures are of that part", percent(check.covered))
    });
    format!(
        "flow samples at {}{rate} come to {} the counter{}",
        some_of(&check.sampled_at),
        of_the_counter(ratio),
        part.unwrap_or_default()
    )
}

pub fn too_few(record: &FlowRecord) -> String {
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
