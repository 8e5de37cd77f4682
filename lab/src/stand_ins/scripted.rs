//! A gNMI target on loopback that says what a test or a benchmark tells it to. All of it is invented.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::stream::{self, BoxStream, StreamExt};
use gnmi_proto::g_nmi_server::{GNmi, GNmiServer};
use gnmi_proto::subscribe_request::Request as Ask;
use gnmi_proto::subscribe_response::Response as Reply;
use gnmi_proto::typed_value::Value;
use gnmi_proto::*;
use tokio::runtime::Runtime;
use tonic::transport::server::{ServerTlsConfig, TcpIncoming};
use tonic::{Request, Response, Status, Streaming};

/// The notifications of each pass over a subscription, by the pass's number.
pub type Passes = Box<dyn FnMut(u64) -> Vec<Notification> + Send>;
/// Takes a subscription, and the names in its first path.
type Answer = dyn Fn(&SubscriptionList, &str) -> Option<Passes> + Send + Sync;

struct Script {
    model: &'static str,
    answer: Arc<Answer>,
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
        Ok(Response::new(CapabilityResponse {
            supported_models: vec![ModelData { name: self.model.into(), ..ModelData::default() }],
            supported_encodings: [Encoding::Json, Encoding::Proto, Encoding::JsonIetf].map(i32::from).into(),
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
        let Some(Ask::Subscribe(list)) = request.into_inner().message().await?.and_then(|first| first.request) else {
            return Err(Status::invalid_argument("the first request must be a subscription list"));
        };
        let first = list.subscription.first().cloned().unwrap_or_default();
        let names: Vec<_> =
            first.path.iter().flat_map(|path| &path.elem).map(|own| String::from_utf8_lossy(&own.name)).collect();
        let passes = (self.answer)(&list, &names.join("/")).ok_or_else(|| Status::unimplemented("no such path"))?;
        let ticks = tokio::time::interval(Duration::from_nanos(first.sample_interval).max(Duration::from_millis(10)));
        let pass = |(mut ticks, mut passes, number): (tokio::time::Interval, Passes, u64)| async move {
            ticks.tick().await;
            // As EOS does, after every pass.
            let replies = passes(number).into_iter().map(Reply::Update).chain([Reply::SyncResponse(true)]);
            Some((stream::iter(replies), (ticks, passes, number + 1)))
        };
        let replies = stream::unfold((ticks, passes, 0), pass).flatten();
        Ok(Response::new(replies.map(|reply| Ok(SubscribeResponse { response: Some(reply) })).boxed()))
    }
}

/// It serves until it is dropped.
pub struct Scripted {
    pub address: String,
    _runtime: Runtime,
}

impl Scripted {
    /// `model` is the one in its Capabilities. A subscription that `answer` has no passes for is refused.
    pub fn start(
        model: &'static str,
        tls: Option<ServerTlsConfig>,
        answer: impl Fn(&SubscriptionList, &str) -> Option<Passes> + Send + Sync + 'static,
    ) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let listener = runtime.block_on(async {
            let socket = tokio::net::TcpSocket::new_v4()?;
            socket.bind(([127, 0, 0, 1], 0).into())?;
            socket.listen(2048)
        })?;
        let (address, service) =
            (listener.local_addr()?.to_string(), GNmiServer::new(Script { model, answer: Arc::new(answer) }));
        let server =
            tls.into_iter().try_fold(tonic::transport::Server::builder(), |server, tls| server.tls_config(tls))?;
        runtime.spawn(server.serve_with_incoming(service, TcpIncoming::from(listener).with_nodelay(Some(true))));
        Ok(Self { address, _runtime: runtime })
    }
}
