//! The few calls that no safe library wraps.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use aya::programs::{BtfTracePoint, ProgramError};
use bytemuck::Pod;

const BPF_MAP_LOOKUP_AND_DELETE_BATCH: libc::c_long = 25;
const BATCH: u32 = 512;

/// The `batch` member of `union bpf_attr`.
#[repr(C)]
struct Batch {
    from: u64,
    next: u64,
    keys: u64,
    values: u64,
    count: u32,
    map: i32,
    element_flags: u64,
    flags: u64,
}

/// Empties a hash map, handing over each key and value.
///
/// The caller has checked that the map's keys are 8 bytes and its values the size of `V`.
pub fn drain<V: Pod>(map: BorrowedFd, mut each: impl FnMut(u64, &V)) -> io::Result<()> {
    let (mut keys, mut values) = (vec![0u64; BATCH as usize], vec![V::zeroed(); BATCH as usize]);
    let mut position = 0u64;
    let cursor = (&raw mut position) as u64;
    let mut from = 0;
    loop {
        let (keys_at, values_at) = (keys.as_mut_ptr() as u64, values.as_mut_ptr() as u64);
        let mut batch = Batch {
            from,
            next: cursor,
            keys: keys_at,
            values: values_at,
            count: BATCH,
            map: map.as_raw_fd(),
            element_flags: 0,
            flags: 0,
        };
        // SAFETY: the kernel writes at most `count` keys and values, of the sizes that the buffers were made for,
        // and 4 bytes of position. All of them outlive the call.
        let result = unsafe {
            libc::syscall(libc::SYS_bpf, BPF_MAP_LOOKUP_AND_DELETE_BATCH, &raw mut batch, size_of::<Batch>())
        };
        let error = (result < 0).then(io::Error::last_os_error);
        if let Some(error) = error.filter(|error| error.raw_os_error() != Some(libc::ENOENT)) {
            return Err(error);
        }
        keys.iter().zip(&values[..batch.count as usize]).for_each(|(&key, value)| each(key, value));
        if result < 0 {
            return Ok(());
        }
        from = cursor;
    }
}

/// Returns once every BPF program that was running has finished.
pub fn wait_for_programs() {
    // SAFETY: this command takes no pointers. It waits for an RCU grace period, and programs run under RCU.
    if unsafe { libc::syscall(libc::SYS_membarrier, libc::MEMBARRIER_CMD_GLOBAL, 0, 0) } != 0 {
        // Refused on kernels with nohz_full. A program runs for less than a microsecond and cannot be preempted.
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Gives the allocator's free memory back to the kernel.
pub fn release_memory() {
    // SAFETY: it touches only memory that is free.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
}

/// A second handle to a loaded program, which can be attached apart from its object.
pub fn share(program: &BtfTracePoint) -> Result<BtfTracePoint, ProgramError> {
    // SAFETY: aya cannot tell this kind of program from its siblings by its id, but here the kind is known.
    unsafe { BtfTracePoint::from_program_info(program.info()?, "shared".into()) }
}
