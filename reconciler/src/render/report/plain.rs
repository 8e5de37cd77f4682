//! For a terminal, and for the mail's text.

use ledger::daily_report::{Exception, WanWay};
use ledger::model::text::{fit, table};
use terminal::layout::{labelled, sentence};

use super::Shown;
use super::exceptions::{List, tag};
use super::heading::NO_DATA;
use super::links::{COLUMNS, Section, remarks, teams};

/// Uplinks are told apart by their own switches, at whichever end those are, and parallel links by their names.
fn label(way: &WanWay, all: &[WanWay]) -> String {
    if let Some(switches) = way.link.strip_suffix(":uplinks") {
        format!("{} {}", fit(switches, 16), if way.from.starts_with(switches) { "up" } else { "down" })
    } else if all.iter().any(|other| other.way == way.way && other.link != way.link) {
        format!("{}\n  {}", fit(&way.link, 20), fit(&way.way, 18))
    } else {
        fit(&way.way, 18)
    }
}

fn owners(way: &WanWay) -> Option<String> {
    let teams = teams(way).map(|teams| {
        let heading = teams.heading.iter().map(|cell| cell.to_uppercase()).collect();
        let rows = [heading].into_iter().chain(teams.rows).chain([teams.total]);
        let indented = |mut row: Vec<String>| {
            row[0] = format!("  {}", fit(&row[0], 60));
            row
        };
        table(&rows.map(indented).collect::<Vec<_>>(), &[1, 2, 3])
    });
    let remarks = remarks(way).into_iter().map(|(label, words)| labelled(&format!("  {label}"), 17, &words));
    let body: String = teams.into_iter().chain(remarks).collect();
    (!body.is_empty()).then(|| sentence(&format!("{} on {}", way.way, way.link)) + &body)
}

impl Shown<'_> {
    fn list_as_text(&self, list: &List) -> String {
        let words = |one: &&Exception| {
            labelled(&tag(one).to_uppercase(), 10, &one.summary)
                + &labelled("", 10, &format!("{} {}", self.standing(one), self.extent(one)))
        };
        let lines = list.listed.iter().map(words).chain(list.rest.as_deref().map(sentence));
        format!("{}\n{}", list.title.to_uppercase(), lines.collect::<String>())
    }

    fn figures_as_text(&self, section: &Section) -> String {
        let heading: Vec<String> = [section.short].into_iter().chain(COLUMNS).map(str::to_uppercase).collect();
        let row = |way: &WanWay| [label(way, section.ways)].into_iter().chain(self.figures(way)).collect();
        let rows: Vec<Vec<String>> = [heading].into_iter().chain(section.ways.iter().map(row)).collect();
        table(&rows, &[1, 2, 3, 4, 5, 6, 7, 8])
    }

    pub fn text(&self) -> String {
        let mut parts = vec![sentence(&self.subject()) + &sentence(&self.standfirst())];
        parts.extend((!self.report.has_data()).then(|| sentence(NO_DATA)));
        parts.extend(self.exception_lists().iter().map(|list| self.list_as_text(list)));
        for section in self.sections() {
            parts.push(self.figures_as_text(&section));
            parts.extend(section.ways.iter().filter_map(owners));
        }
        let mut notes = String::new();
        for (label, lines) in self.notes() {
            for (place, line) in lines.iter().enumerate() {
                notes += &labelled(&if place == 0 { label.to_uppercase() } else { String::new() }, 10, line);
            }
        }
        parts.push(notes);
        parts.join("\n")
    }
}
