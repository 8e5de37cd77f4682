//! Files that hold one secret. They are read at each use, so that they can be changed while the server runs.

use std::path::Path;

use ledger::model::text::decode;

pub fn secret(path: &Path) -> Result<String, String> {
    let bytes = std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Some(decode(&bytes).trim().to_owned())
        .filter(|text| !text.is_empty())
        .ok_or_else(|| format!("{} is empty", path.display()))
}

fn word(path: &Path, what: &str) -> Result<String, String> {
    let text = secret(path)?;
    let is_plain = text.trim_end_matches('=').chars().all(|c| c.is_ascii_graphic() && !"\"'=".contains(c));
    is_plain.then_some(text).ok_or_else(|| {
        format!("{} must hold the {what} alone, with no quotes, name, comment or hidden character", path.display())
    })
}

pub fn routing_key(path: &Path) -> Result<String, String> {
    word(path, "routing key")
}

pub fn token(path: &Path) -> Result<String, String> {
    word(path, "token")
}
