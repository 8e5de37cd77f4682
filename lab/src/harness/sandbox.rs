//! Owns everything that a lab makes: a folder, a cgroup beneath our own, namespaces and processes.
//!
//! All of it is found again from the folder's name, so it can be removed three ways: when the sandbox is dropped, by
//! a janitor process that notices our death, and by the next lab to start if the janitor was killed too.

use std::fs::{self, File, Permissions};
use std::net::UdpSocket;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, Uid};

use super::database::Database;
use super::process::Launch;

pub const PREFIX: &str = "reconcile-lab-";
const NAMESPACES: &str = "/run/netns";

/// One of the workspace's programs, which are built into one folder.
pub fn binary(name: &str) -> Result<PathBuf> {
    let own = std::env::current_exe()?;
    let found = own.ancestors().skip(1).take(2).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.with_context(|| format!("{name} is not built; run `cargo build --workspace`"))
}

/// The group of whoever ran the lab through sudo. Its servers run in that group, which lets the caller's browser in.
pub fn callers_group() -> Option<u32> {
    std::env::var("SUDO_GID").ok().filter(|_| Uid::effective().is_root())?.parse().ok()
}

/// Ours in the hierarchy of cgroup v1 that has `controller`, or in that of v2.
fn own_cgroup(controller: Option<&str>) -> Option<PathBuf> {
    let (mounts, cgroups) =
        (fs::read_to_string("/proc/self/mounts").ok()?, fs::read_to_string("/proc/self/cgroup").ok()?);
    let has = |list: &str| list.split(',').any(|one| one == controller.unwrap_or_default());
    let mount = mounts.lines().find_map(|line| match (line.split(' ').collect::<Vec<_>>().as_slice(), controller) {
        ([_, folder, "cgroup2", ..], None) => Some(*folder),
        ([_, folder, "cgroup", options, ..], Some(_)) if has(options) => Some(*folder),
        _ => None,
    })?;
    let own =
        cgroups.lines().find_map(|line| line.split_once(':')?.1.split_once(":/").filter(|(list, _)| has(list)))?;
    Some(Path::new(mount).join(own.1))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Deepest first.
fn cgroups_under(cgroup: &Path) -> Vec<PathBuf> {
    entries(cgroup)
        .filter(|path| path.is_dir())
        .flat_map(|child| cgroups_under(&child))
        .chain([cgroup.to_owned()])
        .collect()
}

/// Ends the lab's processes, each by its id, and removes its cgroups.
fn empty(cgroup: &Path) {
    let (started, mut signal) = (Instant::now(), Some(Signal::SIGTERM));
    while cgroup.exists() && started.elapsed() < Duration::from_secs(30) {
        for folder in cgroups_under(cgroup) {
            let listed = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            for pid in listed.lines().filter_map(|pid| pid.parse().ok()).filter(|&pid| pid > 1) {
                kill(Pid::from_raw(pid), signal).ok();
            }
            fs::remove_dir(folder).ok();
        }
        signal = (started.elapsed() > Duration::from_secs(5)).then_some(Signal::SIGKILL);
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Removes the lab whose folder this is.
pub fn remove(folder: &Path) {
    let id = name_of(folder);
    if !id.starts_with(PREFIX) {
        return;
    }
    for note in ["cgroup", "cpu-cgroup", "memory-cgroup"] {
        if let Some(cgroup) =
            fs::read_to_string(folder.join(note)).ok().map(PathBuf::from).filter(|path| name_of(path) == id)
        {
            empty(&cgroup);
        }
    }
    for namespace in entries(NAMESPACES.as_ref()).filter(|path| name_of(path).starts_with(&format!("{id}."))) {
        Command::new("ip").args(["netns", "delete", name_of(&namespace)]).process_group(0).status().ok();
    }
    for disk in entries(folder).filter(|path| path.is_dir()) {
        nix::mount::umount2(&disk, nix::mount::MntFlags::MNT_DETACH | nix::mount::MntFlags::UMOUNT_NOFOLLOW).ok();
    }
    fs::remove_dir_all(folder).ok();
}

/// Removes every lab whose owner is dead.
pub fn sweep() {
    let ours = |path: &PathBuf| {
        name_of(path).starts_with(PREFIX) && path.symlink_metadata().is_ok_and(|m| m.is_dir() && m.uid() == 0)
    };
    for folder in entries(&std::env::temp_dir()).filter(ours) {
        if let Some(_abandoned) = File::open(folder.join("lock")).ok().filter(|lock| lock.try_lock().is_ok()) {
            remove(&folder);
        }
    }
}

pub struct Sandbox {
    pub folder: PathBuf,
    pub cgroup: PathBuf,
    /// For a test that is run again on Citus.
    pub(super) cluster: OnceLock<Database>,
    janitor: Child,
    _lock: File,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        ensure!(Uid::effective().is_root(), "the lab makes network namespaces and loads BPF; run it as root");
        sweep();
        let id = format!("{PREFIX}{}-{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let own = own_cgroup(None).context("the lab needs cgroup v2; mount it with `mount -t cgroup2 none DIR`")?;
        let (folder, cgroup) = (std::env::temp_dir().join(&id), own.join(&id));
        let mut janitor = Command::new(binary("lab")?);
        let janitor =
            janitor.arg("janitor").arg(&folder).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        fs::create_dir(&folder)?;
        fs::set_permissions(&folder, Permissions::from_mode(0o755))?;
        // Locked before it has the name that a sweep looks for.
        let lock = File::create(folder.join("locking"))?;
        lock.lock()?;
        fs::rename(folder.join("locking"), folder.join("lock"))?;
        fs::write(folder.join("cgroup"), cgroup.as_os_str().as_encoded_bytes())?;
        let sandbox =
            Self { janitor: janitor.process_group(0).spawn()?, folder, cgroup, cluster: OnceLock::new(), _lock: lock };
        fs::create_dir(&sandbox.cgroup)
            .with_context(|| format!("cannot make the cgroup {}", sandbox.cgroup.display()))?;
        Ok(sandbox)
    }

    /// The full name of one of this lab's namespaces, for `ip -n`.
    pub fn namespace(&self, node: &str) -> String {
        format!("{}.{node}", name_of(&self.folder))
    }

    pub fn namespace_path(&self, node: &str) -> PathBuf {
        Path::new(NAMESPACES).join(self.namespace(node))
    }

    /// Makes a node: a network namespace, with a cgroup of the same name.
    pub fn add_node(&self, node: &str) -> Result<()> {
        let made = Command::new("ip").args(["netns", "add", &self.namespace(node)]).process_group(0).output();
        let made = made.context("cannot run ip; apt-get install iproute2")?;
        ensure!(
            made.status.success(),
            "cannot make a network namespace: {}",
            String::from_utf8_lossy(&made.stderr).trim()
        );
        fs::create_dir(self.cgroup.join(node))?;
        // Addresses are usable at once, and nothing speaks unasked.
        self.sh(node, "ip link set lo up; for key in accept_dad router_solicitations; do echo 0 > /proc/sys/net/ipv6/conf/default/$key; done")
    }

    /// Makes this lab's cgroup, and `limited` in it, beneath our own. `None` unless the controller is on cgroup v1.
    pub fn cgroup_v1(&self, controller: &str) -> Result<Option<PathBuf>> {
        let Some(folder) = own_cgroup(Some(controller)).map(|own| own.join(name_of(&self.folder))) else {
            return Ok(None);
        };
        fs::write(self.folder.join(format!("{controller}-cgroup")), folder.as_os_str().as_encoded_bytes())?;
        fs::create_dir_all(folder.join("limited"))?;
        Ok(Some(folder))
    }

    /// Moves a process to a cgroup that may use `percent` of a core. `false` if this machine lets us set no limit.
    pub fn limit_cpu(&self, pid: u32, percent: u32) -> Result<bool> {
        let folder = match self.cgroup_v1("cpu")? {
            Some(folder) => {
                fs::write(folder.join("limited/cpu.cfs_quota_us"), (percent * 1000).to_string())?;
                folder
            }
            None if fs::write(self.cgroup.join("cgroup.subtree_control"), "+cpu").is_err() => return Ok(false),
            None => {
                fs::create_dir(self.cgroup.join("limited"))?;
                fs::write(self.cgroup.join("limited/cpu.max"), format!("{} 100000", percent * 1000))?;
                self.cgroup.clone()
            }
        };
        Ok(fs::write(folder.join("limited/cgroup.procs"), pid.to_string()).map(|()| true)?)
    }

    /// A program in the machine's own network namespace.
    pub fn launch(&self, program: impl Into<PathBuf>) -> Launch<'_> {
        Launch::new(self, program.into())
    }

    /// Runs a shell script in a node, stopping at its first failure.
    pub fn sh(&self, node: &str, script: &str) -> Result<()> {
        self.sh_output(node, script).map(drop)
    }

    pub fn sh_output(&self, node: &str, script: &str) -> Result<String> {
        self.launch("sh").on(node).arg("-ec").arg(script).start()?.finish()
    }

    /// Joins two nodes. Each side segments in software, so tc sees aggregates and the counters see real frames.
    pub fn cable(&self, (a, a_port): (&str, &str), (b, b_port): (&str, &str)) -> Result<()> {
        self.sh(a, &format!("ip link add {a_port} type veth peer name {b_port} netns {}", self.namespace(b)))?;
        let offloads = "tso off tx-udp-segmentation off tx-udp_tnl-segmentation off tx-udp_tnl-csum-segmentation off";
        [(a, a_port), (b, b_port)].into_iter().try_for_each(|(node, port)| {
            self.sh(node, &format!("ethtool -K {port} {offloads} > /dev/null; ip link set {port} up"))
        })
    }

    /// The kernel's counters of a port: bytes and frames received, then sent.
    pub fn counters(&self, node: &str, port: &str) -> Result<[u64; 4]> {
        let shown: serde_json::Value =
            serde_json::from_str(&self.sh_output(node, &format!("ip -s -j link show {port}"))?)?;
        let read =
            |(side, unit): (&str, &str)| shown[0]["stats64"][side][unit].as_u64().context("ip shows no counters");
        Ok([read(("rx", "bytes"))?, read(("rx", "packets"))?, read(("tx", "bytes"))?, read(("tx", "packets"))?])
    }

    /// The kernel's number for a port, which is also its ifIndex.
    pub fn ifindex(&self, node: &str, port: &str) -> Result<u32> {
        let shown: serde_json::Value =
            serde_json::from_str(&self.sh_output(node, &format!("ip -j link show {port}"))?)?;
        Ok(shown[0]["ifindex"].as_u64().context("ip shows no index")?.try_into()?)
    }

    /// Does something on a thread in a node's network namespace.
    pub fn within<T: Send>(&self, node: &str, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        let enter = || {
            setns(File::open(self.namespace_path(node))?, CloneFlags::CLONE_NEWNET)?;
            work()
        };
        std::thread::scope(|scope| scope.spawn(enter).join().ok().context("a thread in a node panicked")?)
    }

    /// A socket in a node, from one of its addresses to `peer`.
    pub fn udp_socket(&self, node: &str, own: &str, peer: &str) -> Result<UdpSocket> {
        self.within(node, || {
            let socket = UdpSocket::bind((own, 0))?;
            socket.connect(peer)?;
            Ok(socket)
        })
    }

    /// `lab-traffic` under another name, where any user can run it.
    pub fn program(&self, name: &str) -> Result<PathBuf> {
        let (original, named) = (self.folder.join("lab-traffic"), self.folder.join(name));
        if !original.exists() {
            // By another process: a copy that we had open for writing could leak into a child and be unrunnable.
            self.launch("install").arg(binary("lab-traffic")?).arg(&original).start()?.finish()?;
        }
        if !named.exists() {
            fs::hard_link(original, &named)?;
        }
        Ok(named)
    }

    /// Traffic on a node, as a user and under a name. `arguments` are `lab-traffic`'s.
    pub fn traffic(&self, node: &str, uid: u32, name: &str, arguments: &str) -> Result<Launch<'_>> {
        Ok(self.launch(self.program(name)?).on(node).user(uid).args(arguments))
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.cluster.take();
        remove(&self.folder);
        self.janitor.wait().ok();
    }
}

impl Sandbox {
    /// Something that `scripts/install` has put under `target/`.
    pub fn installed(path: &str) -> Result<PathBuf> {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target").join(path);
        anyhow::ensure!(path.exists(), "{} is missing; run `scripts/install test`", path.display());
        Ok(path)
    }

    /// One of the Python programs that stand in for other people's.
    pub fn peer(&self, script: &str) -> Result<Launch<'_>> {
        Ok(self
            .launch(Self::installed("venv/bin/python")?)
            .arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("peers").join(script)))
    }
}
