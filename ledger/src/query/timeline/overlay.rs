//! Lays ports over a chart's gaps. Their rates are kept only by the minute, so a long chart reads few of those.

use std::collections::BTreeMap;

use super::{Chart, Gap, PortLine};
use crate::answer::Direction;
use crate::model::series::{Grid, Series, in_bits, mean};
use crate::model::time::{MINUTE, Span};
use crate::query::records::Records;
use crate::summary::port_rates::{self, PortRate};
use crate::topology::Port;

/// The most minutes that one direction of a long chart reads, beyond one for each step.
const MOST_MINUTES: usize = 360;

pub struct Overlay<'a, R> {
    pub records: &'a R,
    pub ports: &'a [Port],
    pub direction: &'a Direction,
    pub grid: &'a Grid,
}

/// The whole minutes that are `kept` of each step that a gap reaches into.
fn minutes_of(gaps: &[Gap], grid: &Grid, kept: Span) -> BTreeMap<usize, Vec<Span>> {
    let minutes = |step: usize| {
        let span = grid.span(step..step + 1);
        gaps.iter().find_map(|gap| Span::new(gap.start, gap.end).overlap(span))?;
        let span = span.overlap(kept)?;
        let whole = Grid::of_steps(Span::new(span.start, span.end.floor(MINUTE)), MINUTE);
        Some((step, (0..whole.len).map(|minute| whole.span(minute..minute + 1)).collect()))
    };
    (0..grid.len).filter_map(minutes).collect()
}

/// At most `most` of them: the middle one of each of that many equal parts.
fn spread(minutes: &[Span], most: usize) -> impl Iterator<Item = Span> {
    let parts = most.min(minutes.len());
    (0..parts).map(move |part| minutes[(part * 2 + 1) * minutes.len() / (parts * 2)])
}

