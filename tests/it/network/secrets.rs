use base64::prelude::{BASE64_STANDARD, Engine};

use super::{PROXY, request, send};
use crate::harness::{Server, Site, Website, descendants};

const SECRET: &str = "real/Value+0123";

behind_every_proxy!(only_its_host_gets_a_secret_and_no_echo_brings_it_back);

/// The host trusts `websites`, and the first of them has the secret.
fn serve(site: &Site, websites: [&Website; 2], flags: &[&str]) -> Server {
    let [own, other] = websites.map(|website| website.port);
    let secret = format!("--secret=TOKEN@localhost:{own}");
    let mut command = site.serve_command(&[&secret, &format!("--allow-net=localhost:{other}")]);
    let trusted = site.put("~/trusted.pem", websites.map(|website| &*website.certificate).concat());
    command.args(flags).env("TOKEN", SECRET).env("SSL_CERT_FILE", trusted);
    Server::start(site, command)
}

fn only_its_host_gets_a_secret_and_no_echo_brings_it_back(site: &Site, runtime: &str) {
    let (own, other) = (Website::plain(), Website::plain());
    let server = serve(site, [&own, &other], &["--tools-runtime", runtime]);
    let placeholder = server.sh("printf %s $TOKEN");
    let headers = "X-Key: key=$TOKEN\r\nAuthorization: Basic $(printf me:$TOKEN | base64 | tr -d '\\n')\r\nRange: bytes=0-3\r\n";
    let call = |website: &Website, path| {
        server.exec(&send(
            PROXY,
            &request(&format!("GET http://localhost:{}{path}", website.port), headers),
        ))
    };
    let basic = BASE64_STANDARD.encode(format!("me:{SECRET}"));

    let echoed = call(&own, "/echo?$TOKEN");
    let seen = own.requests();
    assert!(seen.contains(&format!("key={SECRET}")) && seen.contains(&basic), "{seen}");
    assert!(seen.contains(&format!("/echo?{placeholder}")) && !seen.contains("Range"), "{seen}");
    assert_eq!(
        echoed
            .lines()
            .find(|line| line.starts_with("X-Echo"))
            .unwrap()
            .matches("key=toolgate_secret_")
            .count(),
        1
    );
    let compressed = call(&own, "/compressed");
    assert_contains!(compressed, "cannot be checked for secrets");

    call(&other, "/echo");
    let seen = other.requests();
    assert_contains!(seen, format!("key={placeholder}"));
    let found = server.exec("env; cat /proc/*/environ /proc/*/cmdline; grep -rs Value /tmp /dev/shm /sandbox .; grep -c PRIVATE $SSL_CERT_FILE");
    let stored = site.sh("cat ~/.local/state/toolgate/journal/* | tr -cd '[:print:]'");
    assert_contains!(stored, "with TOKEN");
    let family = descendants(server.pid())
        .into_iter()
        .map(|pid| std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default());
    let family = String::from_utf8_lossy(&family.flatten().collect::<Vec<_>>()).into_owned();
    for text in [echoed, compressed, seen, found, stored, family] {
        // The echo's body comes in small chunks, each behind its size.
        let joined: String =
            text.split("\r\n").filter(|line| usize::from_str_radix(line, 16).is_err()).collect();
        assert!(!joined.contains(SECRET) && !joined.contains(&basic[4..16]), "{text:.3000}");
    }
}

#[test]
#[ignore = "needs curl, Python and Node"]
fn curl_python_and_node_use_a_secret_over_https() {
    let (site, own, other) = (Site::new(), Website::secure(), Website::secure());
    let server = serve(&site, [&own, &other], &[]);
    let placeholder = server.sh("printf %s $TOKEN");
    site.put(
        "get.py",
        "import os, sys, urllib.request as u
print(u.urlopen(u.Request(sys.argv[1], headers={'X-Key': os.environ['TOKEN']})).read().decode())",
    );
    site.put("get.js", "fetch(process.argv[2], {headers: {'X-Key': process.env.TOKEN}}).then(r => r.text()).then(console.log)");
    let clients = ["curl -sSL -H \"X-Key: $TOKEN\"", "python3 get.py"];
    // With no NO_PROXY they use CONNECT; with it, the forwarded port.
    let tunnelled = clients.map(|client| format!("no_proxy= NO_PROXY= {client}"));
    for client in tunnelled.iter().map(String::as_str).chain(clients).chain(["node get.js"]) {
        let [at_own, at_other] =
            [&own, &other].map(|website| format!("https://localhost:{}", website.port));
        let echoed = server.sh(&format!("{client} {at_own}/echo"));
        assert_contains!(own.requests(), SECRET);
        assert!(echoed.contains(&placeholder) && !echoed.contains(SECRET), "{client}: {echoed}");

        server.sh(&format!("{client} {at_own}/to/{at_other}/echo"));
        let seen = other.requests();
        assert!(
            own.requests().contains(SECRET)
                && seen.contains(&placeholder)
                && !seen.contains(SECRET),
            "{client}: {seen}"
        );
    }
    server.sh(&format!("curl -sS -u me:$TOKEN -d body https://localhost:{}/echo", own.port));
    let seen = own.requests();
    assert!(
        seen.contains(&BASE64_STANDARD.encode(format!("me:{SECRET}"))) && seen.ends_with("body"),
        "{seen}"
    );
}

