//! Turns the globs of `--hide` into mask rules.
//!
//! A glob may be relative to the workspace, a path on the host, or a path inside the sandbox. It is
//! applied in each of these senses, and a glob that cannot be honoured is an error.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use globset::GlobBuilder;
use toolgate_protocol::plan::{Access, Mask, MaskRule, Mount, Purpose, Select, WORKSPACE_ALIAS};

use super::builder::PlanBuilder;
use super::git::Git;
use super::machine::Machine;
use crate::base::error::StartError;
use crate::base::paths::may_name_host_path;
use crate::hostfs::workspace;

pub(super) fn add(
    builder: &mut PlanBuilder,
    globs: &[String],
    git: &Git,
) -> Result<(), StartError> {
    for mount in builder.mounts.iter().filter(|mount| mount.purpose != Purpose::Private) {
        let Some(source) = mount.host_path() else { continue };
        let mut patterns = Vec::new();
        for glob in globs {
            let refuse = || {
                StartError::new(format!("--hide {glob} would hide all of {}", source.display()))
                    .hint("hide what is in it, or do not mount it")
            };
            patterns.extend(patterns_within(mount, source, glob, builder).ok_or_else(refuse)?);
        }
        patterns.dedup();
        if !patterns.is_empty() {
            let files = git.tracked.as_ref().filter(|_| mount.purpose == Purpose::Workspace);
            let tracked = files.map(|files| files.within(source).map(Into::into).collect());
            let select = Select::Globs { patterns, except: BTreeSet::new(), tracked };
            builder.mask_rules.push(MaskRule {
                folder: mount.at.clone(),
                select,
                mask: Mask::Hidden,
            });
        }
    }
    Ok(())
}

/// Whether a glob names `folder` of the host, something in it, or something around it.
pub(super) fn touches(globs: &[String], folder: &Path, machine: &Machine) -> bool {
    globs
        .iter()
        .flat_map(|glob| as_paths(glob, machine))
        .any(|path| remainder(&path, folder).is_some())
}

/// What `glob` means from the root of one mount, or `None` if it covers the mount itself.
fn patterns_within(
    mount: &Mount,
    source: &Path,
    glob: &str,
    builder: &PlanBuilder,
) -> Option<Vec<String>> {
    let is_users = matches!(mount.purpose, Purpose::Workspace | Purpose::Requested)
        || (mount.purpose == Purpose::Repository && mount.access == Access::Read);
    let mut patterns = Vec::new();
    let mut names_a_path = false;

    let alias = (mount.purpose == Purpose::Workspace).then_some(Path::new(WORKSPACE_ALIAS));
    // `/home` may mean the workspace's `home` folder, rather than everything under the host's `/home`.
    let first_name = glob.strip_prefix('/').and_then(|rest| rest.split('/').next());
    let is_in_workspace = first_name.is_some_and(|name| workspace::has(&builder.cwd.join(name)));
    for path in as_paths(glob, builder.machine) {
        for root in [source, &mount.at].into_iter().chain(alias) {
            match remainder(&path, root) {
                Some(rest) if rest.is_empty() && !is_in_workspace => return None,
                // Only the user's folders are searched in depth, since system folders are too large.
                Some(rest)
                    if !rest.is_empty()
                        && source.is_dir()
                        && (is_users || path.starts_with(root)) =>
                {
                    names_a_path = true;
                    patterns.push(format!("/{rest}"));
                }
                _ => {}
            }
        }
    }
    if is_users && source.is_dir() && (!names_a_path || is_in_workspace) && !glob.starts_with("../")
    {
        patterns.push(glob.to_owned());
    }
    let name = source.file_name().unwrap_or_default();
    (!is_users || source.is_dir() || !matches_name(glob, name.as_ref())).then_some(patterns)
}

/// The glob as an absolute path, both as typed and with the links in its literal prefix resolved.
fn as_paths(glob: &str, machine: &Machine) -> Vec<PathBuf> {
    if !may_name_host_path(glob) {
        return Vec::new();
    }
    let Ok(typed) = machine.absolute(glob.as_ref()) else { return Vec::new() };
    let resolve =
        |start: &Path| Some(start.canonicalize().ok()?.join(typed.strip_prefix(start).ok()?));
    let resolved = typed.ancestors().find_map(resolve).filter(|resolved| *resolved != typed);
    [typed].into_iter().chain(resolved).collect()
}

/// The rest of the glob `path` after its leading components have matched `root`. `None` if they do not
/// match.
fn remainder(path: &Path, root: &Path) -> Option<String> {
    let mut parts = path.iter().map(|part| part.to_string_lossy()).peekable();
    for name in root {
        match parts.peek() {
            Some(part) if part == "**" => break,
            Some(part)
                if **part == *name.to_string_lossy() || matches_name(part, name.as_ref()) =>
            {
                parts.next()
            }
            Some(_) => return None,
            None => break,
        };
    }
    Some(parts.collect::<Vec<_>>().join("/"))
}

fn matches_name(glob: &str, name: &Path) -> bool {
    let glob = GlobBuilder::new(glob).literal_separator(true).build();
    glob.is_ok_and(|glob| glob.compile_matcher().is_match(name))
}
