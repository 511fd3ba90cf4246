//! Recognises commands that need no shell.
//!
//! For `git status`, bash would only find `git` and replace itself with it, and starting bash takes
//! longer than many commands do. So, as `make` does, plain words are run directly. Whatever bash
//! could read differently goes to bash.

use std::ffi::{OsStr, OsString};

/// Bash's builtins and keywords, which take precedence over a program of the same name. `true` and
/// `false` are left out, because with no arguments the programs behave like the builtins.
const SHELL_WORDS: &str = ". : alias bg bind break builtin caller case cd command compgen complete \
    compopt continue coproc declare dirs disown do done echo elif else enable esac eval exec exit \
    export fc fg fi for function getopts hash help history if in jobs kill let local logout mapfile \
    popd printf pushd pwd read readarray readonly return select set shift shopt source suspend test \
    then time times trap type typeset ulimit umask unalias unset until wait while";

/// The command's words, if they mean nothing but a program and its arguments.
pub(super) fn words(command: &str) -> Option<Vec<OsString>> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || " _-./:,+@=".contains(c);
    let words: Vec<_> = command.split_ascii_whitespace().collect();
    let needs_shell = match words[..] {
        [] | ["true" | "false", _, ..] => true,
        [program, ..] => {
            program.contains('=') || SHELL_WORDS.split(' ').any(|word| word == program)
        }
    };
    (command.chars().all(is_plain) && !needs_shell)
        .then(|| words.into_iter().map(Into::into).collect())
}

/// Whether this variable could make bash run something other than the program on `PATH`.
pub(super) fn changes_meaning(name: &OsStr, value: &OsStr) -> bool {
    match name.as_encoded_bytes() {
        b"PATH" => std::env::split_paths(value).any(|folder| folder.is_relative()),
        name => name.starts_with(b"BASH") || name == b"SHELLOPTS" || name == b"EXECIGNORE",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_program_and_plain_arguments_skip_the_shell() {
        assert_eq!(words(" git  log --format=short ").unwrap(), ["git", "log", "--format=short"]);
        for command in
            ["", "A=1 env", "cd src", "time ls", "echo -e a", "ls ~", "ls *", "a\nb", "true -x"]
        {
            assert_eq!(words(command), None, "{command}");
        }
    }
}
