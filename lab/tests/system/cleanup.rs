//! The lab leaves nothing behind, however it ends.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use lab::harness::process::Running;
use lab::harness::sandbox::{PREFIX, Sandbox, binary};
use lab::harness::waiting::until;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

/// A demo that is running in full, and a function that lists what exists of it.
fn start_demo(sandbox: &Sandbox) -> Result<(Running, impl Fn() -> Vec<PathBuf>)> {
    let mut demo = sandbox.launch(binary("lab")?).arg("demo").cgroup("demo").start()?;
    demo.await_line("a mirror copies")?;
    let (id, places) =
        (format!("{PREFIX}{}-", demo.pid()), [std::env::temp_dir(), "/run/netns".into(), sandbox.cgroup.join("demo")]);
    let remains = move || {
        let entries = places.iter().flat_map(|place| fs::read_dir(place).unwrap().flatten());
        entries
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(&id))
            .map(|entry| entry.path())
            .collect::<Vec<_>>()
    };
    assert_eq!(remains().len(), 26, "a folder, 24 namespaces and a cgroup, which cannot go while a process is in it");
    Ok((demo, remains))
}

#[test]
fn after_ctrl_c_nothing_is_left() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (mut demo, remains) = start_demo(&sandbox)?;
    demo.signal(Signal::SIGINT)?;
    assert_eq!(demo.end()?.status.code(), Some(130));
    assert_eq!(remains(), [] as [&Path; 0]);
    Ok(())
}

#[test]
fn after_a_crash_the_janitor_cleans_up_and_if_that_died_too_the_next_lab_does() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (demo, remains) = start_demo(&sandbox)?;
    drop(demo);
    until("the janitor to clean up", || Ok(remains().is_empty().then_some(())))?;

    let (mut demo, remains) = start_demo(&sandbox)?;
    let members = fs::read_to_string(sandbox.cgroup.join("demo/cgroup.procs"))?;
    let janitor = members
        .lines()
        .find(|pid| fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.contains("janitor")));
    kill(Pid::from_raw(janitor.unwrap().parse()?), Signal::SIGKILL)?;
    demo.signal(Signal::SIGKILL)?;
    demo.end()?;
    drop(Sandbox::new()?);
    // Another test's lab may have got there first, and still be at it.
    until("the next lab to clean up", || Ok(remains().is_empty().then_some(())))
}

#[test]
fn the_demo_names_the_user_who_filled_the_link_and_ends_by_itself() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (demo, remains) = start_demo(&sandbox)?;
    let shown = demo.finish()?;
    assert!(
        [
            "NY -> CHI",
            "FULL",
            "GAP",
            "u1001's rsync (job 884213)",
            "mirror.service",
            "DOWN",
            "REROUTED by oslo-ny then oslo-chi"
        ]
        .iter()
        .all(|words| shown.contains(words)),
        "{shown}"
    );
    assert_eq!(remains(), [] as [&Path; 0]);
    Ok(())
}
