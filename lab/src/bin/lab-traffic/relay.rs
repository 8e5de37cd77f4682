//! Stands in for a hypervisor, with a network namespace for its guest.

use std::fs::File;
use std::io::{Read, Write};

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};
use nix::unistd::{Uid, setuid};

use crate::{Options, kernel};

/// A frame that meets a device that is down is lost, as on a cable.
fn pass(mut from: &File, mut to: &File) -> Result<()> {
    let mut frame = vec![0; 65_536];
    loop {
        let length = from.read(&mut frame)?;
        to.write_all(&frame[..length]).ok();
    }
}

/// Runs until it is stopped or its time is up.
pub fn run(options: &Options) -> Result<()> {
    let own = File::open("/proc/self/ns/net")?;
    let outer = kernel::open_tap("tap0")?;
    setns(File::open(options.file.as_ref().context("give --file")?)?, CloneFlags::CLONE_NEWNET)?;
    let inner = kernel::open_tap("eth0")?;
    setns(own, CloneFlags::CLONE_NEWNET)?;
    setuid(Uid::from_raw(options.hand_uid.context("give --hand-uid")?))?;
    eprintln!("ready");
    std::thread::scope(|scope| {
        scope.spawn(|| pass(&inner, &outer));
        pass(&outer, &inner)
    })
}
