//! Services whose own figures are not what the kernel saw them move.

use std::collections::BTreeMap;

use super::{FindingKind, Part, Severity, Sighting, Subject, Watch, silence};
use crate::model::text::{fit, percent, rate, some_of};
use crate::model::time::Span;
use crate::model::time::share_within;
use crate::model::traffic::{Rate, total};
use crate::samples::books::Books;
use crate::samples::books::Reckoning;

/// A difference below a tenth, or below this, may be headers, handshakes and timing.
const LEAST: Rate = Rate(100_000);

/// Over the time in `look` that it has reported on, if that is at least half: the kernel's payload, and its own.
fn compare(own: &Reckoning, look: Span) -> Option<(Span, [u64; 2])> {
    let within = own.reported.iter().map(|(span, _)| *span).filter(|span| look.contains(span.end));
    let span = within
        .reduce(Span::hull)
        .map(|span| Span::new(span.start.max(look.start - crate::samples::books::MAX_WINDOW), span.end))?;
    let sums =
        [&own.kernel, &own.reported].map(|all| total(all.iter().map(|&(own, bytes)| share_within(span, own, bytes))));
    let least = (sums[0].max(sums[1]) / 10).max(LEAST.bytes_in(span.duration()));
    (span.duration() >= look.duration() / 2 && sums[0].abs_diff(sums[1]) > least).then_some((span, sums))
}

/// A host, whether it received, the time, and the kernel's and the service's figure.
type Difference<'a> = (&'a String, bool, Span, [u64; 2]);

pub fn sightings(books: &Books, watch: &Watch) -> Vec<Sighting> {
    let mut by_service: BTreeMap<&String, Vec<_>> = BTreeMap::new();
    for ((service, host, received), own) in &books.reckonings {
        let look = watch.pace.span(books);
        // Where the agent missed a window, or has yet to report it, the kernel's figure is short.
        let Some(watched) = books.roster.get(host).and_then(|known| known.reported.overlap(look)) else { continue };
        let is_whole = |span: &Span| {
            watched.start <= span.start.max(look.start)
                && crate::samples::missing_reports::absences(books, host, *span).is_empty()
        };
        let found = compare(own, Span::new(look.start, watched.end)).filter(|(span, _)| is_whole(span));
        by_service.entry(service).or_default().extend(found.map(|(span, sums)| (host, *received, span, sums)));
    }
    let sighting = |(service, all): (&String, Vec<Difference>)| {
        let &(_, received, span, [kernel, reported]) = all.iter().max_by_key(|(.., sums)| sums[0].abs_diff(sums[1]))?;
        let subject = Subject { kind: FindingKind::Misreported, service: Some(service.clone()), ..Subject::default() };
        let severity = watch.rules(&subject).severity_or(subject.kind, Severity::Info);
        let verb = if received { "received" } else { "sent" };
        let (hosts, off) = (
            some_of(all.iter().map(|(host, ..)| host).collect::<std::collections::BTreeSet<_>>()),
            rate(Rate::of(kernel.abs_diff(reported), span.duration())),
        );
        let headline = if kernel > reported {
            let share = percent(1.0 - reported as f64 / kernel as f64);
            [
                format!("{}'s logs are MISSING {share} of what it {verb} for ", fit(service, 32)),
                format!(": {off}, on {hosts}"),
            ]
        } else {
            [
                format!("{} REPORTS {off} more than it {verb} for ", fit(service, 32)),
                format!(", on {hosts}; check its uid, program or unit, and for compression"),
            ]
        };
        let parts = all.iter().map(|(host, _, span, _)| Part {
            span: *span,
            severity,
            ..Part::behind_switches(silence::of_host(books, host))
        });
        let all = watch.divide(&subject, parts.collect());
        Some(all.into_iter().map(move |sighting| Sighting { headline: Some(headline.clone()), ..sighting }))
    };
    by_service.into_iter().filter_map(sighting).flatten().collect()
}
