//! Knows where each package manager keeps its mirror, and how to set that mirror inside.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use roxmltree::{Document, Node};
use serde_json::Value;

use super::{Finder, Login, path_from, read, variable};
use crate::base::error::StartError;
use crate::base::{ini, variables};

type Found = Result<(), StartError>;

pub(super) fn find(finder: &mut Finder) -> Found {
    match finder.preset.name {
        "pypi" => pypi(finder),
        "npm" => npm(finder),
        "cargo" => cargo(finder),
        "go" => go(finder),
        "maven" => maven(finder),
        "huggingface" => hugging_face(finder),
        _ => Ok(()),
    }
}

/// pip and uv each have their own settings. If only one has a mirror, the other gets it too.
fn pypi(finder: &mut Finder) -> Found {
    let files = ["/etc/xdg/pip/pip.conf", "/etc/pip.conf", "~/.pip/pip.conf"].map(PathBuf::from);
    let files = files
        .into_iter()
        .chain([config_folder().join("pip/pip.conf")])
        .chain(variable("PIP_CONFIG_FILE").map(Into::into));
    let settings =
        ini::parse(&Vec::from_iter(files.filter_map(|file| finder.read_shared(&file))).join("\n"));
    let of_pip = |key: &str| {
        let name = key.replace('-', "_");
        variable(&format!("PIP_{}", name.to_uppercase())).or_else(|| {
            settings
                .iter()
                .find(|(own, _)| own.to_lowercase().replace('-', "_") == name)
                .map(|(_, value)| value.clone())
        })
    };
    let uv = toml(&config_folder().join("uv/uv.toml"))?;
    let default =
        uv["index"].as_array().into_iter().flatten().find(|index| index["default"] == true);
    let in_file = default.map_or(&uv["index-url"], |index| &index["url"]).as_str().map(Into::into);
    let of_uv = variable("UV_DEFAULT_INDEX").or_else(|| variable("UV_INDEX_URL")).or(in_file);

    let indexes = [
        ("PIP_INDEX_URL", of_pip("index-url").or(of_uv.clone())),
        ("UV_DEFAULT_INDEX", of_uv.or(of_pip("index-url"))),
    ];
    for (name, url) in indexes {
        if let Some(url) = finder.add(&url.unwrap_or_default(), None)? {
            finder.set(name, url);
        }
    }
    let extras = [
        ("PIP_EXTRA_INDEX_URL", of_pip("extra-index-url")),
        ("PIP_FIND_LINKS", of_pip("find-links")),
        ("UV_EXTRA_INDEX_URL", variable("UV_EXTRA_INDEX_URL")),
    ];
    for (name, urls) in extras {
        let urls = urls
            .iter()
            .flat_map(|urls| urls.split_whitespace())
            .filter_map(|url| finder.add(url, None).transpose());
        if let urls @ [_, ..] = &urls.collect::<Result<Vec<_>, _>>()?[..] {
            finder.set(name, urls.join(" "));
        }
    }
    for (name, key) in [("PIP_TRUSTED_HOST", "trusted-host"), ("PIP_NO_INDEX", "no-index")] {
        of_pip(key).into_iter().for_each(|value| finder.set(name, value));
    }
    Ok(())
}

fn npm(finder: &mut Finder) -> Found {
    let either = |name: &str| variable(name).or_else(|| variable(&name.to_uppercase()));
    let mut settings = ini::parse(
        &read(either("npm_config_userconfig").unwrap_or("~/.npmrc".into()).as_ref())
            .unwrap_or_default(),
    );
    settings
        .values_mut()
        .for_each(|value| *value = variables::expand(value, &variable).unwrap_or_default());
    settings.extend(either("npm_config_registry").map(|url| ("registry".into(), url)));
    let mut scopes = String::new();
    for (key, url) in
        settings.iter().filter(|(key, _)| *key == "registry" || key.ends_with(":registry"))
    {
        match (finder.add(url, npm_login(&settings, url))?, &**key) {
            (Some(url), "registry") => {
                let names = [
                    "npm_config_registry",
                    "pnpm_config_registry",
                    "YARN_NPM_REGISTRY_SERVER",
                    "COREPACK_NPM_REGISTRY",
                ];
                names.into_iter().for_each(|name| finder.set(name, url.trim_end_matches('/')));
            }
            (Some(url), _) => scopes += &format!("{key}={url}\n"),
            (None, _) => {}
        }
    }
    // A shell would drop a variable whose name has a scope in it.
    if !scopes.is_empty() {
        finder.write("/.npmrc", scopes);
        finder.set("npm_config_globalconfig", "/.npmrc");
    }
    Ok(())
}

/// A login's keys start with the registry's URL or with a part of it, such as `//host/:_authToken`.
fn npm_login(settings: &BTreeMap<String, String>, url: &str) -> Option<Login> {
    let place = format!("{}/", url.split_once(':')?.1.trim_end_matches('/'));
    let field = |name| {
        let mut prefixes = place.rmatch_indices('/').map(|(end, _)| &place[..=end]);
        prefixes
            .find_map(|prefix| settings.get(&format!("{prefix}:{name}")))
            .filter(|value| !value.is_empty())
    };
    let decode = |text: &String| String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok();
    if let Some(token) = field("_authToken") {
        return Some(Login::Header { value: format!("Bearer {token}"), secret: token.clone() });
    }
    let pair = field("_auth")
        .and_then(decode)
        .or_else(|| Some(format!("{}:{}", field("username")?, decode(field("_password")?)?)))?;
    pair.split_once(':')
        .map(|(user, password)| Login::Password { user: user.into(), password: password.into() })
}

