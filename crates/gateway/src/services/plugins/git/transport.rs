//! Judges each of the agent's requests to a remote, and has a [`Mirror`] carry it out: a fetch, a push, or the
//! transfer of one LFS object.

use serde_json::json;

use super::super::link::Link;
use super::super::{PluginCall, PluginHost, as_text};
use super::fetching;
use super::lfs::Object;
use super::mirror::Mirror;
use crate::admission::call::PendingCall;
use crate::base::error::ToolError;
use crate::model::approval_mode::EffectScope;
use crate::model::policy::{Decision, Verdict};
use crate::model::record::Ending;

const FETCHING: [&str; 6] = ["fetch", "pull", "clone", "ls-remote", "submodule", "remote"];

enum Service {
    Fetch,
    Push,
    Download(Object),
    Upload(Object),
}

impl PluginHost {
    /// Serves the remote helper and the LFS agent. The arguments are the service, the URL, any object, and the id of
    /// the `git` call that started the helper.
    pub(in crate::services::plugins) async fn serve_git_transport(
        &self,
        call: &PluginCall,
        mut pending: PendingCall,
        link: &mut Link,
    ) -> Result<i32, ToolError> {
        let [service, url, object @ .., git_call] = &as_text(&call.args)[..] else {
            return Err(ToolError::new("bad request"));
        };
        let service = match (&**service, Object::parse(object)) {
            ("git-upload-pack", _) => Service::Fetch,
            ("git-receive-pack", _) => Service::Push,
            ("download", Some(object)) => Service::Download(object),
            ("upload", Some(object)) => Service::Upload(object),
            _ => return Err(ToolError::new("only fetch and push can reach a remote")),
        };
        let (verb, verbs) = match service {
            Service::Fetch | Service::Download(_) => ("fetch", &FETCHING[..]),
            Service::Push | Service::Upload(_) => ("push", &["push"][..]),
        };
        // An alias, a hook or /usr/bin/git gets here with no rule having seen it.
        let running = git_call.parse().ok().and_then(|id| {
            let mut live = self.git.live.lock();
            let running = live.get_mut(&id)?;
            pending.record.parent = Some(id);
            match service {
                // One approval is for one push. Git connects first, and then has that push's objects uploaded.
                Service::Push if running.pushed_to.replace(url.clone()).is_some() => None,
                Service::Upload(_)
                    if running.pushed_to.as_ref().is_some_and(|pushed| pushed != url) =>
                {
                    None
                }
                _ => Some(running.verb.clone()),
            }
        });
        let running = running.unwrap_or_default();
        if super::REMOTE_COMMANDS.contains(&&*running) && verbs.contains(&&*running) {
            pending.record.scope = EffectScope::SameAsParent;
        }
        let target = self.git.remotes.resolve(url);
        let verdict = match &target {
            None => {
                let listed = self.git.remotes.listed.join(", ");
                let reason = format!(
                    "{url:.500} is not in its allowedRemotes [{listed}], which the user can add to"
                );
                Verdict { decision: Decision::Deny, by: "allowedRemotes".into(), reason }
            }
            Some(_) if running == verb => {
                Verdict { by: "its parent".into(), ..Verdict::by_default() }
            }
            Some(_) => {
                call.tool.judge_transport(verb, verbs.contains(&&*running), &self.settings.policy)
            }
        };
        pending.record.params = json!({"transport": verb, "url": url});
        if let Service::Download(object) | Service::Upload(object) = &service {
            pending.record.params["lfs"] = object.id.clone().into();
        }

        let signalled = link.signalled();
        let effect = |admitted| async move {
            let mut report = String::new();
            let outcome = async {
                let git = self.find_program(&call.tool, "git")?;
                let mirror = Mirror::open(self, &admitted, git, target.unwrap_or_default())?;
                match service {
                    Service::Fetch => fetching::serve(&mirror, link).await.map(|()| 0),
                    Service::Push => mirror.receive(link, &mut report).await,
                    Service::Download(object) => object.download(&mirror, link).await.map(|()| 0),
                    Service::Upload(object) => object.upload(&mirror, link).await.map(|()| 0),
                }
            };
            let outcome = outcome.await;
            let ending = match report.strip_prefix("refused: ") {
                Some(why) => Ending::denied("the plugin's config", why.trim()),
                None => Ending { output: Some(report), ..Ending::of(&outcome) },
            };
            (outcome, ending)
        };
        pending.execute_unless(async { Ok(Ok(signalled.await)) }, verdict, effect).await?
    }
}
