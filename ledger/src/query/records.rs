//! Where the query gets one link's records from.

use std::convert::Infallible;
use std::time::Duration;

use crate::answer::Grouping;
use crate::model::time::Span;
use crate::summary::link_samples::LinkSamples;
use crate::summary::port_rates::PortRates;
use crate::summary::record::Record;
use crate::summary::summarise::Summariser;

/// Stored records are only a cache: each of these gives what [`Summariser`] would make of the samples.
pub trait Records {
    type Error;

    /// With its owners by that grouping, at least.
    fn record(&self, span: Span, by: Option<Grouping>) -> Result<Record, Self::Error>;

    /// The same for a long time that is only compared with, of which the largest owners will do.
    fn past(&self, span: Span, by: Option<Grouping>) -> Result<Record, Self::Error> {
        self.record(span, by)
    }

    /// One for each step of `span`. A step is a whole number of minutes.
    fn steps(&self, span: Span, step: Duration, by: Option<Grouping>) -> Result<Vec<Record>, Self::Error> {
        span.steps(step).map(|step| self.record(step, by)).collect()
    }

    /// Runs `work` on the samples of `span`; `None` if they have expired. Their claims may lack owners unless asked for.
    fn samples<T>(
        &self,
        span: Span,
        with_owners: bool,
        work: impl FnOnce(&LinkSamples) -> T,
    ) -> Result<Option<T>, Self::Error>;

    /// The edge ports' rates in the minutes of `span`. A host's link has no suspects.
    fn ports(&self, _span: Span) -> Result<Vec<PortRates>, Self::Error> {
        Ok(Vec::new())
    }
}

/// Samples at hand answer for themselves.
impl Records for Summariser<'_> {
    type Error = Infallible;

    fn record(&self, span: Span, _: Option<Grouping>) -> Result<Record, Infallible> {
        Ok(self.record(span))
    }

    fn samples<T>(&self, _: Span, _: bool, work: impl FnOnce(&LinkSamples) -> T) -> Result<Option<T>, Infallible> {
        Ok(Some(work(self.samples)))
    }
}
