//! Dial-out by the OpenConfig gRPC tunnel: a switch connects to us, and gNMI runs inside that connection as usual.

mod identity;
mod service;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use gnmi_proto::tunnel::register_op::Registration;
use gnmi_proto::tunnel::{RegisterOp, Session};
pub use identity::{AnyCertificate, Identity, Visitor};
use ledger::model::text::{fit, printable, some_of};
pub use service::service;
use tokio::io::DuplexStream;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;

use crate::failure::Failure;

/// For a switch to dial in before that is told, and for it to open a session.
const PATIENCE: Duration = Duration::from_secs(5);
/// So many addresses' refusals are kept, for so long.
const MAX_REFUSALS: usize = 100;
const REFUSAL_LIFE: Duration = Duration::from_mins(10);

type Replies = mpsc::Sender<Result<RegisterOp, tonic::Status>>;
/// The session, or the switch's reason for not opening it.
type Opened = Result<DuplexStream, String>;

/// A gNMI target that a switch has registered.
#[derive(Clone)]
struct Offer {
    /// Of the call that it came by.
    call: u64,
    name: String,
    kind: String,
    replies: Replies,
}

#[derive(Default)]
struct Sessions {
    last_tag: i32,
    awaited: BTreeMap<i32, (Identity, oneshot::Sender<Opened>)>,
}

/// The switches that have dialled in.
#[derive(Default)]
pub struct Tunnels {
    /// `None` while another server reads the switches.
    expected: watch::Sender<Option<BTreeSet<Identity>>>,
    /// Oldest first.
    offers: watch::Sender<BTreeMap<Identity, Vec<Offer>>>,
    sessions: Mutex<Sessions>,
    refusals: Mutex<BTreeMap<IpAddr, (String, Instant)>>,
}

impl std::fmt::Debug for Tunnels {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Tunnels").finish_non_exhaustive()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// If several devices have one certificate, none of them is surely the switch.
fn twins(offers: &[Offer]) -> Option<Failure> {
    let names: BTreeSet<String> = offers.iter().map(|offer| fit(&offer.name, 64)).collect();
    (names.len() > 1).then(|| {
        Failure::Settings(format!(
            "several gNMI targets have dialled in with its certificate ({}); give each switch a certificate of its own, \
             and its tunnel one target",
            some_of(&Vec::from_iter(names))
        ))
    })
}

impl Tunnels {
    /// Any other is turned away, even if it is connected.
    pub fn expect(&self, switches: Option<BTreeSet<Identity>>) {
        self.expected.send_if_modified(|old| std::mem::replace(old, switches.clone()) != switches);
    }

    /// Notes why something at `address` was not let in, with the fix.
    pub fn refuse(&self, address: IpAddr, why: &str) {
        let why = printable(why);
        let mut refusals = lock(&self.refusals);
        refusals.retain(|_, (_, at)| at.elapsed() < REFUSAL_LIFE);
        if refusals.len() < MAX_REFUSALS || refusals.contains_key(&address) {
            let old = refusals.insert(address, (why.clone(), Instant::now()));
            if old.is_none() {
                tracing::warn!("a tunnel from {address} was refused: {why}");
            }
        }
    }

    /// The latest for each address that has not been let in since.
    pub fn refusals(&self) -> Vec<String> {
        let refusals = lock(&self.refusals);
        let recent = refusals.iter().filter(|(_, (_, at))| at.elapsed() < REFUSAL_LIFE);
        recent.map(|(address, (why, _))| format!("a tunnel from {address} was refused: {why}")).collect()
    }

    /// Which switch it is.
    fn admit(&self, visitor: &Visitor) -> Result<Identity, tonic::Status> {
        let expected = self.expected.borrow();
        let expected = expected.as_ref().ok_or(tonic::Status::unavailable("another server reads the switches"))?;
        let known: Vec<Identity> = visitor.identities().filter(|identity| expected.contains(identity)).collect();
        let why = match &known[..] {
            [only] => return Ok(only.clone()),
            [] => visitor.why_unknown(),
            several => {
                let all: Vec<String> = several.iter().map(Identity::to_string).collect();
                format!("its certificate fits several switches ({}); give each one of its own", some_of(&all))
            }
        };
        self.refuse(visitor.address, &why);
        Err(tonic::Status::permission_denied("this certificate is of no configured switch; see `reconcile status`"))
    }

    /// Ends when what comes by the tunnel is no longer surely from `switch`.
    pub(crate) async fn doubt(&self, switch: &Identity) -> Failure {
        let mut offers = self.offers.subscribe();
        loop {
            if let Some(failure) = offers.borrow_and_update().get(switch).and_then(|own| twins(own)) {
                return failure;
            }
            offers.changed().await.ok();
        }
    }

    /// Whether it is a switch that is wanted here.
    pub fn knows(&self, visitor: &Visitor) -> bool {
        self.expected.borrow().as_ref().is_some_and(|all| visitor.identities().any(|own| all.contains(&own)))
    }

    async fn offer_of(&self, switch: &Identity) -> Result<Offer, Failure> {
        let mut offers = self.offers.subscribe();
        let own = timeout(PATIENCE, offers.wait_for(|all| all.contains_key(switch))).await;
        let own = own.ok().and_then(|all| all.ok()?.get(switch).cloned()).unwrap_or_default();
        twins(&own).map_or(Ok(()), Err)?;
        // One that has connected anew may not have closed its last connection.
        own.last().cloned().ok_or_else(|| {
            Failure::NoTunnel(
                "point its gRPC tunnel at tunnel_listen, with TLS, its certificate and a target of type GNMI_GNOI"
                    .into(),
            )
        })
    }

    /// A connection to its gNMI server.
    pub(crate) async fn open(&self, switch: &Identity) -> Result<DuplexStream, Failure> {
        let offer = self.offer_of(switch).await?;
        let (opening, opened) = oneshot::channel();
        let tag = {
            let mut sessions = lock(&self.sessions);
            sessions.awaited.retain(|_, (_, opening)| !opening.is_closed());
            sessions.last_tag = sessions.last_tag.checked_add(1).unwrap_or(1);
            let tag = sessions.last_tag;
            sessions.awaited.insert(tag, (switch.clone(), opening));
            tag
        };
        let session = Session { tag, accept: true, target: offer.name, target_type: offer.kind, error: String::new() };
        let exchange = async {
            offer.replies.send(Ok(RegisterOp { registration: Some(Registration::Session(session)) })).await.ok()?;
            opened.await.ok()
        };
        let opened = timeout(PATIENCE, exchange).await.ok().flatten().unwrap_or_else(|| Err("no answer".into()));
        opened.map_err(|why| {
            Failure::Unreachable(format!("its tunnel opens no session ({why}); check that its gNMI server is running"))
        })
    }

    /// What waits for that session, if it was asked of this switch.
    fn awaiting(&self, tag: i32, switch: &Identity) -> Option<oneshot::Sender<Opened>> {
        let mut sessions = lock(&self.sessions);
        sessions.awaited.get(&tag).filter(|(asked, _)| asked == switch)?;
        sessions.awaited.remove(&tag).map(|(_, opening)| opening)
    }
}
