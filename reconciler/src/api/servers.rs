//! Each server's share of the work and its lag, and how the database's workers are.

use std::collections::BTreeMap;

use anyhow::Result;
use ledger::findings::database::Outage;
use ledger::leases::{Leases, ServerId, Work};
use ledger::model::text::{duration, some_of};
use ledger::model::time::{Span, Time};

use crate::answers::servers::{ServerStatus, WorkerStatus};
use crate::pipeline::Rhythm;
use crate::state::Server;
use crate::state::notes::{AllNotes, Notes};
use crate::state::share::{OVERDUE, Share};
use crate::store::due::Redo;
use crate::store::{CHECK_THE_WORKER, Member, READ_ONLY, Worker};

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

fn problems(server: &Server, member: &Member, own: &Notes, leader: Option<&(Member, Notes)>) -> Vec<String> {
    if server.is_database_read_only() {
        return vec![format!("its database is {READ_ONLY}")];
    }
    // One that has only just started has left no notes yet.
    let leader = leader.filter(|_| !own.version.is_empty());
    let all = [
        (member.silent_for >= OVERDUE).then(|| {
            let time = duration(member.silent_for);
            format!("it has not used the database for {time}; after 20 s the other servers take its work")
        }),
        member.clock.and_then(|clock| clock.against_the_database(server.config.timing.clock_error)).map(|words| {
            format!("its clock is {words} the database's; set both by NTP, before any host's clock that seems off")
        }),
        leader.and_then(|(other, theirs)| {
            let keys = own.configuration.differences(&theirs.configuration);
            (!keys.is_empty()).then(|| {
                format!(
                    "its configuration differs from that of {} in {}; give every server the same, and reload each",
                    other.name,
                    some_of(&keys)
                )
            })
        }),
        leader
            .filter(|(_, theirs)| theirs.version != own.version)
            .map(|(_, theirs)| format!("another server has version {}; upgrade all", theirs.version)),
    ];
    all.into_iter().flatten().collect()
}

pub async fn servers(server: &Server, all: &AllNotes, leases: &Leases, now: Time) -> Result<Vec<ServerStatus>> {
    let waiting = waiting_since(server, leases, now).await?;
    let leader = all.0.iter().find(|(_, notes)| notes.leader.is_some());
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
            problems: problems(server, member, notes, leader),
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
                "it has taken no reports for {time} ({reason}), so the hosts and switches that it stores are late; \
                 {CHECK_THE_WORKER}"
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
