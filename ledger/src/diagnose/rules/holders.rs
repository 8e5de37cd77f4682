//! Who held a core, and where in the kernel.

use std::collections::BTreeMap;

use super::describe;
use super::losses::near;
use crate::diagnose::diagnosis::Step;
use crate::model::host_health::{Stack, Strain, Task, Vitals};
use crate::model::owner::Owner;
use crate::model::text::{count, percent};

/// With fewer samples than this, chance could name anyone.
const FEWEST_SAMPLES: u64 = 3;

/// The owner of most of a stalled core's samples.
#[derive(Debug)]
pub struct Holder<'a> {
    pub owner: Option<&'a Owner>,
    pid: u32,
    stacks: Vec<&'a Stack>,
    own: u64,
    /// Of the core, whoever ran.
    all: u64,
}

fn samples<'a>(stacks: impl IntoIterator<Item = &'a Stack>) -> u64 {
    stacks.into_iter().map(|stack| u64::from(stack.samples)).sum()
}

impl<'a> Holder<'a> {
    /// `None` unless one owner had most of the samples.
    pub fn of(vitals: &'a Vitals, strains: &[&Strain]) -> Option<Self> {
        let during = |profile: &&crate::model::host_health::Profile| {
            strains.iter().any(|strain| strain.core == profile.core && near(strain.reach(), profile.span))
        };
        let profiles = || vitals.profiles.iter().filter(during);
        let is_the_waiter = |task: &Task| {
            strains
                .iter()
                .any(|strain| task.owner.as_ref().is_some_and(|owner| owner.program.as_ref() == Some(&strain.waiter)))
        };
        // The workers of one program are one holder; tasks with no name stay apart.
        let mut groups: BTreeMap<Result<&Owner, u32>, Vec<&Task>> = BTreeMap::new();
        let (mut all, tasks) =
            (profiles().map(|p| u64::from(p.samples)).sum::<u64>(), profiles().flat_map(|p| &p.tasks));
        for task in tasks {
            if is_the_waiter(task) {
                all = all.saturating_sub(task.samples.into());
            } else {
                groups.entry(task.owner.as_ref().ok_or(task.pid)).or_default().push(task);
            }
        }
        let size = |tasks: &[&Task]| tasks.iter().map(|task| u64::from(task.samples)).sum::<u64>();
        let (owner, tasks) = groups.into_iter().max_by_key(|(_, tasks)| size(tasks))?;
        let (own, pid) = (size(&tasks), tasks.iter().max_by_key(|task| task.samples)?.pid);
        let stacks = tasks.iter().flat_map(|task| &task.stacks).collect();
        (own >= FEWEST_SAMPLES && own * 2 > all).then_some(Self {
            owner: owner.ok(),
            pid,
            stacks,
            own,
            all: all.max(own),
        })
    }

    pub fn name(&self) -> String {
        self.owner.map_or_else(|| format!("process {}, since ended,", self.pid), describe)
    }

    fn samples_in(&self, wanted: impl Fn(&str) -> bool) -> u64 {
        samples(self.stacks.iter().copied().filter(|stack| stack.frames.iter().any(|frame| wanted(frame))))
    }

    /// Whether at least half of its samples were inside a function that is `wanted`.
    pub fn was_in(&self, wanted: impl Fn(&str) -> bool) -> bool {
        self.samples_in(wanted) * 2 >= samples(self.stacks.iter().copied()).max(1)
    }

    /// Whether its kernel stacks have names.
    pub fn has_symbols(&self) -> bool {
        self.was_in(|frame| !frame.starts_with("0x"))
    }

    /// The innermost function that at least half of its samples were inside.
    fn function(&self) -> Option<&'a str> {
        let mut stacks = self.stacks.clone();
        stacks.sort_by_key(|stack| std::cmp::Reverse(stack.samples));
        let frames = stacks.into_iter().take(8).flat_map(|stack| &stack.frames).map(String::as_str);
        frames.filter(|frame| !frame.starts_with("0x")).find(|&frame| self.was_in(|other| other == frame))
    }

    pub fn step(&self, strain: &Strain) -> Step {
        let function = self.function();
        let share = |part: u64| format!("{} of {}", percent(part as f64 / self.all as f64), count(self.all, "sample"));
        let pid = if self.owner.is_some() { format!(", pid {},", self.pid) } else { String::new() };
        let text = match function {
            Some(function) => {
                format!("{}{pid} was in {function} in {}", self.name(), share(self.samples_in(|f| f == function)))
            }
            None => format!("{}{pid} had the core in {}", self.name(), share(self.own)),
        };
        Step {
            core: Some(strain.core),
            process: self.owner.map(Owner::what),
            pid: Some(self.pid),
            function: function.map(String::from),
            ..Step::seen(strain.reach().start, text)
        }
    }
}
