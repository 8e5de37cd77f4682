//! One line of Prometheus's text format, or of OpenMetrics.

#[derive(Debug, PartialEq)]
pub struct Sample<'a> {
    /// In order of name.
    pub labels: Vec<(&'a str, String)>,
    pub value: &'a str,
}

/// The metric's name and the rest, unless the line is a comment or blank.
pub fn named(line: &str) -> Option<(&str, &str)> {
    let line = Some(line.trim()).filter(|line| !line.is_empty() && !line.starts_with('#'))?;
    Some(line.split_at(line.find(['{', ' ', '\t']).unwrap_or(line.len())))
}

/// What follows the name. A timestamp or an exemplar after the value is passed over.
pub fn sample(text: &str) -> Option<Sample<'_>> {
    let (mut labels, mut rest) = (Vec::new(), text.trim_start());
    if let Some(inside) = rest.strip_prefix('{') {
        rest = inside.trim_start();
        while !rest.starts_with('}') {
            let (name, after) = rest.split_once('=')?;
            let (mut value, mut characters) = (String::new(), after.trim_start().strip_prefix('"')?.chars());
            loop {
                value.push(match characters.next()? {
                    '"' => break,
                    '\\' => characters.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped })?,
                    plain => plain,
                });
            }
            labels.push((name.trim().trim_matches('"'), value));
            rest = characters.as_str().trim_start_matches([',', ' ']);
        }
        rest = &rest[1..];
    }
    labels.sort();
    Some(Sample { labels, value: rest.split_whitespace().next()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_labels_value_may_hold_anything_and_a_broken_line_is_no_sample() {
        let (name, rest) = named(r#"bytes_total{user="a\"},b=\\\n", dataset = "",} 1.5e+06 17 # {id="1"} 1"#).unwrap();
        let labels = vec![("dataset", String::new()), ("user", "a\"},b=\\\n".into())];
        assert_eq!((name, sample(rest)), ("bytes_total", Some(Sample { labels, value: "1.5e+06" })));
        assert_eq!((named("# HELP x"), sample(" 7").map(|own| own.value)), (None, Some("7")));
        assert_eq!(["{a=\"b} 1", "{a=b} 1", "{a=\"b\"}", "{", ""].map(sample), [None, None, None, None, None]);
    }
}
