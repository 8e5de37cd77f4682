//! FRR's zebra and ospfd in a node: a real router that chooses the kernel's routes.

use std::fmt::Write as _;
use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::harness::process::{Launch, Running};
use crate::harness::sandbox::Sandbox;
use crate::harness::waiting::until;

pub struct Router {
    folder: PathBuf,
    _daemons: [Running; 2],
}

/// One of FRR's daemons, which sees none of this machine's own FRR.
fn program<'a>(sandbox: &'a Sandbox, daemon: &str, folder: &std::path::Path) -> Result<Launch<'a>> {
    let unpacked = Sandbox::installed("unpacked/usr/lib/frr")?.join("../..");
    let mut libraries = fs::read_dir(unpacked.join("lib"))?.flatten().map(|entry| entry.path().join("frr"));
    let libraries = libraries.find(|path| path.is_dir()).context("FRR's libraries are missing from target/unpacked")?;
    let launch = sandbox.launch(unpacked.join("lib/frr").join(daemon)).env("LD_LIBRARY_PATH", libraries);
    let launch = launch.seeing(folder.join("group"), "/etc/group").seeing(folder.into(), "/var/tmp");
    Ok(launch.seeing(folder.into(), "/run").arg("--vty_socket").arg(folder))
}

impl Router {
    /// It speaks OSPF on `ports`, and tells of the subnet on any interface `lan`.
    pub fn start(sandbox: &Sandbox, node: &str, number: usize, ports: &[String]) -> Result<Self> {
        let folder = sandbox.folder.join(format!("{node}.frr"));
        fs::create_dir_all(folder.join("frr"))?;
        fs::write(folder.join("group"), "root:x:0:\nfrrvty:x:0:root\nfrr:x:0:root\n")?;
        // A link that fails loses its carrier. Hellos that a full link drops or a busy machine delays must end nothing.
        let mut ospf = String::new();
        for port in ports {
            writeln!(ospf, "interface {port}\n ip ospf area 0\n ip ospf network point-to-point\n ip ospf cost 10")?;
            writeln!(ospf, " ip ospf hello-interval 1\n ip ospf dead-interval 60\n ip ospf retransmit-interval 3")?;
        }
        writeln!(
            ospf,
            "interface lan\n ip ospf area 0\n ip ospf passive\nrouter ospf\n ospf router-id 198.19.255.{number}"
        )?;
        writeln!(ospf, " timers throttle spf 10 50 200\n timers throttle lsa all 100\n timers lsa min-arrival 0")?;
        let start = |daemon: &str, configuration: &str| {
            let file = |ending: &str| folder.join(format!("{daemon}.{ending}"));
            fs::write(file("conf"), configuration)?;
            let launch = program(sandbox, daemon, &folder)?.on(node).args("-u root -g root -P 0");
            let running = launch
                .arg("-f")
                .arg(file("conf"))
                .arg("-i")
                .arg(file("pid"))
                .arg("-z")
                .arg(folder.join("zserv"))
                .start()?;
            until(&format!("{daemon} on {node}"), || Ok(file("vty").exists().then_some(())))
                .with_context(|| running.log())?;
            anyhow::Ok(running)
        };
        Ok(Self { _daemons: [start("zebra", "")?, start("ospfd", &ospf)?], folder })
    }

    /// That of what it sends out of `port`. The usual one is 10.
    pub fn set_cost(&self, port: &str, cost: u16) -> Result<()> {
        // As vtysh speaks to a daemon: a command ends in a zero, and its answer in three and a status.
        let mut socket = UnixStream::connect(self.folder.join("ospfd.vty"))?;
        for command in ["enable", "configure", &format!("interface {port}"), &format!("ip ospf cost {cost}")] {
            socket.write_all(format!("{command}\0").as_bytes())?;
            let mut answer = Vec::new();
            while !matches!(answer[..], [.., 0, 0, 0, _]) {
                socket.read_exact(std::slice::from_mut(answer.push_mut(0)))?;
            }
            ensure!(answer.ends_with(&[0]), "{command}: {}", String::from_utf8_lossy(&answer));
        }
        Ok(())
    }
}
