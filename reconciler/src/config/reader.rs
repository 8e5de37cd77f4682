//! Reads TOML key by key, collecting every mistake with its line instead of stopping at the first.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use ledger::text::near_matches;
use ledger::time::Time;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Mistake, Mistakes};

pub struct File<'a> {
    path: &'a Path,
    text: &'a str,
    line_ends: Vec<usize>,
    mistakes: RefCell<Vec<Mistake>>,
    warnings: RefCell<Vec<Mistake>>,
}

/// A value and its line.
#[derive(Clone, Debug)]
pub struct At<T> {
    pub value: T,
    pub line: usize,
}

impl<'a> File<'a> {
    pub fn new(path: &'a Path, text: &'a str) -> Self {
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        Self { path, text, line_ends, mistakes: RefCell::default(), warnings: RefCell::default() }
    }

    fn line(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset) + 1
    }

    fn at(&self, line: usize, cause: impl Into<String>) -> Mistake {
        Mistake { file: self.path.display().to_string(), line, cause: cause.into() }
    }

    pub fn refuse(&self, line: usize, cause: impl Into<String>) {
        self.mistakes.borrow_mut().push(self.at(line, cause));
    }

    pub fn warn(&self, line: usize, cause: impl Into<String>) {
        self.warnings.borrow_mut().push(self.at(line, cause));
    }

    pub fn parse(&self) -> Result<Spanned<DeTable<'a>>, Mistakes> {
        DeTable::parse(self.text).map_err(|error| {
            let line = self.line(error.span().map_or(0, |span| span.start));
            Mistakes(vec![self.at(line, format!("this is not valid TOML: {}", error.message()))])
        })
    }

    pub fn top(&'a self, entries: &'a DeTable<'a>) -> Table<'a> {
        Table { file: self, entries, title: None, line: 1, known: Vec::new() }
    }

    /// The warnings, if there were no mistakes.
    pub fn finish(&self) -> Result<Vec<Mistake>, Mistakes> {
        let mut mistakes = self.mistakes.take();
        mistakes.sort();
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
}

impl<'a> Table<'a> {
    fn get(&mut self, key: &'static str) -> Option<&'a Spanned<DeValue<'a>>> {
        self.known.push(key);
        self.entries.get(key)
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    pub fn require(&self, key: &str, example: &str) {
        if !self.has(key) {
            self.file.refuse(
                self.line,
                format!("{} needs {key}, such as {key} = {example}", self.title.as_deref().unwrap_or("the file")),
            );
        }
    }

    fn convert<T>(
        &self,
        key: &str,
        value: &Spanned<DeValue>,
        parse: impl Fn(&str) -> Result<T, String>,
    ) -> Option<At<T>> {
        let line = self.file.line(value.span().start);
        let parsed = value.get_ref().as_str().ok_or_else(|| "write it as text in quotes".to_owned()).and_then(parse);
        parsed.map(|value| At { value, line }).map_err(|cause| self.file.refuse(line, format!("{key}: {cause}"))).ok()
    }

    /// `None` if it is absent or mistaken.
    pub fn text<T>(&mut self, key: &'static str, parse: impl Fn(&str) -> Result<T, String>) -> Option<At<T>> {
        self.get(key).and_then(|value| self.convert(key, value, parse))
    }

    pub fn path(&mut self, key: &'static str) -> Option<PathBuf> {
        let folder = self.file.path.parent().unwrap_or(Path::new(""));
        self.text(key, |text| if text.is_empty() { Err("it is empty".into()) } else { Ok(folder.join(text)) })
            .map(|at| at.value)
    }

    pub fn integer(&mut self, key: &'static str, range: std::ops::RangeInclusive<i32>) -> Option<i32> {
        let value = self.get(key)?;
        let number =
            value.get_ref().as_integer().and_then(|number| i32::from_str_radix(number.as_str(), number.radix()).ok());
        let number = number.filter(|number| range.contains(number));
        if number.is_none() {
            let cause =
                format!("{key}: write a whole number from {} to {}, without quotes", range.start(), range.end());
            self.file.refuse(self.file.line(value.span().start), cause);
        }
        number
    }

    pub fn flag(&mut self, key: &'static str) -> bool {
        let Some(value) = self.get(key) else { return false };
        value.get_ref().as_bool().unwrap_or_else(|| {
            self.file.refuse(self.file.line(value.span().start), format!("{key}: write true or false, without quotes"));
            false
        })
    }

    /// A past instant, in quotes or not.
    pub fn time(&mut self, key: &'static str) -> Option<Time> {
        let value = self.get(key)?;
        let text =
            value.get_ref().as_datetime().map(ToString::to_string).or(value.get_ref().as_str().map(String::from));
        let cause = match text.and_then(|text| text.trim().parse::<jiff::Timestamp>().ok()).map(Time::from) {
            Some(time) if time <= terminal::now() => return Some(time),
            Some(_) => "that is in the future; it can only correct the past",
            None => "write a date and time with its offset, like 2026-12-15T09:00:00Z or 2026-12-15T03:00:00-06:00",
        };
        self.file.refuse(self.file.line(value.span().start), format!("{key}: {cause}"));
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
        let value = self.get(key)?;
        let line = self.file.line(value.span().start);
        let Some(items) = value.get_ref().as_array() else {
            self.file.refuse(line, format!("{key}: write it as a list, in [ and ]"));
            return None;
        };
        Some(At { value: items.iter().map(|item| self.convert(key, item, &parse)).collect(), line })
    }

    fn child(&self, title: &str, value: &'a Spanned<DeValue<'a>>) -> Option<Self> {
        let line = self.file.line(value.span().start);
        let entries = value.get_ref().as_table().or_else(|| {
            self.file.refuse(line, format!("write this as a section under {title}"));
            None
        })?;
        Some(Self { file: self.file, entries, title: Some(title.into()), line, known: Vec::new() })
    }

    pub fn section(&mut self, key: &'static str) -> Option<Self> {
        self.get(key).and_then(|value| self.child(&format!("[{key}]"), value))
    }

    pub fn sections(&mut self, key: &'static str) -> Vec<Self> {
        let Some(value) = self.get(key) else { return Vec::new() };
        let Some(items) = value.get_ref().as_array() else {
            self.file.refuse(
                self.file.line(value.span().start),
                format!("write [[{key}]], with two brackets, above each {key}"),
            );
            return Vec::new();
        };
        items.iter().filter_map(|item| self.child(&format!("[[{key}]]"), item)).collect()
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
            self.file
                .refuse(self.file.line(key.span().start), format!("unknown key \"{}\"{place}; {hint}", key.get_ref()));
        }
    }
}
