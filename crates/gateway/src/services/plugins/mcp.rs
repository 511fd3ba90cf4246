//! Runs an MCP server's tool as a command, `SERVER TOOL --name value`, and reads the server's resources and prompts.

use std::sync::Arc;

use serde_json::{Value, json};
use toolgate_protocol::launcher::{REFUSED, ToLauncher};

use super::PluginHost;
use super::link::Link;
use crate::admission::call::PendingCall;
use crate::base::error::ToolError;
use crate::base::json::parsed_size;
use crate::base::text;
use crate::model::mcp::{Catalog, RemoteTool, Request};
use crate::model::policy::{Decision, Verdict};
use crate::model::tools::Access;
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
        let policy = &self.settings.policy;
        let (request, access, verdict) = match words.first().map(String::as_str) {
            Some(option @ ("--resources" | "--prompts")) => {
                let catalog =
                    if option == "--prompts" { Catalog::Prompts } else { Catalog::Resources };
                let verdict = policy.decide_catalog(server.name(), catalog);
                let request =
                    match parse_catalog_command(server, (catalog, &verdict), &words[1..], link)
                        .await
                    {
                        Ok(request) => request,
                        Err(stop) => return Ok(finish(link, stop).await),
                    };
                server.describe(&mut pending.record, &request);
                (request, Access::Read, verdict)
            }
            _ => {
                let (tool, arguments) = match parse_command(server, words, link).await {
                    Ok(call) => call,
                    Err(stop) => return Ok(finish(link, stop).await),
                };
                (pending.record.tool, pending.record.params) =
                    (tool.full_name.clone(), arguments.clone());
                pending.record.classify("mcp", &tool.full_name);
                server.place(&mut pending.record);
                let (access, verdict) = (tool.access(), policy.decide_mcp(server.name(), &tool));
                (Request::Tool { name: tool.name, arguments }, access, verdict)
            }
        };
        let call = pending.execute(verdict, |admitted| async move {
            let (outcome, ending) =
                outcome_and_ending(access, server.call(&admitted, request, None).await);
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

/// With no words, the list of the `catalog` is a [`Stop`] with code 0.
async fn parse_catalog_command(
    server: &Arc<Server>,
    (catalog, verdict): (Catalog, &Verdict),
    words: &[String],
    link: &mut Link,
) -> Result<Request, Stop> {
    let command = server.command();
    if server.enabled.only.is_some() {
        return Err((
            REFUSED,
            format!("toolgate: this agent has only some of the tools of {command}"),
        ));
    }
    let misused = |why: &str| (MISUSED, format!("{command}: {why}; see `{command} --help`"));
    match (catalog, words) {
        (_, []) if verdict.decision == Decision::Deny => {
            Err((REFUSED, format!("toolgate: denied: {}", verdict.reason)))
        }
        (_, []) => {
            let list = async {
                let mut entries = server.list(catalog).await?;
                if catalog == Catalog::Resources {
                    entries
                        .extend(server.list(Catalog::ResourceTemplates).await.unwrap_or_default());
                }
                Ok(manual::catalog(&entries))
            };
            let listed = link.unless_signalled(list).await.map_err(|code| (code, String::new()))?;
            Err(listed.map_or_else(
                |why: ToolError| (FAILED, format!("toolgate: {why}")),
                |text| (0, text),
            ))
        }
        (Catalog::Resources, [uri]) => Ok(Request::Resource { uri: uri.clone() }),
        (Catalog::Prompts, [name]) => {
            Ok(Request::Prompt { name: name.clone(), arguments: json!({}) })
        }
        (Catalog::Prompts, [name, text]) => {
            let arguments = link.reserve(parsed_size(text)).and_then(|()| from_json(text));
            Ok(Request::Prompt {
                name: name.clone(),
                arguments: arguments.map_err(|why| misused(&why))?,
            })
        }
        _ => Err(misused("too many arguments")),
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
        return Err((0, manual::overview(server)));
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
