//! Serves one connection of any listener, from its TLS handshake until it is closed or has been idle too long.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::activity::{Activity, Answer, Hurried, Watched};
use crate::state::Stopping;
use crate::state::peer::Peer;
use crate::state::tls::Tls;

/// For the handshake and the headers of the first request.
const FIRST_REQUEST: Duration = Duration::from_secs(30);
/// Twice the longest window, so that an agent keeps its connection.
const IDLE: Duration = Duration::from_mins(2);
/// For a client that has been told that the connection is closing.
const FAREWELL: Duration = Duration::from_secs(5);

/// What a listener's connections share.
pub struct Terms {
    pub http: Builder<TokioExecutor>,
    pub tls: Option<Arc<Tls>>,
    pub router: Router,
    pub stopping: Stopping,
}

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

/// `uid` is the owner of the other end.
pub async fn serve(terms: Arc<Terms>, mut stream: Box<dyn Stream>, uid: Option<u32>) {
    let deadline = Instant::now() + FIRST_REQUEST;
    let mut peer = Peer { uid, certificate: None };
    if let Some(tls) = &terms.tls {
        // Boxed, so that its room is not kept for the connection's life.
        let handshake = Box::pin(timeout_at(deadline, tls.acceptor().accept(stream)));
        let secured = tokio::select! {
            secured = handshake => secured,
            () = terms.stopping.clone().begun() => return,
        };
        let Ok(Ok(secured)) = secured else { return };
        peer.certificate = secured.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned().map(Arc::new);
        stream = Box::new(secured);
    }
    converse(&terms, stream, peer, deadline).await;
}

/// `deadline` is for the first request.
async fn converse(terms: &Terms, stream: Box<dyn Stream>, peer: Peer, deadline: Instant) {
    let activity = Activity::new();
    let router = TowerToHyperService::new(terms.router.clone());
    let service = service_fn(|mut request: Request<Incoming>| {
        let working = activity.work();
        let activity = activity.clone();
        request.extensions_mut().insert(peer.clone());
        let response = router.call(request.map(Hurried::new));
        async move {
            let _working = working;
            Ok::<_, Infallible>(response.await?.map(|body| Answer::new(body, activity)))
        }
    });
    let stream = TokioIo::new(Watched { stream, activity: activity.clone() });
    let mut connection = pin!(terms.http.serve_connection(stream, service));
    let unused = async {
        sleep_until(deadline).await;
        if activity.was_asked() {
            activity.quiet_for(IDLE).await;
        }
    };
    tokio::select! {
        _ = &mut connection => return,
        () = unused => {}
        () = terms.stopping.clone().begun() => {}
    }
    // A request that is on its way is still answered, and an HTTP/2 client learns to send the next elsewhere.
    connection.as_mut().graceful_shutdown();
    activity.touch();
    tokio::select! {
        _ = connection => {}
        () = activity.quiet_for(FAREWELL) => {}
    }
}
