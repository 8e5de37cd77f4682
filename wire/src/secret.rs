//! Tokens and credentials: 256 random bits after a prefix that says what they are for.
//!
//! They cannot be guessed, so a plain hash is all that needs to be kept of one, and comparing hashes leaks nothing.

use ring::rand::{SecureRandom, SystemRandom};

pub const LOGIN: &str = "rcl_";
pub const JOIN: &str = "rcj_";
pub const AGENT: &str = "rca_";
pub const SESSION: &str = "rcs_";

pub type Hash = [u8; 32];

pub fn make(prefix: &str) -> String {
    let mut bytes = [0; 32];
    SystemRandom::new().fill(&mut bytes).expect("the kernel has random numbers");
    format!("{prefix}{}", hex::encode(bytes))
}

pub fn is_of(prefix: &str, secret: &str) -> bool {
    secret
        .strip_prefix(prefix)
        .is_some_and(|rest| rest.len() == 64 && rest.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// `text` with only the prefix of each token or credential in it, or of a good part of one.
pub fn hide(text: &str) -> String {
    [LOGIN, JOIN, AGENT].into_iter().fold(text.to_owned(), |text, prefix| {
        let mut pieces = text.split(prefix);
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |shown, piece| match piece.trim_start_matches(|c: char| c.is_ascii_hexdigit()) {
            rest if piece.len() - rest.len() >= 16 => format!("{shown}{prefix}...{rest}"),
            _ => format!("{shown}{prefix}{piece}"),
        })
    })
}

pub fn hash(secret: &str) -> Hash {
    let digest = ring::digest::digest(&ring::digest::SHA256, secret.as_bytes());
    std::array::from_fn(|place| digest.as_ref()[place])
}
