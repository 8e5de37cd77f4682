//! The text of a configuration, and of the files that it includes.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use terminal::BadInput;
use toml::Spanned;

use super::Mistake;

/// Of all the files together.
const MAX_BYTES: u64 = 32 << 20;
const MAX_FILES: usize = 1000;

#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    pub text: String,
}

/// A file that people wrote, in UTF-8 or, with its mark, UTF-16. What is neither becomes U+FFFD.
pub fn read_text(path: &Path) -> Result<String, BadInput> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|error| BadInput(format!("cannot read {}: {error}", path.display())))? as u64 > MAX_BYTES {
        return Err(BadInput(format!("{} is larger than 32 MiB", path.display())));
    }
    Ok(ledger::model::text::decode(&bytes).into_owned())
}

impl Source {
    fn read(path: &Path) -> Result<Self, BadInput> {
        Ok(Self { path: path.into(), text: read_text(path)? })
    }

    fn mistake(&self, offset: usize, cause: String) -> Mistake {
        Mistake { file: self.path.display().to_string(), line: 1 + self.text[..offset].matches('\n').count(), cause }
    }

    /// Whatever else is wrong with the file is found when it is read in full.
    fn includes(&self) -> Vec<Spanned<String>> {
        #[derive(Default, Deserialize)]
        struct Top {
            include: Vec<Spanned<String>>,
        }
        toml::from_str::<Top>(&self.text).unwrap_or_default().include
    }
}

/// A pattern may match nothing, but a plain name must be there.
fn matching(folder: &Path, pattern: &str) -> Result<Vec<PathBuf>, String> {
    if !pattern.contains(['*', '?', '[']) {
        return Ok(vec![folder.join(pattern)]);
    }
    let whole = Path::new(&glob::Pattern::escape(&folder.to_string_lossy())).join(pattern);
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let found = glob::glob_with(&whole.to_string_lossy(), options).map_err(|error| error.msg)?;
    found.take(MAX_FILES + 1).map(|path| path.map_err(|error| error.to_string())).collect()
}

/// The file and those that it includes, each once, with the mistakes in reading them.
pub fn read(path: &Path) -> Result<(Vec<Source>, Vec<Mistake>), BadInput> {
    let main = Source::read(path)?;
    let (mut all, mut mistakes, mut bytes) = (vec![main.clone()], Vec::new(), main.text.len());
    let mut seen = std::collections::BTreeSet::from_iter(path.canonicalize());
    for pattern in main.includes() {
        let mut add = |path: &PathBuf| {
            if path.canonicalize().is_ok_and(|real| !seen.insert(real)) {
                return Ok(());
            }
            let source = Source::read(path).map_err(|error| error.0)?;
            bytes += source.text.len();
            all.push(source);
            if all.len() > MAX_FILES || bytes as u64 > MAX_BYTES {
                Err("that makes more than 1,000 files or 32 MiB".into())
            } else {
                Ok(())
            }
        };
        let added = matching(path.parent().unwrap_or(Path::new("")), pattern.get_ref())
            .and_then(|paths| paths.iter().try_for_each(&mut add));
        mistakes.extend(added.err().map(|cause| main.mistake(pattern.span().start, format!("include: {cause}"))));
    }
    let garbled = |source: &Source| {
        Some(source.mistake(source.text.find('\u{fffd}')?, "this is not UTF-8; save the file as UTF-8".into()))
    };
    mistakes.extend(all.iter().filter_map(garbled));
    Ok((all, mistakes))
}
