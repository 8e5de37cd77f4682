//! A diagnosis in words: the answer, the chain root first, what was ruled out and not seen, and the fix.

use std::time::Duration;

use jiff::tz::TimeZone;
use ledger::diagnose::diagnosis::{Cause, CauseKind, Certainty, Diagnosis, Step, chains};
use ledger::diagnose::rules::describe;
use ledger::model::host_health::fault::Basis;
use ledger::model::text::{count, percent};
use ledger::model::time::{Span, Time};

use crate::layout::{labelled, sentence, span};

/// The width of the labels on the left.
pub const MARGIN: usize = 11;
/// The most chains with one root cause that the first lines tell of.
const REPEATS: usize = 3;

/// Writes a diagnosis's times: with their dates, if its span has more than one day.
#[derive(Clone, Copy)]
struct Clock<'a> {
    zone: &'a TimeZone,
    has_dates: bool,
}

impl<'a> Clock<'a> {
    fn of(diagnosis: &Diagnosis, zone: &'a TimeZone) -> Self {
        let day = |at: Time| zone.to_datetime(at.timestamp()).date();
        // A span does not hold its end, so a whole day is one day.
        let last = diagnosis.end.map(|end| day(end - Duration::from_nanos(1)));
        Self { zone, has_dates: diagnosis.start.map(day) != last }
    }

    fn at(self, at: Time) -> String {
        let format = if self.has_dates { "%b %d %T" } else { "%T" };
        self.zone.to_datetime(at.timestamp()).strftime(format).to_string()
    }
}

fn when(cause: &Cause, clock: Clock) -> String {
    match cause.span().map(|span| [span.start, span.end].map(|at| clock.at(at))) {
        Some([from, to]) if from != to => format!(", {from} to {to}"),
        Some([at, _]) => format!(", at {at}"),
        None => String::new(),
    }
}

/// The chains after the first. Of a cause that keeps coming back, the later ones are only counted.
fn also(causes: &[Cause], clock: Clock) -> Vec<String> {
    let mut seen: Vec<CauseKind> = causes.iter().take(1).map(|root| root.cause).collect();
    let mut lines = Vec::new();
    for chain in chains(causes).skip(1) {
        let root = &chain[0];
        let last = &chain[chain.len() - 1];
        if seen.iter().filter(|kind| **kind == root.cause).count() < REPEATS {
            lines.push(format!("Also: {}{}. Cause: {}.", last.effect, when(last, clock), root.summary));
        }
        seen.push(root.cause);
    }
    let rest = seen.len().saturating_sub(lines.len() + 1);
    lines.extend((rest > 0).then(|| format!("And {} like these, below.", count(rest, "more incident"))));
    lines
}

