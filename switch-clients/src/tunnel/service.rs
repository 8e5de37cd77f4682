//! The tunnel's two calls, for one connection.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use gnmi_proto::tunnel::register_op::Registration;
use gnmi_proto::tunnel::target::Op;
use gnmi_proto::tunnel::tunnel_server::{Tunnel, TunnelServer};
use gnmi_proto::tunnel::{Data, RegisterOp, Session, Subscription, Target};
use ledger::model::text::fit;
use prost::bytes::BytesMut;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::{Identity, Offer, PATIENCE, Replies, Tunnels, Visitor, lock};

/// Bytes of a session that may wait for their reader.
const BUFFER: usize = 64 << 10;
/// gNMI targets of one switch, over all its connections.
const MAX_OFFERS: usize = 16;
const MAX_NAME: usize = 256;

static CALLS: AtomicU64 = AtomicU64::new(0);

pub struct Door {
    tunnels: Arc<Tunnels>,
    visitor: Arc<Visitor>,
}

pub fn service(tunnels: Arc<Tunnels>, visitor: Arc<Visitor>) -> TunnelServer<Door> {
    TunnelServer::new(Door { tunnels, visitor })
}

/// A call to Register. What it offered goes with it.
struct Call {
    number: u64,
    tunnels: Arc<Tunnels>,
    visitor: Arc<Visitor>,
    switch: Identity,
    replies: Replies,
}

impl Drop for Call {
    fn drop(&mut self) {
        self.withdraw(|_| true);
    }
}

impl Call {
    fn withdraw(&self, is_meant: impl Fn(&Offer) -> bool) {
        self.tunnels.offers.send_modify(|all| {
            let own = all.entry(self.switch.clone()).or_default();
            own.retain(|offer| offer.call != self.number || !is_meant(offer));
            if own.is_empty() {
                all.remove(&self.switch);
            }
        });
    }

    /// Other kinds, such as SSH, are accepted and never used: a refusal would end the switch's whole tunnel.
    fn change(&self, target: Target) -> Target {
        let is_gnmi = target.target_type.to_lowercase().contains("gnmi") || target.target_type == "9339";
        if is_gnmi {
            self.withdraw(|offer| offer.name == target.target);
        }
        if is_gnmi && target.op() == Op::Add {
            let offer = Offer {
                call: self.number,
                name: target.target.clone(),
                kind: target.target_type.clone(),
                replies: self.replies.clone(),
                is_tried: false,
            };
            lock(&self.tunnels.refusals).retain(|(address, _), _| *address != self.visitor.address);
            self.tunnels.offers.send_modify(|all| {
                let own = all.entry(self.switch.clone()).or_default();
                own.drain(..usize::from(own.len() == MAX_OFFERS));
                own.push(offer);
            });
        }
        // An answer with an operation would be taken for news of another client's target.
        Target { op: Op::Unknown.into(), accept: true, error: String::new(), ..target }
    }

    fn answer(&self, registration: Registration) -> Result<Option<Registration>, Status> {
        let error = "this server only reads switches".to_owned();
        Ok(match registration {
            Registration::Target(target) if target.target.len().max(target.target_type.len()) > MAX_NAME => {
                return Err(Status::invalid_argument(format!("a target's name or type has over {MAX_NAME} bytes")));
            }
            Registration::Target(target) => Some(Registration::Target(self.change(target))),
            Registration::Session(session) if session.tag < 0 => {
                Some(Registration::Session(Session { accept: false, error, ..session }))
            }
            Registration::Session(session) => {
                let failed = (!session.error.is_empty()).then(|| self.tunnels.awaiting(session.tag, &self.switch));
                failed.flatten().map(|opening| opening.send(Err(fit(&session.error, 200))));
                None
            }
            Registration::Subscription(asked) => {
                Some(Registration::Subscription(Subscription { accept: false, error, ..asked }))
            }
        })
    }

    /// Until the switch hangs up, or is no longer wanted here.
    async fn serve(&self, mut requests: Streaming<RegisterOp>) -> Result<(), Status> {
        let mut expected = self.tunnels.expected.subscribe();
        loop {
            if self.tunnels.admit(&self.visitor)? != self.switch {
                return Err(Status::unavailable("the configuration has changed"));
            }
            let request = tokio::select! {
                _ = expected.changed() => continue,
                () = self.replies.closed() => return Ok(()),
                request = requests.message() => request?,
            };
            let Some(RegisterOp { registration }) = request else { return Ok(()) };
            if let Some(answer) = registration.map(|one| self.answer(one)).transpose()?.flatten() {
                self.replies.send(Ok(RegisterOp { registration: Some(answer) })).await.ok();
            }
        }
    }
}

/// Until either end closes.
async fn relay(
    tag: i32,
    mut from_switch: Streaming<Data>,
    to_switch: mpsc::Sender<Result<Data, Status>>,
    ours: DuplexStream,
) {
    let (mut reader, mut writer) = tokio::io::split(ours);
    let inward = async {
        while let Ok(Some(data)) = from_switch.message().await {
            if writer.write_all(&data.data).await.is_err() || data.close {
                break;
            }
        }
    };
    let outward = async {
        let mut bytes = BytesMut::new();
        loop {
            bytes.reserve(1024);
            if !reader.read_buf(&mut bytes).await.is_ok_and(|length| length > 0) {
                break;
            }
            to_switch.send(Ok(Data { tag, data: bytes.split().freeze(), close: false })).await.ok();
        }
    };
    tokio::select! {
        () = inward => {}
        () = outward => {}
    }
    to_switch.try_send(Ok(Data { tag, close: true, ..Data::default() })).ok();
}

#[tonic::async_trait]
impl Tunnel for Door {
    type RegisterStream = ReceiverStream<Result<RegisterOp, Status>>;

    async fn register(
        &self,
        request: Request<Streaming<RegisterOp>>,
    ) -> Result<Response<Self::RegisterStream>, Status> {
        let switch = self.tunnels.admit(&self.visitor)?;
        let (replies, stream) = mpsc::channel(8);
        let call = Call {
            number: CALLS.fetch_add(1, Ordering::Relaxed),
            tunnels: Arc::clone(&self.tunnels),
            visitor: Arc::clone(&self.visitor),
            switch,
            replies,
        };
        tokio::spawn(async move {
            if let Err(status) = call.serve(request.into_inner()).await {
                call.replies.try_send(Err(status)).ok();
            }
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    type TunnelStream = ReceiverStream<Result<Data, Status>>;

    async fn tunnel(&self, request: Request<Streaming<Data>>) -> Result<Response<Self::TunnelStream>, Status> {
        let switch = self.tunnels.admit(&self.visitor)?;
        let mut from_switch = request.into_inner();
        let first = timeout(PATIENCE, from_switch.message()).await.unwrap_or(Ok(None))?;
        let first = first.ok_or_else(|| Status::invalid_argument("a session must start with its tag"))?;
        let opening = self.tunnels.awaiting(first.tag, &switch);
        let opening = opening.ok_or_else(|| Status::not_found("no session with this tag was asked for"))?;
        let (mut ours, theirs) = tokio::io::duplex(BUFFER);
        opening.send(Ok(theirs)).ok();
        let (to_switch, stream) = mpsc::channel(4);
        tokio::spawn(async move {
            ours.write_all(&first.data).await.ok();
            relay(first.tag, from_switch, to_switch, ours).await;
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}
