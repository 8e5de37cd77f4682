//! One connection to a switch: finds a way to ask for its counters that it accepts, and keeps them coming.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use gnmi_proto::Encoding;
use prost::bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::caller::{Caller, Reply, damaged};
use super::decode::Notification;
use super::details::Details;
use super::dial::Route;
use super::forwarding::Forwarding;
use super::pace::Pace;
use super::ways::{self, PROMPT, Part, SLOWEST, Way};
use super::{Access, Clock, tree};
use crate::failure::Failure;
use crate::feed::Feed;
use crate::news::News;
use crate::now;
use crate::profile::{Profile, Stream};
use crate::target::Target;

const SLACK: Duration = Duration::from_secs(5);
/// Each try may be a login in the switch's log, so after all have failed only the best is tried for this long.
const SEARCH_AGAIN: Duration = Duration::from_mins(5);

/// What is kept from one connection to the next.
#[derive(Debug, Default)]
pub struct Memory {
    clock: Clock,
    /// The way that last gave counters.
    way: Option<Way>,
    /// The same for each other stream.
    parts: Mutex<BTreeMap<Stream, Part>>,
    searched_in_vain: Option<Instant>,
}

/// What has come by the counters' subscription.
struct Progress {
    pace: Pace,
    /// When a byte counter last came.
    counted: Option<Instant>,
    heard: BTreeSet<Stream>,
}

enum Ending {
    Failed(Failure),
    /// This way gives counters while the one in use gives none.
    Outdone(Way),
}

/// One subscription to the counters, with whatever else it carries.
struct Attempt<'a> {
    caller: &'a Caller<'a>,
    feed: &'a Feed,
    profile: &'static Profile,
    way: Way,
    riders: Vec<Part>,
    progress: Mutex<Progress>,
    counting: Notify,
    synced: Notify,
}

impl Attempt<'_> {
    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_in(&self, bytes: &Bytes, clock: &mut Clock) -> Result<(), Failure> {
        let notification = Notification::read(bytes).ok_or_else(damaged)?;
        let news = notification.news();
        let (mut progress, mut feed) = (self.progress(), self.feed.lock());
        for part in &self.riders {
            if news.iter().any(|news| news.tells_of(part.stream)) {
                progress.heard.insert(part.stream);
            }
        }
        if let Some(port) = news.iter().filter(|news| news.has_bytes()).min_by_key(|news| &news.name) {
            let at = Instant::now();
            if progress.counted.replace(at).is_none() {
                self.counting.notify_one();
            }
            if let Some(interval) = progress.pace.note(&port.name, at).then(|| progress.pace.interval()).flatten() {
                clock.set_interval(interval);
                feed.set_interval(interval);
            }
        } else if progress.counted.is_none() && !matches!(feed.health.suspicion, Some(Failure::NoBytes(Some(_)))) {
            let example = news.is_empty().then(|| tree::first_path(bytes.clone())).flatten();
            feed.health.suspicion = Some(Failure::NoBytes(example));
        }
        // The timestamp of anything else may be when it last changed.
        let arrived = now();
        let is_timed = news.iter().any(News::has_counters);
        let at = if is_timed { clock.place(notification.timestamp, arrived) } else { arrived };
        feed.health.clock_offset = clock.offset();
        feed.add(news, at, arrived);
        Ok(())
    }

    async fn stream(&self, clock: &mut Clock) -> Result<Infallible, Failure> {
        let parts = [&[self.way.counters], &self.riders[..]].concat();
        let mut subscription = self.caller.subscribe(self.way.dialect.list_of(&parts)).await?;
        loop {
            match subscription.next().await? {
                Reply::Update(bytes) => self.take_in(&bytes, clock)?,
                Reply::Synced => self.synced.notify_one(),
            }
        }
    }

    /// Ends when counters are overdue. Until it is known how often they come, a switch that still answers is waited for.
    async fn watch(&self) -> Failure {
        let started = Instant::now();
        let latest = || self.progress().counted.unwrap_or(started);
        loop {
            let interval = self.progress().pace.interval();
            let patience = interval.unwrap_or(self.way.counters.interval) * 3 + SLACK;
            let since = latest();
            sleep_until(since + patience).await;
            if latest() != since {
                continue;
            }
            let failure = |waited: Duration| match self.progress().counted {
                Some(_) => Failure::Stalled(waited.as_secs()),
                None => self.feed.lock().health.suspicion.clone().unwrap_or(Failure::Silent(waited.as_secs())),
            };
            if interval.is_some() || !Box::pin(self.caller.answers()).await {
                return failure(patience);
            }
            if self.progress().counted.is_none() {
                let failure = failure(patience);
                self.feed.lock().health.failure = Some(failure);
            }
            let longest = patience.max(SLOWEST + SLACK);
            sleep_until(since + longest).await;
            if latest() == since {
                return failure(longest);
            }
        }
    }

    async fn gives_counters(&self, way: Way) -> bool {
        let first = async {
            let mut subscription = self.caller.subscribe(way.dialect.list_of(&[way.counters])).await.ok()?;
            loop {
                if let Reply::Update(bytes) = subscription.next().await.ok()?
                    && Notification::read(&bytes)?.news().iter().any(News::has_bytes)
                {
                    return Some(());
                }
            }
        };
        timeout(PROMPT + way.counters.interval.min(SLACK), first).await.ok().flatten().is_some()
    }

    /// Some switches refuse by saying nothing. Ends if another way gives counters before this one has.
    async fn find_better(&self, others: &[Way]) -> Way {
        sleep(PROMPT).await;
        let alone = (!self.riders.is_empty()).then_some(&self.way);
        for &way in alone.into_iter().chain(others).filter(|way| way.counters.interval == self.way.counters.interval) {
            if self.gives_counters(way).await {
                return way;
            }
        }
        std::future::pending().await
    }

    /// Asks for the rest once counters come, so that a way that fails costs the switch one call.
    async fn go_on(&self, others: &[Way], details: &Details<'_>) -> Way {
        tokio::select! {
            biased;
            () = self.counting.notified() => {}
            better = Box::pin(self.find_better(others)) => return better,
        }
        let rest = async {
            timeout(PROMPT, self.synced.notified()).await.ok();
            details.keep_coming(&self.riders, |stream| self.progress().heard.contains(&stream)).await
        };
        let Self { caller, feed, profile, way, .. } = *self;
        let forwarding = Forwarding { caller, feed, profile, dialect: way.dialect, interval: way.counters.interval };
        tokio::select! {
            never = rest => match never {},
            never = forwarding.keep_coming() => match never {},
        }
    }
}

