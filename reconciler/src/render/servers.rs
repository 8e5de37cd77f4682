//! The servers and the database's workers, for `status`.

use ledger::model::text::{self, fit, table};

use crate::answers::status::Status;

fn rows<const N: usize>(heading: [&str; N], rest: impl Iterator<Item = [String; N]>) -> Vec<Vec<String>> {
    [heading.map(String::from)].into_iter().chain(rest).map(Vec::from).collect()
}

/// A single server with a single PostgreSQL has neither table.
pub fn tables(status: &Status) -> Vec<String> {
    let servers = status.servers.iter().map(|one| {
        [
            fit(&one.name, 32),
            text::number(one.agents),
            one.switches.to_string(),
            one.shards.to_string(),
            format!("{:.0} s", one.lag_seconds),
            one.jobs.join(", "),
        ]
    });
    let workers = status.workers.iter().map(|one| {
        [
            fit(&one.name, 40),
            if one.down_since.is_some() { "DOWN" } else { "up" }.into(),
            text::percent(one.share),
            one.bytes.map_or("unknown".into(), text::volume),
        ]
    });
    let servers = rows(["SERVER", "AGENTS", "SWITCHES", "SHARDS", "LAG", "OTHER JOBS"], servers);
    let workers = rows(["DATABASE WORKER", "STATE", "SHARE", "SIZE"], workers);
    let all = [
        (servers.len() > 2).then(|| table(&servers, &[1, 2, 3, 4])),
        (workers.len() > 1).then(|| table(&workers, &[2, 3])),
    ];
    all.into_iter().flatten().collect()
}

/// Each with what it is about.
pub fn problems(status: &Status) -> impl Iterator<Item = (&str, String)> {
    let servers = status.servers.iter().map(|one| (one.name.as_str(), &one.problems));
    let workers = status.workers.iter().map(|one| (one.name.as_str(), &one.problems));
    let all = workers.chain(servers);
    all.flat_map(|(name, problems)| problems.iter().map(move |problem| (name, problem.clone())))
}
