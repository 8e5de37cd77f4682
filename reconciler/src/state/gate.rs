//! Which agent may report under which name, and how often.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use ledger::access::enrolment::RENEW_AFTER;
use ledger::access::local::AGENT_USER;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use terminal::now;
use tonic::{Request, Status};
use wire::secret;

use super::peer::{Peer, server_user};
use super::{Live, Server};
use crate::config::AgentListen;
use crate::failure::describe;
use crate::store::Credential;

/// A host gets 50 uploads a second, and may save up 100.
const UPLOADS: Quota = Quota::per_second(NonZeroU32::new(50).unwrap()).allow_burst(NonZeroU32::new(100).unwrap());
/// A revocation holds on every server after this.
const REFRESH: Duration = Duration::from_secs(2);
/// A change is dated when its transaction begins, which can be this long before it shows.
const SLOW_CHANGE: Duration = Duration::from_mins(1);

pub struct Gate {
    /// Only of names that were let in. `None` for one that has a certificate and no credential.
    known: Mutex<HashMap<String, Option<Credential>>>,
    uploads: DefaultKeyedRateLimiter<String>,
}

impl Default for Gate {
    fn default() -> Self {
        Self { known: Mutex::default(), uploads: RateLimiter::keyed(UPLOADS) }
    }
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn unreachable(error: anyhow::Error) -> Status {
    tracing::warn!("cannot check an agent's credential: {}", describe(&*error));
    Status::unavailable("the server cannot reach its database")
}

fn names(certificate: &CertificateDer, host: &str) -> bool {
    let both = ParsedCertificate::try_from(certificate).ok().zip(ServerName::try_from(host).ok());
    both.is_some_and(|(certificate, host)| rustls::client::verify_server_name(&certificate, &host).is_ok())
}

/// On TCP without TLS there are no credentials, so the connecting user decides. A Unix socket has its file mode.
pub async fn check_user(server: &Server, peer: Option<&Peer>) -> Result<(), Status> {
    if !matches!(server.config.agent_listen, AgentListen::Tcp(_, None)) {
        return Ok(());
    }
    let who = match peer.cloned().unwrap_or_default().account().await {
        Some(account) if account.may_report(server_user()) => return Ok(()),
        Some(account) => account.label(),
        None => "a user whom the server cannot identify".into(),
    };
    Err(Status::permission_denied(format!(
        "{who} may not report: without TLS only root, {AGENT_USER}, and the server's user and group may. Run the agent \
         as one of them, or add [agent_tls] and give it a token from `reconcile join-token`"
    )))
}

/// What a request shows of who sent it.
pub struct Papers {
    credential: Option<secret::Hash>,
    /// Whether its certificate, if it has one, is for the host.
    certified: Option<bool>,
}

impl Papers {
    pub fn of<T>(request: &Request<T>, host: &str) -> Self {
        let bearer =
            request.metadata().get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        let certified =
            request.extensions().get().and_then(|peer: &Peer| Some(names(peer.certificate.as_ref()?, host)));
        Self { credential: bearer.map(secret::hash), certified }
    }

    fn fit(&self, known: Option<Credential>) -> bool {
        let is_revoked = known.is_some_and(|known| known.hash.is_none());
        !is_revoked && (self.certified == Some(true) || known.is_some_and(|known| known.hash == self.credential))
    }
}

impl Gate {
    /// Returns whether the credential is due to be replaced.
    pub async fn check(&self, server: &Server, host: &str, papers: &Papers) -> Result<bool, Status> {
        let cached = locked(&self.known).get(host).copied().filter(|&known| papers.fit(known));
        let known = match cached {
            Some(known) => known,
            None if papers.credential.is_none() && papers.certified != Some(true) => None,
            None => server.store.credential(host).await.map_err(unreachable)?,
        };
        if !papers.fit(known) {
            return Err(match papers {
                Papers { certified: Some(false), credential: None } => Status::permission_denied(format!(
                    "this certificate is not for {host}; it needs that as a DNS name"
                )),
                Papers { certified: None, credential: None } => Status::unauthenticated(
                    "this agent is not enrolled; give it --join-token-file, from `reconcile join-token`",
                ),
                _ => Status::unauthenticated(format!(
                    "this agent's credential is not that of {host}, or was revoked; give it a new join token"
                )),
            });
        } else if cached.is_none() {
            locked(&self.known).insert(host.into(), known);
        }
        Ok(papers.credential.is_some() && known.is_some_and(|known| now().since(known.issued_at) >= RENEW_AFTER))
    }

    pub fn forget(&self, host: &str) {
        locked(&self.known).remove(host);
    }

    fn forget_changed(&self, stored: Vec<(String, Credential)>) {
        let mut known = locked(&self.known);
        for (host, credential) in stored {
            if known.get(&host) != Some(&Some(credential)) {
                known.remove(&host);
            }
        }
    }

    pub fn pace(&self, host: &str) -> Result<(), Status> {
        let refusal = |_| Status::resource_exhausted("a host makes at most 50 uploads a second");
        self.uploads.check_key(&host.to_owned()).map_err(refusal)
    }
}

/// Forgets the credentials that any server has changed, and no others: a whole fleet that had to be looked up again
/// would take every connection to the database.
pub async fn keep_current(live: &Live) {
    let mut checked = Instant::now();
    loop {
        tokio::time::sleep(REFRESH).await;
        let (server, now) = (live.now(), Instant::now());
        server.gate.uploads.retain_recent();
        if locked(&server.gate.known).is_empty() {
            checked = now;
        } else if let Ok(changed) = server.store.changed_credentials(checked.elapsed() + SLOW_CHANGE).await {
            checked = now;
            server.gate.forget_changed(changed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_credential_that_differs_from_the_stored_one_is_forgotten() {
        let held = Credential { hash: Some(secret::hash("old")), issued_at: now() };
        let gate = Gate::default();
        let names = ["quiet", "enrolled", "renewed", "revoked"];
        locked(&gate.known).extend(names.map(|name| (name.into(), Some(held))));
        locked(&gate.known).insert("certified and revoked".into(), None);
        let [renewed, revoked] = [Some(secret::hash("new")), None].map(|hash| Credential { hash, ..held });
        let changed =
            [("enrolled", held), ("renewed", renewed), ("revoked", revoked), ("certified and revoked", revoked)];
        gate.forget_changed(changed.map(|(name, credential)| (name.into(), credential)).into());
        let mut left: Vec<String> = locked(&gate.known).keys().cloned().collect();
        left.sort();
        assert_eq!(left, ["enrolled", "quiet"]);
    }
}
