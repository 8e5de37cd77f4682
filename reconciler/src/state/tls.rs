//! The listeners' certificates and keys, which are read again whenever their files change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ledger::access::certificate::Validity;
use ledger::model::text::printable;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{RootCertStore, ServerConfig};
use switch_clients::tunnel::AnyCertificate;
use terminal::now;
use tokio::sync::watch::Sender;
use tokio_rustls::TlsAcceptor;

use super::Lasting;

const REFRESH: Duration = Duration::from_secs(2);

pub struct Files {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
    /// Whose certificates clients may show.
    pub client_ca_file: Option<PathBuf>,
    /// The listener judges a client's certificate itself, after the handshake.
    pub takes_any_client: bool,
}

#[derive(Clone, PartialEq, Eq)]
struct Contents {
    chain: Vec<u8>,
    key: Vec<u8>,
    authorities: Option<Vec<u8>>,
}

struct InForce {
    contents: Contents,
    acceptor: TlsAcceptor,
    validity: Validity,
    client_authority: Option<Arc<dyn ClientCertVerifier>>,
}

/// Of one listener.
pub struct Tls {
    files: Files,
    in_force: Sender<InForce>,
    /// Why what is in the files is not in force.
    refusal: Sender<Option<String>>,
}

fn certificates(pem: &[u8], path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().unwrap_or_default();
    ensure!(!all.is_empty(), "{} is cut short, or has no certificate in PEM", path.display());
    Ok(all)
}

impl Files {
    fn read(&self) -> Result<Contents> {
        let read = |path: &PathBuf| {
            let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            anyhow::Ok(ledger::model::text::decode(&bytes).as_bytes().to_vec())
        };
        Ok(Contents {
            chain: read(&self.cert_file)?,
            key: read(&self.key_file)?,
            authorities: self.client_ca_file.as_ref().map(read).transpose()?,
        })
    }

    #[allow(deprecated)] // The builders take the provider that `main` installed.
    fn prepare(&self, contents: Contents) -> Result<InForce> {
        let cert_file = self.cert_file.display();
        let key_file = self.key_file.display();
        let chain = certificates(&contents.chain, &self.cert_file)?;
        // The parser's error may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(&contents.key).ok();
        let key =
            key.with_context(|| format!("{key_file} is cut short, has a passphrase, or has no private key in PEM"))?;
        // The first is the server's own. Clients may have other ways to trust the rest.
        let (_, own) = x509_parser::parse_x509_certificate(&chain[0])
            .with_context(|| format!("cannot read the dates in {cert_file}"))?;
        let validity =
            Validity { from: own.validity().not_before.timestamp(), until: own.validity().not_after.timestamp() };
        let client_authority = match self.client_ca_file.as_ref().zip(contents.authorities.as_ref()) {
            Some((path, pem)) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(pem, path)?);
                let verifier = WebPkiClientVerifier::builder(roots.into()).allow_unauthenticated().build();
                Some(verifier.with_context(|| format!("cannot use {}", path.display()))?)
            }
            None => None,
        };
        let clients = match &client_authority {
            _ if self.takes_any_client => Arc::new(AnyCertificate),
            Some(authority) => Arc::clone(authority),
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = match ServerConfig::builder().with_client_cert_verifier(clients).with_single_cert(chain, key) {
            Err(rustls::Error::InconsistentKeys(_)) => {
                anyhow::bail!("{key_file} is not the key of the first certificate in {cert_file}")
            }
            config => config.with_context(|| format!("cannot use {cert_file} with its key"))?,
        };
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(InForce { contents, acceptor: Arc::new(config).into(), validity, client_authority })
    }
}

impl Tls {
    pub fn load(files: Files) -> Result<Arc<Self>> {
        let in_force = Sender::new(files.prepare(files.read()?)?);
        Ok(Arc::new(Self { files, in_force, refusal: Sender::default() }))
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.in_force.borrow().acceptor.clone()
    }

    /// That of `client_ca_file`.
    pub fn client_authority(&self) -> Option<Arc<dyn ClientCertVerifier>> {
        self.in_force.borrow().client_authority.clone()
    }

    fn adopt(&self, contents: Contents) -> Result<()> {
        if self.in_force.borrow().contents == contents {
            return Ok(());
        }
        let new = self.files.prepare(contents)?;
        let file = self.files.cert_file.display();
        let old = self.in_force.borrow().validity;
        ensure!(new.validity.may_replace(old, now()), "{file} has expired, or is not valid yet");
        self.in_force.send_replace(new);
        tracing::info!("a listener now uses the new {file}");
        Ok(())
    }

    /// Files count once they have been the same for two readings, since a chain that is half written can look whole.
    /// Returns this reading.
    fn renew(&self, last: Option<Contents>) -> Option<Contents> {
        let read = self.files.read();
        let reading = read.as_ref().ok().cloned();
        if reading == last {
            let refusal = read.and_then(|contents| self.adopt(contents)).err().map(|error| {
                printable(&format!("the old certificate stays in use, because {error:#}; put the files right"))
            });
            if self.refusal.send_replace(refusal.clone()) != refusal {
                refusal.inspect(|why| tracing::warn!("{why}"));
            }
        }
        reading
    }
}

impl Lasting {
    /// Those now in force, each file once. If listeners differ on a file, the one that ends first.
    pub fn certificates(&self) -> Vec<(PathBuf, Validity)> {
        let each = self.tls.iter().map(|tls| (tls.files.cert_file.clone(), tls.in_force.borrow().validity));
        let mut all: Vec<(PathBuf, Validity)> = each.collect();
        all.sort_by_key(|(file, validity)| (file.clone(), validity.until));
        all.dedup_by_key(|(file, _)| file.clone());
        all
    }

    /// Why what is now in a certificate's file, or in those that go with it, is not in force.
    pub fn certificate_refusal(&self, file: &Path) -> Option<String> {
        self.tls.iter().filter(|tls| tls.files.cert_file == file).find_map(|tls| tls.refusal.borrow().clone())
    }
}

pub async fn keep_current(all: Vec<Arc<Tls>>) {
    let mut readings = vec![None; all.len()];
    loop {
        tokio::time::sleep(REFRESH).await;
        for (tls, reading) in all.iter().cloned().zip(&mut readings) {
            let last = reading.take();
            *reading = tokio::task::spawn_blocking(move || tls.renew(last)).await.unwrap_or_default();
        }
    }
}
