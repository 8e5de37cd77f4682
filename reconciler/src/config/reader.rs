//! Reads TOML key by key, collecting every mistake with its line instead of stopping at the first.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use ledger::model::text::near_matches;
use ledger::model::time::Time;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::sources::Source;
use super::{Mistake, Mistakes};

struct Part<'a> {
    source: &'a Source,
    line_ends: Vec<usize>,
    /// The lines of the parts before it.
    before: usize,
}

/// A configuration with the files that it includes. Lines are numbered through all of them, until they are shown.
pub struct File<'a> {
    parts: Vec<Part<'a>>,
    mistakes: RefCell<Vec<Mistake>>,
    warnings: RefCell<Vec<Mistake>>,
}

/// A value, and the part that it is in.
#[derive(Clone, Copy)]
struct Item<'a>(&'a Spanned<DeValue<'a>>, usize);

/// A value and its line.
#[derive(Clone, Debug)]
pub struct At<T> {
    pub value: T,
    pub line: usize,
}

impl<'a> File<'a> {
    pub fn new(sources: &'a [Source]) -> Self {
        let mut lines = 0;
        let part = |source: &'a Source| {
            let (line_ends, before): (Vec<usize>, _) =
                (source.text.match_indices('\n').map(|(at, _)| at).collect(), lines);
            lines += line_ends.len() + 1;
            Part { source, line_ends, before }
        };
        Self { parts: sources.iter().map(part).collect(), mistakes: RefCell::default(), warnings: RefCell::default() }
    }

    fn line(&self, part: usize, offset: usize) -> usize {
        self.parts[part].before + self.parts[part].line_ends.partition_point(|&end| end < offset) + 1
    }

    fn line_of(&self, Item(value, part): Item) -> usize {
        self.line(part, value.span().start)
    }

    fn at(&self, line: usize, cause: impl Into<String>) -> Mistake {
        let part = &self.parts[self.parts.partition_point(|part| part.before < line).saturating_sub(1)];
        Mistake { file: part.source.path.display().to_string(), line: line - part.before, cause: cause.into() }
    }

    /// In words, for a message about another line.
    pub fn place(&self, line: usize) -> String {
        let Mistake { file, line, .. } = self.at(line, "");
        if self.parts.len() == 1 { format!("line {line}") } else { format!("line {line} of {file}") }
    }

    pub fn refuse(&self, line: usize, cause: impl Into<String>) {
        self.mistakes.borrow_mut().push(self.at(line, cause));
    }

    pub fn warn(&self, line: usize, cause: impl Into<String>) {
        self.warnings.borrow_mut().push(self.at(line, cause));
    }

    pub fn parse(&self) -> Result<Vec<Spanned<DeTable<'a>>>, Mistakes> {
        let parse = |(place, part): (usize, &Part<'a>)| {
            DeTable::parse(&part.source.text).map_err(|error| {
                let line = self.line(place, error.span().map_or(0, |span| span.start));
                Mistakes(vec![self.at(line, format!("this is not valid TOML: {}", error.message()))])
            })
        };
        self.parts.iter().enumerate().map(parse).collect()
    }

    pub fn top(&'a self, documents: &'a [Spanned<DeTable<'a>>]) -> Table<'a> {
        let table = |part: usize, title: Option<&str>| {
            Table::new(self, documents[part].get_ref(), part, title, self.line(part, 0))
        };
        let mut top = table(0, None);
        top.included = (1..documents.len()).map(|part| table(part, Some("an included file"))).collect();
        top
    }

    /// The warnings, if there were no mistakes.
    pub fn finish(&self) -> Result<Vec<Mistake>, Mistakes> {
        let mut mistakes = self.mistakes.take();
        mistakes.sort();
        // A mistaken default is found once for each switch.
        mistakes.dedup();
        if mistakes.is_empty() { Ok(self.warnings.take()) } else { Err(Mistakes(mistakes)) }
    }
}

/// When it is dropped, the keys that nobody asked for are refused.
pub struct Table<'a> {
    pub file: &'a File<'a>,
    entries: &'a DeTable<'a>,
    title: Option<String>,
    pub line: usize,
    known: Vec<&'static str>,
    part: usize,
    /// What stands for the keys that it lacks, and the part that this is in.
    defaults: Option<(&'a DeTable<'a>, usize)>,
    /// Their sections follow its own.
    included: Vec<Self>,
}

