//! The programs as they are installed, away from the checkout.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use lab::harness::capabilities::check_given_up;
use lab::harness::sandbox::{Sandbox, binary};
use lab::harness::waiting::until;
use serde_json::Value;

use crate::{claimed, pair, send_1_242_000_bytes};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn run(command: &mut Command) -> Result<()> {
    let ended = command.output()?;
    ensure!(ended.status.success(), "{command:?}: {}", String::from_utf8_lossy(&ended.stderr));
    Ok(())
}

/// A first configuration, a server and an agent on their default addresses, and an answer. The checkout is hidden from them.
fn the_main_job(sandbox: &Sandbox, programs: &Path, etc: &Path) -> Result<()> {
    pair(sandbox)?;
    fs::create_dir(sandbox.folder.join("nothing"))?;
    let launch =
        |name: &str| sandbox.launch(programs.join(name)).on("a").seeing(sandbox.folder.join("nothing"), CHECKOUT);
    launch("reconcile").args("init --dir").arg(etc).start()?.finish()?;
    let serve = launch("reconcile").args("serve --config").arg(etc.join("reconcile.toml"));
    let mut server = serve.arg("--data-dir").arg(sandbox.folder.join("data")).start()?;
    server.await_line("listening on")?;
    let agent = launch("reconcile-agent").args("run --server http://127.0.0.1:8471 --name a --interface eth0 --cgroup");
    let mut agent = agent.arg(sandbox.cgroup.join("a")).arg("--state-dir").arg(sandbox.folder.join("state")).start()?;
    agent.await_line("counting on")?;
    send_1_242_000_bytes(sandbox, 1001)?;
    until("the bytes to be explained", || {
        let answer: Option<Value> = launch("reconcile").args("explain a:eth0 --json").start()?.json().ok();
        Ok(answer
            .filter(|answer| claimed(&answer["directions"][0], serde_json::json!({"uid": 1001})) == 1_242_000)
            .map(drop))
    })
}

#[test]
fn the_unpacked_packages_do_the_main_job() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (root, built) = (sandbox.folder.join("root"), binary("reconcile")?);
    run(Command::new(format!("{CHECKOUT}/scripts/package"))
        .arg(built.parent().unwrap())
        .arg(sandbox.folder.join("debs"))
        .env("COMPRESS", "none"))?;
    for package in fs::read_dir(sandbox.folder.join("debs"))? {
        run(Command::new("dpkg-deb").arg("--extract").arg(package?.path()).arg(&root))?;
    }
    for name in ["reconcile", "reconcile-agent"] {
        let unit = fs::read_to_string(root.join(format!("lib/systemd/system/{name}.service")))?;
        assert!(unit.contains(&format!("ExecStart=/usr/bin/{name} ")));
        let copyright = fs::read_to_string(root.join(format!("usr/share/doc/{name}/copyright")))?;
        for words in ["Permission is hereby granted, free of charge", "END OF TERMS AND CONDITIONS"] {
            assert!(copyright.contains(words), "{name} lacks a licence's text");
        }
        for path in [
            "man/man1/NAME.1.gz",
            "bash-completion/completions/NAME",
            "zsh/vendor-completions/_NAME",
            "doc/NAME/copyright",
        ] {
            assert!(fs::metadata(root.join("usr/share").join(path.replace("NAME", name)))?.len() > 100, "{path}");
        }
    }
    the_main_job(&sandbox, &root.join("usr/bin"), &root.join("etc/reconcile"))
}

#[test]
fn with_the_units_capabilities_the_agent_gives_up_sys_admin_and_with_fewer_asks_only_for_what_it_lacks() -> Result<()> {
    let sandbox = Sandbox::new()?;
    pair(&sandbox)?;
    let program = sandbox.folder.join("reconcile-agent");
    sandbox.launch("install").arg(binary("reconcile-agent")?).arg(&program).start()?.finish()?;
    let start = |granted: &str, command: &str| {
        let granted = granted.to_lowercase().replace("cap_", "+").replace(' ', ",");
        let sets = format!("--inh-caps {granted} --ambient-caps {granted} --bounding-set -all,{granted}");
        let launch = sandbox.launch("setpriv").on("a").args("--reuid 990 --regid 990 --clear-groups").args(&sets);
        launch.arg(&program).args(command).args("--interface eth0 --cgroup").arg(sandbox.cgroup.join("a")).start()
    };
    let unit = include_str!("../../../packaging/reconcile-agent.service");
    let units = unit.lines().find_map(|line| line.strip_prefix("AmbientCapabilities=")).unwrap();
    for (more, is_kept) in [("", false), ("--keep-sys-admin", true)] {
        let mut agent = start(units, &format!("preview --for 300d {more}"))?;
        agent.await_line("counting on")?;
        assert_eq!(check_given_up(agent.pid()).is_err(), is_kept);
        assert!(!agent.log().contains("WARN"), "{}", agent.log());
    }

    let refused = start("CAP_PERFMON CAP_NET_ADMIN", "top --for 1s")?.end()?;
    assert!(refused.err.contains("CAP_BPF") && refused.err.matches("CAP_").count() == 1, "{refused:?}");
    let answer: Value = start("CAP_SYSLOG", "diagnose --json --for 1s")?.json()?;
    let paranoid: i32 = fs::read_to_string("/proc/sys/kernel/perf_event_paranoid")?.trim().parse()?;
    let lacking = if paranoid > 2 { "CAP_SYS_ADMIN" } else { "CAP_PERFMON" };
    let blind = answer["blind"].to_string();
    assert!(!blind.contains("CAP_SYSLOG") && (paranoid < 1 || blind.contains(lacking)), "{blind}");
    Ok(())
}

#[test]
#[ignore = "it builds both programs again; `make test-install` runs it"]
fn what_cargo_installs_from_git_does_the_main_job() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (root, url) =
        (sandbox.folder.join("root"), format!("file://{}", Path::new(CHECKOUT).canonicalize()?.display()));
    let mut install = Command::new(env!("CARGO"));
    install
        .args(["install", "--locked", "--debug", "--git", &url, "reconcile", "reconcile-agent", "--root"])
        .arg(&root);
    run(install.arg("--target-dir").arg(sandbox.folder.join("target")).current_dir(&sandbox.folder))?;
    the_main_job(&sandbox, &root.join("bin"), &sandbox.folder.join("etc"))
}
