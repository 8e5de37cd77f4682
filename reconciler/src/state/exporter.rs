//! One switch's flow export: its datagrams decoded, scaled and summed.

use std::collections::VecDeque;
use std::time::Duration;

use flow_decode::{Counts, Decoded, Decoder, Discard, Flow, Format, Layer, Packet, discard_reason};
use ledger::flows::gather::{Discarded, Gatherer, Interface, Sampled};
use ledger::model::flow_sample::{Conversation, FlowReport, Seen};
use ledger::model::service_port::ServicePort;
use ledger::model::text::{count, duration, percent, some_of};
use ledger::model::time::{Span, Time};

use crate::answers::flows::ExporterStatus;
use crate::config::flows::FlowExport;
use crate::store::FlowLease;

const ETHERNET_HEADER: u64 = 14;
/// A fault is told of for between once and twice this long.
const LATELY: Duration = Duration::from_mins(5);
/// Beyond its usual delay. Even an idle switch sends counters or templates in this time.
const SILENCE: Duration = Duration::from_secs(90);
const SLOW: Duration = Duration::from_secs(100);
const NANOS_A_MILLI: i64 = 1_000_000;

/// Another server's work moves to this one within 30 s of its end, and it may not have stored the window before.
const HANDOVER: Duration = Duration::from_secs(35);

/// The latest datagrams of a switch whose flows another server stores, in case this one has to go on for it.
#[derive(Default)]
struct Standby {
    datagrams: VecDeque<(Time, Box<[u8]>)>,
    bytes: usize,
}

impl Standby {
    fn trim(&mut self, oldest: Time, room: usize) {
        while let Some((_, datagram)) = self.datagrams.pop_front_if(|(at, _)| *at < oldest || self.bytes > room) {
            self.bytes -= datagram.len();
        }
    }
}

pub struct Exporter {
    pub settings: FlowExport,
    /// The bytes of datagrams that it may keep while it stands by.
    pub room: usize,
    /// `None` while this server stores its flows.
    standby: Option<Standby>,
    pub decoder: Decoder,
    gatherer: Gatherer,
    decoded: Decoded,
    /// From the first of its datagrams that have come without a long silence to the latest.
    heard: Option<Span>,
    latest: Option<(Format, Option<u32>)>,
    /// The counts at two earlier times, the later one last, with that time.
    earlier: ([Counts; 2], Time),
    /// Whether the switch had given any ifIndex when its reports were last taken.
    has_indexes: bool,
}

fn conversation(outer: Option<Packet>, inner: Option<Packet>) -> Option<Conversation> {
    let Packet { source, destination, protocol, ports } = inner.or(outer)?;
    let tunnel = outer.filter(|_| inner.is_some()).map(|outer| [outer.source, outer.destination]);
    Some(Conversation { source, destination, service: ServicePort::between(protocol, ports), tunnel })
}

fn sampled(flow: &Flow, sampling: Option<u32>) -> Sampled {
    let [start, end] = [flow.start_ms, flow.end_ms].map(|at| Time::from_nanos(at.saturating_mul(NANOS_A_MILLI)));
    let headers = if flow.layer == Layer::Ip { flow.packets.saturating_mul(ETHERNET_HEADER) } else { 0 };
    Sampled {
        span: Span::new(start, end),
        ports: [flow.physical[0].or(flow.input), flow.physical[1].or(flow.output).filter(|_| !flow.dropped)],
        seen: match flow.seen {
            flow_decode::Seen::Ingress => Seen::Ingress,
            flow_decode::Seen::Egress => Seen::Egress,
            flow_decode::Seen::Unknown => Seen::Unknown,
        },
        conversation: conversation(flow.packet, flow.inner),
        packets: flow.packets,
        bytes: flow.bytes.saturating_add(headers),
        // Counts that are to be taken as they are may have been scaled by the switch.
        rate: sampling.or(flow.rate).filter(|_| sampling != Some(1)),
    }
}

