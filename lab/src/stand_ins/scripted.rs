//! A gNMI target on loopback that says what a test or a benchmark tells it to. All of it is invented.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use gnmi_proto::g_nmi_server::{GNmi, GNmiServer};
use gnmi_proto::subscribe_request::Request as Ask;
use gnmi_proto::subscribe_response::Response as Reply;
use gnmi_proto::typed_value::Value;
use gnmi_proto::*;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio_stream::wrappers::IntervalStream;
use tonic::transport::server::{ServerTlsConfig, TcpIncoming};
use tonic::{Request, Response, Status, Streaming};

const SYNCED: Reply = Reply::SyncResponse(true);

/// The notifications of each pass over a subscription, by the pass's number.
pub type Passes = Box<dyn FnMut(u64) -> Vec<Notification> + Send>;
/// Takes a subscription to one path, and the names in that path.
type Answer = dyn Fn(&SubscriptionList, &str) -> Option<Passes> + Send + Sync;
/// Looks at each subscription first. With `Ok(false)` it is accepted, and nothing is ever sent.
pub type Screen = fn(&SubscriptionList) -> Result<bool, Status>;

/// Where a maker's server departs from the specification, or sets a limit.
#[derive(Clone, Default)]
pub struct Quirks {
    /// The one in its Capabilities.
    pub model: &'static str,
    /// The encodings in its Capabilities, if they are not the usual three.
    pub offers: Vec<Encoding>,
    pub screen: Option<Screen>,
    /// It samples no more often than this, whatever it is asked for.
    pub floor: Duration,
    /// At once, over all connections.
    pub max_calls: Option<usize>,
    /// A new subscription ends the last on its connection.
    pub one_a_connection: bool,
    /// A path that it lacks gives nothing, where otherwise it fails the whole subscription.
    pub passes_over: bool,
}

/// The subscriptions that a target has had.
#[derive(Default)]
pub struct Calls {
    /// Refused or not.
    pub asked: Vec<SubscriptionList>,
    pub open: usize,
    /// Those that a later one on their connection ended.
    pub displaced: usize,
    /// What ends each connection's subscriptions.
    by_connection: HashMap<Option<SocketAddr>, Vec<oneshot::Sender<()>>>,
}

impl Calls {
    /// Those on which it has been subscribed to.
    pub fn connections(&self) -> usize {
        self.by_connection.len()
    }
}

/// Counts as open until it is dropped.
struct Call(Arc<Mutex<Calls>>);

impl Drop for Call {
    fn drop(&mut self) {
        lock(&self.0).open -= 1;
    }
}

fn lock(calls: &Mutex<Calls>) -> MutexGuard<'_, Calls> {
    calls.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Script {
    quirks: Quirks,
    answer: Arc<Answer>,
    calls: Arc<Mutex<Calls>>,
}

impl Script {
    /// The passes over each path, with their interval.
    fn sources(&self, list: &SubscriptionList) -> Result<Vec<(Passes, Duration)>, Status> {
        let mut sources = Vec::new();
        for one in &list.subscription {
            let elements = one.path.iter().flat_map(|path| &path.elem);
            let names: Vec<_> = elements.map(|own| String::from_utf8_lossy(&own.name)).collect();
            let alone = SubscriptionList { subscription: vec![one.clone()], ..list.clone() };
            let interval =
                Duration::from_nanos(one.sample_interval).max(self.quirks.floor).max(Duration::from_millis(10));
            match (self.answer)(&alone, &names.join("/")) {
                Some(passes) => sources.push((passes, interval)),
                None if self.quirks.passes_over => {}
                None => return Err(Status::unimplemented("no such path")),
            }
        }
        Ok(sources)
    }

    /// Returns also what ends when the subscription is to.
    fn open(&self, from: Option<SocketAddr>) -> Result<(Call, BoxFuture<'static, ()>), Status> {
        let mut calls = lock(&self.calls);
        if self.quirks.max_calls.is_some_and(|most| calls.open >= most) {
            return Err(Status::resource_exhausted("too many calls"));
        }
        calls.open += 1;
        let call = Call(Arc::clone(&self.calls));
        let (end, ended) = oneshot::channel();
        let own = calls.by_connection.entry(from).or_default();
        own.retain(|end| !end.is_closed());
        let displaced = if self.quirks.one_a_connection { std::mem::take(own).len() } else { 0 };
        own.push(end);
        calls.displaced += displaced;
        Ok((call, ended.map(drop).boxed()))
    }
}

