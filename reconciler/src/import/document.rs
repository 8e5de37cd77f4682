//! Another program's configuration file.

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::config::sources::Source;
use crate::config::{Mistake, Mistakes};

/// YAML or JSON; or TOML, if the file is named so. The parser's own words may quote a line, and a password with it.
pub fn parse(source: &Source) -> Result<Value, Mistakes> {
    let wrong = |line: usize, cause: &str| {
        let cause = match source.text.lines().take(line).position(|text| text.contains('\u{a0}')) {
            Some(place) => format!("{cause}; line {} has a no-break space", place + 1),
            None if source.text.contains("\n\t") => format!("{cause}; indent with spaces, and not with tabs"),
            None => cause.into(),
        };
        Mistakes(vec![Mistake { file: source.path.display().to_string(), line, cause }])
    };
    let line_at = |offset: usize| 1 + source.text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    if source.path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("toml")) {
        let line = |error: toml::de::Error| line_at(error.span().map_or(0, |span| span.start));
        return toml::from_str(&source.text).map_err(|error| wrong(line(error), "this is not valid TOML"));
    }
    // So that a site called "no" stays a word.
    let options = serde_saphyr::options! { strict_booleans: true };
    serde_saphyr::from_str_with_options(&source.text, options).map_err(|error| {
        let line = error.location().and_then(|place| place.line().try_into().ok()).unwrap_or(1);
        wrong(line, "this is not valid YAML, or repeats a key")
    })
}

/// A word, a number or a truth value, as text.
pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

pub fn truth(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("\"{text}\" is neither true nor false")),
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A file that `source` names, from its folder. It is made absolute, since the result is saved elsewhere.
pub fn beside(source: &Source, name: &str) -> PathBuf {
    let at_home = name.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    let path = at_home.unwrap_or_else(|| source.path.parent().unwrap_or(Path::new("")).join(name));
    std::path::absolute(&path).unwrap_or(path)
}
