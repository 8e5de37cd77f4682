//! Silences, and accepted gaps.

use std::time::Duration;

use axum::http::StatusCode;
use ledger::findings::silence::{EVERYTHING, Silence};
use ledger::model::text::{self, bounded, fit};
use ledger::model::time::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terminal::now;

use super::routes::Nothing;
use super::{Api, Refusal};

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
}

pub async fn list(api: Api, _: Nothing) -> Result<Silences, Refusal> {
    Ok(Silences { silences: api.server.store.silences(now() - DAY * 30).await? })
}

pub async fn add(
    api: Api,
    Request { scope, start, end, ceiling_bps, from, reason, by }: Request,
) -> Result<Silence, Refusal> {
    let (now, topology) = (now(), &api.server.topology);
    let (sorts, longest): (&[&str], _) =
        if ceiling_bps.is_some() { (&["link"], DAY * 366) } else { (&["site", "switch", "host", "link"], DAY * 30) };
    let (scope, start) = (api.scope(scope.trim(), sorts).await?, start.unwrap_or(now).max(now));
    if end <= start || end.since(start) > longest + Duration::from_secs(60) {
        return Err(Refusal::bad(format!(
            "it must end after it starts and after now, and last at most {}",
            text::duration(longest)
        )));
    } else if ceiling_bps == Some(0) || (from.is_some() && ceiling_bps.is_none()) {
        return Err(Refusal::bad("an accepted gap needs a ceiling above zero, and only that has a direction"));
    } else if api.server.store.silences(now).await?.len() >= MAX_IN_FORCE {
        return Err(Refusal::bad(
            "1,000 silences are in force or to come; end some, or silence a whole switch or site",
        ));
    }
    let direction = |from: String| {
        let ends = topology
            .find_bundle(scope.trim_start_matches("link:"))
            .map(|bundle| bundle.members[0].ends.clone())
            .unwrap_or_default();
        let is_meant = |end: &&ledger::topology::End| {
            end.to_string() == from
                || end.port().is_some_and(|port| port.device == from)
                || topology.site_of_end(end) == Some(&from)
        };
        let end = ends.iter().find(is_meant).map(ToString::to_string);
        end.ok_or_else(|| {
            Refusal::bad(format!("\"{}\" is at neither end; they are {} and {}", bounded(&from), ends[0], ends[1]))
        })
    };
    let [reason, by] =
        [(reason, 500), (api.signed(by), 64)].map(|(text, most)| fit(text.unwrap_or_default().trim(), most));
    let silence = Silence {
        id: String::new(),
        from: from.map(direction).transpose()?,
        scope,
        start,
        end,
        ceiling_bps,
        reason,
        by,
        made_at: now,
    };
    Ok(api.server.store.add_silence(silence).await?)
}

pub async fn end(api: Api, Named { id }: Named) -> Result<Silence, Refusal> {
    let (store, number) =
        (&api.server.store, id.trim().trim_start_matches(['S', 's']).trim_start_matches('-').parse().unwrap_or(0));
    store.end_silence(number, now()).await?;
    let found = store.silences(Time::default()).await?.into_iter().find(|silence| silence.id == format!("S-{number}"));
    found.ok_or_else(|| {
        Refusal::new(
            StatusCode::NOT_FOUND,
            format!("there is no silence \"{}\"; `reconcile silences` lists them", bounded(&id)),
        )
    })
}
