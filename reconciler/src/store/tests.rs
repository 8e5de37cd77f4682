use std::path::Path;

use lab::harness::database::citus_programs;
use lab::harness::sandbox::Sandbox;
use ledger::answer::Grouping;
use ledger::model::time::{HOUR, MINUTE, SLOT, Span};
use ledger::samples::books::{Books, Timing};
use ledger::summary::attendance::Attendance;
use ledger::summary::owners::Rest;
use ledger::summary::port_rates::PortRates;
use ledger::summary::presence::Gathering;
use ledger::summary::record::Record;
use ledger::topology::Port;

use super::backup::Database;
use super::due::Cover;
use super::packing::{unpack, unpack_extract};
use super::records::Beside;
use super::summaries::Kind;
use super::*;

#[track_caller]
fn assert_no_port_is_recorded(record: &Record) {
    for owners in record.ways.iter().flat_map(|way| [&way.claimed.owners, &way.full.owners]) {
        let rows = |by| owners.rows(Some(by), &Default::default()).into_iter().map(|(_, row)| (row.port, row.bytes));
        let all: u64 = rows(Grouping::User).map(|(_, bytes)| bytes).sum();
        assert_eq!(Vec::from_iter(rows(Grouping::Port)), Vec::from_iter((all > 0).then_some((None, all))));
    }
}

/// A backup from `fixtures/`, restored into the private database or into a cluster.
struct Restored {
    store: Store,
    database: Database,
    _kept: (tempfile::TempDir, Option<(lab::harness::database::Database, Sandbox)>),
}

impl Restored {
    async fn of(format: &str, citus: Option<&Path>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let sandbox = citus.map(|_| Sandbox::new()).transpose()?;
        let start = |(programs, sandbox)| {
            anyhow::Ok((lab::harness::database::Database::citus(&sandbox, programs, 2)?, sandbox))
        };
        let cluster = citus.zip(sandbox).map(start).transpose()?;
        let url = cluster.as_ref().map(|(cluster, _)| cluster.url());
        let database = Database::open(url.as_deref(), folder.path(), false).await?;
        database.restore(format!("{}/../fixtures/{format}/database.dump", env!("CARGO_MANIFEST_DIR")).as_ref()).await?;
        let store = Store::open(database.options.clone()).await?;
        assert_eq!(store.layout().is_distributed(), citus.is_some());
        Ok(Self { store, database, _kept: (folder, cluster) })
    }

    async fn close(self) -> Result<()> {
        self.store.close().await;
        self.database.close().await;
        Ok(())
    }
}

#[tokio::test]
async fn a_database_in_format_1_opens_whole() -> Result<()> {
    check_format_1(None).await
}

#[tokio::test]
async fn what_is_derived_in_format_2_opens_whole() -> Result<()> {
    check_format_2(None).await
}

#[tokio::test]
async fn both_formats_open_whole_on_citus() -> Result<()> {
    let Some(programs) = citus_programs() else { return Ok(()) };
    check_format_1(Some(&programs)).await?;
    check_format_2(Some(&programs)).await
}

#[tokio::test]
async fn many_may_ask_for_the_same_new_hour_at_once() -> Result<()> {
    let restored = Restored::of("format-1", None).await?;
    for hour in (0..5).map(|hours| terminal::now() + HOUR * hours) {
        futures_util::future::try_join_all((0..8).map(|_| restored.store.prepare_for(hour))).await?;
    }
    restored.close().await
}

