//! Shows what the user has downloaded, by the table in `model::caches`.

use std::fs;
use std::path::{Path, PathBuf};

use toolgate_protocol::plan::{Access, CacheFolders, Mount, Purpose, Source};

use super::builder::PlanBuilder;
use super::{Warning, hide_flag, toolchains};
use crate::base::{ini, text, variables};
use crate::hostfs::untrusted::Route;
use crate::model::caches::{
    CACHES, Cache, NPM_SETTINGS, PNPM_STORE_VARIABLE, Place, SAVED_VARIABLES, WHILE_OFFLINE,
};
use crate::model::network::has_url_with_login;
use crate::model::settings::Settings;

/// Each cache gets an overlay, so the agent can add to it. Call this once the user's own mounts are added.
pub(super) fn add_writable(builder: &mut PlanBuilder, settings: &Settings) {
    let cargo_home = add_cargo_home(builder, settings);
    for (index, cache) in CACHES.iter().enumerate() {
        let folder = named(builder, cache);
        let found = folder.clone().and_then(|folder| resolve(builder, folder, settings));
        if found.is_some() && cache.toolchain == "npm" && npm_caches_a_password(builder) {
            builder.warnings.push(Warning::new(
                "npm's cache is not shown, because it records the password in your registry's URL",
            ));
            continue;
        }
        if let (Place::Same(variable), Some(named)) = (&cache.inside, folder)
            && is_users_mount(builder, &named)
        {
            point_to(builder, variable, &named);
            continue;
        }
        let at = match (&cache.inside, &found, &cargo_home) {
            (Place::Cargo(part), _, Some(home)) => home.join(part),
            (Place::Cargo(part), Some(_), None) => builder.private_home.join(".cargo").join(part),
            (Place::Home(path), Some(_), _) => builder.private_home.join(path),
            (Place::Same(_), Some((_, real)), _) => real.clone(),
            _ => continue,
        };
        if is_users_mount(builder, &at) {
            continue;
        }
        if let (Place::Same(variable), Some((named, _))) = (&cache.inside, &found) {
            point_to(builder, variable, named);
        }
        let sibling =
            CACHES[..index].iter().filter(|other| other.toolchain == cache.toolchain).count();
        let name = format!("{}-{sibling}", cache.toolchain.to_lowercase());
        builder.add_private(at, Source::Cache { lower: found.map(|(_, real)| real), name });
        if builder.caches.is_none() {
            let changes = builder.persistent_home("caches", settings);
            builder.caches = Some(CacheFolders { changes, home: builder.machine.home.clone() });
        }
    }
    // A hard link cannot cross mounts, and uv would warn of that each time.
    builder.set("UV_LINK_MODE", "copy");
    add_offline_variables(builder);
}

/// For a runtime that cannot overlay, or that has no lasting home for the changes. A toolchain that can reach the
/// network must be able to write its cache, and so gets an empty one.
pub(super) fn add_read_only(builder: &mut PlanBuilder, settings: &Settings) {
    let network = &settings.network;
    for cache in CACHES.iter().filter(|cache| cache.works_read_only) {
        let Some((named, real)) = find(builder, cache, settings) else { continue };
        let show = |builder: &mut PlanBuilder, path: &Path, at| {
            let route = Route::outside(path, &builder.writable);
            builder.mounts.extend(route.map(|route| Mount {
                at,
                ..Mount::host(route.end, Access::Read, Purpose::Toolchain)
            }));
        };
        match cache.inside {
            // Cargo unpacks these into folders beside them. Each registry's folder is named HOST-HASH.
            Place::Cargo(part) => {
                for kind in ["index", "cache", "db"] {
                    for name in fs::read_dir(real.join(kind))
                        .into_iter()
                        .flatten()
                        .flatten()
                        .map(|entry| entry.file_name())
                    {
                        let host = name.to_str().and_then(|name| Some(name.rsplit_once('-')?.0));
                        if host.is_some_and(|host| {
                            if kind == "db" { network.is_closed() } else { !network.reaches(host) }
                        }) {
                            let at = builder
                                .private_home
                                .join(".cargo")
                                .join(part)
                                .join(kind)
                                .join(&name);
                            show(builder, &real.join(kind).join(&name), at);
                        }
                    }
                }
            }
            Place::Same(variable) if network.is_closed() => {
                show(builder, &real, real.clone());
                point_to(builder, variable, &named);
            }
            _ => {}
        }
    }
    add_offline_variables(builder);
}

/// The user's folders that the agent can write. A mount that holds a cache is left out, since the user has then
/// chosen to let the agent write that cache.
pub(super) fn install_roots(builder: &PlanBuilder, settings: &Settings) -> Vec<PathBuf> {
    if settings.is_for_undo() || settings.commands_cannot_write {
        return Vec::new();
    }
    let touches_a_cache = |folder: &Path| {
        let mut caches = CACHES.iter().filter_map(|cache| named(builder, cache));
        caches.any(|cache| cache.starts_with(folder) || folder.starts_with(cache))
    };
    let mounts = builder.mounts.iter().filter(|mount| {
        (mount.purpose, mount.access) == (Purpose::Requested, Access::Write)
            && mount.host_path().is_some_and(|folder| !touches_a_cache(folder))
    });
    // A draft is a copy, and so shares no file with a cache.
    let has_workspace = builder.workspace.is_some() && settings.draft.is_none();
    let workspace = has_workspace.then(|| builder.cwd.clone());
    workspace.into_iter().chain(mounts.map(|mount| mount.at.clone())).collect()
}

