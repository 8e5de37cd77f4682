//! All that is asked of a switch's ports but their counters. It shares the counters' subscription where the switch
//! allows, and what the switch lacks costs only itself.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::join_all;
use prost::bytes::Bytes;
use tokio::time::{sleep, timeout};

use super::caller::{Caller, Reply, damaged};
use super::decode::Notification;
use super::ways::{self, PROMPT, Part, Way};
use crate::failure::Failure;
use crate::feed::Feed;
use crate::news::News;
use crate::now;
use crate::profile::{Profile, Stream};
use crate::target::RETRY;

/// What was refused is asked for again after this long.
pub(super) const LONG: Duration = Duration::from_hours(1);
/// The same if the switch was only busy.
const SOON: Duration = Duration::from_mins(2);

pub struct Details<'a> {
    pub caller: &'a Caller<'a>,
    pub feed: &'a Feed,
    pub profile: &'static Profile,
    pub way: Way,
    /// How each was last asked for and not refused.
    pub parts: &'a Mutex<BTreeMap<Stream, Part>>,
}

/// The start of a subscription to one part.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Data,
    /// It has nothing, such as no aggregate.
    Empty,
    NotYet,
}

impl Details<'_> {
    fn parts(&self) -> MutexGuard<'_, BTreeMap<Stream, Part>> {
        self.parts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn streams(&self) -> impl Iterator<Item = Stream> {
        let asked = self.profile.streams.iter().filter(|(_, paths)| !paths.is_empty());
        let wants_indexes = self.feed.lock().ports.indexes.is_some();
        let is_wanted = move |stream: Stream| stream != Stream::Index || wants_indexes;
        asked.map(|(&stream, _)| stream).filter(move |&stream| stream != Stream::Counters && is_wanted(stream))
    }

    /// That which worked comes first.
    fn ways(&self, stream: Stream) -> Vec<Part> {
        let mut all = ways::for_detail(self.profile, stream, self.way.counters.interval);
        let known = self.parts().get(&stream).copied();
        all.sort_by_key(|part| Some(*part) != known);
        all
    }

    /// Those that can go in the counters' subscription, less any that the switch is known to refuse.
    pub fn riders(&self) -> Vec<Part> {
        let is_wanted = |stream: &Stream| !self.feed.lock().health.missing.contains_key(stream);
        let best = self.streams().filter(is_wanted).filter_map(|stream| self.ways(stream).first().copied());
        let riders: Vec<Part> = best.filter(|part| part.target() == self.way.counters.target()).collect();
        riders.iter().for_each(|part| self.feed.lock().expect_labels_every(part.interval));
        riders
    }

    /// Returns whether it told of that stream.
    fn take_in(&self, bytes: &Bytes, stream: Stream) -> Result<bool, Failure> {
        let mut news = Notification::read(bytes).ok_or_else(damaged)?.news();
        news.iter_mut().for_each(News::forget_counters);
        let tells = news.iter().any(|news| news.tells_of(stream));
        self.feed.lock().add(news, now(), now());
        Ok(tells)
    }

    async fn try_part(&self, part: Part, patience: Duration) -> Result<Answer, Failure> {
        let first = async {
            let mut subscription = self.caller.subscribe(self.way.dialect.list_of(&[part])).await?;
            while let Reply::Update(bytes) = subscription.next().await? {
                if self.take_in(&bytes, part.stream)? {
                    return Ok(Answer::Data);
                }
            }
            Ok(Answer::Empty)
        };
        timeout(patience, first).await.unwrap_or(Ok(Answer::NotYet))
    }

    /// Asks for one stream by itself, in each way until one gives data, or else the first that is accepted. `None` if it
    /// is missing.
    async fn try_stream(&self, stream: Stream, patience: Duration) -> Option<(Part, Answer)> {
        let mut first_refusal = None;
        let mut best: Option<(Part, Answer)> = None;
        for part in self.ways(stream) {
            if best.is_some_and(|(best, answer)| answer == Answer::Data || best.interval != part.interval) {
                break;
            }
            match self.try_part(part, patience).await {
                Ok(answer) => best = best.filter(|_| answer != Answer::Data).or(Some((part, answer))),
                Err(failure) => {
                    let is_final = !failure.may_be_a_refusal();
                    first_refusal.get_or_insert(failure);
                    if is_final {
                        break;
                    }
                }
            }
        }
        let mut feed = self.feed.lock();
        match best {
            Some((part, _)) => {
                self.parts().insert(stream, part);
                feed.expect_labels_every(part.interval);
                feed.health.missing.remove(&stream);
            }
            None => feed.health.missing.extend(first_refusal.map(|failure| (stream, failure))),
        }
        best
    }

    /// Before any counter is taken, since an alias may be the name of another port.
    pub async fn learn_aliases(&self) -> Result<(), Failure> {
        if !self.profile.counts_by_alias {
            return Ok(());
        }
        let patience = PROMPT * 5;
        let answer = self.try_stream(Stream::State, patience).await.map(|(_, answer)| answer);
        let health = &mut self.feed.lock().health;
        health.warnings.clear();
        match health.missing.get(&Stream::State) {
            Some(failure) if !failure.is_of_the_subscription() || !failure.is_lasting() => return Err(failure.clone()),
            Some(_) => health.warnings.push(
                "it gives no PORT_TABLE, so its ports go by their vendor aliases; let this user read APPL_DB".into(),
            ),
            None if answer == Some(Answer::NotYet) => return Err(Failure::Silent(patience.as_secs())),
            None => {}
        }
        Ok(())
    }

    async fn subscribe(&self, parts: &[Part]) -> Result<Infallible, Failure> {
        let mut subscription = self.caller.subscribe(self.way.dialect.list_of(parts)).await?;
        loop {
            let reply = subscription.next().await?;
            parts.iter().for_each(|part| _ = self.feed.lock().health.missing.remove(&part.stream));
            if let Reply::Update(bytes) = reply {
                self.take_in(&bytes, parts[0].stream)?;
            }
        }
    }

    /// In one subscription, and if the switch will not have that, in one each.
    async fn carry(&self, parts: &[Part]) {
        loop {
            let Err(failure) = self.subscribe(parts).await;
            if parts.len() > 1 && failure.is_of_the_subscription() && !matches!(failure, Failure::Busy(_)) {
                Box::pin(join_all(parts.chunks(1).map(|one| self.carry(one)))).await;
            }
            let pause = if failure.is_lasting() { LONG } else { RETRY.end };
            self.feed.lock().health.missing.extend(parts.iter().map(|part| (part.stream, failure.clone())));
            sleep(pause).await;
        }
    }

    /// The subscriptions that are needed beside the counters'.
    async fn sift(&self, riders: &[Part], is_heard: &impl Fn(Stream) -> bool) -> Vec<Vec<Part>> {
        let mut groups: Vec<Vec<Part>> = Vec::new();
        for stream in self.streams().filter(|&stream| !is_heard(stream)) {
            let Some((part, answer)) = self.try_stream(stream, PROMPT).await else { continue };
            let is_riding = riders.contains(&part);
            if is_riding && (answer != Answer::Data || is_heard(stream)) {
                continue;
            }
            // A path that gives data only when it is asked for by itself stays by itself.
            let is_company = |group: &&mut Vec<Part>| group[0].target() == part.target() && !riders.contains(&group[0]);
            match groups.iter_mut().find(is_company).filter(|_| !is_riding) {
                Some(group) => group.push(part),
                None => groups.push(vec![part]),
            }
        }
        groups
    }

    /// `is_heard` says which of the `riders` have come with the counters. A switch may pass over a path in silence.
    pub async fn keep_coming(&self, riders: &[Part], is_heard: impl Fn(Stream) -> bool) -> Infallible {
        loop {
            let groups = Box::pin(self.sift(riders, &is_heard)).await;
            let is_passing = self.feed.lock().health.missing.values().any(|failure| !failure.is_lasting());
            tokio::select! {
                () = sleep(if is_passing { SOON } else { LONG }) => {}
                _ = join_all(groups.iter().map(|group| self.carry(group))), if !groups.is_empty() => {}
            }
        }
    }
}