fn discarded(Discard { input, output, reason, detail, packet, bytes }: Discard) -> Discarded {
    let reason = discard_reason(reason).map_or_else(|| format!("reason {reason}"), String::from);
    let reason = detail.map(|detail| format!("{reason} ({detail})")).unwrap_or(reason);
    Discarded { ports: [input, output], reason, conversation: conversation(packet, None), bytes }
}

impl Exporter {
    /// It stands by.
    pub fn new(settings: FlowExport, window: Duration, now: Time) -> Self {
        Self {
            settings,
            room: 0,
            standby: Some(Standby::default()),
            decoder: Decoder::default(),
            gatherer: Gatherer::new(window, now),
            decoded: Decoded::default(),
            heard: None,
            latest: None,
            earlier: (Default::default(), now),
            has_indexes: true,
        }
    }

    pub fn is_standing_by(&self) -> bool {
        self.standby.is_some()
    }

    /// Whether its datagrams come here, and have for so long that another server has stored all that came before them.
    pub fn is_heard(&self, now: Time) -> bool {
        self.heard
            .is_some_and(|heard| now.since(heard.end) < SILENCE && now.since(heard.start) > self.gatherer.window * 2)
    }

    /// Leaves its flows to another server, and keeps only the latest datagrams.
    pub fn stand_by(&mut self, now: Time) {
        if !self.is_standing_by() {
            *self = Self { room: self.room, heard: self.heard, ..Self::new(self.settings, self.gatherer.window, now) };
        }
        let oldest = now - HANDOVER - self.gatherer.window * 2;
        self.standby.iter_mut().for_each(|kept| kept.trim(oldest, self.room));
    }

    /// Goes on where the last holder left off, with the datagrams that have come since.
    pub fn take_over(&mut self, lease: &FlowLease, now: Time) {
        let Some(Standby { mut datagrams, .. }) = self.standby.take() else { return };
        self.decoder = Decoder::with_templates(&lease.templates);
        self.gatherer = Gatherer::new(self.gatherer.window, datagrams.front().map_or(now, |(at, _)| *at));
        if let Some(stored) = lease.progress {
            while let Some((at, datagram)) = datagrams.pop_front_if(|(at, _)| *at < stored.taken_at) {
                self.receive(&datagram, at);
            }
            self.gatherer.skip(stored.until);
        }
        datagrams.into_iter().for_each(|(at, datagram)| self.receive(&datagram, at));
    }

    pub fn set_window(&mut self, window: Duration) {
        self.gatherer.window = window;
    }

    fn gather(&mut self, now: Time) {
        let sampling = self.settings.sampling;
        self.latest = self.decoded.flows.last().map(|flow| (flow.format, sampling.or(flow.rate))).or(self.latest);
        self.gatherer.foresee(self.decoded.flows.iter().map(|flow| flow.packets));
        self.decoded.flows.drain(..).for_each(|flow| self.gatherer.add(&sampled(&flow, sampling), now));
        self.decoded.discards.drain(..).for_each(|discard| self.gatherer.add_discard(discarded(discard), now));
    }

    pub fn receive(&mut self, datagram: &[u8], now: Time) {
        let latest = Span::new(now, now);
        let unbroken = self.heard.filter(|heard| now.since(heard.end) < SILENCE);
        self.heard = Some(unbroken.map_or(latest, |heard| heard.hull(latest)));
        if let Some(kept) = &mut self.standby {
            kept.bytes += datagram.len();
            kept.datagrams.push_back((now, datagram.into()));
            return kept.trim(Time::MIN, self.room);
        }
        let now = now.floor(Duration::from_millis(1));
        self.decoder.decode(datagram, now.nanos() / NANOS_A_MILLI, &mut self.decoded);
        self.gather(now);
    }

    fn lately(&self, of: impl Fn(&Counts) -> u64) -> u64 {
        of(&self.decoder.counts()) - of(&self.earlier.0[0])
    }

    /// The share of what it has lately exported that never came.
    fn lost(&self) -> f64 {
        let share = |lost: u64, came: u64| lost as f64 / (lost + came).max(1) as f64;
        let datagrams = share(self.lately(|all| all.lost_datagrams), self.lately(|all| all.datagrams));
        let records =
            share(self.lately(|all| all.lost_records + all.dropped_by_exporter), self.lately(|all| all.records));
        1.0 - (1.0 - datagrams) * (1.0 - records)
    }

