//! A simulated host's `/proc`, `/sys` and kernel log, as files in a folder, in the kernel's formats.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::Write as _;
use std::path::PathBuf;

use anyhow::Result;

pub const BUS: &str = "0000:20:03.0";
const FIRST_IRQ: u32 = 100;
const FIRST_KSOFTIRQD: u32 = 10;
const KERNEL_TEXT: u64 = 0xffff_ffff_8100_0000;

/// How a core spends a second, in hundredths. The rest is idle.
#[derive(Clone, Copy, Debug, Default)]
pub struct Second {
    pub user: u64,
    pub system: u64,
    pub softirq: u64,
    pub steal: u64,
    pub processed: u32,
    pub dropped: u32,
}

pub struct Machine {
    pub root: PathBuf,
    /// What each core does in every second from now on.
    pub cores: Vec<Second>,
    spent: Vec<(Second, u64)>,
    waited: Vec<u64>,
    /// Of `/proc/net/snmp`.
    pub retransmitted: u64,
    pub out_of_order: u64,
    pub timed_out: u64,
    pub memory_cgroups: u64,
    functions: Vec<String>,
}

impl Machine {
    /// With cgroup v1, and `queues[n]` as the core that serves eth0's queue `n`.
    pub fn new(root: PathBuf, cores: u32, queues: &[u32]) -> Result<Self> {
        let usual = Second { user: 9, system: 2, softirq: 1, processed: 900, ..Second::default() };
        let count = cores as usize;
        let machine = Self {
            root,
            cores: vec![usual; count],
            spent: vec![Default::default(); count],
            waited: vec![0; count],
            retransmitted: 0,
            out_of_order: 0,
            timed_out: 0,
            memory_cgroups: 0,
            functions: Vec::new(),
        };
        let mounts =
            "cgroup /sys/fs/cgroup/memory cgroup rw,memory 0 0\ncgroup /sys/fs/cgroup/cpu cgroup rw,cpu,cpuacct 0 0\n";
        machine.write("proc/self/mounts", mounts)?;
        machine.write("dev/kmsg", "")?;
        machine.write("sys/fs/cgroup/memory/system.slice/tasks", "")?;
        let mut interrupts = (0..cores).fold(String::new(), |line, core| line + &format!("  CPU{core}")) + "\n";
        for (queue, &core) in (0..).zip(queues) {
            let counts: String = (0..cores).map(|own| format!(" {:10}", u32::from(own == core) * 70_000)).collect();
            writeln!(interrupts, "{}:{counts}  PCI-MSI {queue}-edge  eth0-Tx-Rx-{queue}", FIRST_IRQ + queue)?;
            machine.write(&format!("proc/irq/{}/effective_affinity_list", FIRST_IRQ + queue), &format!("{core}\n"))?;
        }
        machine.write("proc/interrupts", &interrupts)?;
        let children: Vec<String> = (0..cores).map(|core| (FIRST_KSOFTIRQD + core).to_string()).collect();
        machine.write("proc/2/task/2/children", &children.join(" "))?;
        (0..cores).try_for_each(|core| machine.softirq_thread(core, 'S'))?;
        Ok(machine)
    }

    /// In place, since readers keep these files open.
    pub fn write(&self, path: &str, text: &str) -> Result<()> {
        let path = self.root.join(path);
        path.parent().map(fs::create_dir_all).transpose()?;
        Ok(fs::write(path, text)?)
    }

    fn stat(&self, pid: u32, name: &str, state: char, flags: u32, core: u32) -> Result<()> {
        let line =
            format!("{pid} ({name}) {state} 1 0 0 0 -1 {flags}{} 500{} {core} 0 0\n", " 0".repeat(12), " 0".repeat(16));
        self.write(&format!("proc/{pid}/stat"), &line)
    }

