//! Simulated weeks of five-minute records, put straight into a server's database, which folds them into hours and days.
//!
//! Their samples would take too long for a test; `month` goes the whole way.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::fmt::Write as _;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use ledger::answer::ClaimRow;
use ledger::model::owner::Owner;
use ledger::model::series::whole;
use ledger::model::time::{DAY, HOUR, SLOT, Span, Time};
use ledger::summary::owners::{Keep, Owners, Rest};
use ledger::summary::record::{Record, Slot, Way};
use ledger::topology::{Bundle, End, Link, Port};

use super::curve::between;
use super::feed::psql;
use super::{LINE, SPEED, owner, usual_port};
use crate::harness::served::Served;
use crate::harness::waiting::{now, pause};

/// A name that is markup to a page, and a formula to a spreadsheet.
pub const HOSTILE: &str = "=1+1,\"<script>alert(1)</script>";
const LINKS: [[&str; 2]; 2] = [["ny-sw:Wan1", "chi-sw:Wan1"], ["ny-sw:Wan2", "lon-sw:Wan1"]];

/// With `more` at its end.
pub fn configuration(more: &str) -> String {
    let mut text =
        "simulated = true\nlisten = '127.0.0.1:0'\nagent_listen = '127.0.0.1:0'\nretention = '1h'\n".to_owned();
    for (site, prefix) in [("ny", "198.18.0.0/17"), ("chi", "198.18.128.0/17"), ("lon", "198.19.0.0/16")] {
        text += &format!("[[site]]\nname = '{site}'\nprefixes = ['{prefix}']\n");
        text += &format!(
            "[[switch]]\nname = '{site}-sw'\nsite = '{site}'\nprofile = 'linux'\ngnmi = '127.0.0.1:1'\ntls = 'off'\n"
        );
    }
    let [chi, lon] = LINKS;
    format!(
        "{text}[[link]]\nname = 'ny-chi'\nends = {chi:?}\ncircuit = 'WAN-0042'\nmonthly_cost = 12_000
         [[link]]\nname = 'ny-lon'\nends = {lon:?}\nmonthly_cost = 4200.50
         [[team]]\nname = 'speech'\nusers = ['u1002', 'u1004']\n[[team]]\nname = 'vision'\nusers = ['u1001', 'u1003']\n{more}"
    )
}

pub struct Past {
    pub span: Span,
    /// When ny-lon has no records.
    pub hole: Span,
    /// For each link and each step that has a record: the bytes by user, both ways, and under "" the unclaimed ones.
    pub truth: [BTreeMap<Time, BTreeMap<String, u64>>; 2],
}

fn way(step: Span, loads: Vec<(Owner, f64)>, unclaimed: f64) -> Way {
    let bytes = |load: f64| whole(load * LINE * step.seconds());
    let row = |(owner, load): (Owner, f64)| ClaimRow {
        owner,
        host: Some("gpu".into()),
        bytes: bytes(load),
        owners: 1,
        ..ClaimRow::default()
    };
    let rows: Vec<ClaimRow> = loads.into_iter().map(row).collect();
    let ports = rows.iter().map(|row| ClaimRow { port: Some(usual_port(&row.owner)), ..row.clone() }).collect();
    let mut way = Way::default();
    way.claimed.is_known = true;
    way.claimed.reported.add(step);
    way.claimed.bytes = rows.iter().map(|row| row.bytes).sum();
    way.claimed.named = way.claimed.bytes;
    way.claimed.owners = Owners::from(rows).with_ports(ports);
    way.usage.measured.add(step);
    way.usage.time = SLOT;
    way.usage.bytes = way.claimed.bytes + bytes(unclaimed);
    way.usage.capacity = Some(SPEED);
    way.usage.peak = way.usage.bytes as f64 / LINE / step.seconds();
    way.usage.rated_seconds = step.seconds();
    way.usage.busy_seconds = way.usage.peak * step.seconds();
    way.slots.insert(step.start, Slot { time: SLOT, bytes: way.usage.bytes, gap: 0 });
    way
}

