//! Parses the command line, so that an option's value may start with a dash: `--reason "- first point"`.

use std::ffi::OsString;

use clap::error::ErrorKind;
use clap::{Arg, Command, CommandFactory, FromArgMatches};

use super::Cli;

/// The command and the options that the process's arguments name.
pub(super) fn parse() -> Result<Cli, clap::Error> {
    let words: Vec<OsString> = std::env::args_os().collect();
    let mut root = allow_dashes(Cli::command());
    let mut matches = root.try_get_matches_from_mut(&words)?;

    let mut command = &root;
    let mut chosen = &matches;
    while let Some((name, inner)) = chosen.subcommand() {
        command = command.find_subcommand(name).expect("the parser found this command");
        chosen = inner;
    }
    require_values(command, &words)?;
    Cli::from_arg_matches_mut(&mut matches)
}

fn allow_dashes(command: Command) -> Command {
    let allow =
        |option: Arg| if takes_one_value(&option) { option.allow_hyphen_values(true) } else { option };
    command.mut_args(allow).mut_subcommands(allow_dashes)
}

/// An option that takes several values would swallow all the options after it.
fn takes_one_value(option: &Arg) -> bool {
    let takes_one = option.get_num_args().is_none_or(|count| count == 1.into());
    !option.is_positional() && option.get_action().takes_values() && takes_one
}

/// Refuses an option whose value is another option. If `$WHY` is empty, `--reason $WHY --failed` must not
/// record a success with the reason "--failed".
fn require_values(command: &Command, words: &[OsString]) -> Result<(), clap::Error> {
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    for pair in words.windows(2) {
        let name = &pair[0];
        let value = &pair[1];
        let Some(option) = find_option(command, name).filter(|option| takes_one_value(option)) else {
            continue;
        };
        let value_as_name = value.split('=').next().unwrap_or_default();
        if value == "--" || find_option(command, value_as_name).is_some() {
            let long = option.get_long().map_or_else(|| name.to_string(), |long| format!("--{long}"));
            let message = format!(
                "{name} needs a value, but `{value_as_name}` follows it\n\ntip: if that is the value, write {long}={value_as_name}"
            );
            return Err(clap::Error::raw(ErrorKind::InvalidValue, message));
        }
    }
    Ok(())
}

/// The option that `word` names, as `--long` or as `-s`.
fn find_option<'c>(command: &'c Command, word: &str) -> Option<&'c Arg> {
    let name = word.strip_prefix('-')?;
    command.get_arguments().find(|option| match name.strip_prefix('-') {
        Some(long) => option.get_long() == Some(long),
        None => option.get_short().is_some_and(|short| name.chars().eq([short])),
    })
}