/// The answer in a few sentences.
pub fn opening(host: &str, diagnosis: &Diagnosis, zone: &TimeZone) -> Vec<String> {
    let named = |text: String| vec![if host.is_empty() { text } else { format!("{host}  {text}") }];
    let scope = match diagnosis.basis {
        Basis::Lifetime => " at some time: these are lifetime totals",
        Basis::TwoDumps => " between the two dumps",
        Basis::Log | Basis::Samples => "",
    };
    let clock = Clock::of(diagnosis, zone);
    let first = chains(&diagnosis.causes).next().map(|chain| (&chain[0], &chain[chain.len() - 1]));
    let mut out = match (first, diagnosis.coverage) {
        (Some((root, last)), _) => {
            let (effect, rest) = last.effect.split_at(last.effect.find(';').unwrap_or(last.effect.len()));
            [named(format!("{effect}{}{scope}{rest}", when(last, clock))), vec![format!("Cause: {}.", root.summary)]]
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
    // A slight cause can pass for the whole story.
    let is_slight = diagnosis.causes.iter().all(|cause| cause.minor);
    if is_slight && diagnosis.coverage != Some(0.0) && !diagnosis.not_checked.is_empty() {
        out.push(format!("Not checked: {}.", diagnosis.not_checked.join("; ")));
    }
    out.extend(also(&diagnosis.causes, clock));
    out.extend(diagnosis.warnings.iter().map(|warning| format!("Warning: {}: {}.", warning.effect, warning.summary)));
    out
}

/// The fix for each root cause.
pub fn remedies(Diagnosis { causes, warnings, .. }: &Diagnosis) -> Vec<String> {
    let mut remedies: Vec<String> = Vec::new();
    for root in chains(causes).map(|chain| &chain[0]).chain(warnings) {
        if !remedies.contains(&root.remedy) {
            remedies.push(root.remedy.clone());
        }
    }
    remedies
}

fn step(step: &Step, start: Option<Time>, clock: Clock) -> String {
    let certainty = if step.certainty == Certainty::Seen { "seen" } else { "inferred" };
    let Some(at) = step.at else { return labelled(&format!("  {certainty}"), 12, &step.text) };
    let time = clock.at(at);
    let width = time.len();
    let time = if start.is_some_and(|start| start.since(at).as_secs() > 60) { "earlier" } else { &time };
    labelled(&format!("  {time:<width$}  {certainty}"), width + 14, &step.text)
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

/// The first lines, the span and the host. `host` is empty for pasted text.
pub fn head(opening: &[String], host: &str, diagnosis: &Diagnosis, zone: &TimeZone) -> String {
    let Diagnosis { start, end, .. } = diagnosis;
    let mut about =
        start.zip(*end).map(|(start, end)| labelled("Span", 6, &span(Span::new(start, end), zone))).unwrap_or_default();
    let (label, indent) = if host.is_empty() { ("Driver", 8) } else { ("Host", 6) };
    about.extend(host_line(diagnosis).map(|line| labelled(label, indent, &line)));
    let hanging = |line: &String| match line.split_once(' ') {
        Some((label @ ("Also:" | "Warning:"), rest)) => labelled(label, label.len() + 1, rest),
        _ => sentence(line),
    };
    paragraphs(vec![opening.iter().map(hanging).collect(), about])
}

fn paragraphs(mut parts: Vec<String>) -> String {
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

/// Who its peers are, who was hurt, and what was ruled out, noted and not seen.
pub fn remarks(diagnosis: &Diagnosis) -> String {
    let hurt = diagnosis.hurt.iter().map(|hurt| match &hurt.owner {
        Some(owner) => format!("{} {}", describe(owner), hurt.text),
        None => hurt.text.clone(),
    });
    [
        section("PEERS", diagnosis.peer_names.iter().map(|(address, name)| format!("{address} is {name}"))),
        section("HURT", hurt),
        section("RULED OUT", Some(diagnosis.ruled_out.join(", ")).filter(|all| !all.is_empty())),
        section("NOTED", diagnosis.notes.iter().cloned()),
        section("NOT SEEN", diagnosis.blind.iter().cloned()),
    ]
    .concat()
}

/// The chains, the remarks and the fix.
pub fn body(diagnosis: &Diagnosis, zone: &TimeZone) -> String {
    let clock = Clock::of(diagnosis, zone);
    let listed = |heading: &str, chain: &[Cause]| {
        let names: Vec<&str> = chain.iter().map(|cause| cause.cause.name()).collect();
        let minor = if chain.iter().all(|cause| cause.minor) { " (minor)" } else { "" };
        let steps = chain.iter().flat_map(|cause| &cause.evidence).map(|one| step(one, diagnosis.start, clock));
        format!("{heading}  {}{minor}\n{}", names.join(" -> "), steps.collect::<String>())
    };
    let mut parts: Vec<String> = chains(&diagnosis.causes).map(|chain| listed("CHAIN", chain)).collect();
    parts.extend(diagnosis.warnings.chunks(1).map(|warning| listed("AT RISK", warning)));
    parts.push(remarks(diagnosis));
    parts.push(section("FIX", remedies(diagnosis)));
    paragraphs(parts)
}

/// `host` is empty for pasted text.
pub fn render(host: &str, diagnosis: &Diagnosis, zone: &TimeZone) -> String {
    paragraphs(vec![head(&opening(host, diagnosis, zone), host, diagnosis, zone), body(diagnosis, zone)])
}
