//! Parses and runs the REPL's commands, which start with `/`.

use std::error::Error;

use toolgate_chat::{Amendment, Conversation};
use toolgate_gateway::journal::{Filter, Log};
use toolgate_gateway::undo::{Choice, Decision};
use toolgate_gateway::{Caller, printable};

use super::Repl;
use crate::output::changes;
use crate::output::confirm::{self, Confirmation};

const CWD: &str = "/cwd [FOLDER]        show the working directory and its folders, or change it\n";
const HELP: &str = "\
/tools [NAME…]       list the tools, or switch these on or off
/undo [ID]           take back this conversation's last change, or that call
/retry               have the model give its last answer again
/continue            go on from where the model was stopped
/compact             summarise the conversation for the model, to free its context
/image FILE          attach an image to your next message
/model [NAME]        list the models, or choose one
/ask                 ask before every call again
/new                 begin another conversation
/quit";

type Done = Result<(), Box<dyn Error>>;

/// Splits a command from its argument. `None` for a message, which may start with a path such as
/// `/tmp`, or with a command's name and more words than that command takes.
pub(super) fn parse<'a>(line: &'a str, tools: &[&str]) -> Option<(&'a str, &'a str)> {
    let line = line.trim().strip_prefix('/')?;
    let (command, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let is_one_word = rest.split_whitespace().count() <= 1;
    let fits = match command {
        "cwd" => true,
        "image" => {
            is_one_word || std::path::Path::new(rest.trim().trim_matches(['\'', '"'])).exists()
        }
        "tools" => is_one_word || rest.split([' ', ',']).any(|word| tools.contains(&word)),
        "model" | "undo" => is_one_word,
        _ => rest.is_empty() && command.chars().all(|c| c.is_ascii_lowercase()),
    };
    fits.then_some((command, rest.trim()))
}

impl Repl {
    pub(super) async fn run_slash_command(&mut self, command: &str, rest: &str) -> Done {
        let has_cwd = self.conversation.uses_cwd().await;
        match command {
            "help" | "" => self.screen.line(&format!("{}{HELP}", if has_cwd { CWD } else { "" })),
            "cwd" if has_cwd => self.cwd(rest).await?,
            "cwd" => return Err("no tool that is on has a working directory".into()),
            "tools" => self.tools(rest).await?,
            "undo" => self.undo(rest).await?,
            "retry" => self.run(Conversation::retry).await.map(drop)?,
            "continue" => self.run(Conversation::resume).await.map(drop)?,
            "compact" => self.run(Conversation::compact).await.map(drop)?,
            "image" if rest.is_empty() => return Err("name an image: /image FILE".into()),
            "image" => {
                self.attach(rest.trim_matches(['\'', '"']).as_ref())?;
                self.screen.dim_line("It goes with your next message.");
            }
            "model" => self.model(rest).await?,
            "ask" => {
                self.yes = false;
                self.screen.dim_line("Every call will ask.");
                self.conversation
                    .amend(Amendment { allow_inside: Some(false), ..Amendment::default() })
                    .await?;
            }
            "new" => {
                let model = self.conversation.view().options.model.clone();
                self.conversation = self.chat.create();
                self.screen.dim_line("A new conversation.");
                self.conversation
                    .amend(Amendment {
                        model,
                        allow_inside: self.yes.then_some(true),
                        ..Amendment::default()
                    })
                    .await?;
            }
            _ => return Err(format!("unknown command /{command}; /help lists them").into()),
        }
        Ok(())
    }

    async fn cwd(&mut self, path: &str) -> Done {
        if !path.is_empty() {
            self.conversation
                .amend(Amendment { cwd: Some(path.into()), ..Amendment::default() })
                .await?;
        }
        let cwd = self.conversation.view().options.cwd.clone();
        let folder = self.chat.gateway.agent(&self.conversation.caller())?.browse(cwd, ".").await?;
        self.screen.line(&printable::text(&folder.path));
        let names: Vec<_> =
            folder.subfolders.iter().map(|name| printable::text(name) + "/").collect();
        (!names.is_empty()).then(|| self.screen.dim_line(&names.join("  ")));
        Ok(())
    }

    async fn tools(&mut self, names: &str) -> Done {
        let (tools, mut off) =
            (self.conversation.tools().await, self.conversation.view().options.tools_off.clone());
        if tools.is_empty() {
            return Err("no tool is enabled; start toolgate with --tools all".into());
        }
        for name in names.split([' ', ',']).filter(|name| !name.is_empty()) {
            if !off.remove(name) {
                off.insert(name.into());
            }
        }
        self.conversation.amend(Amendment { tools_off: Some(off), ..Amendment::default() }).await?;
        for (offer, is_on) in self.conversation.tools().await {
            self.screen.line(&format!(
                "  {:<4} {}",
                if is_on { "on" } else { "off" },
                printable::text(&offer.name)
            ));
        }
        Ok(())
    }

    async fn undo(&mut self, digits: &str) -> Done {
        let workspace =
            self.chat.gateway.agent(&self.conversation.caller())?.workspace().to_owned();
        let choice = match digits {
            "" => Choice::last_of(Filter {
                conversation: Some(self.conversation.id.clone()),
                ..Filter::default()
            }),
            _ => Filter { ids: vec![Log::open()?.get(digits)?.id], ..Filter::default() }.into(),
        };
        let (caller, confirmation) = (Caller::user(), Confirmation::default());
        let review = confirmation.review(false);
        let undone = self.chat.gateway.undo(&caller, &workspace, choice, review).await?;
        if confirmation.decision() == Some(Decision::Stop) {
            self.screen.line(confirm::DECLINED);
            return Ok(());
        }
        self.screen.line(
            changes::undone(&undone, confirmation.stage())
                .replace(": toolgate undo ", ": /undo ")
                .trim_end(),
        );
        Ok(())
    }

    async fn model(&mut self, name: &str) -> Done {
        if name.is_empty() {
            for (provider, models) in self.chat.models.catalog().await {
                let lines = models.map(|all| {
                    all.iter()
                        .map(|model| format!("  {provider}/{model}"))
                        .collect::<Vec<_>>()
                        .join("\n")
                });
                self.screen.dim_line(&lines.unwrap_or_else(|why| format!("  {provider}: {why}")));
            }
        } else {
            self.conversation
                .amend(Amendment { model: Some(name.into()), ..Amendment::default() })
                .await?;
        }
        let choice = self.chat.models.choice(&self.conversation.view().options)?;
        self.screen.line(&printable::text(&self.chat.models.label(&choice)));
        Ok(())
    }
}
