//! Debian's kernel under QEMU, on a tap. `make test-guest` fetches both and runs this.

use anyhow::{Context, Result};
use lab::harness::sandbox::Sandbox;
use serde_json::json;

use crate::Watch;
use crate::guests::{assert_all_is, bridged_host, count_both_ways};

const MEGABYTES: u32 = 8;

fn run_guest(sandbox: &Sandbox) -> Result<()> {
    let kernels = Sandbox::installed("kernels")?;
    let boot = std::fs::read_dir(kernels.join("6.1/boot"))?.flatten().map(|entry| entry.path());
    let kernel = boot.into_iter().find(|path| path.to_string_lossy().contains("vmlinuz")).context("no kernel")?;
    let (tools, kernels) = (kernels.join("tools/usr").display().to_string(), kernels.display());
    let far =
        ["tcp --listen 198.19.0.1:9000".into(), format!("tcp --listen 198.19.0.1:9001 --send {}", MEGABYTES << 20)];
    let far = far.map(|arguments: String| sandbox.traffic("peer", 0, "far", &arguments)?.ready());
    let qemu = format!(
        "exec {tools}/bin/qemu-system-x86_64 -name guest=build7,debug-threads=on -runas 1001:1001 \
         -L {tools}/share/qemu -L {tools}/share/seabios -accel tcg -m 256 -nodefaults -display none -serial stdio -no-reboot \
         -netdev tap,id=n,ifname=vnet0,script=no,downscript=no -device virtio-net-pci,netdev=n,romfile=,mac=02:00:00:00:01:09 \
         -kernel {} -initrd {kernels}/6.1/tenant.cpio -append 'console=ttyS0 quiet panic=-1 mitigations=off ipv6.disable=1 \
         address=198.18.1.9/24 gateway=198.18.1.1 peer=198.19.0.1 megabytes={MEGABYTES}'",
        kernel.display()
    );
    let launch = sandbox.launch("sh").on("host").env("LD_LIBRARY_PATH", format!("{tools}/lib/x86_64-linux-gnu"));
    let launch = launch.env("QEMU_MODULE_DIR", format!("{tools}/lib/x86_64-linux-gnu/qemu"));
    eprintln!("{}", launch.arg("-ec").arg(qemu).start()?.finish()?);
    far.into_iter().try_for_each(|far| far?.finish().map(drop))
}

#[test]
#[ignore = "needs QEMU and a kernel for it"]
fn a_guest_on_a_tap_has_its_user_and_its_name() -> Result<()> {
    let sandbox = bridged_host()?;
    sandbox.sh("host", "ip tuntap add vnet0 mode tap; ip link set vnet0 master br0 up")?;
    count_both_ways(&sandbox)?;
    let watch = Watch::start(&sandbox, "")?;
    run_guest(&sandbox)?;
    let owner = json!({"uid": 1001, "program": "qemu-system-x86_64", "guest": "build7", "guest_address": "198.18.1.9"});
    assert_all_is(owner, &watch.stop()?, &sandbox);
    Ok(())
}