/// The first pass over every path, then that it is synced, and then each path at its interval.
fn replies(mut sources: Vec<(Passes, Duration)>) -> impl Stream<Item = Reply> {
    let first: Vec<Notification> = sources.iter_mut().flat_map(|(passes, _)| passes(0)).collect();
    let later = sources.into_iter().map(|(mut passes, interval)| {
        let ticks = IntervalStream::new(tokio::time::interval_at(tokio::time::Instant::now() + interval, interval));
        // As EOS does, it says after every pass that it is synced.
        let pass = move |(_, number)| stream::iter(passes(number).into_iter().map(Reply::Update).chain([SYNCED]));
        ticks.zip(stream::iter(1..)).flat_map(pass).boxed()
    });
    let first = stream::iter(first.into_iter().map(Reply::Update).chain([SYNCED]));
    first.chain(stream::select_all(later)).chain(stream::pending())
}

/// Leaves below `prefix`, as of now.
pub fn notification<'a>(prefix: &str, leaves: impl IntoIterator<Item = (&'a str, Value)>) -> Notification {
    let update = leaves.into_iter().map(|(path, value)| Update::of(Path::of(path), value)).collect();
    Notification {
        timestamp: crate::harness::waiting::now().nanos(),
        prefix: Some(Path::of(prefix)),
        update,
        ..Notification::default()
    }
}

pub fn text(text: impl Into<String>) -> Value {
    Value::StringVal(text.into().into())
}

#[tonic::async_trait]
impl GNmi for Script {
    async fn capabilities(&self, _: Request<CapabilityRequest>) -> Result<Response<CapabilityResponse>, Status> {
        let usual = [Encoding::Json, Encoding::Proto, Encoding::JsonIetf];
        let offers = if self.quirks.offers.is_empty() { &usual } else { &self.quirks.offers[..] };
        Ok(Response::new(CapabilityResponse {
            supported_models: vec![ModelData { name: self.quirks.model.into(), ..ModelData::default() }],
            supported_encodings: offers.iter().copied().map(i32::from).collect(),
            gnmi_version: "0.10.0".into(),
        }))
    }

    async fn get(&self, _: Request<GetRequest>) -> Result<Response<GetResponse>, Status> {
        Err(Status::unimplemented("only Subscribe"))
    }

    type SubscribeStream = BoxStream<'static, Result<SubscribeResponse, Status>>;

    async fn subscribe(
        &self,
        request: Request<Streaming<SubscribeRequest>>,
    ) -> Result<Response<Self::SubscribeStream>, Status> {
        let from = request.remote_addr();
        let Some(Ask::Subscribe(list)) = request.into_inner().message().await?.and_then(|first| first.request) else {
            return Err(Status::invalid_argument("the first request must be a subscription list"));
        };
        lock(&self.calls).asked.push(list.clone());
        let (call, displaced) = self.open(from)?;
        let speaks = self.quirks.screen.map_or(Ok(true), |screen| screen(&list))?;
        let replies = if speaks { replies(self.sources(&list)?).boxed() } else { stream::pending().boxed() };
        let replies = replies.map(move |reply| {
            let _open = &call;
            Ok(SubscribeResponse { response: Some(reply) })
        });
        let end = stream::iter([Err(Status::invalid_argument("queue: disposed"))]);
        Ok(Response::new(replies.take_until(displaced).chain(end).boxed()))
    }
}

/// It serves until it is dropped.
pub struct Scripted {
    pub address: String,
    calls: Arc<Mutex<Calls>>,
    _runtime: Runtime,
}

impl Scripted {
    /// `model` is the one in its Capabilities. A subscription with a path that `answer` has no passes for is refused.
    pub fn start(
        model: &'static str,
        tls: Option<ServerTlsConfig>,
        answer: impl Fn(&SubscriptionList, &str) -> Option<Passes> + Send + Sync + 'static,
    ) -> Result<Self> {
        Self::with(Quirks { model, ..Quirks::default() }, tls, answer)
    }

    pub fn calls(&self) -> MutexGuard<'_, Calls> {
        lock(&self.calls)
    }

    /// As when its gNMI server restarts.
    pub fn end_subscriptions(&self) {
        self.calls().by_connection.values_mut().for_each(Vec::clear);
    }

    pub fn with(
        quirks: Quirks,
        tls: Option<ServerTlsConfig>,
        answer: impl Fn(&SubscriptionList, &str) -> Option<Passes> + Send + Sync + 'static,
    ) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(async {
            let socket = tokio::net::TcpSocket::new_v4()?;
            socket.bind(([127, 0, 0, 1], 0).into())?;
            socket.listen(2048)
        })?;
        let address = listener.local_addr()?.to_string();
        let calls = Arc::default();
        let service = GNmiServer::new(Script { quirks, answer: Arc::new(answer), calls: Arc::clone(&calls) });
        let server =
            tls.into_iter().try_fold(tonic::transport::Server::builder(), |server, tls| server.tls_config(tls))?;
        runtime.spawn(server.serve_with_incoming(service, TcpIncoming::from(listener).with_nodelay(Some(true))));
        Ok(Self { address, calls, _runtime: runtime })
    }
}
