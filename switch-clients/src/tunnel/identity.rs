//! Who has dialled in. A switch is known by its certificate, never by the name that it registers.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use ledger::model::text::{fit, some_of};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};

use crate::certificate::{self, Fingerprint, algorithms, check_signature};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Identity {
    Pinned(Fingerprint),
    /// On a certificate that a trusted authority signed, in lower case.
    Name(String),
}

impl Identity {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        // A fingerprint that is cut short must not pass for a name.
        let is_name =
            ServerName::try_from(text).is_ok() && !(text.len() > 31 && text.bytes().all(|c| c.is_ascii_hexdigit()));
        Fingerprint::parse(text).map(Self::Pinned).or_else(|_| {
            is_name.then(|| Self::Name(text.to_lowercase())).ok_or_else(|| {
                "write the name on the switch's certificate, or the certificate's SHA-256 as 64 hex digits".into()
            })
        })
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pinned(fingerprint) => fingerprint.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

/// The other end of a connection to the tunnel's port.
#[derive(Debug)]
pub struct Visitor {
    pub address: IpAddr,
    /// `None` if it showed no certificate.
    fingerprint: Option<Fingerprint>,
    names: Vec<String>,
    /// Why its names cannot be believed.
    flaw: Option<&'static str>,
}

impl Visitor {
    /// `chain` is what it showed in a handshake under [`AnyCertificate`].
    pub fn new(address: IpAddr, chain: &[CertificateDer], authority: Option<&Arc<dyn ClientCertVerifier>>) -> Self {
        let Some((own, rest)) = chain.split_first() else {
            return Self { address, fingerprint: None, names: Vec::new(), flaw: None };
        };
        let mut names = certificate::alternative_names(own);
        if names.is_empty() {
            names.extend(certificate::common_name(own));
        }
        let flaw = match authority {
            Some(authority) => {
                authority.verify_client_cert(own, rest, UnixTime::now()).err().map(|error| certificate::flaw(&error))
            }
            None => Some("[tunnel_tls] has no client_ca_file"),
        };
        Self { address, fingerprint: Some(Fingerprint::of(own)), names, flaw }
    }

    /// All that it has proved.
    pub(super) fn identities(&self) -> impl Iterator<Item = Identity> {
        let names = self.names.iter().filter(|_| self.flaw.is_none()).map(|name| Identity::Name(name.to_lowercase()));
        self.fingerprint.clone().map(Identity::Pinned).into_iter().chain(names)
    }

    /// Why it is no switch of the configuration, and the fix.
    pub(super) fn why_unknown(&self) -> String {
        let Some(fingerprint) = &self.fingerprint else {
            return "it shows no client certificate; give the switch's tunnel one".into();
        };
        let names = fit(&some_of(&self.names), 120);
        match (self.flaw, self.names.first()) {
            (None, Some(name)) => format!(
                "its certificate is for {names}, which no switch has; set tunnel = \"{}\" in its [[switch]]",
                fit(name, 120)
            ),
            (flaw, _) => format!(
                "its certificate{} is not trusted, since {}; if the switch shows the same fingerprint, set \
                 tunnel = \"{fingerprint}\" in its [[switch]]",
                if names.is_empty() { String::new() } else { format!(" for {names}") },
                flaw.unwrap_or("it has no name"),
            ),
        }
    }
}

/// Lets any client finish the handshake that holds the key of what it shows, so that it can be told why it is refused.
#[derive(Debug)]
pub struct AnyCertificate;

impl ClientCertVerifier for AnyCertificate {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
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
