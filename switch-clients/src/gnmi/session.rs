//! One connection to a switch, with its subscriptions.

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use gnmi_proto::g_nmi_client::GNmiClient;
use gnmi_proto::subscribe_outline::Response;
use gnmi_proto::subscribe_request::Request;
use gnmi_proto::{
    CapabilityRequest, CapabilityResponse, Encoding, Path, SubscribeRequest, Subscription, SubscriptionList,
    SubscriptionMode,
};
use ipnet::IpNet;
use prost::bytes::Bytes;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::client::Grpc;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::decode::Notification;
use super::{Access, Clock, tables};
use crate::failure::{Failure, root_cause};
use crate::feed::Feed;
use crate::fib::Fib;
use crate::news::News;
use crate::now;
use crate::profile::{Profile, Stream};
use crate::target::{RETRY, Target, seldom};

/// A whole chassis can come in one notification; gRPC's usual 4 MiB is too little.
const MAX_MESSAGE: usize = 32 << 20;
/// A stream of labels may rightly have nothing to say. One that was refused is asked for again after this long too.
const LONG: Duration = Duration::from_hours(1);
/// Whoever turns the AFT on, as `status` advises, should soon see that it worked.
const ROUTES_AGAIN: Duration = Duration::from_mins(2);
/// A table may not change for months. If the connection is lost, the counters' stream shows that.
const NO_END: Duration = Duration::from_hours(365 * 24);

fn damaged() -> Failure {
    Failure::Ended("the switch sent a notification that is not protobuf".into())
}

fn whole(bytes: Bytes) -> Result<gnmi_proto::Notification, Failure> {
    prost::Message::decode(bytes).map_err(|_| damaged())
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let message = status.source().map_or_else(|| ledger::model::text::fit(status.message(), 200), root_cause);
        match status.code() {
            Code::Unauthenticated | Code::PermissionDenied => Self::Login(message),
            Code::InvalidArgument | Code::Unimplemented | Code::NotFound => Self::Refused(message),
            Code::OutOfRange if message.contains("too large") => Self::TooLarge,
            _ => Self::Ended(message),
        }
    }
}

/// A profile's `[TARGET] ORIGIN:PATH`, as a prefix and a path.
pub(super) fn asked(text: &str) -> (Option<Path>, Path) {
    let (target, text) = text
        .strip_prefix('[')
        .and_then(|rest| rest.split_once("] "))
        .map_or((None, text), |(target, rest)| (Some(target), rest));
    let (origin, text) = text.split_once(':').unwrap_or(("", text));
    (
        target.map(|target| Path { target: target.into(), ..Path::default() }),
        Path { origin: origin.into(), ..Path::of(text) },
    )
}

struct Caller {
    channel: Channel,
    metadata: MetadataMap,
}

impl Caller {
    fn request<T>(&self, message: T) -> tonic::Request<T> {
        tonic::Request::from_parts(self.metadata.clone(), tonic::Extensions::default(), message)
    }

    fn without_password(&self, failure: Failure) -> Failure {
        failure.hiding(self.metadata.get("password").and_then(|value| value.to_str().ok()).unwrap_or_default())
    }

    /// `None` from a switch that will not say.
    async fn capabilities(&self, is_tls: bool) -> Result<Option<CapabilityResponse>, Failure> {
        let mut client = GNmiClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE);
        match timeout(Duration::from_secs(10), client.capabilities(self.request(CapabilityRequest {}))).await {
            Ok(Ok(reply)) => Ok(Some(reply.into_inner())),
            // Each further call would count as one more failed login.
            Ok(Err(status)) if status.code() == Code::Unauthenticated => Err(self.without_password(status.into())),
            // In TLS 1.3 a client learns only at its first call that its certificate, or its lack of one, was refused.
            Ok(Err(status)) if is_tls && status.source().is_some() => Err(Failure::Ended(format!(
                "at once: {}; if it wants a client certificate, set cert_file and key_file",
                Failure::from(status).cause()
            ))),
            _ => Ok(None),
        }
    }
}

struct Session<'a> {
    caller: Caller,
    profile: &'static Profile,
    encoding: Encoding,
    interval: Duration,
    feed: &'a Feed,
}

