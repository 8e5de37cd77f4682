//! Switches' certificates. They sign their own, often badly, so one can be trusted by its fingerprint alone.

use std::fmt;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};
use rustls::{CertificateError, DigitallySignedStruct, Error};
use x509_parser::extensions::GeneralName;

/// A certificate's SHA-256.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint(Vec<u8>);

impl Fingerprint {
    pub fn of(certificate: &CertificateDer) -> Self {
        Self(ring::digest::digest(&ring::digest::SHA256, certificate).as_ref().into())
    }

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

// As in `main`, ring is used although it lacks post-quantum key exchange.
#[allow(deprecated)]
pub(crate) fn provider() -> crypto::CryptoProvider {
    crypto::ring::default_provider()
}

pub(crate) fn algorithms() -> WebPkiSupportedAlgorithms {
    provider().signature_verification_algorithms
}

/// That the other end holds the certificate's key. rustls's own check refuses certificates of version 1, which
/// `openssl x509 -req` makes.
pub(crate) fn check_signature(
    message: &[u8],
    certificate: &CertificateDer,
    signed: &DigitallySignedStruct,
) -> Result<HandshakeSignatureValid, Error> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let key = SubjectPublicKeyInfoDer::from(parsed.public_key().raw);
    let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
    let of_scheme = algorithms().mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
    let mut candidates = of_scheme.flat_map(|(_, algorithms)| algorithms.iter());
    let is_valid = candidates.any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok());
    is_valid.then(HandshakeSignatureValid::assertion).ok_or(CertificateError::BadSignature.into())
}

/// The host names and addresses that it is for.
pub(crate) fn alternative_names(certificate: &CertificateDer) -> Vec<String> {
    let Ok((_, parsed)) = x509_parser::parse_x509_certificate(certificate) else { return Vec::new() };
    let text = |name: &GeneralName| match *name {
        GeneralName::DNSName(name) => Some(name.to_owned()),
        GeneralName::IPAddress(bytes) => <[u8; 4]>::try_from(bytes)
            .map(std::net::IpAddr::from)
            .or_else(|_| <[u8; 16]>::try_from(bytes).map(std::net::IpAddr::from))
            .map(|address| address.to_string())
            .ok(),
        _ => None,
    };
    let extension = parsed.subject_alternative_name().ok().flatten();
    extension.iter().flat_map(|names| &names.value.general_names).filter_map(text).collect()
}

pub(crate) fn common_name(certificate: &CertificateDer) -> Option<String> {
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
    parsed.subject().iter_common_name().next()?.as_str().ok().map(String::from)
}

pub(crate) fn is_authority_used_as_own(error: &Error) -> bool {
    let Error::InvalidCertificate(CertificateError::Other(other)) = error else { return false };
    other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity)
}

/// What is wrong with a certificate that an authority was to vouch for, whichever end showed it.
pub(crate) fn flaw(error: &Error) -> &'static str {
    use CertificateError::*;
    match error {
        _ if is_authority_used_as_own(error) => "it is self-signed",
        Error::InvalidCertificate(UnknownIssuer | BadSignature) => "no trusted authority signed it",
        Error::InvalidCertificate(Expired | ExpiredContext { .. }) => "it has expired",
        Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. }) => "it is not valid yet",
        Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. }) => "it is for another name",
        Error::InvalidCertificate(InvalidPurpose | InvalidPurposeContext { .. }) => {
            "its extended key usage does not allow this use"
        }
        Error::InvalidCertificate(
            UnsupportedSignatureAlgorithmContext { .. } | UnsupportedSignatureAlgorithmForPublicKeyContext { .. },
        ) => "it is signed with an old algorithm, such as SHA-1",
        _ => "it is not a well-formed X.509 version 3 certificate",
    }
}
