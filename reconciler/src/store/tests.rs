use ledger::model::time::Span;
use ledger::samples::books::{Books, Timing};
use ledger::summary::rollup::SLOT;

use super::backup::Database;
use super::*;

/// Its fleet is simulated: 80 hosts and their switches for 10 minutes, with a gap in the second five.
#[tokio::test]
async fn a_database_in_format_1_opens_whole() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let database = Database::open(None, folder.path(), false).await?;
    database.restore(concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/format-1/database.dump").as_ref()).await?;
    let store = Store::open(database.options.clone()).await?;
    let (sources, start) = (store.sources().await?, store.first_report().await?.unwrap());
    let (span, always) = (Span::new(start, start + SLOT * 2), Span::new(start - HOUR * 24, start + HOUR * 24));

    let packed = store.reports(&sources.iter().collect::<Vec<_>>(), Reach::around(always), 1).await?;
    // All are sealed, but for one that came later and one that is long.
    assert_eq!(packed.sources.iter().map(|(.., reports)| reports.len()).sum::<usize>(), 86 * 60 + 2);
    let topology = Default::default();
    packed.enter(&mut Books::new(&topology, Timing::default(), span.end))?;
    let digested = store.digests(Some("chi ny "), span).await?.unpack()?;
    assert_eq!((digested.links["chi ny "].len(), digested.coverage(span).ports_with_agents), (10, 80));
    assert!(store.rollup("chi ny ", span).await?.ways.iter().all(|way| way.beats.len() == 2 && !way.owners.is_empty()));
    assert_eq!((store.tally(span).await?.agents, store.presences("u4", span).await?.len()), (80, 2));
    let month = Span::new(start - HOUR * 400, start + HOUR * 400);
    let beats = async || anyhow::Ok(store.rollup("chi ny ", month).await?.ways[0].beats.len());
    assert_eq!([beats().await?, beats().await?], [2, 2]);
    let emptied =
        ledger::summary::rollup::Closed { links: vec![("chi ny ".into(), Default::default())], ..Default::default() };
    store.roll_up(start, None, Some(emptied)).await?;
    assert_eq!(beats().await?, 1, "a day that is remembered follows its slots");
    assert!(!store.findings(Which::During(always, Some("ny-chi"))).await?.is_empty());
    assert_eq!([store.silences(start).await?.len(), store.join_tokens(start).await?.len()], [1, 1]);
    assert_eq!(store.deeds(always, true, 10).await?.len(), 3);
    assert!(store.credential("host-0").await?.is_some_and(|known| known.hash.is_some()));
    assert!(!store.adopt(&[], span.end + HOUR, HOUR).await?[0].entries.is_empty());
    store.close().await;
    database.close().await;
    Ok(())
}
