//! Many links at a glance: those between sites now, any of them as a list, and a site's fabric.

use std::sync::Arc;
use std::time::Duration;

use ledger::answer::{Direction, Explanation, Verdict};
use ledger::model::time::{Span, Time};
use ledger::query::explain::AROUND;
use ledger::query::fabric_map::FabricMap;
use ledger::query::figures::Options;
use ledger::query::link_list::{LinkGlance, Sort};
use ledger::topology::LinkKind;
use ledger::topology::{Port, Topology};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terminal::now;

use super::books::{MOST_REPORTS, measured};
use super::first_agent::FirstAgent;
use super::routes::Nothing;
use super::status;
use super::{Api, Refusal, asked};
use crate::answers::status::{Health, Heard};
use crate::query::{links, uplinks};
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
    #[serde(flatten)]
    map: FabricMap,
}

/// The answers of the latest check for findings, if this server made one lately.
fn latest_check(server: &Server) -> Option<Arc<Vec<Explanation>>> {
    let latest = server.latest.borrow();
    latest
        .at
        .filter(|&at| now().since(at) <= server.pace().look + Duration::from_secs(60))
        .map(|_| Arc::clone(&latest.links))
}

fn without_bundles(answers: links::Answers) -> Arc<Vec<Explanation>> {
    Arc::new(answers.into_iter().map(|(_, answer)| answer).collect())
}

/// Every link over the last few minutes.
pub(super) async fn latest_links(server: &Arc<Server>) -> anyhow::Result<Arc<Vec<Explanation>>> {
    if let Some(links) = latest_check(server) {
        return Ok(links);
    }
    let now = links::present(server).await?;
    Ok(without_bundles(
        links::all(server, Span::new(now - server.pace().look, now), &brief(), now, MOST_REPORTS).await?,
    ))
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
    let links = latest_links(server).await?;
    // Every page asks this. A source is silent only after three windows.
    let sources = server.sources_within(config.timing.window / 2).await?;
    let now = now();
    let lately = Span::new(now - AROUND, now);
    let mut wan: Vec<&Explanation> = links.iter().filter(|link| link.kind == LinkKind::Wan).collect();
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
        wan: wan.into_iter().map(|link| Sort::Concern.glance(link)).collect(),
    })
}

fn has_role(topology: &Topology, link: &Explanation, wanted: &str) -> bool {
    let ends = link.directions.iter().flat_map(|way| way.members.iter().map(|one| &one.from).chain([&way.from]));
    let declared = ends.filter_map(|end| topology.role(&Port::parse(end)?));
    let is_in_a_fabric =
        || topology.find_bundle(&link.link).is_some_and(|one| topology.fabric.role(&one.members[0]).is_some());
    declared.map(serde_json::to_value).chain([serde_json::to_value(link.kind)]).flatten().any(|role| role == wanted)
        || (wanted == "fabric" && link.kind == LinkKind::Other && is_in_a_fabric())
}

/// Every link's, over `span` or the last few minutes; and whether that is so long or old that hosts' links are left out.
async fn answers(api: &Api, span: Option<Span>) -> Result<(Arc<Vec<Explanation>>, bool), Refusal> {
    let server = &api.server;
    let Some(span) = span else { return Ok((latest_links(server).await?, false)) };
    let _turn = api.turn().await?;
    let present = links::present(server).await?;
    if span.duration() <= asked::MAX_SPAN && span.start >= now() - server.config.retention {
        return Ok((without_bundles(links::all(server, span, &brief(), present, MOST_REPORTS).await?), false));
    }
    let mut shared = links::between_sites(server, span, &brief(), present).await?;
    shared.extend(uplinks::all(server, span, &brief(), present, false).await?);
    Ok((without_bundles(shared), true))
}

pub async fn fabric(api: Api, FabricQuestion { site, start, end }: FabricQuestion) -> Result<Fabric, Refusal> {
    let span = asked::long_span(None, start, end, now())?;
    let topology = api.server.topology_at(span.end);
    api.check_site(&topology, &site)?;
    let (links, _) = answers(&api, start.map(|_| span)).await?;
    let mut map = FabricMap::of(&topology, &site, &links);
    let (server, is_now) = (&api.server, now().since(span.end) < AROUND);
    let sources = server.sources_within(server.config.timing.window / 2).await?;
    for (switch, source) in status::switches(&server.config, &sources).filter(|_| is_now) {
        let drawn = map.switches.iter_mut().filter(|drawn| drawn.name == switch.name);
        drawn.for_each(|drawn| {
            drawn.silent = status::heard(server, &switch.name, source, now()).state == Health::Silent
        });
    }
    Ok(Fabric { span: measured(links.iter()).unwrap_or(span), map, site })
}

pub async fn list(api: Api, question: Question) -> Result<LinkList, Refusal> {
    let (Question { start, end, site, role, text, accepted, sort, offset, limit }, server, now) =
        (question, &api.server, now());
    let span = asked::long_span(None, start, end, now)?;
    let topology = server.topology_at(span.end);
    let (links, only_wan) = answers(&api, start.map(|_| span)).await?;
    let (holds, silences) = (asked::holding(text.as_deref()), server.store.silences(now).await?);
    let is_wanted = |link: &&Explanation| {
        (holds(&link.link)
            || link.directions.iter().any(|way| holds(&way.from) || way.members.iter().any(|one| holds(&one.from))))
            && (site.is_none() || link.directions.iter().any(|way| way.from_site == site))
            && role.as_ref().is_none_or(|role| has_role(&topology, link, role))
    };
    let is_accepted = |link: &&Explanation| {
        let is_known = |way: &Direction| {
            let (scopes, rate) = ([format!("link:{}", link.link)], way.gap_bps().unwrap_or(0));
            way.verdict == Verdict::Gap
                && way.concern() == 2
                && silences.iter().any(|one| one.accepts(&scopes, &way.from, rate, now))
        };
        let troubled = || link.directions.iter().filter(|way| way.concern() > 0);
        !accepted && troubled().next().is_some() && troubled().all(is_known)
    };
    let (hidden, mut shown): (Vec<&Explanation>, Vec<_>) = links.iter().filter(is_wanted).partition(is_accepted);
    sort.arrange(&mut shown);
    Ok(LinkList {
        span: measured(links.iter()).unwrap_or(span),
        only_wan,
        total: links.len(),
        matched: shown.len(),
        accepted: hidden.len(),
        links: asked::page(shown, offset, limit.or(Some(DEFAULT_ROWS))).map(|link| sort.glance(link)).collect(),
    })
}