    /// Of the windows that have ended. `interface` is `None` if the switch gives no ifIndexes.
    pub fn take(&mut self, interface: Option<impl Fn(u32) -> Option<Interface>>, now: Time) -> Vec<FlowReport> {
        self.decoder.release(now.nanos() / NANOS_A_MILLI, &mut self.decoded);
        self.gather(now);
        if now.since(self.earlier.1) >= LATELY {
            self.earlier = ([self.earlier.0[1], self.decoder.counts()], now);
        }
        self.has_indexes = interface.is_some();
        self.gatherer.take(|index| interface.as_ref()?(index), self.lost(), now)
    }

    fn problems(&self, now: Time) -> Vec<String> {
        let Some(Span { end: heard, .. }) = self.heard else {
            let from = self.settings.exporter.map(|address| format!(" from {address}")).unwrap_or_default();
            return vec![format!("no flows have come{from}; point its export at flow_listen, and open that UDP port")];
        };
        let counted = |of: fn(&Counts) -> u64, noun: &str, what: &str| {
            (self.lately(of) > 0).then(|| format!("{} {what}", count(self.lately(of), noun)))
        };
        let unknown = &self.gatherer.unknown_indexes;
        let silence = now.since(heard);
        let delay = self.gatherer.delay();
        let all = [
            (silence > SILENCE + delay)
                .then(|| format!("it has sent no flows for {}; check its export", duration(silence))),
            (!self.has_indexes && !unknown.is_empty()).then(|| {
                "it gives no ifIndexes, so its samples cannot be placed on its ports; let this user read \
                 /interfaces/interface/state/ifindex, or read it by SNMP"
                    .into()
            }),
            (self.has_indexes && !unknown.is_empty()).then(|| {
                format!(
                    "its samples are of ifIndex {}, which none of its ports has; have it export the ifIndexes that it gives \
                     by SNMP, or check that flow_exporter is this switch's",
                    some_of(unknown.iter().map(u32::to_string))
                )
            }),
            (delay > SLOW).then(|| format!("its records take up to {}, and names wait for them; set its active timeout to 10 s", duration(delay))),
            (self.lost() >= 0.02).then(|| {
                format!("{} of what it exports is lost; check the path and its limit on exports", percent(self.lost()))
            }),
            counted(|all| all.damaged, "datagram", "could not be read; check that it sends only sFlow v5, IPFIX or NetFlow v9 here"),
            counted(|all| all.unsupported_version, "datagram", "had an old version; set it to sFlow v5, IPFIX or NetFlow v9"),
            counted(|all| all.without_template, "set", "of records had no template; have it send its templates every minute"),
            counted(|all| all.refused_templates, "template", "found no room, or had too many fields; those in use are kept"),
            counted(|all| all.only_totals, "record", "had only running totals; have it export octetDeltaCount"),
        ];
        all.into_iter().flatten().collect()
    }

    /// `None` for a switch that is not known to export.
    pub fn status(&self, name: &str, now: Time) -> Option<ExporterStatus> {
        let counts = self.decoder.counts();
        let format = self.latest.map(|(format, _)| match format {
            Format::Sflow => "sFlow",
            Format::Ipfix => "IPFIX",
            Format::NetflowV9 => "NetFlow v9",
        });
        (self.heard.is_some() || self.settings.exporter.is_some()).then(|| ExporterStatus {
            name: name.into(),
            last_heard: self.heard.map(|heard| heard.end),
            format: format.map(String::from),
            sampling: self.latest.and_then(|(_, rate)| rate),
            delay_seconds: self.gatherer.delay().as_secs_f64(),
            datagrams: counts.datagrams,
            records: counts.records,
            damaged: counts.damaged + counts.unsupported_version,
            lost_datagrams: counts.lost_datagrams,
            lost_records: counts.lost_records + counts.dropped_by_exporter,
            without_template: counts.without_template,
            refused_templates: counts.refused_templates,
            refused_records: self.gatherer.refused,
            problems: self.problems(now),
        })
    }
}