fn cargo(finder: &mut Finder) -> Found {
    let home = path_from("CARGO_HOME", "~/.cargo");
    let (config, logins) =
        (toml(&home.join("config.toml"))?, toml(&home.join("credentials.toml"))?);
    let Some(name) = config["source"]["crates-io"]["replace-with"].as_str() else { return Ok(()) };
    let index = config["source"][name]["registry"]
        .as_str()
        .or(config["registries"][name]["index"].as_str());
    let stored =
        [&logins, &config].into_iter().find_map(|file| file["registries"][name]["token"].as_str());
    let token =
        variable(&format!("CARGO_REGISTRIES_{}_TOKEN", name.to_uppercase().replace('-', "_")))
            .or(stored.map(Into::into));
    let login = token.map(|value| Login::Header {
        secret: value.rsplit(' ').next().unwrap_or_default().into(),
        value,
    });
    let Some((kind, url)) = index
        .map(|index| index.strip_prefix("sparse+").map_or(("", index), |url| ("sparse+", url)))
    else {
        return Ok(());
    };
    if let Some(url) = finder.add(url, login)? {
        // Cargo reads this file from any folder. It wants a token of its own if the registry needs a login.
        let registry = format!(
            "index = \"{kind}{url}\"\ncredential-provider = \"cargo:token\"\ntoken = \"none\""
        );
        finder.write(
            "/.cargo/config.toml",
            format!(
                "[source.crates-io]\nreplace-with = \"mirror\"\n[registries.mirror]\n{registry}\n"
            ),
        );
    }
    Ok(())
}

fn go(finder: &mut Finder) -> Found {
    let file = variable("GOENV").map_or_else(|| config_folder().join("go/env"), Into::into);
    let settings = ini::parse(&read(&file).unwrap_or_default());
    let setting = |name| variable(name).or_else(|| settings.get(name).cloned());
    let Some(list) = setting("GOPROXY") else { return Ok(()) };
    let mut inside = String::new();
    for item in list.split_inclusive([',', '|']) {
        let url = item.trim_end_matches([',', '|']);
        // Go takes a name with a dot for an https URL.
        let is_bare = url.contains('.') && !url.contains(":/");
        let mirror =
            finder.add(&if is_bare { format!("https://{url}") } else { url.into() }, None)?;
        if mirror.is_none() && url.contains('@') {
            return Err(StartError::new("GOPROXY has a URL whose login cannot be kept outside")
                .hint("percent-encode the password, or move it to ~/.netrc"));
        }
        // What is no mirror is a word such as `direct`, a file, or the public proxy.
        inside += &(mirror.unwrap_or(url.into()) + &item[url.len()..]);
    }
    finder.set("GOPROXY", inside);
    for name in ["GOSUMDB", "GONOSUMDB", "GOPRIVATE", "GONOPROXY"] {
        setting(name).into_iter().for_each(|value| finder.set(name, value));
    }
    Ok(())
}

fn maven(finder: &mut Finder) -> Found {
    let path = "~/.m2/settings.xml";
    let Some(text) = read(path.as_ref()) else { return Ok(()) };
    let settings = Document::parse(&text).map_err(|cause| {
        StartError::new(format!("{path}:{}: it is not valid XML", cause.pos().row))
    })?;
    let all = |tag| settings.descendants().filter(move |node| node.has_tag_name(tag));
    let field = |node: Node, tag| {
        let text = node.children().find(|child| child.has_tag_name(tag))?.text()?.trim();
        variables::expand(&text.replace("${env.", "${"), &variable).ok()
    };
    let mut mirrors = String::new();
    for mirror in all("mirror") {
        let server = all("server").find(|server| field(*server, "id") == field(mirror, "id"));
        let login = server.and_then(|it| {
            Some(Login::Password { user: field(it, "username")?, password: field(it, "password")? })
        });
        if let Some(url) = finder.add(&field(mirror, "url").unwrap_or_default(), login)? {
            let element = |tag, text: Option<String>| {
                format!(
                    "<{tag}>{}</{tag}>",
                    text.unwrap_or_default().replace('&', "&amp;").replace('<', "&lt;")
                )
            };
            let parts = [
                element("id", field(mirror, "id")),
                element("mirrorOf", field(mirror, "mirrorOf")),
                element("url", Some(url)),
            ];
            mirrors += &format!("<mirror>{}</mirror>", parts.concat());
        }
    }
    if !mirrors.is_empty() {
        finder.write(
            ".m2/settings.xml",
            format!("<settings><mirrors>{mirrors}</mirrors></settings>\n"),
        );
    }
    Ok(())
}

fn hugging_face(finder: &mut Finder) -> Found {
    if let Some(url) = finder.add(&variable("HF_ENDPOINT").unwrap_or_default(), None)? {
        finder.set("HF_ENDPOINT", url.trim_end_matches('/'));
    }
    Ok(())
}

fn config_folder() -> PathBuf {
    path_from("XDG_CONFIG_HOME", "~/.config")
}

/// Null if there is no such file. An error quotes nothing of the file, which may hold a password.
fn toml(path: &Path) -> Result<Value, StartError> {
    let invalid = |cause: toml::de::Error| {
        StartError::new(format!("{} is not valid TOML: {}", path.display(), cause.message()))
    };
    read(path).map_or(Ok(Value::Null), |text| toml::from_str(&text).map_err(invalid))
}
