//! Three sites whose faults are given as the answers that a look would read, and a pager that keeps incidents as PagerDuty does.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use ledger::access::certificate::Validity;
use ledger::answer::{Direction, Explanation, Member, Proof, Transit, Verdict};
use ledger::attribute::grouping::Teams;
use ledger::diagnose::diagnosis::{CauseKind, Loss};
use ledger::diagnose::fleet_correlation::{Host, Instance, Occurrence};
use ledger::findings::delivery::{Action, Event, Fate, Target};
use ledger::findings::evaluate::{Seen, Survey};
use ledger::findings::links::Look;
use ledger::findings::policy::Policy;
use ledger::findings::renames::Renames;
use ledger::findings::silence::Silence;
use ledger::findings::{Finding, Pace, State, Watch, certificates, lifecycle};
use ledger::model::host_sample::KnownInterface;
use ledger::model::intervals::Intervals;
use ledger::model::owner::{Kind, Owner};
use ledger::model::port_sample::Habits;
use ledger::model::time::{Span, Time};
use ledger::samples::books::{Books, Enrolment, Timing};
use ledger::samples::missing_ports::MissingPort;
use ledger::summary::attendance::Attendance;
use ledger::topology::{Bundle, End, Entry, Link, Port, Switch, Topology};

pub const SWITCHES: [&str; 8] =
    ["ny-edge", "ny-leaf1", "ny-leaf2", "ny-spine1", "ny-spine2", "chi-edge", "chi-leaf", "ams-edge"];
pub const HOSTS: [&str; 6] = ["ny-h1", "ny-h2", "ny-h3", "chi-h1", "chi-h2", "ams-h1"];
const SITES: [&str; 3] = ["ny", "chi", "ams"];
const LINKS: [(&str, &str, &str); 9] = [
    ("ny-chi", "ny-edge:Ethernet1", "chi-edge:Ethernet1"),
    ("east1", "ny-edge:Ethernet2", "ams-edge:Ethernet1"),
    ("east2", "ny-edge:Ethernet3", "ams-edge:Ethernet2"),
    ("l1-s1", "ny-leaf1:Ethernet49", "ny-spine1:Ethernet1"),
    ("l1-s2", "ny-leaf1:Ethernet50", "ny-spine2:Ethernet1"),
    ("l2-s1", "ny-leaf2:Ethernet49", "ny-spine1:Ethernet2"),
    ("l2-s2", "ny-leaf2:Ethernet50", "ny-spine2:Ethernet2"),
    ("peer", "ny-leaf1:Ethernet48", "ny-leaf2:Ethernet48"),
    ("ams-h1", "ams-edge:Ethernet9", "ams-h1:eth0"),
];
const CAPACITY: u64 = 1_000_000_000;

pub fn time(second: i64) -> Time {
    Time::from_secs(1_800_000_000 + second)
}

pub fn span(seconds: &Range<i64>) -> Span {
    Span::new(time(seconds.start), time(seconds.end))
}

fn site(name: &str) -> &str {
    name.split('-').next().unwrap()
}

