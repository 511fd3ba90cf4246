//! Helps a very small model, which follows examples far better than it follows instructions.
//!
//! Such a model is shown some requests, each with the right call, before the conversation. Its tools have only their
//! required arguments, since it would fill in the others with made-up values.

use serde_json::{Value, json};
use toolgate_gateway::{CallId, Offer};

use super::{Turn, items};
use crate::transcript::{Block, ToolCall};

enum Example {
    Read(&'static str),
    Write(&'static str, &'static str),
    Replace(&'static str, &'static str, &'static str),
    Run(&'static str),
}

/// None deletes a file, because a small model may copy an example's command.
const EXAMPLES: [(&str, Example); 14] = [
    ("What is in menu.txt?", Example::Read("menu.txt")),
    ("Create b.md containing Hi all", Example::Write("b.md", "Hi all")),
    ("In c.py, change foo to bar", Example::Replace("c.py", "foo", "bar")),
    ("Run npm start", Example::Run("npm start")),
    ("Store the word kiwi in data/k.txt", Example::Write("data/k.txt", "kiwi")),
    ("Edit pets.json: replace cat with dog", Example::Replace("pets.json", "cat", "dog")),
    ("Show lib/x.js", Example::Read("lib/x.js")),
    ("List what is in this folder", Example::Run("ls")),
    ("Add a file TAG with 1.0", Example::Write("TAG", "1.0")),
    ("Fix the mistake wrod in z.txt. It should be word", Example::Replace("z.txt", "wrod", "word")),
    ("Move p.log to q.log", Example::Run("mv p.log q.log")),
    ("Which user is set in db.yml?", Example::Read("db.yml")),
    ("What does git log print?", Example::Run("git log")),
    ("Turn off into on in opts.env", Example::Replace("opts.env", "off", "on")),
];

impl Example {
    /// The call with the short tool, and with the long one.
    fn calls(&self) -> [(&'static str, Value); 2] {
        let alike = |names: [&'static str; 2], arguments: Value| {
            names.map(|name| (name, arguments.clone()))
        };
        match self {
            Self::Read(path) => alike(["read", "read_file"], json!({"path": path})),
            Self::Write(path, content) => {
                alike(["write", "write_file"], json!({"path": path, "content": content}))
            }
            Self::Run(command) => {
                alike(["exec", "exec_shell_command"], json!({"command": command}))
            }
            Self::Replace(path, old, new) => [
                ("patch", json!({"path": path, "oldText": old, "newText": new})),
                ("edit_file", json!({"path": path, "edits": [{"old_text": old, "new_text": new}]})),
            ],
        }
    }
}

/// The calls have no results. Those would double the length, and the local servers do not ask for them.
pub(super) fn turns(tools: &[Offer]) -> Vec<Turn<'static>> {
    let exchange = |(index, (request, example)): (usize, &(&str, Example))| {
        let (tool, arguments) = example
            .calls()
            .into_iter()
            .find(|(name, _)| tools.iter().any(|it| it.name == *name))?;
        let (id, arguments) = (format!("example{index:02}"), arguments.to_string());
        let call = ToolCall {
            call: CallId::fresh(),
            id,
            tool: tool.into(),
            arguments,
            native: Value::Null,
        };
        Some([Turn::User((*request).into(), Vec::new()), Turn::Model(vec![Block::Call(call)])])
    };
    EXAMPLES.iter().enumerate().filter_map(exchange).flatten().collect()
}

/// Leaves `process` and an MCP server's tools as they are, since their optional arguments may be needed.
pub(super) fn simplify(tool: &mut Offer) {
    let required = tool.parameters["required"].clone();
    let Some(Value::Object(fields)) =
        tool.parameters.get_mut("properties").filter(|_| !tool.is_mcp && tool.name != "process")
    else {
        return;
    };
    fields.retain(|name, _| items(&required).any(|it| it == name));
    fields
        .values_mut()
        .filter_map(Value::as_object_mut)
        .for_each(|field| drop(field.shift_remove("description")));
}
