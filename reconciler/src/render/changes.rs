//! `reconcile changes`.

use jiff::tz::TimeZone;
use ledger::model::text::count;

use super::{labelled, sentence, span, stamp, under};
use crate::answers::changes::{Changes, Deed, Difference};

fn difference(Difference { change, before, after }: &Difference, zone: &TimeZone) -> String {
    let sides = [("before", before), ("after", after)].into_iter().filter(|(_, settings)| !settings.is_empty());
    let sides: String = sides.map(|(side, all)| labelled("", 4, &format!("{side}: {}", all.join("; ")))).collect();
    labelled("", 2, &format!("{} {}", stamp(change.at, zone), change.what)) + &sides
}

pub fn changes(answer: &Changes, zone: &TimeZone) -> String {
    let changes = count(answer.changes.len(), "change");
    let head = sentence(&format!("{changes} to the configuration, and {} to findings by hand.", answer.steps.len()))
        + &sentence(&span(answer.span, zone));
    let listed: String = answer.changes.iter().map(|one| difference(one, zone)).collect();
    let listed = if listed.is_empty() { listed } else { format!("CONFIGURATION\n{listed}") };
    let step =
        |Deed { finding, happening }: &Deed| format!("{} {finding} {}", stamp(happening.at, zone), happening.what);
    let parts = [head, listed, under("FINDINGS", answer.steps.iter().map(step))];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}
