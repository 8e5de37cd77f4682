//! Environment variables in a file, written as in a shell.

/// A variable's value.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

fn name_in(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len());
    text.split_at(if text.starts_with(|c: char| c.is_ascii_digit()) { 0 } else { end })
}

/// What is inside the braces that `text` starts with, and what follows them. They are on one line, and short.
fn braced(text: &str) -> Option<(&str, &str)> {
    let inside = text.strip_prefix('{')?;
    let mut depth = 1;
    let (end, _) = inside.char_indices().take(500).take_while(|(_, c)| *c != '\n').find(|(_, c)| {
        depth += i32::from(*c == '{') - i32::from(*c == '}');
        depth == 0
    })?;
    Some((&inside[..end], &inside[end + 1..]))
}

/// Of `NAME`, `NAME:-DEFAULT`, `NAME:=DEFAULT` or `NAME:+OTHER`. Without the colon, an empty variable counts as set.
fn value(expression: &str, environment: Environment) -> Option<String> {
    let (name, rest) = Some(name_in(expression)).filter(|(name, _)| !name.is_empty())?;
    let own = environment(name).filter(|own| !own.is_empty() || !rest.starts_with(':'));
    match rest.trim_start_matches(':').split_at_checked(1) {
        None => own.filter(|_| rest.is_empty()),
        Some(("-" | "=", default)) => own.or_else(|| Some(expand(default, environment))),
        Some(("+", other)) => Some(own.map(|_| expand(other, environment)).unwrap_or_default()),
        Some(_) => None,
    }
}

/// A variable that has no value stays as it is written, for [`settled`] to find where it matters.
pub fn expand(text: &str, environment: Environment) -> String {
    let mut expanded = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        let (expression, following) = braced(after).unwrap_or(name_in(after));
        let (known, following) = match after.strip_prefix('$') {
            Some(following) => (Some("$".into()), following),
            None => (value(expression, environment), following),
        };
        expanded += before;
        expanded += known.as_deref().unwrap_or(&rest[before.len()..rest.len() - following.len()]);
        rest = following;
    }
    expanded + rest
}

/// `text`, unless a variable is left in it, or a byte that could not be read.
pub fn settled(text: String) -> Result<String, String> {
    if text.contains('\u{fffd}') {
        return Err(format!("\"{text}\" is not UTF-8; save the file as UTF-8"));
    }
    let mut names = text.split('$').skip(1).map(|after| name_in(after.trim_start_matches('{')).0);
    match names.find(|name| !name.is_empty()) {
        Some(name) => Err(format!("the variable {name} has no value; set it in the environment")),
        None => Ok(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_expand_as_in_a_shell_and_one_without_a_value_is_named() {
        let environment = |name: &str| [("A", "a"), ("E", "")].iter().find(|own| own.0 == name).map(|own| own.1.into());
        for (text, expanded) in [
            ("$A.${A}b ${A:-x} ${A:+x}", "a.ab a x"),
            ("${E:-x} ${E:=y} [${E-x}${E:+x}] ${E+z}", "x y [] z"),
            ("${U-x} ${U:=${V:-$A}} [${U+x}]", "x a []"),
            ("$$A $U ${U} $1 ${A $ ${Aø} 5$", "$A $U ${U} $1 ${A $ ${Aø} 5$"),
        ] {
            assert_eq!(expand(text, &environment), expanded);
        }
        assert!(settled("r-${UNSET}".into()).is_err_and(|why| why.contains("UNSET has no value")));
    }
}
