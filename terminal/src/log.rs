//! Where the log goes: to standard error, and from a program that runs for long, by way of a queue.

use std::io::{self, Write};
use std::sync::OnceLock;

use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder, WorkerGuard};

const LINES: usize = 4096;

static QUEUE: OnceLock<NonBlocking> = OnceLock::new();

pub fn writer() -> Box<dyn Write> {
    match QUEUE.get() {
        Some(queue) => Box::new(queue.clone()),
        None => Box::new(io::stderr()),
    }
}

/// From now on a log that nobody reads holds up nothing: past a queue's worth, its lines are dropped. This starts a
/// thread. What is in the queue is written when the result is dropped.
pub fn never_wait() -> WorkerGuard {
    let builder = NonBlockingBuilder::default().buffered_lines_limit(LINES).lossy(true).thread_name("log");
    let (queue, guard) = builder.finish(io::stderr());
    QUEUE.set(queue).ok();
    guard
}
