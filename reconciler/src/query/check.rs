//! What the latest check for findings saw. It is kept in the database, so that every server shows the same.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::answer::{Explanation, Verdict};
use ledger::findings::evaluate::Survey;
use ledger::model::time::{Span, Time};
use ledger::query::flow_reasons;
use ledger::topology::LinkKind;
use serde::{Deserialize, Serialize};
use terminal::now;

use super::links;
use crate::state::Server;
use crate::store::packing::{pack_json, unpack_json};

/// With more reports than this, a check takes the links inside sites from their stored minutes.
const MOST_REPORTS: f64 = 5000.0;

/// Small whatever the size of the fleet, since every page and every scrape reads it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Check {
    pub asked: Span,
    /// How much of that time had been summarised.
    pub known_until: Time,
    /// How many links had each.
    pub verdicts: Vec<(Verdict, usize)>,
    pub between_sites: Vec<Explanation>,
    /// By the switch: how its flow samples differed from its counters.
    pub flow_problems: BTreeMap<String, String>,
}

/// Every link, as a check for findings sees it.
pub async fn answers(server: &Arc<Server>, start: Time, known_until: Time) -> Result<links::Answers> {
    links::all(server, Span::new(start, known_until), &Survey::options(), known_until, MOST_REPORTS).await
}

pub fn without_bundles(answers: links::Answers) -> Arc<Vec<Explanation>> {
    Arc::new(answers.into_iter().map(|(_, answer)| answer).collect())
}

fn flow_problems(links: &[Explanation]) -> BTreeMap<String, String> {
    let checks = links.iter().flat_map(|link| &link.directions).filter_map(|way| way.flow_check.as_ref());
    let ports = checks.clone().flat_map(|check| &check.mismatches).map(|one| &one.port);
    let troubled: BTreeSet<&str> = ports.filter_map(|port| port.split(':').next()).collect();
    let problem = |switch: &str| Some((switch.into(), flow_reasons::of_switch(switch, checks.clone())?));
    troubled.into_iter().filter_map(problem).collect()
}

impl Check {
    pub fn of(asked: Span, known_until: Time, links: &[Explanation]) -> Self {
        let count = |verdict| (verdict, links.iter().filter(|link| link.verdict() == verdict).count());
        Self {
            asked,
            known_until,
            verdicts: [Verdict::Balanced, Verdict::Gap, Verdict::Overclaimed, Verdict::Unknown].map(count).into(),
            between_sites: links.iter().filter(|link| link.kind == LinkKind::Wan).cloned().collect(),
            flow_problems: flow_problems(links),
        }
    }

    pub async fn publish(&self, server: &Server) -> Result<()> {
        server.store.set_latest_check(&pack_json(self)?).await
    }

    /// The last that succeeded, however old.
    pub async fn stored(server: &Server) -> Result<Option<Self>> {
        Ok(server.store.latest_check().await?.and_then(|body| unpack_json(&body).ok()))
    }

    /// `None` unless there has been one lately.
    pub async fn latest(server: &Server) -> Result<Option<Self>> {
        let stored = Self::stored(server).await?;
        Ok(stored.filter(|one| now().distance(one.asked.end) <= server.pace().look + Duration::from_secs(60)))
    }

    /// The latest, or else one that is made now.
    pub async fn current(server: &Arc<Server>) -> Result<Self> {
        if let Some(latest) = Self::latest(server).await? {
            return Ok(latest);
        }
        let now = links::present(server).await?;
        let empty = Self::of(Span::new(now - server.pace().look, now), now, &[]);
        Ok(Self::of(empty.asked, now, &empty.all_links(server).await?))
    }

    /// A server that did not make the check works them out for the same time, once.
    pub async fn all_links(&self, server: &Arc<Server>) -> Result<Arc<Vec<Explanation>>> {
        let mut kept = server.listed.lock().await;
        if kept.0 != self.asked {
            *kept = (self.asked, without_bundles(answers(server, self.asked.start, self.known_until).await?));
        }
        Ok(Arc::clone(&kept.1))
    }
}
