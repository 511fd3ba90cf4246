//! A small project in each language, with one dependency from a registry that the test fills.
//!
//! Each is built and tested inside twice: first through the user's mirror, with one preset, and then with no flag,
//! from what the user has downloaded meanwhile.

use crate::harness::{Site, Website, stderr, stdout};

struct Project {
    site: Site,
    registry: Website,
}

impl Project {
    /// `set_up` runs in the registry's folder, whose address is `$URL`.
    fn new(set_up: &str) -> Self {
        let site = Site::with_repository();
        site.put("~/registry/.keep", "");
        let project = Self { registry: Website::of_files(site.path("~/registry")), site };
        project.sh(&format!("cd ~/registry; {set_up}"));
        project
    }

    /// Runs on the host, with a cargo home of the test's own.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let mut command = self.site.program("sh");
        command
            .args(["-ec", script])
            .env_remove("CARGO_HOME")
            .env("URL", format!("http://127.0.0.1:{}", self.registry.port));
        // Java takes the home from the user database.
        let output = command
            .env("MAVEN_OPTS", format!("-Duser.home={}", self.site.home.display()))
            .output()
            .unwrap();
        let printed = stdout(&output) + &stderr(&output);
        assert!(output.status.success(), "{script}\n{printed}");
        printed
    }

    /// Runs inside, and must get no note.
    #[track_caller]
    fn inside(&self, flag: &str, script: &str) -> String {
        self.site.put("~/script", script);
        let printed = self.sh(&format!("$TOOLGATE run {flag} -- bash -lec \"$(cat ~/script)\""));
        assert_lacks!(printed, "toolgate: note");
        printed
    }

    fn works(&self, preset: &str, test: &str) {
        self.sh("git add -A; git commit -qm project");
        assert_contains!(self.inside(&format!("--allow-net=@{preset}"), test), "passed");
        assert_ne!(self.registry.requests(), "");

        self.sh(&format!("chmod -R u+rwx ~/.local/state; rm -r ~/.local/state; git clean -qdfx; ({test}); git clean -qdfx"));
        self.registry.requests();
        assert_contains!(self.inside("", test), "passed");
        assert_eq!(self.registry.requests(), "");
    }
}

#[test]
#[ignore = "needs Python and uv"]
fn python_with_uv() {
    let project = Project::new(
        r#"mkdir -p simple/demo demo-1.dist-info ~/.config/pip; echo 'WORD = "passed"' > demo.py
        printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1\n' > demo-1.dist-info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' > demo-1.dist-info/WHEEL
        echo demo.py,, > demo-1.dist-info/RECORD; python3 -m zipfile -c demo-1-py3-none-any.whl demo.py demo-1.dist-info
        echo '<a href="/demo-1-py3-none-any.whl">demo-1-py3-none-any.whl</a>' > simple/demo/index.html
        printf '[global]\nindex-url = %s/simple\n' $URL > ~/.config/pip/pip.conf"#,
    );
    project.site.put(
        "pyproject.toml",
        "[project]\nname = 'app'\nversion = '1'\nrequires-python = '>=3'\ndependencies = ['demo']",
    );
    project.site.put(
        "test_app.py",
        "import demo, unittest\nclass Test(unittest.TestCase):\n def test(self): print(demo.WORD)",
    );
    project.sh("uv lock -qn --default-index $URL/simple");
    assert_contains!(
        project.inside("--allow-net=@pypi", "python3 -m pip download -d /tmp demo"),
        "Successfully downloaded demo"
    );
    project.works("pypi", "uv run -q --frozen python -m unittest -q");

    // The user's own install links the project's files to the cache.
    project.sh("rm -r .venv; uv sync -q --frozen; test $(stat -c %h .venv/lib/*/site-packages/demo.py) = 2");
    project.inside("", "echo 'WORD = 0' >> .venv/lib/*/site-packages/demo.py");
    assert_contains!(project.sh("rm -r .venv; uv run -q --frozen python -m unittest -q"), "passed");
}

