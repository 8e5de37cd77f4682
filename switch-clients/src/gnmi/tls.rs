//! TLS to a switch, and what to do about each way in which it fails.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ledger::model::text::{fit, some_of};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_rustls::TlsConnector;

use super::dial::Pipe;
use crate::certificate::{self, Fingerprint, algorithms, check_signature, provider};
use crate::failure::Failure;
use crate::target::read;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trust {
    /// The one in this file, or else the system's.
    Authority(Option<PathBuf>),
    Pinned(Fingerprint),
    /// Any certificate: the switch has shown who it is in opening its tunnel.
    Anyone,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tls {
    pub trust: Trust,
    /// The name on the switch's certificate, if that is not its address.
    pub name: Option<String>,
    /// Our certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Failure> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(read(path)?.as_bytes()).collect();
    let wrong = || Failure::Settings(format!("{} is cut short, or has no certificate in PEM", path.display()));
    all.ok().filter(|all| !all.is_empty()).ok_or_else(wrong)
}

#[derive(Debug)]
struct Verifier {
    trust: Trust,
    /// Those of `ca_file`.
    listed: Vec<CertificateDer<'static>>,
    /// `None` if there is not one authority.
    authorities: Option<Arc<WebPkiServerVerifier>>,
    /// The certificate that was refused, and the fix.
    refused: OnceLock<Failure>,
}

impl Verifier {
    fn of(trust: &Trust) -> Result<Self, Failure> {
        let mut roots = RootCertStore::empty();
        let listed = if let Trust::Authority(Some(path)) = trust { certificates(path)? } else { Vec::new() };
        roots.add_parsable_certificates(listed.iter().cloned());
        if *trust == Trust::Authority(None) {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let authorities = WebPkiServerVerifier::builder_with_provider(roots.into(), provider().into()).build().ok();
        Ok(Self { trust: trust.clone(), listed, authorities, refused: OnceLock::new() })
    }

    fn ask_authorities(&self, chain: Chain, name: &ServerName, now: UnixTime) -> Result<(), Error> {
        let authorities = self.authorities.as_ref().ok_or(CertificateError::UnknownIssuer)?;
        match authorities.verify_server_cert(chain.own, chain.rest, name, &[], now) {
            // `openssl req -x509` marks a self-signed certificate as an authority, and people list it in `ca_file`.
            Err(error) if certificate::is_authority_used_as_own(&error) && self.listed.contains(chain.own) => {
                verify_server_name(&ParsedCertificate::try_from(chain.own)?, name)
            }
            verified => verified.map(drop),
        }
    }
}

#[derive(Clone, Copy)]
struct Chain<'a> {
    own: &'a CertificateDer<'a>,
    rest: &'a [CertificateDer<'a>],
}

