//! What people changed: the network's configuration, and findings.

use std::time::Duration;

use ledger::model::text::rate;
use ledger::model::time::{Span, Time};
use ledger::topology::history::Change;
use ledger::topology::{Entry, Link, PortUse, Route, Switch};
use schemars::JsonSchema;
use serde::Deserialize;
use terminal::now;

use super::{Api, Refusal, asked};
use crate::answers::changes::{Changes, Deed, Difference};
use crate::store::Which;

const MOST: usize = 1000;
/// A finding can be resolved long after it was last seen: it stays open for a day without data, and then for
/// `clear_after`, which is at most another.
const LINGERS: Duration = Duration::from_hours(3 * 24);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// Without these, the last 30 days.
    at: Option<Time>,
    start: Option<Time>,
    end: Option<Time>,
}

fn list<T: ToString>(values: impl IntoIterator<Item = T>) -> String {
    values.into_iter().map(|value| value.to_string()).collect::<Vec<_>>().join(", ")
}

fn settings(entry: Entry) -> Vec<String> {
    let all = match entry {
        Entry::Site { prefixes, translated, .. } => {
            vec![("prefixes", list(prefixes)), ("translated", list(translated))]
        }
        Entry::Behind { front, .. } => vec![("behind", front)],
        Entry::Stretched { sites, .. } => vec![("sites", list(sites))],
        Entry::Switch(_, Switch { site, habits }) => vec![
            ("site", site),
            ("counters' age", ledger::model::text::duration(habits.cache_age)),
            ("framing", habits.framing.per_frame.to_string()),
        ],
        Entry::Link(Link { ends, capacity, framing, encapsulation, bundle, circuit, .. }) => vec![
            ("ends", list(ends)),
            ("capacity", list(capacity.map(rate))),
            ("framing", list(framing)),
            ("encapsulation", list(Some(encapsulation).filter(|&bytes| bytes != 0))),
            ("bundle", list(bundle)),
            ("circuit", list(circuit)),
        ],
        Entry::Port(PortUse { role, name, addresses, team, .. }) => vec![
            ("role", format!("{role:?}").to_lowercase()),
            ("name", list(name)),
            ("addresses", list(addresses)),
            ("team", list(team)),
        ],
        Entry::Service(ledger::topology::Service { uid, program, unit, site, .. }) => {
            vec![("uid", list(uid)), ("program", list(program)), ("unit", list(unit)), ("site", list(site))]
        }
        Entry::Route(Route { links, .. }) => vec![("links", list(links))],
    };
    all.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| format!("{key}: {value}")).collect()
}

pub async fn changes(api: Api, Question { at, start, end }: Question) -> Result<Changes, Refusal> {
    let now = now();
    let span = match at.or(start).or(end) {
        None => Span::new(now - Duration::from_hours(30 * 24), now),
        Some(_) => asked::long_span(at, start, end, now)?,
    };
    let difference = |(change, entries): (Change, [Option<Entry>; 2])| {
        let both = entries.map(|entry| entry.map(settings).unwrap_or_default());
        let [before, after] =
            [0, 1].map(|side| both[side].iter().filter(|line| !both[1 - side].contains(line)).cloned().collect());
        Difference { change, before, after }
    };
    let mut steps = Vec::new();
    for finding in api.server.store.findings(Which::During(Span::new(span.start - LINGERS, span.end), None)).await? {
        let deeds = finding.timeline.into_iter().filter(|one| one.by_hand && span.contains(one.at));
        steps.extend(deeds.map(|happening| Deed { finding: finding.id.clone(), happening }));
    }
    steps.sort_by_key(|deed| std::cmp::Reverse(deed.happening.at));
    steps.truncate(MOST);
    let changes = api.server.history.changes_to(span, |_| true).into_iter().rev().take(MOST).map(difference).collect();
    Ok(Changes { span, changes, steps })
}
