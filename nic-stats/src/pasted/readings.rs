//! What the tools other than `ethtool` printed, and which of their readings are before and after.

use std::collections::BTreeMap;

use ledger::model::text::number;

use super::Mistake;

pub type Values = BTreeMap<String, u64>;

/// Of those that show an interface's statistics, the one that tells most comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    Ip,
    Sysfs,
    Ifconfig,
    NetDev,
    NetstatInterfaces,
    Tc,
    Nstat,
    Netstat,
    Snmp,
    Conntrack,
    Softnet,
}

impl Tool {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ip => "ip -s link",
            Self::Sysfs => "/sys/class/net",
            Self::Ifconfig => "ifconfig",
            Self::NetDev => "/proc/net/dev",
            Self::NetstatInterfaces => "netstat -i",
            Self::Tc => "tc -s qdisc",
            Self::Nstat => "nstat",
            Self::Netstat => "netstat -s",
            Self::Snmp => "/proc/net/snmp",
            Self::Conntrack => "conntrack -S",
            Self::Softnet => "softnet_stat",
        }
    }

    pub fn is_of_an_interface(self) -> bool {
        self <= Self::Tc
    }
}

/// One tool's readings of one thing.
#[derive(Clone, Debug)]
pub struct Series {
    pub tool: Tool,
    /// The interface, or the table of a file that has several; empty if nothing names it.
    pub subject: String,
    /// `None` if there was one reading, so that `after` holds lifetime totals.
    pub before: Option<Values>,
    pub after: Values,
}

#[derive(Debug, Default)]
pub struct Readings {
    /// Each reading with the number of the output that it is from.
    all: BTreeMap<(Tool, String), Vec<(usize, Values)>>,
    output: usize,
    /// The bond of each member; empty if the tool does not say which.
    pub members: BTreeMap<String, String>,
    pub bonds: Vec<String>,
    /// Whether each interface had no link when it was last shown.
    pub is_down: BTreeMap<String, bool>,
    /// `nstat` was run so that it shows the rises since its last run.
    pub nstat_resets: bool,
    pub notes: Vec<String>,
}

/// Whether rows that grep took from under their interfaces' names cannot be one interface's, since a count falls.
fn are_of_several(outputs: &[(usize, Values)]) -> bool {
    let falls =
        |then: &Values, now: &Values| now.iter().any(|(name, now)| then.get(name).is_some_and(|then| now < then));
    outputs.iter().all(|(output, _)| *output == outputs[0].0)
        && outputs.windows(2).any(|pair| falls(&pair[0].1, &pair[1].1))
}

impl Readings {
    /// What is added from here on is another output's.
    pub fn next_output(&mut self) {
        self.output += 1;
    }

    /// A name that comes round again starts the next reading.
    pub fn add(&mut self, tool: Tool, subject: &str, name: &str, value: u64) {
        let readings = self.all.entry((tool, subject.into())).or_default();
        match readings.last_mut().filter(|(output, values)| *output == self.output && !values.contains_key(name)) {
            Some((_, values)) => drop(values.insert(name.into(), value)),
            None => readings.push((self.output, [(name.into(), value)].into())),
        }
    }

    pub fn note(&mut self, note: &str) {
        if !self.notes.iter().any(|known| known == note) {
            self.notes.push(note.into());
        }
    }

    pub fn count(&self) -> usize {
        self.all.values().map(Vec::len).sum()
    }

    /// The first and the last reading of each.
    pub fn series(&mut self) -> Result<Vec<Series>, Mistake> {
        let mut all = Vec::new();
        for ((tool, subject), outputs) in std::mem::take(&mut self.all) {
            if tool.is_of_an_interface() && subject.is_empty() && are_of_several(&outputs) {
                let subjects = (1..).map(|number| format!("interface {number} of {}", tool.name()));
                let apart = outputs.into_iter().zip(subjects);
                all.extend(apart.map(|((_, after), subject)| Series { tool, subject, before: None, after }));
                continue;
            }
            let mut readings: Vec<Values> = Vec::new();
            // Outputs with no name in common, as of `netstat -su` and `netstat -st`, are parts of one reading.
            for (_, values) in outputs {
                match readings.last_mut().filter(|last| values.keys().all(|name| !last.contains_key(name))) {
                    Some(last) => last.extend(values),
                    None => readings.push(values),
                }
            }
            let Some(after) = readings.pop() else { continue };
            let mut series = Series { tool, subject, before: readings.into_iter().next(), after };
            if tool == Tool::Nstat && series.before.is_some() && (self.nstat_resets || series.fall().is_some()) {
                self.note("nstat shows what rose since its last run, so its last output is taken as the rise");
                series.before = Some(series.after.keys().map(|name| (name.clone(), 0)).collect());
            }
            series.check_order()?;
            all.push(series);
        }
        Ok(all)
    }
}

impl Series {
    fn pairs(&self) -> impl Iterator<Item = (&String, u64, u64)> {
        self.after.iter().filter_map(|(name, &now)| Some((name, *self.before.as_ref()?.get(name)?, now)))
    }

    fn fall(&self) -> Option<(&String, u64, u64)> {
        self.pairs().find(|(_, then, now)| now < then)
    }

    fn check_order(&self) -> Result<(), Mistake> {
        match self.fall().filter(|_| self.pairs().all(|(_, then, now)| now <= then)) {
            Some((name, then, now)) => Err(Mistake(format!(
                "the two readings of {} look to be in the wrong order: {name} falls from {} to {}. Give the earlier one \
                 first, and both from one host",
                self.tool.name(),
                number(then),
                number(now)
            ))),
            None => Ok(()),
        }
    }

    /// What each counter rose by; `None` if it fell, or the first reading lacks it.
    pub fn rises(&self) -> impl Iterator<Item = (&String, Option<u64>)> {
        // These two leave out most counters that are zero.
        let omits_zeros = matches!(self.tool, Tool::Nstat | Tool::Netstat);
        self.after.iter().map(move |(name, now)| {
            let then = self.before.as_ref().map_or(Some(0), |before| {
                before.get(name).copied().or((omits_zeros && before.contains_key("IpInReceives")).then_some(0))
            });
            (name, then.and_then(|then| now.checked_sub(then)))
        })
    }
}
