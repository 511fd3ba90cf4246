//! Writes the help for an MCP server's command: its `--help`, and its `SKILL.md`.

use std::fmt::Write;

use serde_json::Value;

use super::Server;
use super::command_line::kind;
use crate::model::mcp::RemoteTool;

pub(crate) fn overview(server: &Server) -> String {
    let (tools, mut text) = (server.tools(), format!("{}\nTools:\n", usage(server)));
    for tool in tools.iter() {
        let _ = writeln!(
            text,
            "  {}  {:.100}",
            tool.name,
            tool.description.lines().next().unwrap_or_default()
        );
    }
    text
}

pub(crate) fn tool(command: &str, tool: &RemoteTool) -> String {
    let (schema, mut text) =
        (&tool.input_schema, format!("{command} {}\n\n{}\n\n", tool.name, tool.description.trim()));
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required =
            schema["required"].as_array().is_some_and(|all| all.contains(&name.as_str().into()));
        let value = match (kind(field), kind(&field["items"])) {
            _ if field["enum"].is_array() => field["enum"].to_string(),
            ("object", _) | ("array", "object" | "array") => format!("JSON, as in {field}"),
            ("array", item) => format!("{item}, repeatable"),
            (plain, _) => plain.into(),
        };
        let (required, about) = (
            if is_required { ", required" } else { "" },
            field["description"].as_str().unwrap_or_default(),
        );
        let _ = writeln!(text, "{}", format!("  --{name} ({value}{required})  {about}").trim_end());
    }
    text
}

pub(crate) fn skill(server: &Server) -> String {
    let (command, tools) = (server.command(), server.tools());
    let mut text =
        format!("# {command}\n\nThe tools of an MCP server, as a command.\n\n{}", usage(server));
    if tools.is_empty() {
        let _ = writeln!(text, "\nIt has listed no tools yet. `{command} --help` asks it again.");
    }
    tools.iter().for_each(|each| text += &format!("\n## {}", tool(command, each)));
    text
}

fn usage(server: &Server) -> String {
    let (command, instructions) =
        (server.command(), server.instructions().map(|text| format!("\n{}\n", text.trim())));
    format!(
        "    {command} TOOL --NAME VALUE...\n    echo '{{\"NAME\": VALUE}}' | {command} TOOL\n    \
         {command} --json TOOL ...    # the whole result, with any images\n    {command} TOOL --help\n    \
         {command} --resources [URI]\n    {command} --prompts [NAME [JSON]]\n{}",
        instructions.unwrap_or_default()
    )
}

/// A line for each resource, template or prompt.
pub(crate) fn catalog(entries: &[Value]) -> String {
    let line = |entry: &Value| {
        let text =
            |names: &[&str]| names.iter().find_map(|name| entry[name].as_str()).unwrap_or_default();
        let arguments = entry["arguments"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["name"].as_str());
        let arguments: String = arguments.map(|name| format!(" <{name}>")).collect();
        let about = text(&["description", "title"]).lines().next().unwrap_or_default();
        format!(
            "{}\n",
            format!("{}{arguments}  {about:.100}", text(&["uri", "uriTemplate", "name"]))
                .trim_end()
        )
    };
    entries.iter().map(line).collect()
}
