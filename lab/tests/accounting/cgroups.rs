//! Faults that need cgroup v2 with its controllers, and a kernel that keeps dying memory cgroups.

use std::fs;

use anyhow::Result;
use lab::harness::product::agent;
use lab::netns::{faults, rack};
use serde_json::{Value, json};

#[test]
#[ignore = "needs a kernel that keeps dying memory cgroups"]
fn a_crash_loop_leaks_real_cgroups_and_their_parent_is_named() -> Result<()> {
    let sandbox = rack::build()?;
    let host = sandbox.cgroup.join("host");
    fs::create_dir_all(host.join("system.slice"))?;
    fs::create_dir_all(host.join("kubepods"))?;
    for folder in [&sandbox.cgroup, &host, &host.join("system.slice"), &host.join("kubepods")] {
        fs::write(folder.join("cgroup.subtree_control"), "+memory")?;
    }
    let watching =
        agent(&sandbox, "host", "diagnose --json --counters-only --for 10m")?.cgroup("host/agent").ready()?;
    // Each life leaves a page behind, which keeps its cgroup. The pods come and go too, but less, and leave nothing.
    let crash_loop = format!(
        "cd {}; for n in $(seq 200); do
             mkdir system.slice/crasher.service
             (echo 0 > system.slice/crasher.service/cgroup.procs; echo left > {}/file$n)
             rmdir system.slice/crasher.service
         done
         for n in $(seq 20); do mkdir kubepods/pod$n; rmdir kubepods/pod$n; done",
        host.display(),
        sandbox.folder.display()
    );
    sandbox.launch("sh").arg("-ec").arg(crash_loop).start()?.finish()?;
    let answer: Value = serde_json::from_str(&watching.stop()?)?;
    let (warning, slice) = (&answer["warnings"][0], host.join("system.slice"));
    let named: Vec<&str> =
        warning["evidence"].as_array().into_iter().flatten().filter_map(|step| step["cgroup"].as_str()).collect();
    let parent = slice.to_str().unwrap().trim_start_matches("/sys/fs/cgroup");
    assert_eq!((&answer["causes"], &warning["cause"]), (&json!([]), &json!("zombie_cgroups")), "{answer:#}");
    assert_eq!(named, [&format!("{parent}/crasher.service"), parent], "{answer:#}");
    assert!(warning["evidence"][1]["value"].as_u64().unwrap() >= 200, "{answer:#}");
    eprintln!("{}", warning["summary"]);
    Ok(())
}

#[test]
#[ignore = "needs the cpu controller on cgroup v2"]
fn a_reader_that_cgroup_v2_throttles_is_named() -> Result<()> {
    let sandbox = rack::build()?;
    let watching = agent(&sandbox, "host", "diagnose --json --counters-only --for 10m")?.ready()?;
    let limited = faults::reader(&sandbox, "worker", "--work 2000")?;
    assert!(sandbox.limit_cpu(limited.pid(), 2)?);
    faults::stream(&sandbox, 2)?.finish()?;
    let answer: Value = serde_json::from_str(&watching.stop()?)?;
    assert_eq!(
        (&answer["causes"][0]["cause"], &answer["causes"][1]),
        (&json!("cpu_throttling"), &Value::Null),
        "{answer:#}"
    );
    assert_eq!(answer["causes"][0]["owner"]["program"], "worker");
    Ok(())
}
