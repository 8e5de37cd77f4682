//! The kernel's NFS server on the rack's peer, and mounts of it on its host. Only for the kernels under qemu.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::rack;
use crate::harness::process::Running;
use crate::harness::sandbox::Sandbox;
use crate::harness::usage;

/// It serves `/mnt`, which has a file of `megabytes` named `big`, until its input ends. Version 4 knows it as `/`.
pub fn serve(sandbox: &Sandbox, megabytes: u32) -> Result<Running> {
    // The lease is long, so that no renewal falls between a test's readings of the agent and of the port.
    let script = format!(
        "mount -t tmpfs none /var/lib/nfs; mkdir /var/lib/nfs/v4recovery; touch /var/lib/nfs/etab
         mount -t tmpfs none /mnt; mount -t tmpfs none /run; mkdir /run/rpcbind
         echo _rpc:x:990:990::/:/bin/false > /run/passwd; mount --bind /run/passwd /etc/passwd; rpcbind
         head -c {megabytes}M /dev/zero > /mnt/big; for copy in 1 2 3; do cp /mnt/big /mnt/big$copy; done
         modprobe nfsd; mount -t nfsd none /proc/fs/nfsd
         for client in 198.18.1.2 [2001:db8:1::2]; do exportfs -i -o rw,fsid=0,insecure,no_root_squash $client:/mnt; done
         rpc.mountd -p 20048 2> /dev/null; rpc.nfsd -G 10 -L 900 4; trap 'rpc.nfsd 0' EXIT; echo ready >&2; cat"
    );
    sandbox.launch("unshare").on("peer").args("--mount sh -ec").arg(script).ready()
}

/// Where the agent can see it. It is unmounted when it is dropped.
pub struct Mounted<'a> {
    sandbox: &'a Sandbox,
    pub folder: PathBuf,
    pub export: String,
}

impl<'a> Mounted<'a> {
    pub fn new(sandbox: &'a Sandbox, server: &str, options: &str) -> Result<Self> {
        let folder = sandbox.folder.join("mount");
        std::fs::create_dir_all(&folder)?;
        let export = format!("{server}:/{}", if options.contains("vers=3") { "mnt" } else { "" });
        let mount = sandbox.launch("mount").on("host").args(&format!("-t nfs -o soft,port=2049,{options} {export}"));
        mount.arg(&folder).start()?.finish().map(|_| Self { sandbox, folder, export })
    }

    /// Starts `script` in the mount as a user, in a Slurm job with the same number.
    pub fn run(&self, uid: u32, script: &str) -> Result<Running> {
        let shell = self
            .sandbox
            .launch("sh")
            .on("host")
            .user(uid)
            .cgroup(&format!("host/system.slice/slurmstepd.scope/job_{uid}/step_0"));
        shell.arg("-ec").arg(format!("cd {}; {script}", self.folder.display())).start()
    }
}

impl Drop for Mounted<'_> {
    fn drop(&mut self) {
        self.sandbox.launch("umount").arg(&self.folder).start().and_then(Running::finish).ok();
    }
}

pub fn bench() -> Result<()> {
    const CALLS: u32 = 4096;
    let (sandbox, _timing) = (rack::build()?, host_ebpf::Accountant::time_programs());
    let server = serve(&sandbox, 16)?;
    let mount = Mounted::new(&sandbox, "198.19.0.1", "vers=4.2")?;
    println!("\n{CALLS} direct NFS reads of 4 kB, the best of three");
    for options in ["--without nfs", ""] {
        let top =
            crate::harness::product::agent(&sandbox, "host", "top --json --interface eth0")?.args(options).ready()?;
        let read = |_| {
            let started = Instant::now();
            mount.run(1001, "dd if=big of=/dev/null bs=4k iflag=direct")?.finish().map(|_| started.elapsed())
        };
        let best = (0..3).map(read).collect::<Result<Vec<Duration>>>()?.into_iter().min().unwrap_or_default();
        let nanos = |tracing: bool| {
            usage::programs(top.pid())
                .values()
                .filter(|own| own.at_tracepoint == tracing)
                .map(|own| own.nanos)
                .sum::<u64>()
                / u64::from(3 * CALLS)
        };
        let title = if options.is_empty() { "traced" } else { "untraced" };
        println!(
            "  {title}: {} us a call, of which BPF takes {} ns to count its packets and {} ns to trace it",
            (best / CALLS).as_micros(),
            nanos(false),
            nanos(true)
        );
    }
    drop(mount);
    server.finish().map(drop)
}
