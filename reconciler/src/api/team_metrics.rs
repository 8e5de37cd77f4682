//! Each team's rate on each link between sites, for `/metrics`.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use ledger::answer::{Explanation, Grouping};
use ledger::model::owner::Kind;
use ledger::model::time::Span;
use ledger::query::figures::Options;
use ledger::topology::LinkKind;

use crate::query::links;
use crate::state::Server;

pub struct TeamRate {
    pub link: String,
    pub from: String,
    /// Empty for the users who are in no team.
    pub team: String,
    pub bytes_per_second: f64,
}

/// Over the same time as the `latest` answers. A direction whose claims are not known has none.
pub async fn rates(server: &Arc<Server>, latest: &[Explanation]) -> Result<Vec<TeamRate>> {
    let teams = &server.config.teams;
    let options =
        Options { rows: usize::MAX, by: Some(Grouping::Team), teams: teams.clone(), brief: true, ..Options::default() };
    let now = links::present(server).await?;
    let mut rates = Vec::new();
    for known in latest.iter().filter(|link| link.kind == LinkKind::Wan && !teams.is_empty()) {
        let Some(bundle) = server.topology.find_bundle(&known.link) else { continue };
        let span = Span::new(known.start, known.end);
        let link = links::link(server, Arc::clone(&server.topology), bundle, now, span);
        let answer = links::explain(server, link, span, options.clone(), now).await?;
        for way in answer.directions.iter().filter(|way| way.measured_bytes.and(way.claimed_bytes).is_some()) {
            let mut bytes: BTreeMap<&str, u64> =
                teams.values().map(|team| (team.as_str(), 0)).chain([("", 0)]).collect();
            for row in way.claims.iter().filter(|row| row.owner.kind == Kind::Process) {
                *bytes.entry(row.team.as_deref().unwrap_or_default()).or_default() += row.bytes;
            }
            rates.extend(bytes.into_iter().map(|(team, bytes)| TeamRate {
                link: answer.link.clone(),
                from: way.from.clone(),
                team: team.into(),
                bytes_per_second: bytes as f64 / way.seconds,
            }));
        }
    }
    Ok(rates)
}
