//! Builds the dashboard in `web/`, for the server to embed.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

const INPUTS: [&str; 6] = ["src", "public", "index.html", "package-lock.json", "vite.config.ts", "svelte.config.js"];

fn npm(web: &Path, arguments: &[&str]) -> Result<(), String> {
    let ended = Command::new("npm").args(arguments).current_dir(web).env_remove("NODE_ENV").output().map_err(|error| {
        format!("cannot run npm ({error}). Install Node.js 18 or later with npm: `apt-get install nodejs npm`, or run `make build`")
    })?;
    let said = [ended.stdout, ended.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).concat();
    let hint = "It needs Node.js 18 or later, and the first time also the npm registry";
    ended
        .status
        .success()
        .then_some(())
        .ok_or_else(|| format!("`npm {}` failed in web/. {hint}.\n{said}", arguments.join(" ")))
}

fn build() -> Result<(), String> {
    let folder = |name| std::env::var_os(name).map(PathBuf::from).ok_or(format!("{name} is not set"));
    let (web, out) = (folder("CARGO_MANIFEST_DIR")?.join("../web"), folder("OUT_DIR")?.join("web"));
    let changed = |path: &str| web.join(path).metadata().and_then(|file| file.modified()).ok();
    if changed("node_modules/.package-lock.json") < changed("package-lock.json") {
        npm(&web, &["ci", "--include=dev", "--no-audit", "--no-fund"])?;
    }
    npm(&web, &["run", "build", "--", "--emptyOutDir", "--outDir", &out.to_string_lossy()])
}

fn main() -> ExitCode {
    // The migrations are compiled in, and the compiler cannot see a new file by itself.
    println!("cargo::rerun-if-changed=../migrations");
    INPUTS.iter().for_each(|input| println!("cargo::rerun-if-changed=../web/{input}"));
    build()
        .inspect_err(|why| eprintln!("The dashboard cannot be built: {why}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
