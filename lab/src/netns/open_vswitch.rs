//! Open vSwitch in a node: a real switch that exports sFlow and IPFIX. It forwards in userspace, and needs no module.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::harness::process::{Launch, Running};
use crate::harness::sandbox::Sandbox;
use crate::harness::waiting::until;

pub struct OpenVswitch<'a> {
    sandbox: &'a Sandbox,
    folder: PathBuf,
    _daemons: [Running; 2],
}

/// One of its programs, with every file and socket in `folder`.
fn program<'a>(sandbox: &'a Sandbox, path: &str, folder: &Path) -> Result<Launch<'a>> {
    let launch = sandbox.launch(Sandbox::installed(&format!("unpacked/usr/{path}"))?);
    let places = ["OVS_RUNDIR", "OVS_LOGDIR", "OVS_DBDIR", "OVS_SYSCONFDIR"];
    Ok(places.into_iter().fold(launch, |launch, place| launch.env(place, folder)).arg("-vsyslog:off"))
}

impl<'a> OpenVswitch<'a> {
    /// It bridges `ports`. It passes frames on as it reads them, so their senders must have filled in the checksums.
    pub fn start(sandbox: &'a Sandbox, node: &str, ports: &[String]) -> Result<Self> {
        let folder = sandbox.folder.join(format!("{node}.ovs"));
        let database = folder.join("conf.db");
        let socket = folder.join("db.sock");
        let schema = Sandbox::installed("unpacked/usr/share/openvswitch/vswitch.ovsschema")?;
        fs::create_dir(&folder)?;
        program(sandbox, "bin/ovsdb-tool", &folder)?.arg("create").arg(&database).arg(schema).start()?.finish()?;

        let settings = program(sandbox, "sbin/ovsdb-server", &folder)?.on(node).arg(database);
        let settings = settings.arg(format!("--remote=punix:{}", socket.display())).start()?;
        until("Open vSwitch's database", || Ok(socket.exists().then_some(()))).with_context(|| settings.log())?;
        // Without --disable-system it would ask the kernel for its module.
        let forwarder = program(sandbox, "lib/openvswitch-switch/ovs-vswitchd", &folder)?.arg("--disable-system");
        let forwarder = forwarder.on(node).start()?;

        let switch = Self { sandbox, folder, _daemons: [settings, forwarder] };
        let ports: Vec<String> = ports.iter().map(|port| format!("-- add-port lan {port}")).collect();
        switch.configure(&format!("add-br lan -- set bridge lan datapath_type=netdev {}", ports.join(" ")))?;
        Ok(switch)
    }

    /// Returns once the switch has applied these commands of `ovs-vsctl`.
    fn configure(&self, commands: &str) -> Result<()> {
        program(self.sandbox, "bin/ovs-vsctl", &self.folder)?.args(commands).start()?.finish().map(drop)
    }

    /// Flow samples alone, of one frame in `rate` as it comes in. `agent` is the port whose address they carry.
    pub fn export_sflow(&self, agent: &str, collector: &str, rate: u32) -> Result<()> {
        let settings = format!("agent={agent} targets=\"{collector}\" sampling={rate} polling=0");
        self.configure(&format!("-- --id=@new create sflow {settings} -- set bridge lan sflow=@new"))
    }

    /// It samples frames both coming in and going out, multiplies its counts by `rate`, and states no rate.
    /// Its templates are sent at once, and then only every ten minutes.
    pub fn export_ipfix(&self, collector: &str, rate: u32) -> Result<()> {
        let settings = format!("targets=\"{collector}\" sampling={rate} cache_active_timeout=1 cache_max_flows=1000");
        self.configure(&format!("-- --id=@new create ipfix {settings} -- set bridge lan ipfix=@new"))
    }
}