fn add_offline_variables(builder: &mut PlanBuilder) {
    builder.offline_env.extend(WHILE_OFFLINE.map(|(name, value)| (name.into(), value.into())));
}

/// The user's folder, as it is named and with its links resolved. `None` if it is missing, if the agent can write
/// it anyway, or if `--hide` names any of it.
fn find(builder: &PlanBuilder, cache: &Cache, settings: &Settings) -> Option<(PathBuf, PathBuf)> {
    resolve(builder, named(builder, cache)?, settings)
}

fn resolve(
    builder: &PlanBuilder,
    named: PathBuf,
    settings: &Settings,
) -> Option<(PathBuf, PathBuf)> {
    let real = Route::outside(&named, &builder.writable)?.end;
    // A variable could name any folder.
    let is_too_wide = builder.machine.holds_home(&real)
        || builder
            .writable
            .iter()
            .chain([&builder.machine.state_root])
            .chain(&builder.machine.config_folder)
            .any(|own| own.starts_with(&real));
    (!is_too_wide && !hide_flag::touches(&settings.hide, &real, builder.machine))
        .then_some((named, real))
}

fn named(builder: &PlanBuilder, cache: &Cache) -> Option<PathBuf> {
    let look_up = |name: &str| variable(builder, name);
    let path = cache.on_host.iter().find_map(|path| variables::expand(path, &look_up).ok())?;
    Some(builder.machine.in_home(path.as_ref())).filter(|folder| folder.is_dir())
}

/// From the environment, or else from the toolchain's own settings.
fn variable(builder: &PlanBuilder, name: &str) -> Option<String> {
    let saved = || {
        let (_, file, key) = SAVED_VARIABLES.iter().find(|saved| saved.0 == name)?;
        ini::parse(&read_settings(builder, file)?).remove(*key)
    };
    let set = builder.machine.variable(name).and_then(|value| value.into_string().ok());
    set.filter(|value| !value.is_empty()).or_else(saved)
}

/// `None` also if the agent can write the file.
fn read_settings(builder: &PlanBuilder, file: &str) -> Option<String> {
    let file = Some(builder.machine.in_home(file.as_ref())).filter(|file| file.is_file())?;
    let bytes = fs::read(Route::outside(&file, &builder.writable)?.end).ok()?;
    Some(text::decode(&bytes)?.into_owned())
}

fn npm_caches_a_password(builder: &PlanBuilder) -> bool {
    let variables =
        ["npm_config_registry", "NPM_CONFIG_REGISTRY"].map(|name| variable(builder, name));
    let settings = ini::parse(&read_settings(builder, NPM_SETTINGS).unwrap_or_default());
    let registries =
        settings.into_iter().filter(|(key, _)| key.ends_with("registry")).map(|(_, url)| url);
    registries.chain(variables.into_iter().flatten()).any(|url| has_url_with_login(&url))
}

fn point_to(builder: &mut PlanBuilder, variable: &str, folder: &Path) {
    toolchains::trace(builder, folder);
    builder.set(variable, folder);
    // Before version 11, pnpm reads only npm's variables, and npm warns of any that it does not know.
    let settings = builder.private_home.join(".config/pnpm/rc");
    if variable == PNPM_STORE_VARIABLE && !is_users_mount(builder, &settings) {
        builder.add_text(settings, format!("store-dir={}\n", folder.display()));
    }
}

/// Covers the user's cargo home with an empty one, which has the user's programs and the private home's settings.
fn add_cargo_home(builder: &mut PlanBuilder, settings: &Settings) -> Option<PathBuf> {
    let (registry, _) = find(
        builder,
        CACHES.iter().find(|cache| matches!(cache.inside, Place::Cargo("registry")))?,
        settings,
    )?;
    let (named, private) = (registry.parent()?, builder.private_home.join(".cargo"));
    let real = toolchains::trace(builder, named)?;
    let is_in_the_way = |mount: &Mount| {
        mount.purpose == Purpose::Requested
            && (mount.at.starts_with(&private) || mount.at.starts_with(&real))
    };
    if is_users_mount(builder, &real)
        || builder.mounts.iter().any(is_in_the_way)
        || builder.writable.iter().any(|own| own.starts_with(&real))
    {
        return None;
    }
    let programs = Some(real.join("bin"))
        .filter(|programs| builder.shows(programs) && programs.is_dir() && !programs.is_symlink());
    builder.add_private(real.clone(), Source::Scratch);
    builder.mounts.retain(|mount| Some(&mount.at) != programs.as_ref());
    builder
        .mounts
        .extend(programs.map(|programs| Mount::host(programs, Access::Read, Purpose::Toolchain)));
    for name in ["config.toml", "credentials.toml"] {
        let (at, source) = (real.join(name), Source::Link(private.join(name)));
        builder.mounts.push(Mount {
            at,
            source,
            access: Access::Read,
            purpose: Purpose::Toolchain,
        });
    }
    builder.set("CARGO_HOME", named);
    builder.set("CARGO_INSTALL_ROOT", private);
    Some(real)
}

fn is_users_mount(builder: &PlanBuilder, at: &Path) -> bool {
    let is_users =
        |mount: &&Mount| matches!(mount.purpose, Purpose::Requested | Purpose::Workspace);
    builder.mounts.iter().filter(is_users).any(|mount| at.starts_with(&mount.at))
}