impl Past {
    /// Up to yesterday's end. From ny to chi, u1001 grows by 0.5% of the link a day. For half an hour each night u1003
    /// runs 400 small jobs at a time. On the last day u1002 is gone and u1004 is there. The rest is flat.
    fn record(&self, link: usize, step: Span, random: &mut Rng) -> Record {
        let day = step.start.since(self.span.start).as_secs_f64() / 86_400.0;
        let is_last_day = self.span.end.since(step.start) <= DAY;
        let by_day = 0.6 - 0.4 * (TAU * day).cos();
        let mut load = |share: f64| share * by_day * between(random, 0.8..1.2);
        let mut east =
            vec![(owner("svc-mirror", "mirrord", None), load(0.12)), (owner(HOSTILE, "curl", None), load(0.01))];
        let visitor = if is_last_day { ("u1004", 0.09) } else { ("u1002", 0.05) };
        east.push((owner(visitor.0, "python3", None), load(visitor.1)));
        if link == 0 {
            east.push((owner("u1001", "rsync", Some("884213")), load(0.2 + 0.005 * day.floor())));
            let is_night =
                step.start.since(step.start.floor(DAY)) < HOUR / 2 && self.span.end.since(step.start) <= DAY * 3;
            let first = step.start.nanos() / 1_000_000_000 % 10_000_000 * 10;
            let job = |number: i64| (owner("u1003", "train", Some(&(first + number).to_string())), load(0.001));
            east.extend((0..400).filter(|_| is_night).map(job));
        }
        let west = vec![(owner("u1001", "rsync", Some("884213")), load(0.02))];
        let end = |text: &str| Port::parse(text).map_or(End::Site(text.into()), End::Switch);
        let ends = LINKS[link].map(end);
        let ports = Bundle::from(Link { ends, ..Link::default() }).port_keys();
        Record { ports, ways: [way(step, east, load(0.03)), way(step, west, 0.0)], ..Record::default() }
    }

    /// Stores so many days, of which ny-lon has only the last eight.
    pub fn store(data_dir: &Path, days: u32, now: Time) -> Result<Self> {
        let end = (now - HOUR * 3).floor(DAY);
        let hole = Span::new(end - DAY * 5 + HOUR * 7, end - DAY * 5 + HOUR * 10);
        let mut past = Self { span: Span::new(end - DAY * days, end), hole, truth: Default::default() };
        let mut random = Rng::with_seed(1);
        let columns: Vec<String> = (1..=Rest::COUNT).map(|number| format!("rest_{number}")).collect();
        let mut script = format!(
            "BEGIN; COPY link_records (start, seconds, link, ports, body, {}) FROM STDIN;\n",
            columns.join(", ")
        );
        for (link, step) in past.span.steps(SLOT).flat_map(|step| [(0, step), (1, step)]) {
            if link == 1 && (hole.holds(step) || step.start < end - DAY * 8) {
                continue;
            }
            let mut record = past.record(link, step, &mut random);
            let truth = past.truth[link].entry(step.start).or_default();
            for way in &record.ways {
                *truth.entry(String::new()).or_default() += way.usage.bytes - way.claimed.bytes;
                for row in way.claimed.owners.ungrouped(None) {
                    *truth.entry(row.owner.who().into()).or_default() += row.bytes;
                }
            }
            record.fold(Keep::ByEachGrouping);
            let rests = (0..Rest::COUNT).map(|place| packed(&record.take_rest(place))).collect::<Result<Vec<_>>>()?;
            let ports: Vec<&str> = record.ports[0].union(&record.ports[1]).map(String::as_str).collect();
            let cells = [step.start.to_string(), "300".into(), link.to_string(), format!("{{{}}}", ports.join(","))];
            writeln!(script, "{}\t\\{}\t\\{}", cells.join("\t"), packed(&record)?, rests.join("\t\\"))?;
        }
        script += "\\.\nINSERT INTO folds_due (seconds, start) SELECT DISTINCT step, date_bin(step * interval '1 s', start, 'epoch')
            FROM link_records, unnest(ARRAY[3600, 86400]) AS step WHERE seconds = 300 ON CONFLICT DO NOTHING; COMMIT;";
        psql(data_dir, &script).map(|_| past)
    }

    /// An SQL condition: each of its hours and days has been folded, with its rates.
    pub fn is_folded(&self) -> String {
        let end = self.span.end;
        format!(
            "NOT EXISTS (SELECT FROM folds_due WHERE start < '{end}')
            AND NOT EXISTS (SELECT FROM link_records WHERE seconds > 300 AND rates_user IS NULL AND start < '{end}')"
        )
    }
}

/// Serves five such weeks until it is interrupted, or for as long as `script` runs in Node.js.
pub fn serve(script: Option<&str>) -> Result<()> {
    let served = Served::start(&configuration("[report]\ncurrency = 'USD'"))?;
    let past = Past::store(&served.data_dir(), 35, now())?;
    while psql(&served.data_dir(), &format!("SELECT {}", past.is_folded()))?.trim() != "t" {
        pause(Duration::from_secs(1))?;
    }
    if let Some(script) = script {
        return served.run_node(script);
    }
    println!("Five simulated weeks are at {}/usage, for 4 hours or until Ctrl-C.", served.url);
    pause(HOUR * 4).ok();
    Ok(())
}

/// As the server stores what it derives, in the text of a `bytea`.
pub fn packed(value: &impl serde::Serialize) -> Result<String> {
    Ok(format!("\\x{}", hex::encode(zstd::bulk::compress(&rmp_serde::to_vec(value)?, 1)?)))
}
