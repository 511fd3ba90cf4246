//! The files whose changes deserve a second look, because the user's own programs run what is in them.
//!
//! Unlike a [frozen](super::frozen) file, such a file runs only when the user builds, installs, commits or
//! pushes. So an agent may write it, and a diff points it out.

use std::path::Path;

use toolgate_protocol::draft::DEPENDENCIES;

/// Each kind of file, and its names. A name counts at any depth, a folder covers all that is in it, and `*.`
/// starts an extension.
pub static RUN_BY_THE_USER: [(&str, &str); 5] = [
    (
        "a build script",
        "Makefile makefile GNUmakefile *.mk CMakeLists.txt *.cmake meson.build configure justfile Justfile \
        Taskfile.yml Rakefile build.rs .cargo rust-toolchain.toml setup.py setup.cfg noxfile.py tox.ini \
        conftest.py *.gradle *.kts gradlew gradle/wrapper mvnw .mvn pom.xml *.csproj build.zig Dockerfile \
        compose.yaml compose.yml docker-compose.yaml docker-compose.yml",
    ),
    (
        "a package's hooks or dependencies",
        "package.json .npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs binding.gyp pyproject.toml requirements.txt *.pth \
        Cargo.toml go.mod Gemfile *.gemspec composer.json",
    ),
    (
        "CI",
        ".github/workflows .github/actions .gitlab-ci.yml .circleci .buildkite .travis.yml Jenkinsfile \
        azure-pipelines.yml",
    ),
    (
        "git's hooks or filters",
        ".pre-commit-config.yaml .husky .githooks lefthook.yml .gitattributes .gitmodules",
    ),
    (
        "settings that an editor or a shell runs",
        ".devcontainer .idea .zed *.code-workspace .dir-locals.el .nvim.lua .exrc .envrc mise.toml .mise.toml \
        flake.nix shell.nix",
    ),
];

/// The kind of the file at `path`, if the table has it.
pub(crate) fn kind_of(path: &Path) -> Option<&'static str> {
    let is_named = |name: &str| match name.strip_prefix("*.") {
        Some(extension) => path.extension().is_some_and(|own| own == extension),
        None => path.ancestors().any(|part| part.ends_with(name)),
    };
    RUN_BY_THE_USER.iter().find(|(_, names)| names.split(' ').any(is_named)).map(|(kind, _)| *kind)
}

/// Whether `folder` has the name of one that an install or a build fills, and that holds nobody's work.
pub(crate) fn is_rebuilt(folder: &Path) -> bool {
    const CACHES: [&str; 7] =
        ["__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".tox", ".gradle", ".next"];
    DEPENDENCIES.iter().chain(&CACHES).any(|name| folder.ends_with(name))
}
