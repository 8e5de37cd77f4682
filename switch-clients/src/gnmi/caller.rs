//! Calls to one switch.

use std::convert::Infallible;
use std::error::Error;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use futures_util::{StreamExt, stream};
use gnmi_proto::g_nmi_client::GNmiClient;
use gnmi_proto::subscribe_outline::Response;
use gnmi_proto::subscribe_request::Request;
use gnmi_proto::{CapabilityRequest, CapabilityResponse, SubscribeOutline, SubscribeRequest, SubscriptionList};
use ledger::model::text::{fit, hide};
use prost::bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tonic::metadata::MetadataMap;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

use super::Access;
use super::connect::web_server;
use super::dial::{PATIENCE, Route};
use super::subscribe::{MAX_MESSAGE, subscribe};
use crate::failure::{Failure, root_cause};

pub enum Reply {
    /// A notification, as it came.
    Update(Bytes),
    /// All has been sent a first time.
    Synced,
}

pub fn damaged() -> Failure {
    Failure::Ended("it sent a notification that is not protobuf".into())
}

pub struct Caller<'a> {
    access: &'a Access,
    route: Route<'a>,
    metadata: MetadataMap,
    /// `None` once it has been used, if each subscription needs a connection of its own.
    channel: Mutex<Option<Channel>>,
    pub shares_connection: bool,
}

pub struct Subscription<'a> {
    caller: &'a Caller<'a>,
    replies: Streaming<SubscribeOutline>,
    /// The call is cancelled only once both its directions are let go, and until then it counts towards the switch's limit.
    _keeps_requests_open: oneshot::Sender<Infallible>,
}

impl Subscription<'_> {
    pub async fn next(&mut self) -> Result<Reply, Failure> {
        loop {
            // Messages that are already here come without a wait, and a flood of them must not hold up other switches.
            tokio::task::consume_budget().await;
            let message = self.replies.message().await.map_err(|status| self.caller.failure(&status))?;
            match message.ok_or_else(|| Failure::Ended("it gave no reason".into()))?.response {
                Some(Response::Update(bytes)) => return Ok(Reply::Update(bytes)),
                Some(Response::SyncResponse(_)) => return Ok(Reply::Synced),
                Some(Response::Error(error)) => return Err(Failure::Refused(self.caller.quote(&error.message))),
                None => {}
            }
        }
    }
}

impl<'a> Caller<'a> {
    pub async fn connect(access: &'a Access, route: Route<'a>) -> Result<Self, Failure> {
        let metadata = access.metadata()?;
        let channel = Mutex::new(Some(access.connect(route).await?));
        Ok(Self { access, route, metadata, channel, shares_connection: true })
    }

    async fn channel(&self) -> Result<Channel, Failure> {
        let open = {
            let mut open = self.channel.lock().unwrap_or_else(PoisonError::into_inner);
            if self.shares_connection { open.clone() } else { open.take() }
        };
        match open {
            Some(channel) => Ok(channel),
            None => Box::pin(self.access.connect(self.route)).await,
        }
    }

    fn request<T>(&self, message: T) -> tonic::Request<T> {
        tonic::Request::from_parts(self.metadata.clone(), tonic::Extensions::default(), message)
    }

    /// A switch may repeat what it was sent, and its words are stored and shown.
    fn quote(&self, words: &str) -> String {
        let password = self.metadata.get("password").and_then(|value| value.to_str().ok());
        fit(&hide(words, password.unwrap_or_default()), 200)
    }

    fn failure(&self, status: &Status) -> Failure {
        if let Some(source) = status.source() {
            return Failure::Lost(self.quote(&root_cause(source)));
        }
        let words = self.quote(Some(status.message()).filter(|said| !said.is_empty()).unwrap_or("it gave no reason"));
        match status.code() {
            // The first is tonic's, and the others are SONiC's. Only their words tell them.
            _ if words.contains("mapped from HTTP status code 4") => web_server(),
            _ if words.contains("does not have access") => Failure::Forbidden(words),
            _ if words.contains("Empty target data") => {
                Failure::Settings(format!("it answers as SONiC does ({words}); set profile = \"sonic\""))
            }
            Code::Unauthenticated if self.access.login.is_none() => Failure::NoLogin(words),
            Code::Unauthenticated => Failure::Login(words),
            Code::PermissionDenied => Failure::Forbidden(words),
            Code::InvalidArgument | Code::Unimplemented | Code::NotFound => Failure::Refused(words),
            // tonic's own, which only its words tell from a switch's.
            Code::OutOfRange if words.contains("too large") => Failure::TooLarge,
            // The last is how Junos says it.
            Code::ResourceExhausted | Code::Unavailable | Code::OutOfRange => Failure::Busy(words),
            _ => Failure::Ended(words),
        }
    }

    /// `None` if there is no answer.
    async fn ask_capabilities(&self, patience: Duration) -> Option<Result<CapabilityResponse, Failure>> {
        let ask = async {
            let mut client = GNmiClient::new(self.channel().await?).max_decoding_message_size(MAX_MESSAGE);
            let reply = client.capabilities(self.request(CapabilityRequest {})).await;
            reply.map(tonic::Response::into_inner).map_err(|status| self.failure(&status))
        };
        timeout(patience, Box::pin(ask)).await.ok()
    }

    /// As the first call. `None` from a switch that will not say.
    pub async fn capabilities(&self) -> Result<Option<CapabilityResponse>, Failure> {
        // A large model list is slow to make, but a port that is not gNMI's should not cost that wait.
        let examined = async {
            tokio::time::sleep(PATIENCE / 2).await;
            match Box::pin(self.access.diagnose(self.route)).await {
                Ok(()) => std::future::pending().await,
                Err(failure) => failure,
            }
        };
        let answer = tokio::select! {
            answer = self.ask_capabilities(PATIENCE * 3) => answer,
            failure = examined, if self.access.tls.is_none() => return Err(failure),
        };
        match answer {
            Some(Ok(reply)) => Ok(Some(reply)),
            // Each further call would count as one more failed login.
            Some(Err(failure @ (Failure::Login(_) | Failure::NoLogin(_)))) => Err(failure),
            Some(Err(failure @ Failure::Lost(_))) => {
                Err(Box::pin(self.access.diagnose(self.route)).await.err().unwrap_or(failure))
            }
            _ => Ok(None),
        }
    }

    /// Whether it is still there, however it answers.
    pub async fn answers(&self) -> bool {
        let answer = self.ask_capabilities(PATIENCE).await;
        answer.is_some_and(|answer| !answer.is_err_and(|failure| failure.is_of_the_connection()))
    }

    pub async fn subscribe(&'a self, list: SubscriptionList) -> Result<Subscription<'a>, Failure> {
        // Some targets end the subscription if our side of the stream closes.
        let first = SubscribeRequest { request: Some(Request::Subscribe(list)) };
        let (keeper, dropped) = oneshot::channel();
        let requests = self.request(stream::iter([first]).chain(stream::pending().take_until(dropped)));
        let replies = Box::pin(subscribe(self.channel().await?, requests)).await;
        let replies = replies.map_err(|status| self.failure(&status))?;
        Ok(Subscription { caller: self, replies, _keeps_requests_open: keeper })
    }
}
