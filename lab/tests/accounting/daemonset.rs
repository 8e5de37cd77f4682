//! The agent as `packaging/daemonset.yaml` runs it. No container runtime takes part: `unshare` makes the view that one
//! gives, from the manifest's mounts, capabilities and arguments.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use lab::harness::process::Running;
use lab::harness::sandbox::{Sandbox, binary};
use ledger::model::host_health::{Set, Source};
use serde_json::{Value, json};

const MANIFEST: &str = include_str!("../../../packaging/daemonset.yaml");
const POD: &str = "0b5d3c1e-7a42-4f6b-9c8d-1e2f3a4b5c6d";
/// What the kubelet has a runtime hide in every container that is not privileged.
const MASKED: &str = "proc/interrupts proc/kcore proc/keys proc/timer_list proc/acpi proc/scsi sys/firmware";

/// A node in `$node`, whose devices cannot be opened, as a container's device cgroup would have it.
const NODE: &str = r#"
mount -t tmpfs -o nodev none $node && cd $node
mkdir -p proc sys dev etc usr/lib run/cloud-init var/log/pods/research_train-7f9c_$pod
mount -t proc none proc && mount -t sysfs none sys && mount --rbind /sys/fs/cgroup sys/fs/cgroup
mount -t securityfs none sys/kernel/security || true
mknod dev/kmsg c 1 11
echo 'PRETTY_NAME="The node image"' > usr/lib/os-release && ln -s /usr/lib/os-release etc/os-release
echo 'of-the-node:x:1001:1001::/:' > etc/passwd
echo '{"v1": {"availability_zone": "zone-of-the-node"}}' > run/cloud-init/instance-data.json
"#;

/// An image in `$image`, with the mounts that every container has.
const IMAGE: &str = r#"
mount -t tmpfs none $image && cd $image
mkdir -p proc sys dev etc usr old && mount --bind /usr usr
for top in bin sbin lib lib64; do ln -s usr/$top $top; done
touch reconcile-agent && mount --bind "$program" reconcile-agent
echo 'PRETTY_NAME="The container image"' > etc/os-release
echo 'of-the-image:x:1001:1001::/:' > etc/passwd
mount -t proc none proc && mount -t sysfs -o ro none sys
for device in null zero full random urandom; do touch dev/$device && mount --bind /dev/$device dev/$device; done
for path in $masked; do
    if [ -d $path ]; then mount -t tmpfs -o ro none $path; elif [ -e $path ]; then mount --bind /dev/null $path; fi
done
"#;

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text"))
}

/// The commands that mount a pod's volumes in its container.
fn volumes(pod: &Value, container: &Value) -> Result<String> {
    let mut script = String::new();
    for mount in list(&container["volumeMounts"]) {
        let volume = list(&pod["volumes"]).iter().find(|one| one["name"] == mount["name"]).context("no such volume")?;
        let at = format!("$image{}", text(&mount["mountPath"]));
        script += &format!("mkdir -p {at}\n");
        if let Some(path) = volume["hostPath"]["path"].as_str() {
            if volume["hostPath"]["type"] == "DirectoryOrCreate" {
                script += &format!("mkdir -p $node{path}\n");
            }
            script += &format!("mount --rbind $node{path} {at}\n");
            if mount["readOnly"] == true {
                script += &format!("mount -o remount,bind,ro {at}\n");
            }
        }
    }
    Ok(script)
}

