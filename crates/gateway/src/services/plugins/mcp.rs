//! Runs an MCP server's tool as a command: `SERVER TOOL --name value`.

use std::sync::Arc;

use serde_json::{Value, json};
use toolgate_protocol::launcher::ToLauncher;

use super::PluginHost;
use super::link::Link;
use crate::admission::call::PendingCall;
use crate::base::error::ToolError;
use crate::base::json::parsed_size;
use crate::base::text;
use crate::model::mcp::RemoteTool;
use crate::services::mcp::{Server, command_line, manual, outcome_and_ending};

const FAILED: i32 = 1;
const MISUSED: i32 = 2;
const MAX_INPUT: usize = 32 << 20;

/// An exit code, and what goes with it on stderr.
type Stop = (i32, String);

impl PluginHost {
    pub(super) async fn call_mcp(
        &self,
        server: &Arc<Server>,
        words: &[String],
        mut pending: PendingCall,
        link: &mut Link,
    ) -> Result<i32, ToolError> {
        let (wants_json, words) = words
            .split_first()
            .filter(|(first, _)| *first == "--json")
            .map_or((false, words), |(_, rest)| (true, rest));
        let (tool, arguments) = match parse_command(server, words, link).await {
            Ok(call) => call,
            Err(stop) => return Ok(finish(link, stop).await),
        };
        (pending.record.tool, pending.record.params) = (tool.full_name.clone(), arguments.clone());
        pending.record.classify("mcp", &tool.full_name);
        server.place(&mut pending.record);
        let verdict = self.settings.policy.decide_mcp(server.name(), &tool);
        let call = pending.execute(verdict, |admitted| async move {
            let (outcome, ending) = outcome_and_ending(
                &tool,
                server.call(&admitted, &tool.name, arguments, None).await,
            );
            let stop = match outcome {
                Ok((_, result)) if wants_json => (0, result.to_string()),
                Ok((text, _)) => (0, text),
                Err(why) => (FAILED, why.to_string()),
            };
            (stop, ending)
        });
        match link.unless_signalled(call).await {
            Ok(stop) => Ok(finish(link, stop?).await),
            Err(code) => Ok(code),
        }
    }
}

/// Help is a [`Stop`] too, with code 0.
async fn parse_command(
    server: &Arc<Server>,
    words: &[String],
    link: &mut Link,
) -> Result<(RemoteTool, Value), Stop> {
    let (command, is_help) =
        (server.command(), |word: &String| ["--help", "-h"].contains(&&**word));
    let tools =
        link.unless_signalled(server.fresh_tools()).await.map_err(|code| (code, String::new()))?;
    let tools = tools.map_err(|why| (FAILED, format!("toolgate: {why}")))?;
    let Some((name, options)) = words.split_first().filter(|(first, _)| !is_help(first)) else {
        return Err((0, manual::overview(command, &tools)));
    };
    let unknown = || {
        (MISUSED, format!("{command}: unknown tool {name:.100?}; `{command} --help` lists them"))
    };
    let tool = tools.iter().find(|tool| tool.name == *name).ok_or_else(unknown)?;
    let misused =
        |why: String| (MISUSED, format!("{command} {name}: {why}; see `{command} {name} --help`"));
    options.iter().try_for_each(|option| link.reserve(parsed_size(option))).map_err(misused)?;
    let takes_any = tool.input_schema["properties"].as_object().is_some_and(|all| !all.is_empty());
    let arguments = match options {
        [.., last] if *last == "--help" || options.len() == 1 && is_help(last) => {
            return Err((0, manual::tool(command, tool)));
        }
        [only] if only.starts_with('{') => from_json(only),
        // In `while read`, a tool that takes nothing must not swallow the loop's input.
        [] if takes_any => {
            let input = link.read_input(MAX_INPUT).await.map_err(|code| (code, String::new()))?;
            let bytes = input.map_err(misused)?;
            match text::decode(&bytes).unwrap_or_default().trim() {
                "" if bytes.len() < 4 => Ok(json!({})),
                text => link.reserve(parsed_size(text)).and_then(|()| from_json(text)),
            }
        }
        _ => command_line::parse(options, &tool.input_schema),
    };
    let arguments = arguments.map_err(misused)?;
    match command_line::missing(&arguments, &tool.input_schema) {
        Some(name) => Err(misused(format!("--{name} is required"))),
        None => Ok((tool.clone(), arguments)),
    }
}

fn from_json(text: &str) -> Result<Value, String> {
    let fields = serde_json::from_str(text);
    fields.map(Value::Object).map_err(|cause| format!("expected a JSON object: {cause}"))
}

async fn finish(link: &Link, (code, mut text): Stop) -> i32 {
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    for chunk in text.as_bytes().chunks(toolgate_protocol::launcher::MAX_CHUNK_SIZE) {
        link.send(if code == 0 { ToLauncher::Stdout } else { ToLauncher::Stderr }(
            chunk.to_vec().into(),
        ))
        .await;
    }
    code
}
