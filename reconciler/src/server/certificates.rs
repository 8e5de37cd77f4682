//! When the listeners' certificates run out. They are read at the start, as the listeners read them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ledger::access::certificate::Validity;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::config::{AgentListen, Config};

/// Of the first in the file, which is the server's own. Clients may have other ways to trust the rest.
fn validity(path: &Path) -> Result<Validity> {
    let own = CertificateDer::from_pem_file(path)?;
    let (_, parsed) = x509_parser::parse_x509_certificate(&own)?;
    Ok(Validity { from: parsed.validity().not_before.timestamp(), until: parsed.validity().not_after.timestamp() })
}

/// Each file once, however many listeners show it.
pub fn certificates(config: &Config) -> Result<Vec<(PathBuf, Validity)>> {
    let agents = match &config.agent_listen {
        AgentListen::Tcp(_, Some(tls)) => Some(&tls.cert_file),
        _ => None,
    };
    let services = config.service_listen.iter().filter_map(|(_, identity)| identity.as_ref());
    let mut files: Vec<&PathBuf> = config.tls.iter().chain(services).map(|one| &one.cert_file).chain(agents).collect();
    files.sort();
    files.dedup();
    let read = |path: &PathBuf| validity(path).with_context(|| format!("cannot read the dates in {}", path.display()));
    files.into_iter().map(|path| Ok((path.clone(), read(path)?))).collect()
}