impl Session<'_> {
    /// Hands over each notification, and `None` once all has been sent a first time. That goes on until the stream
    /// fails, or `each` has found nothing of use for `patience`. Without an `interval`, changes are asked for.
    async fn subscribe(
        &self,
        paths: &[impl AsRef<str>],
        interval: Option<Duration>,
        patience: Duration,
        mut each: impl FnMut(Option<Bytes>) -> Result<bool, Failure>,
    ) -> Result<Infallible, Failure> {
        let (mut prefixes, paths): (Vec<_>, Vec<_>) = paths.iter().map(|text| asked(text.as_ref())).unzip();
        let subscription = |path: Path| Subscription {
            path: Some(path),
            mode: interval.map_or(SubscriptionMode::OnChange, |_| SubscriptionMode::Sample).into(),
            sample_interval: u64::try_from(interval.unwrap_or_default().as_nanos()).unwrap_or(u64::MAX),
            ..Subscription::default()
        };
        let (prefix, subscription) = (prefixes.pop().flatten(), paths.into_iter().map(subscription).collect());
        let list =
            SubscriptionList { prefix, subscription, encoding: self.encoding.into(), ..SubscriptionList::default() };
        // Some targets end the subscription if our side of the stream closes.
        let requests =
            stream::iter([SubscribeRequest { request: Some(Request::Subscribe(list)) }]).chain(stream::pending());
        let client = Grpc::new(self.caller.channel.clone()).max_decoding_message_size(MAX_MESSAGE);
        let subscribing = Box::pin(gnmi_proto::subscribe(client, self.caller.request(requests)));
        let silent = |_| Failure::Silent(patience.as_secs());
        let mut deadline = Instant::now() + patience;
        let mut responses = timeout_at(deadline, subscribing).await.map_err(silent)??;
        loop {
            match timeout_at(deadline, responses.message()).await.map_err(silent)??.map(|message| message.response) {
                None => return Err(Failure::Ended("the switch closed it".into())),
                Some(Some(Response::Error(error))) => {
                    return Err(Failure::Refused(ledger::model::text::fit(&error.message, 200)));
                }
                Some(Some(Response::Update(bytes))) => {
                    if each(Some(bytes))? {
                        deadline = Instant::now() + patience;
                    }
                }
                Some(Some(Response::SyncResponse(_))) => _ = each(None)?,
                Some(None) => {}
            }
            // Messages that are already here come without a wait, and a flood of them must not hold up other switches.
            tokio::task::consume_budget().await;
        }
    }

    /// One of the profile's.
    async fn stream(
        &self,
        stream: Stream,
        patience: Duration,
        mut each: impl FnMut(&Notification) -> bool,
    ) -> Result<Infallible, Failure> {
        let is_brisk = matches!(stream, Stream::Counters | Stream::State | Stream::Queues);
        let interval = if is_brisk { self.interval } else { seldom(self.interval) };
        let each = |bytes: Option<Bytes>| {
            bytes.map_or(Ok(false), |bytes| Ok(each(&Notification::read(&bytes).ok_or_else(damaged)?)))
        };
        self.subscribe(&self.profile.streams[&stream], Some(interval), patience, each).await
    }

    async fn routes(&self, prefixes: &[IpNet]) -> Infallible {
        loop {
            let mut pause = ROUTES_AGAIN;
            for paths in tables::route_subscriptions() {
                self.feed.lock().fib = Fib::for_prefixes(prefixes);
                let each = |bytes: Option<Bytes>| {
                    let notification = bytes.map(whole).transpose()?;
                    let mut feed = self.feed.lock();
                    feed.health.no_routes = None;
                    match notification {
                        Some(notification) => tables::add_routes(&mut feed.fib, notification),
                        None => feed.fib.is_sent = true,
                    }
                    Ok(true)
                };
                let Err(failure) = self.subscribe(&paths, None, NO_END, each).await;
                let is_refused = matches!(failure, Failure::Refused(_));
                pause = if failure.is_lasting() { ROUTES_AGAIN } else { RETRY.end };
                let mut feed = self.feed.lock();
                feed.health.no_routes = Some(self.caller.without_password(failure));
                feed.fib = Fib::default();
                if !is_refused {
                    break;
                }
            }
            sleep(pause).await;
        }
    }

    /// Until the switch refuses them.
    async fn neighbours_at(&self, paths: &[&str]) {
        let each = |bytes: Option<Bytes>| {
            let Some(notification) = bytes.map(whole).transpose()? else { return Ok(true) };
            tables::add_neighbours(&mut self.feed.lock().neighbours, notification, now());
            Ok(true)
        };
        while self
            .subscribe(paths, Some(seldom(self.interval)), NO_END, each)
            .await
            .is_err_and(|failure| !failure.is_lasting())
        {
            sleep(RETRY.end).await;
        }
    }

    /// In one subscription, or else each table that it has in one of its own.
    async fn neighbours(&self) -> Infallible {
        loop {
            self.neighbours_at(&tables::NEIGHBOUR_PATHS).await;
            join_all(tables::NEIGHBOUR_PATHS.chunks(1).map(|one| self.neighbours_at(one))).await;
            sleep(LONG).await;
        }
    }

    /// Those that are wanted, anew whenever that changes.
    async fn tables(&self) -> Infallible {
        let mut changes = self.feed.wanted.subscribe();
        loop {
            let wanted = changes.borrow_and_update().clone();
            self.feed.lock().fib = Fib::default();
            tokio::select! {
                Ok(()) = changes.changed() => {}
                never = Box::pin(self.routes(&wanted.prefixes)), if !wanted.prefixes.is_empty() => return never,
                never = Box::pin(self.neighbours()), if wanted.neighbours => return never,
            }
        }
    }

    /// Its loss must not cost the counters.
    async fn detail(&self, stream: Stream) {
        loop {
            let each = |notification: &Notification| {
                let (mut news, mut feed, arrived) = (notification.news(), self.feed.lock(), now());
                news.iter_mut().for_each(News::forget_counters);
                feed.health.missing.remove(&stream);
                feed.add(news, arrived, arrived);
                true
            };
            let Err(failure) = self.stream(stream, LONG, each).await;
            let pause = if failure.is_lasting() { LONG } else { RETRY.end };
            if !matches!(failure, Failure::Silent(_)) {
                self.feed.lock().health.missing.insert(stream, self.caller.without_password(failure));
            }
            sleep(pause).await;
        }
    }
}

