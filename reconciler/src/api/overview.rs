//! Many links at a glance: those between sites now, any of them as a list, and a site's fabric.

use std::sync::Arc;

use ledger::answer::Explanation;
use ledger::model::time::{Span, Time};
use ledger::query::explain::AROUND;
use ledger::query::fabric_map::FabricMap;
use ledger::query::figures::Options;
use ledger::query::link_list::{LinkGlance, Sort};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terminal::now;

use super::books::measured;
use super::first_agent::FirstAgent;
use super::link_filter::{Filter, Filtered};
use super::routes::Nothing;
use super::status;
use super::{Api, Refusal, asked};
use crate::answers::status::{Health, Heard};
use crate::query::check::{Check, without_bundles};
use crate::query::links;
use crate::state::Server;

const DEFAULT_ROWS: usize = 100;

/// The switches, or the agents that have not said goodbye.
#[derive(Serialize, JsonSchema)]
pub struct Attendance {
    total: usize,
    silent: usize,
    /// The first few.
    silent_names: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
pub struct Overview {
    now: Time,
    simulated: bool,
    /// Null where none is needed.
    login: Option<super::guard::Login>,
    window_seconds: f64,
    /// The end of the latest report of any source, and the time that findings are up to.
    data_until: Option<Time>,
    looked_at: Time,
    sites: Vec<String>,
    has_teams: bool,
    agent_url: String,
    /// Null once there is one.
    first_agent: Option<FirstAgent>,
    switches: Attendance,
    agents: Attendance,
    /// The span that `wan` is of.
    #[serde(flatten)]
    span: Span,
    /// Asking for this gives the same figures.
    asked: Span,
    wan: Vec<LinkGlance>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    /// Without these, the last few minutes.
    start: Option<Time>,
    end: Option<Time>,
    site: Option<String>,
    /// `wan`, `fabric`, `host`, `other`, or the declared role of one of its ports.
    role: Option<String>,
    /// A part of its name or of a port's.
    text: Option<String>,
    /// Also those whose only trouble is an accepted gap.
    #[serde(default)]
    accepted: bool,
    #[serde(default)]
    sort: Sort,
    offset: Option<usize>,
    /// 100 if it is left out.
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub struct LinkList {
    #[serde(flatten)]
    span: Span,
    /// Asking for this gives the same figures. Each link's ends have moved back from it to a counter sample.
    asked: Span,
    /// The span is longer or older than hosts' links are listed for. Those between sites and the uplinks are.
    only_wan: bool,
    total: usize,
    matched: usize,
    /// Those that match and are hidden.
    accepted: usize,
    links: Vec<LinkGlance>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FabricQuestion {
    site: String,
    /// Without these, the last few minutes.
    start: Option<Time>,
    end: Option<Time>,
}

#[derive(Serialize, JsonSchema)]
pub struct Fabric {
    site: String,
    #[serde(flatten)]
    span: Span,
    /// Asking for this gives the same figures. Each link's ends have moved back from it to a counter sample.
    asked: Span,
    #[serde(flatten)]
    map: FabricMap,
}

/// The answers for a list.
struct Listed {
    asked: Span,
    only_wan: bool,
    links: Arc<Vec<Explanation>>,
}

/// Every link over the last few minutes.
async fn latest(server: &Arc<Server>) -> anyhow::Result<Listed> {
    let check = Check::current(server).await?;
    Ok(Listed { asked: check.asked, only_wan: false, links: check.all_links(server).await? })
}

fn brief() -> Options {
    Options { rows: 0, brief: true, claims_only_in_trouble: true, ..Options::default() }
}

fn attendance(all: impl Iterator<Item = Heard>) -> Attendance {
    let (reporting, silent): (Vec<Heard>, Vec<Heard>) =
        all.filter(|one| one.state != Health::Stopped).partition(|one| one.state == Health::Reporting);
    let silent_names = silent.iter().take(5).map(|one| one.name.clone()).collect();
    Attendance { total: reporting.len() + silent.len(), silent: silent.len(), silent_names }
}

pub async fn overview(api: Api, _: Nothing) -> Result<Overview, Refusal> {
    let (server, config) = (&api.server, &api.server.config);
    let Check { asked, between_sites, .. } = Check::current(server).await?;
    // Every page asks this. A source is silent only after three windows.
    let sources = server.sources_within(config.timing.window / 2).await?;
    let now = now();
    let lately = Span::new(now - AROUND, now);
    let mut wan: Vec<&Explanation> = between_sites.iter().collect();
    Sort::Name.arrange(&mut wan);
    let ends = sources.iter().filter_map(|source| Some(source.enrolment.as_ref()?.reported.end));
    Ok(Overview {
        now,
        simulated: config.simulated,
        login: api.who.clone(),
        window_seconds: config.timing.window.as_secs_f64(),
        data_until: ends.max().map(|end| end.min(now)),
        looked_at: server.store.watched().await?.end,
        sites: config.sites.clone(),
        has_teams: !config.teams.is_empty(),
        agent_url: server.agent_url.clone(),
        first_agent: status::agents(config, &sources, now).next().is_none().then(|| FirstAgent::of(server)),
        switches: attendance(
            status::switches(config, &sources).map(|(switch, source)| status::heard(server, &switch.name, source, now)),
        ),
        agents: attendance(
            status::agents(config, &sources, now).map(|source| status::heard(server, &source.name, Some(source), now)),
        ),
        span: measured(wan.iter().copied()).unwrap_or(lately),
        asked,
        wan: wan.into_iter().map(|link| Sort::Concern.glance(link)).collect(),
    })
}

/// Every link's, over `span` or the last few minutes.
async fn answers(api: &Api, span: Option<Span>) -> Result<Listed, Refusal> {
    let Some(span) = span else { return Ok(latest(&api.server).await?) };
    let _turn = api.turn().await?;
    let present = links::present(&api.server).await?;
    let links = without_bundles(api.every_link(span, &brief(), present).await?);
    Ok(Listed { asked: span, only_wan: api.lists_only_shared(span), links })
}

pub async fn fabric(api: Api, FabricQuestion { site, start, end }: FabricQuestion) -> Result<Fabric, Refusal> {
    let span = asked::long_span(None, start, end, now())?;
    let topology = api.server.topology_at(span.end);
    api.check_site(&topology, &site)?;
    let Listed { asked, links, .. } = answers(&api, start.map(|_| span)).await?;
    let mut map = FabricMap::of(&topology, &site, &links);
    let (server, is_now) = (&api.server, now().since(span.end) < AROUND);
    let sources = server.sources_within(server.config.timing.window / 2).await?;
    for (switch, source) in status::switches(&server.config, &sources).filter(|_| is_now) {
        let drawn = map.switches.iter_mut().filter(|drawn| drawn.name == switch.name);
        drawn.for_each(|drawn| {
            drawn.silent = status::heard(server, &switch.name, source, now()).state == Health::Silent
        });
    }
    Ok(Fabric { span: measured(links.iter()).unwrap_or(span), asked, map, site })
}

pub async fn list(api: Api, question: Question) -> Result<LinkList, Refusal> {
    let Question { start, end, site, role, text, accepted, sort, offset, limit } = question;
    let span = asked::long_span(None, start, end, now())?;
    let topology = api.server.topology_at(span.end);
    let Listed { asked, only_wan, links } = answers(&api, start.map(|_| span)).await?;
    let filter = Filter { site, role, text, hide_accepted: !accepted, sort };
    let Filtered { shown, hidden } = filter.apply(&api.server, &topology, links.iter().collect()).await?;
    Ok(LinkList {
        span: measured(links.iter()).unwrap_or(span),
        asked,
        only_wan,
        total: links.len(),
        matched: shown.len(),
        accepted: hidden,
        links: asked::page(shown, offset, limit.or(Some(DEFAULT_ROWS))).map(|link| sort.glance(link)).collect(),
    })
}
