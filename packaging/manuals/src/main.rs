//! Writes each program's man pages and completions. A program of its own, so that the three carry none of this.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{Command, Parser};
use clap_complete::Shell;

#[derive(Parser)]
struct Cli {
    /// Gets PROGRAM/man and PROGRAM/completions for each program
    folder: PathBuf,
}

fn main() -> Result<()> {
    let Cli { folder } = Cli::parse();
    for command in [
        dialhome::command(),
        dialhome_agent::command(),
        dialhome_server::command(),
    ] {
        let folder = folder.join(command.get_name());
        write(command, &folder).with_context(|| format!("cannot write to {}", folder.display()))?;
    }
    Ok(())
}

fn write(mut command: Command, folder: &Path) -> Result<()> {
    let man = folder.join("man");
    let completions = folder.join("completions");
    fs::create_dir_all(&man)?;
    fs::create_dir_all(&completions)?;
    clap_mangen::generate_to(command.clone(), man)?;
    let name = command.get_name().to_owned();
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut command, &name, &completions)?;
    }
    Ok(())
}