#[test]
#[ignore = "needs curl"]
fn tls_is_opened_only_where_it_must_be_and_the_server_is_verified() {
    let (site, own, other) = (Site::new(), Website::secure(), Website::secure());
    let server = serve(&site, [&own, &other], &[]);
    let get = |server: &Server, website: &Website| {
        server.exec(&format!("curl -sv https://localhost:{}", website.port))
    };
    assert_contains!(get(&server, &own), "issuer: CN=toolgate, for this run only");
    assert_contains!(get(&server, &other), "issuer: CN=site");
    let distrustful =
        format!("curl --cacert <(echo '{}') https://localhost:{}", other.certificate, own.port);
    assert_contains!(server.sh_fails(&format!("{distrustful}; sleep 0.2; false")), "certificate");

    let impostor = Website::secure();
    let secret = format!("--secret=TOKEN@localhost:{}", impostor.port);
    let server = serve(&site, [&own, &other], &[&secret]);
    assert_contains!(get(&server, &impostor), "invalid peer certificate");
    assert_eq!(impostor.requests(), "");
}

#[test]
fn a_secret_does_not_widen_an_entry_for_its_host() {
    let (site, website) = (Site::new(), Website::plain());
    site.configure(
        "{network: {allow: [{host: 'api.localhost', methods: ['GET']}],
                    secrets: {TOKEN: {value: 'from-config', hosts: ['api.localhost']}}}}",
    );
    let server = site.serve(&[]);
    let call = |method| {
        server.exec(&send(
            PROXY,
            &request(&format!("{method} http://api.localhost:{}/", website.port), "A: $TOKEN\r\n"),
        ))
    };
    call("GET");
    assert_contains!(website.requests(), "A: from-config");
    assert_contains!(call("DELETE"), "is not allowed there");
    assert_contains!(server.banner, "secrets   TOKEN@api.localhost");
}

#[test]
fn a_secret_that_cannot_be_kept_stops_start_up() {
    let site = Site::new();
    for (flags, expected) in [
        (&["--secret=MISSING@a.test"][..], "$MISSING is not set"),
        (&["--secret=TOKEN=typed-value@a.test"], "expected NAME@HOST"),
        (&["--secret=TOKEN@all"], "name the hosts"),
        (&["--secret=TOKEN@a.test", "--env=TOKEN"], "would carry the secret TOKEN inside"),
        (&["--secret=TOKEN@a.test", "--unsecure"], "cannot enforce --secret"),
    ] {
        let mut command = site.serve_command(flags);
        command.env("TOKEN", "typed-value");
        let error = Server::try_start(&site, command).err().unwrap();
        assert!(error.contains(expected) && !error.contains("typed-value"), "{error}");
    }
}

#[test]
fn programs_trust_what_the_machine_does_whether_or_not_a_host_is_inspected() {
    let site = Site::new();
    let system = "/etc/ssl/certs/ca-certificates.crt";
    let count = |file: &str| format!("grep -c BEGIN {file}");
    let trusted = |flag: &str, extra: &str| {
        let script = count("$REQUESTS_CA_BUNDLE");
        let count = site.sh(&format!(
            "SSL_CERT_FILE={system} {extra} $TOOLGATE run {flag} -- sh -c '{script}'"
        ));
        count.trim().parse::<usize>().unwrap()
    };
    let usual: usize = site.sh(&count(system)).trim().parse().unwrap();
    assert_eq!(trusted("--allow-net=a.test", ""), usual);
    let inspecting = trusted("--secret=KEY@a.test", "KEY=a-long-secret");
    site.sh(
        "openssl req -x509 -newkey ed25519 -nodes -subj /CN=own -keyout ~/key -out ~/own.pem 2>&1",
    );
    assert_eq!(trusted("--allow-net=a.test", "PIP_CERT=$HOME/own.pem"), inspecting);
}