/// Why an authority does not vouch for a switch, and the fix.
fn advice(error: &Error, own: &CertificateDer, name: &ServerName) -> String {
    use CertificateError::*;
    let flaw = certificate::flaw(error);
    match error {
        Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => {
            let names = certificate::alternative_names(own);
            let Some(first) = names.first() else {
                return "it has no subject alternative name; give the switch one that has".into();
            };
            let all = fit(&some_of(&names), 120);
            format!("it is for {all}, not for {}; set tls_name = \"{}\"", name.to_str(), fit(first, 120))
        }
        Error::InvalidCertificate(Expired | ExpiredContext { .. }) => format!("{flaw}; renew it"),
        Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => format!("{flaw}; check both clocks"),
        Error::InvalidCertificate(UnknownIssuer | BadSignature) => {
            format!("{flaw}; set ca_file to the authority that did")
        }
        _ => format!("{flaw}; give the switch one from your authority, and set ca_file"),
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        rest: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let shown = Fingerprint::of(own);
        let refusal = match &self.trust {
            Trust::Anyone => None,
            Trust::Pinned(wanted) => (*wanted != shown).then(|| "it is not the pinned one; check the address".into()),
            Trust::Authority(_) => {
                self.ask_authorities(Chain { own, rest }, name, now).err().map(|error| advice(&error, own, name))
            }
        };
        let Some(why) = refusal else { return Ok(ServerCertVerified::assertion()) };
        self.refused.set(Failure::Certificate { why, fingerprint: shown.to_string() }).ok();
        Err(CertificateError::ApplicationVerificationFailure.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        check_signature(message, own, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        check_signature(message, own, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}

/// A handshake that failed.
pub(super) enum Mishap {
    Known(Failure),
    /// The other end may not speak TLS at all.
    Unclear,
}

impl Tls {
    fn config(&self, verifier: Arc<Verifier>) -> Result<ClientConfig, Failure> {
        let unusable = |error| Failure::Settings(format!("the TLS settings cannot be used ({error})"));
        let builder = ClientConfig::builder_with_provider(provider().into());
        let builder = builder.with_safe_default_protocol_versions().map_err(unusable)?;
        let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
        let Some((cert_file, key_file)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let chain = certificates(cert_file)?;
        let wrong = |what: &str| Failure::Settings(format!("{} {what}", key_file.display()));
        // The parser's error may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(read(key_file)?.as_bytes())
            .map_err(|_| wrong("is cut short, has a passphrase, or has no private key in PEM"))?;
        builder.with_client_auth_cert(chain, key).map_err(|error| match error {
            Error::InconsistentKeys(_) => wrong(&format!("is not the key of {}", cert_file.display())),
            Error::InvalidCertificate(_) => {
                Failure::Settings(format!("{} cannot be used: {}", cert_file.display(), certificate::flaw(&error)))
            }
            _ => wrong("has a key of a kind that cannot be used; make one of RSA with 2048 bits or more, or of P-256"),
        })
    }

    /// The fix for a switch that hangs up once it has seen our certificate, or that we have none.
    pub(super) fn unwelcome(&self) -> Failure {
        Failure::Unreachable(match &self.identity {
            None => "the switch wants a client certificate; set cert_file and key_file".into(),
            Some((file, _)) => format!(
                "the switch refuses the client certificate {}; have it trust the authority that signed it, and check its dates",
                file.display()
            ),
        })
    }

    pub(super) fn explain(&self, error: &io::Error) -> Mishap {
        use AlertDescription::*;
        let unreachable = |why: &str| Mishap::Known(Failure::Unreachable(why.into()));
        match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(Error::AlertReceived(
                CertificateRequired
                | BadCertificate
                | UnknownCA
                | CertificateExpired
                | CertificateUnknown
                | CertificateRevoked
                | UnsupportedCertificate
                | AccessDenied
                | DecryptError,
            )) => Mishap::Known(self.unwelcome()),
            Some(Error::AlertReceived(NoApplicationProtocol)) => {
                unreachable("this port has TLS, but no gRPC; give the switch's gNMI port")
            }
            Some(Error::AlertReceived(_) | Error::PeerIncompatible(_)) => unreachable(
                "the switch refuses the TLS handshake; enable TLS 1.2 or 1.3 on it with ECDHE and AES-GCM, and if it \
                 wants a client certificate, set cert_file and key_file",
            ),
            Some(Error::InvalidCertificate(_)) => unreachable(
                "the key of the switch's certificate is too weak or of an unknown kind; give it one of RSA with 2048 \
                 bits or more, or of P-256",
            ),
            _ => Mishap::Unclear,
        }
    }

    /// `host` is what the certificate must be for, unless the settings name another.
    pub(super) async fn secure(&self, pipe: Pipe, host: &str) -> Result<Pipe, Mishap> {
        let verifier = Arc::new(Verifier::of(&self.trust).map_err(Mishap::Known)?);
        let mut config = self.config(Arc::clone(&verifier)).map_err(Mishap::Known)?;
        // Some switches speak HTTP/2 without saying so in the handshake, so their answer is not looked at.
        config.alpn_protocols = vec![b"h2".into()];
        let name = self.name.as_deref().unwrap_or(host);
        let unfit = |_| Mishap::Known(Failure::Settings(format!("\"{name}\" is no host name; set tls_name to one")));
        let name = ServerName::try_from(name.to_owned()).map_err(unfit)?;
        match TlsConnector::from(Arc::new(config)).connect(name, pipe).await {
            Ok(secured) => Ok(Box::new(secured)),
            Err(error) => Err(verifier.refused.get().cloned().map_or_else(|| self.explain(&error), Mishap::Known)),
        }
    }
}