const NPM_REGISTRY: &str = r#"for name in one two; do
    mkdir -p package; echo 'module.exports = "passed"' > package/index.js
    echo "{\"name\": \"$name\", \"version\": \"1.0.0\"}" > package/package.json; tar czf $name.tgz package
    printf '{"name": "%s", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {"name": "%s", "version": "1.0.0",
        "dist": {"tarball": "%s/%s.tgz", "shasum": "%s"}}}}' $name $name $URL $name $(sha1sum < $name.tgz | cut -c-40) > $name
    done
    printf 'registry=%s\naudit=false\nupdate-notifier=false\n' $URL > ~/.npmrc
    cd ~/project; echo '{"scripts": {"test": "node --test"}}' > package.json; echo node_modules > .gitignore
    echo 'require("node:test")("it", () => console.log(require("one")))' > app.test.js"#;

#[test]
#[ignore = "needs Node and npm"]
fn node_with_npm() {
    let project = Project::new(NPM_REGISTRY);
    project.sh("npm install --package-lock-only one; rm -r ~/.npm");
    project.works("npm", "npm ci && npm test");
}

#[test]
#[ignore = "needs Node and pnpm"]
fn the_user_and_the_agent_take_turns_with_pnpm() {
    let project = Project::new(NPM_REGISTRY);
    project.sh("pnpm add one");
    project.inside("--allow-net=@npm", "pnpm add two; echo 'throw 1' >> node_modules/one/index.js");
    assert_eq!(project.sh("grep -rl 'throw 1' ~/.local/share/pnpm || true"), "");
    assert_contains!(
        project.sh("pnpm remove one; pnpm add one; node -p 'require(\"two\")'"),
        "passed"
    );
    assert_contains!(
        project.inside("--allow-net=@npm", "rm -r node_modules; pnpm install; pnpm test"),
        "passed"
    );
}

#[test]
#[ignore = "needs Go and Python"]
fn go() {
    let project = Project::new(
        r#"module=example.test/demo; mkdir -p $module/@v ~/source/$module@v1.0.0; cd $module/@v
        echo v1.0.0 > list; echo '{"Version": "v1.0.0"}' > v1.0.0.info; echo module $module | tee v1.0.0.mod > ~/source/$module@v1.0.0/go.mod
        echo 'package demo; const Word = "passed"' > ~/source/$module@v1.0.0/demo.go
        python3 -c "import glob, os, zipfile; z = zipfile.ZipFile('v1.0.0.zip', 'w'); os.chdir('$HOME/source'); [z.write(f) for f in glob.glob('*/*/*')]; z.close()"
        go env -w GOPROXY=$URL GOSUMDB=off GOFLAGS=-modcacherw"#,
    );
    let test = r#"package app; import ("testing"; "example.test/demo"); func TestIt(t *testing.T) { t.Log(demo.Word) }"#;
    project.site.put("app_test.go", test);
    project.sh("go mod init app; go mod tidy; go clean -modcache");
    project.works("go", "go vet && go test -v");
}

#[test]
#[ignore = "needs Maven, and Debian's copy of its compiler plugin"]
fn java_with_maven() {
    let project = Project::new(
        r#"ln -s /usr/share/maven-repo maven; mkdir ~/.m2
        echo "<settings><mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>$URL/maven</url></mirror></mirrors></settings>" > ~/.m2/settings.xml"#,
    );
    let version = project
        .sh("ls /usr/share/maven-repo/org/apache/maven/plugins/maven-compiler-plugin | head -1");
    project.site.put("pom.xml", "<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>app</artifactId><version>1</version></project>");
    project.site.put(
        "src/main/java/App.java",
        r#"class App { public static void main(String[] args) { System.out.print("passed"); } }"#,
    );
    let compile = format!(
        "mvn -B -q org.apache.maven.plugins:maven-compiler-plugin:{}:compile",
        version.trim()
    );
    project.works("maven", &format!("{compile} && java -cp target/classes App"));
}

