//! Keeps `docs/commands.md` the same as the help.

use clap::{Command, CommandFactory, Parser};

use crate::Cli;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/commands.md");
const UPDATE: &str = "UPDATE_DOCS=1 cargo test -p livesync-cli --bin livesync";

fn help(command: Command) -> String {
    let text = command.term_width(110).render_long_help().to_string();
    let lines: Vec<_> = text.lines().map(str::trim_end).collect();
    format!("```text\n{}\n```\n", lines.join("\n"))
}

fn page() -> String {
    let root = Cli::command();
    let mut page = format!("# Commands\n\nThis page is the help text. `{UPDATE}` writes it.\n\n");
    page += &help(root.clone());
    for command in root.get_subcommands() {
        let name = command.get_name();
        let command = command.clone().bin_name(format!("livesync {name}")).disable_help_flag(true);
        page += &format!("\n## {name}\n\n{}", help(command.clone()));
        for action in command.get_subcommands() {
            let name = format!("livesync {name} {}", action.get_name());
            page += &format!("\n{}", help(action.clone().bin_name(name).disable_help_flag(true)));
        }
    }
    page
}

#[test]
fn the_command_reference_is_current() {
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(PAGE, page()).unwrap();
    }
    let written = std::fs::read_to_string(PAGE).unwrap().replace("\r\n", "\n");
    assert!(written == page(), "docs/commands.md is out of date; run `{UPDATE}`");
}

#[test]
fn every_help_page_has_an_example_that_parses() {
    let root = Cli::command();
    for command in root.get_subcommands().chain([&root]) {
        let (name, text) = (command.get_name(), command.get_after_help().map(ToString::to_string));
        let text = text.unwrap_or_default();
        let lines = text.lines().filter(|line| line.starts_with("  "));
        let examples: Vec<_> = lines
            .flat_map(|line| line.split(['|', '&', '>']))
            .map(|example| shlex::split(example).unwrap())
            .filter(|words| words.first().is_some_and(|word| word == "livesync"))
            .collect();
        assert!(examples.iter().flatten().any(|word| word == name), "`{name}` has no example");
        for words in examples {
            assert!(Cli::try_parse_from(&words).is_ok(), "{words:?} is not a valid command");
        }
    }
}
