//! Keeps this server's seat among those that share the database, and learns its share of the work. The one that leads
//! also deals the shares. All of the work is safe to do twice, so it does no harm that two servers have some for a moment.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use ledger::leases::{Access, Failures, deal};
use ledger::model::time::Time;
use ledger::topology::Topology;
use terminal::now;
use tokio::time::{Instant, sleep, timeout};

use crate::failure::describe;
use crate::state::share::{OVERDUE, Share};
use crate::state::{Live, Server};
use crate::store::packing::pack_json;
use crate::store::{Greeting, Seat, is_read_only};

const BEAT: Duration = Duration::from_secs(1);
/// When the database is back after an outage, the other servers get this long to find it before their work is dealt out.
const TO_RETURN: Duration = Duration::from_secs(5);

/// A worker that takes less than this over a batch of reports is only busy, however short the window.
const SLOW_WRITE: Duration = Duration::from_secs(3);

struct Seated {
    seat: Seat,
    deals_from: Instant,
    /// The network and the digest of the servers that the leases were last dealt for.
    dealt_for: Option<(Arc<Topology>, String)>,
    /// When they had been dealt, as of when this server last read its own.
    read_at: Option<Time>,
    told: Vec<u8>,
}

#[derive(Default)]
pub struct Sharing {
    seated: Option<Seated>,
    has_been_seated: bool,
    failures: Failures,
}

impl Seated {
    async fn lead(&mut self, server: &Server) -> Result<()> {
        for name in self.seat.remove_the_dead().await? {
            tracing::info!("the server {name} has gone, and its work is dealt out");
        }
        let digest = self.seat.digest().await?;
        let is_the_same = |(topology, before): &(_, _)| Arc::ptr_eq(topology, &server.topology) && *before == digest;
        if !self.dealt_for.as_ref().is_some_and(is_the_same) {
            let servers = self.seat.access().await?;
            let held = self.seat.all_leases().await?;
            self.seat.deal(&deal(&server.topology, &servers, server.store.server_id, &held)).await?;
            self.dealt_for = Some((Arc::clone(&server.topology), digest));
        }
        Ok(())
    }

    async fn beat(&mut self, server: &Server, access: &Access) -> Result<()> {
        let began = Instant::now();
        let notes = if server.is_alone() { None } else { Some(pack_json(&server.notes(now()))?) };
        let notes = notes.filter(|notes| *notes != self.told);
        self.seat
            .greet(Greeting { name: &server.name, started: server.started, access, notes: notes.as_deref() })
            .await?;
        self.told = notes.unwrap_or(std::mem::take(&mut self.told));

        let is_leading = self.seat.try_to_lead().await?;
        if is_leading && Instant::now() >= self.deals_from {
            self.lead(server).await?;
        }
        let members = self.seat.members().await?;
        let dealt_at = members.iter().find(|one| one.id == server.store.server_id).and_then(|own| own.dealt_at);
        server.members.send_replace(members);
        let is_leading = is_leading && server.check_clock().is_ok();
        let before = server.share();
        if dealt_at.is_none() || dealt_at != self.read_at || is_leading != before.is_leading {
            let share = Share::of(self.seat.own_leases().await?, is_leading);
            self.read_at = dealt_at;
            if share != *before {
                server.share.send_replace(Arc::new(share));
            }
        }
        if is_leading != before.is_leading {
            tracing::info!("{}", if is_leading { "this server leads" } else { "another server leads now" });
        }
        if began.elapsed() >= SLOW_WRITE {
            server.stalls.start_again(now());
        }
        let stalls = server.stalls.lasting(server.config.timing.window.max(SLOW_WRITE), now());
        if !stalls.is_empty() && server.store.layout().is_distributed() {
            self.seat.note_stalls(&stalls).await?;
        }
        server.store.renew_layout(&mut self.seat).await
    }
}

impl Sharing {
    fn access(&mut self, server: &Server) -> Access {
        let now = now();
        let mut hears = server.exporters.heard_lately(now);
        let feeds = server.feeds.borrow().clone();
        for switch in &server.config.switches {
            // A tunnel says more of where a switch can be read than any failure does.
            if let Some(identity) = switch.target.tunnel() {
                hears.remove(&switch.name);
                hears.extend(server.tunnels.has_dialled_in(identity).then(|| switch.name.clone()));
            } else if let Some(feed) = feeds.get(&switch.name) {
                let received = feed.lock();
                if received.health.failure.is_some() {
                    self.failures.note_failure(&switch.name, now);
                } else if received.health.streaming_since.is_some() {
                    self.failures.note_success(&switch.name);
                }
            }
        }
        let share = server.share();
        let unknown = share.switches.iter().filter(|name| !server.topology.switches.contains_key(*name));
        unknown.for_each(|name| self.failures.note_failure(name, now));
        Access { hears, cannot_read: self.failures.cannot_read(now) }
    }

    /// While the database is away no other server can be given this one's work, so things stay as they are.
    pub async fn beat(&mut self, server: &Server) -> Result<()> {
        let access = self.access(server);
        let mut seated = match self.seated.take() {
            Some(seated) => seated,
            None => Seated {
                seat: timeout(BEAT * 10, server.store.take_seat()).await??,
                deals_from: Instant::now() + if self.has_been_seated { TO_RETURN } else { Duration::ZERO },
                dealt_for: None,
                read_at: None,
                told: Vec::new(),
            },
        };
        self.has_been_seated = true;
        if seated.read_at.is_none() {
            server.stalls.start_again(now());
        }
        let outcome = timeout(BEAT * 15, seated.beat(server, &access)).await.map_err(anyhow::Error::from).flatten();
        server.is_database_read_only.send_replace(outcome.as_ref().is_err_and(is_read_only));
        match outcome {
            Ok(()) => self.seated = Some(seated),
            Err(_) => drop(timeout(BEAT, seated.seat.give_up()).await),
        }
        outcome
    }

    /// Ends if the database is no longer safe to use, or this server's clock is wrong.
    pub async fn keep_on(mut self, live: &Live) -> Result<()> {
        let (mut was_well, mut in_doubt_since) = (true, None);
        loop {
            sleep(BEAT).await;
            let server = live.now();
            let outcome = self.beat(&server).await;
            if let Err(error) = &outcome {
                if was_well {
                    tracing::warn!("cannot renew this server's leases: {}", describe(&**error));
                }
                server.store.check_pooler().await?;
            }
            was_well = outcome.is_ok();
            // If it is the database's clock that has jumped, the others' readings soon follow.
            let Some(wrong) = server.check_clock().err().filter(|_| was_well) else {
                in_doubt_since = None;
                continue;
            };
            if in_doubt_since.get_or_insert_with(Instant::now).elapsed() > OVERDUE {
                return Err(wrong.into());
            }
        }
    }
}

/// Runs `work` whenever this server leads.
pub async fn while_leading<F: Future>(live: &Live, work: impl Fn() -> F) {
    let mut share = live.now().share.subscribe();
    while share.wait_for(|own| own.is_leading).await.is_ok() {
        tokio::select! {
            _ = work() => return,
            _ = async { share.wait_for(|own| !own.is_leading).await.is_ok() } => {}
        }
    }
}
