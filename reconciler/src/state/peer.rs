//! Who is at the other end of a connection.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use ledger::access::local::{Account, ServerUser};
use nix::unistd::{Gid, Uid, User, getgrouplist};
use rustls::pki_types::CertificateDer;

/// A change to a user's groups holds after this. Looking them up may mean asking a directory server.
const REFRESH: Duration = Duration::from_secs(2);

static ACCOUNTS: Mutex<BTreeMap<u32, (Instant, Account)>> = Mutex::new(BTreeMap::new());

/// The listeners put one in each request's extensions.
#[derive(Clone, Default)]
pub struct Peer {
    /// The owner of the connecting socket, if it is on loopback and the kernel named one.
    pub uid: Option<u32>,
    /// The one that it showed, which an authority in `client_ca_file` has signed.
    pub certificate: Option<Arc<CertificateDer<'static>>>,
}

pub fn server_user() -> ServerUser {
    ServerUser { uid: Uid::effective().as_raw(), gid: Gid::effective().as_raw() }
}

/// A user who cannot be looked up has no name and no groups.
fn look_up(uid: u32) -> Account {
    let user = User::from_uid(Uid::from_raw(uid)).ok().flatten();
    let groups = user.as_ref().and_then(|user| getgrouplist(&CString::new(user.name.as_str()).ok()?, user.gid).ok());
    Account { uid, name: user.map(|user| user.name), groups: groups.into_iter().flatten().map(Gid::as_raw).collect() }
}

impl Peer {
    pub async fn account(&self) -> Option<Account> {
        let uid = self.uid?;
        let accounts = || ACCOUNTS.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, account)) = accounts().get(&uid).filter(|(at, _)| at.elapsed() < REFRESH) {
            return Some(account.clone());
        }
        let account = tokio::task::spawn_blocking(move || look_up(uid)).await.ok()?;
        let mut known = accounts();
        known.retain(|_, (at, _)| at.elapsed() < REFRESH);
        known.insert(uid, (Instant::now(), account.clone()));
        Some(account)
    }
}
