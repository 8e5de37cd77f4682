//! The secret that shows the server whose reports these are.
//!
//! The agent makes it, and writes it down before the server hears of it. So whenever either is killed, one of the two
//! on disk, the present one or the next, is the one that the server knows.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use wire::proto::EnrolRequest;
use wire::secret;

use crate::upload::Server;

pub struct Credential {
    folder: PathBuf,
    join_token_file: Option<PathBuf>,
    present: Option<String>,
    next: Option<String>,
    /// The server would not take the present one.
    is_refused: bool,
}

impl Credential {
    pub fn load(folder: &Path, join_token_file: Option<PathBuf>) -> Self {
        let read = |name| fs::read_to_string(folder.join(name)).ok().filter(|text| secret::is_of(secret::AGENT, text));
        Self {
            present: read("credential"),
            next: read("credential.next"),
            folder: folder.into(),
            join_token_file,
            is_refused: false,
        }
    }

    pub fn refused(&mut self) {
        self.is_refused = true;
    }

    /// Makes the next one, which [`Self::settle`] then brings into force.
    pub fn renew(&mut self) -> io::Result<String> {
        if let Some(next) = &self.next {
            return Ok(next.clone());
        }
        let (next, path) = (secret::make(secret::AGENT), self.folder.join("credential.next"));
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        file.write_all(next.as_bytes())
            .and_then(|()| file.sync_all())
            .and_then(|()| File::open(&self.folder)?.sync_all())?;
        Ok(self.next.insert(next).clone())
    }

    /// The credential to report with, after enrolling or renewing if that is due.
    pub async fn settle(&mut self, server: &mut Server, host: &str) -> Result<Option<String>> {
        let sound = self.present.clone().filter(|_| !std::mem::take(&mut self.is_refused));
        let proof = match (sound, &self.join_token_file) {
            (Some(present), _) if self.next.is_some() => present,
            // Read each time, so that a new token needs no restart.
            (None, Some(path)) => {
                let token = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
                ledger::model::text::decode(&token).trim().to_owned()
            }
            _ => return Ok(self.present.clone()),
        };
        let credential = self.renew().context("cannot write the credential to the state folder")?;
        let was_present = self.present.as_ref() == Some(&proof);
        let enrolled = server.enrol(EnrolRequest { host: host.into(), proof, credential }).await;
        // A renewal that is denied leaves the join token to try.
        self.is_refused = was_present && enrolled.as_ref().is_err_and(|failure| failure.is_denial);
        enrolled?;
        fs::rename(self.folder.join("credential.next"), self.folder.join("credential"))?;
        self.present = self.next.take();
        Ok(self.present.clone())
    }
}
