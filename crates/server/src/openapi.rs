//! `/openapi.json`. Its schemas come from the types that the routes parse and return.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use toolgate_chat::{Amendment, Summary};
use toolgate_gateway::approvals::{Answer, Question};
use toolgate_gateway::undo::Undone;
use toolgate_gateway::{Explanation, Reply, SandboxInfo, ToolError, catalog};

use crate::conversations::{Message, Whole};
use crate::error::ApiError;
use crate::formats::{ChatToolCall, Format, FunctionCall, ToolUse};
use crate::journal::{Listed, Selection, Shown};
use crate::sandboxes::NewSandbox;
use crate::tools::{CALL_ID, ToolEntry, ToolRequest};

pub(crate) fn document(prefix: &str) -> Value {
    let mut types = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let error = json!(types.subschema_for::<ApiError>());
    let failure = |why: &str| json!({"description": why, "content": as_json(&error)});
    let format = json!({
        "name": "format", "in": "query", "schema": types.subschema_for::<Format>(),
        "description": "Speak this model API's shapes",
    });
    let (unauthorized, forbidden) = (
        failure("Bad key"),
        failure("No tool is enabled, not granted, or a foreign Host or Origin"),
    );

    let agent = header("x-agent", "A configured agent that has no keys of its own");
    let list = json!({
        "operationId": "listTools",
        "summary": "List the enabled tools",
        "parameters": [format, agent],
        "responses": {
            "200": {
                "description": "The tools; with `format`, a `tools` array for that API",
                "content": as_json(&json!({"type": "array", "items": {
                    "anyOf": [types.subschema_for::<ToolEntry>(), {"type": "object"}],
                }})),
            },
            "400": failure("Unknown format"), "401": unauthorized, "403": forbidden,
        },
    });
    let call = json!({
        "operationId": "callTool",
        "summary": "Call a tool",
        "parameters": [
            format,
            agent,
            header("x-conversation", "A tag to find the call by in the log"),
            header("x-tool-cwd", "The working directory"),
            header("x-tool-runtime", "A running container, pod or ssh target to run in"),
            header("x-sandbox", "A sandbox from `POST /sandboxes` to run in"),
            header("x-resp-type", "`base64` makes read_file return the file's bytes"),
        ],
        "requestBody": {"required": true, "content": as_json(&json!({"anyOf": [
            types.subschema_for::<ToolRequest>(), types.subschema_for::<ChatToolCall>(),
            types.subschema_for::<FunctionCall>(), types.subschema_for::<ToolUse>(),
        ]}))},
        "responses": {
            "200": {
                "description": "The tool's reply or error; with `format`, the message to append",
                "headers": {CALL_ID: {"schema": {"type": "string"}}},
                "content": {
                    "application/json": {"schema": {"anyOf": [
                        types.subschema_for::<Reply>(), types.subschema_for::<ToolError>(),
                        {"type": "object"},
                    ]}},
                    "text/event-stream": {"schema": {"type": "string"}},
                },
            },
            "400": failure("Bad JSON or arguments"), "401": unauthorized, "403": forbidden,
            "404": failure("Unknown tool, agent or sandbox, or a tool that cannot stream"),
            "413": failure("Body too large"),
            "500": failure("Malformed x-tool-runtime"),
        },
    });

    let operation = |id: &str, summary: &str, parameters: Value, content: Value| {
        let responses = json!({"200": {"description": "OK", "content": content}, "default": failure("Refused")});
        json!({"operationId": id, "summary": summary, "parameters": parameters, "responses": responses})
    };
    let id = json!({"name": "id", "in": "path", "required": true, "schema": {"type": "string"}});
    let path = json!({"name": "path", "in": "query", "schema": {"type": "string", "default": "."}});
    let (info, object) = (json!(types.subschema_for::<SandboxInfo>()), json!({"type": "object"}));
    let tar = json!({"application/x-tar": {}});
    let mut create = operation("createSandbox", "Start a sandbox", json!([]), as_json(&info));
    create["requestBody"] =
        json!({"content": as_json(&json!(types.subschema_for::<NewSandbox>()))});
    let infos = as_json(&json!({"type": "array", "items": info}));
    let sandboxes = operation("listSandboxes", "List this key's sandboxes", json!([]), infos);
    let delete = operation("deleteSandbox", "Remove a sandbox", json!([id]), as_json(&object));
    let get_files = operation("getFiles", "Fetch files as tar", json!([id, path]), tar.clone());
    let mut put_files =
        operation("putFiles", "Unpack a tar archive", json!([id, path]), as_json(&object));
    put_files["requestBody"] = json!({"required": true, "content": tar});

    let diff = operation(
        "getDiff",
        "All that changed since the last PUT",
        json!([id]),
        json!({"text/x-diff": {}}),
    );

    let mut mcp = operation(
        "mcp",
        "MCP over Streamable HTTP",
        json!([]),
        json!({"application/json": {}, "text/event-stream": {}}),
    );
    mcp["requestBody"] = json!({"required": true, "content": as_json(&object)});
    let url =
        json!([{"name": "url", "in": "query", "required": true, "schema": {"type": "string"}}]);
    let proxy = |id| {
        operation(
            id,
            "Forward a browser's request to an MCP server",
            url.clone(),
            json!({"*/*": {}}),
        )
    };

    let explanation = as_json(&json!(types.subschema_for::<Explanation>()));
    let mut explain = operation(
        "explainCall",
        "Say what a call could do",
        call["parameters"].clone(),
        explanation,
    );
    explain["requestBody"] = call["requestBody"].clone();
    let questions = as_json(&json!(types.subschema_for::<Vec<Question>>()));
    let mut approvals = operation("listApprovals", "List waiting calls", json!([]), questions);
    let mut answer = operation("answer", "Answer a waiting call", json!([id]), as_json(&object));
    answer["requestBody"] =
        json!({"required": true, "content": as_json(&json!(types.subschema_for::<Answer>()))});
    let selection = json!(types.subschema_for::<Selection>());
    let filters = json!([{"name": "filters", "in": "query", "explode": true, "schema": selection}]);
    let mut calls = operation(
        "listCalls",
        "List calls from the log",
        filters,
        as_json(&json!(types.subschema_for::<Vec<Listed>>())),
    );
    let mut shown = operation(
        "showCall",
        "One call, with its diffs",
        json!([id]),
        as_json(&json!(types.subschema_for::<Shown>())),
    );
    let mut undo = operation(
        "undo",
        "Take back what calls changed",
        json!([]),
        as_json(&json!(types.subschema_for::<Undone>())),
    );
    undo["requestBody"] = json!({"content": as_json(&selection)});
    let conversation = as_json(&json!(types.subschema_for::<Whole>()));
    let (amendment, message) =
        (json!(types.subschema_for::<Amendment>()), json!(types.subschema_for::<Message>()));
    let summaries = as_json(&json!(types.subschema_for::<Vec<Summary>>()));
    let for_operator =
        |name: &str, summary: &str, parameters: Value, body: Option<&Value>, content: &Value| {
            let mut route = operation(name, summary, parameters, content.clone());
            route["security"] = json!([{"operator": []}]);
            body.into_iter()
                .for_each(|body| route["requestBody"] = json!({"content": as_json(body)}));
            route
        };
    let on_one =
        |name, summary, body| for_operator(name, summary, json!([id]), body, &conversation);
    let all_conversations = json!({
        "get": for_operator("listConversations", "List conversations, the latest first", json!([]), None, &summaries),
        "post": for_operator("createConversation", "Begin a conversation", json!([]), Some(&amendment), &conversation),
    });
    let one_conversation = json!({
        "get": on_one("showConversation", "One conversation, whole", None),
        "post": on_one("amendConversation", "Change its title or options", Some(&amendment)),
        "delete": for_operator("deleteConversation", "Delete it", json!([id]), None, &as_json(&object)),
    });
    let to_model =
        |name| operation(name, "Passed to the model", json!([agent]), json!({"*/*": {}}));
    for route in [&mut approvals, &mut answer, &mut calls, &mut shown, &mut undo] {
        route["security"] = json!([{"operator": []}]);
    }
    let text = json!({"application/openmetrics-text": {}});
    let metrics = operation("metrics", "Counters for Prometheus", json!([]), text);

    let mut schemas = types.take_definitions(true);
    for tool in catalog() {
        schemas.insert(format!("{}_params", tool.name), tool.parameters().clone());
    }
    json!({
        "openapi": "3.1.0",
        "info": {"title": "toolgate", "version": env!("CARGO_PKG_VERSION")},
        "servers": [{"url": if prefix.is_empty() { "/" } else { prefix }}],
        "security": [{"bearer": []}, {"apiKey": []}, {}],
        "paths": {
            "/tools": {"get": list, "post": call},
            "/tools/explain": {"post": explain},
            "/mcp": {"post": mcp},
            "/cors-proxy": {"get": proxy("proxyGet"), "post": proxy("proxyPost"), "delete": proxy("proxyDelete")},
            "/sandboxes": {"get": sandboxes, "post": create},
            "/sandboxes/{id}": {"delete": delete},
            "/sandboxes/{id}/files": {"get": get_files, "put": put_files},
            "/sandboxes/{id}/diff": {"get": diff},
            "/v1/chat/completions": {"post": to_model("chatCompletions")},
            "/v1/responses": {"post": to_model("responses")},
            "/v1/messages": {"post": to_model("messages")},
            "/v1/models": {"get": to_model("models")},
            "/api/conversations": all_conversations,
            "/api/conversations/{id}": one_conversation,
            "/api/conversations/{id}/messages": {"post": on_one("sendMessage", "Start a run", Some(&message))},
            "/api/conversations/{id}/stop": {"post": on_one("stopRun", "Stop the run", None)},
            "/api/conversations/{id}/retry": {"post": on_one("retryRun", "Try again, or go on", None)},
            "/api/calls": {"get": calls},
            "/api/calls/{id}": {"get": shown},
            "/api/undo": {"post": undo},
            "/api/approvals": {"get": approvals},
            "/api/approvals/{id}": {"post": answer},
            "/metrics": {"get": metrics},
            "/health": plain_get("health", "Check that the server is up; needs no key"),
            "/openapi.json": plain_get("openapi", "This document"),
        },
        "components": {
            "schemas": schemas,
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "operator": {"type": "http", "scheme": "bearer"},
                "apiKey": {"type": "apiKey", "in": "header", "name": "X-Api-Key"},
            },
        },
    })
}

fn as_json(schema: &Value) -> Value {
    json!({"application/json": {"schema": schema}})
}

fn header(name: &str, description: &str) -> Value {
    json!({"name": name, "in": "header", "description": description, "schema": {"type": "string"}})
}

fn plain_get(id: &str, summary: &str) -> Value {
    let ok = json!({"description": "OK", "content": as_json(&json!({"type": "object"}))});
    json!({"get": {"operationId": id, "summary": summary, "responses": {"200": ok}}})
}
