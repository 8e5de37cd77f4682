//! Trusts one certificate by its fingerprint, whatever its names and dates: switches sign their own, often badly.

use std::fmt;
use std::sync::OnceLock;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{DigitallySignedStruct, Error, SignatureScheme};

/// A certificate's SHA-256.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint(Vec<u8>);

impl Fingerprint {
    /// In hex, with or without colons, or the whole line that `openssl x509 -fingerprint -sha256` prints.
    pub fn parse(text: &str) -> Result<Self, String> {
        let digits = text.rsplit('=').next().unwrap_or(text).trim().to_lowercase();
        let bytes = hex::decode(digits.trim_start_matches("sha256").replace([':', ' '], "")).ok();
        bytes
            .filter(|bytes| bytes.len() == 32)
            .map(Self)
            .ok_or_else(|| "write the certificate's SHA-256, as 64 hex digits".into())
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(&self.0))
    }
}

/// Without a `wanted` one it refuses every certificate, and serves only to learn what is `shown`.
#[derive(Debug, Default)]
pub struct Pin {
    pub wanted: Option<Fingerprint>,
    pub shown: OnceLock<Fingerprint>,
}

// As in `main`, ring is used although it lacks post-quantum key exchange.
#[allow(deprecated)]
fn algorithms() -> WebPkiSupportedAlgorithms {
    crypto::ring::default_provider().signature_verification_algorithms
}

impl ServerCertVerifier for Pin {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let shown = Fingerprint(ring::digest::digest(&ring::digest::SHA256, own).as_ref().into());
        let is_wanted = self.wanted.as_ref() == Some(&shown);
        self.shown.set(shown).ok();
        is_wanted
            .then(ServerCertVerified::assertion)
            .ok_or_else(|| Error::General("this certificate is not the pinned one".into()))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, own, signed, &algorithms())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, own, signed, &algorithms())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        algorithms().supported_schemes()
    }
}