impl<R: Records> Overlay<'_, R> {
    /// Each port's name and rates, those on the sending side first.
    fn read(&self, grid: &Grid) -> Result<Vec<(String, Series)>, R::Error> {
        if self.ports.is_empty() {
            return Ok(Vec::new());
        }
        let minutes = self.records.ports(grid.span(0..grid.len))?;
        let names: Vec<String> = self.ports.iter().map(Port::to_string).collect();
        let side = |inbound: bool| {
            // A port beyond the link's own two sites is taken to be where the gap comes from.
            let is_wanted = |port: &PortRate| {
                names.contains(&port.occupant.port) && (Some(&port.site) != self.direction.to_site.as_ref()) == inbound
            };
            port_rates::series(&minutes, inbound, grid, is_wanted)
        };
        let both = [true, false].into_iter().flat_map(side);
        Ok(both.map(|(port, series)| (port.occupant.port.clone(), series)).collect())
    }

    /// From every minute of a short chart.
    pub fn throughout(&self, chart: &mut Chart) -> Result<(), R::Error> {
        let line = |(port, series): (String, Series)| PortLine { port, bps: in_bits(&series) };
        chart.ports = self.read(self.grid)?.into_iter().map(line).collect();
        Ok(())
    }

    /// From the minutes of a long chart's gaps, as far as those are `kept`.
    pub fn over_gaps(&self, chart: &mut Chart, kept: Span) -> Result<(), R::Error> {
        let steps = minutes_of(&chart.gaps, self.grid, kept);
        let most = (MOST_MINUTES / steps.len().max(1)).max(1);
        let mut rates: BTreeMap<String, Vec<Series>> = BTreeMap::new();
        for (&step, minutes) in &steps {
            for minute in spread(minutes, most) {
                for (port, series) in self.read(&Grid::of_steps(minute, MINUTE))? {
                    rates.entry(port).or_insert_with(|| vec![Vec::new(); self.grid.len])[step].extend(series);
                }
            }
        }
        let line = |(port, steps): (String, Vec<Series>)| {
            let means: Series = steps.iter().map(|rates| mean(rates)).collect();
            PortLine { port, bps: in_bits(&means) }
        };
        chart.ports = rates.into_iter().map(line).collect();
        chart.ports_sampled = !chart.ports.is_empty() && steps.values().any(|minutes| minutes.len() > most);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::convert::Infallible;

    use super::*;
    use crate::answer::{Grouping, Occupant};
    use crate::model::time::{DAY, HOUR, Time};
    use crate::summary::link_samples::LinkSamples;
    use crate::summary::port_rates::PortRates;
    use crate::summary::record::Record;

    /// A port that carries 1,000 B/s in the first half of each hour and nothing in the second, and one that is never kept.
    #[derive(Default)]
    struct Filer {
        minutes_read: Cell<usize>,
    }

    impl Records for Filer {
        type Error = Infallible;

        fn record(&self, _: Span, _: Option<Grouping>) -> Result<Record, Infallible> {
            Ok(Record::default())
        }

        fn samples<T>(&self, _: Span, _: bool, _: impl FnOnce(&LinkSamples) -> T) -> Result<Option<T>, Infallible> {
            Ok(None)
        }

        fn ports(&self, span: Span) -> Result<Vec<PortRates>, Infallible> {
            let minute = |span: Span| {
                self.minutes_read.set(self.minutes_read.get() + 1);
                let rate = if span.start.since(span.start.floor(HOUR)) < HOUR / 2 { 1000.0 } else { 0.0 };
                let port = PortRate {
                    occupant: Occupant { port: "ny-sw:Ethernet10".into(), ..Occupant::default() },
                    site: "ny".into(),
                    onward: None,
                    unclaimed: [vec![rate], vec![0.0]],
                };
                PortRates { span, window: MINUTE, ports: vec![port], ..PortRates::default() }
            };
            Ok(span.steps(MINUTE).map(minute).collect())
        }
    }

    fn hours(first: u32, last: u32) -> Span {
        let start = Time::default() + DAY * 20_000;
        Span::new(start + HOUR * first, start + HOUR * last)
    }

    /// A week's chart, and the minutes that were read for it.
    fn laid(gap: Span, kept: Span) -> (Chart, usize) {
        let records = Filer::default();
        let ports = ["ny-sw:Ethernet10", "ny-sw:Ethernet11"].map(|name| Port::parse(name).unwrap());
        let direction = Direction { to_site: Some("chi".into()), ..Direction::default() };
        let grid = Grid::of_steps(hours(0, 168), HOUR);
        let gap = Gap { start: gap.start, end: gap.end, unclaimed_bps: 4000, uncertainty_bps: 1 };
        let mut chart = Chart { gaps: vec![gap], ..Chart::default() };
        let overlay = Overlay { records: &records, ports: &ports, direction: &direction, grid: &grid };
        let Ok(()) = overlay.over_gaps(&mut chart, kept);
        (chart, records.minutes_read.get())
    }

    #[test]
    fn a_gap_that_is_shorter_than_a_step_has_the_mean_of_that_step_and_no_other_is_read() {
        let start = hours(5, 6).start;
        let (chart, minutes) = laid(Span::new(start + MINUTE, start + MINUTE * 9), hours(0, 168));
        assert_eq!(chart.ports.len(), 1);
        assert_eq!(chart.ports[0].bps[4..7], [None, Some(4000), None]);
        assert_eq!(minutes, 60);
        assert!(!chart.ports_sampled);
    }

    #[test]
    fn a_gap_of_a_week_reads_few_minutes_and_says_so() {
        let (chart, minutes) = laid(hours(0, 168), hours(0, 168));
        assert_eq!(chart.ports[0].bps, [Some(4000); 168]);
        assert!(minutes <= MOST_MINUTES, "{minutes}");
        assert!(chart.ports_sampled);
    }

    #[test]
    fn a_port_is_not_known_where_its_minutes_have_expired() {
        let (chart, _) = laid(hours(10, 14), hours(12, 168));
        assert_eq!(chart.ports[0].bps[10..15], [None, None, Some(4000), Some(4000), None]);
        assert!(laid(hours(10, 12), hours(12, 168)).0.ports.is_empty());
    }
}
