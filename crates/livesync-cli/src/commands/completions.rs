use std::io::Write;

use clap::CommandFactory;

use crate::context::Context;
use crate::failure::{Exit, Result};

/// Print a shell's completion script
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  livesync completions bash > ~/.local/share/bash-completion/completions/livesync"
)]
pub struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

pub async fn run(Args { shell }: Args, _: &Context) -> Result<Exit> {
    // The script is buffered, since the generator would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut crate::Cli::command(), "livesync", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(Exit::Done)
}