/// Its fleet is simulated: 80 hosts and their switches for 10 minutes, with a gap in the second five.
async fn check_format_1(citus: Option<&Path>) -> Result<()> {
    let restored = Restored::of("format-1", citus).await?;
    let store = &restored.store;
    let (sources, start) = (store.sources().await?, store.first_report().await?.unwrap());
    let (span, always) = (Span::new(start, start + SLOT * 2), Span::new(start - HOUR * 24, start + HOUR * 24));

    let packed = store.reports(&sources.iter().collect::<Vec<_>>(), Reach::around(always), 1).await?;
    // All are sealed, but for one that came later and one that is long.
    assert_eq!(packed.sources.iter().map(|source| source.reports.len()).sum::<usize>(), 86 * 60 + 2);
    let topology = Default::default();
    assert_eq!(packed.enter(&mut Books::new(&topology, Timing::default(), span.end)), []);
    let port = Port::parse("ny-sw:Wan1").unwrap().key().to_string();
    let converted = store
        .records(
            &store.cover(span, SLOT).await?,
            &[port],
            Beside { rests: &Vec::from_iter(0..Rest::COUNT), rates: &[] },
        )
        .await?;
    let record = Record::of_all(converted.iter().map(|one| one.unpack(|_, _| true).unwrap()));
    assert!(
        record
            .ways
            .iter()
            .all(|way| way.slots.len() == 2 && !way.claimed.owners.rows(None, &Default::default()).is_empty())
    );
    assert_no_port_is_recorded(&record);
    let in_the_view =
        "SELECT sum(measured_bytes)::bigint FROM link_rates WHERE from_site = 'chi' AND time >= $1 AND time < $2";
    let in_the_view =
        sqlx::query_scalar::<_, i64>(in_the_view).bind(timestamp::Stamp(span.start)).bind(timestamp::Stamp(span.end));
    assert_eq!(in_the_view.fetch_one(&store.pool).await?.unsigned_abs(), record.ways[0].usage.bytes);
    assert_eq!((store.tally(span).await?.agents, store.presences("u4", span).await?.len()), (80, 2));
    store.mark_new_minutes(always.start, span.end).await?;
    assert_eq!(store.slots_due(span).await?, [start, start + SLOT], "what has samples is made again");
    assert!(!store.findings(Which::During(always, Some(&["ny-chi".into()]))).await?.is_empty());
    assert_eq!([store.silences(start).await?.len(), store.join_tokens(start).await?.len()], [1, 1]);
    assert_eq!(store.deeds(always, true, 10).await?.len(), 3);
    assert!(store.credential("host-0").await?.is_some_and(|known| known.hash.is_some()));
    assert!(!store.adopt(&[], span.end + HOUR, HOUR).await?[0].entries.is_empty());
    restored.close().await
}

/// Its fleet is simulated: two hosts on a link that is full for five of twenty minutes, with a gap and a hole.
async fn check_format_2(citus: Option<&Path>) -> Result<()> {
    let restored = Restored::of("format-2", citus).await?;
    let store = &restored.store;
    let start = (store.first_report().await?.unwrap() + SLOT).floor(HOUR);
    let (span, ports) = (Span::new(start, start + SLOT * 4), [Port::parse("ny-sw:Wan1").unwrap().key().to_string()]);

    let mut merged = Vec::new();
    for step in [MINUTE, SLOT] {
        let packed = store
            .records(&Cover(vec![(step, span)]), &ports, Beside { rests: &Vec::from_iter(0..Rest::COUNT), rates: &[] })
            .await?;
        merged.push(Record::of_all(packed.iter().map(|one| one.unpack(|_, _| true).unwrap())));
    }
    let minutes = store.link_minutes(span, &ports, true).await?.into_iter().map(|one| one.unpack().unwrap());
    merged.push(Record::of_all(minutes.filter_map(|minute| minute.record(span))));
    for record in merged {
        assert_no_port_is_recorded(&record);
        let way = record.ways.iter().max_by_key(|way| way.usage.bytes).unwrap();
        let users = way.claimed.owners.rows(Some(Grouping::User), &Default::default()).len();
        assert_eq!(
            (way.usage.bytes, way.claimed.bytes, way.full.time.as_secs(), users),
            (582_695_337_450, 582_612_751_967, 290, 2)
        );
    }

    let cover = Cover(vec![(MINUTE, span)]);
    let bodies = async |kind| -> Result<Vec<Vec<u8>>> {
        let all = store.summaries(kind, &cover, i16::MIN..=i16::MAX).await?;
        assert!(all.len() >= 20);
        Ok(all.into_iter().map(|one| one.body).collect())
    };
    bodies(Kind::Extract).await?.iter().try_for_each(|body| unpack_extract(body).map(drop))?;
    bodies(Kind::Links).await?.iter().try_for_each(|body| unpack::<Vec<Record>>(body).map(drop))?;
    bodies(Kind::Owners).await?.iter().try_for_each(|body| unpack::<Gathering>(body).map(drop))?;
    bodies(Kind::Attendance).await?.iter().try_for_each(|body| unpack::<Attendance>(body).map(drop))?;
    bodies(Kind::Ports).await?.iter().try_for_each(|body| unpack::<PortRates>(body).map(drop))?;
    restored.close().await
}
