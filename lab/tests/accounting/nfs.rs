//! Several users on one mount of the kernel's NFS server, which has no agent.

use anyhow::Result;
use lab::harness::sandbox::Sandbox;
use lab::netns::nfs::{Mounted, serve};
use lab::netns::rack;
use serde_json::{Value, json};

use crate::{Seen, Watch};

const MEGABYTES: u32 = 4;
const BYTES: u64 = 4 << 20;

/// Each user's program, what it does, and the megabytes that this reads and writes.
const USERS: [(u32, &str, &str, [u64; 2]); 6] = [
    (1001, "cat", "exec cat big1 > /dev/null", [4, 0]),
    (1002, "dd", "exec dd if=big2 of=/dev/null bs=256k count=8 iflag=direct", [2, 0]),
    (1003, "dd", "exec dd if=/dev/zero of=direct bs=256k count=12 oflag=direct", [0, 3]),
    // These two write to one file, which either may write back for the other.
    (1004, "head", "exec head -c 2M /dev/zero 1<> shared", [0, 2]),
    (1005, "dd", "exec dd if=/dev/zero of=shared bs=1M count=4 seek=2 conv=notrunc", [0, 4]),
    (1006, "mapper", "exec MAPPER mapped --file big3", [4, 4]),
];

#[track_caller]
fn assert_share(seen: &Seen, owner: Value, megabytes: [u64; 2], header: u64) {
    let [rx, rx_frames, tx, tx_frames] = seen.claimed(owner.clone());
    // Without the headers of TCP. Those of RPC, and the calls that ask for the data, are within the 1%.
    for (payload, truth) in
        [rx - rx_frames * header, tx - tx_frames * header].into_iter().zip(megabytes.map(|own| own << 20))
    {
        eprintln!("{owner}: {payload} against {truth}");
        assert!(
            payload.abs_diff(truth) * 100 <= if truth > 0 { truth } else { BYTES },
            "{owner}: {payload} against {truth}, in {:#}",
            seen.summary
        );
    }
}

fn share_a_mount(sandbox: &Sandbox, server: &str, options: &str, watch: Watch) -> Result<()> {
    let mount = Mounted::new(sandbox, server, options)?;
    mount.run(0, "rm -f direct; : > shared; chmod 666 shared big3")?.finish()?;
    if let Err(error) = watch.await_tracing() {
        return Err(error.context(watch.stop()?.summary["hooks"].to_string()));
    }
    let mapper = sandbox.program("mapper")?;
    let run = |users: &[(u32, &str, &str, [u64; 2])]| {
        let running: Vec<_> = users
            .iter()
            .map(|(uid, _, script, _)| mount.run(*uid, &script.replace("MAPPER", &mapper.to_string_lossy())))
            .collect();
        running.into_iter().try_for_each(|own| own?.finish().map(drop))
    };
    run(&USERS[..3])?;
    // The client has to connect again.
    sandbox.sh("peer", "ss -K sport = :2049 > /dev/null")?;
    run(&USERS[3..])?;
    mount.run(1007, "exec cat big1 > /dev/null")?.finish()?;
    let seen = watch.stop()?;
    seen.assert_exact();
    let header = if server.contains(':') { 86 } else { 66 };
    for (uid, program, _, megabytes) in USERS {
        let owner = json!({"uid": uid, "program": program, "job": uid.to_string(), "through": "NFS", "dataset": mount.export, "port": 2049});
        assert_share(&seen, owner, megabytes, header);
    }
    assert_share(&seen, json!({"uid": 1007}), [0, 0], header);
    Ok(())
}

#[test]
#[ignore = "needs the kernel's NFS client and server"]
fn each_user_of_a_mount_has_their_share_by_either_version_and_the_total_stays() -> Result<()> {
    let sandbox = rack::build()?;
    // No module of NFS has been loaded yet.
    let first = Watch::start(&sandbox, "--by port")?;
    let server = serve(&sandbox, MEGABYTES)?;
    share_a_mount(&sandbox, "198.19.0.1", "vers=3,nolock,mountport=20048,mountproto=tcp,nconnect=2", first)?;
    share_a_mount(&sandbox, "[2001:db8:2::1]", "vers=4.2,nconnect=3", Watch::start(&sandbox, "--by port")?)?;

    let watch = Watch::start(&sandbox, "--without nfs")?;
    let mount = Mounted::new(&sandbox, "198.19.0.1", "vers=4.1")?;
    mount.run(1001, "cat big > /dev/null")?.finish()?;
    let seen = watch.stop()?;
    seen.assert_exact();
    assert_share(&seen, json!({"kind": "kernel", "program": "NFS"}), [4, 0], 66);
    assert!(seen.hook("nfs", "off").contains("no user"));

    let diagnose =
        lab::harness::product::agent(&sandbox, "host", "diagnose --json --interface eth0 --for 10m")?.ready()?;
    mount.run(1001, "dd if=big1 of=/dev/null bs=4k count=50 iflag=direct")?.finish()?;
    let time = serde_json::from_str::<Value>(&diagnose.stop()?)?["mounts"][0].clone();
    assert!(
        time["export"] == mount.export
            && time["operations"].as_u64() >= Some(50)
            && time["read_ms"].is_f64()
            && time["rtt_ms"].is_f64(),
        "{time}"
    );
    drop(mount);
    server.finish().map(drop)
}

impl Watch<'_> {
    fn await_tracing(&self) -> Result<()> {
        let is_attached =
            || lab::harness::usage::programs(self.top.pid()).values().filter(|own| own.at_tracepoint).count() == 6;
        lab::harness::waiting::until("NFS to be traced", || Ok(is_attached().then_some(())))?;
        lab::harness::waiting::pause(std::time::Duration::from_secs(2))
    }
}
