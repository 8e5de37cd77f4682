//! A diagnosis in words: the answer, the chain root first, what was ruled out and not seen, and the fix.

use jiff::tz::TimeZone;
use ledger::diagnose::diagnosis::{Cause, Certainty, Diagnosis, Step};
use ledger::diagnose::rules::describe;
use ledger::model::host_health::fault::Basis;
use ledger::model::text::percent;
use ledger::model::time::{Span, Time};

use crate::layout::{clock, labelled, sentence, span};

/// The width of the labels on the left.
pub const MARGIN: usize = 11;

fn chains(causes: &[Cause]) -> impl Iterator<Item = &[Cause]> {
    causes.split_inclusive(|cause| cause.leads_to.is_none())
}

fn when(cause: &Cause, zone: &TimeZone) -> String {
    match cause.span().map(|span| [span.start, span.end].map(|at| clock(at, zone))) {
        Some([from, to]) if from != to => format!(", {from} to {to}"),
        Some([at, _]) => format!(", at {at}"),
        None => String::new(),
    }
}

/// The answer in a few sentences.
pub fn opening(host: &str, diagnosis: &Diagnosis, zone: &TimeZone) -> Vec<String> {
    let named = |text: String| vec![if host.is_empty() { text } else { format!("{host}  {text}") }];
    let scope = match diagnosis.basis {
        Basis::Lifetime => " at some time: these are lifetime totals",
        Basis::TwoDumps => " between the two dumps",
        Basis::Log | Basis::Samples => "",
    };
    let mut all = chains(&diagnosis.causes).map(|chain| (&chain[0], &chain[chain.len() - 1]));
    let mut out = match (all.next(), diagnosis.coverage) {
        (Some((root, last)), _) => {
            let (effect, rest) = last.effect.split_at(last.effect.find(';').unwrap_or(last.effect.len()));
            [named(format!("{effect}{}{scope}{rest}", when(last, zone))), vec![format!("Cause: {}.", root.summary)]]
                .concat()
        }
        (None, Some(0.0)) => named("UNKNOWN: no agent watched it in this span.".into()),
        (None, Some(share)) => named(format!("No network fault found. Data for {} of the span.", percent(share))),
        (None, None) => named(match diagnosis.basis {
            Basis::Log => "UNKNOWN: no line of this log tells of a known fault, and a log alone rules none out.".into(),
            _ if diagnosis.ruled_out.is_empty() => {
                "UNKNOWN: nothing in this text shows a fault, or rules one out.".into()
            }
            Basis::Lifetime => "No fault shows in these counters, which are lifetime totals.".into(),
            _ => format!("No fault shows{scope}."),
        }),
    };
    if diagnosis.causes.is_empty() && diagnosis.coverage != Some(0.0) && !diagnosis.not_checked.is_empty() {
        out.push(format!("Not checked: {}.", diagnosis.not_checked.join("; ")));
    }
    out.extend(all.map(|(root, last)| format!("Also: {}{}. Cause: {}.", last.effect, when(last, zone), root.summary)));
    out.extend(diagnosis.warnings.iter().map(|warning| format!("Warning: {}: {}.", warning.effect, warning.summary)));
    out
}

/// The fix for each root cause.
pub fn remedies(Diagnosis { causes, warnings, .. }: &Diagnosis) -> Vec<String> {
    let mut remedies: Vec<String> =
        chains(causes).map(|chain| &chain[0]).chain(warnings).map(|root| root.remedy.clone()).collect();
    remedies.dedup();
    remedies
}

fn step(step: &Step, start: Option<Time>, zone: &TimeZone) -> String {
    let certainty = if step.certainty == Certainty::Seen { "seen" } else { "inferred" };
    let label = match step.at {
        Some(at) if start.is_some_and(|start| start.since(at).as_secs() > 60) => format!("  earlier   {certainty}"),
        Some(at) => format!("  {}  {certainty}", clock(at, zone)),
        None => format!("  {certainty}"),
    };
    labelled(&label, if step.at.is_some() { 22 } else { 12 }, &step.text)
}

/// The first of `lines` after `label`, and the others under it.
fn section(label: &str, lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().enumerate().map(|(n, line)| labelled(if n == 0 { label } else { "" }, MARGIN, &line)).collect()
}

fn host_line(diagnosis: &Diagnosis) -> Option<String> {
    const BARE: [&str; 4] = ["instance", "instance_type", "zone", "driver"];
    let facts = &diagnosis.facts;
    let first = BARE.iter().filter_map(|key| facts.get(*key).cloned());
    let rest = facts.iter().filter(|(key, _)| !BARE.contains(&key.as_str())).map(|(key, value)| match key.as_str() {
        "cores" => format!("{value} core{}", if value == "1" { "" } else { "s" }),
        _ => format!("{key} {value}"),
    });
    (!facts.is_empty()).then(|| first.chain(rest).collect::<Vec<_>>().join(", "))
}

/// `host` is empty for pasted text.
pub fn render(host: &str, diagnosis: &Diagnosis, zone: &TimeZone) -> String {
    let Diagnosis { causes, warnings, start, end, .. } = diagnosis;
    let mut about =
        start.zip(*end).map(|(start, end)| labelled("Span", 6, &span(Span::new(start, end), zone))).unwrap_or_default();
    let (label, indent) = if host.is_empty() { ("Driver", 8) } else { ("Host", 6) };
    about.extend(host_line(diagnosis).map(|line| labelled(label, indent, &line)));
    let hanging = |line: &String| match line.split_once(' ') {
        Some((label @ ("Also:" | "Warning:"), rest)) => labelled(label, label.len() + 1, rest),
        _ => sentence(line),
    };
    let mut parts = vec![opening(host, diagnosis, zone).iter().map(hanging).collect(), about];
    let listed = |heading: &str, chain: &[Cause]| {
        let names: Vec<&str> = chain.iter().map(|cause| cause.cause.name()).collect();
        let steps = chain.iter().flat_map(|cause| &cause.evidence).map(|one| step(one, *start, zone));
        format!("{heading}  {}\n{}", names.join(" -> "), steps.collect::<String>())
    };
    parts.extend(chains(causes).map(|chain| listed("CHAIN", chain)));
    parts.extend(warnings.chunks(1).map(|warning| listed("AT RISK", warning)));
    let hurt = diagnosis.hurt.iter().map(|hurt| match &hurt.owner {
        Some(owner) => format!("{} {}", describe(owner), hurt.text),
        None => hurt.text.clone(),
    });
    parts.push(
        [
            section("HURT", hurt),
            section("RULED OUT", Some(diagnosis.ruled_out.join(", ")).filter(|all| !all.is_empty())),
            section("NOTED", diagnosis.notes.iter().cloned()),
            section("NOT SEEN", diagnosis.blind.iter().cloned()),
        ]
        .concat(),
    );
    parts.push(section("FIX", remedies(diagnosis)));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}
