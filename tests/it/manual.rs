//! The reference pages come from the binary. To bring them up to date:
//! `UPDATE_DOCS=1 cargo test manual`.

use std::fmt::Write;
use std::fs;

use serde_json::Value;
use toolgate_gateway::caches::CACHES;
use toolgate_gateway::frozen::{self, Frozen, IfMissing};
use toolgate_gateway::network::presets::PRESETS;
use toolgate_gateway::protections::{COLUMNS, Level, PROTECTIONS};

use crate::harness::{Site, source_root, stdout};

const MARKER: &str = "<!-- Generated from here on: UPDATE_DOCS=1 cargo test manual -->\n";

/// What a page has above its marker is written by hand.
#[track_caller]
pub(crate) fn assert_current(name: &str, generated: &str) {
    let path = source_root().join("docs").join(name);
    let found = fs::read_to_string(&path).unwrap_or_default();
    let by_hand = found.find(MARKER).map_or(0, |start| start + MARKER.len());
    let expected = format!("{}{generated}", &found[..by_hand]);
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, expected).unwrap();
    } else {
        assert!(found == expected, "docs/{name} has drifted; run UPDATE_DOCS=1 cargo test manual");
    }
}

#[test]
fn the_command_reference_is_current() {
    let site = Site::new();
    let mut page = String::new();
    for command in [
        "launch",
        "serve",
        "chat",
        "run",
        "mcp",
        "explain",
        "approvals",
        "grant",
        "log",
        "show",
        "diff",
        "undo",
        "drafts",
        "apply",
        "discard",
        "trust",
        "plugins",
        "init",
        "doctor",
        "completions",
        "man",
        "worker",
    ] {
        let help = stdout(&site.toolgate(&[command, "--help"]).output().unwrap());
        let help: Vec<_> =
            help.lines().map(str::trim_end).filter(|line| !line.is_empty()).collect();
        // The others have the same groups of flags as `serve`.
        let is_shared = |line: &str| ["Common:", "Model:"].contains(&line);
        let own = help.iter().take_while(|line| command == "serve" || !is_shared(line));
        let own: String = own.map(|line| format!("{line}\n")).collect();
        write!(page, "\n### toolgate {command}\n\n```text\n{own}```\n").unwrap();
    }
    assert_current("cli.md", &page);
}

#[test]
fn the_tool_reference_is_current() {
    let mut page = String::new();
    for tool in
        Site::new().serve(&[]).get("/tools?format=anthropic", &[]).json().as_array().unwrap()
    {
        let (name, description) = (text(&tool["name"]), text(&tool["description"]));
        assert!(!description.is_empty(), "{name}");
        write!(page, "\n### {name}\n\n{description}\n").unwrap();
        let rows = argument_rows("", &tool["input_schema"]);
        if !rows.is_empty() {
            write!(page, "\n| Argument | Type | |\n|---|---|---|\n{rows}").unwrap();
        }
    }
    assert_current("tools.md", &page);
}

fn argument_rows(prefix: &str, schema: &Value) -> String {
    let mut rows = String::new();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required =
            schema["required"].as_array().is_some_and(|all| all.contains(&name.as_str().into()));
        let kind =
            format!("{}{}", text(&field["type"]), if is_required { ", required" } else { "" });
        let description = text(&field["description"]).replace('*', "\\*");
        writeln!(rows, "| `{prefix}{name}` | {kind} | {description} |").unwrap();
        rows += &argument_rows(&format!("{name}[]."), &field["items"]);
    }
    rows
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[test]
fn the_table_of_protections_is_current() {
    let mut table = format!(
        "\n| | {} | with `root` |\n|---|---{}|\n",
        COLUMNS.join(" | "),
        "|---".repeat(COLUMNS.len())
    );
    for protection in &PROTECTIONS {
        let describe = |level| match level {
            Level::Enforced => "yes".to_owned(),
            Level::Except(gap) => format!("yes, but {gap}"),
            Level::DependsOn(what) => format!("up to {what}"),
            Level::Absent => "no".to_owned(),
        };
        let (cells, with_root) = (
            protection.levels.map(describe),
            protection.with_root.map_or("the same".into(), describe),
        );
        let name = protection.name;
        let name = if name.starts_with("--") { format!("`{name}`") } else { name.to_owned() };
        writeln!(table, "| {name} | {} | {with_root} |", cells.join(" | ")).unwrap();
    }
    assert_current("runtimes.md", &table);
}

#[test]
fn the_table_of_caches_is_current() {
    let mut table =
        "\n| Toolchain | Your folder | Without an overlay |\n|---|---|---|\n".to_owned();
    for cache in &CACHES {
        let (places, without) =
            (cache.on_host.join("`, `"), if cache.works_read_only { "read-only" } else { "" });
        writeln!(table, "| {} | `{places}` | {without} |", cache.toolchain).unwrap();
    }
    assert_current("caches.md", &table);
}

#[test]
fn each_presets_row_has_its_hosts() {
    let page = fs::read_to_string(source_root().join("docs/network.md")).unwrap();
    for preset in &PRESETS {
        assert_contains!(page, format!("| `@{}` | `{}` |", preset.name, preset.hosts.join("`, `")));
    }
}

#[test]
fn the_openapi_file_is_current() {
    assert_current(
        "openapi.json",
        &format!("{:#}\n", Site::new().serve(&[]).get("/openapi.json", &[]).json()),
    );
}

#[test]
fn the_config_schema_is_current() {
    assert_current("toolgate.schema.json", &Site::new().says(&["init", "--schema"]));
}

#[test]
fn the_table_of_frozen_files_is_current() {
    let mut table = "\n| Path | Obeyed by | Which loads | While it is missing | Stays writable |\n|---|---|---|---|---|\n".to_owned();
    for (folder, entries) in [("", &frozen::PROJECT[..]), (".git/", &frozen::GIT)] {
        for Frozen { path, programs, loads, if_missing, instructions } in entries {
            let missing = match if_missing {
                IfMissing::Folder => "a placeholder folder",
                IfMissing::File(_) => "a placeholder file",
                IfMissing::Unprotected => "only a warning",
            };
            let writable: Vec<_> = instructions.iter().map(|part| format!("`{part}`")).collect();
            writeln!(
                table,
                "| `{folder}{path}` | {programs} | {loads} | {missing} | {} |",
                writable.join(", ")
            )
            .unwrap();
        }
    }
    assert_current("frozen.md", &table);
}

#[test]
fn each_example_in_the_help_is_a_command_that_parses() {
    let site = Site::new();
    for command in ["", "launch", "serve", "chat", "run", "mcp", "explain", "diff", "undo", "log"] {
        let help = site.sh(&format!("$TOOLGATE {command} --help"));
        let examples = Vec::from_iter(
            help.lines().filter_map(|line| line.strip_prefix("  toolgate ")?.split(" # ").next()),
        );
        assert!(!examples.is_empty(), "{help}");
        for example in examples {
            // clap reads the words in order, so it reports a wrong one before it sees the request for help.
            let own = example.split(" -- ").next().unwrap();
            assert_contains!(site.sh(&format!("$TOOLGATE {own} --help")), "Usage: toolgate");
        }
    }
}