impl<'a> Table<'a> {
    fn new(file: &'a File<'a>, entries: &'a DeTable<'a>, part: usize, title: Option<&str>, line: usize) -> Self {
        Self {
            file,
            entries,
            title: title.map(String::from),
            line,
            known: Vec::new(),
            part,
            defaults: None,
            included: Vec::new(),
        }
    }

    pub fn fall_back_on(&mut self, defaults: Option<&Self>) {
        self.defaults = defaults.map(|defaults| (defaults.entries, defaults.part));
    }

    fn find(&self, key: &str) -> Option<Item<'a>> {
        [(self.entries, self.part)]
            .into_iter()
            .chain(self.defaults)
            .find_map(|(entries, part)| Some(Item(entries.get(key)?, part)))
    }

    fn get(&mut self, key: &'static str) -> Option<Item<'a>> {
        self.known.push(key);
        self.find(key)
    }

    fn refuse(&self, item: Item, cause: impl Into<String>) {
        self.file.refuse(self.file.line_of(item), cause);
    }

    pub fn has(&self, key: &str) -> bool {
        self.find(key).is_some()
    }

    /// The key's line, if it is written here and is no default.
    pub fn own(&self, key: &str) -> Option<usize> {
        self.entries.get(key).map(|value| self.file.line_of(Item(value, self.part)))
    }

    pub fn require(&self, key: &str, example: &str) {
        if !self.has(key) {
            self.file.refuse(
                self.line,
                format!("{} needs {key}, such as {key} = {example}", self.title.as_deref().unwrap_or("the file")),
            );
        }
    }

    fn convert<T>(&self, key: &str, item: Item, parse: impl Fn(&str) -> Result<T, String>) -> Option<At<T>> {
        let parsed = item.0.get_ref().as_str().ok_or_else(|| "write it as text in quotes".to_owned()).and_then(parse);
        parsed
            .map(|value| At { value, line: self.file.line_of(item) })
            .map_err(|cause| self.refuse(item, format!("{key}: {cause}")))
            .ok()
    }

    /// `None` if it is absent or mistaken.
    pub fn text<T>(&mut self, key: &'static str, parse: impl Fn(&str) -> Result<T, String>) -> Option<At<T>> {
        self.get(key).and_then(|item| self.convert(key, item, parse))
    }

    /// From the folder of the file that it is written in.
    pub fn path(&mut self, key: &'static str) -> Option<PathBuf> {
        let item = self.get(key)?;
        let folder = self.file.parts[item.1].source.path.parent().unwrap_or(Path::new(""));
        self.convert(key, item, |text| if text.is_empty() { Err("it is empty".into()) } else { Ok(folder.join(text)) })
            .map(|at| at.value)
    }

    pub fn integer(&mut self, key: &'static str, range: std::ops::RangeInclusive<i32>) -> Option<i32> {
        let item = self.get(key)?;
        let number =
            item.0.get_ref().as_integer().and_then(|number| i32::from_str_radix(number.as_str(), number.radix()).ok());
        let number = number.filter(|number| range.contains(number));
        if number.is_none() {
            self.refuse(
                item,
                format!("{key}: write a whole number from {} to {}, without quotes", range.start(), range.end()),
            );
        }
        number
    }

    /// Whole or with a fraction.
    pub fn amount(&mut self, key: &'static str) -> Option<f64> {
        let item = self.get(key)?;
        let value = item.0.get_ref();
        let whole = value.as_integer().filter(|number| number.radix() == 10).map(|number| number.as_str());
        let amount = whole.or(value.as_float().map(|number| number.as_str())).and_then(|text| text.parse().ok());
        let amount = amount.filter(|amount| (0.0..=1e12).contains(amount));
        if amount.is_none() {
            self.refuse(
                item,
                format!("{key}: write a number like 4200 or 4200.50, without quotes, commas or a currency"),
            );
        }
        amount
    }

    pub fn flag(&mut self, key: &'static str) -> bool {
        let Some(item) = self.get(key) else { return false };
        item.0.get_ref().as_bool().unwrap_or_else(|| {
            self.refuse(item, format!("{key}: write true or false, without quotes"));
            false
        })
    }

    /// A past instant, in quotes or not.
    pub fn time(&mut self, key: &'static str) -> Option<Time> {
        let item = self.get(key)?;
        let text =
            item.0.get_ref().as_datetime().map(ToString::to_string).or(item.0.get_ref().as_str().map(String::from));
        let cause = match text.and_then(|text| text.trim().parse::<jiff::Timestamp>().ok()).map(Time::from) {
            Some(time) if time <= terminal::now() => return Some(time),
            Some(_) => "that is in the future; it can only correct the past",
            None => "write a date and time with its offset, like 2026-12-15T09:00:00Z or 2026-12-15T03:00:00-06:00",
        };
        self.refuse(item, format!("{key}: {cause}"));
        None
    }

    /// The items of a list that are not mistaken.
    pub fn items<T>(&mut self, key: &'static str, parse: impl Fn(&str) -> Result<T, String>) -> Vec<At<T>> {
        self.list(key, parse).into_iter().flat_map(|list| list.value).flatten().collect()
    }

    /// A list of texts. Mistaken items are `None`.
    pub fn list<T>(
        &mut self,
        key: &'static str,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Option<At<Vec<Option<At<T>>>>> {
        let list = self.get(key)?;
        let Some(items) = list.0.get_ref().as_array() else {
            self.refuse(list, format!("{key}: write it as a list, in [ and ]"));
            return None;
        };
        Some(At {
            value: items.iter().map(|item| self.convert(key, Item(item, list.1), &parse)).collect(),
            line: self.file.line_of(list),
        })
    }

    fn child(&self, title: &str, item: Item<'a>) -> Option<Self> {
        let entries = item.0.get_ref().as_table().or_else(|| {
            self.refuse(item, format!("write this as a section under {title}"));
            None
        })?;
        Some(Self::new(self.file, entries, item.1, Some(title), self.file.line_of(item)))
    }

    pub fn section(&mut self, key: &'static str) -> Option<Self> {
        self.get(key).and_then(|item| self.child(&format!("[{key}]"), item))
    }

    pub fn sections(&mut self, key: &'static str) -> Vec<Self> {
        let mut sections = Vec::new();
        if let Some(list) = self.get(key) {
            match list.0.get_ref().as_array() {
                Some(items) => sections
                    .extend(items.iter().filter_map(|item| self.child(&format!("[[{key}]]"), Item(item, list.1)))),
                None => self.refuse(list, format!("write [[{key}]], with two brackets, above each {key}")),
            }
        }
        sections.extend(self.included.iter_mut().flat_map(|other| other.sections(key)));
        sections
    }
}

impl Drop for Table<'_> {
    fn drop(&mut self) {
        for key in self.entries.keys().filter(|key| !self.known.contains(&key.get_ref().as_ref())) {
            let near = near_matches(key.get_ref(), self.known.iter().map(ToString::to_string));
            let hint = near.first().map_or_else(
                || format!("the keys are {}", self.known.join(", ")),
                |near| format!("did you mean {near}?"),
            );
            let place = self.title.as_ref().map_or(String::new(), |title| format!(" in {title}"));
            self.file.refuse(
                self.file.line(self.part, key.span().start),
                format!("unknown key \"{}\"{place}; {hint}", key.get_ref()),
            );
        }
    }
}
