//! The examples that each command's help shows before its flags.

use clap::Command;

/// A command's name, and its examples with what each does. The empty name is toolgate's own help.
const EXAMPLES: [(&str, &[(&str, &str)]); 10] = [
    (
        "",
        &[
            ("launch claude", "run your agent in the sandbox"),
            ("diff", "see what it changed"),
            ("undo", "take back the last change"),
        ],
    ),
    (
        "launch",
        &[
            ("launch claude", "run Claude Code in the sandbox"),
            ("launch codex --draft", "let it work in a private copy"),
            ("launch aider --allow-net @pypi", "let it install Python packages"),
        ],
    ),
    (
        "serve",
        &[
            ("serve --tools all", "give this folder's tools to any agent"),
            ("serve --tools all -m model.gguf", "add a web UI with a local model"),
        ],
    ),
    (
        "chat",
        &[
            ("chat -m model.gguf", "talk to a local model"),
            ("chat --yes -p 'fix the tests'", "run one task and exit"),
        ],
    ),
    (
        "run",
        &[
            ("run", "open a shell in the sandbox"),
            ("run -- cargo test", "run one command"),
            ("run --allow-net @npm -- npm install", "let it reach npm's registry"),
        ],
    ),
    (
        "mcp",
        &[
            ("mcp --tools all --print-config", "print the entry for a client's config"),
            ("mcp login linear", "log in to a server from your config"),
        ],
    ),
    ("explain", &[("explain --tools all", "say what the tools could reach")]),
    (
        "diff",
        &[("diff", "print the last session's change"), ("diff --stat", "list only the files")],
    ),
    (
        "undo",
        &[("undo", "take back the last change"), ("undo --dry-run", "say what that would do")],
    ),
    ("log", &[("log", "list the calls"), ("log --follow", "keep printing new ones")]),
];

pub(super) fn add(mut toolgate: Command) -> Command {
    for (name, examples) in EXAMPLES {
        let width = examples.iter().map(|(words, _)| words.len()).max().unwrap_or_default();
        let lines: String = examples
            .iter()
            .map(|(words, what)| format!("  toolgate {words:width$}  # {what}\n"))
            .collect();
        // clap has no place for text between the usage and the flags, so that text goes into the template.
        let template = format!(
            "{{about-with-newline}}\n{{usage-heading}} {{usage}}\n\nExamples:\n{lines}\n{{all-args}}{{after-help}}"
        );
        toolgate = match name {
            "" => toolgate.help_template(template),
            _ => toolgate.mut_subcommand(name, |command| command.help_template(template)),
        };
    }
    toolgate
}
