//! The part of the work that this server has been leased.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ledger::clocks::{Ahead, WrongClock};
use ledger::leases::{ServerId, Work};
use ledger::model::time::Time;

use super::{Lasting, Server};
use crate::store::{Member, Store};

/// A server says each second that it runs. One that has not for this long may be hanging, with its switches unread.
pub const OVERDUE: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Share {
    /// It deals the leases, looks for findings, pages, reports, scrapes services and removes what is old.
    pub is_leading: bool,
    pub merges: bool,
    pub folds: bool,
    pub shards: Vec<i16>,
    pub switches: BTreeSet<String>,
}

impl Share {
    pub fn of(leases: impl IntoIterator<Item = Work>, is_leading: bool) -> Self {
        let mut share = Self { is_leading, ..Self::default() };
        for work in leases {
            match work {
                Work::Merge => share.merges = true,
                Work::Fold => share.folds = true,
                Work::Shard(number) => share.shards.push(number.cast_signed()),
                Work::Switch(name) => drop(share.switches.insert(name)),
            }
        }
        share
    }
}

/// `own` is the clock of the server that has this `id`.
fn vote_on_clock(own: Option<Ahead>, id: ServerId, all: &[Member], clock_error: Duration) -> Result<(), WrongClock> {
    let running = all.iter().filter(|member| member.id != id && member.silent_for < OVERDUE);
    let others: Vec<Ahead> = running.filter_map(|member| member.clock).collect();
    own.map_or(Ok(()), |own| own.check(&others, clock_error))
}

/// Asks the database now: before a server starts, and before it refuses or removes reports for their age.
pub async fn check_clock_now(store: &Store, clock_error: Duration) -> anyhow::Result<()> {
    Ok(vote_on_clock(store.clock_ahead().await?, store.server_id, &store.members().await?, clock_error)?)
}

impl Server {
    /// As the clocks were a second ago.
    pub fn check_clock(&self) -> Result<(), WrongClock> {
        let (members, id) = (self.members.borrow(), self.store.server_id);
        let own = members.iter().find(|member| member.id == id).and_then(|own| own.clock);
        vote_on_clock(own, id, &members, self.config.timing.clock_error)
    }
}

impl Lasting {
    pub fn is_database_read_only(&self) -> bool {
        *self.is_database_read_only.borrow()
    }

    pub fn share(&self) -> Arc<Share> {
        Arc::clone(&self.share.borrow())
    }

    pub fn is_leading(&self) -> bool {
        self.share.borrow().is_leading
    }

    pub fn is_alone(&self) -> bool {
        self.members.borrow().len() <= 1
    }

    pub fn are_all_running(&self) -> bool {
        self.members.borrow().iter().all(|member| member.silent_for < OVERDUE)
    }

    /// Since when some server that is running now has been.
    pub fn serving_since(&self) -> Time {
        self.members.borrow().iter().map(|member| member.started).fold(self.started, Time::min)
    }
}
