use std::io::{self, Write};

use clap::CommandFactory;
use clap_mangen::Man;

use crate::context::Context;
use crate::failure::{Exit, Result};

/// Print the manual page
#[derive(clap::Args)]
#[command(after_help = "Example:\n  livesync man > ~/.local/share/man/man1/livesync.1")]
pub struct Args {}

pub async fn run(_: Args, _: &Context) -> Result<Exit> {
    let (command, mut stdout) = (crate::Cli::command(), io::stdout().lock());
    let page = Man::new(command.clone());
    for section in [
        Man::render_title,
        Man::render_name_section,
        Man::render_synopsis_section,
        Man::render_options_section,
        Man::render_extra_section,
    ] {
        section(&page, &mut stdout)?;
    }
    // One page for everything, since `man livesync-clone` would need a file for each command.
    writeln!(stdout, ".SH COMMANDS")?;
    for subcommand in command.get_subcommands() {
        let name = subcommand.get_name();
        let help = subcommand
            .clone()
            .bin_name(format!("livesync {name}"))
            .term_width(72)
            .render_long_help()
            .to_string();
        writeln!(stdout, ".SS {name}\n.nf")?;
        help.lines()
            .try_for_each(|line| writeln!(stdout, "\\&{}", line.replace('\\', "\\e").replace('-', "\\-")))?;
        writeln!(stdout, ".fi")?;
    }
    Ok(Exit::Done)
}
