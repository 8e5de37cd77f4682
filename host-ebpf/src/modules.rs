//! Loads the programs that trace a kernel module, each object with that module's types.

use std::fs;
use std::os::unix::fs::MetadataExt;

use aya::{Btf, Ebpf, EbpfLoader, Endianness};

use crate::Error;

/// Programs that are loaded with the same give a process the same number.
#[derive(Clone, Copy)]
pub struct Globals {
    pub seed: u64,
    pub namespace: u32,
    pub only_own_namespace: bool,
}

impl Globals {
    pub fn new(only_own_namespace: bool) -> Self {
        let namespace =
            fs::metadata("/proc/thread-self/ns/net").map_or(0, |file| u32::try_from(file.ino()).unwrap_or(0));
        Self { seed: fastrand::u64(..), namespace, only_own_namespace }
    }
}

/// The kernel's types followed by a module's, whose numbers and strings go on from where those end. aya reads only whole ones.
fn joined(kernel: &[u8], module: &[u8]) -> Option<Vec<u8>> {
    let word = |btf: &[u8], at: usize| Some(u32::from_ne_bytes(btf.get(at..at + 4)?.try_into().ok()?) as usize);
    let section =
        |btf: &[u8], at: usize| Some(btf.get(word(btf, 4)? + word(btf, at)?..)?.get(..word(btf, at + 4)?)?.to_vec());
    let [types, strings] = [8, 16].map(|at| Some([section(kernel, at)?, section(module, at)?].concat()));
    let (types, strings) = (types?, strings?);
    let sizes =
        [24, 0, types.len(), types.len(), strings.len()].map(|size| u32::try_from(size).unwrap_or(0).to_ne_bytes());
    Some([kernel.get(..4)?, &sizes.concat(), &types, &strings].concat())
}

fn types(module: &str) -> Result<Btf, Error> {
    let kernel = fs::read("/sys/kernel/btf/vmlinux").map_err(|_| Error::NoBtf)?;
    let own = fs::read(format!("/sys/kernel/btf/{module}")).ok();
    let whole = own.and_then(|own| joined(&kernel, &own)).unwrap_or(kernel);
    Btf::parse(&whole, Endianness::default())
        .map_err(|error| Error::kernel(format!("read the types of the module {module}"), &error))
}

/// Makes an object's tables. Its programs are still to be loaded.
pub fn load(object: &[u8], module: &str, globals: Globals) -> Result<Ebpf, Error> {
    let (btf, only_own) = (types(module)?, u32::from(globals.only_own_namespace));
    EbpfLoader::new()
        .btf(Some(&btf))
        .override_global("seed", &globals.seed, true)
        .override_global("own_netns", &globals.namespace, true)
        .override_global("only_own_netns", &only_own, true)
        .load(object)
        .map_err(|error| Error::kernel(format!("make the tables for tracing the module {module}"), &error))
}
