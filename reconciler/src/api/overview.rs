//! Many links at a glance: those between sites now, and any of them as a list.

use std::sync::Arc;
use std::time::Duration;

use ledger::answer::{Direction, Explanation, Verdict};
use ledger::model::time::{Span, Time};
use ledger::query::explain::{AROUND, Options};
use ledger::query::link_list::{LinkGlance, Sort};
use ledger::topology::LinkKind;
use ledger::topology::{Port, Topology};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use terminal::now;

use super::books::measured;
use super::routes::Nothing;
use super::status;
use super::{Api, Refusal, asked};
use crate::answers::status::{Health, Heard};
use crate::state::Server;

const DEFAULT_ROWS: usize = 100;
/// A list is wanted at once, and has only the links between sites if it would take more reports than this.
const MOST_REPORTS: f64 = 50_000.0;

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
    /// `wan`, `host`, `other`, or the declared role of one of its ports.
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
    /// The span has too many samples, and only the links between sites have rollups.
    only_wan: bool,
    total: usize,
    matched: usize,
    /// Those that match and are hidden.
    accepted: usize,
    links: Vec<LinkGlance>,
}

impl Server {
    /// The answers of the latest look for findings; none if that is too old.
    pub(super) fn latest_links(&self) -> Arc<Vec<Explanation>> {
        self.latest.borrow().fresh(self.pace().look + Duration::from_secs(60))
    }
}

fn brief() -> Options {
    Options { rows: 0, ..Options::default() }
}

fn attendance(all: impl Iterator<Item = Heard>) -> Attendance {
    let (reporting, silent): (Vec<Heard>, Vec<Heard>) =
        all.filter(|one| one.state != Health::Stopped).partition(|one| one.state == Health::Reporting);
    let silent_names = silent.iter().take(5).map(|one| one.name.clone()).collect();
    Attendance { total: reporting.len() + silent.len(), silent: silent.len(), silent_names }
}

pub async fn overview(api: Api, _: Nothing) -> Result<Overview, Refusal> {
    let (server, config) = (&api.server, &api.server.config);
    let (sources, now, mut links) = (server.store.sources().await?, now(), server.latest_links());
    let lately = Span::new(now - AROUND, now);
    if links.is_empty() {
        links = server.wan_from_rollups(lately, &brief()).await?.into();
    }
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
    let declared = link.directions.iter().filter_map(|way| topology.role(&Port::parse(&way.from)?));
    declared.map(serde_json::to_value).chain([serde_json::to_value(link.kind)]).flatten().any(|role| role == wanted)
}

pub async fn list(api: Api, question: Question) -> Result<LinkList, Refusal> {
    let (Question { start, end, site, role, text, accepted, sort, offset, limit }, server, now) =
        (question, &api.server, now());
    let span = asked::long_span(None, start, end, now)?;
    let (topology, mut links, mut only_wan) = (server.topology_at(span.end), server.latest_links(), false);
    if start.is_some() || links.is_empty() {
        let sources = server.sources().await?;
        only_wan = span.duration() > asked::MAX_SPAN
            || span.start < now - server.config.retention
            || server.reports_for(&topology, &sources, span, now) > MOST_REPORTS;
        links = if only_wan {
            let _turn = api.turn().await?;
            server.wan_from_rollups(span, &brief()).await?.into()
        } else {
            api.all_links(&sources, span, brief(), now).await?.into()
        };
    }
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
