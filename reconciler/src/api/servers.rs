//! Each server's share of the work and its lag, and how the database's workers are.

use std::collections::BTreeMap;

use anyhow::Result;
use ledger::findings::database::Outage;
use ledger::leases::{Leases, ServerId, Work};
use ledger::model::text::duration;
use ledger::model::time::{Span, Time};

use crate::answers::servers::{ServerStatus, WorkerStatus};
use crate::pipeline::Rhythm;
use crate::state::Server;
use crate::state::notes::{AllNotes, Notes};
use crate::state::share::{OVERDUE, Share};
use crate::store::due::Redo;
use crate::store::{Member, Worker};

/// By the server: since when the oldest work that it should have done has waited.
async fn waiting_since(server: &Server, leases: &Leases, now: Time) -> Result<BTreeMap<ServerId, Time>> {
    let rhythm = Rhythm::of(server).await?;
    let turn = rhythm.last(now);
    let mut oldest = BTreeMap::new();
    for (redo, since) in
        server.store.waiting_since(Span::new(server.oldest_sample(now), rhythm.until(turn)), turn).await?
    {
        let holders: Vec<&ServerId> = match redo {
            Redo::Shard(shard) if rhythm.is_shared() => leases.get(&Work::Shard(shard)).into_iter().collect(),
            Redo::All if rhythm.is_shared() => {
                leases.range(Work::Shard(0)..=Work::Shard(u16::MAX)).map(|(_, id)| id).collect()
            }
            _ => leases.get(&Work::Merge).into_iter().collect(),
        };
        for &id in holders {
            oldest.entry(id).and_modify(|known: &mut Time| *known = since.min(*known)).or_insert(since);
        }
    }
    Ok(oldest)
}

fn problems(member: &Member, own: &Notes, leader: Option<&Notes>) -> Vec<String> {
    // One that has only just started has left no notes yet.
    let leader = leader.filter(|_| !own.version.is_empty());
    let all = [
        (member.silent_for >= OVERDUE).then(|| {
            let time = duration(member.silent_for);
            format!("it has not used the database for {time}; after 20 s the other servers take its work")
        }),
        leader.filter(|one| one.configuration != own.configuration).map(|_| {
            "its network, window or retention differs from that of the server that looks for findings; give every server \
             the same configuration, and reload each"
                .into()
        }),
        leader.filter(|one| one.version != own.version).map(|one| format!("another server has version {}; upgrade all", one.version)),
    ];
    all.into_iter().flatten().collect()
}

pub async fn servers(server: &Server, all: &AllNotes, leases: &Leases, now: Time) -> Result<Vec<ServerStatus>> {
    let waiting = waiting_since(server, leases, now).await?;
    let leader = all.each().find(|notes| notes.leader.is_some());
    let status = |(member, notes): &(Member, Notes)| {
        let own = leases.iter().filter(|(_, id)| **id == member.id).map(|(work, _)| work.clone());
        let share = Share::of(own, notes.leader.is_some());
        let jobs = [(share.is_leading, "findings"), (share.merges, "merge"), (share.folds, "fold")];
        ServerStatus {
            name: member.name.clone(),
            version: notes.version.clone(),
            started: member.started,
            jobs: jobs.into_iter().filter(|(has_it, _)| *has_it).map(|(_, job)| job.into()).collect(),
            agents: notes.agents,
            switches: share.switches.len(),
            shards: share.shards.len(),
            lag_seconds: waiting.get(&member.id).map_or(0.0, |&since| now.since(since).as_secs_f64()),
            problems: problems(member, notes, leader),
        }
    };
    Ok(all.0.iter().map(status).collect())
}

pub async fn workers(server: &Server, now: Time) -> Result<Vec<WorkerStatus>> {
    let layout = server.store.layout();
    let outages = server.store.outages(now - OVERDUE).await?;
    let status = |Worker { name, share, bytes }| {
        let own = || outages.iter().filter(|one| one.worker == name);
        let down = own().find(|one| one.finish.is_none());
        let trouble = down.or(own().next()).map(|Outage { start, reason, .. }| {
            let time = duration(now.since(*start));
            format!(
                "it has taken no reports for {time} ({reason}), so the hosts and switches that it stores are late; see its \
                 log, and whether it runs, can be reached, and has disk and connections left"
            )
        });
        let unused =
            (share == 0.0).then(|| "it has no reports yet; start a rebalance, as the manual's scaling.md shows".into());
        // As this server knows it, so that what it refuses agrees with its status.
        let down_since = layout.down.iter().find(|(worker, _)| *worker == name).map(|(_, since)| *since);
        WorkerStatus { problems: trouble.into_iter().chain(unused).collect(), name, share, bytes, down_since }
    };
    let mut all: Vec<WorkerStatus> = server.store.workers().await?.into_iter().map(status).collect();
    if !layout.is_distributed() {
        let fix = "it was added after the servers started; restart one of them to move the reports to the workers";
        all.iter_mut().for_each(|worker| worker.problems = vec![fix.into()]);
    }
    Ok(all)
}
