//! Silences, and accepted gaps.

use std::collections::BTreeSet;
use std::time::Duration;

use axum::http::StatusCode;
use ledger::findings::repeats::is_repeat;
use ledger::findings::silence::{EVERYTHING, Silence};
use ledger::findings::{Finding, number};
use ledger::model::text::{self, bounded, fit};
use ledger::model::time::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terminal::now;

use super::routes::Nothing;
use super::{Api, Refusal};
use crate::store::Which;

const DAY: Duration = Duration::from_hours(24);
const MAX_IN_FORCE: usize = 1000;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Silences {
    /// Those in force, to come, and ended in the last 30 days; the latest made first.
    pub silences: Vec<Silence>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Request {
    /// `all`, or the name of a site, switch, host or link, after `site:` and so on if several have it.
    pub scope: String,
    /// Now, if it is left out.
    pub start: Option<Time>,
    pub end: Time,
    /// Accepts a link's gap up to this rate, in place of silencing it.
    pub ceiling_bps: Option<u64>,
    /// The site, switch or port that the accepted direction starts at.
    pub from: Option<String>,
    pub reason: Option<String>,
    pub by: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OfFinding {
    id: String,
    end: Time,
    reason: Option<String>,
    by: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Made {
    /// One for each link, switch and host.
    silences: Vec<Silence>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Named {
    id: String,
}

impl Api {
    async fn scope(&self, wanted: &str, sorts: &[&str]) -> Result<String, Refusal> {
        let (config, sources) = (&self.server.config, self.server.store.sources().await?);
        let (topology, links) = (&self.server.topology, self.server.topology.links());
        let cabled = links.iter().filter_map(|link| Some(&link.host()?.device));
        let hosts = sources.iter().filter(|source| source.is_host).map(|source| &source.name).chain(cabled);
        let mut all: Vec<(&str, String)> = (config.sites.iter().map(|name| ("site", name.clone())))
            .chain(topology.switches.keys().map(|name| ("switch", name.clone())))
            .chain(hosts.map(|name| ("host", name.clone())))
            .chain(links.iter().map(|link| ("link", link.name.clone())))
            .chain(topology.bundles().map(|bundle| ("link", bundle.name)))
            .filter(|(sort, _)| sorts.contains(sort))
            .collect();
        all.sort();
        all.dedup();
        let (by_port, scope) =
            (topology.find(wanted).map(|link| &link.name), |(sort, name): &(&str, String)| format!("{sort}:{name}"));
        let is_meant = |one: &&(&str, String)| {
            one.1 == wanted || scope(one) == wanted || (one.0 == "link" && by_port == Some(&one.1))
        };
        match &all.iter().filter(is_meant).map(scope).collect::<Vec<_>>()[..] {
            [only] => Ok(only.clone()),
            [] if wanted == EVERYTHING && sorts.len() > 1 => Ok(wanted.into()),
            [] => Err(Refusal::unknown(
                &sorts.join(" or "),
                wanted,
                all.into_iter().map(|(_, name)| name),
                "reconcile status",
            )),
            several => Err(Refusal::bad(format!("say which is meant: {}", several.join(" or ")))),
        }
    }

    /// The end of the link `scope` that `from` names.
    fn direction(&self, scope: &str, from: &str) -> Result<String, Refusal> {
        let topology = &self.server.topology;
        let bundle = topology.find_bundle(scope.trim_start_matches("link:"));
        let ends =
            bundle.iter().flat_map(|bundle| [0, 1].map(|end| topology.end_name(bundle, end))).collect::<Vec<_>>();
        let is_meant = |&end: &usize| {
            let mut own = bundle.iter().flat_map(|bundle| &bundle.members).map(|link| &link.ends[end]);
            own.any(|own| {
                own.to_string() == from
                    || own.port().is_some_and(|port| port.device == from)
                    || topology.site_of_end(own).is_some_and(|site| site == from)
            }) || ends[end] == from
        };
        let end = (0..ends.len()).find(is_meant).map(|end| ends[end].clone());
        end.ok_or_else(|| {
            Refusal::bad(format!("\"{}\" is at neither end; they are {}", bounded(from), ends.join(" and ")))
        })
    }

    /// What `request` asks for, but for where it applies.
    fn terms(&self, request: &Request) -> Result<Silence, Refusal> {
        let now = now();
        let start = request.start.unwrap_or(now).max(now);
        let longest = DAY * if request.ceiling_bps.is_some() { 366 } else { 30 };
        if request.end <= start || request.end.since(start) > longest + Duration::from_secs(60) {
            return Err(Refusal::bad(format!(
                "it must end after it starts and after now, and last at most {}",
                text::duration(longest)
            )));
        } else if request.ceiling_bps == Some(0) || (request.from.is_some() && request.ceiling_bps.is_none()) {
            return Err(Refusal::bad("an accepted gap needs a ceiling above zero, and only that has a direction"));
        }
        Ok(Silence {
            start,
            end: request.end,
            ceiling_bps: request.ceiling_bps,
            reason: fit(request.reason.as_deref().unwrap_or_default().trim(), 500),
            by: fit(self.signed(request.by.clone()).unwrap_or_default().trim(), 64),
            made_at: now,
            ..Silence::default()
        })
    }

    /// All of them or none. For one that was asked for already, it gives the earlier.
    async fn add_silences(&self, wanted: Vec<Silence>) -> Result<Vec<Silence>, Refusal> {
        let mut silencing = self.server.store.silencing().await?;
        let standing = silencing.silences(now()).await?;
        let earlier: Vec<_> = wanted.iter().map(|new| standing.iter().find(|old| is_repeat(new, old))).collect();
        if standing.len() + earlier.iter().filter(|old| old.is_none()).count() > MAX_IN_FORCE {
            return Err(Refusal::bad(
                "at most 1,000 silences can be in force or to come; end some, or silence a whole switch or site",
            ));
        }
        let mut made = Vec::new();
        for (new, old) in wanted.iter().zip(earlier) {
            made.push(match old {
                Some(old) => old.clone(),
                None => silencing.add(new).await?,
            });
        }
        silencing.commit().await?;
        Ok(made)
    }
}

pub async fn list(api: Api, _: Nothing) -> Result<Silences, Refusal> {
    Ok(Silences { silences: api.server.store.silences(now() - DAY * 30).await? })
}

pub async fn add(api: Api, request: Request) -> Result<Silence, Refusal> {
    let sorts: &[&str] = if request.ceiling_bps.is_some() { &["link"] } else { &["site", "switch", "host", "link"] };
    let scope = api.scope(request.scope.trim(), sorts).await?;
    let terms = api.terms(&request)?;
    let from = request.from.map(|from| api.direction(&scope, &from)).transpose()?;
    Ok(api.add_silences(vec![Silence { scope, from, ..terms }]).await?.remove(0))
}

fn scopes_of(finding: &Finding) -> BTreeSet<String> {
    let links = finding.links.iter().map(|name| format!("link:{name}"));
    let switches = finding.switches.iter().map(|name| format!("switch:{name}"));
    let hosts = finding.hosts.iter().map(|name| format!("host:{name}"));
    links.chain(switches).chain(hosts).collect()
}

pub async fn add_for_finding(api: Api, OfFinding { id, end, reason, by }: OfFinding) -> Result<Made, Refusal> {
    let found = api.server.store.findings(Which::Numbered(number(&id).unwrap_or(0))).await?.pop();
    let finding = found.ok_or_else(|| {
        let why = format!("there is no finding \"{}\"; `reconcile findings` lists them", bounded(&id));
        Refusal::new(StatusCode::NOT_FOUND, why)
    })?;
    let terms = api.terms(&Request { end, reason, by, ..Request::default() })?;
    let wanted: Vec<Silence> =
        scopes_of(&finding).into_iter().map(|scope| Silence { scope, ..terms.clone() }).collect();
    if wanted.is_empty() {
        return Err(Refusal::bad(format!("{} names no link, switch or host; silence a site, or all", finding.id)));
    }
    Ok(Made { silences: api.add_silences(wanted).await? })
}

pub async fn end(api: Api, Named { id }: Named) -> Result<Silence, Refusal> {
    let number = id.trim().trim_start_matches(['S', 's']).trim_start_matches('-').parse().unwrap_or(0);
    api.server.store.end_silence(number, now()).await?.ok_or_else(|| {
        Refusal::new(
            StatusCode::NOT_FOUND,
            format!("there is no silence \"{}\"; `reconcile silences` lists them", bounded(&id)),
        )
    })
}
