//! The subscriptions to a switch's forwarding tables. They are apart from the counters', which a flood of routes must
//! not hold up.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use gnmi_proto::Notification;
use ipnet::IpNet;
use tokio::time::{sleep, timeout};

use super::caller::{Caller, Reply, Subscription, damaged};
use super::details::LONG;
use super::tables::{self, NEIGHBOUR_PATHS};
use super::ways::{Dialect, PROMPT};
use crate::failure::Failure;
use crate::feed::Feed;
use crate::fib::Fib;
use crate::now;
use crate::profile::Profile;
use crate::target::{RETRY, seldom};

/// Whoever turns the AFT on, as `status` advises, should soon see that it worked.
const ROUTES_AGAIN: Duration = Duration::from_mins(2);

pub struct Forwarding<'a> {
    pub caller: &'a Caller<'a>,
    pub feed: &'a Feed,
    pub profile: &'static Profile,
    pub dialect: Dialect,
    /// Of the counters.
    pub interval: Duration,
}

/// `None` once all has been sent a first time. A table may not change for months, so there is no limit on the wait.
async fn next(subscription: &mut Subscription<'_>) -> Result<Option<Notification>, Failure> {
    let Reply::Update(bytes) = subscription.next().await? else { return Ok(None) };
    prost::Message::decode(bytes).map(Some).map_err(|_| damaged())
}

impl Forwarding<'_> {
    async fn routes_at(&self, paths: &[String]) -> Result<Infallible, Failure> {
        let list = self.dialect.list(paths.iter().map(|path| (path.as_str(), None)));
        let mut subscription = self.caller.subscribe(list).await?;
        loop {
            let notification = next(&mut subscription).await?;
            let mut feed = self.feed.lock();
            feed.health.no_routes = None;
            match notification {
                Some(notification) => tables::add_routes(&mut feed.fib, notification),
                None => feed.fib.is_sent = true,
            }
        }
    }

    async fn routes(&self, prefixes: &[IpNet]) -> Infallible {
        loop {
            let mut pause = ROUTES_AGAIN;
            for paths in tables::route_subscriptions() {
                self.feed.lock().fib = Fib::for_prefixes(prefixes);
                let Err(failure) = self.routes_at(&paths).await;
                let is_refused = matches!(failure, Failure::Refused(_));
                pause = if failure.is_lasting() { ROUTES_AGAIN } else { RETRY.end };
                let mut feed = self.feed.lock();
                feed.health.no_routes = Some(failure);
                feed.fib = Fib::default();
                if !is_refused {
                    break;
                }
            }
            sleep(pause).await;
        }
    }

    async fn subscribe_to_neighbours(&self, paths: &[&str]) -> Result<Subscription<'_>, Failure> {
        self.caller.subscribe(self.dialect.list(paths.iter().map(|&path| (path, Some(seldom(self.interval)))))).await
    }

    /// Until the switch refuses them.
    async fn neighbours_at(&self, paths: &[&str]) {
        let read = async || -> Result<Infallible, Failure> {
            let mut subscription = self.subscribe_to_neighbours(paths).await?;
            loop {
                if let Some(notification) = next(&mut subscription).await? {
                    tables::add_neighbours(&mut self.feed.lock().neighbours, notification, now());
                }
            }
        };
        while read().await.is_err_and(|failure| !failure.is_lasting()) {
            sleep(RETRY.end).await;
        }
    }

    /// All in one subscription, or else those that it has, or else each of those in one of its own.
    async fn neighbours(&self) -> Infallible {
        loop {
            self.neighbours_at(&NEIGHBOUR_PATHS).await;
            let mut accepted = Vec::new();
            for path in NEIGHBOUR_PATHS {
                let first = async { self.subscribe_to_neighbours(&[path]).await?.next().await };
                if !timeout(PROMPT, first).await.is_ok_and(|reply| reply.is_err_and(|failure| failure.is_lasting())) {
                    accepted.push(path);
                }
            }
            if (2..NEIGHBOUR_PATHS.len()).contains(&accepted.len()) {
                self.neighbours_at(&accepted).await;
            }
            join_all(accepted.chunks(1).map(|one| self.neighbours_at(one))).await;
            sleep(LONG).await;
        }
    }

    /// Those that are wanted, anew whenever that changes.
    pub async fn keep_coming(&self) -> Infallible {
        let mut changes = self.feed.wanted.subscribe();
        loop {
            let wanted = changes.borrow_and_update().clone();
            let is_a_border = !wanted.prefixes.is_empty();
            let has_tables = self.profile.has_tables;
            self.feed.lock().fib = Fib::default();
            if is_a_border && !has_tables {
                let why = format!("{} has no AFT by gNMI", self.profile.name);
                self.feed.lock().health.no_routes = Some(Failure::Refused(why));
            }
            let routes = async { Box::pin(self.routes(&wanted.prefixes)).await };
            let neighbours = async { Box::pin(self.neighbours()).await };
            tokio::select! {
                Ok(()) = changes.changed() => {}
                never = routes, if is_a_border && has_tables => return never,
                never = neighbours, if wanted.neighbours && has_tables => return never,
            }
        }
    }
}
