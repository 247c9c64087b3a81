//! Printing. Text from the server or the disk is shown as text, never as terminal control codes.

use std::io::{self, IsTerminal, Write};

use serde::Serialize;

use crate::failure::{Failure, Result};

/// Prints a line of data to stdout. A closed pipe ends the command quietly.
macro_rules! out {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), $($argument)*)?
    }};
}

/// Prints a message to stderr.
macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($argument)*);
    }};
}

pub(crate) use {out, say};

fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` with its control and bidirectional characters escaped.
pub fn safe(text: impl ToString) -> String {
    let spelt = |character: char| {
        if is_unsafe(character) { character.escape_default().to_string() } else { character.into() }
    };
    text.to_string().chars().map(spelt).collect()
}

/// Somebody else's text as one word of a command that the user may paste.
pub fn shell_word(text: &str) -> String {
    shlex::try_quote(&safe(text)).map_or_else(|_| "NAME".to_owned(), Into::into)
}

/// One line of JSON. serde escapes only the ASCII controls, and a terminal obeys others too.
pub fn json(value: &impl Serialize) -> Result<()> {
    let mut line = String::new();
    for character in serde_json::to_string(value).map_err(io::Error::from)?.chars() {
        if is_unsafe(character) {
            line.push_str(&format!("\\u{:04x}", character as u32))
        } else {
            line.push(character)
        }
    }
    out!("{line}");
    Ok(())
}

/// A unified diff, coloured on a terminal.
pub fn diff(text: &str) -> Result<()> {
    for line in text.lines() {
        let shown = console::style(line.split('\t').map(safe).collect::<Vec<_>>().join("\t"));
        match line.as_bytes().first() {
            Some(b'+') => out!("{}", shown.green()),
            Some(b'-') => out!("{}", shown.red()),
            Some(b'@') => out!("{}", shown.cyan()),
            _ => out!("{shown}"),
        }
    }
    Ok(())
}

/// Prints a hint to stderr.
pub fn hint(text: &str) {
    say!("{} {text}", console::style("hint:").for_stderr().cyan().bold());
}

/// Prints a warning to stderr.
pub fn warning(text: &str) {
    say!("{} {text}", console::style("warning:").for_stderr().yellow().bold());
}

pub fn is_terminal() -> bool {
    io::stdout().is_terminal()
}

pub fn size(bytes: u64) -> String {
    indicatif::HumanBytes(bytes).to_string()
}

/// Unix milliseconds in the local time zone.
pub fn time(milliseconds: i64) -> String {
    let zoned = jiff::Timestamp::from_millisecond(milliseconds)
        .map(|time| time.to_zoned(jiff::tz::TimeZone::system()));
    zoned.map_or_else(|_| "an unknown time".to_owned(), |time| time.strftime("%Y-%m-%d %H:%M:%S").to_string())
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Whether someone can answer a question.
pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

pub fn ask(question: &str) -> Result<String> {
    write!(io::stderr(), "{question} ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(answer.trim().to_owned())
}

/// Asks for consent, which `--yes` gives beforehand.
pub fn confirm(question: &str, yes: bool) -> Result<()> {
    match yes {
        true => Ok(()),
        false if !can_ask() => Err(Failure::refused("this needs confirmation, and there is no terminal")
            .hint("pass --yes to go ahead")),
        false if matches!(ask(&format!("{question} [y/N]"))?.to_lowercase().as_str(), "y" | "yes") => Ok(()),
        false => Err(Failure::refused("not confirmed; nothing was changed")),
    }
}
