//! A listener's certificate that is about to expire. Once it has, no agent can report and nobody can sign in.

use super::{FindingKind, Part, Severity, Sighting, Subject, Watch};
use crate::access::certificate::Validity;
use crate::model::text::fit;
use crate::model::time::Span;

/// `certificates` are those in use, by their files.
pub fn sightings(certificates: &[(String, Validity)], watch: &Watch) -> Vec<Sighting> {
    let mut sightings = Vec::new();
    for (file, validity) in certificates.iter().filter(|_| watch.now >= watch.started) {
        let Some(problem) = validity.problem(watch.now) else { continue };
        let subject = Subject { kind: FindingKind::Certificate, file: Some(file.clone()), ..Subject::default() };
        let usual = if validity.is_urgent(watch.now) { Severity::Critical } else { Severity::Warning };
        let start = watch.live(&subject).map_or(watch.now - watch.pace.window, |finding| finding.end);
        let part = Part {
            scopes: vec![format!("certificate:{file}")],
            span: Span::new(start, watch.now),
            severity: watch.rules(&subject).severity_or(subject.kind, usual),
            ..Part::default()
        };
        let name = fit(file.rsplit('/').next().unwrap_or(file), 40);
        let headline = [format!("Reconcile's CERTIFICATE {name}: {problem} (known for "), ")".into()];
        let all = watch.divide(&subject, vec![part]);
        sightings.extend(all.into_iter().map(|sighting| Sighting { headline: Some(headline.clone()), ..sighting }));
    }
    sightings
}
