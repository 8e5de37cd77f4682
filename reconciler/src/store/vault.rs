//! Routing keys in a form that is of no use to a reader of the database or of a backup.
//!
//! A key is stored twice: encrypted under a secret in the server's data folder, and as a salted hash, by which a server
//! without that secret can still tell which key file has the key.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};
use wire::secret;

const FILE: &str = "outbox.secret";
const PREFIX: &str = "rco_";
const SALT: usize = 16;

#[derive(Clone, Debug)]
pub struct StoredKey {
    /// A salt, then the key's HMAC-SHA256 under it.
    pub(super) hash: Vec<u8>,
    /// A nonce, then the key under ChaCha20-Poly1305.
    pub(super) encrypted: Vec<u8>,
}

impl StoredKey {
    pub(super) fn from_columns(hash: Option<Vec<u8>>, encrypted: Option<Vec<u8>>) -> Option<Self> {
        Some(Self { hash: hash?, encrypted: encrypted? })
    }

    /// It needs no secret, so every server can tell.
    pub fn is(&self, routing_key: &str) -> bool {
        self.hash.split_at_checked(SALT).is_some_and(|(salt, tag)| {
            hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, salt), routing_key.as_bytes(), tag).is_ok()
        })
    }
}

pub struct Vault {
    folder: PathBuf,
    /// What the file gets if there is none. If it cannot be written, this serves until the server stops.
    own: String,
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the kernel has random numbers");
    bytes
}

fn cipher(secret: &str) -> LessSafeKey {
    LessSafeKey::new(UnboundKey::new(&CHACHA20_POLY1305, &secret::hash(secret)).expect("a hash has a key's length"))
}

impl Vault {
    /// Nothing is written until a key is to be stored.
    pub fn new(data_dir: &Path) -> Self {
        Self { folder: data_dir.into(), own: secret::make(PREFIX) }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.join(FILE)
    }

    fn read(&self) -> io::Result<String> {
        let text = fs::read_to_string(self.path())?.trim().to_owned();
        let damaged = || io::Error::new(io::ErrorKind::InvalidData, "it is damaged; remove it to get a new one");
        Some(text).filter(|text| secret::is_of(PREFIX, text)).ok_or_else(damaged)
    }

    /// The file appears whole, with mode 0600, and never replaces another.
    fn create(&self) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(&self.folder)?;
        writeln!(draft, "{}", self.own)?;
        draft.as_file().sync_all()?;
        draft.persist_noclobber(self.path())?;
        fs::File::open(&self.folder)?.sync_all()
    }

    fn secret(&self) -> String {
        let lasting = match self.read() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.create().map(|()| self.own.clone()),
            read => read,
        };
        lasting.unwrap_or_else(|error| {
            tracing::warn!(
                "cannot use {} ({error}), so after a restart an incident can be resolved only while its routing key \
                 is still in a key file; pass a --data-dir that the server can write to",
                self.path().display()
            );
            self.own.clone()
        })
    }

    pub fn encrypt(&self, routing_key: &str) -> StoredKey {
        let salt = random::<SALT>();
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &salt), routing_key.as_bytes());
        let nonce = random::<NONCE_LEN>();
        let mut text = routing_key.as_bytes().to_vec();
        cipher(&self.secret())
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut text)
            .expect("a key is shorter than 256 GB");
        StoredKey { hash: [&salt, tag.as_ref()].concat(), encrypted: [&nonce, &text[..]].concat() }
    }

    /// `None` if it was encrypted under another secret.
    pub fn decrypt(&self, stored: &StoredKey) -> Option<String> {
        let (nonce, text) = stored.encrypted.split_first_chunk()?;
        self.read().iter().chain([&self.own]).find_map(|secret| {
            let mut text = text.to_vec();
            let clear = cipher(secret).open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut text);
            String::from_utf8(clear.ok()?.to_vec()).ok()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_folder_decrypts_a_key_and_any_server_knows_it_again() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let vault = |name| Vault::new(&folder.path().join(name));
        let stored = vault("own").encrypt("the key");
        assert_eq!(vault("own").decrypt(&stored).as_deref(), Some("the key"));
        assert_ne!(vault("other").encrypt("the key").hash, stored.hash);
        assert_eq!(vault("other").decrypt(&stored), None);
        assert!(stored.is("the key") && !stored.is("another key"));
        Ok(())
    }

    #[test]
    fn a_damaged_file_is_left_alone_and_keys_last_as_long_as_the_server() -> io::Result<()> {
        let folder = tempfile::tempdir()?;
        let vault = Vault::new(folder.path());
        fs::write(vault.path(), "")?;
        let stored = vault.encrypt("the key");
        assert_eq!(vault.decrypt(&stored).as_deref(), Some("the key"));
        assert_eq!(Vault::new(folder.path()).decrypt(&stored), None);
        assert_eq!(fs::read_to_string(vault.path())?, "");
        Ok(())
    }
}