    /// With the state `R`, ksoftirqd is ready to run on `core` and does not.
    pub fn softirq_thread(&self, core: u32, state: char) -> Result<()> {
        let (pid, waited) = (FIRST_KSOFTIRQD + core, self.waited[core as usize]);
        self.stat(pid, &format!("ksoftirqd/{core}"), state, 0x0420_8040, core)?;
        self.write(&format!("proc/{pid}/schedstat"), &format!("{} {waited} 7\n", 5_000_000 + waited / 1000))
    }

    /// It runs at last, and only now is its wait booked.
    pub fn end_wait(&mut self, core: u32, milliseconds: u64) -> Result<()> {
        self.waited[core as usize] += milliseconds * 1_000_000;
        self.softirq_thread(core, 'S')
    }

    /// A process of root's, in a systemd unit.
    pub fn process(&self, pid: u32, name: &str, unit: &str) -> Result<()> {
        self.stat(pid, name, 'R', 0x0040_0100, 0)?;
        self.write(&format!("proc/{pid}/status"), "Uid:\t0\t0\t0\t0\n")?;
        self.write(&format!("proc/{pid}/cgroup"), &format!("4:memory:/system.slice/{unit}\n"))
    }

    /// The address of a kernel function, which is put in `/proc/kallsyms` if it is new.
    pub fn address(&mut self, function: &str) -> Result<u64> {
        if !self.functions.iter().any(|known| known == function) {
            self.functions.push(function.into());
            let lines =
                self.functions.iter().zip(0u64..).map(|(name, n)| format!("{:x} t {name}\n", KERNEL_TEXT + n * 256));
            self.write("proc/kallsyms", &lines.collect::<String>())?;
        }
        Ok(KERNEL_TEXT + self.functions.iter().take_while(|known| *known != function).count() as u64 * 256 + 40)
    }

    pub fn log(&self, message: &str) -> Result<()> {
        Ok(writeln!(File::options().append(true).open(self.root.join("dev/kmsg"))?, "3,900,123456789,-;{message}")?)
    }

    /// Lets a second pass.
    pub fn advance(&mut self) -> Result<()> {
        let (mut stat, mut softnet) = (String::from("cpu  1 0 1 1 0 0 0 0 0 0\n"), String::new());
        for (core, (second, (sum, idle))) in self.cores.iter().zip(&mut self.spent).enumerate() {
            let Second { user, system, softirq, steal, processed, dropped } = *second;
            *idle += 100 - user - system - softirq - steal;
            *sum = Second {
                user: sum.user + user,
                system: sum.system + system,
                softirq: sum.softirq + softirq,
                steal: sum.steal + steal,
                processed: sum.processed.wrapping_add(processed),
                dropped: sum.dropped.wrapping_add(dropped),
            };
            writeln!(stat, "cpu{core} {} 0 {} {idle} 0 0 {} {} 0 0", sum.user, sum.system, sum.softirq, sum.steal)?;
            writeln!(softnet, "{:08x} {:08x}{} {core:08x}", sum.processed, sum.dropped, " 00000000".repeat(10))?;
        }
        self.write("proc/stat", &format!("{stat}intr 1{}\n", " 0".repeat(2000)))?;
        self.write("proc/net/softnet_stat", &softnet)?;
        let Self { retransmitted, out_of_order, timed_out, memory_cgroups, .. } = self;
        let snmp = format!("Tcp: OutSegs RetransSegs\nTcp: 9 {retransmitted}\nUdp: InErrors RcvbufErrors\nUdp: 0 0\n");
        let netstat =
            format!("TcpExt: ListenOverflows TCPAbortOnTimeout TCPOFOQueue\nTcpExt: 0 {timed_out} {out_of_order}\n");
        let cgroups = format!("#subsys_name\thierarchy\tnum_cgroups\tenabled\nmemory\t4\t{memory_cgroups}\t1\n");
        [("proc/net/snmp", snmp), ("proc/net/netstat", netstat), ("proc/cgroups", cgroups)]
            .iter()
            .try_for_each(|(path, text)| self.write(path, text))
    }
}