#[test]
#[ignore = "needs Gradle and a JDK"]
fn gradle_finds_what_the_user_has_downloaded() {
    let project = Project::new(
        r#"mkdir -p a/demo/1; cd a/demo/1; echo passed > word; jar cf demo-1.jar word
        echo '<project><modelVersion>4.0.0</modelVersion><groupId>a</groupId><artifactId>demo</artifactId><version>1</version></project>' > demo-1.pom
        cd ~/project; touch settings.gradle
        echo "repositories { maven { url = '$URL'; allowInsecureProtocol = true } }
            configurations { own }; dependencies { own 'a:demo:1' }; println zipTree(configurations.own.singleFile).matching { include 'word' }.singleFile.text" > build.gradle"#,
    );
    project.sh("gradle -g ~/.gradle -q --no-daemon help; rm -rf .gradle build");
    project.registry.requests();
    assert_contains!(project.inside("", "gradle -q --no-daemon help"), "passed");
    assert_eq!(project.registry.requests(), "");
}

#[test]
fn rust_with_a_registry_and_a_git_dependency() {
    let project = Project::new(
        r#"mkdir -p demo-1.0.0/src de/mo ~/.cargo; echo 'pub const WORD: &str = "passed";' > demo-1.0.0/src/lib.rs
        printf '[package]\nname = "demo"\nversion = "1.0.0"\n' > demo-1.0.0/Cargo.toml; tar czf demo.crate demo-1.0.0
        echo "{\"dl\": \"$URL/{crate}.crate\"}" > config.json
        printf '{"name": "demo", "vers": "1.0.0", "deps": [], "features": {}, "cksum": "%s"}\n' $(sha256sum < demo.crate | cut -c-64) > de/mo/demo
        printf '[source.crates-io]\nreplace-with = "own"\n[source.own]\nregistry = "sparse+%s/"\n' $URL > ~/.cargo/config.toml
        cargo new -q --lib ~/other; cd ~/other; git add .; git commit -qm first
        cd ~/project; cargo init -q --lib; echo '#[test] fn it() { assert_eq!(demo::WORD.len(), 6) }' > src/lib.rs"#,
    );
    let refusal = project.site.serve(&[]).sh_fails("cargo add not-in-any-cache");
    assert_contains!(refusal, "could not be found in registry index");
    assert_contains!(refusal, "--allow-net @cargo");
    let test = "cargo add -q demo && cargo test -q --lib";
    assert_contains!(project.inside("--allow-net=@cargo", test), "1 passed");
    project.sh(r#"mkdir .cargo; mv ~/.cargo/config.toml .cargo; echo "other.git = \"file://$HOME/other\"" >> Cargo.toml; cargo test -q --lib"#);
    project.registry.requests();
    let again = project.inside("", "cargo test --lib");
    assert!(again.contains("1 passed") && !again.contains("Compiling"), "{again}");
    assert_contains!(project.inside("", "cargo clean -q; cargo test -q --lib"), "1 passed");
    assert_eq!(project.registry.requests(), "");
}

#[test]
#[ignore = "needs pre-commit"]
fn the_users_pre_commit_hooks_run_offline() {
    let project = Project::new(
        r#"git init -q ~/hooks; cd ~/hooks; printf '#!/bin/sh\necho checked' > check; chmod +x check
        echo '[{id: check, name: check, entry: check, language: script, verbose: true}]' > .pre-commit-hooks.yaml
        git add .; git commit -qm first; cd ~/project
        echo "repos: [{repo: 'file://$HOME/hooks', rev: '$(git -C ~/hooks rev-parse HEAD)', hooks: [{id: check}]}]" > .pre-commit-config.yaml
        pre-commit install --install-hooks"#,
    );
    assert_contains!(project.inside("", "git add .; git commit -m hooks"), "checked");
}

#[test]
#[ignore = "needs Playwright and Chromium"]
fn playwright_launches_the_users_browser() {
    let project = Project::new("true");
    let library =
        format!("{}/node/node_modules/playwright-core", std::env::var("CI_TOOLS").unwrap());
    // Debian's Chromium stands in for the build that Playwright would download.
    project.sh(&format!(
        r#"cp -r {library} playwright; browser=$(node -p 'require("./playwright").chromium.executablePath()')
        mkdir -p $(dirname $browser); ln -s $(command -v chromium) $browser"#
    ));
    let launch = r#"require("./playwright").chromium.launch({channel: "chromium"}).then(async (browser) => {
        console.log(await (await browser.newPage()).evaluate("6 * 7")); await browser.close() })"#;
    assert_contains!(project.inside("", &format!("node -e '{launch}'")), "42");
}
