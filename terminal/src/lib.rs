//! What both commands do at a terminal: read units, lay out text, print, and stop on a signal.

pub mod diagnosis;
pub mod layout;
pub mod log;
pub mod manual;
pub mod units;

use std::io::{self, ErrorKind, Write};

use ledger::model::time::Time;
use tokio::signal::unix::{SignalKind, signal};

/// A mistake in what the user asked for, as opposed to a failure: exit status 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadInput(pub String);

pub fn now() -> Time {
    jiff::Timestamp::now().into()
}

/// Catches SIGINT and SIGTERM from now on; the future ends at the first.
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// A reader that has seen enough, such as `head`, is no failure.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut out = io::stdout().lock();
    let written = out.write_all(text.as_bytes()).and_then(|()| out.flush());
    written.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error.into()) })
}

/// Writes a line to standard error. Where `eprintln!` would panic, as on a full disk or a closed pipe, the line is dropped.
#[macro_export]
macro_rules! remark {
    ($($argument:tt)*) => {{
        use ::std::io::Write as _;
        writeln!(::std::io::stderr(), $($argument)*).ok();
    }};
}

pub fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}