pub async fn session(target: &Target, access: &Access, clock: &mut Clock, feed: &Feed) -> Result<Infallible, Failure> {
    let caller = Caller { metadata: access.metadata()?, channel: access.connect(&target.address).await? };
    let (detected, offered): (_, Vec<Encoding>) = match caller.capabilities(access.tls.is_some()).await? {
        Some(offer) => {
            let models: String =
                offer.supported_models.iter().map(|model| format!("{} {}\n", model.name, model.organization)).collect();
            (Some(Profile::of_models(&models)), offer.supported_encodings().collect())
        }
        None => (feed.lock().health.detected, Vec::new()),
    };
    let (profile, interval) =
        (target.profile_or(detected), target.interval.max(target.habits(detected).shortest_interval));
    // All must take JSON.
    let encoding =
        profile.encodings.iter().filter_map(|name| Encoding::from_str_name(name)).find(|own| offered.contains(own));
    let session = Session { caller, profile, encoding: encoding.unwrap_or(Encoding::Json), interval, feed };
    clock.expect(profile.timestamps, interval);
    feed.lock().health.detected = detected;
    feed.lock().begin(profile, interval);
    let counters = session.stream(Stream::Counters, interval * 3 + Duration::from_secs(5), |notification| {
        let (news, arrived) = (notification.news(), now());
        let (at, mut feed) = (clock.place(notification.timestamp, arrived), feed.lock());
        feed.health.clock_offset = clock.offset();
        feed.add(news, at, arrived)
    });
    let details = profile.streams.iter().filter(|(stream, paths)| **stream != Stream::Counters && !paths.is_empty());
    let details = async {
        join_all(details.map(|(&stream, _)| session.detail(stream))).await;
        std::future::pending::<Infallible>().await
    };
    tokio::select! {
        biased;
        ended = counters => ended.map_err(|failure| session.caller.without_password(failure)),
        never = details => match never {},
        never = session.tables() => match never {},
    }
}
