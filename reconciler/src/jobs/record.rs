//! Saves a finding together with what is to be sent of it.

use anyhow::Result;
use ledger::findings::delivery::{Action, Event, Target};
use ledger::findings::{Evidence, Finding};
use terminal::now;

use crate::notify;
use crate::state::Server;
use crate::store::Desk;

/// What has become of a finding.
#[derive(Default)]
pub struct Step {
    pub evidence: Option<Evidence>,
    pub action: Option<Action>,
    /// It was done there, so PagerDuty need not be told.
    pub is_known_to_pagerduty: bool,
}

impl Server {
    pub async fn record(&self, desk: &mut Desk, finding: &mut Finding, step: Step) -> Result<()> {
        let Some(action) = step.action else {
            return desk.save(finding, step.evidence.as_ref(), self.pace()).await;
        };
        tracing::info!("{} {}: {}", finding.id, action.event().name(), finding.summary);
        let mut targets = notify::targets(&self.config, finding, action);
        targets.retain(|&target| target != Target::PagerDuty || !step.is_known_to_pagerduty);
        let targets = finding.post(action, &targets, now());
        desk.save(finding, step.evidence.as_ref(), self.pace()).await?;
        let mut answer = None;
        if action.event() == Event::Trigger {
            let latest = desk.answers(finding).await?.latest.unwrap_or_default();
            let at = if latest.explanation.is_some() || latest.diagnosis.is_some() { latest.at } else { now() };
            answer = Some(Evidence { at, summary: finding.summary.clone(), ..latest });
        }
        if let Some(answer) = answer.as_ref().filter(|_| action != Action::Update) {
            desk.save_page(finding, answer).await?;
        }
        for target in targets {
            desk.post(&notify::letter(&self.config, finding, action, target, answer.as_ref(), now())).await?;
        }
        Ok(())
    }
}
