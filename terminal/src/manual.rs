//! A command's man pages and shell completions.

use std::path::Path;

use clap_complete::Shell;

fn completions(mut command: clap::Command, shell: Shell) -> anyhow::Result<()> {
    let (name, mut script) = (command.get_name().to_owned(), Vec::new());
    clap_complete::generate(shell, &mut command, name, &mut script);
    crate::print(&String::from_utf8(script)?)
}

/// One for the command and one for each of its subcommands.
fn pages(command: clap::Command, folder: &Path) -> anyhow::Result<()> {
    std::fs::create_dir_all(folder)?;
    Ok(clap_mangen::generate_to(command, folder)?)
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the completions for a shell
    Completions { shell: Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages { folder: std::path::PathBuf },
}

impl Command {
    pub fn run(&self, of: clap::Command) -> anyhow::Result<()> {
        match self {
            Self::Completions { shell } => completions(of, *shell),
            Self::ManPages { folder } => pages(of, folder),
        }
    }
}
