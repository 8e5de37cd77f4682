//! Dial-out by the OpenConfig gRPC tunnel: a switch connects to us, and gNMI runs inside that connection as usual.

mod identity;
mod service;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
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
/// So many refusals are kept, for so long.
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
    /// Whether it has been tried together with the switch's other offers.
    is_tried: bool,
}

#[derive(Default)]
struct Sessions {
    last_tag: i32,
    awaited: BTreeMap<i32, (Identity, oneshot::Sender<Opened>)>,
}

/// The switches that have dialled in.
#[derive(Default)]
pub struct Tunnels {
    expected: watch::Sender<BTreeSet<Identity>>,
    /// Oldest first.
    offers: watch::Sender<BTreeMap<Identity, Vec<Offer>>>,
    sessions: Mutex<Sessions>,
    /// Switches behind NAT share an address.
    refusals: Mutex<BTreeMap<(IpAddr, String), Instant>>,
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
fn several(offers: &[Offer]) -> Failure {
    let mut names: Vec<String> = offers.iter().map(|offer| fit(&offer.name, 64)).collect();
    names.sort();
    Failure::Settings(format!(
        "several gNMI targets have dialled in with its certificate ({}); give each switch a certificate of its own, and one \
         tunnel to this server with one target",
        some_of(&names)
    ))
}

fn twins(offers: &[Offer]) -> Option<Failure> {
    offers.iter().any(|offer| offer.name != offers[0].name).then(|| several(offers))
}

impl Tunnels {
    /// Any other is turned away, even if it is connected.
    pub fn expect(&self, switches: BTreeSet<Identity>) {
        self.expected.send_if_modified(|old| std::mem::replace(old, switches.clone()) != switches);
    }

    /// Notes why something at `address` was not let in, with the fix.
    pub fn refuse(&self, address: IpAddr, why: &str) {
        let refusal = (address, printable(why));
        let mut refusals = lock(&self.refusals);
        refusals.retain(|_, at| at.elapsed() < REFUSAL_LIFE);
        let has_room = refusals.len() < MAX_REFUSALS || refusals.contains_key(&refusal);
        if has_room && refusals.insert(refusal.clone(), Instant::now()).is_none() {
            tracing::warn!("a tunnel from {address} was refused: {}", refusal.1);
        }
    }

    /// Of each address that has not been let in since.
    pub fn refusals(&self) -> Vec<String> {
        let refusals = lock(&self.refusals);
        let recent = refusals.iter().filter(|(_, at)| at.elapsed() < REFUSAL_LIFE);
        recent.map(|((address, why), _)| format!("a tunnel from {address} was refused: {why}")).collect()
    }

    /// Which switch it is.
    fn admit(&self, visitor: &Visitor) -> Result<Identity, tonic::Status> {
        let expected = self.expected.borrow();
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
        Err(tonic::Status::permission_denied("this certificate is not accepted; `reconcile status` says why"))
    }

    /// Ends when what comes by the tunnel is no longer surely from `switch`.
    pub(crate) async fn doubt(&self, switch: &Identity) -> Failure {
        let mut offers = self.offers.subscribe();
        loop {
            if let Some(own) = offers.borrow_and_update().get(switch).filter(|own| own.iter().any(|one| !one.is_tried))
            {
                return twins(own).unwrap_or(Failure::Lost("it has dialled in again".into()));
            }
            offers.changed().await.ok();
        }
    }

    /// Whether it is a switch that is wanted here.
    pub fn knows(&self, visitor: &Visitor) -> bool {
        visitor.identities().any(|own| self.expected.borrow().contains(&own))
    }

    pub fn has_dialled_in(&self, switch: &Identity) -> bool {
        self.offers.borrow().contains_key(switch)
    }

    async fn offers_of(&self, switch: &Identity) -> Vec<Offer> {
        timeout(PATIENCE, self.offers.subscribe().wait_for(|all| all.contains_key(switch))).await.ok();
        let mut own = Vec::new();
        self.offers.send_if_modified(|all| {
            for offer in all.get_mut(switch).into_iter().flatten() {
                offer.is_tried = true;
                own.push(offer.clone());
            }
            false
        });
        own
    }

    /// A connection to its gNMI server. A switch that has dialled in anew may not have closed its last tunnel, but only
    /// one of the two then answers.
    pub(crate) async fn open(&self, switch: &Identity) -> Result<DuplexStream, Failure> {
        let offers = self.offers_of(switch).await;
        twins(&offers).map_or(Ok(()), Err)?;
        let mut sessions = join_all(offers.iter().map(|offer| self.open_by(offer.clone(), switch))).await;
        sessions.sort_by_key(Result::is_ok);
        match (sessions.pop(), sessions.pop()) {
            (_, Some(Ok(_))) => Err(several(&offers)),
            (Some(session), _) => session,
            (None, _) => Err(Failure::NoTunnel(
                "point its gRPC tunnel at tunnel_listen, with TLS, its certificate and a target of type GNMI_GNOI, and \
                 see whether `reconcile status` lists it as refused"
                    .into(),
            )),
        }
    }

    async fn open_by(&self, offer: Offer, switch: &Identity) -> Result<DuplexStream, Failure> {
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