/// `names` are those that links and switches have in place of their first.
fn topology(names: &[(&str, &'static str)]) -> Topology {
    let called = |name: &str| names.iter().find(|(first, _)| *first == name).map_or(name, |(_, now)| now).to_owned();
    let site_entry = |(number, name): (usize, &&str)| Entry::Site {
        name: (*name).into(),
        prefixes: vec![format!("198.18.{number}.0/24").parse().unwrap()],
        translated: Vec::new(),
    };
    let switch = |name: &str| Entry::Switch(called(name), Switch { site: site(name).into(), habits: Habits::LINUX });
    let end = |text: &str| {
        let port = Port::parse(text).unwrap();
        (if text.ends_with("eth0") { End::Host } else { End::Switch })(Port { device: called(&port.device), ..port })
    };
    let servers = [("nas1", "ny-leaf1:Ethernet1", "nas1:eth0"), ("nas2", "ny-leaf2:Ethernet1", "nas2:eth0")];
    let link = |(name, a, b): (&str, &str, &str)| {
        let bundle = name.starts_with("east").then(|| "ny-ams".into());
        Entry::Link(Link { name: called(name), ends: [end(a), end(b)], bundle, ..Link::default() })
    };
    let links = LINKS.into_iter().chain(servers).map(link);
    Topology::of(SITES.iter().enumerate().map(site_entry).chain(SWITCHES.map(switch)).chain(links))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum What {
    /// A switch, or an agent.
    Silent,
    Cut,
    ShutDown,
    /// A link drops this share, or has a gap of this share of its capacity.
    Lossy(f64),
    Gap(f64),
    Full,
    /// The proof of such a loss reaches from the start of the look to its end, as it can at worst.
    LostInTransit,
    /// The port at a link's first end has another name.
    Renamed,
    /// A host's ring, or the socket of this user's program.
    Overflow,
    SlowReader(&'static str, &'static str),
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub name: &'static str,
    pub what: What,
    pub time: Range<i64>,
}

#[derive(Clone, Debug)]
pub struct Letter {
    pub finding: String,
    pub key: String,
    pub event: Event,
    pub summary: String,
    /// In its details.
    pub names: Vec<String>,
    pub route: Option<String>,
    pub made_at: i64,
    /// It opened an incident.
    pub rang: bool,
}

#[derive(Default)]
pub struct World {
    pub now: i64,
    pub faults: Vec<Fault>,
    pub policy: Policy,
    pub teams: Teams,
    pub silences: Vec<Silence>,
    pub certificates: Vec<(String, Validity)>,
    pub downtime: Vec<Range<i64>>,
    /// When the server runs, and is too busy to look.
    pub stalls: Vec<Range<i64>>,
    looked_at: i64,
    /// When the pager gives no answer, and when it refuses for good.
    pub outages: Vec<Range<i64>>,
    pub refusals: Vec<Range<i64>>,
    pub findings: Vec<Finding>,
    pub received: Vec<Letter>,
    /// By key: whether it is acknowledged.
    pub incidents: BTreeMap<String, bool>,
    outbox: VecDeque<Letter>,
    topology: Topology,
}

impl World {
    pub fn new() -> Self {
        let mut world = Self { topology: topology(&[]), ..Self::default() };
        world.policy.all.route = Some("noc".into());
        world
    }

    pub fn with(mut self, name: &'static str, what: What, time: Range<i64>) -> Self {
        self.faults.push(Fault { name, what, time });
        self
    }

    pub fn silence(&mut self, scope: &str, time: Range<i64>) -> &mut Silence {
        let Span { start, end } = span(&time);
        let id = format!("S-{}", self.silences.len() + 1);
        self.silences.push(Silence { id, scope: scope.into(), start, end, ..Silence::default() });
        self.silences.last_mut().unwrap()
    }

    /// It is on no link, and its counters can be 30 s old.
    pub fn with_a_slow_switch(mut self) -> Self {
        let habits = Habits { cache_age: Duration::from_secs(30), ..Habits::LINUX };
        self.topology.switches.insert("ams-slow".into(), Switch { site: "ams".into(), habits });
        self
    }

    pub fn rename(&mut self, names: &[(&str, &'static str)]) -> &mut Self {
        let before = std::mem::replace(&mut self.topology, topology(names));
        let renames = Renames::between(&before, &self.topology);
        self.findings = self.findings.drain(..).map(|one| renames.of_finding(one, time(self.now))).collect();
        for silence in &mut self.silences {
            silence.scope = renames.of_scope(&silence.scope).unwrap_or(silence.scope.clone());
        }
        self
    }

    /// The summaries of the triggers that opened an incident.
    pub fn pages(&self) -> Vec<&str> {
        self.received.iter().filter(|letter| letter.rang).map(|letter| letter.summary.as_str()).collect()
    }

    fn times(&self, look: Span, wanted: impl Fn(&Fault) -> bool) -> Intervals {
        self.faults.iter().filter(|fault| wanted(fault)).filter_map(|fault| span(&fault.time).overlap(look)).collect()
    }

    fn attendance(&self, look: Span, downtime: &Intervals) -> Attendance {
        let mut attendance = Attendance { span: look, ..Attendance::default() };
        for name in SWITCHES.into_iter().chain(HOSTS) {
            let mut silent = self.times(look, |fault| (fault.name, fault.what) == (name, What::Silent));
            silent.extend(downtime.clipped(look));
            let is_a_host = HOSTS.contains(&name);
            let all = if is_a_host { &mut attendance.silent_agents } else { &mut attendance.silent_switches };
            all.extend((!silent.is_empty()).then(|| (name.into(), silent)));
        }
        for (name, port, _) in LINKS {
            let during = self.times(look, |fault| (fault.name, fault.what) == (name, What::Renamed));
            let port = Port::parse(port).unwrap();
            let new_name = Some(format!("{}/1", port.name));
            attendance.missing_ports.extend((!during.is_empty()).then_some((port, MissingPort { during, new_name })));
        }
        attendance
    }

    fn answer(&self, bundle: &Bundle, look: Span, downtime: &Intervals) -> Explanation {
        let of = |name: &str, wanted: &dyn Fn(What) -> bool| {
            self.times(look, |fault| fault.name == name && wanted(fault.what)).without(downtime)
        };
        let whole = |value: f64| format!("{value:.0}").parse::<u64>().unwrap();
        let frames = look.duration().as_secs() * 1000;
        let member = |link: &Link| {
            // Faults go by the name that a link had at first. It is its first end that is shut down, or drops.
            let near = link.ends[0].to_string();
            let far = link.ends[1].to_string();
            let name =
                LINKS.iter().find(|(_, first, second)| *first == near || *second == far).map_or("", |(name, ..)| name);
            let unheard = of(near.split(':').next().unwrap(), &|what| what == What::Silent);
            let dropped = |fault: &Fault| match (fault.what, span(&fault.time).overlap(look)) {
                (What::Lossy(share), Some(own)) if fault.name == name => {
                    whole(own.seconds() * 1000.0 * share / (1.0 - share))
                }
                _ => 0,
            };
            Member {
                link: link.name.clone(),
                down: of(name, &|what| matches!(what, What::Cut | What::ShutDown)).spans().into(),
                shut_down: of(name, &|what| what == What::ShutDown).without(&unheard).spans().into(),
                lossy: of(name, &|what| matches!(what, What::Lossy(_))).spans().into(),
                full: of(name, &|what| what == What::Full).spans().into(),
                dropped_frames: Some(self.faults.iter().map(dropped).sum()),
                measured_frames: Some(frames),
                from: near,
                to: far,
                ..Member::default()
            }
        };
        let members: Vec<Member> = bundle.members.iter().map(member).collect();
        let of_all = |times: fn(&Member) -> &Vec<Span>| {
            let each = members.iter().map(|one| Intervals::from_iter(times(one).clone()));
            each.reduce(|a, b| a.and(&b)).unwrap().spans().to_vec()
        };
        let measured = Intervals::from_iter([look]).without(downtime);
        let direction = |from: usize| Direction {
            from: bundle.members[0].ends[from].to_string(),
            to: bundle.members[0].ends[1 - from].to_string(),
            start: look.start,
            end: measured.end().unwrap_or(look.start),
            seconds: look.seconds(),
            verdict: Verdict::Balanced,
            capacity_bps: Some(CAPACITY),
            measured_bytes: measured.end().map(|_| 1),
            measured_frames: Some(frames * members.len() as u64),
            dropped_frames: Some(0),
            transit: Some(Transit::default()),
            down: of_all(|one| &one.down),
            shut_down: of_all(|one| &one.shut_down),
            members: if members.len() > 1 { members.clone() } else { Vec::new() },
            ..Direction::default()
        };
        let mut out = direction(0);
        out.lossy = members.iter().flat_map(|one| one.lossy.clone()).collect::<Intervals>().spans().into();
        out.dropped_frames = members.iter().map(|one| one.dropped_frames).sum();
        out.full = members.iter().flat_map(|one| one.full.clone()).collect();
        let mut back = direction(1);
        back.members.iter_mut().for_each(|member| member.lossy.clear());
        for fault in self.faults.iter().filter(|fault| fault.name == bundle.name) {
            match (fault.what, span(&fault.time).overlap(look)) {
                (What::Gap(share), Some(own)) => {
                    out.verdict = Verdict::Gap;
                    out.proof = Some(Proof { span: own, bytes: whole(own.seconds() * share * CAPACITY as f64 / 8.0) });
                }
                (What::Full, Some(own)) => {
                    out.full.push(own);
                    out.dropped_frames = Some(1000);
                }
                (What::LostInTransit, Some(own)) => {
                    out.transit =
                        Some(Transit { lost_bytes: whole(own.seconds() * 1e6), lost_frames: None, during: Some(look) });
                }
                _ => {}
            }
        }
        let (kind, uplinks_of) = (self.topology.kind(bundle), self.topology.switches_under(bundle).into());
        Explanation {
            link: bundle.name.clone(),
            kind,
            uplinks_of,
            directions: vec![out, back],
            ..Explanation::default()
        }
    }

    fn host(&self, name: &str, lately: Span) -> Host {
        let mut causes = Vec::new();
        let mut kinds: Vec<What> = self.faults.iter().filter(|one| one.name == name).map(|one| one.what).collect();
        kinds.dedup();
        for what in kinds {
            let (cause, owner, summary) = match what {
                What::Overflow => (CauseKind::RingOverflow, None, format!("the ring of {name} was full")),
                What::SlowReader(user, program) => {
                    let owner = Owner {
                        user: Some(user.into()),
                        program: Some(program.into()),
                        ..Owner::of_kind(Kind::Process)
                    };
                    (CauseKind::SlowReader, Some(owner), format!("{user}'s {program} did not read its socket"))
                }
                _ => continue,
            };
            let times = self.times(lately, |fault| (fault.name, fault.what) == (name, what));
            let Some(Span { start, end }) = times.hull() else { continue };
            let instances =
                vec![Instance { root: cause, loss: Loss::Seen, times, owner, summary: summary.clone(), minor: false }];
            causes.push(Occurrence {
                cause,
                root: cause,
                loss: Loss::Seen,
                warning: false,
                start,
                end,
                summary,
                minor: false,
                facts: Default::default(),
                instances,
            });
        }
        Host { name: name.into(), causes, ..Host::default() }
    }

    fn look(&mut self) {
        let now = time(self.now);
        let pace = Pace::of(&self.topology, Timing::default()).after(now.since(time(self.looked_at)));
        let mut books = Books::new(&self.topology, Timing::default(), now);
        let look = Span::new(now - pace.look, books.timing.horizon(now));
        let downtime: Intervals = self.downtime.iter().map(span).collect();
        let attendance = self.attendance(look, &downtime);
        for (number, name) in HOSTS.into_iter().enumerate() {
            let place = SITES.iter().position(|own| *own == site(name)).unwrap();
            let addresses = vec![format!("198.18.{place}.{}", number + 1).parse().unwrap()];
            let interfaces = vec![KnownInterface { name: "eth0".into(), addresses, speed: None, mac: None }];
            let is_silent = |one: &&Fault| (one.name, one.what) == (name, What::Silent) && one.time.contains(&self.now);
            let heard = self.faults.iter().find(is_silent).map_or(look.end, |fault| time(fault.time.start));
            books
                .roster
                .insert(name.into(), Enrolment { reported: Span::new(time(-9000), heard), stopped: false, interfaces });
        }
        let links: Vec<_> =
            self.topology.watched().map(|one| (one.clone(), self.answer(&one, look, &downtime))).collect();
        let fleet = HOSTS.map(|name| self.host(name, Span::new(now - Duration::from_mins(10), look.end)));
        let watch = Watch {
            now,
            started: downtime.spans().iter().rfind(|down| down.start <= now).map_or(time(0), |down| down.end),
            downtime: &downtime,
            pace,
            topology: &self.topology,
            policy: &self.policy,
            silences: &self.silences,
            findings: &self.findings,
        };
        let findings = lifecycle::resume(&watch, time(self.looked_at));
        let watch = Watch { findings: &findings, ..watch };
        let seen = Seen { books: &books, attendance: &attendance, fleet: &fleet, teams: &self.teams, links: &links };
        let survey = Survey::of(seen, &watch);
        let mut sightings: Vec<_> = survey.hosts.into_iter().map(|one| one.sighting).chain(survey.others).collect();
        sightings.extend(certificates::sightings(&self.certificates, &watch));
        for (bundle, answer) in &links {
            sightings.extend(Look { bundle, answer }.sightings(&watch, Some(answer)));
        }
        let mut ids = (self.findings.len() + 1..).map(|number| format!("F-{number}"));
        let (findings, actions) = lifecycle::advance(&watch, sightings, &survey.unseen, || ids.next().unwrap());
        self.findings = findings;
        self.looked_at = self.now;
        actions.into_iter().for_each(|(place, action)| self.post(place, action));
    }

    fn post(&mut self, place: usize, action: Action) {
        let finding = &mut self.findings[place];
        if !finding.post(action, &[Target::PagerDuty], time(self.now)).is_empty() {
            let names = ["link", "switch", "host"].into_iter().flat_map(|sort| finding.paged_for(sort));
            self.outbox.push_back(Letter {
                finding: finding.id.clone(),
                key: finding.key.clone(),
                event: action.event(),
                summary: finding.summary.clone(),
                names: names.map(String::from).collect(),
                route: self.policy.rules(finding.subject.link.as_deref(), finding.subject.team.as_deref()).route,
                made_at: self.now,
                rang: false,
            });
        }
    }

    fn deliver(&mut self) {
        let is_in = |times: &[Range<i64>], now| times.iter().any(|time| time.contains(&now));
        while let Some(mut letter) = self.outbox.pop_front() {
            let finding = self.findings.iter_mut().find(|one| one.id == letter.finding).unwrap();
            if is_in(&self.outages, self.now) {
                finding.settle(Target::PagerDuty, Fate::Waiting, Some("it answered 500"), time(self.now));
                return self.outbox.push_front(letter);
            } else if is_in(&self.refusals, self.now) && letter.event == Event::Trigger {
                finding.settle(Target::PagerDuty, Fate::Refused, Some("it answered 400"), time(self.now));
                continue;
            }
            finding.settle(Target::PagerDuty, Fate::Delivered, None, time(self.now));
            letter.rang = letter.event == Event::Trigger && !self.incidents.contains_key(&letter.key);
            match letter.event {
                Event::Trigger => _ = self.incidents.entry(letter.key.clone()).or_default(),
                Event::Acknowledge => self.incidents.get_mut(&letter.key).into_iter().for_each(|taken| *taken = true),
                Event::Resolve => _ = self.incidents.remove(&letter.key),
            }
            self.received.push(letter);
        }
    }

    pub fn acknowledge(&mut self, place: usize) {
        let action = self.findings[place].turn_by_hand(State::Acknowledged, time(self.now), "by hand");
        action.into_iter().for_each(|action| self.post(place, action));
    }

    /// Looks every ten seconds. A server that starts has only what was stored.
    pub fn run_until(&mut self, end: i64) -> &mut Self {
        while self.now < end {
            self.now = self.now / 10 * 10 + 11;
            if self.stalls.iter().any(|time| time.contains(&self.now)) {
                continue;
            }
            self.look();
            if self.downtime.iter().any(|time| time.contains(&self.now)) {
                for finding in &mut self.findings {
                    let [body, memory] = [serde_json::to_string(&*finding), serde_json::to_string(&finding.memory)];
                    let read: Finding = serde_json::from_str(&body.unwrap()).unwrap();
                    *finding = read.with_memory(serde_json::from_str(&memory.unwrap()).unwrap());
                }
            } else {
                self.deliver();
            }
        }
        self
    }
}
