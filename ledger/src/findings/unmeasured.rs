//! Configured links whose ports a switch does not report, as after it renames them: one finding for each switch.

use std::collections::BTreeMap;

use super::links::Look;
use super::{FindingKind, Part, Severity, Sighting, Subject, Watch, silence};
use crate::model::text::{count, fit};
use crate::summary::attendance::Attendance;
use crate::topology::{Link, LinkKind, Port};

struct Missing<'a> {
    look: Look<'a>,
    link: &'a Link,
    port: &'a Port,
}

fn headline(all: &[&Missing], attendance: &Attendance) -> Option<[String; 2]> {
    let Missing { link, port, .. } = all.first()?;
    let others = if all.len() > 1 { format!(" and {}", count(all.len() - 1, "more link")) } else { String::new() };
    let hint = match attendance.missing_ports.get(port).and_then(|missing| missing.new_name.as_ref()) {
        Some(name) => format!("it is likely {} now; correct the link's ends", fit(name, 40)),
        None => "`reconcile probe` lists its ports".into(),
    };
    Some([
        format!("{}{others} NOT MEASURED for ", fit(&link.name, 64)),
        format!(": {} has no port {}; {hint}", fit(&port.device, 32), fit(&port.name, 40)),
    ])
}

pub fn sightings(looks: &[Look], attendance: &Attendance, watch: &Watch) -> Vec<Sighting> {
    let mut by_switch: BTreeMap<&str, Vec<Missing>> = BTreeMap::new();
    for &look in looks.iter().filter(|_| !attendance.missing_ports.is_empty()) {
        for link in &look.bundle.members {
            for port in link.switch_ports().filter(|port| attendance.missing_ports.contains_key(port)) {
                by_switch.entry(&port.device).or_default().push(Missing { look, link, port });
            }
        }
    }
    let mut sightings = Vec::new();
    for (switch, mut all) in by_switch {
        all.sort_by_key(|one| (one.look.answer.kind != LinkKind::Wan, one.look.answer.kind == LinkKind::Host));
        let subject =
            Subject { switch: Some(switch.into()), ..all[0].look.subject(watch, FindingKind::Unmeasured, None) };
        let rules = watch.rules(&subject);
        let mut parts = Vec::new();
        for Missing { look, link, port } in &all {
            let usual = if look.answer.kind == LinkKind::Host { Severity::Info } else { Severity::Warning };
            let part = Part {
                scopes: silence::of_link(watch.topology, &(*link).clone().into()),
                severity: rules.severity_or(subject.kind, usual),
                ..Part::default()
            };
            let during = attendance.missing_ports[*port].during.without(watch.downtime);
            let lasting = during.spans().iter().filter(|span| span.duration() >= watch.pace.window * 2);
            parts.extend(lasting.map(|&span| Part { span, ..part.clone() }));
        }
        for sighting in watch.divide(&subject, parts) {
            let leading = watch.leading(&sighting);
            let own: Vec<&Missing> =
                all.iter().filter(|one| leading.iter().any(|part| part.name() == one.link.name)).collect();
            let link = own.first().map(|first| first.look.bundle.name.clone());
            let subject = Subject { link, ..subject.clone() };
            sightings.push(Sighting { headline: headline(&own, attendance), subject, ..sighting });
        }
    }
    sightings
}
