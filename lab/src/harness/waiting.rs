//! Waits that end on a time-out, or when the user interrupts.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// Long enough for a loaded machine under emulation. Only a failure takes this long.
const PATIENCE: Duration = Duration::from_secs(90);

/// Makes SIGINT, SIGTERM and SIGHUP fail every wait, so that the lab unwinds and cleans up.
pub fn catch_interrupts() -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let mut caught = runtime.block_on(async { signal(kind) })?;
        runtime.spawn(async move { INTERRUPTED.store(caught.recv().await.is_some(), Ordering::Relaxed) });
    }
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    Ok(())
}

pub fn interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

pub fn pause(length: Duration) -> Result<()> {
    let started = Instant::now();
    while !interrupted() {
        match length.checked_sub(started.elapsed()) {
            Some(left) => std::thread::sleep(left.min(Duration::from_millis(50))),
            None => return Ok(()),
        }
    }
    bail!("interrupted")
}

/// Tries until `attempt` has an answer.
pub fn until<T>(what: &str, attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    until_within(PATIENCE, what, attempt)
}

/// The same for what takes minutes even when all is well.
pub fn until_within<T>(patience: Duration, what: &str, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let started = Instant::now();
    loop {
        if let Some(answer) = attempt()? {
            return Ok(answer);
        } else if started.elapsed() > patience {
            bail!("gave up waiting for {what}");
        }
        pause((started.elapsed() / 8).clamp(Duration::from_millis(2), patience / 450))?;
    }
}

pub fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

pub fn now() -> ledger::model::time::Time {
    ledger::model::time::Time::default() + since_epoch()
}
