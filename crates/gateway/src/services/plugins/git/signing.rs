//! Signs the agent's commits and tags with the user's key, which stays on the host.
//!
//! The git inside takes the signer for GPG, whatever the user's format is. Git stores a signature as it is given,
//! and later tells its format by its first line.

use std::fs;

use serde_json::json;
use tokio::process::Command;
use toolgate_protocol::launcher::{SIGNER, ToLauncher};

use super::super::link::Link;
use super::super::{PluginCall, PluginHost, as_text, host};
use crate::admission::call::{AdmittedCall, PendingCall};
use crate::base::error::{StartError, ToolError};
use crate::base::paths::in_home;
use crate::base::withheld;
use crate::hostfs::untrusted::Route;
use crate::model::approval_mode::EffectScope;
use crate::model::policy::Verdict;
use crate::model::record::Ending;
use crate::model::signing::{Signing, kind_of};

const MAX_PAYLOAD_SIZE: usize = 1 << 20;
/// The status line by which git knows that GPG has signed.
const CREATED: &[u8] = b"\n[GNUPG:] SIG_CREATED \n";

impl PluginHost {
    /// The settings that have the git inside sign as the user's own would.
    pub(super) fn signing_settings(&self) -> Vec<(String, String)> {
        let Some(signing) = &self.git.signing else { return Vec::new() };
        let defaults =
            [("commit.gpgSign", signing.signs_commits), ("tag.gpgSign", signing.signs_tags)];
        let defaults =
            defaults.into_iter().filter(|(_, is_on)| *is_on).map(|(key, _)| (key, "true"));
        let all = [("gpg.format", "openpgp"), ("gpg.openpgp.program", SIGNER)]
            .into_iter()
            .chain(defaults);
        all.map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// The arguments are GPG's, and then the id of the `git` call. The key that they name is ignored.
    pub(in crate::services::plugins) async fn sign_git_object(
        &self,
        call: &PluginCall,
        mut pending: PendingCall,
        link: &mut Link,
    ) -> Result<i32, ToolError> {
        let args = as_text(&call.args);
        if args.iter().any(|arg| arg == "--verify") {
            return Err(ToolError::new("signatures can be verified only outside the sandbox"));
        }
        let payload = match link.read_input(MAX_PAYLOAD_SIZE).await {
            Ok(payload) => payload.map_err(ToolError::new)?,
            Err(code) => return Ok(code),
        };
        let subject = String::from_utf8_lossy(&payload)
            .split_once("\n\n")
            .and_then(|(_, text)| Some(format!("{:.200}", text.lines().next()?)));
        let kind = kind_of(&payload);
        pending.record.params = json!({"args": ["sign", kind, subject]});
        let running = args
            .last()
            .and_then(|id| id.parse().ok())
            .and_then(|id| Some((id, self.git.live.lock().get(&id)?.verb.clone())));
        if let Some((id, _)) = running {
            (pending.record.parent, pending.record.scope) = (Some(id), EffectScope::SameAsParent);
        }
        let checked = match (&self.git.signing, kind) {
            (None, _) => Err(
                "signing needs user.signingKey and commit.gpgSign in the user's global git config",
            ),
            (Some(signing), _) if signing.has_other_key => Err(
                "this repository has a signing key of its own, which the user must name as the git plugin's signingKey. Its `sign: false` turns signing off",
            ),
            (_, None) => Err("only a commit or a tag is signed"),
            (Some(signing), Some(kind)) => Ok((signing, kind)),
        };
        let (signing, kind) = match checked {
            Ok(checked) => checked,
            Err(why) => {
                pending.refuse(why).await;
                return Err(ToolError::new(why));
            }
        };
        // A merge or a rebase that has been allowed makes commits too.
        let verdict = match running {
            Some((_, verb)) if verb == kind || kind == "commit" => {
                Verdict { by: "its parent".into(), ..Verdict::by_default() }
            }
            _ => call.tool.judge_transport(kind, false, &self.settings.policy),
        };
        let (signalled, payload) = (link.signalled(), &payload);
        let effect = |admitted| async move {
            let signed = self.sign(call, &admitted, signing, payload).await;
            if let Ok(signature) = &signed {
                link.send(ToLauncher::Stdout(signature.clone().into())).await;
                link.send(ToLauncher::Stderr(CREATED.to_vec().into())).await;
            }
            Ending::paired_with(signed.map(|_| 0))
        };
        pending.execute_unless(async { Ok(Ok(signalled.await)) }, verdict, effect).await?
    }

    async fn sign(
        &self,
        call: &PluginCall,
        admitted: &AdmittedCall,
        signing: &Signing,
        payload: &[u8],
    ) -> Result<Vec<u8>, ToolError> {
        let (key, lease) =
            (signing.key.as_deref().unwrap_or_default(), &admitted.admission().lease.path);
        let folder = tempfile::tempdir_in(lease).map_err(StartError::cannot("write to", lease))?;
        let write = |name, bytes| {
            fs::write(folder.path().join(name), bytes)
                .map_err(StartError::cannot("write to", lease))
        };
        let name = in_home(signing.program.as_ref()).to_string_lossy().into_owned();
        let program = self
            .find_program(&call.tool, &name)
            .map_err(|_| ToolError::new(format!("{name} is not installed on the host")))?;
        let mut command = Command::new(program);
        command.current_dir(folder.path()).env("PATH", &self.safe_path);
        let failed = |stderr: String| {
            let told = withheld::show_operator("the signing program", &stderr);
            ToolError::new(format!(
                "the host could not sign. The key may need its passphrase, which the user can give to its agent. The git plugin's `sign: false` turns signing off{told}"
            ))
        };
        if signing.format != "ssh" {
            return host::output_for(
                admitted,
                command.args(["--status-fd=2", "-bsau", key]),
                payload,
            )
            .await
            .map_err(failed);
        }
        command.args(["-Y", "sign", "-n", "git", "-f"]).env("SSH_ASKPASS_REQUIRE", "force");
        // A public key in the place of a path means that ssh-agent has the private one.
        match key.strip_prefix("key::").or(key.starts_with("ssh-").then_some(key)) {
            Some(public) => {
                write("key.pub", public.as_bytes()).map(|()| command.args(["key.pub", "-U"]))?
            }
            None => {
                let route = Route::outside(&in_home(key.as_ref()), &self.access.writable);
                command.arg(
                    route
                        .ok_or_else(|| {
                            ToolError::new(
                                "the signing key is missing, or is where the agent can write",
                            )
                        })?
                        .end,
                )
            }
        };
        write("payload", payload)?;
        host::output(admitted, command.arg("payload")).await.map_err(failed)?;
        Ok(fs::read(folder.path().join("payload.sig"))
            .map_err(StartError::cannot("read the signature in", lease))?)
    }
}
