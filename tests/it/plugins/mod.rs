//! Plugins: handlers, jailed wrappers, and the bundled ones.

pub(crate) mod beige;
pub(crate) mod git;
mod handlers;
mod managing;
mod remotes;
mod signing;
mod toolkit;
mod transfers;
mod wrappers;

use crate::harness::Site;

/// Installs `probe`, whose handler runs its first argument as a script, on the host.
pub(crate) fn with_probe(site: Site, more_in_tool: &str) -> Site {
    let folder = "~/.config/toolgate/plugins/probe";
    let tool = format!("{{run: ['sh', '-c'], {more_in_tool}}}");
    let defaults = "{size: 1, deep: {a: 1, list: [1]}}";
    let manifest = format!(
        "{{name: 'probe', description: 'Probes', tools: {{probe: {tool}}}, defaultConfig: {defaults}}}"
    );
    site.put(&format!("{folder}/plugin.json"), manifest);
    site.put(&format!("{folder}/SKILL.md"), "How to probe\n");
    site.put(&format!("{folder}/private.txt"), "not for the agent");
    site
}
