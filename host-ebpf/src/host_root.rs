//! The host's own files, which in a container are not those under `/`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
use nix::unistd::{Uid, User};

/// Where systems with a read-only image keep the accounts that are not in /etc.
const ACCOUNTS: [&str; 4] =
    ["etc/passwd", "usr/lib/passwd", "usr/share/baselayout/passwd", "var/lib/extrausers/passwd"];
const LARGEST_FILE: u64 = 16 << 20;

/// By default `/`.
#[derive(Clone, Debug, Default)]
pub struct HostRoot(Option<PathBuf>);

impl HostRoot {
    pub fn at(folder: PathBuf) -> Self {
        Self(Some(folder).filter(|folder| folder != Path::new("/")))
    }

    pub fn is_elsewhere(&self) -> bool {
        self.0.is_some()
    }

    pub fn folder(&self) -> &Path {
        self.0.as_deref().unwrap_or("/".as_ref())
    }

    /// A symbolic link leads where it does on the host, and never into the container.
    pub fn open(&self, path: &str) -> io::Result<File> {
        let Some(folder) = &self.0 else { return File::open(self.folder().join(path)) };
        let how = OpenHow::new().flags(OFlag::O_RDONLY | OFlag::O_CLOEXEC).resolve(ResolveFlag::RESOLVE_IN_ROOT);
        let folder = File::open(folder)?;
        // The kernel asks for another try if anything was renamed or mounted meanwhile.
        let mut tries = std::iter::repeat_with(|| openat2(&folder, path, how)).take(8);
        let opened = tries.find(|opened| !matches!(opened, Err(nix::Error::EAGAIN)));
        Ok(opened.unwrap_or(Err(nix::Error::EAGAIN))?.into())
    }

    pub fn read(&self, path: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(path).ok()?.take(LARGEST_FILE).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    pub fn text(&self, path: &str) -> Option<String> {
        self.read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
    }

    /// The names in a folder.
    pub(crate) fn entries(&self, path: &str) -> Vec<String> {
        let Ok(folder) = self.open(path) else { return Vec::new() };
        let entries = fs::read_dir(format!("/proc/self/fd/{}", folder.as_raw_fd())).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
    }

    /// A container's NSS would give the image's accounts, so there only the host's files are asked.
    pub(crate) fn user(&self, uid: u32) -> Option<String> {
        if !self.is_elsewhere() {
            return User::from_uid(Uid::from_raw(uid)).ok()?.map(|user| user.name);
        }
        let name_in = |accounts: String| {
            accounts.lines().find_map(|line| match line.trim_start().split(':').collect::<Vec<_>>()[..] {
                [name, _, number, ..] if number.parse() == Ok(uid) && !name.starts_with(['#', '+', '-']) => {
                    Some(name.to_owned())
                }
                _ => None,
            })
        };
        ACCOUNTS.into_iter().filter_map(|path| self.text(path)).find_map(name_in)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn accounts_and_links_are_the_hosts_and_never_our_own() {
        let folder = tempfile::tempdir().unwrap();
        for made in ["etc", "usr/lib", "store/pods/one", "var/log"] {
            fs::create_dir_all(folder.path().join(made)).unwrap();
        }
        fs::write(folder.path().join("store/passwd"), "#old:x:7:7::/:\nmira:x:7:9::/:\n").unwrap();
        fs::write(folder.path().join("usr/lib/passwd"), "core:x:500:500::/:\n").unwrap();
        std::os::unix::fs::symlink("/store/passwd", folder.path().join("etc/passwd")).unwrap();
        std::os::unix::fs::symlink("/store/pods", folder.path().join("var/log/pods")).unwrap();
        let host = HostRoot::at(folder.path().into());
        assert_eq!([7, 500, 9, 0].map(|uid| host.user(uid)), [Some("mira".into()), Some("core".into()), None, None]);
        assert_eq!(host.entries("var/log/pods"), ["one"]);
        assert_eq!(HostRoot::default().user(0).as_deref(), Some("root"));
    }
}
