//! A stand-in for a switch: a gNMI target that serves the kernel's counters of a namespace's `Ethernet*` ports.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path as FilePath;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures_util::TryStreamExt;
use gnmi_proto::g_nmi_server::{GNmi, GNmiServer};
use gnmi_proto::subscribe_request::Request as Ask;
use gnmi_proto::subscribe_response::Response as Reply;
use gnmi_proto::subscription_list::Mode;
use gnmi_proto::typed_value::Value;
use gnmi_proto::*;
use netlink_packet_route::link::{LinkAttribute, LinkFlags, LinkMessage};
use netlink_packet_route::tc::{TcAttribute, TcHandle, TcMessage};
use nix::sched::{CloneFlags, setns};
use tokio::sync::{Mutex, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use crate::harness::waiting::since_epoch;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// Below `lldp/interfaces/interface`. No LLDP is spoken: a port whose alias is `lldp=NAME` has that neighbour.
const NEIGHBOUR: &str = "neighbors/neighbor/state/system-name";
const ENCODINGS: [Encoding; 3] = [Encoding::Json, Encoding::Proto, Encoding::JsonIetf];

#[derive(Clone)]
struct Target(Arc<Mutex<rtnetlink::Handle>>);

/// A port's name, and its leaves by their paths below `interface`.
fn leaves(link: &LinkMessage, queue_drops: u64) -> (&str, Vec<(String, Value)>) {
    let word = |text: &str| Value::StringVal(text.to_owned().into());
    let up = link.header.flags.contains(LinkFlags::LowerUp);
    // The speed that veth reports.
    let mut leaves = vec![
        ("state/oper-status".into(), word(if up { "UP" } else { "DOWN" })),
        ("state/admin-status".into(), word(if link.header.flags.contains(LinkFlags::Up) { "UP" } else { "DOWN" })),
        ("ethernet/state/port-speed".into(), word("SPEED_10GB")),
    ];
    let mut name = "";
    for attribute in &link.attributes {
        match attribute {
            LinkAttribute::IfName(own) => name = own,
            LinkAttribute::IfAlias(alias) => match alias.strip_prefix("lldp=") {
                Some(neighbour) => leaves.push((NEIGHBOUR.into(), word(neighbour))),
                None => leaves.push(("state/description".into(), word(alias))),
            },
            LinkAttribute::Mtu(mtu) => leaves.push(("state/mtu".into(), Value::UintVal((*mtu).into()))),
            LinkAttribute::Stats64(stats) => {
                let counters = [
                    ("in-octets", stats.rx_bytes),
                    ("out-octets", stats.tx_bytes),
                    ("in-pkts", stats.rx_packets),
                    ("out-pkts", stats.tx_packets),
                    ("in-discards", stats.rx_dropped),
                    ("out-discards", stats.tx_dropped + queue_drops),
                    ("in-errors", stats.rx_errors),
                    ("out-errors", stats.tx_errors),
                ];
                leaves.extend(counters.map(|(leaf, value)| (format!("state/counters/{leaf}"), Value::UintVal(value))));
            }
            _ => {}
        }
    }
    (name, leaves)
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
        } else if paths
            .iter()
            .filter_map(|path| path.first())
            .any(|top| !["interfaces", "lldp"].iter().any(|model| top.name.ends_with(model.as_bytes())))
        {
            Err(Status::unimplemented("the only models are openconfig-interfaces and openconfig-lldp"))
        } else {
            Ok(Self { paths, encoding })
        }
    }
}

impl Target {
    /// A notification for each port that has something selected.
    async fn read(&self, selection: &Selection) -> Result<Vec<Notification>, Status> {
        // A netlink socket takes one dump at a time.
        let handle = self.0.lock().await;
        let failed = |error: rtnetlink::Error| Status::internal(error.to_string());
        let queues: Vec<TcMessage> = handle.qdisc().get().execute().try_collect().await.map_err(failed)?;
        let roots = queues.iter().filter(|queue| queue.header.parent == TcHandle::ROOT);
        let drops =
            roots.flat_map(|queue| queue.attributes.iter().map(move |attribute| (queue.header.index, attribute)));
        let drops: HashMap<i32, u64> = drops
            .filter_map(
                |(index, a)| if let TcAttribute::Stats(stats) = a { Some((index, stats.drops.into())) } else { None },
            )
            .collect();
        let links: Vec<LinkMessage> = handle.link().get().execute().try_collect().await.map_err(failed)?;
        let timestamp = i64::try_from(since_epoch().as_nanos()).unwrap_or(0);
        let notification = |(link, is_lldp): (&LinkMessage, bool)| {
            let (name, leaves) = leaves(link, drops.get(&link.header.index.cast_signed()).copied().unwrap_or(0));
            let leaves = leaves.into_iter().filter(|(leaf, _)| (leaf == NEIGHBOUR) == is_lldp);
            let mut prefix = Path::of(if is_lldp { "lldp/interfaces/interface" } else { "interfaces/interface" });
            prefix.elem[1 + usize::from(is_lldp)].key.push(Key { name: "name".into(), value: name.to_owned().into() });
            let update = |(leaf, value): (String, Value)| {
                let path = Path::of(&leaf);
                let whole: Vec<&PathElem> = prefix.elem.iter().chain(&path.elem).collect();
                let wanted = selection.paths.iter().any(|wanted| is_under(wanted, &whole));
                wanted.then(|| Update::of(path, encode(value, selection.encoding)))
            };
            let update: Vec<Update> = leaves.filter_map(update).collect();
            let served = name.starts_with("Ethernet") && !update.is_empty();
            served.then(|| Notification { timestamp, prefix: Some(prefix), update, ..Notification::default() })
        };
        Ok(links.iter().flat_map(|link| [(link, false), (link, true)]).filter_map(notification).collect())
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
        Ok(Response::new(GetResponse { notification: self.read(&selection).await? }))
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
        let asked =
            list.subscription.iter().map(|subscription| Duration::from_nanos(subscription.sample_interval)).min();
        let mut ticks = tokio::time::interval(asked.unwrap_or_default().max(SHORTEST_INTERVAL));
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Skip);
        let ((replies, stream), target) = (mpsc::channel(64), self.clone());
        tokio::spawn(async move {
            ticks.tick().await;
            for pass in 0u64.. {
                let updates = target.read(&selection).await.ok()?.into_iter().map(Reply::Update);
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
pub fn serve(listen: std::net::SocketAddr, namespace: &FilePath) -> Result<()> {
    let listener = std::net::TcpListener::bind(listen)?;
    listener.set_nonblocking(true)?;
    setns(File::open(namespace)?, CloneFlags::CLONE_NEWNET)?;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (connection, handle, _) = rtnetlink::new_connection()?;
        tokio::spawn(connection);
        eprintln!("listening on {}", listener.local_addr()?);
        let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true));
        Ok(tonic::transport::Server::builder()
            .serve_with_incoming(GNmiServer::new(Target(Arc::new(Mutex::new(handle)))), incoming)
            .await?)
    })
}
