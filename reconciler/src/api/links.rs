//! Every link's answer, with what needs attention first.

use std::cmp::Reverse;

use ledger::answer::{Explanation, Grouping, Verdict};
use ledger::model::time::{Span, Time};
use ledger::topology::{Bundle, LinkKind, Topology};
use schemars::JsonSchema;
use serde::Deserialize;

use super::books::{MOST_REPORTS, measured};
use super::{Api, Refusal, asked};
use crate::answers::links::{LeftOut, Links, Sort, Verdicts};
use crate::query::links;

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
    /// The most links to list. The rest are counted.
    limit: Option<usize>,
}

impl Sort {
    pub(super) fn has(self, topology: &Topology, bundle: &Bundle) -> bool {
        match self {
            Self::Wan => topology.kind(bundle) == LinkKind::Wan,
            Self::Host => topology.kind(bundle) == LinkKind::Host,
            Self::Other => topology.kind(bundle) == LinkKind::Other,
            Self::Fabric => topology.fabric.role(&bundle.members[0]).is_some(),
        }
    }
}

impl Api {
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
    let Question { link, at, start, end, rows, by, working, site, kind, limit } = question;
    if link.is_some() {
        return Err(Refusal::bad("for one link, ask /api/v1/explain"));
    }
    let options = api.options(rows.unwrap_or(1), by, working)?;
    let _turn = api.turn().await?;
    let now = links::present(&api.server).await?;
    let span = asked::span(at, start, end, now)?;
    let topology = api.server.topology_at(span.end.min(now));
    site.iter().try_for_each(|site| api.check_site(&topology, site))?;
    let is_wanted = |(bundle, answer): &(Bundle, Explanation)| {
        (site.is_none() || answer.directions.iter().any(|way| way.from_site == site))
            && kind.is_none_or(|kind| kind.has(&topology, bundle))
    };
    let answers = links::all(&api.server, span, &options, now, MOST_REPORTS).await?;
    let total = answers.len();
    let mut links: Vec<Explanation> = answers.into_iter().filter(is_wanted).map(|(_, answer)| answer).collect();
    links.sort_by_cached_key(|link| Reverse(link.prominence()));
    let Span { start, end } = measured(&links).unwrap_or(span);
    let [balanced, gap, overclaimed, unknown] =
        [Verdict::Balanced, Verdict::Gap, Verdict::Overclaimed, Verdict::Unknown]
            .map(|wanted| links.iter().filter(|link| link.verdict() == wanted).count());
    let rest = links.split_off(limit.unwrap_or(usize::MAX).min(links.len()));
    let [in_trouble, idle] = [Explanation::needs_attention, Explanation::is_idle]
        .map(|is_so| rest.iter().filter(|link| is_so(link)).count());
    let left_out = LeftOut { links: rest.len(), in_trouble, idle };
    Ok(Links { start, end, links, total, verdicts: Verdicts { balanced, gap, overclaimed, unknown }, left_out })
}