/// With `preview` in place of `run`, so that it prints its first report.
fn start(sandbox: &Sandbox, interface: &str) -> Result<Running> {
    let manifest: Value = serde_saphyr::from_str(MANIFEST)?;
    let pod = &manifest["spec"]["template"]["spec"];
    let container = &pod["containers"][0];
    let security = &container["securityContext"];
    assert_eq!([&pod["hostNetwork"], &pod["hostPID"], &security["readOnlyRootFilesystem"]], [true; 3]);
    assert_eq!([&security["privileged"], &security["capabilities"]["drop"]], [&Value::Null, &json!(["ALL"])]);
    let granted: String =
        list(&security["capabilities"]["add"]).iter().map(|one| format!(",+{}", text(one).to_lowercase())).collect();
    let script = format!(
        "{NODE}{IMAGE}{}cd $image && pivot_root . old && umount -l old && mount -o remount,bind,ro /
         exec setpriv --inh-caps -all --bounding-set -all{granted} /reconcile-agent \"$@\"",
        volumes(pod, container)?
    );
    let mut launch = sandbox.launch("unshare").on("host").cgroup("host/kubepods/besteffort/agent");
    for name in ["node", "image"] {
        fs::create_dir(sandbox.folder.join(name))?;
        launch = launch.env(name, sandbox.folder.join(name));
    }
    launch = launch.env("program", binary("reconcile-agent")?).env("pod", POD).env("masked", MASKED);
    launch = launch.args("--mount --cgroup --ipc sh -ec").arg(script.replace(" && ", "; ")).args("sh preview");
    let (command, arguments) = list(&container["args"]).split_first().context("it has no arguments")?;
    assert_eq!(command, "run");
    for argument in arguments {
        launch = launch.arg(text(argument).replace("$(NODE)", "node-7"));
    }
    launch.args("--json --for 300d --interface").arg(interface).arg("--cgroup").arg(sandbox.cgroup.join("host")).start()
}

#[test]
fn in_the_daemonsets_view_it_reports_the_nodes_image_users_pods_log_and_stacks_without_keeping_sys_admin() -> Result<()>
{
    let sandbox = Sandbox::new()?;
    // The kernel's log is the machine's, so the line below must be of an interface that no other agent has.
    let interface = format!("nic{}", std::process::id());
    ["host", "peer"].into_iter().try_for_each(|node| sandbox.add_node(node))?;
    sandbox.cable(("host", &interface), ("peer", "eth0"))?;
    sandbox.sh("host", &format!("ip address add 198.18.0.1/24 dev {interface}"))?;
    sandbox.sh("peer", "ip address add 198.18.0.2/24 dev eth0")?;
    let _sink = sandbox.traffic("peer", 0, "sink", "udp --listen 198.18.0.2:9000 --for 600")?.ready()?;
    // Older than the agent, which must therefore read its cgroup in /proc.
    let send = "udp --connect 198.18.0.2:9000 --send 90000000 --megabits 0.2 --for 600";
    let cgroup = format!("host/kubepods/besteffort/pod{POD}/{}", "a".repeat(64));
    let _trainer = sandbox.traffic("host", 1001, "trainer", send)?.cgroup(&cgroup).ready()?;

    let mut agent = start(&sandbox, &interface)?;
    agent.await_line("counting on")?;
    let process = Path::new("/proc").join(agent.pid().to_string());
    assert!(!process.join("root/dev/kmsg").exists() && fs::File::open(process.join("root/host/dev/kmsg")).is_err());
    lab::harness::capabilities::check_given_up(agent.pid())?;
    let sent = || Ok::<_, anyhow::Error>(sandbox.counters("host", &interface)?[2]);
    let before = sent()?;
    lab::harness::waiting::until("the pod to send", || Ok((sent()? > before + 3000).then_some(())))?;
    // A reset closes the window.
    let line = format!("<6>reconcile-lab 0000:00:05.0 {interface}: Trigger reset is on\n");
    fs::File::options().write(true).open("/dev/kmsg")?.write_all(line.as_bytes())?;
    let upload: Value = agent.json()?;

    let report = &upload["reports"][0];
    for (key, value) in [("image", "The node image"), ("zone", "zone-of-the-node")] {
        assert!(list(&report["facts"]).contains(&json!({"key": key, "value": value})), "{}", report["facts"]);
    }
    let trainer = list(&report["owners"]).iter().find(|one| one["program"] == "trainer").context("no trainer")?;
    assert_eq!([&trainer["user"], &trainer["pod"]], ["of-the-node", "research/train-7f9c"]);
    let ours: Vec<&Value> =
        list(&report["vitals"]["log"]).iter().filter(|one| one["interface"] == *interface).collect();
    assert!(matches!(ours[..], [only] if only["text"] == "Trigger reset is on"), "{ours:?}");
    let seen = Set(report["vitals"]["seen"].as_u64().context("nothing was seen")?);
    for source in [Source::Stacks, Source::KernelLog, Source::PollWait, Source::DropReasons, Source::Peaks] {
        assert!(seen.has(source), "{source:?}: {:#}", upload["status"]);
    }
    Ok(())
}