struct Session<'a> {
    caller: &'a Caller<'a>,
    feed: &'a Feed,
    profile: &'static Profile,
    memory: &'a mut Memory,
}

impl Session<'_> {
    /// Returns also whether counters came.
    async fn attempt(&mut self, way: Way, with_riders: bool, others: &[Way]) -> (Ending, bool) {
        let Self { caller, feed, profile, .. } = *self;
        let Memory { clock, parts, .. } = &mut *self.memory;
        let details = Details { caller, feed, profile, way, parts };
        clock.expect(profile.timestamps, way.counters.interval);
        feed.lock().begin(profile, way.counters.interval);
        feed.lock().health.suspicion = None;
        if let Err(failure) = Box::pin(details.learn_aliases()).await {
            return (Ending::Failed(failure), false);
        }
        let progress = Progress { pace: Pace::new(way.counters.interval), counted: None, heard: BTreeSet::new() };
        let attempt = Attempt {
            caller,
            feed,
            profile,
            way,
            riders: if with_riders { details.riders() } else { Vec::new() },
            progress: Mutex::new(progress),
            counting: Notify::new(),
            synced: Notify::new(),
        };
        let ending = tokio::select! {
            biased;
            Err(failure) = attempt.stream(clock) => Ending::Failed(failure),
            failure = attempt.watch() => Ending::Failed(failure),
            better = attempt.go_on(others, &details) => Ending::Outdone(better),
        };
        let has_counted = attempt.progress().counted.is_some();
        if has_counted {
            self.memory.way = Some(way);
            self.memory.searched_in_vain = None;
        }
        (ending, has_counted)
    }

    /// All in one subscription, and else the counters by themselves in each way until one is accepted.
    async fn run(&mut self, mut ways: Vec<Way>) -> Failure {
        ways.sort_by_key(|way| Some(*way) != self.memory.way);
        let is_searching = self.memory.searched_in_vain.is_none_or(|at| at.elapsed() > SEARCH_AGAIN);
        ways.truncate(if is_searching { ways.len() } else { 1 });
        let mut with_riders = true;
        let mut first_refusal = None;
        let mut place = 0;
        loop {
            let started = Instant::now();
            let (ending, has_counted) = self.attempt(ways[place], with_riders, &ways[place + 1..]).await;
            let had_riders = std::mem::take(&mut with_riders);
            match ending {
                Ending::Outdone(better) => place = ways.iter().position(|way| *way == better).unwrap_or(place),
                Ending::Failed(failure) if !failure.is_of_the_subscription() => return failure,
                // A path can be refused after the first counters have come, but not long after.
                Ending::Failed(failure) if had_riders && (failure.is_lasting() || started.elapsed() < SLOWEST) => {}
                Ending::Failed(failure) if has_counted || !failure.may_be_a_refusal() => return failure,
                Ending::Failed(failure) => {
                    let first = first_refusal.get_or_insert(failure);
                    place += 1;
                    if place == ways.len() {
                        self.memory.searched_in_vain = is_searching.then(Instant::now).or(self.memory.searched_in_vain);
                        return first.clone();
                    }
                }
            }
        }
    }
}

pub async fn session(
    target: &Target,
    access: &Access,
    memory: &mut Memory,
    feed: &Feed,
) -> Result<Infallible, Failure> {
    let tunnel = access.tunnel.as_ref().map(|switch| Route::Tunnel(&feed.tunnels, switch));
    let mut caller = Box::pin(Caller::connect(access, tunnel.unwrap_or(Route::Direct(&target.address)))).await?;
    let (detected, offered): (_, Vec<Encoding>) = match Box::pin(caller.capabilities()).await? {
        Some(offer) => {
            let models: String =
                offer.supported_models.iter().map(|model| format!("{} {}\n", model.name, model.organization)).collect();
            (Some(Profile::of_models(&models)), offer.supported_encodings().collect())
        }
        None => (feed.lock().health.detected, Vec::new()),
    };
    feed.lock().health.detected = detected;
    let profile = target.profile_or(detected);
    caller.shares_connection = detected.into_iter().chain([profile]).all(|profile| profile.shares_connection);
    let ways = ways::for_counters(profile, &offered, target.interval.max(target.habits(detected).shortest_interval));
    let mut session = Session { caller: &caller, feed, profile, memory };
    let Some(switch) = &access.tunnel else { return Err(session.run(ways).await) };
    tokio::select! {
        failure = session.run(ways) => Err(failure),
        failure = feed.tunnels.doubt(switch) => Err(failure),
    }
}
