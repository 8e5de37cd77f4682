//! Every link's answer, with what needs attention first.

use ledger::answer::{Explanation, Grouping, Verdict};
use ledger::model::time::{Span, Time};
use ledger::query::figures::Options;
use ledger::query::link_list;
use ledger::topology::{Bundle, LinkKind, Topology};
use schemars::JsonSchema;
use serde::Deserialize;

use super::books::{MOST_REPORTS, measured};
use super::link_filter::{Filter, Filtered};
use super::{Api, Refusal, asked};
use crate::answers::links::{LeftOut, Links, Sort, Verdicts};
use crate::query::{links, uplinks};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Question {
    #[schemars(skip)]
    link: Option<String>,
    at: Option<Time>,
    start: Option<Time>,
    end: Option<Time>,
    /// Owners to list each way.
    rows: Option<usize>,
    by: Option<Grouping>,
    #[serde(default)]
    working: bool,
    /// Only the links with an end there.
    site: Option<String>,
    kind: Option<Sort>,
    /// `wan`, `fabric`, `host`, `other`, or the declared role of one of its ports.
    role: Option<String>,
    /// A part of its name or of a port's.
    name: Option<String>,
    /// Leave out those whose only trouble is an accepted gap.
    #[serde(default)]
    hide_accepted: bool,
    #[serde(default)]
    sort: link_list::Sort,
    /// The most links to list. The rest are counted.
    limit: Option<usize>,
}

impl Sort {
    pub(super) fn has(self, topology: &Topology, bundle: &Bundle) -> bool {
        match self {
            Self::Wan => topology.kind(bundle) == LinkKind::Wan,
            Self::Host => topology.kind(bundle) == LinkKind::Host,
            Self::Other => topology.kind(bundle) == LinkKind::Other,
            Self::Switch => topology.kind(bundle) != LinkKind::Host,
            Self::Fabric => topology.fabric.role(&bundle.members[0]).is_some(),
        }
    }
}

impl Api {
    /// Whether a span is longer or older than hosts' links are listed for.
    pub(super) fn lists_only_shared(&self, span: Span) -> bool {
        span.duration() > asked::MAX_SPAN || span.start < terminal::now() - self.server.config.retention
    }

    /// The brief answer of each link that can be listed for `span`.
    pub(super) async fn every_link(&self, span: Span, options: &Options, now: Time) -> anyhow::Result<links::Answers> {
        if !self.lists_only_shared(span) {
            return links::all(&self.server, span, options, now, MOST_REPORTS).await;
        }
        let options = Options { brief: true, ..options.clone() };
        let mut shared = links::between_sites(&self.server, span, &options, now).await?;
        shared.extend(uplinks::all(&self.server, span, &options, now, false).await?);
        Ok(shared)
    }

    /// Refuses a site that there neither is, nor was in `topology`.
    pub(super) fn check_site(&self, topology: &Topology, site: &str) -> Result<(), Refusal> {
        let sites = &self.server.config.sites;
        if sites.iter().any(|own| own == site) || topology.switches.values().any(|switch| switch.site == site) {
            return Ok(());
        }
        Err(Refusal::unknown("site", site, sites.iter().cloned(), "reconcile status"))
    }
}

pub async fn links(api: Api, question: Question) -> Result<Links, Refusal> {
    let Question { link, at, start, end, rows, by, working, site, kind, role, name, hide_accepted, sort, limit } =
        question;
    if link.is_some() {
        return Err(Refusal::bad("for one link, ask /api/v1/explain"));
    }
    let options = api.options(rows.unwrap_or(1), by, working)?;
    let _turn = api.turn().await?;
    let now = links::present(&api.server).await?;
    let span = asked::long_span(at, start, end, now)?;
    let topology = api.server.topology_at(span.end.min(now));
    site.iter().try_for_each(|site| api.check_site(&topology, site))?;
    let mut answers = api.every_link(span, &options, now).await?;
    let total = answers.len();
    answers.retain(|(bundle, _)| kind.is_none_or(|kind| kind.has(&topology, bundle)));
    let answers: Vec<Explanation> = answers.into_iter().map(|(_, answer)| answer).collect();
    let filter = Filter { site, role, text: name, hide_accepted, sort };
    let Filtered { shown: mut links, hidden: accepted } = filter.apply(&api.server, &topology, answers).await?;
    let Span { start, end } = measured(&links).unwrap_or(span);
    let [balanced, gap, overclaimed, unknown] =
        [Verdict::Balanced, Verdict::Gap, Verdict::Overclaimed, Verdict::Unknown]
            .map(|wanted| links.iter().filter(|link| link.verdict() == wanted).count());
    let rest = links.split_off(limit.unwrap_or(usize::MAX).min(links.len()));
    let [in_trouble, idle] = [Explanation::needs_attention, Explanation::is_idle]
        .map(|is_so| rest.iter().filter(|link| is_so(link)).count());
    let left_out = LeftOut { links: rest.len(), in_trouble, idle };
    let verdicts = Verdicts { balanced, gap, overclaimed, unknown };
    Ok(Links { start, end, links, total, verdicts, left_out, only_wan: api.lists_only_shared(span), accepted, sort })
}
