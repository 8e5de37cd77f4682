//! Each team's rate on each link between sites, for `/metrics`.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use ledger::answer::{Direction, Explanation, Grouping};
use ledger::attribute::grouping::Teams;
use ledger::model::owner::Kind;
use ledger::model::time::Span;
use ledger::model::traffic::add;
use ledger::query::records::Records;
use ledger::summary::record::Way;
use ledger::usage::names::{By, claims};

use crate::query::link::Stored;
use crate::query::links;
use crate::state::Server;

pub struct TeamRate {
    pub link: String,
    pub from: String,
    /// Empty for the users who are in no team.
    pub team: String,
    pub bytes_per_second: f64,
}

fn of_direction(link: &str, direction: &Direction, way: &Way, teams: &Teams) -> Vec<TeamRate> {
    let mut bytes: BTreeMap<&str, u64> = teams.values().map(|team| (team.as_str(), 0)).chain([("", 0)]).collect();
    for (name, own) in claims(&way.claimed.owners, By::User, teams).filter(|(name, _)| name.kind == Kind::Process) {
        let team = name.user.and_then(|user| teams.get(&user)).map_or("", String::as_str);
        add(bytes.entry(team).or_default(), own);
    }
    let rate = |(team, bytes): (&str, u64)| TeamRate {
        link: link.into(),
        from: direction.from.clone(),
        team: team.into(),
        bytes_per_second: bytes as f64 / way.usage.time.as_secs_f64(),
    };
    bytes.into_iter().map(rate).collect()
}

/// Over the time of the `latest` answers between sites. A direction whose claims are not known has none.
pub async fn rates(server: &Arc<Server>, latest: &[Explanation]) -> Result<Vec<TeamRate>> {
    let teams = &server.config.teams;
    let now = links::present(server).await?;
    let mut rates = Vec::new();
    for known in latest.iter().filter(|_| !teams.is_empty()) {
        let Some(bundle) = server.topology.find_bundle(&known.link) else { continue };
        let span = Span::new(known.start, known.end);
        let link = links::link(server, Arc::clone(&server.topology), bundle, now, span);
        let read = move |stored: &Stored| stored.record(span, Some(Grouping::User));
        let record = links::with_records(server, link, now, read).await?;
        for (direction, way) in known.directions.iter().zip(&record.ways) {
            if way.is_measured() && direction.claimed_bytes.is_some() {
                rates.extend(of_direction(&known.link, direction, way, teams));
            }
        }
    }
    Ok(rates)
}
