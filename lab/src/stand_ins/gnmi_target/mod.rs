//! A stand-in for a switch: a gNMI target that serves a namespace's real ports, routes and neighbours.

mod ports;
mod tables;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path as FilePath;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use gnmi_proto::g_nmi_server::{GNmi, GNmiServer};
use gnmi_proto::subscribe_request::Request as Ask;
use gnmi_proto::subscribe_response::Response as Reply;
use gnmi_proto::subscription_list::Mode;
use gnmi_proto::typed_value::Value;
use gnmi_proto::*;
use nix::sched::{CloneFlags, setns};
use tokio::sync::{Mutex, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use crate::harness::waiting::since_epoch;

/// Changes are looked for this often, too.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const ENCODINGS: [Encoding; 3] = [Encoding::Json, Encoding::Proto, Encoding::JsonIetf];

/// The entries of lists by their paths, each with its leaves by their paths below it.
type Tree = BTreeMap<String, Vec<(String, Value)>>;

#[derive(Clone)]
struct Target {
    kernel: Arc<Mutex<rtnetlink::Handle>>,
    gives_routes: bool,
}

fn encode(value: Value, encoding: Encoding) -> Value {
    let json = match &value {
        // RFC 7951 writes 64-bit numbers as strings.
        Value::UintVal(number) if encoding == Encoding::JsonIetf => format!("\"{number}\""),
        Value::UintVal(number) => number.to_string(),
        Value::StringVal(text) => serde_json::json!(String::from_utf8_lossy(text)).to_string(),
        _ => return value,
    };
    match encoding {
        Encoding::Json => Value::JsonVal(json.into()),
        Encoding::JsonIetf => Value::JsonIetfVal(json.into()),
        _ => value,
    }
}

/// Whether `leaf` is at or under `wanted`.
fn is_under(wanted: &[PathElem], leaf: &[&PathElem]) -> bool {
    let same = |wanted: &[u8], actual: &[u8]| wanted == b"*" || wanted == actual;
    let matches = |(wanted, actual): (&PathElem, &&PathElem)| {
        let has = |key: &Key| actual.key.iter().any(|own| own.name == key.name && same(&key.value, &own.value));
        same(wanted.name.rsplit(|&byte| byte == b':').next().unwrap_or_default(), &actual.name)
            && wanted.key.iter().all(has)
    };
    wanted.len() <= leaf.len() && wanted.iter().zip(leaf).all(matches)
}

struct Selection {
    paths: Vec<Vec<PathElem>>,
    encoding: Encoding,
}

impl Selection {
    fn new<'a>(
        prefix: Option<&Path>,
        paths: impl Iterator<Item = &'a Path>,
        encoding: Encoding,
    ) -> Result<Self, Status> {
        let paths: Vec<Vec<PathElem>> =
            paths.map(|path| [prefix.map_or(&[][..], |prefix| &prefix.elem), &path.elem].concat()).collect();
        if !ENCODINGS.contains(&encoding) {
            Err(Status::unimplemented("the encodings are JSON, JSON_IETF and PROTO"))
        } else if paths.iter().filter_map(|path| path.first()).any(|top| {
            !["interfaces", "lldp", "network-instances"].iter().any(|model| top.name.ends_with(model.as_bytes()))
        }) {
            Err(Status::unimplemented("the only models are openconfig-interfaces, -lldp and -network-instance"))
        } else {
            Ok(Self { paths, encoding })
        }
    }
}

impl Selection {
    /// Whether any path goes through an element of that name.
    fn has(&self, name: &str) -> bool {
        self.paths.iter().flatten().any(|element| element.name == name.as_bytes())
    }

    /// `None` if nothing of the entry is selected.
    fn notification(&self, entry: &str, leaves: &[(String, Value)], timestamp: i64) -> Option<Notification> {
        let prefix = Path::of(entry);
        let update = |(leaf, value): &(String, Value)| {
            let path = Path::of(leaf);
            let whole: Vec<&PathElem> = prefix.elem.iter().chain(&path.elem).collect();
            let wanted = self.paths.iter().any(|wanted| is_under(wanted, &whole));
            wanted.then(|| Update::of(path, encode(value.clone(), self.encoding)))
        };
        let update: Vec<Update> = leaves.iter().filter_map(update).collect();
        let atomic = entry.contains("/afts/");
        (!update.is_empty()).then(|| Notification {
            timestamp,
            prefix: Some(prefix),
            update,
            atomic,
            delete: Vec::new(),
        })
    }

