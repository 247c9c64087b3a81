use std::io::{self, Write};

use console::style;
use livesync::{ListRequest, Listed};

use crate::context::Context;
use crate::failure::{Exit, Result};
use crate::output::{is_terminal, safe, size, time};

/// List the files in the database, as of the last sync
///
/// When piped, it prints the official CLI's columns: path, size, time and revision, with * after a conflicted one.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  livesync ls Projects/\n  livesync ls ix:")]
pub struct Args {
    /// Only paths that begin with this, from the working directory, or else from the vault's root. i: selects hidden files, and ix: customisation
    #[arg(default_value = "", hide_default_value = true)]
    prefix: String,
    /// Include hidden and customisation files
    #[arg(long, short)]
    all: bool,
}

pub async fn run(Args { prefix, all }: Args, context: &Context) -> Result<Exit> {
    let mut files = Vec::new();
    for prefix in prefixes(&prefix, context)? {
        if files.is_empty() {
            files = context.call(ListRequest { prefix, all }).await?;
        }
    }
    context.print(&files, |files| {
        let (mut stdout, is_terminal) = (io::BufWriter::new(io::stdout().lock()), is_terminal());
        for Listed { path, size: bytes, mtime, rev, conflicted } in files {
            if is_terminal {
                let mark = style(if *conflicted { "  (conflict)" } else { "" }).yellow();
                writeln!(
                    stdout,
                    "{:>11}  {}  {}{mark}",
                    size(*bytes),
                    style(time(*mtime)).dim(),
                    safe(path)
                )?;
            } else {
                writeln!(
                    stdout,
                    "{}\t{bytes}\t{mtime}\t{}{}",
                    safe(path),
                    safe(rev),
                    if *conflicted { "*" } else { "" }
                )?;
            }
        }
        Ok(stdout.flush()?)
    })?;
    Ok(Exit::Done)
}

/// What `typed` can mean, from the vault's root: first what it means to every command, then what it spells.
fn prefixes(typed: &str, context: &Context) -> Result<Vec<String>> {
    let from_root = typed.trim_start_matches('/').to_owned();
    let mut here = match context.path(typed) {
        Ok(here) if !typed.is_empty() => here,
        Err(failure) if !typed.starts_with('/') => return Err(failure),
        _ => return Ok(vec![from_root]),
    };
    let last_name = typed.rsplit(std::path::is_separator).next();
    if matches!(last_name, Some("" | "." | "..")) && !here.is_empty() && !here.ends_with('/') {
        here.push('/');
    }
    let names_a_place = matches!(typed.split(std::path::is_separator).next(), Some("." | ".."));
    Ok(if names_a_place || here == from_root { vec![here] } else { vec![here, from_root] })
}
