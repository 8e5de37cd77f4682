//! Finds a `pg_dump` or `pg_restore` that is new enough.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, anyhow};

/// The major version that one of PostgreSQL's programs says that it has.
pub fn version_of(program: &Path) -> Option<u32> {
    let said = Command::new(program).arg("--version").output().ok()?.stdout;
    String::from_utf8_lossy(&said).split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok())
}

/// Where Debian's packages and Red Hat's put each version, and then the PATH.
pub fn folders() -> impl Iterator<Item = PathBuf> {
    let packaged = ["/usr/lib/postgresql", "/usr"]
        .into_iter()
        .flat_map(|parent| fs::read_dir(parent).into_iter().flatten().flatten());
    let on_path = std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>();
    packaged.map(|entry| entry.path().join("bin")).chain(on_path)
}

/// The oldest that will do, since what a newer one writes cannot be read back into an older database.
/// `what` has the version `needed`.
pub fn find(name: &str, needed: u32, what: &str) -> Result<PathBuf> {
    let beside_the_server = super::private::binaries(Some(needed)).ok();
    let programs = beside_the_server.into_iter().chain(folders()).map(|folder| folder.join(name));
    let all: Vec<(u32, PathBuf)> = programs.filter_map(|path| Some((version_of(&path)?, path))).collect();
    let fit = all.iter().filter(|(version, _)| *version >= needed).min_by_key(|(version, _)| *version);
    fit.map(|(_, path)| path.clone()).ok_or_else(|| {
        let newest = all.iter().map(|(version, _)| version).max();
        let found = newest.map_or(format!("there is no {name} here"), |newest| format!("the newest {name} here is {newest}"));
        anyhow!(
            "{what} is PostgreSQL {needed}'s, and {found}; apt-get install postgresql-client-{needed}. If apt has none, \
             first add PostgreSQL's own repository with /usr/share/postgresql-common/pgdg/apt.postgresql.org.sh, of the \
             package postgresql-common"
        )
    })
}

/// The first PostgreSQL that can read an archive with this beginning. The formats are listed in pg_backup_archiver.h.
pub fn reader_of(header: &[u8]) -> Option<u32> {
    match header.strip_prefix(b"PGDMP\x01")?.first()? {
        ..=14 => None,
        15 => Some(16),
        _ => Some(17),
    }
}
