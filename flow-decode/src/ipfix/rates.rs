//! Sampling rates: how they are stated, and which of those in options holds for a record.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::fields::{Field, Values};
use super::message::DomainId;
use crate::flow::port;
use crate::limits::{IDLE_MS, RATES};
use crate::{Counts, Format};

/// The rate that a flow record or an options record gives, to the nearest whole number.
pub fn stated_rate(values: &Values) -> Option<u32> {
    let positive = |field| values.get::<u32>(field).filter(|number| *number > 0);
    let ratio = |all: u64, taken: u64| u32::try_from((all + taken / 2) / taken).ok().filter(|_| all >= taken);
    let out_of_population = || ratio(positive(Field::Population)?.into(), positive(Field::SampleSize)?.into());
    let by_count = || {
        let taken = u64::from(positive(Field::PacketsTaken)?);
        ratio(taken + u64::from(values.get::<u32>(Field::PacketsPassed)?), taken)
    };
    out_of_population()
        .or_else(by_count)
        .or_else(|| positive(Field::RandomInterval))
        .or_else(|| positive(Field::Interval))
        .or_else(|| by_probability(values.bytes(Field::Probability)?))
}

#[expect(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "the range is checked")]
fn by_probability(bytes: &[u8]) -> Option<u32> {
    let single = || bytes.try_into().map(f32::from_be_bytes).map(f64::from).ok();
    let rate = bytes.try_into().map(f64::from_be_bytes).ok().or_else(single)?.recip();
    (1.0..=f64::from(u32::MAX)).contains(&rate).then(|| rate.round() as u32)
}

/// What a rate in options is for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    SamplerOnPort(u64, u32),
    Sampler(u64),
    Port(u32),
    Template(u16),
    Domain,
    System,
}

impl Scope {
    pub fn of(values: &Values, has_system_scope: bool) -> Self {
        let port = values.number(Field::Input).and_then(port).or_else(|| port(values.number(Field::Output)?));
        match (values.number(Field::Sampler), port, values.get(Field::TemplateScope)) {
            (Some(sampler), Some(port), _) => Self::SamplerOnPort(sampler, port),
            (Some(sampler), None, _) => Self::Sampler(sampler),
            (None, Some(port), _) => Self::Port(port),
            (None, None, Some(template @ 256..)) => Self::Template(template),
            _ if has_system_scope => Self::System,
            _ => Self::Domain,
        }
    }
}

/// What a record offers to find its rate by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Origin {
    pub domain: DomainId,
    pub template: u16,
    pub sampler: Option<u64>,
    /// Where it was observed.
    pub port: Option<u32>,
}

pub struct Stated {
    pub rate: u32,
    /// `None` if it comes from saved state, and time has not been told since.
    heard_ms: Option<i64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Question {
    Here(DomainId, Scope),
    AnyDomain(Format, Scope),
    AnySampler(DomainId),
}

#[derive(Default)]
pub struct Rates {
    pub stated: BTreeMap<(DomainId, Scope), Stated>,
    /// Made from `stated`. `None` where the rates that answer a question differ.
    answers: HashMap<Question, Option<u32>>,
    are_answers_old: bool,
    pub is_changed: bool,
}

impl Rates {
    /// Whether this is news.
    pub fn learn(
        &mut self,
        domain: DomainId,
        scope: Scope,
        rate: u32,
        now_ms: Option<i64>,
        counts: &mut Counts,
    ) -> bool {
        if self.stated.len() >= RATES && !self.stated.contains_key(&(domain, scope)) {
            counts.refused_rates += 1;
            return false;
        }
        match self.stated.insert((domain, scope), Stated { rate, heard_ms: now_ms }) {
            Some(earlier) if earlier.rate == rate => return false,
            Some(_) => self.are_answers_old = true,
            None => answer(&mut self.answers, domain, scope, rate),
        }
        self.is_changed = true;
        true
    }

    pub fn forget(&mut self, domain: DomainId) {
        self.retain(|of, _| of != domain);
    }

    pub fn make_room(&mut self, now_ms: i64) {
        if self.stated.len() >= RATES {
            self.retain(|_, stated| now_ms - *stated.heard_ms.get_or_insert(now_ms) < IDLE_MS);
        }
    }

    /// The narrowest scope wins. Cisco sends its options under another source id than its flows, so other domains
    /// are asked as well, and believed if they agree.
    pub fn find(&mut self, origin: Origin) -> Option<u32> {
        if self.stated.is_empty() {
            return None;
        }
        if std::mem::take(&mut self.are_answers_old) {
            self.answers.clear();
            for ((domain, scope), stated) in &self.stated {
                answer(&mut self.answers, *domain, *scope, stated.rate);
            }
        }
        let Origin { domain, template, sampler, port } = origin;
        let ask = |question| self.answers.get(&question).copied();
        let here = |scope| ask(Question::Here(domain, scope));
        let anywhere = |scope| ask(Question::AnyDomain(domain.format, scope));
        let of_sampler = |place: &dyn Fn(Scope) -> Option<Option<u32>>| {
            let sampler = sampler?;
            port.and_then(|port| place(Scope::SamplerOnPort(sampler, port))).or_else(|| place(Scope::Sampler(sampler)))
        };
        of_sampler(&here)
            .or_else(|| of_sampler(&anywhere))
            .or_else(|| here(Scope::Port(port?)))
            .or_else(|| here(Scope::Template(template)))
            .or_else(|| here(Scope::Domain))
            .or_else(|| here(Scope::System))
            .or_else(|| sampler.is_none().then(|| ask(Question::AnySampler(domain)))?)
            .or_else(|| anywhere(Scope::Port(port?)))
            .or_else(|| anywhere(Scope::System))?
    }

    fn retain(&mut self, mut keep: impl FnMut(DomainId, &mut Stated) -> bool) {
        let before = self.stated.len();
        self.stated.retain(|(domain, _), stated| keep(*domain, stated));
        if self.stated.len() < before {
            self.answers.clear();
            self.are_answers_old = true;
            self.is_changed = true;
        }
    }
}

fn answer(answers: &mut HashMap<Question, Option<u32>>, domain: DomainId, scope: Scope, rate: u32) {
    let mut add = |question| {
        let answer = answers.entry(question).or_insert(Some(rate));
        *answer = answer.filter(|earlier| *earlier == rate);
    };
    let wider = match scope {
        Scope::SamplerOnPort(sampler, port) => [Some(Scope::Sampler(sampler)), Some(Scope::Port(port))],
        _ => [None; 2],
    };
    for scope in wider.into_iter().flatten().chain([scope]) {
        add(Question::Here(domain, scope));
        add(Question::AnyDomain(domain.format, scope));
    }
    if matches!(scope, Scope::Sampler(_)) {
        add(Question::AnySampler(domain));
    }
}
