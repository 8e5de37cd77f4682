//! A page in Prometheus's text format, or in OpenMetrics.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

#[derive(Debug, PartialEq)]
pub struct Sample<'a> {
    /// In order of name.
    pub labels: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    pub value: &'a str,
}

/// A line that is neither a comment nor blank.
pub struct Line<'a> {
    pub name: Cow<'a, str>,
    rest: &'a str,
    /// Whether its braces opened before the name, as they do for a name in quotes.
    is_open: bool,
}

pub struct Page<'a> {
    pub lines: Vec<Line<'a>>,
    names: HashSet<Cow<'a, str>>,
    types: HashMap<Cow<'a, str>, &'a str>,
}

/// The text in the quotes that `text` starts with, and what follows them.
fn quoted(text: &str) -> Option<(Cow<'_, str>, &str)> {
    let mut characters = text.strip_prefix('"')?.chars();
    let mut inside = String::new();
    loop {
        inside.push(match characters.next()? {
            '"' => return Some((inside.into(), characters.as_str())),
            '\\' => characters.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped })?,
            plain => plain,
        });
    }
}

/// The name that `text` starts with, in quotes or not, and what follows it.
fn name(text: &str) -> (Cow<'_, str>, &str) {
    let (plain, rest) = text.split_at(text.find(['{', '=', ' ', '\t']).unwrap_or(text.len()));
    quoted(text).unwrap_or((plain.into(), rest))
}

impl<'a> Line<'a> {
    fn of(text: &'a str) -> Self {
        let inside = text.strip_prefix('{');
        let (name, rest) = name(inside.map_or(text, str::trim_start));
        Self { name, rest, is_open: inside.is_some() }
    }

    /// A timestamp or an exemplar after the value is passed over.
    pub fn sample(&self) -> Option<Sample<'a>> {
        let mut labels = Vec::new();
        let mut rest = self.rest.trim_start();
        if let Some(inside) = if self.is_open { Some(rest) } else { rest.strip_prefix('{') } {
            rest = inside;
            loop {
                rest = rest.trim_start_matches([',', ' ', '\t']);
                if let Some(after) = rest.strip_prefix('}') {
                    rest = after;
                    break;
                }
                let (label, after) = name(rest);
                let (value, after) = quoted(after.trim_start().strip_prefix('=')?.trim_start())?;
                labels.push((label, value));
                rest = after;
            }
        }
        labels.sort();
        let value = rest.split_whitespace().next().filter(|value| value.parse::<f64>().is_ok())?;
        Some(Sample { labels, value })
    }
}

impl<'a> Page<'a> {
    /// `None` for a page that is something else, such as HTML or JSON. One with only comments has no series yet.
    pub fn read(text: &'a str) -> Option<Self> {
        let mut lines = Vec::new();
        let mut types = HashMap::new();
        for line in text.lines().map(str::trim).filter(|line| !line.is_empty()) {
            match line.strip_prefix('#').map(|comment| comment.trim_start().strip_prefix("TYPE")) {
                Some(Some(declared)) => {
                    let (metric, kind) = name(declared.trim_start());
                    types.insert(metric, kind.trim());
                }
                Some(None) => {}
                None => lines.push(Line::of(line)),
            }
        }
        let readable = lines.iter().take(100).filter(|line| line.sample().is_some()).count();
        let names = lines.iter().map(|line| line.name.clone()).collect();
        (!types.is_empty() || 2 * readable >= lines.len().min(100)).then_some(Self { lines, names, types })
    }

    /// The name of the lines that hold a metric's bytes: a counter's own, with or without `_total`, or the sum of a
    /// histogram or a summary. A summary's own name is that of its quantiles.
    pub fn bytes_of(&self, metric: &str) -> Result<Option<String>, String> {
        let kind = self.types.get(metric).copied().unwrap_or("untyped");
        let is_counter = ["counter", "untyped", "unknown"].contains(&kind);
        let is_there = |name: &String| self.names.contains(name.as_str());
        let endings = match kind {
            "histogram" | "summary" => &["_sum"][..],
            _ if is_counter => &["_total", "", "_sum"],
            _ => &["_total"],
        };
        match endings.iter().map(|ending| format!("{metric}{ending}")).find(is_there) {
            None if !is_counter && endings != ["_sum"] => {
                Err(format!("it is no counter, but of the type {}", ledger::model::text::fit(kind, 20)))
            }
            found => Ok(found),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_labels_value_may_hold_anything_and_a_broken_line_is_no_sample() {
        let line = Line::of(r#"bytes_total{user="a\"},b=\\\n", dataset = "",} 1.5e+06 17 # {id="1"} 1"#);
        let labels = vec![("dataset".into(), "".into()), ("user".into(), "a\"},b=\\\n".into())];
        assert_eq!((&*line.name, line.sample()), ("bytes_total", Some(Sample { labels, value: "1.5e+06" })));
        assert_eq!(Line::of("x 7").sample().map(|own| own.value), Some("7"));
        for broken in ["x{a=\"b} 1", "x{a=b} 1", "x{a=\"b\"}", "x{", "x", "x y", "{"] {
            assert_eq!(Line::of(broken).sample(), None, "{broken}");
        }
    }

    #[test]
    fn names_may_be_in_quotes() {
        let page = Page::read("# TYPE \"got.bytes\" histogram\n{\"got.bytes_sum\",\t\"a=b\"=\"c\"} 5\n").unwrap();
        assert_eq!(page.bytes_of("got.bytes"), Ok(Some("got.bytes_sum".into())));
        assert_eq!(page.lines[0].sample(), Some(Sample { labels: vec![("a=b".into(), "c".into())], value: "5" }));
    }

    #[test]
    fn a_metrics_bytes_are_its_counter_or_its_sum_and_never_a_quantile_or_a_gauge() {
        let page = "# TYPE h histogram\nh_bucket{le=\"+Inf\"} 2\nh_sum 9\nh_count 2\n\
                    # TYPE s summary\ns{quantile=\"0.5\"} 4\ns_sum 9\n# TYPE q summary\nq{quantile=\"0.5\"} 4\n\
                    # TYPE c counter\nc_total 9\nc_created 1.7e9\n# TYPE g gauge\ng 3\nplain 1\n# EOF\n";
        let page = Page::read(page).unwrap();
        let found = ["h", "h_sum", "s", "q", "c", "c_total", "plain", "absent"]
            .map(|metric| page.bytes_of(metric).unwrap().unwrap_or_default());
        assert_eq!(found, ["h_sum", "h_sum", "s_sum", "", "c_total", "c_total", "plain", ""]);
        assert_eq!(page.bytes_of("g"), Err("it is no counter, but of the type gauge".into()));
    }

    #[test]
    fn a_page_of_another_kind_is_not_one_without_series() {
        for other in ["<html>\n<p>\nError 404\n</p>", "{\"status\": \"ok\"}", "OK"] {
            assert!(Page::read(other).is_none(), "{other}");
        }
        assert!(Page::read("# HELP x Bytes\n# TYPE x counter\n").is_some_and(|page| page.lines.is_empty()));
    }
}
