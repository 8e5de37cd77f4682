//! Passes TCP connections on: as a load balancer does, or as a network that can be cut.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::runtime::Handle;
use tokio::sync::watch;

#[derive(Clone)]
pub enum Target {
    Socket(PathBuf),
    /// Each connection goes to the next of these that takes it.
    InTurn(Vec<SocketAddr>),
}

pub struct Relay {
    pub address: SocketAddr,
    is_cut: watch::Sender<bool>,
}

/// While it is cut nothing passes, not even the news that one side has closed.
async fn pass(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, mut is_cut: watch::Receiver<bool>) {
    let mut buffer = vec![0; 16 << 10];
    loop {
        let length = from.read(&mut buffer).await.unwrap_or(0);
        let is_open = is_cut.wait_for(|is_cut| !is_cut).await.is_ok();
        if !is_open || length == 0 || to.write_all(&buffer[..length]).await.is_err() {
            return drop(to.shutdown().await);
        }
    }
}

async fn join(near: TcpStream, far: impl AsyncRead + AsyncWrite, is_cut: watch::Receiver<bool>) {
    let (from_near, to_near) = near.into_split();
    let (from_far, to_far) = tokio::io::split(far);
    tokio::join!(pass(from_near, to_far, is_cut.clone()), pass(from_far, to_near, is_cut));
}

async fn serve(near: TcpStream, target: Target, turn: Arc<AtomicUsize>, is_cut: watch::Receiver<bool>) -> Result<()> {
    near.set_nodelay(true)?;
    match target {
        Target::Socket(path) => join(near, UnixStream::connect(path).await?, is_cut).await,
        Target::InTurn(all) => {
            for address in all.iter().cycle().skip(turn.fetch_add(1, Ordering::Relaxed) % all.len()).take(all.len()) {
                if let Ok(far) = TcpStream::connect(address).await {
                    far.set_nodelay(true)?;
                    join(near, far, is_cut).await;
                    break;
                }
            }
        }
    }
    Ok(())
}

impl Relay {
    /// It runs for as long as the `runtime` does.
    pub fn start(runtime: &Handle, target: Target) -> Result<Self> {
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let relay = Self { address: listener.local_addr()?, is_cut: watch::Sender::default() };
        let is_cut = relay.is_cut.subscribe();
        let turn = Arc::default();
        runtime.spawn(async move {
            while let Ok((near, _)) = listener.accept().await {
                tokio::spawn(serve(near, target.clone(), Arc::clone(&turn), is_cut.clone()));
            }
        });
        Ok(relay)
    }

    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }
}