    /// What a client that holds `before` must be sent.
    fn changes(&self, before: &Tree, now: &Tree) -> Vec<Notification> {
        let timestamp = i64::try_from(since_epoch().as_nanos()).unwrap_or(0);
        let changed = now.iter().filter(|(entry, leaves)| before.get(*entry) != Some(leaves));
        let gone = before.keys().filter(|entry| !now.contains_key(*entry));
        let gone =
            gone.map(|entry| Notification { timestamp, delete: vec![Path::of(entry)], ..Notification::default() });
        changed.filter_map(|(entry, leaves)| self.notification(entry, leaves, timestamp)).chain(gone).collect()
    }
}

impl Target {
    async fn read(&self, selection: &Selection) -> Result<Tree, Status> {
        // A netlink socket takes one dump at a time.
        let handle = self.kernel.lock().await;
        let tree = if selection.has("afts") {
            tables::routes(&handle).await
        } else if selection.has("fdb") || selection.has("link-layer-address") {
            tables::neighbours(&handle).await
        } else {
            ports::read(&handle).await
        };
        tree.map_err(|error| Status::internal(error.to_string()))
    }
}

#[tonic::async_trait]
impl GNmi for Target {
    async fn capabilities(&self, _: Request<CapabilityRequest>) -> Result<Response<CapabilityResponse>, Status> {
        let model = ModelData {
            name: "openconfig-interfaces".into(),
            organization: "OpenConfig working group".into(),
            version: "3.8.1".into(),
        };
        let supported_encodings = ENCODINGS.map(i32::from).into();
        Ok(Response::new(CapabilityResponse {
            supported_models: vec![model],
            supported_encodings,
            gnmi_version: "0.10.0".into(),
        }))
    }

    async fn get(&self, request: Request<GetRequest>) -> Result<Response<GetResponse>, Status> {
        let request = request.into_inner();
        let selection = Selection::new(request.prefix.as_ref(), request.path.iter(), request.encoding())?;
        Ok(Response::new(GetResponse { notification: selection.changes(&Tree::new(), &self.read(&selection).await?) }))
    }

    type SubscribeStream = ReceiverStream<Result<SubscribeResponse, Status>>;

    async fn subscribe(
        &self,
        request: Request<Streaming<SubscribeRequest>>,
    ) -> Result<Response<Self::SubscribeStream>, Status> {
        let mut requests = request.into_inner();
        let Some(Ask::Subscribe(list)) = requests.message().await?.and_then(|first| first.request) else {
            return Err(Status::invalid_argument("the first request must be a subscription list"));
        };
        let paths = list.subscription.iter().filter_map(|subscription| subscription.path.as_ref());
        let selection = Selection::new(list.prefix.as_ref(), paths, list.encoding())?;
        if selection.has("afts") && !self.gives_routes {
            return Err(Status::unimplemented("the AFT is not enabled"));
        }
        let is_on_change = list.subscription.iter().all(|one| one.mode() == SubscriptionMode::OnChange);
        let asked =
            list.subscription.iter().map(|subscription| Duration::from_nanos(subscription.sample_interval)).min();
        let mut ticks = tokio::time::interval(asked.unwrap_or_default().max(SHORTEST_INTERVAL));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        let ((replies, stream), target) = (mpsc::channel(64), self.clone());
        tokio::spawn(async move {
            ticks.tick().await;
            let mut sent = Tree::new();
            for pass in (0u64..).take_while(|_| !replies.is_closed()) {
                let tree = target.read(&selection).await.ok()?;
                let updates = selection.changes(&sent, &tree).into_iter().map(Reply::Update);
                if is_on_change {
                    sent = tree;
                }
                let sync = (pass == 0 || list.mode() == Mode::Poll).then_some(Reply::SyncResponse(true));
                for reply in updates.chain(sync) {
                    replies.send(Ok(SubscribeResponse { response: Some(reply) })).await.ok()?;
                }
                match list.mode() {
                    Mode::Once => break,
                    Mode::Poll => drop(requests.message().await.ok()??),
                    Mode::Stream => _ = ticks.tick().await,
                }
            }
            Some(())
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}

/// Listens in the namespace that it was started in, and reads the ports of `namespace`.
pub fn serve(listen: std::net::SocketAddr, namespace: &FilePath, gives_routes: bool) -> Result<()> {
    let listener = std::net::TcpListener::bind(listen)?;
    listener.set_nonblocking(true)?;
    setns(File::open(namespace)?, CloneFlags::CLONE_NEWNET)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        eprintln!("listening on {}", listener.local_addr()?);
        let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true));
        Ok(tonic::transport::Server::builder()
            .serve_with_incoming(
                GNmiServer::new(Target { kernel: Arc::new(Mutex::new(handle)), gives_routes }),
                incoming,
            )
            .await?)
    })
}
