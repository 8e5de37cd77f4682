//! Keeps subscriptions to one switch alive.

use std::convert::Infallible;
use std::error::Error;
use std::time::{Duration, Instant, SystemTime};

use futures_util::future::select_all;
use futures_util::{StreamExt, stream};
use gnmi_proto::g_nmi_client::GNmiClient;
use gnmi_proto::subscribe_request::Request;
use gnmi_proto::subscribe_response::Response;
use gnmi_proto::{
    CapabilityRequest, Encoding, Notification, Path, SubscribeRequest, Subscription, SubscriptionList, SubscriptionMode,
};
use ledger::ports::{Labels, PortSample};
use ledger::time::Time;
use tokio::sync::mpsc::Sender;
use tokio::time::{sleep, timeout};
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::clock::Clock;
use super::{Target, decode, labels};

const COUNTERS: &str = "interfaces/interface/state/counters";
/// Each has a stream of its own, because a path that a switch lacks fails the whole call.
const DETAILS: [&[&str]; 4] = [
    &["interfaces/interface/state/oper-status", "interfaces/interface/state/mtu"],
    &["interfaces/interface/ethernet/state/port-speed"],
    &["interfaces/interface/state/description"],
    &["lldp/interfaces/interface/neighbors/neighbor/state/system-name"],
];
const RETRY: std::ops::Range<Duration> = Duration::from_millis(500)..Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Settings(String),
    #[error("cannot connect ({0}); check the address, and that TLS is on or off as on the switch")]
    Unreachable(String),
    #[error("the login was refused ({0}); check the username and password")]
    Login(String),
    #[error("the subscription was refused ({0}); enable the OpenConfig interfaces model, or ask for a longer interval")]
    Refused(String),
    #[error("connected, but nothing came for {0} s; check that the switch streams OpenConfig interface counters")]
    Silent(u64),
    #[error("the stream ended ({0})")]
    Ended(String),
}

#[derive(Clone, Debug)]
pub enum Event {
    Samples {
        ports: Vec<(String, PortSample)>,
        /// How far the switch's clock is behind ours, in nanoseconds.
        clock_offset: Option<i64>,
    },
    /// What is on some ports. A label that is `None` is not mentioned, and one that is empty has been taken away.
    Labels(Vec<(String, Labels)>),
    /// The connection failed, and will be tried again.
    Down(Failure),
}

pub(super) fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().map(ToString::to_string).unwrap_or_default()
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        let message = ledger::text::fit(&status.source().map_or_else(|| status.message().into(), root_cause), 200);
        match status.code() {
            Code::Unauthenticated | Code::PermissionDenied => Self::Login(message),
            Code::InvalidArgument | Code::Unimplemented | Code::NotFound => Self::Refused(message),
            _ => Self::Ended(message),
        }
    }
}

fn now() -> Time {
    Time::default() + SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

struct Session {
    client: GNmiClient<Channel>,
    metadata: MetadataMap,
    encoding: Encoding,
    interval: Duration,
}

impl Session {
    fn request<T>(&self, message: T) -> tonic::Request<T> {
        tonic::Request::from_parts(self.metadata.clone(), tonic::Extensions::default(), message)
    }

    /// A target that will not say is asked in JSON, which all must take.
    async fn choose_encoding(&mut self) {
        let request = self.request(CapabilityRequest {});
        if let Ok(Ok(reply)) = timeout(Duration::from_secs(5), self.client.capabilities(request)).await {
            let offered: Vec<Encoding> = reply.get_ref().supported_encodings().collect();
            let preferred =
                [Encoding::Proto, Encoding::JsonIetf].into_iter().find(|encoding| offered.contains(encoding));
            self.encoding = preferred.unwrap_or(Encoding::Json);
        }
    }

    /// Hands over each notification until the stream fails, or has none for `patience`.
    async fn stream<F: Future<Output = ()>>(
        &self,
        paths: &[&str],
        patience: Duration,
        mut each: impl FnMut(Notification) -> F,
    ) -> Result<Infallible, Failure> {
        let subscription = |path: &&str| Subscription {
            path: Some(Path::of(path)),
            mode: SubscriptionMode::Sample.into(),
            sample_interval: u64::try_from(self.interval.as_nanos()).unwrap_or(u64::MAX),
            ..Subscription::default()
        };
        let subscription = paths.iter().map(subscription).collect();
        let list = SubscriptionList { subscription, encoding: self.encoding.into(), ..SubscriptionList::default() };
        // Some targets end the subscription if our side of the stream closes.
        let requests =
            stream::iter([SubscribeRequest { request: Some(Request::Subscribe(list)) }]).chain(stream::pending());
        let silent = |_| Failure::Silent(patience.as_secs());
        let mut client = self.client.clone();
        let mut responses =
            timeout(patience, client.subscribe(self.request(requests))).await.map_err(silent)??.into_inner();
        loop {
            match timeout(patience, responses.message()).await.map_err(silent)??.map(|message| message.response) {
                None => return Err(Failure::Ended("the switch closed it".into())),
                Some(Some(Response::Error(error))) => {
                    return Err(Failure::Refused(ledger::text::fit(&error.message, 200)));
                }
                Some(Some(Response::Update(notification))) => each(notification).await,
                Some(_) => {}
            }
        }
    }

    /// State, speed and labels are worth having, but their loss must not cost the counters.
    async fn details(&self, paths: &[&str], events: &Sender<Event>) -> Infallible {
        loop {
            let Err(failure) = self
                .stream(paths, Duration::from_secs(3600), |notification| {
                    let (states, labels) = (decode::states(&notification, now()).collect(), labels::of(&notification));
                    async move {
                        send(events, states, None).await;
                        if !labels.is_empty() {
                            events.send(Event::Labels(labels)).await.ok();
                        }
                    }
                })
                .await;
            tracing::debug!("no {}: {failure}", paths[0]);
            sleep(if matches!(failure, Failure::Refused(_)) { Duration::from_secs(3600) } else { RETRY.end }).await;
        }
    }
}

async fn send(events: &Sender<Event>, ports: Vec<(String, PortSample)>, clock_offset: Option<i64>) {
    if !ports.is_empty() {
        events.send(Event::Samples { ports, clock_offset }).await.ok();
    }
}

async fn session(target: &Target, events: &Sender<Event>) -> Result<Infallible, Failure> {
    let metadata = target.metadata()?;
    let mut session =
        Session { client: target.connect().await?, metadata, encoding: Encoding::Json, interval: target.interval };
    session.choose_encoding().await;
    let mut clock = Clock::default();
    let counters = session.stream(&[COUNTERS], target.interval * 3 + Duration::from_secs(5), |notification| {
        let at = clock.place(notification.timestamp, now());
        send(events, decode::samples(&notification, at).collect(), clock.offset())
    });
    tokio::select! {
        biased;
        failure = counters => failure,
        (never, ..) = select_all(DETAILS.map(|paths| Box::pin(session.details(paths, events)))) => match never {},
    }
}

/// Streams `target`'s ports into `events`, reconnecting after every failure, until the receiver is dropped.
pub async fn follow(target: Target, events: Sender<Event>) {
    let reconnecting = async {
        let mut pause = RETRY.start;
        loop {
            let started = Instant::now();
            let Err(failure) = session(&target, &events).await;
            pause = if started.elapsed() > RETRY.end { RETRY.start } else { pause };
            events.send(Event::Down(failure)).await.ok();
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            pause = (pause * 2).min(RETRY.end);
        }
    };
    tokio::select! {
        () = reconnecting => {}
        () = events.closed() => {}
    }
}
