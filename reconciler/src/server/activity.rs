//! Tells how long a connection has been waiting for its client.
//!
//! hyper has no such time-out for HTTP/2, for a body, or for a client that has sent nothing. The clock stops while the
//! server works on a request, and starts again whenever part of an answer goes out. Bytes that come in do not count, so
//! a request that is sent a byte at a time gains nothing.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::body::{Body, Bytes};
use hyper::body::{Body as HttpBody, Frame, Incoming, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep_until};

/// A shorter write is HTTP/2's own, such as the answer to a ping.
const LEAST_WRITE: usize = 64;
/// For the whole body of any request. An agent gives an upload up sooner, and so do the routes that have a limit.
const BODY: Duration = Duration::from_secs(40);

struct State {
    /// The requests that wait for the server.
    working: usize,
    moved_at: Instant,
    was_asked: bool,
}

#[derive(Clone)]
pub struct Activity(Arc<Mutex<State>>);

/// The server is at work until this is dropped.
pub struct Working(Activity);

impl Activity {
    pub fn new() -> Self {
        Self(Arc::new(Mutex::new(State { working: 0, moved_at: Instant::now(), was_asked: false })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn touch(&self) {
        self.state().moved_at = Instant::now();
    }

    pub fn work(&self) -> Working {
        let mut state = self.state();
        state.working += 1;
        state.was_asked = true;
        Working(self.clone())
    }

    pub fn was_asked(&self) -> bool {
        self.state().was_asked
    }

    /// Ends once the client has kept the connection waiting for that long.
    pub async fn quiet_for(&self, limit: Duration) {
        loop {
            let since = Some(self.state()).filter(|state| state.working == 0).map(|state| state.moved_at);
            let end = since.unwrap_or_else(Instant::now) + limit;
            if end <= Instant::now() {
                return;
            }
            sleep_until(end).await;
        }
    }
}

impl Drop for Working {
    fn drop(&mut self) {
        let mut state = self.0.state();
        state.working -= 1;
        state.moved_at = Instant::now();
    }
}

/// A request's body, which fails if it takes too long to come.
pub struct Hurried {
    body: Incoming,
    deadline: Instant,
    timer: Option<Pin<Box<Sleep>>>,
}

impl Hurried {
    pub fn new(body: Incoming) -> Self {
        Self { body, deadline: Instant::now() + BODY, timer: None }
    }
}

impl HttpBody for Hurried {
    type Data = Bytes;
    type Error = axum::BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Self { body, deadline, timer } = self.get_mut();
        if let Poll::Ready(frame) = Pin::new(body).poll_frame(context) {
            return Poll::Ready(frame.map(|frame| Ok(frame?)));
        }
        ready!(timer.get_or_insert_with(|| Box::pin(sleep_until(*deadline))).as_mut().poll(context));
        Poll::Ready(Some(Err(format!("a request has {} s to come", BODY.as_secs()).into())))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// An answer's body. While its next part is being made, the wait is the server's.
pub struct Answer {
    body: Body,
    activity: Activity,
    working: Option<Working>,
}

impl Answer {
    pub fn new(body: Body, activity: Activity) -> Self {
        Self { body, activity, working: None }
    }
}

impl HttpBody for Answer {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let frame = Pin::new(&mut self.body).poll_frame(context);
        self.working = frame.is_pending().then(|| self.activity.work());
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// A connection's bytes, inside any TLS. hyper takes a large answer whole, so only here does a slow download show.
pub struct Watched<S> {
    pub stream: S,
    pub activity: Activity,
}

impl<S> Watched<S> {
    fn note(&self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if matches!(written, Poll::Ready(Ok(LEAST_WRITE..))) {
            self.activity.touch();
        }
        written
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.note(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, parts);
        self.note(written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
