//! `reconcile silence`, `accept`, `silences` and `unsilence`.

use jiff::tz::TimeZone;
use ledger::findings::silence::Silence;
use ledger::model::text::{self, fit, table};
use ledger::model::time::Time;
use ledger::model::traffic::Rate;

use super::{sentence, span, stamp};

fn effect(silence: &Silence) -> String {
    let from = silence.from.as_ref().map(|end| format!(" from {end}")).unwrap_or_default();
    silence.ceiling_bps.map_or(format!("silences {}", silence.scope), |most| {
        format!("accepts {} on {}{from}", text::rate(Rate(most)), silence.scope)
    })
}

pub fn silence(silence: &Silence, zone: &TimeZone, now: Time) -> String {
    if silence.span().is_empty() {
        return sentence(&format!("{} has ended before its start. It no longer {}.", silence.id, effect(silence)));
    } else if silence.end <= now {
        return sentence(&format!("{} has ended. It no longer {}.", silence.id, effect(silence)));
    }
    sentence(&format!("{} {}, {}.", silence.id, effect(silence), span(silence.span(), zone)))
        + &sentence(&format!("Findings are still recorded. To end it early: reconcile unsilence {}", silence.id))
}

pub fn silences(all: &[Silence], zone: &TimeZone, now: Time) -> String {
    let row = |one: &Silence| {
        let when = match () {
            () if one.span().is_empty() => "ended unused".into(),
            () if one.end <= now => "ended".into(),
            () if one.start > now => format!("from {}", &stamp(one.start, zone)[5..16]),
            () => format!("until {}", &stamp(one.end, zone)[..16]),
        };
        vec![one.id.clone(), fit(&effect(one), 36), when, fit(&one.by, 10), fit(&one.reason, 18)]
    };
    let heading = ["ID", "WHAT", "WHEN", "BY", "WHY"].map(String::from).to_vec();
    if all.is_empty() {
        sentence("There are no silences.")
    } else {
        table(&[heading].into_iter().chain(all.iter().map(row)).collect::<Vec<_>>(), &[])
    }
}
